"""The EM loop: its history is true, and a batch of problems gives what each gives alone."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from fastmix import BayesianGaussianMixture, ConditionalMixture, GaussianMixture, Mixture
from fastmix.data import Groups, InMemory
from fastmix.data.groups import consecutive_ranges
from fastmix.fitting.conditional import learner as cem
from fastmix.fitting.loop import LittleLeft, MaximumLikelihood, Trace, run
from fastmix.fitting.variational import Variational
from fastmix.kernels import Engine, Rows, Safeguards, goals
from fastmix.model import batch
from fastmix.model.expectation import assigned
from fastmix.model.families import family_named
from fastmix.model.families.ceiling import equal_volumes
from fastmix.model.maximization import Maximizer, as_penalty


def blobs(n, seed=0, d=2, gap=2.5):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + gap * rng.integers(3, size=(n, 1))


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each E-step of the loop."""
    sizes = []
    for cls in MaximumLikelihood, Variational:

        def counted(self, model, expect=cls.expect):
            sizes.append(self.source.summary.n_rows)
            return expect(self, model)

        monkeypatch.setattr(cls, "expect", counted)
    return sizes


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("max_iter", [3, 7, 20, 1000])
def test_every_pass_counts_even_through_moves(cls, max_iter, passes):
    X = blobs(30_000, gap=9)
    model = cls(3, init_params="random", max_iter=max_iter, random_state=0).fit(X)
    assert passes.count(len(X)) == model.n_iter_ == len(model.lower_bounds_) <= max_iter
    assert model.lower_bound_ == model.lower_bounds_[-1]


def test_a_rejected_extrapolation_records_the_model_that_was_kept():
    changes = np.diff(
        GaussianMixture(5, init_params="kmeans", random_state=0).fit(blobs(900)).lower_bounds_
    )
    assert changes.min() == 0


@pytest.mark.parametrize("heavy", [False, True])
def test_a_broken_m_step_shows_in_the_history_and_is_not_convergence(heavy, monkeypatch):
    X, update, n_calls = blobs(60_000), Maximizer.__call__, []

    def broken(self, statistics, previous=None):
        fresh = update(self, statistics, previous)
        n_calls.append(previous is not None and sum(statistics.counts.ravel()) > 0)
        if sum(n_calls) < 3:
            return fresh
        return Mixture.of(fresh.family, fresh.weights, fresh.means + 1, fresh.factored)

    start = GaussianMixture(3, init_params="k-means++", tol=1, random_state=0).fit(X).mixture_
    monkeypatch.setattr(
        "fastmix.fitting.loop.restarts._with_short_cuts",
        lambda learner, *_: learner.in_float32() if heavy else learner,
    )
    monkeypatch.setattr(Maximizer, "__call__", broken)
    parameters = start.weights, start.means, np.linalg.inv(start.covariances)
    options = dict(zip(["weights_init", "means_init", "precisions_init"], parameters))
    with pytest.warns(ConvergenceWarning, match="fell"):
        model = GaussianMixture(3, **options).fit(X)
    assert np.diff(model.lower_bounds_).min() < -0.1
    assert not model.converged_
    assert model.score(X) == pytest.approx(max(model.lower_bounds_), abs=1e-5)


def test_a_broken_conditional_step_shows_too(monkeypatch):
    X, update, n_calls = blobs(400), cem.update_experts, []

    def broken(*arguments):
        experts = update(*arguments)
        n_calls.append(1)
        return experts._replace(intercepts=experts.intercepts + (len(n_calls) > 2))

    monkeypatch.setattr(cem, "update_experts", broken)
    with pytest.warns(ConvergenceWarning, match="fell"):
        model = ConditionalMixture(2, n_init=1, tol=1e-12, random_state=0).fit(X, abs(X[:, 0] - 2))
    assert model.lower_bounds_[-1] < model.lower_bounds_[-2] - 0.01
    assert not model.converged_


@pytest.mark.filterwarnings("error:The objective fell", "ignore:Best performing")
@pytest.mark.parametrize("seed", range(3))
def test_equal_volumes_do_not_stretch_a_flat_component_out_of_range(seed):
    rng = np.random.default_rng(seed)
    X = blobs(40, seed, d=14, gap=4)
    X[:, 1] = X[:, 0]
    X[2:][rng.random((38, 14)) < 0.2] = np.nan
    options = {"eigenvalue_floor": 1e-6, "allow_missing": True, "max_iter": 60}
    model = GaussianMixture(5, covariance_type="EVV", random_state=seed, **options).fit(X)
    assert model.empty_.any() or model.score(X) > max(model.lower_bounds_) - 1e-4


