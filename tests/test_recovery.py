"""Default fits find known groups in tables as they come, and predict new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture as sklearn_mixture
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, average_precision_score

from fastmix import BayesianGaussianMixture, ConditionalMixture, GaussianMixture, MixtureSearch
from fastmix.data import Groups
from fastmix.data.groups import consecutive_ranges
from fastmix.fitting.floor import measure_columns
from fastmix.fitting.starts import search
from fastmix.kernels import FULL, Engine, Rows, bisect, merge_cheapest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
THREE = [[0, 0], [8, 0], [0, 8]]
NUISANCES = {
    "coin": lambda rng, n: rng.integers(2, size=n),
    "counts": lambda rng, n: rng.poisson(1, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.3) * rng.lognormal(size=n),
    "two limits": lambda rng, n: rng.normal(size=n).clip(-0.3, 0.5),
    "rare flag": lambda rng, n: np.arange(n) % 1500 == 7,
}


def blobs(centres, n, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(len(centres), size=n)
    return np.asarray(centres, float)[groups] + rng.normal(size=(n, len(centres[0]))), groups


def fit(X, n_components, sample_weight=None, random_state=0, **options):
    model = GaussianMixture(n_components, random_state=random_state, **options)
    return model.fit(X, sample_weight=sample_weight)


def recovery(X, groups, **options):
    """The ARI on a fifth of the rows, which the fit does not see."""
    n = len(X) // 5
    model = fit(X[n:], groups.max() + 1, **options)
    return adjusted_rand_score(groups[:n], model.predict(X[:n]))


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize("name", NUISANCES)
def test_a_column_of_ties_does_not_decide_the_groups(name, family):
    X, groups = blobs(THREE, 6000)
    X = np.c_[X, 0.37 * NUISANCES[name](np.random.default_rng(1), 6000)]
    assert recovery(X, groups, covariance_type=family) > 0.99


@pytest.mark.parametrize("is_turned", [False, True])
def test_groups_in_a_row(is_turned):
    X, groups = blobs(np.outer(7 * np.arange(12), [1, 0, 0]), 6000)
    turn = np.linalg.qr(np.random.default_rng(2).normal(size=(3, 3)))[0]
    assert recovery(X @ turn if is_turned else X, groups) > 0.98


@pytest.mark.parametrize(
    "nuisance, n_groups",
    [
        (lambda rng, n: rng.random((n, 2)), 15),
        (lambda rng, n: rng.integers(1, 6, n), 25),
        (lambda rng, n: (rng.random(n) < 0.5) * rng.lognormal(size=n), 6),
    ],
    ids=["uniform", "ratings", "half zeros"],
)
def test_a_row_of_groups_beside_other_columns(nuisance, n_groups):
    X, groups = blobs(np.outer(7 * np.arange(n_groups), [1, 0]), 400 * n_groups)
    assert recovery(np.c_[X, nuisance(np.random.default_rng(4), len(X))], groups) > 0.95


def test_a_wide_table_in_any_units():
    rng = np.random.default_rng(3)
    X, groups = blobs(rng.normal(size=(5, 64)), 400)
    assert recovery(X * 10 ** rng.uniform(-3, 3, 64), groups) == 1


def test_very_unequal_weights_do_not_mislead():
    X, groups = blobs(THREE, 3000)
    for seed in range(4):
        weights = np.random.default_rng(seed).lognormal(0, 2.5, 3000)
        model = fit(X, 3, weights / weights.sum())
        assert adjusted_rand_score(groups, model.predict(X)) > 0.97


def test_one_label_for_each_class_names_the_groups():
    X, groups = blobs(5.7 * np.eye(5, 30), 3000)
    labels = np.full(3000, -1)
    labels[np.unique(groups, return_index=True)[1]] = range(5)
    found = GaussianMixture(5, random_state=0).fit_predict(X, labels=labels)
    assert (found == groups).mean() > 0.98


def test_seeds_that_agree_give_the_same_labels():
    X, _ = blobs([*THREE, [8, 8]], 2000)
    first, *others = (fit(X, 4, random_state=seed).predict(X) for seed in range(4))
    assert all(np.array_equal(first, other) for other in others)


def test_no_component_is_spent_on_one_row():
    for seed in range(100, 140):
        rng = np.random.default_rng(seed)
        X = rng.normal(0, np.where(rng.random(100) < 0.3, 2.8, 1.2))[:, None]
        assert fit(X, 2).predict_proba(X).sum(axis=0).min() > 2


def test_anomalies_beside_flags_and_counts_rank_as_well_as_in_scikit_learn():
    rng, (X, _) = np.random.default_rng(4), blobs(THREE, 6000)
    X = np.c_[X, rng.random((6000, 2)) < [0.5, 0.1], rng.poisson(2, 6000)]
    is_planted = np.arange(6000) < 60
    X[is_planted, :2] = rng.uniform(-6, 14, (60, 2))
    theirs = sklearn_mixture.GaussianMixture(6, random_state=0).fit(X)
    ours, least = (
        average_precision_score(is_planted, -model.score_samples(X))
        for model in (fit(X, 3), theirs)
    )
    assert ours >= least


class TestFloor:
    @pytest.mark.parametrize("step", [1.0, 0.1, 3e-7, 2.5e4])
    def test_one_step_of_a_grid_holds_probability_one(self, step):
        rng = np.random.default_rng(5)
        X = step * np.c_[rng.integers(2, size=900), rng.normal(0, 4, 900).round() + 0.3]
        assert_allclose(fit(X, 1).eigenvalue_floor_, step**2 / (2 * np.pi))

    def test_bin_centres_with_weights(self):
        centres = np.linspace(-4, 4, 33)
        model = fit(centres[:, None], 2, np.exp(-(centres**2) / 2))
        assert_allclose(model.eigenvalue_floor_, 0.25**2 / (2 * np.pi))

    def test_a_new_grey_level_is_scored_sanely(self):
        X = load_digits().data
        assert fit(X[:500], 5).score(X[500:]) > -200

    def test_a_column_that_underflows_float32_is_dead(self):
        X = np.c_[blobs(THREE, 900)[0], 1e-33 * np.random.default_rng(6).normal(size=900)]
        model = fit(X.astype(np.float32), 3, covariance_type="diag")
        assert model.covariances_.dtype == np.float32 and model.eigenvalue_floor_[2] == 1e-6

    def test_the_start_respects_a_given_floor(self):
        X = np.c_[blobs([[0], [20]], 4000)[0], 1e-3 * blobs([[0], [1000]], 4000, 1)[0]]
        assert_allclose(fit(X, 2, eigenvalue_floor=0.2).means_[:, 0], [0, 20], atol=0.2)


class TestShrinkage:
    @pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
    def test_it_is_zero_where_rows_are_plenty(self, family):
        X, _ = blobs(THREE, 600)
        auto, plain = (fit(X, 3, covariance_type=family, shrinkage=m) for m in ("auto", 0))
        assert auto.shrinkage_ == 0
        assert_array_equal(auto.covariances_, plain.covariances_)

    @pytest.mark.parametrize("family", ["full", "tied"])
    def test_it_predicts_new_rows_better(self, family):
        X, _ = blobs(8 * np.eye(3, 30), 1150)
        auto, plain = (fit(X[:150], 3, covariance_type=family, shrinkage=m) for m in ("auto", 0))
        assert auto.shrinkage_ > 0 and auto.score(X[150:]) > plain.score(X[150:]) + 1

    def test_a_number_is_a_weight_in_rows(self):
        X, groups = blobs([[0, 0], [50, 0]], 80)
        X[groups == 0] *= 3
        scatter = np.array([X[groups == k].var(axis=0) * (groups == k).sum() for k in range(2)])
        expected = (scatter + 7 * scatter.sum(axis=0) / 80) / (np.bincount(groups) + 7)[:, None]
        assert_allclose(fit(X, 2, covariance_type="diag", shrinkage=7).covariances_, expected)

    def test_normalised_weights_count_as_their_effective_size(self):
        X, _ = blobs(THREE, 45)
        plain, weighted = fit(X, 3), fit(X, 3, np.full(45, 1 / 45))
        assert weighted.shrinkage_ == plain.shrinkage_ > 0
        assert_allclose(weighted.covariances_, plain.covariances_)

    @pytest.mark.filterwarnings("ignore:Best performing")
    @pytest.mark.parametrize(
        "options", [{"reg_covar": 1e-6}, {"penalty": 1}, {"eigenvalue_floor": 1e-3}, {"tol": 0}]
    )
    def test_it_gives_way_to_explicit_options(self, options):
        assert fit(blobs(THREE, 45)[0], 3, max_iter=5, **options).shrinkage_ == 0


class TestOtherEstimators:
    def test_selection_beside_a_coin(self):
        X = np.c_[blobs(THREE, 1500)[0], np.arange(1500) % 2]
        found = MixtureSearch(range(1, 8), ["EII", "VVI", "VVV"], random_state=0).fit(X)
        assert found.best_params_["n_components"] == 3

    def test_selection_beside_equal_rows(self):
        X = np.r_[np.zeros(700), blobs([[25], [31]], 400)[0][:, 0]][:, None]
        assert MixtureSearch(random_state=0).fit(X).best_params_["n_components"] == 3

    def test_selection_warns_if_the_largest_count_wins(self):
        with pytest.warns(UserWarning, match="largest that was tried"):
            MixtureSearch((1, 2), "EII", random_state=0).fit(blobs(THREE, 300)[0])

    def test_a_bayesian_fit_of_whole_numbers(self):
        X = (2 * blobs([[0], [8]], 1000)[0]).round()
        assert (BayesianGaussianMixture(10, random_state=0).fit(X).weights_ > 0.01).sum() == 2

    @pytest.mark.parametrize("slope", [0, 2])
    def test_a_regression_beside_a_coin(self, slope):
        rng = np.random.default_rng(7)
        X = np.c_[rng.uniform(-3, 3, 1000), rng.integers(2, size=1000)]
        y = np.abs(X[:, 0]) + slope * X[:, 1] + 0.2 * rng.normal(size=1000)
        assert ConditionalMixture(2, objective="joint", random_state=0).fit(X, y).score(X, y) > 0.93

    def test_experts_do_not_collapse_on_counts(self):
        rng = np.random.default_rng(8)
        X = rng.normal(size=(600, 2))
        model = ConditionalMixture(3, n_init=1, random_state=0).fit(
            X, rng.poisson(np.exp(X[:, 0] / 2))
        )
        assert model.expert_covariances_.min() > 0.159


def test_the_start_of_one_problem_depends_on_no_other():
    tables = [blobs([*THREE, [30, 30]], n, n)[0].round(n % 3) for n in (40, 301, 2000, 5003)]

    def start(tables):
        ranges = consecutive_ranges(np.array([len(X) for X in tables]))
        groups = Groups(Rows(np.concatenate(tables)).in_ranges(ranges), Engine())
        return search(groups, FULL, 4, measure_columns(groups), np.random.default_rng(0))

    for X, together in zip(tables, start(tables).matrices):
        assert_array_equal(start([X]).matrices[0], together)


def test_bisection_gives_the_means_of_separate_clusters():
    rng, (X, groups) = np.random.default_rng(9), blobs(30 * np.eye(3), 200)
    weights, normals = rng.random(200) + 0.1, rng.normal(size=(1, 6, 3))
    counts, means = bisect(X, weights, np.array([[0, 200]]), np.ones((1, 1, 3)), normals)
    for count, mean in zip(counts[0], means[0]):
        own = groups == mean.argmax()
        assert count == pytest.approx(weights[own].sum())
        assert_allclose(mean, np.average(X[own], axis=0, weights=weights[own]))


def test_merges_give_the_moments_of_the_joined_rows():
    X, groups = blobs([[0, 0], [20, 0]], 300)
    cells = [X[(groups == k) & ((X[:, 1] > 0) == side)] for k in range(2) for side in range(2)]
    moments = [
        (len(rows), rows.mean(axis=0), len(rows) * np.cov(rows.T, bias=True)) for rows in cells
    ]
    moments = tuple(np.array([part]) for part in zip(*moments))
    prior = np.eye(2)[None], np.ones(1)
    for count, mean, scatter in zip(
        *(a[0] for a in merge_cheapest(moments, moments[1], prior, np.zeros((1, 2)), 2))
    ):
        rows = X[groups == int(mean[0] > 10)]
        assert_allclose(mean, rows.mean(axis=0))
        assert_allclose(scatter / count, np.cov(rows.T, bias=True))
