"""The 14 mclust models: against mclust, against a general optimiser, and by their invariants."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from fastmix import GaussianMixture, Mixture, Statistics, maximize

from .mclust import CODES, DATA, VALUES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_code = pytest.mark.parametrize("code", CODES)
SCALE_FREE = ["EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV"]
ITERATIVE = ["VEI", "VEE", "EVE", "VVE", "VEV"]


def objective(statistics, covariances, penalty=0.0):
    scatter = statistics.scatter + penalty * np.eye(covariances.shape[1])
    traces = np.trace(np.linalg.solve(covariances, scatter), axis1=1, axis2=2)
    return statistics.counts @ np.linalg.slogdet(covariances)[1] + traces.sum()


def random_statistics(seed, K=3, d=3, least_rank=None):
    rng = np.random.default_rng(seed)
    counts = rng.uniform(5, 50, K)
    roots = rng.normal(size=(K, d + 2, d)) * rng.lognormal(size=(K, 1, d))
    if least_rank is not None:
        roots *= np.arange(d + 2)[:, None] < rng.integers(least_rank, d + 2, (K, 1, 1))
    scatter = roots.transpose(0, 2, 1) @ roots * counts[:, None, None] / d
    return Statistics(counts, rng.normal(size=(K, d)), scatter)


def assert_in_family(covariances, code):
    values = np.linalg.eigvalsh(covariances)
    if code[2] == "I":
        values = covariances.diagonal(0, 1, 2)
        assert_allclose(covariances, values[:, None] * np.eye(values.shape[1]))
    volumes = np.exp(np.log(values).mean(axis=1))
    shapes = values / volumes[:, None]
    if code[0] == "E":
        assert_allclose(volumes, volumes[0], rtol=1e-7)
    if code[1] != "V":
        assert_allclose(shapes / (1 if code[1] == "I" else shapes[0]), 1, rtol=1e-7)
    if code[2] == "E":
        for first in covariances:
            products = first @ covariances
            assert_allclose(products, covariances @ first, atol=1e-9 * np.abs(products).max())
    if code[1:] == "EE":
        ratios = np.linalg.solve(covariances[0], covariances) * volumes[0] / volumes[:, None, None]
        assert_allclose(ratios - np.eye(values.shape[1]), 0, atol=1e-7)


@each_code
@pytest.mark.parametrize("name", DATA)
def test_m_step_matches_mclust(name, code):
    expected = VALUES[name]["models"][code]
    statistics = Statistics.from_labels(DATA[name], VALUES[name]["labels"])
    found = maximize(statistics, code).covariances
    assert_in_family(found, code)
    assert objective(statistics, found) <= expected["objective"] + 1e-8
    if code not in ("EVE", "VVE"):  # whose steps in mclust are not exact
        sd = np.sqrt(found.diagonal(0, 1, 2))
        error = (found - expected["covariances"]) / (sd[:, None] * sd[:, :, None])
        assert np.abs(error).max() < (1e-4 if code == "VEE" else 1e-10)


@each_code
@pytest.mark.parametrize("name", DATA)
def test_em_matches_mclust(name, code):
    X, expected, labels = DATA[name], VALUES[name]["models"][code], VALUES[name]["labels"]
    model = GaussianMixture(
        max(labels) + 1, covariance_type=code, init_params=labels, tol=1e-12, max_iter=5000
    ).fit(X)
    log_likelihood = model.score(X) * len(X)
    assert model.bic(X) + 2 * log_likelihood == pytest.approx(
        expected["n_parameters"] * np.log(len(X))
    )
    assert log_likelihood > expected["loglik"] - 1e-5
    if code not in ("EVE", "VVE"):
        assert model.bic(X) == pytest.approx(-expected["bic"], abs=1e-5)
        assert model.icl(X) == pytest.approx(-expected["icl"], abs=1e-2)
    parts = zip(model.weights_, model.means_, model.covariances_)
    density = sum(w * multivariate_normal(m, c).pdf(X) for w, m, c in parts)
    assert_allclose(model.score_samples(X), np.log(density), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "best"), [("faithful", 916.921), ("iris", -802.227), ("diabetes", 3876.388)]
)
def test_vve_reaches_the_minimum_that_mclust_misses(name, best):
    statistics = Statistics.from_labels(DATA[name], VALUES[name]["labels"])
    found = maximize(statistics, "VVE").covariances
    assert objective(statistics, found) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("code", ["EEI", "VEI", "EVI", "EEV", "VEV", "EVV"])
@pytest.mark.parametrize("seed", range(3))
def test_floored_rules_match_a_general_optimiser(code, seed):
    warnings.filterwarnings("ignore", "Values in x were outside")  # SLSQP, in an older SciPy
    statistics, floor = random_statistics(seed, least_rank=seed), 0.7
    spread = statistics.diagonals if code[2] == "I" else np.linalg.eigvalsh(statistics.scatter)
    counts, n = statistics.counts[:, None], statistics.counts.sum()

    def differences(x):
        logs = x.reshape(3, 3)
        volumes, shapes = logs.sum(axis=1), np.diff(logs, axis=1)
        held = [part for letter, part in zip(code, (volumes, shapes)) if letter == "E"]
        return np.concatenate([np.diff(part, axis=0).ravel() for part in held])

    best = minimize(
        lambda x: (counts * x.reshape(3, 3) + spread * np.exp(-x.reshape(3, 3))).sum() / n,
        np.ones(9),
        method="SLSQP",
        bounds=[(np.log(floor), None)] * 9,
        constraints={"type": "eq", "fun": differences},
        tol=1e-12,
    )
    found = maximize(statistics, code, eigenvalue_floor=floor).covariances
    assert objective(statistics, found) / n == pytest.approx(best.fun, abs=1e-7)


@each_code
@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    K=st.integers(1, 4),
    d=st.integers(1, 4),
    floor=st.sampled_from([1e-3, 0.5, 1e3]),
    penalty=st.sampled_from([0.0, 2.0]),
)
def test_m_step_stays_in_the_family_and_never_does_worse(code, seed, K, d, floor, penalty):
    options = {"eigenvalue_floor": floor, "penalty": penalty}
    last = maximize(random_statistics(seed, K, d, least_rank=0), code, **options)
    statistics = random_statistics(seed + 1, K, d, least_rank=0)
    for _ in range(3):
        fresh = maximize(statistics, code, previous=last, **options)
        before, after = (objective(statistics, m.covariances, penalty) for m in (last, fresh))
        assert after <= before + 1e-9 * abs(before)
        assert_in_family(fresh.covariances, code)
        least = np.linalg.eigvalsh(fresh.covariances)[:, 0] / floor
        assert least.min() > 1 - 1e-8
        assert fresh.floored.tolist() == (least < 1 + 1e-8).tolist()
        last = fresh


@each_code
def test_penalty_and_ridge_add_to_the_scatter(code):
    s = random_statistics(0, least_rank=0)
    added = (2 + 0.1 * s.counts)[:, None, None] * np.eye(3)
    expected = maximize(Statistics(s.counts, s.means, s.scatter + added), code).covariances
    found = maximize(s, code, penalty=2, reg_covar=0.1).covariances
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("code", ITERATIVE)
def test_warm_steps_converge_from_outside_the_family(code):
    statistics = Statistics.from_labels(DATA["iris"], VALUES["iris"]["labels"])
    outside = maximize(statistics, "VVI" if code == "VEI" else "VVV")
    mixture = Mixture(outside.weights, outside.means, outside.covariances, code)
    for _ in range(60):
        mixture = maximize(statistics, code, previous=mixture)
        assert_in_family(mixture.covariances, code)
    assert_allclose(mixture.covariances, maximize(statistics, code).covariances, atol=1e-6)


@pytest.mark.parametrize("code", ["VEE", "EVE", "VVE"])
def test_shared_axes_leave_a_saddle(code):
    scatter = np.array([[[10.0, 8.0], [8.0, 10.0]]])
    sphere = Mixture([1.0], [[0.0, 0.0]], [np.eye(2)], code)
    found = maximize(Statistics([10.0], [[0.0, 0.0]], scatter), code, previous=sphere)
    assert_allclose(found.covariances, scatter / 10)


@each_code
@pytest.mark.parametrize("scatter", [np.diag([4.0, 1.0, -1e-3]), np.zeros((3, 3))])
def test_scatter_that_is_not_definite(code, scatter):
    statistics = Statistics([5.0, 9.0], np.zeros((2, 3)), [scatter, 2 * scatter])
    floored = maximize(statistics, code, eigenvalue_floor=0.01)
    assert np.linalg.eigvalsh(floored.covariances).min() > 0.01 * (1 - 1e-9)
    assert np.isfinite(floored.log_prob(np.ones((1, 3)))).all()
    if code[1] != "I" or not scatter.any():
        with pytest.raises(ValueError, match="ill-defined"):
            maximize(statistics, code)


@each_code
def test_rescaling_columns(code):
    X, labels = DATA["iris"], VALUES["iris"]["labels"]
    X = np.c_[X, labels]  # flat within clusters, so that the floor binds
    units = np.array([1e-9, 1.0, 1e7, 30.0, 1e-2]) if code in SCALE_FREE else np.full(5, 1e-9)
    model = GaussianMixture(3, covariance_type=code, init_params=labels, tol=1e-6)
    expected = model.fit(X).score(X)
    assert model.fit(X * units).score(X * units) + np.log(units).sum() == pytest.approx(expected)
    assert (np.ptp(model.eigenvalue_floor_) > 0) == (code in SCALE_FREE)


@each_code
def test_em_is_monotone_on_columns_in_very_unequal_units(code):
    X = DATA["iris"] * [1e-6, 1e6, 1.0, 1e3]
    labels = VALUES["iris"]["labels"]
    model = GaussianMixture(3, covariance_type=code, init_params=labels, tol=1e-8).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-9


@each_code
def test_frozen_covariances_of_some_components(code):
    statistics, frozen = random_statistics(0), {"covariances": [1]}
    last = maximize(random_statistics(1), code)
    if "E" in code:
        with pytest.raises(ValueError, match="share parameters"):
            maximize(statistics, code, previous=last, frozen=frozen)
    else:
        found = maximize(statistics, code, previous=last, frozen=frozen).covariances
        assert_allclose(found[1], last.covariances[1])
        assert_allclose(found[::2], maximize(statistics, code).covariances[::2])


@each_code
def test_an_empty_component_is_kept_out_of_shared_parameters(code):
    s, last = random_statistics(0), maximize(random_statistics(1), code)
    alive = np.array([1.0, 0.0, 1.0])
    emptied = Statistics(s.counts * alive, s.means, s.scatter * alive[:, None, None])
    kept = maximize(emptied, code, previous=last, on_empty="keep")
    dropped = maximize(emptied, code, previous=last, on_empty="drop")
    assert kept.weights[1] == 0
    if code not in ("EVE", "VVE"):  # which may reach different local optima
        assert_allclose(kept.covariances[::2], dropped.covariances, atol=1e-9)


@pytest.mark.parametrize("code", [code for code in CODES if code[2] == "I"])
def test_diagonal_codes_build_no_matrices(code):
    rng, d = np.random.default_rng(0), 2000
    statistics = Statistics([5, 9], np.zeros((2, d)), rng.random((2, d)), kind="diagonal")
    last = maximize(statistics, code, eigenvalue_floor=0.01)
    tracemalloc.start()
    maximize(statistics, code, eigenvalue_floor=0.01, previous=last)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < d * d
