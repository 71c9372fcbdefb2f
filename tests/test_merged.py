"""Clusters of several components."""

import io
import json
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy.special import entr
from sklearn import mixture
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import BayesianGaussianMixture, GaussianMixture, MergedMixture, MixtureSearch
from fastmix.fitting.clusters import elbow

from . import naive
from .mclust import DATA

COMBI = json.loads((Path(__file__).parent / "data" / "mclust" / "merging.json").read_text())


def frozen(weights, means, matrices):
    model = GaussianMixture(len(weights))
    model.weights_, model.means_, model.covariances_ = map(np.array, (weights, means, matrices))
    return FrozenEstimator(model)


def moons(n=3000):
    return make_moons(n, noise=0.06, random_state=0)


def merged(K=10, n_clusters="auto", **options):
    return MergedMixture(GaussianMixture(K, random_state=0, **options), n_clusters)


@pytest.mark.parametrize("name", COMBI)
def test_it_agrees_with_mclust(name):
    X, theirs = DATA[name], COMBI[name]
    K, d = len(theirs["weights"]), X.shape[1]
    means, matrices = (
        np.reshape(theirs["means"], (K, d)),
        np.reshape(theirs["covariances"], (K, d, d)),
    )
    components = frozen(theirs["weights"], means, matrices)
    for size, clusters in enumerate(theirs["clusters"], 1):
        model = MergedMixture(components, size).fit(X)
        assert adjusted_rand_score(model.component_clusters_, clusters) == 1
    naive.assert_close(model.entropies_, theirs["entropies"], 1e-9)
    assert elbow(model.entropies_) == theirs["elbow"]
    labels = MergedMixture(components, theirs["elbow"]).fit_predict(X)
    assert adjusted_rand_score(labels, theirs["labels"]) == 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(0, 99), st.sampled_from([0.0, 0.2]))
def test_each_cut_has_the_entropy_and_probabilities_of_its_unions(K, seed, missing):
    X, model, _ = naive.problem(200, 2, K, seed=seed)
    X, weights = naive.with_missing(X, missing), np.random.default_rng(seed).uniform(0, 2, len(X))
    components, size = frozen(*model), seed % K + 1
    components.estimator.allow_missing = True
    found = MergedMixture(components, size).fit(X, sample_weight=weights)
    wanted = naive.e_step(X, model)[1] @ np.eye(size)[found.component_clusters_]
    naive.assert_close(found.predict_proba(X), wanted)
    np.testing.assert_array_equal(found.labels_, wanted.argmax(axis=1))
    assert found.entropies_[size - 1] == pytest.approx(weights @ entr(wanted).sum(axis=1), abs=1e-9)
    assert (np.diff(weights @ wanted) <= 0).all()


@pytest.mark.parametrize("n_components", [10, 16])
@pytest.mark.parametrize("shape", ["moons", "circles"])
def test_curved_clusters_are_found(shape, n_components):
    X, y = (
        moons() if shape == "moons" else make_circles(3000, noise=0.03, factor=0.4, random_state=0)
    )
    model = merged(n_components, 2).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99


@pytest.mark.parametrize(("n_groups", "n_halved"), [(2, 0), (6, 0), (6, 3)])
def test_auto_joins_the_halves_of_a_group_and_no_groups_that_lie_apart(n_groups, n_halved):
    centres = np.column_stack([np.arange(n_groups) ** 1.3 * 6, np.zeros(n_groups)])
    X, y = make_blobs(3000, centers=centres, random_state=0)
    means = np.vstack([centres, centres[:n_halved] + [0, 0.5]])
    weights = np.full(len(means), 1 / len(means))
    model = MergedMixture(frozen(weights, means, [np.eye(2)] * len(means))).fit(X)
    assert model.n_clusters_ == n_groups
    assert adjusted_rand_score(y, model.labels_) > 0.98


