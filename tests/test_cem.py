"""The mathematics of conditional EM: a worked example, the bounds and the gradient."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

from fastmix.fitting.conditional import Pairs, bounds, lbfgs, learner, tables
from fastmix.fitting.conditional.experts import update_experts
from fastmix.fitting.conditional.passes import Passes, Units
from fastmix.fitting.conditional.problem import Penalties, Problem
from fastmix.fitting.loop import Trace
from fastmix.kernels import FULL, Engine, Gaussians, Rows
from fastmix.model.conditional import Conditional, Experts, covariances_of

SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def whitening(covariances):
    return np.tril(np.linalg.inv(np.linalg.cholesky(np.array(covariances, float))))


def raw_passes(X, Y, weights=None):
    width = X.shape[1] + Y.shape[1]
    return Passes(
        Pairs(Rows(X, weights), Y, Engine().exact), Units(np.zeros(width), np.ones(width))
    )


def worked_example(penalties):
    X = np.array([[0, 0], [1, 0], [0, 1], [2, 1], [1, 2], [-1, 1]])
    Y, weights = np.array([[0.0, 1, -1, 2, 0, 1]]).T, np.array([1, 2, 1, 1, 0.5, 1])
    shapes = whitening([[[1, 0.5], [0.5, 2]], [[2, 0], [0, 1]]])
    gates = Gaussians(FULL, np.log([0.6, 0.4]), np.array([[0.0, 0], [1, 1]]), shapes)
    slopes = np.array([[[1.0, 0]], [[0, -1]]])
    experts = Experts(np.array([[0.0], [1]]), slopes, whitening([[[1]], [[2]]]))
    problem = Problem(raw_passes(X, Y, weights), gates, penalties, 1e-6)
    return problem, problem.evaluate(Conditional(gates, experts))


PLAIN, PENALISED = Penalties(), Penalties(2.0, 0.5, 0.25)
WORKED = {
    PLAIN: {
        "J": [-1.4151960, -1.0271388],
        "experts": [
            [0.1613682, 0.8046535, -0.2842280, 0.4151634],
            [0.7828094, 0.3118924, -0.2121999, 0.6989167],
        ],
        "widths": [[6.5932830, 4.1630940], [6.2245620, 2.9821054]],
        "means": [[0.1472132, -0.0194735], [0.7735262, 1.0375156]],
        "shapes": [[1.0465494, 0.5992921, 1.9852213], [2.1514234, -0.0123893, 0.9805624]],
    },
    PENALISED: {
        "J": [-1.5017344, -1.2198016],
        "experts": [
            [0.2094277, 0.6619087, -0.2019773, 0.5597439],
            [0.7459753, 0.2726059, -0.1447196, 0.8116710],
        ],
        "widths": [[8.5932830, 6.1630940], [8.2629432, 4.9949929]],
        "means": [[0.1129508, -0.0149413], [0.8470198, 1.0253413]],
        "shapes": [[1.0505573, 0.5836406, 1.9868569], [2.1343608, -0.0096090, 0.9846049]],
    },
}


@pytest.mark.parametrize("penalties", WORKED)
def test_worked_example(penalties):
    problem, before, *_ = worked_example(penalties)
    after, _ = learner.iterate(problem, before, "bound")
    gates, (intercepts, slopes, noise) = after.model
    weighed, gated = bounds.step_amplitudes(problem, before)
    moved, _ = bounds.step_means(problem, weighed, before.posterior, gated)
    curvatures = problem.passes.curvatures
    found = {
        "J": [before.objective, after.objective],
        "experts": np.hstack([intercepts, slopes[:, 0], covariances_of(noise)[:, 0]]),
        "widths": penalties.gates
        + np.array(
            [
                before.posterior.counts + 2 * curvatures(weighed, tables.mean_table()),
                2 * curvatures(moved, tables.covariance_table()),
            ]
        ),
        "means": gates.means,
        "shapes": covariances_of(gates.factors)[:, [0, 0, 1], [0, 1, 1]],
    }
    for name, expected in WORKED[penalties].items():
        assert_allclose(found[name], expected, rtol=0, atol=1e-6, err_msg=name)
    assert_allclose(np.exp(gates.constants), [0.6382311, 0.3617689], rtol=0, atol=1e-6)
    h = [0.8522098, 0.6638749, 0.6145134, 0.5005097, 0.4648534, 0.2421701]
    assert before.posterior.counts[0] == pytest.approx(np.dot(h, [1, 2, 1, 1, 0.5, 1]), abs=1e-6)


@pytest.mark.parametrize("solver", ["bound", "lbfgs"])
def test_worked_example_converges(solver):
    run = learner.converge(*worked_example(PENALISED), solver, 1e-11, Trace(2000))
    assert run.converged
    assert run.objective == pytest.approx(-0.8849660, abs=1e-6)


@pytest.mark.parametrize(
    ("rho", "F", "G"),
    [
        (0, 0, 0),
        (0.01, 0.00248753, 0.00497506),
        (0.25, 0.05515857, 0.11032574),
        (1, 0.15598560, 0.32247601),
        (4, 0.21593752, 4 * np.exp(-2)),
        (9, 0.13287508, 0.43926115),
        (25, 0.04365044, 0.27096456),
        (100, 0.01020624, 0.18114464),
        (256, 0.00393713, 0.15000650),
    ],
)
def test_table_values(rho, F, G):
    assert tables.mean_curvature(rho) == pytest.approx(F, abs=1e-8)
    assert tables.covariance_curvature(rho) == pytest.approx(G, abs=1e-8)


def looked_up(table, z):
    """The kernel's curve at z. A flat second gate of amplitude 1 makes c known at any distance."""
    d = len(z)
    gates = Gaussians(FULL, np.zeros(2), np.zeros((2, d)), np.eye(d) * [[[1.0]], [[0.0]]])
    tallies = raw_passes(z[None], np.zeros((1, 1))).curvatures(gates, table)
    return tallies[0] * (1 + np.exp(-z @ z / 2))


