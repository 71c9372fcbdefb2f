"""The points of the sweep, and the pairs of calls for what scikit-learn also does."""

import functools
import random
import re
from typing import NamedTuple

import joblib
import numpy as np
from asv_runner.discovery import disc_modules
from benchmarks.common import (
    CODES,
    FAMILIES,
    LAYOUTS,
    contest,
    held_as,
    overlapping,
    plain_em,
    start_for,
    with_missing,
)
from benchmarks.common.sweeping import CONTESTS, Contest
from sklearn import mixture

import fastmix
import fastmix.compat

ALL_FAMILIES = (*FAMILIES, *CODES, "fixed_shape")
ROWS = (1, 100, 10_000, 50_000, 5_000_000)
WIDTHS = (1, 2, 3, 5, 9, 14, 23, 32, 47, 100, 211, 512)
COMPONENTS = (1, 2, 3, 7, 19, 50, 130, 1024)


class Point(NamedTuple):
    call: str
    family: str
    n: int
    layout: str
    d: int
    k: int

    def __str__(self):
        call = self.call + "*" * self.contest.has_stand_in
        return f"{call:16}{self.family:12}{self.layout:8} n={self.n} d={self.d} K={self.k}"

    @property
    def contest(self):
        return CONTESTS[self.call]

    @property
    def work(self):
        """Roughly scikit-learn's operations."""
        per_pass = (self.n + 2 * self.d + 100) * self.k * (self.d + 10) * (self.d + 100)
        return self.contest.passes * per_pass

    @property
    def goal(self):
        return self.contest.goal(self)

    @property
    def can_grow(self):
        """Whether the rows set the time, and ten times as many fit in memory."""
        return 10_000 <= self.n < 1_000_000 and self.contest.reads_rows

    @property
    def is_possible(self):
        has_rows = self.contest.passes == 1 or self.n >= 4 * self.k
        return has_rows and self.d >= self.contest.min_width


def points(seed, pattern, most_work):
    """Seeded random points that match a regular expression."""
    list(disc_modules("benchmarks"))  # each module registers its contests
    rng, calls = random.Random(seed), sorted(CONTESTS)
    for _ in range(1_000_000):
        # The call and the rows come first, or the limit on work would favour the cheap ones.
        call, n = rng.choice(calls), rng.choice(ROWS)
        family = rng.choice(FAMILIES if rng.random() < 0.7 else ALL_FAMILIES)
        for _ in range(20):
            point = Point(call, family, n, *map(rng.choice, (LAYOUTS, WIDTHS, COMPONENTS)))
            if point.is_possible and point.work <= most_work and re.search(pattern, str(point)):
                yield point
                break


class Problem:
    """The rows and the models of one point.

    ``X`` has the point's layout, and ``clean`` is a float64 array of at least as many rows.
    ``options`` gives one of our estimators the point's family and threads.
    """

    def __init__(self, point, folder, n_jobs):
        self.point, self.folder = point, folder
        self.clean = overlapping(max(point.n, 4 * point.k, 2 * point.d), point.d, point.k)
        self.X = held_as(point.layout, self.clean[: point.n])
        self.options = {"covariance_type": point.family, "n_jobs": n_jobs}
        if point.family == "fixed_shape":
            self.options["covariance_shape"] = np.eye(point.d)
        self.their_family = point.family if point.family in FAMILIES else "full"

    def with_rows(self, n):
        return Problem(self.point._replace(n=n), self.folder, self.options["n_jobs"])

    def calls(self):
        return self.point.contest.calls(self)

    def steps(self, X, n_steps):
        """Our call and theirs, for plain EM steps from one start."""
        start = start_for(np.asarray(X), self.point.k, self.their_family)
        ours = plain_em(fastmix.GaussianMixture, X, start, **self.options)
        theirs = plain_em(mixture.GaussianMixture, X, start, covariance_type=self.their_family)
        return lambda: ours(n_steps), lambda: theirs(n_steps)

    @functools.cached_property
    def models(self):
        """Our model and theirs, after one step on a few rows."""
        X = held_as(self.point.layout, self.clean[: 4 * self.point.k + 2 * self.point.d + 100])
        return [fit() for fit in self.steps(X, 1)]

    def method(self, name, argument):
        return [functools.partial(getattr(model, name), argument) for model in self.models]

    def their_fit(self, k=None):
        """scikit-learn's default fit."""
        options = {"covariance_type": self.their_family, "random_state": 0}
        return mixture.GaussianMixture(k or self.point.k, **options).fit(self.X)