@pytest.mark.parametrize("n_clusters", ["auto", 3])
def test_components_without_rows_do_not_become_clusters(n_clusters):
    X, y = make_blobs(900, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    means = [[0, 0], [50, 50], [9, 0], [0, 9], [1, 1]]
    components = frozen([0.3, 0.1, 0.3, 0.3, 0], means, [np.eye(2)] * 5)
    assert adjusted_rand_score(y, MergedMixture(components, n_clusters).fit_predict(X)) == 1


@pytest.mark.parametrize(
    "inner",
    [
        fastmix.StudentMixture(10),
        BayesianGaussianMixture(n_components=12),
        MixtureSearch((8, 12), "full"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:The best number of components")
def test_other_mixtures_merge(inner):
    X, y = moons()
    labels = MergedMixture(inner.set_params(random_state=0), 2).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.99


@pytest.mark.parametrize(
    "hold",
    [
        lambda X: np.array_split(X, 3),
        lambda X: lambda: iter(np.array_split(X, 3)),
        lambda X: da.from_array(X, (700, 2)),
        lambda X: pd.DataFrame(X, columns=["a", "b"]),
        lambda X: X.astype(np.float32),
    ],
)
def test_every_source_gives_the_same_clusters(hold):
    X, _ = moons()
    plain, other = merged().fit(X), merged().fit(hold(X))
    assert adjusted_rand_score(plain.labels_, np.asarray(other.labels_)) == 1
    np.testing.assert_array_equal(other.predict(hold(X)), other.labels_)


def test_a_background_stays_apart():
    X, y = moons()
    debris = np.random.default_rng(0).uniform(-4, 5, (300, 2))
    model = merged(10, 2, background=True).fit(np.vstack([X, debris]))
    assert adjusted_rand_score(y, model.labels_[: len(X)]) > 0.98
    assert np.mean(model.labels_[len(X) :] == -1) > 0.9
    naive.assert_close(
        model.predict_proba(debris)[:, 2], model.estimator_.predict_proba(debris)[:, -1]
    )
    assert set(model.sample(300)[1]) == {-1, 0, 1}


def test_no_table_of_responsibilities_is_held():
    X, model, _ = naive.problem(200_000, 2, 24)
    clusterer = MergedMixture(frozen(*model), 3).fit(X[:500])
    tracemalloc.start()
    clusterer.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 24 * 8 / 4


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_saved_model_predicts_and_refits_alike(is_frozen):
    X, _ = moons(600)
    model, file = merged(6).fit(X), io.BytesIO()
    if is_frozen:
        model = MergedMixture(FrozenEstimator(model.estimator_)).fit(X)
    fastmix.save(model, file)
    loaded = fastmix.load(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.fit(X).labels_, model.labels_)
    model.component_clusters_ = model.component_clusters_ + 1
    with pytest.raises(ValueError, match="component_clusters_"):
        fastmix.save(model, file)


def test_draws_and_pictures_go_by_cluster():
    X, _ = moons()
    model = merged().fit(X)
    draws, clusters = model.sample(500)
    assert np.mean(model.predict(draws) == clusters) > 0.99
    assert model.score(X) == model.estimator_.score(X)
    ax = fastmix.plot.entropy(model)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.entropies_)
    assert ax.collections[0].get_offsets()[0, 0] == 2
    points = fastmix.plot.ellipses(model, X).collections[0]
    assert len(np.unique(points.get_facecolors(), axis=0)) == 2
    pyplot.close("all")


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    X, _ = moons(600)
    model = merged(4).fit(X)
    before = model.estimator_
    with pytest.raises(ValueError, match="only 4 components"):
        model.set_params(n_clusters=5).fit(X)
    with pytest.raises(TypeError, match="not a sklearn.mixture"):
        model.set_params(estimator=mixture.GaussianMixture(6)).fit(X)
    with pytest.raises(ValueError, match="MixtureSearch does not take error_covariances"):
        model.set_params(estimator=MixtureSearch()).fit(X, error_covariances=X * 0)
    assert model.estimator_ is before
    long = np.tile(X, (500, 1))
    long[250_000, 1] = np.nan
    with pytest.raises(ValueError, match="NaN, in row 250000, column 1"):
        model.predict(long)


@parametrize_with_checks([merged(3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
