"""One mixture for each group: each as if it were alone, whatever form the rows come in."""

import io
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import adjusted_rand_score

from fastmix import (
    BayesianGaussianMixture,
    GaussianMixture,
    GroupedMixture,
    MixtureSearch,
    StudentMixture,
    compat,
    load,
    maximize,
    save,
)
from fastmix.fitting import groups as scheduling
from fastmix.kernels import Rows
from fastmix.kernels.kmeans_plusplus import kmeans_plusplus_of_ranges
from fastmix.model.grouping import Grouping, consecutive_ranges

from . import naive


def tables(sizes=(200, 47, 900, 3000, 130), d=2, K=2, seed=0):
    """Groups in their own units, each with K clusters 8 sds apart; and each row's cluster."""
    rng = np.random.default_rng(seed)
    truth = [rng.integers(K, size=n) for n in sizes]
    rows = [rng.normal(size=(len(own), d)) + 8 * own[:, None] for own in truth]
    return [X * rng.lognormal(0, 3, d) + 50 * rng.normal(size=d) for X in rows], truth


def shuffled(parts, labels=None):
    labels = np.arange(len(parts)) if labels is None else np.asarray(labels)
    groups = np.repeat(labels, [len(X) for X in parts])
    order = np.random.default_rng(0).permutation(len(groups))
    return np.concatenate(parts)[order], groups[order]


def grouped(K=2, cls=GaussianMixture, **options):
    return GroupedMixture(cls(K, **{"random_state": 0} | options))


