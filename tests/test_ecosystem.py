"""The estimators inside code that was written for scikit-learn."""

import pickle
import sys
import types

import numpy as np
import pytest
import sklearn
import sklearn.mixture
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import compat, patch_sklearn, unpatch_sklearn

from . import naive, processes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CLASSES = [
    fastmix.GaussianMixture,
    fastmix.BayesianGaussianMixture,
    compat.GaussianMixture,
    compat.BayesianGaussianMixture,
]
every_class = pytest.mark.parametrize("estimator", CLASSES, ids=lambda cls: cls.__module__)


def is_stock(cls):
    return cls.__module__.startswith("sklearn.")


@parametrize_with_checks([cls() for cls in CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


@every_class
def test_clone_and_pickle(estimator, iris):
    model = estimator(3, covariance_type="diag", random_state=0, n_jobs=1).fit(iris)
    for twin in clone(model).fit(iris), pickle.loads(pickle.dumps(model)):
        assert type(twin) is estimator and twin.get_params() == model.get_params()
        assert np.array_equal(twin.predict_proba(iris), model.predict_proba(iris))


@every_class
def test_parameters_are_validated(estimator, iris):
    for name in "n_components", "tol", "reg_covar", "n_jobs", "covariance_type":
        with pytest.raises(ValueError, match=f"The '{name}' parameter"):
            estimator(**{name: "wrong"}).fit(iris)


def test_grid_search_over_a_pipeline_in_two_workers(iris):
    def scores(mixture, n_jobs):
        pipeline = make_pipeline(StandardScaler(), mixture(random_state=0))
        grid, folds = {"gaussianmixture__n_components": np.arange(1, 4)}, KFold(3)
        search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=n_jobs, error_score="raise")
        return search.fit(np.random.default_rng(0).permutation(iris)).cv_results_["mean_test_score"]

    naive.assert_close(
        scores(compat.GaussianMixture, 2), scores(sklearn.mixture.GaussianMixture, 1)
    )


def test_metadata_routing():
    X, labels = load_iris(return_X_y=True)
    given = {"sample_weight": np.linspace(0.1, 2, 150), "labels": labels}
    direct = fastmix.GaussianMixture(3).fit(X, **given)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fastmix.GaussianMixture(3).set_fit_request(sample_weight=True, labels=True)
        pipeline = make_pipeline(model.set_score_request(sample_weight=True)).fit(X, **given)
        routed = pipeline.score(X, sample_weight=given["sample_weight"])
    assert routed == direct.score(X, sample_weight=given["sample_weight"])


@every_class
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(estimator, library, iris):
    X, frame_of = (iris * 10).round(), pytest.importorskip(library).DataFrame
    columns = {"a": X[:, 0].astype(int), "b": X[:, 1], "c": X[:, 2], "d": X[:, 3]}
    frame = frame_of(columns)
    model, plain = (estimator(2, random_state=0).fit(rows) for rows in (frame, X))
    naive.assert_close(model.score_samples(frame), plain.score_samples(X))
    if not hasattr(StandardScaler().fit(frame), "feature_names_in_"):
        pytest.skip(f"this scikit-learn cannot read column names from this {library}")
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_pyod(iris):
    GMM = pytest.importorskip("pyod.models.gmm").GMM
    stock = GMM(n_components=3, random_state=0).fit(iris)
    with patch_sklearn():
        patched = GMM(n_components=3, random_state=0).fit(iris)
    assert is_stock(type(stock.detector_)) and type(patched.detector_) is compat.GaussianMixture
    naive.assert_close(patched.decision_scores_, stock.decision_scores_, 1e-8)
    assert np.array_equal(patched.predict(iris), stock.predict(iris))


@pytest.mark.parametrize("name", ["GMMClassifier", "BayesianGMMClassifier"])
def test_scikit_lego(name):
    classifier = getattr(pytest.importorskip("sklego.mixture"), name)
    X, y = load_iris(return_X_y=True)
    stock = classifier(n_components=2, random_state=0).fit(X, y)
    with patch_sklearn():
        patched = classifier(n_components=2, random_state=0).fit(X, y)
    assert is_stock(type(stock.gmms_[0])) and not is_stock(type(patched.gmms_[0]))
    naive.assert_close(patched.predict_proba(X), stock.predict_proba(X), 1e-8)


class TestPatching:
    @pytest.fixture
    def load(self, monkeypatch):
        """Run source code as an imported module."""

        def load(name, source):
            monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
            exec(source, vars(sys.modules[name]))
            return sys.modules[name]

        yield load
        unpatch_sklearn()

    def test_names_imported_before_and_after_are_patched_and_restored(self, load):
        source = "from sklearn.mixture import GaussianMixture as A, BayesianGaussianMixture as B"
        before, own = load("before", source), load("own", "from fastmix.compat import *")
        patch_sklearn()
        after = load("after", source)
        assert before.A is after.A is sklearn.mixture.GaussianMixture is compat.GaussianMixture
        assert before.B is after.B is compat.BayesianGaussianMixture
        unpatch_sklearn()
        assert all(map(is_stock, [before.A, after.A, after.B, sklearn.mixture.GaussianMixture]))
        assert own.GaussianMixture is compat.GaussianMixture

    def test_blocks_nest_and_end_on_errors(self):
        with pytest.raises(KeyError), patch_sklearn():
            with patch_sklearn():
                pass
            assert sklearn.mixture.GaussianMixture is compat.GaussianMixture
            raise KeyError
        assert is_stock(sklearn.mixture.GaussianMixture)

    def test_an_earlier_subclass_can_still_name_its_base(self, load, iris):
        source = """
from sklearn.mixture import GaussianMixture
class Pair(GaussianMixture):
    def __init__(self):
        GaussianMixture.__init__(self, 2)
"""
        earlier = load("earlier", source)
        patch_sklearn()
        assert len(earlier.Pair().fit(iris).weights_) == 2

    def test_pickles_cross_the_patch_both_ways(self, iris):
        stock = sklearn.mixture.GaussianMixture(2, random_state=0).fit(iris)
        with patch_sklearn():
            ours = sklearn.mixture.GaussianMixture(2, random_state=0).fit(iris)
            dumps = [pickle.dumps(model) for model in (stock, ours, ours.to_sklearn())]
            copies = list(map(pickle.loads, dumps))
        copies += map(pickle.loads, dumps)
        assert [is_stock(type(model)) for model in copies] == [True, False, True] * 2
        for model in copies:
            assert model.score(iris) == pytest.approx(stock.score(iris), rel=1e-10)


class TestCommandLine:
    @pytest.mark.parametrize("target", [["tools/job.py"], ["-m", "tools.job"]])
    def test_the_target_runs_patched_with_its_arguments(self, target, tmp_path):
        (tmp_path / "tools").mkdir()
        (tmp_path / "tools/job.py").write_text(
            "import sys\nfrom sklearn.mixture import GaussianMixture\n"
            "print(__name__, GaussianMixture.__module__, sys.argv[0][-6:], *sys.argv[1:])\n"
            "sys.exit(3)"
        )
        process = processes.start("-m", "fastmix", *target, "-m", "--help", cwd=tmp_path)
        assert processes.finish(process, 3) == "__main__ fastmix.compat job.py -m --help\n"

    def test_a_linked_script_finds_its_neighbours_and_itself(self, tmp_path):
        (tmp_path / "tools").mkdir()
        (tmp_path / "tools/helper.py").touch()
        script = "import os, helper\nos.chdir('tools')\nassert os.path.exists(__file__)"
        (tmp_path / "tools/job.py").write_text(script)
        (tmp_path / "link.py").symlink_to("tools/job.py")
        processes.run("-m", "fastmix", "link.py", cwd=tmp_path)

    @pytest.mark.parametrize(
        "arguments, message", [([], "usage"), (["-m"], "usage"), (["absent.py"], "no such file")]
    )
    def test_mistakes(self, arguments, message, monkeypatch):
        from fastmix.__main__ import main

        monkeypatch.setattr(sys, "argv", [])
        with pytest.raises(SystemExit, match=message):
            main(arguments)
        assert is_stock(sklearn.mixture.GaussianMixture)
