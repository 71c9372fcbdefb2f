"""Fits and scores of rows that have error covariances."""

import io

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix import GaussianMixture, MergedMixture
from fastmix.data import disk

from . import naive, naive_errors
from .mclust import CODES

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:Best performing initialization"),
]


def case(n=300, form="full", shape="full"):
    X, model, _ = naive.problem(n, 2, 3, form, gap=6)
    return *naive_errors.noisy(X, shape), model


def steps(model, form, n_steps, **options):
    return GaussianMixture(**model.as_start(form), tol=0, max_iter=n_steps, **options)


def blurred(n, n_groups, gap, widths, variance=1.0):
    """Round groups in a row, the variances of their errors, and the group of each row."""
    rng = np.random.default_rng(0)
    groups, widths = rng.integers(n_groups, size=n), widths(rng, n) * np.ones((n, 2))
    X = np.outer(groups, [gap, 0]) + rng.normal(size=(n, 2)) * np.sqrt(variance + widths**2)
    return X, widths**2, groups


def variances_of(X, errors, n_components):
    model = GaussianMixture(n_components, random_state=0).fit(X, error_covariances=errors)
    assert model.converged_
    return model.covariances_.diagonal(0, 1, 2)


@pytest.mark.parametrize("shape", ["diagonal", "full"])
@pytest.mark.parametrize("form", naive.FORMS)
def test_steps_and_scores_agree_with_the_twin(form, shape):
    X, errors, model = case(150, form, shape)
    X, weights = naive.with_missing(X, 0.15), np.random.default_rng(0).uniform(0, 3, len(X))
    given = {"error_covariances": errors}
    found = steps(model, form, 2, allow_missing=True)
    labels = found.fit_predict(X, sample_weight=weights, **given)
    for _ in range(2):
        model = naive.m_step(naive_errors.statistics(X, errors, model, weights), form)
    naive.assert_fitted(found, model)
    log_prob, resp, means, _ = naive_errors.posteriors(X, errors, model)
    np.testing.assert_array_equal(labels, resp.argmax(axis=1))
    np.testing.assert_array_equal(found.predict(X, **given), labels)
    naive.assert_close(found.score_samples(X, **given), log_prob)
    naive.assert_close(found.predict_proba(X, **given), resp)
    naive.assert_close(found.impute(X, **given), np.einsum("nk,knd->nd", resp, means))
    naive.assert_close(
        found.score(X, None, weights, **given), np.average(log_prob, weights=weights)
    )
    n_free, deviance = found._n_parameters(), -2 * log_prob.sum()
    bic = deviance + n_free * np.log(len(X))
    naive.assert_close(found.bic(X, **given), bic)
    naive.assert_close(found.aic(X, **given), deviance + 2 * n_free)
    naive.assert_close(found.icl(X, **given), bic - 2 * np.log(resp.max(axis=1)).sum())


def test_steps_agree_with_astroml():
    theirs = pytest.importorskip("astroML.density_estimation").XDGMM(3)
    X, errors, model = case()
    theirs.alpha, theirs.mu, theirs.V = model
    for _ in range(3):
        theirs._EMstep(X, errors)
    found = steps(model, "full", 3).fit(X, error_covariances=errors)
    naive.assert_fitted(found, naive.Model(theirs.alpha, theirs.mu, theirs.V))


def test_the_default_fit_reaches_the_maximum_of_the_likelihood():
    X, errors, _ = blurred(20_000, 1, 0, lambda rng, n: rng.uniform(2, 4, (n, 2)))

    def loss(p):
        return np.sum(np.log(p[2:] + errors) + (X - p[:2]) ** 2 / (p[2:] + errors)) / 2

    best = minimize(loss, [0, 0, 1, 1], method="Nelder-Mead", tol=1e-6)
    model = GaussianMixture(covariance_type="diag").fit(X, error_covariances=errors)
    assert loss(np.append(model.means_, model.covariances_)) < best.fun + 0.1


@pytest.mark.parametrize("family", [*CODES, "tied", "fixed_shape"])
def test_the_objective_never_falls(family):
    X, errors, _ = case()
    shape = {"covariance_shape": np.eye(2)} if family == "fixed_shape" else {}
    model = GaussianMixture(3, covariance_type=family, tol=0, max_iter=12, random_state=0, **shape)
    gains = np.diff(model.fit(X, error_covariances=errors).lower_bounds_)
    assert gains.min() > -1e-10
    assert gains.sum() > 0


