"""MixtureSearch: what it chooses, what it reports, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmix import GaussianMixture, MixtureSearch

from .mclust import CODES, DATA, VALUES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BASIC = ["spherical", "diag", "tied", "full"]


def blobs(n=300, d=2, seed=0):
    """Three unit spheres, well apart."""
    return np.random.default_rng(seed).normal(size=(n, d)) + 8.0 * (np.arange(n) % 3)[:, None]


def search(n_components=(1, 2, 3, 4), covariance_types=("EII", "VVV"), *args, **options):
    return MixtureSearch(n_components, covariance_types, *args, random_state=0, **options)


@pytest.mark.parametrize("name", DATA)
def test_bic_is_as_good_as_mclusts_choice(name):
    found = MixtureSearch(range(1, 5), random_state=0).fit(DATA[name])
    assert found.best_estimator_.bic(DATA[name]) <= -VALUES[name]["choice"]["bic"] + 2
    assert not found.best_estimator_.floored_.any() and not any(found.results_["error"])
    assert found.results_["covariance_type"] == CODES * 4
    assert_array_equal(found.results_["n_components"], np.repeat(range(1, 5), 14))


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_results_agree_with_the_winner(criterion):
    X, weights = DATA["faithful"], np.arange(272) % 3
    found = search(criterion=criterion).fit(X, sample_weight=weights)
    table, best = pd.DataFrame(found.results_), found.best_estimator_
    row = table.loc[found.best_index_]
    assert row["rank"] == 1 and table["criterion"].idxmin() == found.best_index_
    assert sorted(table["rank"]) == list(range(1, 9))
    assert row[["n_components", "covariance_type"]].to_dict() == found.best_params_
    assert row["criterion"] == row[criterion]
    for name in ("bic", "aic", "icl"):
        assert row[name] == pytest.approx(getattr(best, name)(X.repeat(weights, axis=0)))
    plain = GaussianMixture(**found.best_params_, shrinkage=0, random_state=0)
    assert best.get_params() == plain.get_params()
    for method in ("predict", "predict_proba", "score_samples", "score", "impute"):
        assert_array_equal(getattr(found, method)(X), getattr(best, method)(X))
    assert_array_equal(found.sample(5)[0], best.sample(5)[0])


def test_one_component_has_the_closed_form():
    X = DATA["iris"]
    exact = multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True)).logpdf(X).sum()
    found = MixtureSearch(1).fit(X)
    assert_allclose(found.results_["log_likelihood"][6:], exact)
    assert found.best_params_["covariance_type"] == "EEE"  # the first of those that tie


def test_one_feature_has_two_families():
    found = MixtureSearch(range(1, 5), random_state=0).fit(blobs(d=1))
    assert found.results_["covariance_type"] == ["EII", "VII"] * 4
    assert found.best_params_ == {"n_components": 3, "covariance_type": "EII"}


def test_heldout_scores_unseen_rows_and_the_winner_sees_all():
    X = blobs(120, d=6)
    found = search((1, 3, 8), ["EII", "VVV"], "heldout", validation_fraction=0.5).fit(X)
    assert found.best_params_ == {"n_components": 3, "covariance_type": "EII"}
    assert "bic" not in found.results_ and (found.results_["n_rows_fitted"] == 60).all()
    per_row = found.results_["heldout"][found.best_index_] / (-2 * 60)
    assert per_row == pytest.approx(found.score(X), abs=0.7)
    assert_allclose(found.mixture_.weights, 1 / 3)


def test_noise_has_one_component():
    X = np.random.default_rng(0).normal(size=(60, 10))
    found = MixtureSearch((1, 2, 5, 9), random_state=0).fit(X)
    assert found.best_params_["n_components"] == 1
    assert found.results_["collapsed"][-1]


@pytest.mark.parametrize("guard", [{"reg_covar": 1e-6}, {"penalty": 1e-6}])
def test_collapse_onto_another_safeguard_does_not_win(guard):
    X = np.random.default_rng(1).normal(size=(60, 10))
    found = search((1, 5, 9), ["VII", "VEI", "VVV"], **guard).fit(X)
    assert found.best_params_["n_components"] == 1
    assert found.results_["collapsed"][-1]


def test_spikes_on_rounded_values_do_not_win():
    X = np.round(np.random.default_rng(0).normal(scale=1.5, size=(500, 1)))
    assert MixtureSearch(random_state=0).fit(X).best_params_["n_components"] == 1


def test_fewer_rows_than_columns_are_not_taken_for_a_plane():
    X = np.random.default_rng(0).normal(size=(8, 10))
    found = search(1, BASIC).fit(X)
    assert found.best_params_["covariance_type"] == "spherical"
    assert found.results_["collapsed"].tolist() == [False, False, True, True]


@pytest.mark.parametrize("extra", [lambda X: np.full(len(X), 5.0), lambda X: X.sum(axis=1)])
def test_a_direction_that_is_flat_in_all_rows_is_no_collapse(extra):
    X = blobs()
    found = search(covariance_types=BASIC).fit(np.c_[X, extra(X)])
    assert found.best_params_["n_components"] == 3 and found.best_estimator_.floored_.all()
    assert not found.results_["collapsed"][found.best_index_]


def test_a_real_cluster_of_equal_rows_is_found():
    X = np.r_[blobs(), np.tile([20.0, 0.0], (60, 1))]
    found = search(range(1, 6), ["VII", "VVV"]).fit(X)
    assert found.best_params_["n_components"] == 4
    assert found.results_["collapsed"][found.best_index_]


def test_failures_are_recorded_and_the_search_goes_on():
    found = search((1, 6, 13), "full", reg_covar=0).fit(blobs(12, d=4))
    results = found.results_
    assert results["error"][0] == "" and "ill-defined" in results["error"][1]
    assert "13 components" in results["error"][2]
    assert np.isnan(results["bic"][1:]).all() and results["rank"].tolist() == [1, 2, 2]


def test_if_all_fail_the_last_fit_stays():
    found = search((3, 4)).fit(blobs())
    before = found.results_
    with pytest.raises(ValueError, match="No candidate.*3 components"):
        found.fit(blobs(2, d=3))
    assert found.results_ is before and found.n_features_in_ == 2


def test_large_data_is_scored_on_all_rows_and_the_winner_fitted_to_them():
    X = blobs(30_000)
    found = search().fit(X)
    results = found.results_
    assert found.best_params_ == {"n_components": 3, "covariance_type": "EII"}
    assert results["n_rows_fitted"][found.best_index_] == len(X) > results["n_rows_fitted"][1]
    exact = GaussianMixture().fit(X).bic(X)
    assert exact < results["bic"][1] < exact + 200
    chunked = search().fit(lambda: np.array_split(X, 3))
    assert chunked.best_estimator_.bic(X) == pytest.approx(found.best_estimator_.bic(X), abs=0.1)


def test_a_cluster_too_rare_for_a_uniform_sample_is_found():
    X = blobs(100_000)
    X[5::10_000] = np.random.default_rng(1).normal([60, -60], size=(10, 2))
    found = search(range(2, 6), ["EII", "VVV"]).fit(X)
    assert found.best_params_ == {"n_components": 4, "covariance_type": "EII"}
    assert found.mixture_.weights.min() == pytest.approx(1e-4)


def test_missing_values_and_frames():
    X = blobs(d=3)
    X[::7, 1] = np.nan
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="allow_missing"):
        search().fit(frame)
    found = search(covariance_types=["EII", "VEI", "EEE", "VEV"], allow_missing=True).fit(frame)
    assert found.best_params_ == {"n_components": 3, "covariance_type": "EII"}
    assert found.feature_names_in_.tolist() == list("abc")


def test_the_seed_decides_the_result_and_verbose_shows_progress(capsys):
    first = search().fit(blobs())
    assert capsys.readouterr() == ("", "")
    second = clone(first).set_params(verbose=1).fit(blobs())
    assert "8/8" in capsys.readouterr().err
    assert_array_equal(first.results_["bic"], second.results_["bic"])


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "cv"},
        {"n_components": []},
        {"n_components": [0, 1]},
        {"n_components": [1.5]},
        {"covariance_types": ["fixed_shape"]},
        {"covariance_types": "XYZ"},
        {"validation_fraction": 0.5},
        {"eigenvalue_floor": [1.0, 2.0]},
        {"max_iter": 0},
    ],
)
def test_bad_options_are_refused_by_name(options):
    model = MixtureSearch(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit(blobs())
    with pytest.raises(NotFittedError):
        model.predict(blobs())


@parametrize_with_checks([MixtureSearch((1, 2), ("EII", "VVV"))])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("seed", "d"), [(0, 3), (0, 10), (2, 10)])
def test_axes_turned_to_fit_a_few_rows_do_not_win(seed, d):
    X = np.random.default_rng(seed).normal(size=(20, d))
    found = search((1, 2, 3, 7), ["EII", "EEV", "VEV"]).fit(X)
    assert found.best_params_["n_components"] == 1


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_weights_that_leave_parameters_free_of_charge_are_refused(criterion):
    with pytest.raises(ValueError, match="sample_weight sums to 1,"):
        search(criterion=criterion).fit(blobs(), sample_weight=np.full(300, 1 / 300))


def test_a_needle_too_thin_to_factor_raises_no_warning():
    X = np.random.default_rng(0).normal(size=(30, 5))  # EVE extrapolates to one, with K = 9
    assert MixtureSearch(random_state=0).fit(X).best_params_["n_components"] == 1