@pytest.mark.parametrize("distance", [0.01, 0.11, 0.77, 3**0.5, 2.01, 7.3, 15.99, 16, 21, 40])
def test_lookups_are_close_overestimates(distance):
    z = np.array([distance])
    for table, exact in [
        (tables.mean_table(), tables.mean_curvature(distance**2)),
        (tables.covariance_table(), tables.covariance_curvature(distance**2)),
    ]:
        assert exact <= looked_up(table, z) <= 1.05 * exact + 2e-4


def one_row(seed):
    """A whitened row z, its h, c and p, and a source of further numbers."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rng.choice([1, 2, 5, 10])) * rng.choice([0.1, 1, 2.5])
    h, p = rng.random(2)
    return z, h, p * np.exp(z @ z / 2), p, rng


def assert_is_lower_bound(gap, direction, others):
    """``gap`` is a function less its bound, which should touch at 0 and lie below elsewhere."""
    assert gap(0 * direction) == pytest.approx(0, abs=1e-12)
    assert (gap(1e-5 * direction) - gap(-1e-5 * direction)) / 2e-5 == pytest.approx(0, abs=1e-5)
    assert min(map(gap, others)) >= -1e-9


@quick
@given(SEEDS)
def test_the_parabola_bounds_the_mean(seed):
    z, h, c, p, rng = one_row(seed)
    w = h / 2 + c * looked_up(tables.mean_table(), z)

    def q(u):
        return -h * (z - u) @ (z - u) / 2 - c * np.exp(-(z - u) @ (z - u) / 2)

    def gap(u):
        return (q(u) - (q(0 * z) + (h - p) * z @ u - w * u @ u)) / max(w * 1e-4, 1)

    others = [*rng.normal(size=(20, len(z))), *np.outer(np.linspace(-3, 3, 61), z)]
    assert_is_lower_bound(gap, rng.normal(size=len(z)), others)


@quick
@given(SEEDS)
def test_the_log_gaussian_bounds_the_covariance(seed):
    z, h, c, p, rng = one_row(seed)
    w, eye = c * looked_up(tables.covariance_table(), z), np.eye(len(z))
    C = eye + (h - p) * np.outer(z, z) / (2 * w)

    def q(P):
        return -h * z @ P @ z / 2 - c * np.exp(-z @ P @ z / 2)

    def gap(change):
        bound = q(eye) + w * (np.linalg.slogdet(eye + change)[1] - np.trace(change @ C))
        return (q(eye + change) - bound) / max(w, 1)

    others = [root @ root.T / len(z) - eye for root in rng.normal(size=(20, len(z), len(z) + 1))]
    others += [np.expm1(v) * np.outer(z, z) / (z @ z) for v in np.linspace(-6, 6, 49)]
    assert np.linalg.eigvalsh(C).min() >= 0
    assert_is_lower_bound(gap, others[0], others)


def random_run(seed, penalties=PENALISED, outlier=None, floor=1e-6):
    rng = np.random.default_rng(seed)
    d, k, n_components = rng.integers(1, 4, 3) + [0, 0, 1]
    X = rng.normal(size=(70, d))
    Y = np.abs(X[:, :1]) + 0.3 * rng.normal(size=(70, k))
    if outlier:
        X[0] = outlier

    def factors(width):
        roots = rng.normal(size=(n_components, width, width)) / 2
        return whitening(roots @ roots.transpose(0, 2, 1) + np.eye(width))

    means, amplitudes = rng.normal(size=(n_components, d)), rng.normal(size=n_components)
    gates = Gaussians(FULL, amplitudes, means, factors(d))
    experts = Experts(Y[:n_components].copy(), np.zeros((n_components, k, d)), factors(k))
    start = gates.replace(means=means + 0.3, factors=factors(d))
    problem = Problem(raw_passes(X, Y, rng.random(70) + 0.5), start, penalties, floor)
    return problem, problem.evaluate(Conditional(gates, experts))


@quick
@given(SEEDS)
def test_the_gradient_matches_finite_differences(seed):
    search = lbfgs.GateSearch(*random_run(seed)[:2])
    point, direction = np.random.default_rng(seed).normal(size=(2, *search.shape))
    for at in (0 * point, 0.3 * point):
        ahead, behind = (search.value_and_gradient(at + t * direction)[0] for t in (1e-6, -1e-6))
        slope = np.vdot(search.value_and_gradient(at)[1], direction)
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("solver", ["bound", "lbfgs"])
@pytest.mark.parametrize(
    "options", [{}, {"penalties": PLAIN}, {"outlier": 1000.0}, {"floor": 0.9}], ids=str
)
@pytest.mark.parametrize("seed", range(3))
def test_no_iteration_lowers_the_objective(solver, options, seed):
    problem, state, *_ = random_run(seed, **options)
    objectives, stretch = [state.objective], 1.0
    for _ in range(8):
        state, stretch = learner.iterate(problem, state, solver, stretch)
        objectives.append(state.objective)
    assert np.diff(objectives).min() >= -1e-9 and objectives[-1] > objectives[0]
    for part in state.model:
        assert np.linalg.eigvalsh(covariances_of(part.factors)).min() >= problem.floor * (1 - 1e-8)


@pytest.mark.parametrize("solver", ["bound", "lbfgs"])
def test_a_gate_far_from_every_row_does_no_harm(solver):
    problem, state, *_ = random_run(0, PLAIN)
    gates, experts = state.model
    means = gates.means.copy()
    means[0] = 500
    before = problem.evaluate(Conditional(gates.replace(means=means), experts))
    after, _ = learner.iterate(problem, before, solver)
    assert before.gated.counts[0] == 0 and after.objective > before.objective
    assert_allclose(after.model.experts.slopes[0], experts.slopes[0])


def test_the_bounds_take_over_when_the_search_finds_nothing(monkeypatch):
    problem, state, *_ = random_run(0)
    monkeypatch.setattr(lbfgs, "minimize", lambda *args, **options: None)
    fallen_back = lbfgs.lbfgs_gates(problem, state)[0]
    assert_allclose(fallen_back.means, bounds.bound_gates(problem, state)[0].means)


def test_experts_are_weighted_least_squares():
    problem, state, *_ = random_run(2, PLAIN)
    rows, d = problem.passes.pairs.rows, state.model.gates.means.shape[1]
    joint = state.model.joint
    z = np.einsum("mij,nmj->nmi", joint.factors, rows.X[:, None] - joint.means)
    h = softmax(joint.constants - (z**2).sum(axis=2) / 2, axis=1)
    roots = np.sqrt(h[:, :1] * rows.weights[:, None])
    design = np.c_[np.ones(len(h)), rows.X[:, :d]]
    expected = np.linalg.lstsq(roots * design, roots * rows.X[:, d:], rcond=None)[0].T
    experts = update_experts(problem, state.posterior, state.model.experts)
    assert_allclose(np.c_[experts.intercepts[0], experts.slopes[0]], expected, atol=1e-10)
