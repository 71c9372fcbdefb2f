"""The dashboard and the regression check say "worse" of what is worse, and of nothing else."""

import json
import subprocess
import sys

import compare
import dashboard
import numpy as np
import pytest
import suite
from asv.results import Results
from asv.runner import BenchmarkResult
from asv_runner.discovery import disc_benchmarks
from sklearn.base import BaseEstimator

suite.use(suite.HERE.parent, "tiny")

from benchmarks import estimators, iteration  # noqa: E402
from benchmarks.common import CheckedFit, needs, unit  # noqa: E402
from benchmarks.common.costs import UNITS  # noqa: E402

import fastmix  # noqa: E402

BENCHMARKS = {b.name: b for b in disc_benchmarks(str(suite.HERE / "benchmarks"))}
PLANTED = [
    "estimators.DefaultFit.track_ari_loss",
    "estimators.DefaultFit.track_nll",
    "iteration.TenShapes.track_time_over_onedal",
]


def planted_figures(lead_over_onedal, is_model_damaged):
    """What the real benchmarks report of a planted speed and a planted model."""
    fit = estimators.DefaultFit()
    fit.rows, fit.n = "overlapping8", 5000
    fit.setup("GaussianMixture")
    if is_model_damaged:  # slightly, so that the likelihood loses less than asv's usual 5%
        fit.model.weights_ = np.array([0.85, 0.05, 0.05, 0.05])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(iteration, "require", lambda *_: None)
        patch.setattr(iteration, "seconds", lambda case: 1 / lead_over_onedal)
        patch.setattr(iteration, "onedal_iteration", lambda *_: 1.0)
        ratio = iteration.TenShapes().track_time_over_onedal(iteration.TenShapes.params[0][0])
    return dict(zip(PLANTED, [fit.track_ari_loss(), fit.track_nll(), ratio]))


def regressions_page(folder, history):
    """The names on asv's Regressions page, given one commit for each set of figures."""

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)

    settings = dashboard.settings("tiny") | {"repo": "."}
    results = folder / settings["results_dir"]
    (results / "m").mkdir(parents=True)
    described = {n: {"name": n, "params": [], "param_names": [], "version": "1"} for n in PLANTED}
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    (results / "benchmarks.json").write_text(json.dumps(described | {"version": 2}))
    (results / "m" / "machine.json").write_text(json.dumps({"machine": "m", "version": 1}))
    git("init", "--quiet")
    for date, figures in enumerate(history):
        git("commit", "--quiet", "--allow-empty", "--message", str(date))
        saved = Results({"machine": "m"}, {}, git("rev-parse", "HEAD").strip(), date, "3", "e", {})
        for name, value in figures.items():
            saved.add_result(described[name], BenchmarkResult([value], [None], [None], 0, "", None))
        saved.save(results)
    subprocess.run([sys.executable, "-m", "asv", "publish"], cwd=folder, check=True)
    page = json.loads((folder / settings["html_dir"] / "regressions.json").read_text())
    return sorted(entry[0] for entry in page["regressions"])


@pytest.mark.parametrize("gets_worse", [True, False])
def test_regressions_page_lists_losses_and_no_gains(tmp_path, gets_worse):
    good, bad = planted_figures(6, False), planted_figures(3, True)
    assert bad[PLANTED[1]] < 1.05 * good[PLANTED[1]]
    before, after = (good, bad) if gets_worse else (bad, good)
    assert regressions_page(tmp_path, 4 * [before] + 4 * [after]) == PLANTED * gets_worse


def test_every_track_is_a_cost():
    assert {b.unit for b in BENCHMARKS.values() if b.type == "track"} <= set(UNITS)
    with pytest.raises(ValueError, match="Track a cost"):
        unit("times faster")


def test_profiles_share_no_results_and_plain_asv_is_the_quick_one():
    assert len({dashboard.settings(p)["results_dir"] for p in suite.PROFILES}) == 3
    assert dashboard.settings("quick") == json.loads((suite.HERE / "asv.conf.json").read_text())


def test_every_public_estimator_is_in_the_regression_check():
    """Give a new estimator a subclass of `CheckedFit`."""
    checked = set()
    for case in compare.checked_cases(r"\.time_fit").values():
        benchmark = suite.load(case)
        if isinstance(owner := benchmark.func.__self__, CheckedFit):
            checked.add(type(owner.estimator(*benchmark._current_params)))
    public = [getattr(fastmix, name) for name in fastmix.__all__]
    public += [fastmix.compat.GaussianMixture, fastmix.compat.BayesianGaussianMixture]
    assert {c for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)} <= checked


def test_benchmarks_import_nothing_from_inside_the_package():
    sources = {path.name: path.read_text("utf-8") for path in suite.HERE.glob("benchmarks/**/*.py")}
    inner = ("from fastmix.", "import fastmix.")
    assert [name for name, text in sources.items() if any(words in text for words in inner)] == []


@pytest.mark.parametrize("name", ["Later", "Later.fit", "Mixture.later", "GaussianMixture.fit.z"])
def test_a_name_that_the_version_lacks_skips(name):
    needs("plot", "Mixture.condition", "GaussianMixture.tol", "GaussianMixture.fit.sample_weight")
    with pytest.raises(NotImplementedError, match=name):
        needs(name)


@pytest.mark.parametrize(("ratio", "word"), [(0.5, "ok"), (1, "ok"), (1.25, "WORSE")])
def test_paired_times_are_judged_through_noise(ratio, word):
    rounds = np.log(ratio) + np.random.default_rng(0).normal(scale=0.1, size=(3, 24, 2))
    assert compare.time_verdict(list(rounds), 1.1) == word


def test_one_set_of_processes_cannot_convict():
    assert compare.time_verdict([np.full((24, 2), np.log(2))], 1.1) == "unsure"


@pytest.mark.parametrize("after", [-2.9, np.nan])
def test_a_negative_cost_that_rises_or_is_lost_exceeds_its_allowance(after):
    assert UNITS["nats lost per row"].is_exceeded(-3, after)
    assert not UNITS["nats lost per row"].is_exceeded(-3, -3.5)