FAMILIES = ["full", "tied", "diag", "spherical", "VEI", "EEV"]
OPTIONS = {
    "default": {},
    "k-means++": {"init_params": "k-means++", "tol": 1e-3, "n_init": 2},
    "penalty": {"penalty": 1e-6},
    "kmeans": {"init_params": "kmeans", "eigenvalue_floor": 1e-12},
    "bayesian": {"cls": BayesianGaussianMixture},
    "bayesian, tol": {"cls": BayesianGaussianMixture, "tol": 1e-3},
    "search": {"cls": MixtureSearch, "K": [1, 2, 3], "covariance_types": ["VVV", "diag"]},
    **{name: {"covariance_type": name} for name in FAMILIES[1:]},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_group_depends_on_no_other_group_and_not_on_threads(name, monkeypatch):
    parts, _ = tables()
    parts[1] = parts[1].round()
    together = grouped(**OPTIONS[name], n_jobs=1).fit(parts)
    monkeypatch.setattr(scheduling, "_LEAST_BATCH_VALUES", 500)
    others = grouped(**OPTIONS[name], n_jobs=2).fit(parts[::-1][1:] + tables(seed=1)[0])
    alone = grouped(**OPTIONS[name]).fit(parts[1:2])
    for found, number in (others[0], 3), (others[1], 2), (others[3], 0), (alone[0], 1):
        assert_array_equal(found.mixture_.means, together[number].mixture_.means)
        assert_array_equal(found.mixture_.covariances, together[number].mixture_.covariances)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_groups_estimator_scores_as_the_whole_does(name):
    X, groups = shuffled(tables()[0], list("ebcda"))
    model = grouped(**OPTIONS[name]).fit(X, groups=groups)
    assert model.groups_.tolist() == list("abcde")
    scores, shares = model.score_samples(X, groups), model.predict_proba(X, groups=groups)
    labels = model.predict(X, groups)
    for number, group in enumerate(model.groups_):
        own, is_own = model[group], groups == group
        K = len(own.mixture_.weights)
        assert type(own) is type(model.estimator)
        assert_array_equal(model.means_[number, :K], own.mixture_.means)
        assert_allclose(scores[is_own], own.score_samples(X[is_own]), rtol=1e-11)
        assert_allclose(shares[is_own, :K], own.predict_proba(X[is_own]), atol=1e-11)
        assert_array_equal(labels[is_own], own.predict(X[is_own]))
        if hasattr(model, "bic"):
            winner = getattr(own, "best_estimator_", own)
            assert model.icl(X, groups)[number] == pytest.approx(winner.icl(X[is_own]))
    assert model.score(X, groups=groups) == pytest.approx(scores.mean())


@pytest.mark.parametrize("family", FAMILIES[:3])
@pytest.mark.parametrize("d", [1, 3])
def test_the_default_finds_each_groups_clusters_as_a_single_fit_does(family, d):
    parts, truth = tables(d=d, K=3)
    model = grouped(3, covariance_type=family).fit(parts)
    for number, (X, labels) in enumerate(zip(parts, model.predict(parts))):
        single = clone(model.estimator).fit(X)
        assert adjusted_rand_score(truth[number], labels) > 0.99
        assert model[number].score(X) == pytest.approx(single.score(X), abs=1e-3)
        assert_allclose(model.eigenvalue_floor_[number], single.eigenvalue_floor_, rtol=0.5)
        assert len(model[number].lower_bounds_) == model.n_iter_[number]


def test_a_search_chooses_for_each_group():
    parts = [tables([400], K=K, seed=K)[0][0] for K in (1, 3, 2)]
    model = GroupedMixture(MixtureSearch([1, 2, 3, 4], ["VVV"], random_state=0)).fit(parts)
    assert model.best_params_["n_components"].tolist() == [1, 3, 2]
    assert model.weights_[0].tolist() == [1, 0, 0] and np.isnan(model.means_[0, 1:]).all()
    assert model.results_["bic"].shape == (3, 4)
    assert model[2].best_params_ == {"n_components": 2, "covariance_type": "VVV"}
    assert_allclose(model.bic(parts), model.results_["bic"].min(axis=1), rtol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_groups_may_be_a_column_of_a_frame(frame):
    X, groups = shuffled(tables()[0], list("edcba"))
    table = frame({"x": X[:, 0], "site": groups, "y": X[:, 1]})
    model, plain = grouped().fit(table, groups="site"), grouped().fit(X, groups=groups)
    assert_array_equal(model.means_, plain.means_)
    assert_array_equal(model.predict(table), plain.predict(X, groups))
    with pytest.raises(ValueError, match="must name a column"):
        grouped().fit(table, groups="place")


def test_column_names_are_kept_and_checked():
    X, groups = shuffled(tables()[0])
    frame = pd.DataFrame(X, columns=["x", "y"])
    model = grouped().fit(frame, groups=groups)
    assert model[0].feature_names_in_.tolist() == ["x", "y"]
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[["y", "x"]], groups)


def test_one_mixture_for_each_column_and_for_each_table():
    X = tables([500], d=3)[0][0]
    model = grouped().fit(X.T[..., None])
    assert model.means_.shape == (3, 2, 1) and model.predict(X.T[..., None]).shape == (3, 500)
    by_name = dict(zip("zyx", X.T[..., None]))
    named = grouped().fit(by_name)
    assert named.groups_.tolist() == list("zyx")
    assert_array_equal(named.means_, model.means_)
    assert_array_equal(named.predict({"y": by_name["y"]})["y"], model[1].predict(by_name["y"]))


LABELS = st.sampled_from(
    [
        [3, -1, 7],
        [10**12, 5, 0],
        ["b", "a", "ab"],
        [0.5, -2.0, 1e9],
        [(1, "a"), (0, "b"), (1, "")],
        [1, "1", 2.5],
        [True, False],
    ]
)


@given(LABELS, st.integers(0, 99), st.booleans())
def test_any_labels_in_any_order_are_grouped(labels, seed, is_sorted):
    codes = np.random.default_rng(seed).integers(len(labels), size=30)
    groups = [labels[code] for code in (np.sort(codes) if is_sorted else codes)]
    grouping = Grouping.of(groups, 30)
    assert len(grouping.labels) == len(set(groups))
    for number, label in enumerate(grouping.labels.tolist()):
        rows = np.arange(30)[grouping.rows_of(np.array([number]))]
        assert rows.tolist() == [row for row, own in enumerate(groups) if own == label]


def test_small_integer_labels_do_not_wrap():
    groups = np.tile(np.array([127, -128, 0], np.int8), 100)
    assert Grouping.of(groups, 300).labels.tolist() == [-128, 0, 127]


def test_weights_act_as_repeats():
    parts, _ = tables([90, 300])
    weights = [np.random.default_rng(0).integers(3, size=len(X)) for X in parts]
    weighted = grouped().fit(parts, sample_weight=weights)
    repeated = grouped().fit([X.repeat(w, axis=0) for X, w in zip(parts, weights)])
    assert_allclose(weighted.means_, repeated.means_, rtol=1e-6)
    assert_allclose(weighted.covariances_, repeated.covariances_, rtol=1e-4)


def test_groups_that_cannot_be_fitted_are_named_and_the_others_are_kept():
    parts, _ = tables([200, 1, 300, 50, 80, 60])
    parts[2][7, 1], parts[4], parts[5] = np.nan, parts[4] * 1e200, parts[5][:0]
    with pytest.warns(FitFailedWarning, match="4 of 6 groups.*Group 1: Expected n_samples"):
        model = grouped().fit(parts)
    causes = {1: "n_samples = 1", 2: "NaN", 4: "too large", 5: "no rows"}
    assert model.errors_.keys() == causes.keys()
    assert all(cause in model.errors_[group] for group, cause in causes.items())
    assert_array_equal(model.means_[[0, 3]], grouped().fit([parts[0], parts[3]]).means_)
    assert np.isnan(model.means_[[1, 2]]).all()
    with pytest.warns(FitFailedWarning, match="1, 2, 4 have no model"):
        labels = model.predict(parts)
    assert (labels[2] == -1).all() and (labels[3] >= 0).all()
    with pytest.raises(ValueError, match="could not be fitted: .*NaN"):
        model[2]


def test_missing_values_where_they_are_allowed():
    parts, _ = tables()
    parts[2][::5, 0] = np.nan
    model = grouped(allow_missing=True).fit(parts)
    assert_array_equal(model.means_[2], clone(model.estimator).fit(parts[2]).means_)
    assert_allclose(model.score_samples(parts)[2], model[2].score_samples(parts[2]), rtol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, g: m.predict(X, g + 3), "groups 5, 6, 7 were not seen"),
        (lambda m, X, g: m.predict(X), "Give groups"),
        (lambda m, X, g: m.predict(np.where(g[:, None] == 3, np.nan, X), g), "group 3.*NaN"),
        (lambda m, X, g: m.bic(X, g, np.full(len(X), 1e-4)), "sample_weight sums to"),
        (lambda m, X, g: m.fit(X, groups=g[1:]), "one label for each"),
        (lambda m, X, g: m.fit(X, groups=np.where(g, g, np.nan)), "missing"),
        (lambda m, X, g: m.fit(X, groups=[None, *g[1:]]), "missing"),
        (lambda m, X, g: m.fit([X, X[:, :1]]), "group 1.*columns"),
        (lambda m, X, g: m.fit([X, X], sample_weight=[g, g[1:]]), "for each group"),
        (lambda m, X, g: m.fit([X * np.nan]), "No group could be fitted.*NaN"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model(call, message):
    X, groups = shuffled(tables()[0])
    model = grouped().fit(X, groups=groups)
    before = model.means_
    with pytest.raises(ValueError, match=message):
        call(model, X, groups)
    assert_array_equal(model.means_, before)


def test_groups_that_do_not_converge_share_one_warning():
    with pytest.warns(ConvergenceWarning, match="groups 0, 1, 2, 3, 4 did not") as caught:
        grouped(tol=0, max_iter=2).fit(tables()[0])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_huge_group_is_fitted_as_it_would_be_alone():
    parts, _ = tables([100, 100_000, 100])
    model = grouped().fit(parts)
    assert_array_equal(model.means_[1], clone(model.estimator).fit(parts[1]).means_)


def test_compat_gives_each_group_scikit_learns_result():
    parts, _ = tables()
    model = grouped(cls=compat.GaussianMixture).fit(parts)
    assert_array_equal(model.means_[3], clone(model.estimator).fit(parts[3]).means_)


def test_an_interrupt_leaves_the_model_and_no_thread(monkeypatch, capsys):
    parts, _ = tables()
    model = grouped(verbose=1, n_jobs=2).fit(parts)
    assert "5/5" in capsys.readouterr().err
    before, n_threads = model.means_, threading.active_count()

    def interrupt(self, *_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scheduling, "_LEAST_BATCH_VALUES", 500)
    monkeypatch.setattr(scheduling.Scheduler, "_clean", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(parts[::-1])
    assert_array_equal(model.means_, before)
    assert threading.active_count() == n_threads


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("name", ["default", "kmeans", "bayesian", "search"])
@pytest.mark.parametrize("labels", [list("abcde"), np.arange(5).astype("M8[D]")])
def test_it_is_saved_and_pickled_whole(name, labels):
    X, groups = shuffled(tables((200, 1, 90, 50, 60))[0], labels)
    model, file = grouped(**OPTIONS[name]).fit(X, groups=groups), io.BytesIO()
    save(model, file)
    for loaded in load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model)):
        assert loaded.errors_ == model.errors_
        assert_array_equal(loaded.covariances_, model.covariances_)
        assert_array_equal(loaded.score_samples(X, groups), model.score_samples(X, groups))
        assert loaded[labels[2]].get_params() == model[labels[2]].get_params()


def test_stacked_attributes_are_read_only_and_a_groups_estimator_is_a_copy():
    model = grouped().fit(tables()[0])
    model[0].means_[:] = 0
    assert model.means_[0].all()
    with pytest.raises(ValueError, match="read-only"):
        model.means_[0] = 0


def test_seeds_are_drawn_by_squared_distance_and_by_weight():
    X = np.r_[np.zeros(40), np.full(40, 1e3), np.full(9, 1e6), np.arange(3.0)][:, None]
    weights = np.r_[np.ones(80), np.zeros(9), 1, 1, 1]
    rows = Rows(X, weights).in_ranges(consecutive_ranges(np.array([89, 3])))
    for seed in range(10):
        chosen = kmeans_plusplus_of_ranges(rows, 2, np.random.RandomState(seed))
        assert sorted(X[chosen[0], 0]) == [0, 1e3]
        assert chosen[1].min() >= 89 and chosen[1, 0] != chosen[1, 1]


@pytest.mark.parametrize("form", naive.FORMS)
def test_statistics_of_each_group_under_one_model(form):
    X, model, _ = naive.problem(900, 3, 4, form)
    mixture = GaussianMixture(**model.as_start(form), max_iter=0).fit(X).mixture_
    groups = np.random.default_rng(0).choice(["b", "a", "c"], 900, p=[0.8, 0.19, 0.01])
    weights = np.linspace(0.1, 2, 900)
    found = mixture.statistics(X, weights, groups=groups)
    assert list(found) == found.groups.tolist() == ["a", "b", "c"]
    for number, group in enumerate(found):
        wanted = naive.statistics(X[groups == group], model, weights[groups == group])
        naive.assert_close(found.counts[number], wanted.counts)
        naive.assert_close(found[group].means, wanted.means)
        naive.assert_close(found.scatter[number], wanted.scatter_for(form))
        naive.assert_close(found[group].log_likelihood, wanted.log_likelihood)
    whole = maximize(mixture.statistics(X, weights), form)
    naive.assert_close(maximize(sum(found.values()), form).covariances, whole.covariances)


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianMixture(2, background=True, random_state=0),
        GaussianMixture(2, covariance_type="low_rank", n_factors=1, random_state=0),
        StudentMixture(2, random_state=0),
    ],
)
def test_other_kinds_of_component_are_fitted_one_group_at_a_time(estimator):
    parts, _ = tables((200, 300), d=3)
    model = GroupedMixture(estimator).fit(parts)
    for X, scores in zip(parts, model.score_samples(parts)):
        np.testing.assert_array_equal(scores, clone(estimator).fit(X).score_samples(X))


def test_the_columns_must_be_those_of_the_prior():
    frame = pd.DataFrame(tables((200,))[0][0], columns=["a", "b"])
    prior = GaussianMixture(2, random_state=0).fit(frame).mixture_
    with pytest.raises(ValueError, match="prior has the columns"):
        grouped(2, prior=prior).fit(frame[["b", "a"]], groups=np.arange(200) % 2)
