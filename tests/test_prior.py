"""Adapting a fitted mixture to a few rows, against closed forms and explicit pseudo-rows."""

import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from fastmix import GaussianMixture, GroupedMixture, Mixture, Statistics, load, maximize, save

PRIOR = Mixture(
    [0.5, 0.3, 0.2],
    [[0, 0], [6, 0], [0, 6]],
    [[[1, 0.5], [0.5, 1]], [[2, 0], [0, 0.5]], [[1, -0.3], [-0.3, 1]]],
)
FAMILIES = ["full", "tied", "diag", "spherical", "VEV", "EEI"]


def drifted(n, seed=0):
    X, labels = PRIOR.sample(n, seed)
    return X + [0.7, -0.4], labels


def pseudo_rows(strength):
    """For each component, 2 d rows that have exactly its moments; their weights and labels."""
    steps = np.sqrt(2) * np.linalg.cholesky(PRIOR.covariances).transpose(0, 2, 1)
    X = PRIOR.means[:, None] + np.concatenate([steps, -steps], axis=1)
    return X.reshape(-1, 2), np.full(12, strength / 4), np.repeat(np.arange(3), 4)


@given(st.integers(1, 60), st.floats(0.1, 100), st.sampled_from(FAMILIES[:4] + ["EEI"]))
def test_the_m_step_is_the_fit_with_pseudo_rows_appended(n, strength, family):
    (X, labels), (extra, weights, extra_labels) = drifted(n), pseudo_rows(strength)
    statistics = Statistics.from_labels(X, labels, n_components=3)
    found = maximize(statistics, family, prior=PRIOR, prior_strength=strength)
    wanted = maximize(statistics + Statistics.from_labels(extra, extra_labels, weights), family)
    assert_allclose(found.means, wanted.means, atol=1e-11)
    assert_allclose(found.covariances, wanted.covariances, atol=1e-11)
    counts = statistics.counts + 3 * strength * PRIOR.weights
    assert_allclose(found.weights, counts / counts.sum())


def test_the_objective_gains_the_pseudo_rows_log_density():
    X, (extra, weights, labels) = drifted(40)[0], pseudo_rows(5)
    model = GaussianMixture(3, prior=PRIOR, prior_strength=5).fit(X)
    own = [stats.multivariate_normal(*each).logpdf for each in zip(PRIOR.means, PRIOR.covariances)]
    total = PRIOR.log_prob(X).sum() + 15 * PRIOR.weights @ np.log(PRIOR.weights)
    total += sum(w * own[k](x) for x, w, k in zip(extra, weights, labels))
    assert model.lower_bounds_[0] == pytest.approx(total / 40, rel=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [1, 2, 25, 3000])
def test_the_objective_never_falls(family, n):
    model = GaussianMixture(3, covariance_type=family, prior=PRIOR).fit(drifted(n)[0])
    assert model.converged_ and not model.empty_.any()
    assert np.diff(model.lower_bounds_).min() > -1e-10


def test_a_few_rows_improve_the_model_of_new_ones():
    X, new = drifted(30)[0], drifted(5000, 1)[0]
    adapted = GaussianMixture(3, prior=PRIOR).fit(X)
    assert adapted.score(new) > PRIOR.log_prob(new).mean() + 0.03
    assert adapted.score(new) > GaussianMixture(3, random_state=0).fit(X).score(new)


def test_with_frozen_only_the_means_adapt():
    X, frozen = drifted(30)[0], {"weights": True, "covariances": True}
    with pytest.warns(UserWarning, match="did not converge"):
        model = GaussianMixture(3, prior=PRIOR, frozen=frozen, tol=0, max_iter=1).fit(X)
    shares = PRIOR.responsibilities(X)
    wanted = (shares.T @ X + 16 * PRIOR.means) / (shares.sum(axis=0) + 16)[:, None]
    assert_allclose(model.means_, wanted, atol=1e-12)
    assert_array_equal(model.covariances_, PRIOR.covariances)
    assert_array_equal(model.weights_, PRIOR.weights)
    assert_allclose(
        maximize(PRIOR.statistics(X), prior=PRIOR, frozen=frozen).means, wanted, atol=1e-12
    )


def test_a_few_coarse_rows_do_not_widen_the_prior():
    narrow = Mixture(PRIOR.weights, PRIOR.means, PRIOR.covariances * 1e-4)
    model = GaussianMixture(3, prior=narrow).fit([[0, 0], [0, 0], [6, 0], [0, 6]])
    assert (model.covariances_.diagonal(0, 1, 2) < 2.1e-4).all()


def test_the_scale_of_normalised_weights_does_not_matter():
    X = drifted(50)[0]
    plain, weighted = (
        GaussianMixture(3, prior=PRIOR).fit(X, sample_weight=w) for w in (None, 1 / 50)
    )
    assert_allclose(weighted.means_, plain.means_, atol=1e-9)


def test_it_survives_clone_pickle_and_save():
    X, file = drifted(30)[0], io.BytesIO()
    model = GaussianMixture(3, prior=PRIOR).fit(X)
    save(model, file)
    for other in clone(model), pickle.loads(pickle.dumps(model)), load(io.BytesIO(file.getvalue())):
        assert_array_equal(other.fit(X).means_, model.means_)


@pytest.mark.parametrize("frozen", [None, {"weights": True, "covariances": True}])
def test_each_group_is_adapted_as_it_would_be_alone(frozen):
    parts = [drifted(n, n)[0] for n in (1, 12, 400)]
    model = GroupedMixture(GaussianMixture(3, prior=PRIOR, frozen=frozen)).fit(parts)
    for number, X in enumerate(parts):
        assert_allclose(model.means_[number], clone(model.estimator).fit(X).means_, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 2}, "prior has 3 components"),
        ({"prior": GaussianMixture(3)}, "prior"),
        ({"prior_strength": -1}, "prior_strength"),
        ({"init_params": "kmeans"}, "prior.*init_params"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GaussianMixture(**{"n_components": 3, "prior": PRIOR} | options).fit(drifted(30)[0])
