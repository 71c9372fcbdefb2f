"""The EM step and its safeguards: worked values, and properties that hold for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import special_ortho_group

from fastmix import BayesianGaussianMixture, GaussianMixture, Mixture, Statistics, maximize

from . import naive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_form = pytest.mark.parametrize("form", naive.FORMS)
seeds, forms = st.integers(0, 10**6), st.sampled_from(naive.FORMS)


def update(count, scatter, *family, **options):
    mixture = maximize(Statistics([count], [[0, 0]], [scatter]), *family, **options)
    return mixture.covariance_matrices[0], mixture.floored[0]


SHAPE = {"covariance_shape": np.diag([2, 0.5])}


@pytest.mark.parametrize(
    "count, scatter, families, options, wanted, floored",
    [
        (5, [20, 0.2], "full tied diag", {"eigenvalue_floor": 0.25}, [4, 0.25], True),
        (4, [2, 2], "fixed_shape", SHAPE | {"min_scale": 0.8}, [1.6, 0.4], True),
        (4, [2, 2], "fixed_shape", SHAPE | {"min_scale": 0.5}, [1.25, 0.3125], False),
        (4, [2, 2], "fixed_shape", SHAPE | {"eigenvalue_floor": 1}, [4, 1], True),
        (4, [2, 2], "fixed_shape", SHAPE | {"penalty": 2}, [2.5, 0.625], False),
        (4, [4, 0.04], "full tied diag", {"penalty": 0.4}, [1.1, 0.11], False),
        (4, [4, 0.04], "full tied diag", {"eigenvalue_floor": 0.1}, [1, 0.1], True),
        (4, [4, 0.04], "full diag", {"penalty": 0.4, "eigenvalue_floor": 0.2}, [1.1, 0.2], True),
        (4, [4, 0.04], "full tied diag", {"eigenvalue_floor": [2, 1e-3]}, [2, 0.01], True),
        (4, [4, 0.04], "full tied diag", {"reg_covar": 0.5}, [1.5, 0.51], False),
        (4, [4, 0.04], "spherical", {"penalty": 0.4}, [0.605, 0.605], False),
        (4, [4, 0.04], "spherical", {"eigenvalue_floor": 0.6}, [0.6, 0.6], True),
    ],
)
def test_worked_values(count, scatter, families, options, wanted, floored):
    for family in families.split():
        covariance, is_floored = update(count, np.diag(scatter), family, **options)
        naive.assert_close(covariance, np.diag(wanted), 1e-13)
        assert is_floored == floored


@given(seeds)
def test_the_floor_keeps_the_axes(seed):
    axes = special_ortho_group.rvs(2, random_state=seed)
    covariance, _ = update(1, axes @ np.diag([2, 0.03]) @ axes.T, eigenvalue_floor=0.1)
    naive.assert_close(covariance, axes @ np.diag([2, 0.1]) @ axes.T, 1e-13)


def test_one_cycle_of_the_textbook_example():
    """From chapter 11 of Deisenroth, Faisal and Ong, Mathematics for Machine Learning."""
    X = np.array([[-3], [-2.5], [-1], [0], [2], [4], [5]])
    old = Mixture([1 / 3] * 3, [[-4], [0], [8]], [1, 0.2, 3], "spherical")
    statistics = old.statistics(X)
    new = maximize(statistics, "spherical")
    stages = [
        old,
        Mixture(old.weights, new.means, old.covariances, "spherical"),
        Mixture(old.weights, new.means, new.covariances, "spherical"),
        new,
    ]
    for found, wanted in [
        (statistics.counts, [2.057228, 2.009008, 2.933763]),
        (new.weights, [0.293890, 0.287001, 0.419109]),
        (new.means[:, 0], [-2.701230, -0.403411, 3.704287]),
        (new.covariances, [0.144000, 0.438492, 1.526594]),
        ([-m.log_prob(X).sum() for m in stages], [28.325536, 16.004150, 14.547617, 14.410485]),
    ]:
        np.testing.assert_allclose(found, wanted, rtol=0, atol=5e-7)


def test_total_scatter_is_within_plus_between():
    X, _, labels = naive.problem(200, 3, 4, gap=9)
    statistics = Statistics.from_labels(X, labels)
    within = sum(50 * np.cov(X[labels == k].T, bias=True) for k in range(4))
    naive.assert_close(statistics.within, within)
    naive.assert_close(statistics.within + statistics.between, 200 * np.cov(X.T, bias=True))
    naive.assert_close(maximize(statistics, "tied").covariances, within / 200)


@every_form
def test_the_lower_bound_is_the_penalised_objective(form):
    X, model, _ = naive.problem(100, 3, 4, form)
    fitted = GaussianMixture(**model.as_start(form), penalty=0.7, tol=0, max_iter=1).fit(X)
    traces = np.trace(np.linalg.inv(model.matrices), axis1=1, axis2=2).sum()
    naive.assert_close(fitted.lower_bound_, (naive.e_step(X, model)[0].sum() - 0.35 * traces) / 100)


def _prone_to_collapse(seed):
    rng = np.random.default_rng(seed)
    X = naive.problem(40, rng.integers(1, 6), 3, gap=6, seed=seed)[0].round()
    X[:, -1] = X[:, 0]
    return X


@given(
    seeds,
    st.sampled_from([*naive.FORMS, "fixed_shape"]),
    st.sets(st.sampled_from(["eigenvalue_floor", "penalty", "min_scale"]), min_size=1),
    st.booleans(),
)
def test_the_objective_never_falls_and_the_constraints_hold(seed, family, guards, accelerate):
    X, options = _prone_to_collapse(seed), dict.fromkeys(guards, 0.2)
    if "min_scale" in guards or family == "fixed_shape":
        family, options["covariance_shape"] = "fixed_shape", np.eye(X.shape[1]) + 0.5
    options |= {"init_params": "random", "tol": 0, "max_iter": 30, "accelerate": accelerate}
    model = GaussianMixture(
        5, covariance_type=family, on_empty="keep", random_state=seed, **options
    )
    assert np.diff(model.fit(X).lower_bounds_).min() > -1e-12
    assert model.weights_.min() >= 0
    assert model.weights_.sum() == pytest.approx(1, abs=1e-14)
    matrices = model.mixture_.covariance_matrices
    if "eigenvalue_floor" in guards:
        assert np.linalg.eigvalsh(matrices).min() > 0.2 - 1e-12
    if "min_scale" in guards:
        assert (matrices[:, 0, 0] / 1.5).min() > 0.2 - 1e-12


@given(seeds, forms, st.sampled_from(["dirichlet_process", "dirichlet_distribution"]))
def test_the_evidence_bound_never_falls(seed, form, kind):
    X = naive.problem(80, 2, 3, gap=6, seed=seed)[0]
    options = {"init_params": "random", "tol": 0, "max_iter": 20, "reg_covar": 0}
    model = BayesianGaussianMixture(
        4, covariance_type=form, weight_concentration_prior_type=kind, random_state=seed, **options
    )
    assert np.diff(model.fit(X).lower_bounds_).min() > -1e-9


@every_form
@pytest.mark.parametrize("d", [2, 13])
def test_a_shift_of_1e9_changes_only_the_means(form, d):
    X, model, _ = naive.problem(500, d, 3, form, gap=5)
    X = (X + 1e9) - 1e9  # the same rows in both places
    near, far = (
        GaussianMixture(
            **model._replace(means=model.means + shift).as_start(form), tol=0, max_iter=5
        ).fit(X + shift)
        for shift in (0, 1e9)
    )
    # Means near 1e9 are themselves rounded to 1e-7.
    naive.assert_close(far.means_ - 1e9, near.means_, 1e-6)
    naive.assert_close(far.covariances_, near.covariances_, 1e-6)
    naive.assert_close(far.weights_, near.weights_, 1e-6)


@every_form
def test_a_start_far_from_narrow_rows_costs_no_digits(form):
    X, model, _ = naive.problem(500, 3, 1, form)
    start = model._replace(means=model.means + 1e7)
    fitted = GaussianMixture(**start.as_start(form), tol=0, max_iter=1, reg_covar=0).fit(X)
    naive.assert_fitted(fitted, naive.em(X, model, form, 1))


@given(seeds, forms, st.integers(1, 199), st.sampled_from([2, 1e3]))
def test_statistics_of_two_parts_add_up(seed, form, cut, gap):
    X, model, _ = naive.problem(200, 3, 4, form, gap, seed)
    mixture = Mixture(model.weights, model.means, model.covariances(form), form)
    whole, *parts = (mixture.statistics(rows, r_log_r=True) for rows in (X, X[:cut], X[cut:]))
    for name in "counts", "means", "scatter", "log_likelihood", "r_log_r":
        naive.assert_close(getattr(sum(parts), name), getattr(whole, name))


def test_statistics_of_different_kinds_do_not_add():
    full = Statistics([1], [[0, 0]], [np.eye(2)])
    diagonal = Statistics([1], [[0, 0]], [[1, 1]], "diagonal")
    with pytest.raises(ValueError, match="Cannot add"):
        full + diagonal
    with pytest.raises(ValueError, match="needs full scatter"):
        maximize(diagonal, "full")


@every_form
@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_weights_equal_repeated_rows(estimator, form):
    X, _, labels = naive.problem(200, 3, 3, gap=5)
    repeats = np.random.default_rng(0).integers(0, 4, 200)
    long = np.repeat(X, repeats, axis=0)
    options = {"covariance_type": form, "tol": 0, "max_iter": 8}
    if estimator is BayesianGaussianMixture:
        options["covariance_prior"] = None
    weighted = estimator(3, init_params=labels, **options).fit(X, sample_weight=repeats)
    repeated = estimator(3, init_params=np.repeat(labels, repeats), **options).fit(long)
    for name in "weights_", "means_", "covariances_", "lower_bounds_", "eigenvalue_floor_":
        naive.assert_close(getattr(weighted, name), getattr(repeated, name))
    for name in ["score", "bic", "aic", "icl"] if estimator is GaussianMixture else ["score"]:
        naive.assert_close(
            getattr(weighted, name)(X, sample_weight=repeats), getattr(weighted, name)(long)
        )


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_the_weights_does_not_matter(unit):
    X, model, _ = naive.problem(200, 3, 3)
    weights = np.linspace(1, 2, 200)
    fitted = GaussianMixture(**model.as_start("full"), tol=0, max_iter=3)
    naive.assert_fitted(
        fitted.fit(X, sample_weight=weights * unit), naive.em(X, model, "full", 3, weights)
    )


def test_mistaken_statistics_are_refused():
    with pytest.raises(ValueError, match="symmetric"):
        Statistics([2], [[0, 0]], [[[2, 1], [0, 2]]])
    with pytest.raises(ValueError, match="n_components"):
        Statistics.from_labels(np.eye(2), [0, 1], n_components=0)
    with pytest.raises(TypeError, match="must be Statistics"):
        maximize(np.eye(2))
    with pytest.raises(TypeError, match="mixture_"):
        maximize(Statistics([2], [[0, 0]], [np.eye(2)]), previous=GaussianMixture())


def test_statistics_of_no_rows_have_no_scatter_between():
    assert not Statistics([0, 0], np.eye(2), np.zeros((2, 2, 2))).between.any()