@given(st.integers(0, 1000))
def test_equal_volumes_under_a_ceiling_match_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    counts, spread = rng.uniform(1, 5, 2), rng.lognormal(1, 2, (2, 3)) * [[1, 1, 1], [1, 1, 0]]

    def cost(logs):
        return (counts[:, None] * logs.reshape(2, 3) + spread * np.exp(-logs.reshape(2, 3))).sum()

    spread[0, 0] += counts.sum()  # so that the floor is not the whole answer
    found = np.log(equal_volumes(counts, spread, 0.1, 4.0))
    equal = {"type": "eq", "fun": lambda logs: logs[:3].sum() - logs[3:].sum()}
    best = minimize(
        cost, np.zeros(6), bounds=[np.log([0.1, 4.0])] * 6, constraints=equal, tol=1e-12
    )
    assert found[0].sum() == pytest.approx(found[1].sum(), abs=1e-9)
    assert cost(found) <= best.fun + 1e-6


def _fit(source, labels, maximizer, accelerate):
    rows = source.rows.replace(labels=labels)
    start = maximizer(assigned(rows, 3, maximizer.family.layout, source.engine))
    return run(MaximumLikelihood(source, maximizer), start, LittleLeft(1e-4), Trace(60), accelerate)


@pytest.mark.parametrize("name", ["full", "tied", "diag", "spherical", "EEI", "VEV"])
@pytest.mark.parametrize(("accelerate", "penalty"), [(False, 0.0), (True, 0.0), (True, 2.0)])
def test_each_problem_of_a_batch_gets_the_bits_that_it_gets_alone(name, accelerate, penalty):
    sizes, family = np.array([130, 9, 40_000, 700, 257]), family_named(name)
    X, ranges = blobs(sizes.sum()), consecutive_ranges(sizes)
    weights, labels = np.arange(len(X)) % 3 + 1.0, np.digitize(X[:, 0], [1, 4])
    labels[130:139] = 0  # which starts with empty components
    floors = np.outer([0.01, 0.5, 0.01, 1.2, 0.1], [1, 1])
    shared = Maximizer(family, Safeguards.floored(floors), as_penalty(family, 2, penalty), "reseed")
    together = _fit(
        Groups(Rows(X, weights).in_ranges(ranges), Engine()), labels, shared, accelerate
    )
    assert len(set(together.n_iter)) > 1
    for p, (start, stop) in enumerate(ranges):
        source = InMemory(Rows(X[start:stop], weights[start:stop]), Engine(1))
        own = dataclasses.replace(shared, safeguards=Safeguards.floored(floors[p]))
        alone, found = _fit(source, labels[start:stop], own, accelerate), batch.take(together, p)
        assert_array_equal(found.objectives[: found.n_iter], alone.objectives)
        assert_array_equal(found.model.covariances, alone.model.covariances)
        assert found.converged == alone.converged


@pytest.mark.parametrize("name", ["full", "tied", "diag"])
def test_problems_that_share_rows_each_get_their_own_scores(name):
    X = blobs(300)
    mixtures = [
        GaussianMixture(3, covariance_type=name, random_state=0).fit(X + s).mixture_ for s in (0, 1)
    ]
    found = Engine().run(Rows(X), batch.stack(mixtures).density, goals.LogProb())
    assert_allclose(found.reshape(2, -1), [mixture.log_prob(X) for mixture in mixtures], rtol=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
def test_groups_are_summarised_and_sampled_each_by_itself(weighted):
    sizes = np.array([50, 400, 7])
    X, ranges = blobs(sizes.sum()), consecutive_ranges(sizes)
    weights = np.linspace(1, 9, len(X)) if weighted else None
    groups = Groups(Rows(X, weights).in_ranges(ranges), Engine())
    sample = groups.sample(20, np.random.default_rng(0))
    for p, (start, stop) in enumerate(ranges):
        own = None if weights is None else weights[start:stop]
        assert_allclose(groups.summary.means[p], np.average(X[start:stop], 0, own))
        alone = groups.for_problems(np.array([p])).sample(20, np.random.default_rng(0))
        part = sample.take(slice(*sample.ranges[p]))
        assert_array_equal(part.X, alone.X)
        assert np.isin(part.X, X[start:stop]).all() and len(part.X) == min(20, sizes[p])
        assert part.total_weight == pytest.approx(groups.problem_weights[p])


def test_normalised_weights_are_refused_where_they_would_count_rows():
    X, weights = blobs(500), np.full(500, 1 / 500)
    model = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    for call in model.bic, model.aic, model.icl, BayesianGaussianMixture(3).fit:
        with pytest.raises(ValueError, match="sample_weight sums to 1"):
            call(X, sample_weight=weights)


def test_bayesian_scores_are_a_density():
    model, grid = (
        BayesianGaussianMixture(5, random_state=0).fit(blobs(30, d=1)),
        np.arange(-99, 99, 0.01),
    )
    assert np.exp(model.score_samples(grid[:, None])).sum() * 0.01 == pytest.approx(1)


def test_covariances_that_float32_cannot_hold_stay_definite():
    A = np.random.default_rng(0).lognormal(0, 1.5, (5000, 2))
    X = np.c_[A, A.sum(axis=1)].astype(np.float32)
    model = GaussianMixture(2, random_state=0).fit(X)
    rebuilt = Mixture(model.weights_, model.means_, model.covariances_)
    assert model.score_samples(X).dtype == np.float32
    assert rebuilt.log_prob(X).mean() == pytest.approx(model.score(X), abs=0.01)
