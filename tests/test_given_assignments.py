"""Statistics from a caller's own responsibilities or labels, of each kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import Mixture, Statistics, maximize

KINDS = {"full": "full", "diagonal": "diag", "pooled": "tied"}


def naive(X, resp, kind):
    counts = resp.sum(axis=0)
    means = resp.T @ X / counts[:, None]
    offsets = X - means[:, None]
    scatter = np.einsum("nk,kni,knj->kij", resp, offsets, offsets)
    by_kind = {"full": scatter, "diagonal": scatter.diagonal(0, 1, 2), "pooled": scatter.sum(0)}
    return counts, means, by_kind[kind]


def problem(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)) * [1, 10, 0.1], rng.dirichlet(np.ones(4), n), rng.random(n)


def assert_same(found, expected, atol=1e-9):
    for mine, theirs in zip((found.counts, found.means, found.scatter), expected):
        assert_allclose(mine, theirs, rtol=1e-9, atol=atol)


@pytest.mark.parametrize("n", [1, 50, 5000])
@pytest.mark.parametrize("kind", KINDS)
def test_responsibilities_with_and_without_weights(kind, n):
    X, resp, weights = problem(n)
    assert_same(Statistics.from_responsibilities(X, resp, kind=kind), naive(X, resp, kind))
    weighted = Statistics.from_responsibilities(X, resp, weights, kind=kind)
    assert_same(weighted, naive(X, resp * weights[:, None], kind))
    assert weighted.kind == kind


@pytest.mark.parametrize("kind", KINDS)
def test_labels_leave_out_unknown_rows(kind):
    X, _, weights = problem(200)
    labels = np.arange(200) % 4 - 1
    resp = (labels[:, None] == np.arange(3)) * weights[:, None]
    assert_same(Statistics.from_labels(X, labels, weights, kind=kind), naive(X, resp, kind))


@pytest.mark.parametrize(("kind", "family"), KINDS.items())
def test_the_least_kind_gives_the_model_that_full_scatter_gives(kind, family):
    X, resp, _ = problem(600)
    parts = [(X[i : i + 50], resp[i : i + 50]) for i in range(0, 600, 50)]
    mine = maximize(sum(Statistics.from_responsibilities(*p, kind=kind) for p in parts), family)
    whole = maximize(Statistics.from_responsibilities(X, resp), family)
    assert_allclose(mine.covariances, whole.covariances, rtol=1e-10)


@pytest.mark.parametrize("n", [50, 5000])
def test_an_offset_a_constant_column_and_an_empty_component_cost_no_digits(n):
    X, resp, _ = problem(n)
    X, resp[:, 3] = np.round(X * [64, 64, 0]), 0
    found = Statistics.from_responsibilities(X + 1e9, resp, kind="diagonal")
    assert_allclose(found.scatter[:3], naive(X, resp[:, :3], "diagonal")[2], rtol=1e-9)
    assert_array_equal(found.scatter[3], 0)
    assert found.counts[3] == 0 and np.isfinite(found.means).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_narrow_dtypes_are_summed_in_float64(dtype):
    X, resp, _ = problem(50)
    X = (np.abs(X) * 7).astype(dtype)
    found = Statistics.from_responsibilities(X, resp, kind="diagonal")
    assert_same(found, naive(X.astype(float), resp, "diagonal"))


def test_bad_input_is_named():
    X, resp, _ = problem(50)
    incomplete = np.where(np.arange(50)[:, None] == 7, np.nan, X)
    for rows, given, kind, message in [
        (incomplete, resp, "diagonal", "NaN, in row 7"),
        (X * 1e200, resp, "diagonal", "too large"),
        (X, -resp, "diagonal", "Negative"),
        (X, resp[1:], "diagonal", "49 rows"),
        (X, resp, "diag", "kind must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            Statistics.from_responsibilities(rows, given, kind=kind)
    with pytest.raises(ValueError, match="needs full scatter"):
        maximize(Statistics.from_responsibilities(X, resp, kind="diagonal"))
    with pytest.raises(ValueError, match="NaN"):
        Mixture([1.0], incomplete[7:8], [1.0], "spherical")
