"""The pass by short lists, against NumPy and against the exact pass, and the fits that use it."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp

from fastmix import BayesianGaussianMixture, GaussianMixture, Mixture, Statistics, maximize
from fastmix.data import InMemory
from fastmix.fitting.loop import Fit, MaximumLikelihood
from fastmix.fitting.loop.moves import improve_by_moves
from fastmix.fitting.loop.stopping import LittleLeft, auto_rule
from fastmix.kernels import Engine, Rows
from fastmix.kernels.shortlists import LEAST_RESPONSIBILITY, ShortLists
from fastmix.model.expectation import expect

K = 150


def blobs(n, d, n_components=K, seed=0):
    """Overlapping clusters along a plane, and the mixture that they come from."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(n_components, d))
    means[:, :2] = rng.uniform(0, 3 * n_components**0.5, (n_components, 2))
    labels = rng.integers(n_components, size=n)
    return means[labels] + rng.normal(size=(n, d)), labels


def mixture_of(X, labels, covariance_type):
    return maximize(Statistics.from_labels(X, labels), covariance_type)


def listed(rows, n_jobs=None, float32="never"):
    return InMemory(rows, Engine(n_jobs, float32, ShortLists()))


def passes(source, mixture, n_passes):
    for _ in range(n_passes):
        source.engine.lists.advance()
        statistics = expect(source, mixture.density)
    return statistics


def lists_of(source):
    return source.engine.lists._batches[0].lists


def truncated_responsibilities(X, mixture, lists):
    """Each row's posterior over its group's list, and the log of the density that this keeps."""
    is_listed = np.zeros((len(X), K), bool)
    for k in range(K):
        group = lists.order[lists.bounds[k] : lists.bounds[k + 1]]
        is_listed[np.ix_(group, lists.members[k, : lists.lengths[k]])] = True
    logs = np.where(is_listed, mixture.component_log_prob(X) + np.log(mixture.weights), -np.inf)
    cutoffs = np.log(LEAST_RESPONSIBILITY * np.minimum(K * mixture.weights, 1))
    logs[logs - logs.max(axis=1, keepdims=True) <= cutoffs] = -np.inf
    totals = logsumexp(logs, axis=1)
    return np.exp(logs - totals[:, None]), totals


@pytest.mark.parametrize("d", [3, 15])
@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
def test_a_pass_sums_the_truncated_posterior(covariance_type, d):
    X, labels = blobs(12_000, d)
    weights = np.random.default_rng(1).integers(4, size=len(X)) * 7.0
    mixture, source = mixture_of(X, labels, covariance_type), listed(Rows(X, weights))
    found = passes(source, mixture, 3)
    assert lists_of(source).lengths.mean() < K / 3
    resp, log_densities = truncated_responsibilities(X, mixture, lists_of(source))
    wanted = Statistics.from_responsibilities(X, resp, weights, kind=found.kind)
    assert found.log_likelihood == pytest.approx(weights @ log_densities, rel=1e-12)
    for name in ("counts", "means", "scatter"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), 1e-9, 1e-8)
    gap = (mixture.statistics(X, weights).log_likelihood - found.log_likelihood) / weights.sum()
    assert 0 < gap < 2e-3


def test_bits_depend_on_neither_threads_nor_the_order_of_memory():
    X, labels = blobs(40_000, 3)
    mixture = mixture_of(X, labels, "full")
    one = passes(listed(Rows(X), 1, "always"), mixture, 4)
    assert one.precision == "float32"
    for rows in (X, np.asfortranarray(X), X[::-1].copy()[::-1]):
        two = passes(listed(Rows(rows), 2, "always"), mixture, 4)
        assert one.log_likelihood == two.log_likelihood
        np.testing.assert_array_equal(one.scatter, two.scatter)


def test_lists_follow_components_that_wander():
    X, labels = blobs(12_000, 3)
    mixture, source = mixture_of(X, labels, "full"), listed(Rows(X))
    drift = np.random.default_rng(2).normal(size=(K, 3)) * [0.15, 0.15, 0]
    for step in range(40, -1, -1):
        moved = Mixture(mixture.weights, mixture.means + step * drift, mixture.covariances)
        found = passes(source, moved, 1)
    assert found.log_likelihood / len(X) > mixture.log_prob(X).mean() - 0.02


def test_a_reseeded_component_is_found_by_its_new_neighbours():
    X, labels = blobs(12_000, 3)
    mixture, source = mixture_of(X, labels, "full"), listed(Rows(X))
    weights, means = mixture.weights.copy(), mixture.means.copy()
    weights[0], means[0] = 0, -100
    passes(source, Mixture(weights / weights.sum(), means, mixture.covariances), 3)
    found = passes(source, mixture, 1)
    np.testing.assert_allclose(found.counts, mixture.statistics(X).counts, rtol=0.01)


