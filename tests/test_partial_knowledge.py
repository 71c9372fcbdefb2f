"""Known labels, frozen parameters and missing values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fastmix import GaussianMixture, Statistics, maximize

from . import naive
from .passes import check_moments, check_scores

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_form = pytest.mark.parametrize("form", naive.FORMS)
every_start = pytest.mark.parametrize("start", ["auto", "kmeans", "k-means++", "random"])


def steps(model, form, n_steps, **options):
    return GaussianMixture(**model.as_start(form), tol=0, max_iter=n_steps, **options)


class TestLabels:
    @every_form
    @pytest.mark.parametrize("d", [2, 17])
    def test_one_pass(self, form, d):
        for gap in 2, 60:  # at 60, a wrong label calls for a density that would be skipped
            check_moments(301, d, 5, form, gap, labelled=True)

    @every_form
    def test_em_matches_the_twin(self, form):
        X, model, labels = naive.problem(200, 3, 3, form)
        labels[40:], weights = -1, np.linspace(0, 2, 200)
        fitted = steps(model, form, 5).fit(X, sample_weight=weights, labels=labels)
        naive.assert_fitted(fitted, naive.em(X, model, form, 5, weights, labels))
        assert np.diff(fitted.lower_bounds_).min() > 0

    def test_all_known_and_tied_is_linear_discriminant_analysis(self):
        X, y = (part[20:] for part in load_iris(return_X_y=True))
        model = GaussianMixture(3, covariance_type="tied").fit(X, labels=y)
        lda = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
        naive.assert_close(model.covariances_, lda.covariance_)
        naive.assert_close(model.predict_proba(X), lda.predict_proba(X))

    def test_all_known_and_full_is_quadratic_discriminant_analysis(self):
        X, y = (part[20:] for part in load_iris(return_X_y=True))
        classes = [X[y == k] for k in range(3)]
        qda = naive.Model(
            np.bincount(y) / len(y),
            np.array([rows.mean(axis=0) for rows in classes]),
            np.array([np.cov(rows.T, bias=True) for rows in classes]),
        )
        model = GaussianMixture(3, shrinkage=0).fit(X, labels=y)
        naive.assert_fitted(model, qda)
        naive.assert_close(model.predict_proba(X), naive.e_step(X, qda)[1])
        assert model.converged_

    @pytest.mark.parametrize("start", ["auto", "kmeans"])
    def test_a_few_labels_name_the_clusters(self, start):
        X, _, truth = naive.problem(600, 4, 4, gap=25)
        labels = np.where((np.arange(600) < 30) & (truth != 1), truth, -1)
        model = GaussianMixture(4, init_params=start, random_state=0)
        assert (model.fit_predict(X, labels=labels) == truth).mean() > 0.99

    def test_fit_predict_keeps_known_labels(self):
        X, _, labels = naive.problem(200, 2, 2, gap=20)
        labels[0], labels[100:] = 1 - labels[0], -1
        assert np.array_equal(GaussianMixture(2).fit_predict(X, labels=labels)[:100], labels[:100])

    def test_y_and_unknown_labels_change_nothing(self):
        X, model, y = naive.problem(200, 2, 3)
        plain = steps(model, "full", 3).fit(X).means_
        assert np.array_equal(steps(model, "full", 3).fit(X, y).means_, plain)
        assert np.array_equal(steps(model, "full", 3).fit(X, labels=[-1] * 200).means_, plain)

    @pytest.mark.parametrize("labels", [[3] * 150, [-2] * 150, [0.5] * 150, [0], ["a"] * 150])
    def test_bad_labels_are_named(self, labels, iris):
        with pytest.raises(ValueError, match="labels"):
            GaussianMixture(3).fit(iris, labels=labels)

    def test_dropping_would_renumber_the_classes(self, iris):
        with pytest.raises(ValueError, match="labels.*on_empty='drop'"):
            GaussianMixture(3, on_empty="drop").fit(iris, labels=[0, 2] * 75)

    def test_a_label_for_a_component_of_weight_zero_is_named(self):
        X, model, labels = naive.problem(200, 2, 2)
        with pytest.raises(ValueError, match="labels.*weight 0"):
            steps(model._replace(weights=np.array([1.0, 0])), "full", 3).fit(X, labels=labels)


class TestFrozen:
    @every_form
    @pytest.mark.parametrize("chosen", [[0, 2], [0, 1, 2]])
    def test_scatter_is_taken_about_a_frozen_mean(self, form, chosen):
        X, model, _ = naive.problem(200, 3, 3, form)
        fitted = steps(model, form, 1, frozen={"means": chosen}).fit(X)
        sums, (_, resp) = naive.statistics(X, model), naive.e_step(X, model)
        sums.means[chosen] = model.means[chosen]
        gaps = X - sums.means[:, None]
        scatter = np.einsum("nk,kni,knj->kij", resp, gaps, gaps)
        naive.assert_fitted(fitted, naive.m_step(sums._replace(scatter=scatter), form))
        assert np.array_equal(fitted.means_[chosen], model.means[chosen])

    def test_free_weights_share_what_is_left(self):
        X, model, _ = naive.problem(200, 3, 3)
        fitted = steps(model, "full", 1, frozen={"weights": [1], "covariances": [2]}).fit(X)
        weights, means, matrices = naive.em(X, model, "full", 1)
        weights *= (1 - model.weights[1]) / (1 - weights[1])
        weights[1], matrices[2] = model.weights[1], model.matrices[2]
        naive.assert_fitted(fitted, naive.Model(weights, means, matrices))

    @given(
        st.sampled_from(["full", "diag", "spherical"]),
        st.dictionaries(
            st.sampled_from(["weights", "means", "covariances"]),
            st.just(True) | st.lists(st.integers(0, 2), max_size=2),
        ),
        st.booleans(),
    )
    def test_it_holds_and_em_still_climbs(self, form, frozen, accelerate):
        X, model, _ = naive.problem(100, 2, 3, form)
        fitted = steps(model, form, 12, frozen=frozen, accelerate=accelerate).fit(X)
        assert np.diff(fitted.lower_bounds_).min() > -1e-12
        start = model._replace(matrices=model.covariances(form))
        for name, values in zip(["weights", "means", "covariances"], start):
            held = slice(None) if frozen.get(name) is True else frozen.get(name, [])
            np.testing.assert_allclose(getattr(fitted, f"{name}_")[held], values[held], rtol=1e-12)

    @pytest.mark.parametrize(
        "form, frozen, n_free",
        [
            ("full", None, 2 + 6 + 9),
            ("full", {"means": True}, 2 + 9),
            ("full", {"weights": [0], "covariances": [0, 2]}, 1 + 6 + 3),
            ("diag", {"weights": [0, 1], "means": [1]}, 4 + 6),
            ("tied", {"covariances": True}, 2 + 6),
            ("spherical", {"weights": True, "means": True, "covariances": True}, 0),
        ],
    )
    def test_criteria_count_only_what_is_free(self, form, frozen, n_free):
        X, model, _ = naive.problem(100, 2, 3, form)
        fitted = steps(model, form, 2, frozen=frozen).fit(X)
        assert fitted.bic(X) == pytest.approx(n_free * np.log(100) - 200 * fitted.score(X))

    def test_a_frozen_component_is_not_reseeded(self):
        X, model, _ = naive.problem(100, 2, 3)
        model.means[1] = 1e4
        fitted = steps(model, "full", 4, frozen={"means": [1]}).fit(X)
        assert fitted.means_[1].tolist() == [1e4, 1e4]
        assert fitted.empty_[1] and fitted.weights_[1] == 0

    @every_start
    def test_the_rest_may_come_from_any_start(self, start):
        X, model, _ = naive.problem(300, 2, 3, gap=9)
        options = {"means_init": model.means, "frozen": {"means": True}, "init_params": start}
        fitted = GaussianMixture(3, **options, random_state=0).fit(X)
        assert np.array_equal(fitted.means_, model.means)

    def test_in_maximize(self):
        X, _, labels = naive.problem(100, 2, 2)
        first = maximize(Statistics.from_labels(X, labels))
        second = maximize(
            Statistics.from_labels(X + 1, labels), previous=first, frozen={"means": True}
        )
        naive.assert_close(second.covariances, first.covariances + 1)

    @pytest.mark.parametrize(
        "options, message",
        [
            ({"frozen": {"mean": True}}, "keys among"),
            ({"frozen": {"means": [3]}}, r"frozen\['means'\]"),
            ({"frozen": {"means": 1}}, r"frozen\['means'\]"),
            ({"frozen": {"means": True}}, "frozen needs means_init"),
            ({"frozen": {"covariances": True}}, "frozen needs precisions_init"),
            ({"frozen": {"covariances": [0]}, "covariance_type": "tied"}, "all of the covariances"),
            ({"frozen": {"means": True}, "on_empty": "drop"}, "frozen.*on_empty='drop'"),
        ],
    )
    def test_refusals(self, options, message, iris):
        with pytest.raises(ValueError, match=message):
            GaussianMixture(3, **options).fit(iris)


class TestMissing:
    @every_form
    @pytest.mark.parametrize(
        "n, d, K, share", [(99, 1, 2, 0.2), (261, 3, 1, 0.5), (140, 8, 9, 0.1), (33, 30, 3, 0.3)]
    )
    def test_statistics_scores_and_imputation(self, form, n, d, K, share):
        check_moments(n, d, K, form, missing=share)
        check_scores(n, d, K, form, missing=share)

    def test_far_clusters_wide_rows_and_labels(self):
        check_moments(141, 17, 5, "full", gap=40, missing=0.2)
        check_scores(141, 17, 5, "full", gap=40, missing=0.2)
        check_moments(41, 66, 2, "full", missing=0.1)
        check_moments(141, 5, 5, "full", missing=0.2, labelled=True)

    @every_form
    @pytest.mark.parametrize("dtype, tolerance", [("f8", 1e-10), ("f4", 1e-6)])
    def test_em_matches_the_twin(self, form, dtype, tolerance):
        X, model, _ = naive.problem(200, 3, 3, form)
        X, weights = naive.with_missing(X, 0.25).astype(dtype), np.linspace(0, 2, 200)
        before = X.copy()
        fitted = steps(model, form, 4, allow_missing=True).fit(X, sample_weight=weights)
        wanted = naive.em(X.astype(float), model, form, 4, weights)
        naive.assert_fitted(fitted, wanted, tolerance)
        naive.assert_close(fitted.score_samples(X), naive.e_step(X, wanted)[0], tolerance)
        naive.assert_close(fitted.impute(X), naive.impute(X, wanted), tolerance)
        assert np.diff(fitted.lower_bounds_).min() > 0
        assert np.array_equal(X, before, equal_nan=True)

    def test_it_is_unbiased_where_dropping_rows_or_filling_in_means_is_not(self):
        covariance = np.array([[1, 0.8], [0.8, 1]])
        X = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 20_000)
        X[X[:, 0] > 0.3, 1] = np.nan
        assert np.nanmean(X[:, 1]) < -0.4  # which is what both short cuts estimate
        model = GaussianMixture(allow_missing=True).fit(X)
        np.testing.assert_allclose(model.means_[0], 0, atol=0.04)
        np.testing.assert_allclose(model.covariances_[0], covariance, atol=0.04)

    def test_a_row_with_nothing_observed(self):
        X, model, _ = naive.problem(100, 3, 2)
        fitted, blank = steps(model, "full", 2, allow_missing=True).fit(X), [[np.nan] * 3]
        assert fitted.score_samples(blank)[0] == pytest.approx(0, abs=1e-12)
        naive.assert_close(fitted.predict_proba(blank)[0], fitted.weights_)
        naive.assert_close(fitted.impute(blank)[0], fitted.weights_ @ fitted.means_)

    def test_a_column_with_nothing_observed(self, iris):
        with pytest.raises(ValueError, match=r"Columns \[2\] of X are missing in every row"):
            GaussianMixture(2, allow_missing=True).fit(iris * [1, 1, np.nan, 1])

    @every_start
    def test_every_start_takes_missing_values(self, start, iris):
        model = GaussianMixture(2, allow_missing=True, init_params=start, random_state=0)
        X = naive.with_missing(iris, 0.15)
        assert model.fit(X).score(X) > GaussianMixture(allow_missing=True).fit(X).score(X)

    def test_the_option_changes_nothing_on_complete_rows(self):
        X, model, _ = naive.problem(100, 3, 2)
        plain, lenient = (steps(model, "full", 3, allow_missing=on).fit(X) for on in (False, True))
        assert np.array_equal(plain.covariances_, lenient.covariances_)
        assert np.array_equal(plain.impute(X), X)

    def test_infinity_is_not_missing(self, iris):
        X = naive.with_missing(iris, 0.1)
        model = GaussianMixture(allow_missing=True).fit(X)
        X[5, 1] = np.inf
        for method in model.fit, model.predict, model.impute:
            with pytest.raises(ValueError, match="infinity, in row 5, column 1"):
                method(X)

    def test_masks_and_nullable_frames_mark_missing_values(self, iris):
        pandas = pytest.importorskip("pandas")
        X = naive.with_missing(iris, 0.1)
        masked = np.ma.masked_array(np.nan_to_num(X), np.isnan(X))
        wanted = GaussianMixture(allow_missing=True).fit(X).covariances_
        for held in masked, pandas.DataFrame(X).astype("Float64"):
            naive.assert_close(GaussianMixture(allow_missing=True).fit(held).covariances_, wanted)
