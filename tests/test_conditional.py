"""`ConditionalMixture`, as its users meet it."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmix import ConditionalMixture, Mixture
from fastmix.fitting.conditional import pairs


def four_clusters(n, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([-1, 1], (n, 2)) * [6, 1.5] + 0.5 * rng.normal(size=(n, 2))
    return rows[:, :1], rows[:, 1]


def kinked(n, seed=0):
    """Two outputs, whose slopes and noise change with the sign of the first of three inputs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    noise = rng.normal(size=(n, 2)) @ [[0.3, 0.1], [0, 0.2]] * (1 + (X[:, :1] > 0))
    return X, np.c_[2 * np.abs(X[:, 0]) + X[:, 1], np.sign(X[:, 0]) * X[:, 2]] + noise


def quick(**options):
    return ConditionalMixture(**{"n_components": 2, "n_init": 2, "random_state": 0} | options)


@pytest.fixture(scope="module")
def fitted():
    X, Y = kinked(400)
    X, Y = X * [1, 10, 0.1] + 5, Y * [3, 0.5] - 2
    return quick().fit(X, Y), X[:40], Y[:40]


def by_hand(model, X):
    """The gates' shares (n, K) and the experts' means (n, K, k), from the attributes."""
    gaps = X[:, None] - model.gate_means_
    rho = np.einsum("nmi,mij,nmj->nm", gaps, np.linalg.inv(model.gate_covariances_), gaps)
    means = model.expert_intercepts_ + np.einsum("mkd,nd->nmk", model.expert_coefs_, X)
    return softmax(model.gate_log_amplitudes_ - rho / 2, axis=1), means


def cdf_by_hand(model, X, Y):
    shares, means = by_hand(model, X)
    widths = np.sqrt(model.expert_covariances_.diagonal(0, 1, 2))
    return np.einsum("nm,nmk->nk", shares, stats.norm.cdf(Y[:, None], means, widths))


