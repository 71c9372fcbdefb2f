"""`fastmix.compat` gives scikit-learn's models, without its faults."""

import inspect

import numpy as np
import pytest
import sklearn
import sklearn.mixture
from sklearn.exceptions import NotFittedError
from sklearn.utils.fixes import parse_version

import fastmix
from fastmix import compat
from fastmix.model.families import FAMILIES

from . import naive, processes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_form = pytest.mark.parametrize("form", naive.FORMS)
both_classes = pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
SCORES = ["predict", "predict_proba", "score_samples", "score"]


def pair(name, **options):
    return getattr(compat, name)(**options), getattr(sklearn.mixture, name)(**options)


def assert_same_model(ours, theirs, X, tolerance=1e-8):
    for name in (name for name in vars(theirs) if name.endswith("_")):
        mine, wanted = np.asarray(getattr(ours, name)), np.asarray(getattr(theirs, name))
        if name.startswith("lower_bound"):  # an array of one element, if Bayesian and tied
            mine, wanted = mine.ravel(), wanted.ravel()
        if name == "lower_bounds_" and theirs.init_params in ("k-means++", "random_from_data"):
            mine, wanted = mine[1:], wanted[1:]  # scikit-learn's first weights sum to K / n
        naive.assert_close(mine, wanted, tolerance)
    for method in SCORES:
        naive.assert_close(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance)


