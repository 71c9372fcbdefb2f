"""`patch_sklearn` and ``python -m fastmix`` change the speed of scikit-learn's classes alone."""

import inspect
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils import get_tags

import fastmix
from fastmix import patch_sklearn

from . import naive, processes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_classes = pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
METHODS = "fit", "fit_predict", "predict", "predict_proba", "score_samples", "score"


@both_classes
def test_a_patched_model_is_scikit_learns_in_every_way(cls, iris, fits):
    def looks(model):
        signatures = [inspect.signature(getattr(cls, name)) for name in METHODS]
        return signatures, get_tags(model), str(model.get_metadata_routing()), set(vars(model))

    frame = pd.DataFrame(iris, columns=list("abcd"))
    stock = cls(n_components=3, random_state=0).fit(frame)
    with patch_sklearn():
        patched = cls(n_components=3, random_state=0).fit(frame)
        seen, scores, saved = looks(patched), patched.score_samples(frame), pickle.dumps(patched)
        with pytest.raises(ValueError, match="same order"):
            patched.predict(frame[list("dcba")])
    assert fits() == ["kernels"] and seen == looks(stock) and b"fastmix" not in saved
    for found in scores, pickle.loads(saved).score_samples(frame):
        naive.assert_close(found, stock.score_samples(frame), 1e-8)


@both_classes
def test_scores_come_from_the_kernels(cls, iris, monkeypatch):
    model = cls(n_components=2, random_state=0).fit(iris)
    expected = model.predict_proba(iris)
    monkeypatch.setattr(sys.modules[cls.__module__], "_estimate_log_gaussian_prob", None)
    with patch_sklearn():
        naive.assert_close(model.predict_proba(iris), expected)


def test_blocks_nest_and_end_on_errors(iris, fits):
    original = GaussianMixture.fit
    with pytest.raises(KeyError), patch_sklearn():
        with patch_sklearn():
            pass
        GaussianMixture().fit(iris)
        raise KeyError
    GaussianMixture().fit(iris)
    assert fits() == ["kernels"] and GaussianMixture.fit is original


def test_an_earlier_subclass_gains_and_keeps_its_own_names(iris, fits):
    class Pair(GaussianMixture):
        def __init__(self, penalty="not fastmix's"):
            GaussianMixture.__init__(self, 2)
            self.penalty = penalty

        def fit_predict(self, X, y=None):
            self.labels_ = super().fit_predict(X)
            return self.labels_

    with patch_sklearn():
        model = Pair().fit(iris)
    assert fits() == ["kernels"] and np.array_equal(model.labels_, model.predict(iris))


def test_a_step_that_is_replaced_later_is_run_and_the_log_says_so(iris, fits, monkeypatch):
    steps = []
    with patch_sklearn():
        monkeypatch.setattr(GaussianMixture, "_m_step", lambda *args, **kwargs: steps.append(1))
        model = GaussianMixture(2).fit(iris)
    assert len(steps) == model.n_iter_ and fits() == ["it overrides _m_step."]


@pytest.mark.parametrize(
    "call",
    [
        lambda X: GaussianMixture(tol="auto").fit(X),
        lambda X: GaussianMixture(covariance_type="VVV").fit(X),
        lambda X: GaussianMixture().fit(X, sample_weight=1),
        lambda X: GaussianMixture().fit(X * [1, np.nan, 1, 1]),
        lambda X: GaussianMixture().fit([X, X]),
        lambda X: GaussianMixture().fit(X[:1]),
        lambda X: GaussianMixture().predict(X),
        lambda X: GaussianMixture().fit(X).predict(X[:, :2]),
        lambda X: GaussianMixture().fit(X).predict(X * np.inf),
    ],
)
def test_what_scikit_learn_refuses_is_refused_in_its_words(call, iris):
    with pytest.raises((NotFittedError, TypeError, ValueError)) as stock:
        call(iris)
    with patch_sklearn(), pytest.raises(stock.type) as patched:
        call(iris)
    assert str(patched.value) == str(stock.value)


def test_a_model_that_the_kernels_refuse_is_scored_by_scikit_learn(iris):
    model = GaussianMixture(2, random_state=0).fit(iris)
    model.weights_ = 0.5
    expected = model.score_samples(iris)
    with patch_sklearn():
        assert np.array_equal(model.score_samples(iris), expected)


def test_fastmixs_own_classes_are_untouched(iris, fits):
    with patch_sklearn():
        assert isinstance(fastmix.GaussianMixture().fit(iris), GaussianMixture)
    assert fits() == ["kernels"]


WORKERS = """
import multiprocessing, joblib
from sklearn.mixture import GaussianMixture

def is_patched():
    return hasattr(GaussianMixture.fit, "__wrapped__")

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(is_patched), *joblib.Parallel(2)([joblib.delayed(is_patched)()]))
"""


class TestCommandLine:
    @pytest.mark.parametrize("target", [["tools/job.py"], ["-m", "tools.job"]])
    def test_the_target_runs_patched_with_its_arguments(self, target, tmp_path):
        (tmp_path / "tools").mkdir()
        (tmp_path / "tools/job.py").write_text(
            "import sys\nfrom sklearn.mixture import GaussianMixture\n"
            "print(__name__, hasattr(GaussianMixture.fit, '__wrapped__'), sys.argv[0][-6:])\n"
            "print(*sys.argv[1:])\n"
            "sys.exit(3)"
        )
        process = processes.start("-m", "fastmix", *target, "-m", "--help", cwd=tmp_path)
        assert processes.finish(process, 3) == "__main__ True job.py\n-m --help\n"

    def test_workers_are_patched_too(self, tmp_path):
        (tmp_path / "job.py").write_text(WORKERS)
        assert processes.run("-m", "fastmix", "job.py", cwd=tmp_path) == "True True\n"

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
        assert not hasattr(GaussianMixture.fit, "__wrapped__")