def test_a_rows_density_integrates_to_one():
    X, errors, model = case()
    found, axis = steps(model, "full", 1).fit(X, error_covariances=errors), np.arange(-20, 25, 0.25)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    same = np.broadcast_to(errors[0], (len(grid), 2, 2))
    assert np.exp(found.score_samples(grid, error_covariances=same)).sum() / 16 == pytest.approx(1)


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_errors_of_zero_give_the_plain_fit(shape):
    X = case()[0]
    zeros, plain = np.zeros((len(X), *shape)), GaussianMixture(3, random_state=0).fit(X)
    found = GaussianMixture(3, random_state=0).fit(X, error_covariances=zeros)
    assert found.lower_bounds_ == plain.lower_bounds_
    naive.assert_close(found.score_samples(X, error_covariances=zeros), plain.score_samples(X))
    naive.assert_close(found.impute(X, error_covariances=zeros), X)


def test_variances_come_back_from_under_wide_errors():
    X, errors, _ = blurred(400_000, 2, 15, lambda rng, n: rng.uniform(2.5, 3.5, (n, 2)))
    np.testing.assert_allclose(variances_of(X, errors, 2), 1, rtol=0.1)


@pytest.mark.parametrize("shape", ["diagonal", "full"])
@pytest.mark.parametrize("family", naive.FORMS)
def test_clusters_far_thinner_than_the_errors_converge_in_few_steps(family, shape):
    rng = np.random.default_rng(0)
    along = rng.normal(size=(3000, 1)) * [family != "spherical", 0]
    X, errors = naive_errors.noisy(along + 8 * rng.integers(2, size=(3000, 1)), shape)
    model = GaussianMixture(2, covariance_type=family, warm_start=True, random_state=0)
    stopped = model.fit(X, error_covariances=errors).lower_bound_
    assert model.n_iter_ < 80
    assert np.diff(model.lower_bounds_).min() > -1e-12
    model.set_params(tol=1e-12, max_iter=200, accelerate=True).fit(X, error_covariances=errors)
    assert (model.lower_bound_ - stopped) * len(X) < 1


def test_variances_come_back_from_rounded_values():
    X, errors, _ = blurred(60_000, 2, 5.3, lambda rng, n: rng.uniform(0.4, 0.8, (n, 2)), 0.1)
    np.testing.assert_allclose(variances_of(X.round(), errors + 1 / 12, 2), 0.1, rtol=0.1)


def test_clusters_that_only_the_precise_rows_show_are_found():
    X, errors, _ = blurred(60_000, 5, 5, lambda rng, n: np.exp(rng.uniform(-1.2, 3, (n, 1))))
    np.testing.assert_allclose(variances_of(X, errors, 5), 1, rtol=0.1)


def test_a_cluster_that_has_no_precise_rows_is_found():
    X, errors, groups = blurred(6000, 3, 25, lambda rng, n: np.exp(rng.uniform(-2, 1, (n, 1))))
    is_faint = groups == 2
    X[is_faint] += np.random.default_rng(1).normal(scale=2, size=X[is_faint].shape)
    errors[is_faint] += 4
    labels = GaussianMixture(3, random_state=0).fit_predict(X, error_covariances=errors)
    assert adjusted_rand_score(groups, labels) > 0.99