@pytest.mark.parametrize("under_test", ["compat", "patch"])
def test_scikit_learns_own_tests(under_test, tmp_path):
    never_fit = "suffstat compute_log_det log_probabilities log_dirichlet_norm log_wishart_norm"
    never_fit += " array_api all_init_does_not_estimate"
    if parse_version(sklearn.__version__) < parse_version("1.7"):  # which words an error otherwise
        never_fit += " regularisation"
    chosen = " and ".join(f"not {name}" for name in never_fit.split())
    plugins = "-p", "tests.patch_plugin", "-p", "no:cacheprovider"
    output = processes.run(
        *(
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            *plugins,
            "--pyargs",
            "sklearn.mixture",
            "-k",
            chosen,
        ),
        cwd=tmp_path,
        UNDER_TEST=under_test,
        SKLEARN_RUN_FLOAT32_TESTS="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert " passed" in output


@both_classes
def test_defaults_are_scikit_learns(name):
    ours, theirs = pair(name)
    assert theirs.get_params().items() <= ours.get_params().items()
    assert repr(ours) == f"{name}()"
    assert inspect.signature(type(ours)).parameters["tol"].default == theirs.tol


@every_form
@pytest.mark.parametrize("d", [1, 3, 9])
def test_plain_em_matches_step_for_step(form, d):
    X, model, _ = naive.problem(400, d, 4, form)
    for n_steps in (1, 2, 9):
        options = model.as_start(form) | {"tol": 0, "max_iter": n_steps, "reg_covar": 0}
        theirs = sklearn.mixture.GaussianMixture(**options).fit(X)
        assert_same_model(fastmix.GaussianMixture(**options).fit(X), theirs, X, 1e-10)


@both_classes
@every_form
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_same_seed_same_model(name, form, start):
    X, _, _ = naive.problem(300, 3, 3, gap=5)
    options = {"covariance_type": form, "init_params": start, "n_init": 2, "max_iter": 25}
    ours, theirs = pair(name, n_components=3, random_state=1, **options)
    assert np.array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_same_model(ours, theirs, X)
    for mine, wanted in zip(ours.sample(50), theirs.sample(50)):
        naive.assert_close(mine, wanted, 1e-7)


@every_form
@pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
def test_bayesian_priors(form, kind):
    X, model, _ = naive.problem(300, 2, 3, form, gap=5)
    ours, theirs = pair(
        "BayesianGaussianMixture",
        n_components=6,
        covariance_type=form,
        weight_concentration_prior_type=kind,
        weight_concentration_prior=0.01,
        mean_prior=[1.0, 2.0],
        mean_precision_prior=0.3,
        degrees_of_freedom_prior=4.5,
        covariance_prior=model.matrices[0] if form == "tied" else model.covariances(form)[0],
        random_state=0,
    )
    assert_same_model(ours.fit(X), theirs.fit(X), X)


@pytest.mark.parametrize("given", ["weights_init", "means_init", "precisions_init"])
@pytest.mark.parametrize("start", ["kmeans", "random_from_data"])
def test_partly_given_start(given, start):
    X, model, _ = naive.problem(300, 3, 3, gap=5)
    options = {given: model.as_start("full")[given], "init_params": start}
    ours, theirs = pair("GaussianMixture", n_components=3, random_state=0, **options)
    assert_same_model(ours.fit(X), theirs.fit(X), X)
    assert ours.bic(X) == pytest.approx(theirs.bic(X), rel=1e-10)
    assert ours.aic(X) == pytest.approx(theirs.aic(X), rel=1e-10)


@both_classes
def test_warm_start_and_the_stream_of_random_numbers(name, iris):
    ours, theirs = pair(name, n_components=3, warm_start=True, max_iter=4)
    ours.random_state, theirs.random_state = np.random.RandomState(0), np.random.RandomState(0)
    for _ in range(6):
        assert_same_model(ours.fit(iris), theirs.fit(iris), iris)
    assert ours.random_state.rand() == theirs.random_state.rand()


@both_classes
def test_verbose_prints_the_same_lines(name, iris, capsys):
    printed = []
    for model in pair(name, n_components=3, random_state=0, verbose=1, verbose_interval=2):
        model.fit(iris)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""


@every_form
@pytest.mark.parametrize("dtype, kept", [("f4", "f4"), ("f2", "f8"), ("i8", "f8")])
def test_only_float32_is_kept(form, dtype, kept, iris):
    X = (iris * 10).astype(dtype)
    model = compat.GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
    results = model.weights_, model.means_, model.precisions_, model.predict_proba(X)
    assert {result.dtype for result in results} == {np.dtype(kept)}


@pytest.mark.skipif(
    parse_version(sklearn.__version__) < parse_version("1.8"), reason="needs Array API mixtures"
)
def test_array_api_input_goes_to_scikit_learns_loop():
    pytest.importorskip("array_api_strict")
    code = """
import array_api_strict as xp, numpy as np, sklearn, fastmix
X = np.random.default_rng(0).normal(size=(50, 2))
model = fastmix.compat.GaussianMixture(2, init_params="random", random_state=0)
plain = model.fit(X).score(X)
with sklearn.config_context(array_api_dispatch=True):
    assert model.fit(X).score(X) == plain
    assert np.isclose(model.fit(xp.asarray(X)).score(xp.asarray(X)), plain)
    assert np.isfinite(model.bic(xp.asarray(X)))
    assert model.sample(3)[0].__array_namespace__() is xp
"""
    processes.run("-c", code, SCIPY_ARRAY_API="1")


class TestFaultsNotReproduced:
    @both_classes
    @every_form
    def test_moments_do_not_cancel(self, name, form):
        X = naive.problem(300, 2, 2, gap=9)[0].astype(np.float32).astype(float)
        model = getattr(compat, name)(2, covariance_type=form, random_state=0)
        near = model.fit(X).covariances_
        naive.assert_close(model.fit(X + 1e8).covariances_, near, 1e-6)

    @every_form
    def test_integers_are_scored_as_numbers(self, form, iris):
        X = (iris * 30).astype(np.uint8)
        model = compat.GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
        assert np.array_equal(model.score_samples(X), model.score_samples(X.astype(float)))

    def test_an_empty_component_stays_where_it_was(self, iris):
        model = compat.GaussianMixture(2, means_init=[iris[0], [1e3] * 4]).fit(iris)
        assert model.means_[1].tolist() == [1e3] * 4
        assert model.weights_[0] == 1 and 0 < model.weights_[1] < 1e-16  # tools divide by it

    @both_classes
    def test_collinear_float32_columns(self, name):
        X = (np.random.default_rng(0).normal(size=(500, 1)) * [1e3, 2e3, -3e3]).astype("f4")
        assert np.isfinite(getattr(compat, name)(2, random_state=0).fit(X).score(X))

    def test_sample_takes_float32_weights(self, iris):
        model = compat.GaussianMixture(3, random_state=0).fit(iris.astype("f4"))
        model.weights_ = np.array([0.6, 0.4000001, 0], "f4")
        assert set(model.sample(100)[1]) == {0, 1}

    @every_form
    def test_no_iterations_from_a_given_start(self, form):
        X, model, _ = naive.problem(50, 3, 2, form)
        naive.assert_fitted(
            compat.GaussianMixture(**model.as_start(form), max_iter=0).fit(X), model
        )


class TestAssignedAttributes:
    @both_classes
    @every_form
    def test_predictions_follow_them(self, name, form, iris):
        ours, theirs = pair(name, n_components=3, covariance_type=form, random_state=0)
        for model in ours, theirs:
            model.fit(iris).score(iris)
            model.means_[0] += 0.5
            model.precisions_cholesky_ *= 0.9
            model.weights_ = model.weights_[::-1]
        assert_same_model(ours, theirs, iris)

    @pytest.mark.parametrize("flip", [np.asarray, lambda lower: lower.transpose(0, 2, 1)])
    def test_on_a_model_that_was_never_fitted(self, flip):
        X, model, _ = naive.problem(50, 3, 2)
        ours, theirs = pair("GaussianMixture", n_components=2, random_state=0)
        for each in ours, theirs:
            each.weights_, each.means_, each.covariances_ = model
            each.precisions_cholesky_ = flip(np.linalg.cholesky(np.linalg.inv(model.matrices)))
        assert_same_model(ours, theirs, X)
        naive.assert_close(ours.sample(9)[0], theirs.sample(9)[0])

    def test_covariances_alone_are_enough(self):
        X, model, _ = naive.problem(50, 3, 2)
        ours = compat.GaussianMixture(2)
        ours.weights_, ours.means_, ours.covariances_ = model
        naive.assert_close(ours.score_samples(X), naive.e_step(X, model)[0])

    @pytest.mark.parametrize("name", ["weights_", "means_", "precisions_cholesky_"])
    def test_bad_ones_are_named(self, name, iris):
        model = compat.GaussianMixture(3, random_state=0).fit(iris)
        good = getattr(model, name)
        for bad in good[:2], good * np.nan:
            setattr(model, name, bad)
            with pytest.raises(ValueError, match=name):
                model.predict(iris)


def _with_equal_weights(base):
    class EqualWeights(base):
        def _m_step(self, *arguments, **options):
            super()._m_step(*arguments, **options)
            self.weights_ = np.full(self.n_components, 1 / self.n_components)

    return EqualWeights


class TestSubclasses:
    def test_overridden_steps_are_run(self, iris):
        bases = compat.GaussianMixture, sklearn.mixture.GaussianMixture
        ours, theirs = (_with_equal_weights(base)(3, random_state=0).fit(iris) for base in bases)
        assert ours.weights_.tolist() == [1 / 3] * 3
        assert_same_model(ours, theirs, iris)
        assert ours.bic(iris) == pytest.approx(theirs.bic(iris))

    def test_auto_settings_survive_the_stock_loop(self, iris):
        model = _with_equal_weights(fastmix.GaussianMixture)(3, random_state=0).fit(iris)
        assert model.weights_.tolist() == [1 / 3] * 3
        assert (model.tol, model.reg_covar) == ("auto", None)

    def test_one_that_sets_only_scikit_learns_parameters(self, iris):
        class ByHand(compat.GaussianMixture):
            def __init__(self):
                vars(self).update(sklearn.mixture.GaussianMixture().get_params())

        assert ByHand().fit(iris).score(iris) == compat.GaussianMixture().fit(iris).score(iris)

    def test_overridden_densities_are_scored_with(self, iris):
        class Shifted(compat.GaussianMixture):
            def _estimate_log_prob(self, *arguments, **options):
                return super()._estimate_log_prob(*arguments, **options) + 1

        plain = compat.GaussianMixture().fit(iris).score(iris)
        assert Shifted().fit(iris).score(iris) == pytest.approx(plain + 1)

    def test_score_follows_an_overridden_score_samples(self, iris):
        class Constant(compat.GaussianMixture):
            def score_samples(self, X):
                return np.full(len(X), 7.0)

        assert Constant().fit(iris).score(iris) == 7

    @pytest.mark.parametrize(
        "option",
        [
            {"penalty": 1.0},
            {"eigenvalue_floor": 0.1},
            {"allow_missing": True},
            {"accelerate": True},
            {"on_empty": "drop"},
            {"covariance_type": "fixed_shape"},
            {"init_params": [0, 1] * 75},
        ],
        ids=lambda option: next(iter(option)),
    )
    def test_what_the_stock_loop_would_ignore_is_refused(self, option, iris):
        with pytest.raises(ValueError, match=f"{next(iter(option))} cannot be used"):
            _with_equal_weights(compat.GaussianMixture)(2, **option).fit(iris)

    def test_weights_are_refused_by_the_stock_loop(self, iris):
        with pytest.raises(ValueError, match="sample_weight cannot be used"):
            _with_equal_weights(compat.GaussianMixture)().fit(iris, sample_weight=np.ones(150))


class TestToSklearn:
    @both_classes
    @every_form
    def test_it_is_the_exact_type_and_scores_alike(self, name, form, iris):
        ours = getattr(fastmix, name)(3, covariance_type=form, random_state=0).fit(iris)
        theirs = ours.to_sklearn()
        assert type(theirs) is getattr(sklearn.mixture, name)
        like_theirs = getattr(compat, name)(covariance_type=form)  # the Bayesian scores differ
        vars(like_theirs).update({key: v for key, v in vars(ours).items() if key.endswith("_")})
        assert_same_model(ours if name == "GaussianMixture" else like_theirs, theirs, iris)
        naive.assert_close(ours.predict_proba(iris), theirs.predict_proba(iris))
        assert not np.shares_memory(ours.means_, theirs.means_)
        assert theirs.fit(iris).n_iter_ > 0

    @pytest.mark.parametrize("family", FAMILIES)
    def test_every_family_is_expressed(self, family, iris):
        options = {"covariance_shape": np.eye(4)} if family == "fixed_shape" else {}
        options |= {"n_factors": 2} if family == "low_rank" else {}
        options |= {"init_params": "kmeans", "max_iter": 2, "random_state": 0}
        ours = fastmix.GaussianMixture(3, covariance_type=family, **options).fit(iris)
        theirs = ours.to_sklearn()
        naive.assert_close(theirs.score_samples(iris), ours.score_samples(iris))
        assert theirs.sample(5)[0].shape == (5, 4) and theirs.fit(iris).n_iter_ > 0

    def test_it_refuses_missing_values(self, iris):
        with pytest.raises(ValueError, match="allow_missing"):
            fastmix.GaussianMixture(allow_missing=True).fit(iris).to_sklearn()

    def test_it_needs_a_fit(self):
        with pytest.raises(NotFittedError):
            fastmix.GaussianMixture().to_sklearn()


def test_the_criteria_follow_a_subclass_s_scores():
    class Shifted(compat.GaussianMixture):
        def score_samples(self, X):
            return super().score_samples(X) + 1

    X = naive.problem(100, 2, 2, "full")[0]
    shifted, plain = Shifted().fit(X), compat.GaussianMixture().fit(X)
    assert shifted.bic(X) == pytest.approx(plain.bic(X) - 200)
    assert shifted.score(X, sample_weight=2) == pytest.approx(plain.score(X) + 1)
    with pytest.raises(ValueError, match="negative"):
        shifted.score(X, sample_weight=-np.ones(100))


@every_form
def test_to_sklearn_completes_a_model_put_together_by_hand(form):
    X = naive.problem(100, 2, 2, form)[0]
    fitted = compat.GaussianMixture(2, covariance_type=form).fit(X)
    model = compat.GaussianMixture(2, covariance_type=form)
    for name in "weights_", "means_", "covariances_":
        setattr(model, name, getattr(fitted, name).tolist())
    naive.assert_close(model.to_sklearn().score_samples(X), fitted.score_samples(X))
    assert fitted.to_sklearn().precisions_cholesky_.flags.c_contiguous
