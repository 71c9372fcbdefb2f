"""`fastmix.compat` beside scikit-learn: the same calls, and the same models."""

import os
from pathlib import Path

from sklearn import mixture
from sklearn.datasets import load_iris

import fastmix

from .common import (
    FAMILIES,
    LAYOUTS,
    best_of,
    by_profile,
    dataset,
    held_as,
    measured,
    needs,
    overlapping,
    require,
    run_python,
    sklearn_phases,
    timed,
    unit,
    with_new_rows,
)

ESTIMATORS = ["GaussianMixture", "BayesianGaussianMixture"]


def setup(*_):
    needs("compat", "BayesianGaussianMixture", "patch_sklearn")


def _pair(estimator, is_compat=True, **options):
    ours = fastmix.compat if is_compat else fastmix
    return [getattr(module, estimator)(random_state=0, **options) for module in (ours, mixture)]


@measured
def whole_fits(name, estimator, family):
    X, new_rows = with_new_rows(name, by_profile(500, 50_000, 200_000))
    options = {"n_components": 8, "covariance_type": family, "max_iter": by_profile(3, 100)}
    ours, theirs = _pair(estimator, **options)
    seconds = best_of(lambda: ours.fit(X), repeats=by_profile(1, 2))
    ratio = seconds / timed(lambda: theirs.fit(X))[0]
    return ratio, theirs.score(new_rows) - ours.score(new_rows)


class WholeFit:
    """The k-means start is included."""

    params = [
        by_profile(["pixels"], ["patches2"], ["pixels", "patches2", "patches3"]),
        ESTIMATORS,
        by_profile(["full"], FAMILIES),
    ]
    param_names = ["rows", "estimator", "covariance_type"]

    @unit("time ratio")
    def track_time_over_sklearn(self, *case):
        return whole_fits(*case)[0]

    @unit("nats lost per row")
    def track_nll_less_sklearn(self, *case):
        return float(whole_fits(*case)[1])


class OneColumn:
    """The Bayesian fit that synthetic-data tools run on each column."""

    @unit("time ratio")
    def track_time_over_sklearn(self):
        """scikit-learn needs minutes, so only the full profile lets it finish.

        The others clock its start and its first iterations, and count as many as ours took.
        """
        X = dataset("separated1", by_profile(500, 1_000_000), 4)
        ours, theirs = _pair("BayesianGaussianMixture", n_components=10)
        timed(lambda: ours.fit(X[: len(X) // 10]))
        seconds = best_of(lambda: ours.fit(X), repeats=by_profile(1, 2), warm=False)
        if by_profile(False, False, True):
            return seconds / timed(lambda: theirs.fit(X))[0]
        start, iteration = sklearn_phases(theirs, X)
        return seconds / (start + ours.n_iter_ * iteration)


def _ratio(ours, theirs, number):
    number = by_profile(1, number)
    return best_of(ours, number=number) / best_of(theirs, number=number)


class Iris:
    params, param_names = [ESTIMATORS], ["estimator"]

    def setup(self, estimator):
        self.X = load_iris().data

    def fit_ratio(self, estimator, is_compat):
        ours, theirs = _pair(estimator, is_compat, n_components=3)
        return _ratio(lambda: ours.fit(self.X), lambda: theirs.fit(self.X), 10)

    @unit("time ratio")
    def track_compat_fit(self, estimator):
        return self.fit_ratio(estimator, is_compat=True)

    @unit("time ratio")
    def track_default_fit(self, estimator):
        return self.fit_ratio(estimator, is_compat=False)

    @unit("time ratio")
    def track_score_one_row(self, estimator):
        ours, theirs = (model.fit(self.X) for model in _pair(estimator, n_components=3))
        row = self.X[:1]
        return _ratio(lambda: ours.score_samples(row), lambda: theirs.score_samples(row), 200)


class Scoring:
    params = [by_profile(["full"], FAMILIES), by_profile(["C"], LAYOUTS)]
    param_names = ["covariance_type", "layout"]

    def setup(self, family, layout):
        require(*{layout} & {"pandas", "polars"})
        self.X = held_as(layout, overlapping(by_profile(500, 50_000), 11, 6))
        model = fastmix.compat.GaussianMixture(6, covariance_type=family, random_state=0)
        self.model = timed(lambda: model.fit(self.X[:500]))[1]

    @unit("time ratio")
    def track_score_samples(self, *_):
        ours, theirs = self.model, self.model.to_sklearn()
        return _ratio(lambda: ours.score_samples(self.X), lambda: theirs.score_samples(self.X), 1)


class Sampling:
    params, param_names = [by_profile(["full"], FAMILIES)], ["covariance_type"]

    @unit("time ratio")
    def track_sample(self, family):
        ours = fastmix.GaussianMixture(6, covariance_type=family, random_state=0)
        theirs, n = ours.fit(overlapping(500, 11, 6)).to_sklearn(), by_profile(500, 200_000)
        return _ratio(lambda: ours.sample(n), lambda: theirs.sample(n), 1)


_RDT_SCRIPT = """
sys.path.append({package!r})  # last, so that the environment's own packages win
import pandas as pd
from rdt.transformers import ClusterBasedNormalizer
import fastmix
from benchmarks.common import dataset, timed

def normalize(table):
    return ClusterBasedNormalizer().fit_transform(table, "x")["x.normalized"]

table = pd.DataFrame(dataset("separated1", {n}, 4), columns=["x"])
with fastmix.patch_sklearn():
    timed(lambda: normalize(table))
    seconds, ours = timed(lambda: normalize(table))
their_seconds, theirs = timed(lambda: normalize(table))
print(seconds / their_seconds, (ours - theirs).abs().max())
"""


@measured
def rdt_runs():
    package = str(Path(fastmix.__file__).parents[1])
    script = _RDT_SCRIPT.format(package=package, n=by_profile(500, 50_000, 1_000_000))
    return run_python(script, os.environ["FASTMIX_RDT_PYTHON"])


class Rdt:
    """``ClusterBasedNormalizer.fit_transform``, patched and not, in an environment of its own."""

    def setup(self):
        if "FASTMIX_RDT_PYTHON" not in os.environ:
            raise NotImplementedError("FASTMIX_RDT_PYTHON is not set")

    @unit("time ratio")
    def track_time_over_unpatched(self):
        return rdt_runs()[0]

    @unit("error")
    def track_largest_difference(self):
        return rdt_runs()[1]