@parametrize_with_checks([ConditionalMixture(), quick(objective="joint"), quick(tol=1e-2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_predictions_follow_from_the_attributes(fitted):
    model, X, Y = fitted
    shares, means = by_hand(model, X)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, np.einsum("nm,nmk->nk", shares, means))
    assert_allclose(mean, model.predict(X), rtol=1e-12)
    squares = means**2 + model.expert_covariances_.diagonal(0, 1, 2)
    assert_allclose(std**2, np.einsum("nm,nmk->nk", shares, squares) - mean**2)
    densities = [
        stats.multivariate_normal(cov=C).pdf(Y - means[:, m])
        for m, C in enumerate(model.expert_covariances_)
    ]
    assert_allclose(model.log_prob(X, Y), np.log((shares * np.transpose(densities)).sum(axis=1)))


def test_quantiles_invert_the_distribution_function(fitted):
    model, X, _ = fitted
    levels = [1e-12, 0.05, 0.5, 0.9]
    found = model.predict_quantiles(X, levels)
    assert found.shape == (40, 4, 2)
    for i, level in enumerate(levels):
        assert_allclose(cdf_by_hand(model, X, found[:, i]), level, rtol=1e-8)
    assert_array_equal(model.predict_quantiles(X, 0.5), found[:, 2])
    assert_array_equal(model.predict_quantiles(X, [0, 1])[0, :, 0], [-np.inf, np.inf])


def test_quantiles_cross_a_gap_between_modes():
    X, y = four_clusters(400, 0)
    model = quick().fit(X, y + 200 * np.sign(y))
    levels = np.linspace(0.01, 0.99, 15)
    found = model.predict_quantiles(X[:9], levels)
    assert found.shape == (9, 15)
    for i, level in enumerate(levels):
        assert_allclose(cdf_by_hand(model, X[:9], found[:, i, None]), level, rtol=1e-8)


def test_draws_have_the_predicted_distribution(fitted):
    model, X, _ = fitted
    rows = np.repeat(X, 100, axis=0)
    draws = model.sample(rows)
    for levels in cdf_by_hand(model, rows, draws).T:
        assert stats.kstest(levels, "uniform").pvalue > 1e-3
    assert_array_equal(draws, model.sample(rows))
    assert model.sample(X, 3, random_state=1).shape == (40, 3, 2)
    shares, means = by_hand(model, X)
    row = shares[:, 0].argmax()
    one = model.sample(np.repeat(X[[row]], 20_000, axis=0))
    assert_allclose(np.cov(one.T), model.expert_covariances_[0], rtol=0.1)
    assert_allclose(one.mean(axis=0), means[row, 0], atol=0.05)


def test_one_component_is_linear_regression():
    X, Y = kinked(200)
    model, line = ConditionalMixture(expert_penalty=0).fit(X, Y), LinearRegression().fit(X, Y)
    assert_allclose(model.expert_coefs_[0], line.coef_)
    assert_allclose(model.expert_intercepts_[0], line.intercept_)
    assert_allclose(model.expert_covariances_[0], np.cov((Y - line.predict(X)).T, ddof=0))
    assert model.lower_bound_ == pytest.approx(model.log_prob(X, Y).mean())


def test_the_joint_objective_is_em_conditioned():
    X, Y = kinked(400)
    model = quick(objective="joint", tol=1e-12).fit(X, Y)
    stock = GaussianMixture(2, reg_covar=0, tol=1e-12, n_init=3, random_state=0).fit(np.c_[X, Y])
    given = Mixture(stock.weights_, stock.means_, stock.covariances_).condition([0, 1, 2], X[0])
    assert model.lower_bound_ == pytest.approx(stock.lower_bound_)
    assert_allclose(model.log_prob(X[[0] * 5], Y[:5]), given.log_prob(Y[:5]), rtol=1e-4)


@pytest.mark.parametrize(("solver", "seed"), [("lbfgs", 0), ("lbfgs", 1), ("bound", 2)])
def test_four_clusters(solver, seed):
    train, test = four_clusters(400, seed), four_clusters(4000, 9)
    model = ConditionalMixture(2, solver=solver, random_state=seed).fit(*train)
    joint = ConditionalMixture(2, objective="joint", random_state=seed).fit(*train)
    assert model.log_prob(*test).mean() > -1.5
    assert joint.log_prob(*test).mean() == pytest.approx(-1.89, abs=0.03)


def test_abalone():
    frame = pytest.importorskip("sklego.datasets").load_abalone(as_frame=True)
    frame, rng = frame.sample(frac=1, random_state=0), np.random.default_rng(0)
    X, y = frame.drop(columns=["sex", "rings"]), frame.rings + rng.uniform(-0.5, 0.5, len(frame))
    train, test = (X[:3133], y[:3133]), (X[3133:], y[3133:])
    model = ConditionalMixture(2, random_state=0).fit(*train)
    joint = ConditionalMixture(2, objective="joint", random_state=0).fit(*train)
    assert model.log_prob(*test).mean() > joint.log_prob(*test).mean() + 0.1
    low, high = model.predict_quantiles(test[0], [0.05, 0.95]).T
    assert ((low < test[1]) & (test[1] < high)).mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["lbfgs", "bound"])
@pytest.mark.parametrize("far", [0, 1000])
def test_lower_bounds_never_fall(solver, far):
    X, Y = kinked(300)
    X[0, 0] += far
    model = quick(solver=solver, max_iter=40, n_init=1).fit(X, Y)
    assert np.isfinite(model.lower_bounds_).all() and np.diff(model.lower_bounds_).min() > -1e-12
    assert model.n_iter_ == len(model.lower_bounds_) > 1
    assert model.lower_bound_ <= model.log_prob(X, Y).mean()


@pytest.mark.parametrize("options", [{}, {"solver": "bound", "tol": 1e-3}, {"objective": "joint"}])
def test_integer_weights_equal_repeated_rows(options):
    (X, Y), counts = kinked(150), np.random.default_rng(0).integers(0, 4, 150)
    weighted = quick(**options).fit(X, Y, counts)
    repeated = quick(**options).fit(X.repeat(counts, axis=0)[::-1], Y.repeat(counts, axis=0)[::-1])
    assert_allclose(weighted.lower_bounds_, repeated.lower_bounds_, atol=1e-7)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-6)


def test_weights_that_sum_to_one_do_not_let_the_penalties_take_over():
    X, Y = kinked(200)
    weighted = quick().fit(X, Y, np.full(200, 1 / 200))
    assert weighted.lower_bound_ == pytest.approx(quick().fit(X, Y).lower_bound_, abs=1e-3)


def test_units_do_not_matter():
    (X, Y), scales = kinked(300), np.array([1e-9, 1e12, 1])
    plain = quick().fit(X, Y).log_prob(X, Y)
    X, Y = X * scales + [0, 0, 1e6], Y * [1e-5, 1e5]
    assert_allclose(quick().fit(X, Y).log_prob(X, Y), plain, atol=1e-3)


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        np.asfortranarray,
        lambda values: values.astype(np.float32),
        lambda values: values.astype(np.int16),
    ],
)
def test_containers_and_dtypes_do_not_matter(hold):
    X, Y = (np.round(100 * values) for values in kinked(100))
    expected = quick(tol=1e-2).fit(X, Y).predict(X)
    assert_allclose(quick(tol=1e-2).fit(hold(X), hold(Y)).predict(hold(X)), expected)