def _scoring(name):
    return Contest(
        lambda problem: problem.method(name, problem.X),
        goal=lambda point: 5 if point.n >= 50_000 and point.d <= 32 else 1,
    )


_SCORING = ("predict", "predict_proba", "score_samples", "score", "bic")
CONTESTS.update({name: _scoring(name) for name in _SCORING})


@contest(passes=4)
def fit(problem):
    return problem.steps(problem.X, 3)


@contest(passes=40)
def default_fit(problem):
    ours = fastmix.GaussianMixture(problem.point.k, random_state=0, **problem.options)
    return lambda: ours.fit(problem.X), problem.their_fit


def _whole_fits(problem, ours, theirs):
    options = {"covariance_type": problem.their_family, "random_state": 0}
    models = [cls(n_components=problem.point.k, **options) for cls in (ours, theirs)]
    return [functools.partial(model.fit, problem.X) for model in models]


@contest(passes=40)
def compat_fit(problem):
    return _whole_fits(problem, fastmix.compat.GaussianMixture, mixture.GaussianMixture)


@contest(passes=100)
def bayesian_fit(problem):
    return _whole_fits(problem, fastmix.BayesianGaussianMixture, mixture.BayesianGaussianMixture)


@contest(passes=40, has_stand_in=True)
def errors_fit(problem):
    ours = fastmix.GaussianMixture(problem.point.k, random_state=0, **problem.options)
    errors = np.random.default_rng(0).uniform(0, 0.1, (problem.point.n, problem.point.d))
    return lambda: ours.fit(problem.X, error_covariances=errors), problem.their_fit


@contest(passes=40, has_stand_in=True, min_width=9)
def low_rank_fit(problem):
    options = {"covariance_type": "low_rank", "n_factors": 4, "n_jobs": problem.options["n_jobs"]}
    ours = fastmix.GaussianMixture(problem.point.k, random_state=0, **options)
    return lambda: ours.fit(problem.X), problem.their_fit


@contest(passes=100)
def search(problem):
    point, X = problem.point, problem.X
    counts = sorted({1, (point.k + 1) // 2, point.k})
    family = problem.their_family if point.family == "fixed_shape" else point.family
    ours = fastmix.MixtureSearch(counts, covariance_types=[family], random_state=0)
    ours.set_params(n_jobs=problem.options["n_jobs"])
    return lambda: ours.fit(X), lambda: [problem.their_fit(k).bic(X) for k in counts]


@contest(goal=lambda point: 2 if point.n >= 50_000 else 1)
def sample(problem):
    return problem.method("sample", problem.point.n)


@contest()
def statistics(problem):
    ours, theirs = problem.models[0].mixture_, problem.models[1]

    def their_statistics():
        X = np.asarray(problem.X, theirs.means_.dtype)
        theirs._m_step(X, theirs._e_step(X)[1])

    return lambda: ours.statistics(problem.X), their_statistics


@contest(has_stand_in=True, reads_rows=False, min_width=2)
def condition(problem):
    ours, columns = problem.models[0].mixture_, list(range(problem.point.d // 2))
    values = problem.clean[0, columns]
    return lambda: ours.condition(columns, values), problem.method("sample", 1)[1]


@contest(has_stand_in=True, reads_rows=False)
def quantile(problem):
    ours = problem.models[0].mixture_
    return lambda: ours.quantile([0.05, 0.5, 0.95]), problem.method("sample", 1000)[1]


@contest(has_stand_in=True)
def impute(problem):
    point, (ours, theirs) = problem.point, problem.models
    layout = "float32" if point.layout == "uint8" else point.layout
    incomplete = held_as(layout, with_missing(problem.clean[: point.n]))
    return lambda: ours.impute(incomplete), lambda: theirs.predict_proba(problem.X)


@contest(has_stand_in=True, reads_rows=False)
def save(problem):
    ours, theirs = problem.models
    return (
        lambda: fastmix.save(ours, problem.folder / "ours.npz"),
        lambda: joblib.dump(theirs, problem.folder / "theirs"),
    )


@contest(has_stand_in=True, reads_rows=False)
def load(problem):
    for write in save(problem):
        write()
    return (
        lambda: fastmix.load(problem.folder / "ours.npz"),
        lambda: joblib.load(problem.folder / "theirs"),
    )
