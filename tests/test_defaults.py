"""The default fit on inputs of the kinds that public bug reports about mixtures describe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture as stock
from sklearn.datasets import load_digits, load_iris, load_sample_image
from sklearn.metrics import adjusted_rand_score

from fastmix import BayesianGaussianMixture, GaussianMixture, Mixture, compat
from fastmix.fitting.loop import stopping

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FAMILIES = ["full", "tied", "diag", "spherical"]
families = pytest.mark.parametrize("family", FAMILIES)
scale_free = pytest.mark.parametrize("family", FAMILIES[:3])
both_classes = pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])


def two_clusters(seed, n, d, gap):
    truth = np.arange(n) % 2
    return np.random.default_rng(seed).standard_normal((n, d)) + gap * truth[:, None], truth


def fit(X, n_components=2, family="full", cls=GaussianMixture, sample_weight=None, **options):
    options.setdefault("random_state", 0)
    model = cls(n_components, covariance_type=family, **options)
    return model.fit(X, sample_weight=sample_weight)


def variances(model):
    return model.mixture_.covariance_matrices.diagonal(0, 1, 2)


def agreement(model, X, truth):
    return adjusted_rand_score(model.predict(X), truth)


def is_finite(model):
    parts = model.weights_, model.means_, model.covariances_, model.precisions_cholesky_
    return all(np.isfinite(part).all() for part in parts)


def assert_rises(objectives):
    assert np.diff(objectives).min(initial=0) >= -1e-10 * max(1, abs(objectives[-1]))


@families
@pytest.mark.parametrize("n", [2000, 80_000])
@pytest.mark.parametrize(("offset", "dtype"), [(2e4, "float32"), (-1e6, "float32"), (1e12, float)])
def test_an_offset_leaves_the_variances_alone(family, n, offset, dtype):
    X, _ = two_clusters(1, n, 2, 20.0)
    assert_allclose(variances(fit((X + offset).astype(dtype), 2, family)), 1, rtol=0.1)


@families
@both_classes
@pytest.mark.parametrize(("gap", "dtype"), [(1e6, float), (1e11, float), (1e5, "float32")])
def test_clusters_far_apart_keep_their_widths(family, cls, gap, dtype):
    X, _ = two_clusters(2, 2000, 2, gap)
    assert_allclose(variances(fit(X.astype(dtype), 2, family, cls)), 1, rtol=0.1)


@families
@pytest.mark.parametrize("cls", [GaussianMixture, compat.GaussianMixture, BayesianGaussianMixture])
def test_few_rows_for_each_component(family, cls):
    X = (8 + 6 * np.random.default_rng(3).standard_normal((60, 10))).astype(np.float32)
    for n_components in range(1, 21):
        model = fit(X, n_components, family, cls)
        assert is_finite(model)
        assert np.isfinite(model.score(X))


@families
@both_classes
@pytest.mark.parametrize(
    ("unit", "dtype"), [(1e-5, float), (1e-100, float), (1e100, float), (1e-25, "float32")]
)
def test_any_common_unit(family, cls, unit, dtype):
    X, truth = two_clusters(5, 1000, 2, 8.0)
    X = (unit * X).astype(dtype)
    model = fit(X, 2, family, cls)
    assert agreement(model, X, truth) == 1
    assert_allclose(variances(model), unit**2, rtol=0.2)


def test_units_too_small_to_square_are_named():
    with pytest.raises(ValueError, match="underflow"):
        fit(1e-200 * two_clusters(5, 100, 2, 8.0)[0])


@scale_free
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("width", "n_wide"), [(300, 1), (1e-7, 1), (1e9, 4)])
def test_wide_noise_does_not_capture_the_start(family, seed, width, n_wide):
    rng, truth = np.random.default_rng(6), np.arange(2000) % 2
    noise = width * rng.standard_normal((2000, n_wide))
    X = np.column_stack([noise, rng.standard_normal(2000) + 8 * truth])
    assert agreement(fit(X, 2, family, random_state=seed), X, truth) > 0.99


@families
@both_classes
@pytest.mark.parametrize("n", [600, 12_000])
def test_rescaling_and_shifting_columns_keeps_the_partition(family, cls, n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3)) + 2 * rng.normal(size=(5, 3))[rng.integers(5, size=n)]
    scales = 1e-4 if family == "spherical" else np.array([1e-4, 3.0, 1e7])
    other = (X + np.array([5.0, -300.0, 0.0])) * scales
    assert_array_equal(fit(X, 4, family, cls).predict(X), fit(other, 4, family, cls).predict(other))


@pytest.mark.parametrize("seed", range(4))
def test_a_plateau_is_crossed(seed):
    rng = np.random.default_rng(7)
    is_minor = rng.random(10_000) < 0.15
    X = (rng.standard_normal(10_000) + 2.2 * is_minor)[:, None]
    model = fit(X, random_state=seed)
    assert len(X) * model.score(X) == pytest.approx(-16329.73, abs=1)
    assert_allclose(np.sort(model.weights_), [0.17, 0.83], atol=0.03)


@families
@both_classes
@pytest.mark.parametrize("d", [1, 3])
def test_a_saddle_is_left(family, cls, d):
    X, truth = two_clusters(8, 4000, d, 12.0)
    model = fit(X, 2, family, cls, init_params="random")
    assert agreement(model, X, truth) == 1
    assert model.converged_
    assert model.n_iter_ == len(model.lower_bounds_)


@families
@pytest.mark.parametrize("cls", [GaussianMixture, compat.GaussianMixture])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_integers_give_what_floats_give(family, cls, dtype):
    X, _ = two_clusters(10, 1000, 3, 25.0)
    X = np.clip(np.rint(50 + 6 * X), 0, 255).astype(dtype)
    whole, real = fit(X, 2, family, cls), fit(X.astype(float), 2, family, cls)
    assert_allclose(whole.covariances_, real.covariances_, rtol=1e-12)
    assert_allclose(whole.score_samples(X), real.score_samples(X.astype(float)), rtol=1e-12)


@families
@both_classes
@pytest.mark.parametrize("dtype", [float, "float32"])
@pytest.mark.parametrize(("values", "n"), [([40, 50, 60], 600), ([40, 60], 9000), ([50], 20)])
def test_fewer_distinct_values_than_components(family, cls, dtype, values, n):
    X = np.random.default_rng(11).choice(values, size=(n, 1)).astype(dtype)
    model = fit(X, 5, family, cls)
    assert is_finite(model)
    assert ((model.means_ >= 40) & (model.means_ <= 60)).all()
    assert np.isfinite(model.sample(50)[0]).all()


@families
@pytest.mark.parametrize("cls", [GaussianMixture, compat.GaussianMixture])
def test_a_dead_component_does_not_move_to_the_origin(family, cls):
    X = two_clusters(13, 600, 2, 8.0)[0] + 50
    model = fit(X, 3, family, cls, means_init=[[50, 50], [58, 58], [900, 900]])
    assert model.score([[0.0, 0.0]]) < -1000
    assert model.empty_.tolist() == [False, False, True]


@families
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize(("n", "d"), [(5000, 1), (30_000, 2)])
def test_surplus_components_are_switched_off(family, prior, n, d):
    X, _ = two_clusters(19, n, d, 6.0)
    options = {"weight_concentration_prior": 1e-3, "weight_concentration_prior_type": prior}
    model = fit(X, 10, family, BayesianGaussianMixture, **options)
    assert model.converged_
    assert (model.weights_ > 0.01).sum() in (2, 3)


@families
@pytest.mark.parametrize("n", [2000, 60_000])
@pytest.mark.parametrize("size", [1e4, 1e9, -1e30])
def test_a_gross_outlier_does_not_swamp_the_clusters(family, n, size):
    X, truth = two_clusters(20, n, 2, 8.0)
    X[7] = size
    model = fit(X, 3, family)
    assert agreement(model, X, truth) > 0.99
    assert_allclose(variances(model)[model.weights_ > 0.1], 1, rtol=0.15)


@families
@both_classes
@pytest.mark.parametrize("dtype", [float, "float32"])
def test_constant_duplicated_and_collinear_columns(family, cls, dtype):
    X, truth = two_clusters(21, 3000, 2, 9.0)
    X = np.column_stack([X, np.full(len(X), 0.1), X[:, 0], X @ [0.3, -0.7]]).astype(dtype)
    model = fit(X, 2, family, cls)
    assert agreement(model, X, truth) == 1
    assert model.converged_
    if family != "spherical":
        assert_allclose(variances(model)[:, :2], 1, rtol=0.15)


def test_a_tight_cluster_beside_a_wide_one_is_not_floored():
    rng = np.random.default_rng(22)
    X = np.concatenate([1e-5 * rng.normal(size=(600, 2)), 5 + rng.normal(size=(2400, 2))])
    model = fit(X)
    assert not model.floored_.any()
    assert_allclose(variances(model)[model.weights_.argmin()], 1e-10, rtol=0.2)


@families
@pytest.mark.parametrize("seed", range(2))
def test_small_distant_clusters_are_found(family, seed):
    rng = np.random.default_rng(seed)
    X, _ = two_clusters(23, 200_000, 3, 6.0)
    places = np.array([[60.0, -40, 0], [-3000, 0, 500]])
    X[rng.choice(len(X), 40, replace=False)] = rng.normal(size=(40, 3)) + np.repeat(places, 20, 0)
    model = fit(X, 4, family, random_state=seed)
    assert_allclose(model.means_[model.predict(places)], places, atol=1)


@families
def test_many_separate_clusters_are_all_found(family):
    rng = np.random.default_rng(24)
    truth = rng.choice(30, 20_000, p=rng.dirichlet(np.full(30, 3.0)))
    X = rng.normal(size=(20_000, 5)) + 15 * rng.normal(size=(30, 5))[truth]
    assert agreement(fit(X, 30, family), X, truth) > 0.999


@families
@both_classes
def test_weights_equal_repeats_in_any_order(family, cls):
    rng, X = np.random.default_rng(25), load_iris().data
    weights, order = rng.integers(4, size=len(X)), rng.permutation(len(X))
    weighted = fit(X[order], 4, family, cls, sample_weight=weights[order])
    repeated = fit(np.repeat(X, weights, axis=0), 4, family, cls)
    assert_allclose(weighted.means_, repeated.means_, rtol=1e-7)
    assert_allclose(weighted.covariances_, repeated.covariances_, rtol=1e-6, atol=1e-10)


def test_fixed_shapes_find_the_clusters_that_they_suit():
    rng, widths = np.random.default_rng(26), np.array([[3.0, 0.3], [0.3, 3.0]])
    X = np.concatenate([rng.normal(size=(300, 2)) * widths[k] + 30 * k for k in range(2)])
    for seed in range(4):
        shapes = [np.diag(width**2) for width in widths]
        model = fit(X, 2, "fixed_shape", covariance_shape=shapes, random_state=seed)
        assert_allclose(model.means_, [[0, 0], [30, 30]], atol=0.5)


@pytest.fixture(scope="module")
def pixels():
    X = load_sample_image("china.jpg")[::4, ::4].reshape(-1, 3)
    return X + np.random.default_rng(0).random(X.shape)


@families
def test_the_default_beats_scikit_learns_and_leaves_little(family, pixels):
    model = fit(pixels, 8, family)
    theirs = stock.GaussianMixture(8, covariance_type=family, random_state=0).fit(pixels)
    score = model.score(pixels)
    assert score > theirs.score(pixels)
    assert_rises(model.lower_bounds_)
    with pytest.warns(UserWarning, match="did not converge"):
        model.set_params(warm_start=True, tol=0, max_iter=200).fit(pixels)
    assert model.score(pixels) - score < 0.002


@families
@pytest.mark.parametrize("seed", range(3))
def test_the_default_matches_scikit_learn_on_iris(family, seed):
    X = load_iris().data
    theirs = stock.GaussianMixture(3, covariance_type=family, random_state=seed).fit(X)
    assert fit(X, 3, family, random_state=seed).score(X) >= theirs.score(X)


@families
@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("guard", [{}, {"eigenvalue_floor": 30.0}, {"penalty": 500.0}])
def test_acceleration_is_monotone_constrained_and_faster(family, guard, pixels):
    options = {"init_params": "kmeans", "tol": 0, "max_iter": 30, **guard}
    quick, plain = (fit(pixels, 6, family, accelerate=on, **options) for on in (True, False))
    assert_rises(quick.lower_bounds_)
    assert quick.lower_bounds_[15] > plain.lower_bounds_[15]
    least = np.linalg.eigvalsh(quick.mixture_.covariance_matrices).min()
    assert least >= guard.get("eigenvalue_floor", 0) * (1 - 1e-9)


def test_the_floor_keeps_em_monotone_on_degenerate_columns():
    model = fit(load_digits().data[:600], 4, init_params="kmeans")
    assert model.floored_.all()
    assert_rises(model.lower_bounds_)


@both_classes
def test_a_warm_start_on_new_rows_forgets_the_old_bound(cls):
    X, _ = two_clusters(27, 2000, 2, 3.0)
    model = fit(X, 2, cls=cls, warm_start=True)
    model.fit(X + 1.5)
    assert model.n_iter_ > 2
    assert model.score(X + 1.5) == pytest.approx(fit(X + 1.5, cls=cls).score(X + 1.5), abs=1e-3)


@both_classes
def test_the_default_fit_does_not_depend_on_the_threads(cls, pixels):
    one, two = (fit(pixels, 6, cls=cls, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_array_equal(one.covariances_, two.covariances_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shear", [0.0, 0.15], ids=["alike", "unlike"])
def test_overlapping_clusters_are_fitted_as_well_as_by_the_truth(seed, shear):
    rng, (K, d) = np.random.default_rng(28), (6, 12)
    roots = np.eye(d) + shear * rng.normal(size=(K, d, d))
    covariances = roots @ roots.transpose(0, 2, 1)
    truth = Mixture(np.full(K, 1 / K), 0.6 * rng.normal(size=(K, d)), covariances)
    X, _ = truth.sample(40_000, 0)
    model = fit(X, K, random_state=seed)
    assert model.score(X) > truth.log_prob(X).mean()
    assert model.score(X) > stock.GaussianMixture(K, random_state=seed).fit(X).score(X)


@families
@both_classes
def test_a_heavy_fit_in_float32_ends_where_one_in_float64_does(family, cls, monkeypatch):
    X, _ = two_clusters(29, 60_000, 4, 1.5)
    exact = fit(X, 2, family, cls)
    monkeypatch.setattr(stopping, "HEAVY_WORK", 0)
    rough = fit(X, 2, family, cls)
    assert rough.converged_ and rough.means_.dtype == np.float64
    assert rough.score(X) == pytest.approx(exact.score(X), abs=1e-4)
    assert np.diff(rough.lower_bounds_).min() > -np.finfo(np.float32).eps * abs(rough.lower_bound_)
    with pytest.warns(UserWarning, match="did not converge"):
        assert fit(X, 2, family, cls, max_iter=2).n_iter_ == 2


@pytest.mark.parametrize("family", ["full", "EVV", "VEE", "EEV", "VEV", "EVE", "VVE"])
def test_the_searched_start_obeys_the_family_and_the_floor(family):
    X, truth = two_clusters(30, 600, 3, 6.0)
    X[truth == 1] *= [1, 4, 2]
    model = fit(X, 2, family, eigenvalue_floor=2.0)
    assert_rises(model.lower_bounds_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [5, 4000])
def test_a_fit_that_is_limited_by_rounding_stops(n):
    X, _ = two_clusters(31, n, 7, 1e5)
    assert fit(np.column_stack([X, 2 * X[:, 0]]), 1).n_iter_ < 50


@pytest.mark.parametrize("seed", range(8))
def test_a_tied_fit_of_too_few_rows_survives_far_outliers(seed):
    X = np.random.default_rng(seed).normal(size=(5, 4))
    X[[1, 3]] = 1e11
    assert is_finite(fit(X, 3, "tied", random_state=seed))