def test_a_retreat_repeats_the_lists_of_the_pass_that_was_kept():
    X, labels = blobs(12_000, 3)
    mixture, source = mixture_of(X, labels, "full"), listed(Rows(X))
    kept = passes(source, mixture, 3)
    passes(source, Mixture(mixture.weights, mixture.means + 1, mixture.covariances), 1)
    source.engine.lists.retreat()
    np.testing.assert_array_equal(expect(source, mixture.density).counts, kept.counts)


@pytest.mark.parametrize("rows_each", [32, 77, 400])
def test_the_state_takes_at_most_32_bytes_a_row(rows_each):
    X, labels = blobs(rows_each * K, 3)
    source = listed(Rows(X))
    passes(source, mixture_of(X, labels, "full"), 3)
    batch = source.engine.lists._batches[0]
    arrays = {id(part): part for part in (*batch.lists, *batch.kept)}.values()
    fixed = 100 * K + 64 * batch.lists.masses[0].nbytes  # lengths, bounds, and masses for slots
    assert sum(part.nbytes for part in arrays) <= 32 * len(X) + fixed


@pytest.fixture
def n_listed(monkeypatch):
    """A list that gets the rows of each pass by short lists."""
    calls, sweep = [], ShortLists.sweep

    def counted(self, engine, recipe, rows, *rest):
        calls.append(len(rows.X))
        return sweep(self, engine, recipe, rows, *rest)

    monkeypatch.setattr(ShortLists, "sweep", counted)
    return calls


@pytest.fixture(scope="module")
def heavy():
    X, labels = blobs(50_000, 3)
    start = mixture_of(X[:3000], labels[:3000], "full")
    precisions = np.linalg.inv(start.covariances)
    return X, {
        "weights_init": start.weights,
        "means_init": start.means,
        "precisions_init": precisions,
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_chunks", [1, 3])
def test_a_fit_rises_to_an_exact_last_step(heavy, n_listed, n_chunks):
    X, start = heavy
    data = X if n_chunks == 1 else np.array_split(X, n_chunks)
    model = GaussianMixture(K, tol=1e-3, accelerate=True, **start).fit(data)
    assert model.converged_ and sum(n_listed) == (model.n_iter_ - 1) * len(X)
    assert np.diff(model.lower_bounds_).min() >= 0
    assert 0 <= model.score(X) - model.lower_bound_ < 1e-3
    exact = GaussianMixture(K, tol=0, max_iter=model.n_iter_, accelerate=True, **start).fit(X)
    assert model.score(X) == pytest.approx(exact.score(X), abs=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": 1e-3}, {"accelerate": False}])
def test_only_accelerated_fits_use_lists(heavy, n_listed, options):
    GaussianMixture(K, max_iter=3, **heavy[1], **options).fit(heavy[0])
    assert n_listed == []


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_variational_fit_uses_lists_too(heavy, n_listed):
    options = {"init_params": "k-means++", "max_iter": 12, "random_state": 0}
    model = BayesianGaussianMixture(n_components=K, **options).fit(heavy[0])
    assert n_listed
    plain = BayesianGaussianMixture(n_components=K, tol=1e-9, **options).fit(heavy[0])
    assert model.score(heavy[0]) > plain.score(heavy[0]) - 2e-3


def test_only_expensive_passes_stop_within_the_statistical_error():
    X = np.random.default_rng(0).normal(size=(100_000, 20))
    learner = MaximumLikelihood(InMemory(Rows(X), Engine()), None)

    def rule(n_components):
        weights = np.full(n_components, 1 / n_components)
        return auto_rule(learner, Mixture(weights, X[:n_components], weights, "spherical"))

    assert rule(16) == (1e-3, 32, 1)
    assert rule(360) == (pytest.approx((360 * 22 - 1) / 400_000), 30, 3)
    assert rule(4000) == (0.002 * 20, 30, 3)


def test_one_poor_step_does_not_end_an_expensive_fit():
    rising = list(np.cumsum([0.0, *[2e-3] * 10, 1e-5]))
    assert LittleLeft(1e-3).is_met(rising)
    assert not LittleLeft(1e-3, least_window=3).is_met(rising)
    assert LittleLeft(1e-3, least_window=3).is_met([*rising, rising[-1] + 1e-6, rising[-1] + 2e-6])


def test_moves_end_when_one_gains_too_little():
    X, labels = blobs(900, 3, 4)
    mixture = mixture_of(X, labels, "full")
    statistics, runs = mixture.statistics(X), []
    learner = SimpleNamespace(moves=lambda *_: [statistics], maximize=lambda *_: mixture)
    fit = Fit(mixture, np.array(0.0), np.True_, np.False_, mixture.empty, statistics)

    def run(model, rival):
        runs.append(model)
        return fit._replace(objective=rival + 0.5 ** len(runs))

    assert improve_by_moves(learner, fit, run, least_gain=0.1).objective == 15 / 16
