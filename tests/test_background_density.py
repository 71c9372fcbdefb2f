"""Gaussians over a background: the pass and the M-step."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastmix import Statistics, maximize
from fastmix.model.background import WithBackground

from .mclust import DATA
from .test_student_density import FAMILIES, run, students

MCLUST = json.loads((Path(__file__).parent / "data" / "mclust" / "background.json").read_text())


def faithful_with_debris():
    X, i = DATA["faithful"], np.arange(30)
    debris = np.column_stack([i / 4, 20 + 3 * (11 * i % 30)])
    return np.vstack([X, debris]), np.append(X[:, 0] > 3, np.full(30, -1))


def over_background(family="full", d=3, seed=0):
    gaussians = students(family, d=d, seed=seed).gaussians
    return WithBackground.beneath(gaussians, 0.2, np.array([[-12.0] * d, [13.0] * d]))


@pytest.mark.parametrize(("family", "d"), [*((family, 3) for family in FAMILIES), ("full", 16)])
def test_scores_and_a_step_match_the_references(family, d):
    model = over_background(family, d)
    X, weights = model.sample(700, 0)[0], np.random.default_rng(0).random(700)
    X[0] = 1e6
    parts = zip(model.means, model.covariance_matrices)
    logs = [*(stats.multivariate_normal(*p).logpdf(X) for p in parts), [-d * np.log(25)] * 700]
    logs = np.transpose(logs) + np.log([*model.weights, 0.2])
    assert_allclose(model.log_prob(X), special.logsumexp(logs, axis=1), rtol=1e-12)
    assert_allclose(model.responsibilities(X), r := special.softmax(logs, axis=1), atol=1e-12)
    assert_array_equal(model.predict(X), np.array([0, 1, 2, -1])[logs.argmax(axis=1)])
    halves = model.statistics(X[:200], weights[:200]) + model.statistics(X[200:], weights[200:])
    stepped = maximize(halves, family, previous=model)
    expected = maximize(Statistics.from_responsibilities(X[1:], r[1:, :3], weights[1:]), family)
    assert_allclose([*stepped.weights, stepped.background_weight], weights @ r / weights.sum())
    assert_allclose(stepped.means, expected.means, atol=1e-10)
    assert_allclose(stepped.covariances, expected.covariances, atol=1e-9)


@pytest.mark.parametrize("code", MCLUST)
def test_the_optimum_is_mclusts(code):
    (X, labels), expected = faithful_with_debris(), MCLUST[code]
    gaussians, box = maximize(Statistics.from_labels(X, labels), code), [X.min(0), X.max(0)]
    model = WithBackground.beneath(gaussians, (labels < 0).mean(), np.array(box))
    for _ in range(400):
        model = maximize(model.statistics(X), code, previous=model)
    assert model.log_prob(X).sum() == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose([*model.weights, model.background_weight], expected["weights"], atol=1e-5)
    assert_allclose(model.means.ravel(), expected["means"], rtol=1e-5)


def test_the_density_integrates_to_one_over_the_box():
    grid = np.linspace(-12, 13, 5001)
    heights = np.exp(over_background(d=1).log_prob((grid[1:, None] + grid[:-1, None]) / 2))
    assert heights.mean() * 25 == pytest.approx(1, abs=1e-9)


def test_the_distribution_function_and_its_inverse():
    model, levels = over_background(), np.array([1e-6, 0.01, 0.3, 0.9, 0.9999])
    x = model.quantile(levels)[:, 1]
    own = stats.norm(model.means[:, 1], model.covariances[:, 1, 1] ** 0.5).cdf(x[:, None])
    assert_allclose(own @ model.weights + 0.2 * stats.uniform(-12, 25).cdf(x), levels, rtol=1e-6)
    assert_allclose(model.cdf(x[:, None])[:, 1], levels, rtol=1e-6)


def test_samples_of_the_background_fill_its_box():
    X, labels = over_background().sample(20_000, 0)
    assert (labels == -1).mean() == pytest.approx(0.2, abs=0.01)
    assert stats.kstest(X[labels == -1].ravel(), stats.uniform(-12, 25).cdf).pvalue > 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_the_joint_is_the_marginal_times_the_conditional(family):
    model = pickle.loads(pickle.dumps(over_background(family)))
    x = np.array([[1.0, -2.0, 2.0]])
    given_one = model.condition([1], x[0, 1]).log_prob(x[:, [0, 2]])
    assert_allclose(model.marginal([1]).log_prob(x[:, [1]]) + given_one, model.log_prob(x))


@given(st.sampled_from(FAMILIES), st.integers(0, 99), st.booleans())
def test_the_objective_never_falls(family, seed, accelerate):
    truth = over_background(family, seed=seed)
    start = WithBackground.beneath(students(family, seed=seed).gaussians, 0.01, truth.box)
    fit = run(truth, start, 300, 1e-6, accelerate)
    assert not fit.fell and np.diff(fit.objectives).min() > -1e-10
