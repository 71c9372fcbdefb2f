"""The distribution function and the quantiles of a mixture's columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fastmix import GaussianMixture, Mixture
from fastmix.model.student import StudentComponents

from . import naive

pytestmark = pytest.mark.filterwarnings("error")
LEVELS = np.array([1e-12, 0.01, 0.3, 0.5, 0.8, 1 - 1e-9])


def case(form="full", K=4, gap=6, seed=0):
    X, model, _ = naive.problem(50, 3, K, form, gap, seed)
    mixture = Mixture(model.weights, model.means, model.covariances(form), form)
    return X, mixture, np.sqrt(model.matrices.diagonal(0, 1, 2))


@pytest.mark.parametrize("dof", [None, [0.7, 2, 5, 300]])
@pytest.mark.parametrize("form", naive.FORMS)
def test_both_agree_with_scipy(form, dof):
    X, mixture, widths = case(form)
    each = stats.norm(mixture.means, widths)
    if dof:
        mixture = StudentComponents.checked(mixture, dof, True)
        each = stats.t(np.array(dof)[:, None], mixture.means, widths)
    naive.assert_close(mixture.cdf(X), mixture.weights @ each.cdf(X[:, None]))
    found = mixture.quantile(LEVELS)[:, None]
    for tail, levels in ((each.cdf, LEVELS), (each.sf, 1 - LEVELS)):
        np.testing.assert_allclose(mixture.weights @ tail(found), levels[:, None] * [1, 1, 1], 1e-7)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 8), st.sampled_from([0, 3, 1000]), st.integers(0, 99))
def test_quantiles_rise_and_invert_the_distribution_function(K, gap, seed):
    mixture, levels = case(K=K, gap=gap, seed=seed)[1], np.linspace(0, 1, 41)
    found = mixture.quantile(levels)
    assert (found[1:] > found[:-1]).all()
    naive.assert_close(mixture.cdf(found), levels[:, None] * [1, 1, 1], 1e-9)


def test_shapes():
    X, mixture, _ = case()
    assert mixture.cdf(0).shape == mixture.cdf(X[0]).shape == mixture.quantile(0.5).shape == (3,)
    assert mixture.cdf(X[:0]).shape == mixture.quantile([]).shape == (0, 3)
    np.testing.assert_array_equal(mixture.marginal([1]).cdf(X[:, 1]), mixture.cdf(X)[:, 1])
    np.testing.assert_array_equal(mixture.cdf(np.tile(X, (100, 1)))[-50:], mixture.cdf(X))
    np.testing.assert_allclose(mixture.cdf([-np.inf, np.nan, np.inf]), [0, np.nan, 1])


def test_bad_input_is_refused():
    X, mixture, _ = case()
    for q in (-0.1, 95, np.nan):
        with pytest.raises(ValueError, match="from 0 to 1"):
            mixture.quantile(q)
    with pytest.raises(ValueError, match="3 features"):
        mixture.cdf(X[:, :2])
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="in that order"):
        GaussianMixture().fit(frame).mixture_.cdf(frame[list("cab")])
