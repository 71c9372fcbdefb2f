"""`Mixture.marginal` and `Mixture.condition`, against SciPy and Bayes' rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from fastmix import Mixture

TYPES = ["full", "tied", "diag", "spherical"]


def make_mixture(covariance_type):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, 4, 6))
    full = roots @ roots.transpose(0, 2, 1) / 6
    compact = {"tied": full[0], "diag": full.diagonal(0, 1, 2), "spherical": full[:, 0, 0]}
    covariances = compact.get(covariance_type, full)
    return Mixture([0.5, 0.3, 0.2], rng.normal(size=(3, 4)), covariances, covariance_type)


def density(mixture, columns, X):
    parts = zip(mixture.weights, mixture.means, mixture.covariance_matrices)
    return sum(
        w * multivariate_normal(m[columns], C[np.ix_(columns, columns)]).pdf(X[:, columns])
        for w, m, C in parts
    )


@pytest.mark.parametrize("covariance_type", [*TYPES, "fixed_shape"])
@pytest.mark.parametrize("columns", [[2], [3, 0], [1, 3, 2]])
def test_densities_follow_bayes_rule(covariance_type, columns):
    mixture, X = make_mixture(covariance_type), np.random.default_rng(1).normal(size=(5, 4))
    X[:, columns] = X[0, columns]
    rest = [j for j in range(4) if j not in columns]
    marginal, conditional = mixture.marginal(columns), mixture.condition(columns, X[0, columns])
    evidence = density(mixture, columns, X)
    assert_allclose(np.exp(marginal.log_prob(X[:, columns])), evidence)
    posterior = density(mixture, [0, 1, 2, 3], X) / evidence
    assert_allclose(np.exp(conditional.log_prob(X[:, rest])), posterior)
    kept = covariance_type if covariance_type in TYPES else "full"
    assert marginal.covariance_type == conditional.covariance_type == kept


@pytest.mark.parametrize("columns", [(2, 3), [-2, -1], slice(2, None), [False, False, True, True]])
def test_columns_are_any_index(columns):
    mixture = make_mixture("full")
    assert_array_equal(mixture.marginal(columns).means, mixture.means[:, 2:])
    assert_array_equal(
        mixture.condition(columns, [[1, 2]]).means, mixture.condition([2, 3], [1, 2]).means
    )


def test_conditioning_follows_the_units_of_the_columns():
    mixture, units = make_mixture("full"), np.array([1e-9, 1e12, 1e5, 1e-7])
    scaled = Mixture(
        mixture.weights, mixture.means * units, mixture.covariances * np.outer(units, units)
    )
    plain, found = mixture.condition(1, 0.5), scaled.condition(1, 0.5e12)
    rest = units[[0, 2, 3]]
    assert_allclose(found.means, plain.means * rest)
    assert_allclose(found.covariances, plain.covariances * np.outer(rest, rest))


def test_a_far_value_and_an_empty_component_leave_a_valid_mixture():
    mixture = Mixture([0.0, 0.5, 0.5], [[9e3, 0], [0, 1], [1, 2]], np.ones(3), "spherical")
    assert_allclose(mixture.condition([0], [9e3]).weights, [0, 0, 1], atol=1e-100)


@pytest.mark.parametrize(
    ("columns", "values", "message"),
    [
        ([4], [0], "among 4 columns"),
        ([0.5], [0], "among 4 columns"),
        ([], [], "at least one"),
        ([1, -3], [0, 0], "none twice"),
        ([0, 1, 2, 3], [0] * 4, "leaves none"),
        ([0, 1], [0], "shape"),
        ([0, 1], [[0, 0], [1, 1]], "shape"),
        ([0], [np.nan], "NaN"),
    ],
)
def test_bad_requests_name_their_cause(columns, values, message):
    with pytest.raises(ValueError, match=message):
        make_mixture("full").condition(columns, values)
