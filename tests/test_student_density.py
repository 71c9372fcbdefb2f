"""Student's t components: the pass, the M-step and the speed of convergence."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fastmix import Mixture, maximize
from fastmix.data import open_source
from fastmix.fitting.loop import Trace, em
from fastmix.fitting.loop.learner import MaximumLikelihood
from fastmix.fitting.loop.stopping import LastChange
from fastmix.model.maximization import Maximizer, as_safeguards
from fastmix.model.student import StudentComponents

FAMILIES = "full", "tied", "diag", "spherical"


def students(family="full", dof=(1.5, 4.0, 30.0), d=3, spread=3.0, is_given=False, seed=0):
    rng, K = np.random.default_rng(seed), len(dof)
    roots = np.eye(d) + rng.normal(scale=0.3 / d**0.5, size=(K, d, d))
    full = roots @ roots.transpose(0, 2, 1)
    scales = {"tied": full[0], "diag": full.diagonal(0, 1, 2), "spherical": full[:, 0, 0]}
    means = rng.normal(scale=spread, size=(K, d))
    gaussians = Mixture(rng.dirichlet([9] * K), means, scales.get(family, full), family)
    return StudentComponents.checked(gaussians, dof, is_given)


def scipy_log_densities(model, X):
    parts = zip(model.means, model.covariance_matrices, model.degrees_of_freedom)
    return np.log(model.weights) + np.transpose([stats.multivariate_t(*p).logpdf(X) for p in parts])


def naive_step(model, X, weights):
    """Peel and McLachlan's equations, as they stand."""
    dof, d = model.degrees_of_freedom, X.shape[1]
    r = special.softmax(scipy_log_densities(model, X), axis=1) * weights[:, None]
    z = X[:, None] - model.means
    u = (dof + d) / (
        dof + np.einsum("nki,kij,nkj->nk", z, np.linalg.inv(model.covariance_matrices), z)
    )
    counts, means = r.sum(axis=0), (r * u).T @ X / (r * u).sum(axis=0)[:, None]
    scatter = np.einsum("nk,nki,nkj->kij", r * u, X[:, None] - means, X[:, None] - means)

    def f(v):
        return np.log(v / 2) - special.digamma(v / 2)

    rest = 1 + (r * (np.log(u) - u)).sum(axis=0) / counts - f(dof + d)
    return (
        counts,
        means,
        scatter,
        [optimize.brentq(lambda v, c=c: f(v) + c, 0.1, 1e4) for c in rest],
    )


@pytest.mark.parametrize(("family", "d"), [*((family, 3) for family in FAMILIES), ("full", 16)])
def test_scores_and_a_step_match_the_references(family, d):
    model = students(family, d=d)
    X, weights = model.sample(700, 0)[0], np.random.default_rng(0).random(700)
    logs = scipy_log_densities(model, X)
    assert_allclose(model.log_prob(X), special.logsumexp(logs, axis=1), rtol=1e-12)
    assert_allclose(model.component_log_prob(X), logs - np.log(model.weights), rtol=1e-12)
    assert_allclose(model.responsibilities(X), special.softmax(logs, axis=1), rtol=1e-10)
    counts, means, scatter, dof = naive_step(model, X, weights)
    halves = model.statistics(X[:200], weights[:200]) + model.statistics(X[200:], weights[200:])
    stepped, scales = maximize(halves, family, previous=model), scatter / counts[:, None, None]
    expected = {
        "full": scales,
        "tied": scatter.sum(axis=0) / counts.sum(),
        "diag": scales.diagonal(0, 1, 2),
        "spherical": scales.diagonal(0, 1, 2).mean(axis=1),
    }
    assert_allclose(stepped.weights, counts / counts.sum(), rtol=1e-11)
    assert_allclose(stepped.means, means, atol=1e-11)
    assert_allclose(stepped.covariances, expected[family], atol=1e-10)
    assert_allclose(stepped.degrees_of_freedom, dof, rtol=1e-9)


def test_very_many_degrees_of_freedom_are_gaussian():
    model = students(dof=[1e15] * 3)
    X = model.sample(100, 0)[0]
    assert_allclose(model.log_prob(X), model.gaussians.log_prob(X), rtol=1e-11)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (1e200, "large")])
def test_bad_values_are_named(value, word):
    with pytest.raises(ValueError, match=word):
        students().log_prob([[0, value, 0]])


def test_the_density_integrates_to_one():
    model, angles = students(d=1), (np.arange(20_000) + 0.5) * np.pi / 20_000 - np.pi / 2
    heights = np.exp(model.log_prob(np.tan(angles)[:, None])) / np.cos(angles) ** 2
    assert heights.mean() * np.pi == pytest.approx(1, abs=1e-6)


def test_samples_have_f_distributed_distances():
    model = students()
    X, labels = model.sample(30_000, 0)
    for k, dof in enumerate(model.degrees_of_freedom):
        z = X[labels == k] - model.means[k]
        distances = (z @ np.linalg.inv(model.covariances[k]) * z).sum(axis=1)
        assert stats.kstest(distances / 3, stats.f(3, dof).cdf).pvalue > 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_the_joint_is_the_marginal_times_the_conditional(family):
    model = pickle.loads(pickle.dumps(students(family)))
    x = np.array([[1.0, -4.0, 2.0]])
    given_one = model.condition([1], x[0, 1]).log_prob(x[:, [0, 2]])
    assert_allclose(model.marginal([1]).log_prob(x[:, [1]]) + given_one, model.log_prob(x))


def run(truth, start, n, tol, accelerate, floor=1e-6):
    maximizer = Maximizer(truth.family, as_safeguards(truth.means.shape[1], floor))
    learner = MaximumLikelihood(open_source(truth.sample(n, 1)[0]), maximizer)
    return em.run(learner, start, LastChange(tol), Trace(5000), accelerate)


@given(st.sampled_from(FAMILIES), st.integers(0, 99), st.booleans(), st.sampled_from([1e-6, 1.0]))
def test_the_objective_never_falls(family, seed, accelerate, floor):
    start = students(family, (4, 4), seed=seed + 1)
    fit = run(students(family, seed=seed), start, 300, 1e-4, accelerate, floor)
    assert not fit.fell and np.diff(fit.objectives[1:]).min(initial=0) > -1e-10


@pytest.mark.parametrize("family", ["full", "tied"])
@pytest.mark.parametrize(("d", "floor"), [(3, 1e-6), (3, 1.0), (16, 1e-6)])
def test_scoring_steps_reach_the_optimum_of_em_in_few_passes(family, d, floor):
    truth = students(family, (1.5, 5, 20), d, spread=20)
    start = StudentComponents.checked(truth, 4, False)
    plain, fast = (run(truth, start, 3000, 1e-9, each, floor) for each in (False, True))
    assert fast.objective > plain.objective - 1e-8
    assert fast.n_iter < min(25, plain.n_iter / 3)
    assert_allclose(
        1 / fast.model.degrees_of_freedom, 1 / plain.model.degrees_of_freedom, atol=2e-3
    )
