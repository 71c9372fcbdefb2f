"""How a fit behaves: empty components, errors, interruptions, progress, memory and sampling."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastmix import BayesianGaussianMixture, GaussianMixture, Mixture, Statistics, maximize
from fastmix.kernels import workspace

from . import naive, processes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_form = pytest.mark.parametrize("form", naive.FORMS)
both_classes = pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])


def with_a_stray(form, on_empty, **options):
    """A fit whose component 1 starts too far away to be given any row."""
    X, model, _ = naive.problem(300, 2, 3, form, gap=8)
    model.means[1] = 1e4
    start = model.as_start(form) | options
    return GaussianMixture(**start, on_empty=on_empty, tol=0, max_iter=6).fit(X), X, model


@pytest.mark.filterwarnings("error::RuntimeWarning")
@every_form
class TestOnEmpty:
    def survivors(self, X, model, form):
        return naive.em(X, naive.Model._make(part[[0, 2]] for part in model), form, 6)

    def test_keep(self, form):
        fitted, X, model = with_a_stray(form, "keep")
        assert fitted.empty_.tolist() == [False, True, False]
        assert fitted.weights_[1] == 0 == fitted.predict_proba(X)[:, 1].max()
        assert np.array_equal(fitted.means_[1], model.means[1])
        naive.assert_close(fitted.means_[[0, 2]], self.survivors(X, model, form).means)
        if form != "tied":
            naive.assert_close(fitted.covariances_[1], model.covariances(form)[1])

    def test_drop(self, form):
        fitted, X, model = with_a_stray(form, "drop")
        naive.assert_fitted(fitted, self.survivors(X, model, form))
        assert fitted.predict_proba(X).shape == (300, 2)
        assert len(fitted.empty_) == len(fitted.floored_) == 2
        assert set(fitted.sample(99)[1]) == {0, 1}
        assert fitted.bic(X) == pytest.approx(fitted.to_sklearn().bic(X))
        assert len(fitted.set_params(warm_start=True).fit(X).weights_) == 2

    def test_reseed(self, form):
        fitted, X, _ = with_a_stray(form, "reseed")
        assert fitted.empty_.tolist() == [False, True, False]
        assert fitted.weights_.min() > 0.05
        assert fitted.score(X) > with_a_stray(form, "keep")[0].score(X)
        assert np.diff(fitted.lower_bounds_[1:]).min() > 0

    def test_raise(self, form):
        with pytest.raises(ValueError, match=r"Components \[1\] are empty"):
            with_a_stray(form, "raise")


def test_a_dropped_component_takes_its_shape_with_it():
    shapes = np.array([np.diag([1.0, k]) for k in (1, 2, 3)])
    options = {"covariance_type": "fixed_shape", "covariance_shape": shapes}
    fitted, X, _ = with_a_stray("full", "drop", **options)
    naive.assert_close(fitted.covariances_ / fitted.covariances_[:, :1, :1], shapes[[0, 2]])


@pytest.mark.parametrize("on_empty", ["reseed", "keep", "drop"])
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_more_components_than_distinct_rows(on_empty):
    X = np.repeat([[0.0, 0], [1, 5]], 20, axis=0)
    model = GaussianMixture(4, on_empty=on_empty, init_params="kmeans", random_state=0).fit(X)
    assert model.converged_
    assert model.floored_[model.weights_ > 0].all()
    assert model.predict(X)[0] != model.predict(X)[-1]


def _spoilt(X, value):
    X = X.copy()
    X[77, 2] = value
    return X


@both_classes
@pytest.mark.parametrize(
    "spoil, weights, message",
    [
        (lambda X: _spoilt(X, np.nan), None, "NaN, in row 77, column 2"),
        (lambda X: _spoilt(X, -np.inf), None, "infinity, in row 77, column 2"),
        (lambda X: _spoilt(X, 1e200), None, "too large"),
        (lambda X: X[:2], None, "n_samples >= n_components"),
        (lambda X: X[:0], None, "0 sample"),
        (lambda X: X[:, :0], None, "0 feature"),
        (lambda X: X[:, 0], None, "2D array"),
        (lambda X: X + 1j, None, "Complex"),
        (lambda X: X.astype(int).astype("M8[s]"), None, "Convert times"),
        (np.asarray, np.arange(150) - 1, "sample_weight has negative"),
        (np.asarray, np.zeros(150), "sample_weight is all zero"),
        (np.asarray, np.full(150, np.nan), "sample_weight contains NaN"),
        (np.asarray, np.full(150, 1e308), "sample_weight overflows"),
        (np.asarray, np.ones(149), "sample_weight has shape"),
        (np.asarray, np.arange(150) < 2, "n_samples >= n_components"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_bad_input_is_named_and_leaves_the_model(estimator, spoil, weights, message, iris):
    model = estimator(3, init_params="k-means++", max_iter=2).fit(iris[:, :3])
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(spoil(iris), sample_weight=weights)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@every_form
@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples", "score", "bic"])
def test_bad_rows_are_not_scored(form, method):
    X, model, _ = naive.problem(200, 17, 3, form)
    fitted = GaussianMixture(**model.as_start(form), max_iter=0)
    with pytest.raises(NotFittedError):
        getattr(fitted, method)(X)
    score = getattr(fitted.fit(X), method)
    good = score(X)
    for column in 0, 16:
        for value, message in (np.nan, "allow_missing"), (np.inf, "infinity"), (1e200, "too large"):
            bad = X.copy()
            bad[199, column] = value
            with pytest.raises(ValueError, match=message):
                score(bad)
    with pytest.raises(ValueError, match="X has 3 features"):
        score(X[:, :3])
    assert np.array_equal(score(X), good)


def test_a_failed_pass_leaves_nothing_behind():
    X, model, _ = naive.problem(200, 13, 3)
    mixture = Mixture(*model)
    good = mixture.statistics(X).scatter
    with pytest.raises(ValueError, match="NaN"):
        mixture.statistics(_spoilt(X, np.nan))
    assert np.array_equal(mixture.statistics(X).scatter, good)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"covariance_type": "fixed_shape"}, "needs a covariance_shape"),
        ({"covariance_type": "fixed_shape", "covariance_shape": np.ones((4, 4))}, "definite"),
        ({"covariance_type": "fixed_shape", "covariance_shape": np.tri(4)}, "symmetric"),
        ({"covariance_type": "fixed_shape", "covariance_shape": np.eye(3)}, "must have the shape"),
        ({"covariance_shape": np.eye(4)}, "does not take"),
        ({"min_scale": 0.0}, "does not take"),
        ({"eigenvalue_floor": [1, 2]}, "eigenvalue_floor must be"),
        ({"eigenvalue_floor": [1, 0, 1, 1]}, "every column or in none"),
        ({"eigenvalue_floor": [1, 2, 3, 4], "covariance_type": "spherical"}, "one number"),
        ({"penalty": -1}, "penalty"),
        ({"init_params": [0, 1]}, "init_params has shape"),
        ({"means_init": np.zeros((2, 3))}, "shape of"),
        ({"weights_init": [0.5, 0.6]}, "normalized"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options_are_named(options, message, iris):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2, **options).fit(iris)


def test_without_a_safeguard_a_singular_fit_raises(iris):
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        GaussianMixture(reg_covar=0).fit(iris * [1, 1, 1, 0])


def test_maximize_needs_previous_to_keep():
    statistics = Statistics.from_labels([[0.0], [1.0]], [0, 0], n_components=2)
    with pytest.raises(ValueError, match="need the previous"):
        maximize(statistics, on_empty="keep")


@pytest.mark.skipif(sys.platform == "win32", reason="no sysconf")
def test_a_model_too_large_for_memory():
    with pytest.raises(MemoryError, match="too large.*covariance_type='diag'"):
        GaussianMixture(2).fit(np.broadcast_to(0.0, (10, 3_000_000)))


def test_stopping_at_max_iter_warns(iris):
    with pytest.warns(ConvergenceWarning):
        model = GaussianMixture(3, tol=0, max_iter=2, init_params="random").fit(iris)
    assert (model.converged_, model.n_iter_) == (False, 2)


def test_restarts_keep_the_best(iris):
    options = {"init_params": "random", "tol": 1e-3, "random_state": np.random.RandomState(0)}
    each = [GaussianMixture(4, **options).fit(iris).lower_bound_ for _ in range(5)]
    best = GaussianMixture(4, **options | {"random_state": 0}, n_init=5).fit(iris)
    assert best.lower_bound_ == max(each) > min(each)


def test_warm_starts_carry_on():
    X, model, _ = naive.problem(200, 3, 3)
    fitted = GaussianMixture(**model.as_start("full"), tol=0, max_iter=2, warm_start=True)
    naive.assert_fitted(fitted.fit(X).fit(X).fit(X), naive.em(X, model, "full", 6))
    with pytest.raises(ValueError, match="warm_start"):
        fitted.fit(X[:, :2])


@both_classes
def test_verbose_shows_a_bar(estimator, iris, capsys):
    options = {"tol": 0, "max_iter": 7, "n_init": 2, "init_params": "random"}
    estimator(2, **options).fit(iris)
    assert capsys.readouterr() == ("", "")
    estimator(2, **options, verbose=1).fit(iris)
    shown = capsys.readouterr().err
    assert "start 2 of 2" in shown and "7/7" in shown and "lower bound" in shown


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_pass_that_would_take_hours():
    code = """