@pytest.mark.parametrize("init", ["auto", "kmeans", "random_from_data"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_shrinkage_aims_at_the_true_covariances(init, has_labels):
    X, errors, groups = blurred(3000, 2, 15, lambda rng, n: rng.uniform(1, 2, (n, 2)))
    labels = np.where(np.arange(len(X)) < 20, groups, -1) if has_labels else None
    model = GaussianMixture(2, shrinkage=300, init_params=init, random_state=0)
    model.fit(X, labels=labels, error_covariances=errors)
    np.testing.assert_allclose(model.covariances_.diagonal(0, 1, 2), 1, rtol=0.3)


@pytest.mark.parametrize("shape", ["diagonal", "full"])
@pytest.mark.parametrize("place", ["dask", "dask and memory", "hdf5", "memmap", "lists", "float32"])
def test_every_source_gives_the_same_fit(place, shape, tmp_path, monkeypatch):
    X, errors, _ = case(2000, shape=shape)
    plain = GaussianMixture(3, random_state=0).fit(X, error_covariances=errors)
    monkeypatch.setattr(disk, "BATCH_VALUES", 1500)

    def mapped(values):
        np.save(path := tmp_path / f"{values.sum()}.npy", values)
        return np.load(path, mmap_mode="r")

    with h5py.File(io.BytesIO(), "w") as file:
        rows, held = {
            "dask": lambda: (
                da.from_array(X, (700, 2)),
                da.from_array(errors, 300).rechunk({1: 1}),
            ),
            "dask and memory": lambda: (da.from_array(X, (700, 2)), errors),
            "hdf5": lambda: (
                file.create_dataset("X", data=X),
                file.create_dataset("S", data=errors),
            ),
            "memmap": lambda: (mapped(X), mapped(errors)),
            "lists": lambda: (pd.DataFrame(X), errors.tolist()),
            "float32": lambda: (X.astype(np.float32), errors.astype(np.float32)),
        }[place]()
        found = GaussianMixture(3, random_state=0).fit(rows, error_covariances=held)
        imputed = np.asarray(found.impute(rows, error_covariances=held))
    tolerance = 1e-4 if place == "float32" else 1e-8
    assert imputed.dtype == (np.float32 if place == "float32" else np.float64)
    naive.assert_close(found.covariances_, plain.covariances_, tolerance)
    naive.assert_close(imputed, plain.impute(X, error_covariances=errors), tolerance)


def test_a_bad_error_is_named_before_the_fit_begins():
    X, errors, _ = case(30_000)
    errors[29_001] = [[1, 2], [2, 1]]
    with pytest.raises(ValueError, match="not positive semi-definite, in row 29001 of X"):
        GaussianMixture(3).fit(X, error_covariances=errors)
    with pytest.raises(ValueError, match="not positive semi-definite, in row 1 of chunk 29"):
        GaussianMixture(3).fit(da.from_array(X, (1000, 2)), error_covariances=errors)


@pytest.mark.parametrize("errors", [np.ones(300), np.ones((299, 2)), np.eye(2), 0.5, "wide"])
@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_errors_of_another_shape_are_refused(errors, hold):
    with pytest.raises(ValueError, match="error_covariances"):
        GaussianMixture(3).fit(hold(case()[0]), error_covariances=errors)


def test_what_is_not_built_is_refused_by_name():
    X, errors, _ = case()
    with pytest.raises(ValueError, match="error_covariances cannot be given beside chunks"):
        GaussianMixture(3).fit([X[:100], X[100:]], error_covariances=errors)
    for other in (fastmix.BayesianGaussianMixture(), fastmix.StudentMixture()):
        with pytest.raises(ValueError, match="Mixture does not take error_covariances"):
            other.fit(X).score_samples(X, error_covariances=errors)
    with pytest.raises(ValueError, match="background does not combine with error_covariances"):
        GaussianMixture(background=True).fit(X, error_covariances=errors)


def test_merging_goes_by_the_noisy_responsibilities():
    X, errors, _ = case()
    model = MergedMixture(GaussianMixture(4, random_state=0), 2).fit(X, error_covariances=errors)
    resp = model.estimator_.predict_proba(X, error_covariances=errors)
    wanted = resp @ np.eye(2)[model.component_clusters_]
    naive.assert_close(model.predict_proba(X, error_covariances=errors), wanted)
    np.testing.assert_array_equal(model.labels_, wanted.argmax(axis=1))


def test_errors_with_the_names_of_the_columns_must_have_their_order():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    errors, model = pd.DataFrame({"x": [0.1] * 200, "y": 0.3}), GaussianMixture(random_state=0)
    with pytest.raises(ValueError, match="error_covariances has the columns"):
        model.fit(X, error_covariances=errors[["y", "x"]])
    expected = model.fit(X, error_covariances=errors).covariances_
    renamed = model.fit(X, error_covariances=errors.add_suffix("_error"))
    np.testing.assert_array_equal(renamed.covariances_, expected)