@pytest.mark.parametrize("options", [{}, {"expert_penalty": 0}, {"objective": "joint"}])
def test_collinear_and_constant_inputs_change_little(options):
    def padded(X):
        return np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(len(X), 0.1)]

    (X, Y), (X_test, Y_test) = kinked(400), kinked(400, 1)
    plain = quick(**options).fit(X, Y).log_prob(X_test, Y_test).mean()
    model = quick(**options).fit(padded(X), Y)
    assert model.log_prob(padded(X_test), Y_test).mean() == pytest.approx(plain, abs=0.03)
    unseen = padded(X_test) + [0, 0, 0, 0, 1]
    assert_allclose(model.predict(unseen), model.predict(padded(X_test)), atol=1e-3)


@pytest.mark.parametrize("column", [0, 3])
def test_a_wild_row_costs_one_component_and_no_more(column):
    table, test = np.hstack(kinked(300)), kinked(1000, 1)
    clean = quick().fit(table[:, :3], table[:, 3:]).log_prob(*test).mean()
    table[0, column] = 1e5
    model = quick(n_components=3, n_init=4).fit(table[:, :3], table[:, 3:])
    assert model.log_prob(*test).mean() > clean - 0.1


def test_constant_and_noiseless_outputs():
    X, _ = kinked(100)
    Y = np.c_[np.full(100, 7.0), X @ [1, 2, 3]]
    assert_allclose(quick().fit(X, Y).predict(X), Y, atol=1e-4)


def test_many_rows_are_fitted_in_blocks_without_a_copy(monkeypatch):
    X, Y = kinked(150_000)
    weights = np.repeat([0.0, 1.0], [20_000, 130_000])
    expected = quick(tol=1e-3).fit(X, Y, weights)
    monkeypatch.setattr(pairs, "_BATCH_ELEMENTS", 40_000)
    tracemalloc.start()
    model = quick(tol=1e-3).fit(X, Y, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_, abs=1e-6)
    score = np.average(model.log_prob(X, Y), weights=weights)
    assert model.lower_bound_ == pytest.approx(score, abs=5e-3)


def test_a_memory_map_is_an_array(fitted, tmp_path):
    model, X, _ = fitted
    np.save(tmp_path / "X.npy", X)
    assert_array_equal(model.predict(np.load(tmp_path / "X.npy", "r")), model.predict(X))


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = quick(max_iter=2, n_init=1).fit(*kinked(100))
    assert (model.converged_, model.n_iter_, caught[0].filename) == (False, 2, __file__)


def spoiled(values, bad):
    values = values.copy()
    values[3, 0] = bad
    return values


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, Y: (X, Y[1:]), "X has 40 rows"),
        (lambda X, Y: (X, Y[None]), "y must have shape"),
        (lambda X, Y: (spoiled(X, np.nan), Y), "X contains NaN"),
        (lambda X, Y: (X, spoiled(Y, np.nan)), "y contains NaN"),
        (lambda X, Y: (X, spoiled(Y, np.inf)), "y contains infinity"),
        (lambda X, Y: (X, np.ma.masked_greater(Y, 0)), "y contains NaN"),
        (lambda X, Y: (X, pd.DataFrame(spoiled(Y, np.nan), dtype="Float64")), "y contains NaN"),
        (lambda X, Y: (X, spoiled(Y, 1e200)), "too large"),
    ],
)
def test_bad_rows_name_their_cause_and_leave_the_model(fitted, spoil, message):
    model, X, Y = copy.deepcopy(fitted)
    for method in (model.fit, model.log_prob):
        with pytest.raises(ValueError, match=message):
            method(*spoil(X, Y))
    assert_array_equal(model.predict(X), fitted[0].predict(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, Y: m.fit(X, Y, np.ones(3)), "sample_weight has shape"),
        (lambda m, X, Y: m.fit(X, Y, np.zeros(40)), "all zero"),
        (lambda m, X, Y: m.set_params(n_components=41).fit(X, Y), "at least 41 rows"),
        (lambda m, X, Y: m.set_params(objective="joint", solver="bound").fit(X, Y), "with solver"),
        (lambda m, X, Y: m.log_prob(X, Y[:, 0]), "1 outputs, but the model has 2"),
        (lambda m, X, Y: m.predict_quantiles(X, [5, 95]), "from 0 to 1"),
        (lambda m, X, Y: m.fit(lambda: [X], Y), "does not take chunks"),
        (lambda m, X, Y: m.predict([X, X]), "does not take chunks"),
        (lambda m, X, Y: m.sample(X, 0), "n_samples"),
    ],
)
def test_bad_requests_name_their_cause(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(*copy.deepcopy(fitted))