import numpy as np, fastmix
means = np.random.default_rng(0).normal(size=(200, 13)) / 9
mixture = fastmix.Mixture(np.full(200, 0.005), means, [np.eye(13)] * 200)
before = mixture.statistics(np.zeros((9000, 13))).counts
try:
    print("ready", flush=True)
    mixture.statistics(np.broadcast_to(0.0, (10**10, 13)))
except KeyboardInterrupt:
    print("interrupted", (mixture.statistics(np.zeros((9000, 13))).counts == before).all())
"""
    process = processes.start("-c", code)
    assert process.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    assert processes.finish(process) == "interrupted True\n"


def test_an_interrupted_fit_leaves_the_model(iris):
    class Interrupting(np.random.RandomState):
        def uniform(self, **_):
            raise KeyboardInterrupt

    model = GaussianMixture(2, init_params="random").fit(iris)
    scores = model.score_samples(iris)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(random_state=Interrupting()).fit(iris[:, :2])
    assert np.array_equal(model.score_samples(iris), scores)


def _peak_bytes(action):
    workspace._idle.clear()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype, order", [("f8", "C"), ("f4", "F"), ("u1", "C")])
def test_memory_is_flat_and_rows_are_not_copied(dtype, order):
    X, model, _ = naive.problem(2000, 6, 24)
    model = naive.Model(model.weights, model.means * 20, model.matrices * 400)
    X = np.array(np.tile(abs(X) * 20, (1000, 1)).astype(dtype), order=order)
    estimator = GaussianMixture(**model.as_start("full"), tol=0, max_iter=1)
    estimator.fit(X[:20_000]).score(X[:20_000])  # compiling takes memory of its own
    assert _peak_bytes(lambda: estimator.fit(X).score(X)) < 8e6 < X.nbytes


@every_form
def test_samples_follow_the_model(form):
    X, model, _ = naive.problem(10, 3, 2, form)
    estimator = GaussianMixture(**model.as_start(form), max_iter=0, random_state=0).fit(X)
    rows, labels = estimator.sample(100_000)
    assert np.array_equal(estimator.sample(100_000)[0], rows)
    assert (np.diff(labels) >= 0).all()
    found = naive.m_step(naive.moments(rows, np.eye(2)[labels]), "full")
    for mine, wanted in zip(found, model):
        naive.assert_close(mine, wanted, 0.02)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@every_form
@pytest.mark.parametrize(
    "name, factor", [("weights_", 0), ("weights_", [-1, 1]), ("precisions_cholesky_", 0)]
)
def test_an_impossible_attribute_is_named(form, name, factor):
    X = naive.problem(100, 2, 2, form)[0]
    model = GaussianMixture(2, covariance_type=form, random_state=0).fit(X)
    setattr(model, name, getattr(model, name) * factor)
    with pytest.raises(ValueError, match=name):
        model.score(X)


def test_to_sklearn_can_be_fitted_again_after_a_drop():
    fitted, X, _ = with_a_stray("full", "drop")
    assert len(fitted.to_sklearn().fit(X).weights_) == 2


def test_a_warm_start_refuses_another_number_of_components():
    X = naive.problem(300, 2, 2)[0]
    model = GaussianMixture(2, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="n_components is 3, but warm_start"):
        model.set_params(n_components=3).fit(X)
