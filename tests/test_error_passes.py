"""Passes over rows that have error covariances, against their twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastmix import Mixture
from fastmix.kernels import Engine, goals
from fastmix.model import batch
from fastmix.model.expectation import batch_statistics, per_row
from fastmix.model.validation import as_rows

from . import naive, naive_errors

SHAPES = ["diagonal", "full"]


def _case(n, d, form, shape, missing=0.0, K=3, seed=0):
    X, model, _ = naive.problem(n, d, K, form, gap=3, seed=seed)
    X, errors = naive_errors.noisy(X, shape, seed=seed)
    mixture = Mixture(model.weights, model.means, model.covariances(form), form)
    return naive.with_missing(X, missing), errors, model, mixture.density


def _statistics(density, X, errors, weights=None, centres=None):
    rows = as_rows(X, allow_missing=True, error_covariances=errors, sample_weight=weights)
    return batch_statistics(Engine(), density, goals.SumMoments(centres=centres), rows)


def _assert_same(found, wanted, form, tolerance=1e-10):
    naive.assert_close(found.counts, wanted.counts, tolerance)
    naive.assert_close(found.means, wanted.means, tolerance)
    naive.assert_close(found.scatter, wanted.scatter_for(form), tolerance)
    naive.assert_close(found.log_likelihood, wanted.log_likelihood, tolerance)


@pytest.mark.parametrize("missing", [0.0, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", naive.FORMS)
@pytest.mark.parametrize("d", [2, 7])
def test_every_goal_agrees_with_the_twin(d, form, shape, missing):
    X, errors, model, density = _case(161, d, form, shape, missing)
    weights = np.random.default_rng(0).uniform(0, 3, len(X))
    wanted = naive_errors.statistics(X, errors, model, weights)
    for centres in (None, model.means + 0.7):
        _assert_same(_statistics(density, X, errors, weights, centres), wanted, form)
    log_prob, resp, means, _ = naive_errors.posteriors(X, errors, model)
    rows = as_rows(X, allow_missing=True, error_covariances=errors)
    for goal, values in [
        (goals.LogProb(), log_prob),
        (goals.Responsibilities(), resp),
        (goals.Labels(), resp.argmax(axis=1)),
        (goals.Imputed(), np.einsum("nk,knd->nd", resp, means)),
    ]:
        naive.assert_close(per_row(Engine(), density, goal, rows), values)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_wide_rows(form):
    X, errors, model, density = _case(40, 43, form, "diagonal", K=2)
    _assert_same(_statistics(density, X, errors), naive_errors.statistics(X, errors, model), form)


@pytest.mark.parametrize("form", ["full", "tied", "diag"])
def test_each_of_several_models_gets_its_own_statistics(form):
    X, errors, _, _ = _case(100, 2, form, "diagonal")
    models = [naive.problem(3, 2, 3, form, seed=seed)[1] for seed in (1, 2)]
    stack = batch.stack([Mixture(m.weights, m.means, m.covariances(form), form) for m in models])
    found = _statistics(stack.density, X, errors)
    for p, model in enumerate(models):
        _assert_same(batch.take(found, p), naive_errors.statistics(X, errors, model), form)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 300), st.sampled_from(SHAPES), st.integers(-60, 60), st.integers(0, 99))
def test_units_and_memory_layout_do_not_matter(n, shape, exponent, seed):
    X, errors, model, density = _case(n, 2, "full", shape, seed=seed)
    plain, units = _statistics(density, X, errors), np.array([10.0**exponent, 1.0])
    squares = np.outer(units, units)
    scaled = Mixture(model.weights, model.means * units, model.matrices * squares).density
    errors = np.asfortranarray(errors * (squares if shape == "full" else units**2))
    found = _statistics(scaled, X * units, errors)
    naive.assert_close(found.means / units, plain.means, 1e-9)
    naive.assert_close(found.scatter / squares, plain.scatter, 1e-9)


def test_singular_errors_are_accepted_with_the_rounding_of_float32():
    X, _, model, density = _case(200, 2, "full", "full")
    directions = np.random.default_rng(0).normal(size=(200, 2, 1))
    errors = (directions * directions.transpose(0, 2, 1)).astype(np.float32)
    errors[::5] = 0
    wanted = naive_errors.statistics(X, errors, model)
    _assert_same(_statistics(density, X, errors), wanted, "full", 1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_error_of_a_missing_value_is_ignored(shape):
    X, errors, model, density = _case(200, 2, "full", shape, missing=0.2)
    wanted, is_missing = naive_errors.statistics(X, errors, model), np.isnan(X)
    errors[is_missing if shape == "diagonal" else is_missing[:, None] | is_missing[..., None]] = (
        np.nan
    )
    _assert_same(_statistics(density, X, errors), wanted, "full")


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize(
    ("error", "fault"),
    [
        ([1, -1e-12], "has a negative variance"),
        ([np.nan, 1], "contains NaN or infinity"),
        ([1, np.inf], "contains NaN or infinity"),
        ([[-1, 0], [0, 1]], "has a negative variance"),
        ([[1, np.nan], [0, 1]], "contains NaN or infinity"),
        ([[1, 0], [0, np.inf]], "contains NaN or infinity"),
        ([[1, 0.2], [0.21, 1]], "is not symmetric"),
        ([[1, 1.001], [1.001, 1]], "is not positive semi-definite"),
        ([[0, 1e-9], [1e-9, 1]], "is not positive semi-definite"),
    ],
)
def test_a_bad_error_is_named_by_its_row(form, error, fault):
    X, errors, _, density = _case(300, 2, form, SHAPES[np.ndim(error) - 1])
    errors[271] = error
    rows = as_rows(X, error_covariances=errors)
    for goal in (goals.Labels(), goals.LogProb()):
        with pytest.raises(ValueError, match=f"error_covariances {fault}, in row 271 of X"):
            per_row(Engine(), density, goal, rows)
