"""Attributes assigned by hand: every method of fastmix's own classes follows the last."""

import copy
import io
import pickle

import numpy as np
import pytest

import fastmix
from fastmix import GaussianMixture, Mixture, compat

from . import naive

# What makes the covariances four times as large, for each attribute.
FACTORS = {"covariances_": 4, "precisions_": 1 / 4, "precisions_cholesky_": 1 / 2}


def fitted(X, family="full", cls=GaussianMixture):
    return cls(3, covariance_type=family, init_params="kmeans", random_state=0).fit(X)


def reloaded(model):
    fastmix.save(model, file := io.BytesIO())
    return fastmix.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("family", naive.FORMS)
@pytest.mark.parametrize("name", FACTORS)
@pytest.mark.parametrize("in_place", [False, True])
def test_every_method_follows_a_change(family, name, in_place, iris):
    model = fitted(iris, family)
    expected = Mixture(model.weights_, model.means_, 4 * model.covariances_, family)
    model.score(iris)
    if in_place:
        getattr(model, name)[...] *= FACTORS[name]
    else:
        setattr(model, name, (getattr(model, name) * FACTORS[name]).tolist())
    for each in pickle.loads(pickle.dumps(model)), reloaded(model), model.to_sklearn(), model:
        naive.assert_close(each.score_samples(iris), expected.log_prob(iris))
    naive.assert_close(model.mixture_.covariances, expected.covariances)
    naive.assert_close(model.to_sklearn().covariances_, expected.covariances)
    naive.assert_close(model.sample(9)[0], expected.sample(9, 0)[0])
    resumed = model.set_params(warm_start=True, tol=1e9).fit(iris)
    assert resumed.lower_bounds_[0] == pytest.approx(expected.log_prob(iris).mean())


def test_the_last_change_wins_until_the_next_fit(iris):
    model = fitted(iris)
    before, kept = copy.deepcopy(model), model.precisions_cholesky_
    model.covariances_ = 9 * model.covariances_
    assert model.score(iris) < before.score(iris) - 1
    model.precisions_ = before.precisions_
    assert model.score(iris) == pytest.approx(before.score(iris))
    kept /= 2
    naive.assert_close(model.mixture_.covariances, 4 * before.covariances_)
    assert model.fit(iris).score(iris) == fitted(iris).score(iris)


def test_components_can_be_reordered_one_attribute_after_another(iris):
    model, order = fitted(iris), [1, 2, 0]
    expected = model.predict_proba(iris)[:, order]
    for name in "weights_", "means_", *FACTORS:
        setattr(model, name, getattr(model, name)[order])
    naive.assert_close(model.predict_proba(iris), expected)


def test_deleting_the_factors_leaves_the_covariances_in_charge(iris):
    model = fitted(iris)
    expected = model.score(iris)
    model.precisions_cholesky_ = 2 * model.precisions_cholesky_
    del model.precisions_cholesky_
    assert not hasattr(model, "precisions_cholesky_")
    assert model.score(iris) == pytest.approx(expected)


def test_compat_scores_with_the_factors_as_scikit_learn_does(iris):
    model = fitted(iris, cls=compat.GaussianMixture)
    expected = model.score(iris)
    model.covariances_ = 9 * model.covariances_
    assert model.score(iris) == expected == pytest.approx(model.to_sklearn().score(iris))


def test_attributes_can_be_read_while_they_are_listed(iris):
    model = fitted(iris)
    assert all(getattr(model, name) is value for name, value in vars(model).items())


def test_a_bayesian_model_assigns_rows_by_weights_that_were_assigned(iris):
    model = fitted(iris, cls=fastmix.BayesianGaussianMixture)
    naive.assert_close(model.predict_proba(iris), model.to_sklearn().predict_proba(iris))
    model.weights_ = np.array([0.1, 0.01, 0.89])
    for each in model, reloaded(model), model.to_sklearn():
        naive.assert_close(each.predict_proba(iris), model.mixture_.responsibilities(iris))
