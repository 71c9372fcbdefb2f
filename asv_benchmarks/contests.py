"""The points of the sweep, and the pair of calls that each stands for."""

import functools
import random
import re
from typing import NamedTuple

import joblib
import numpy as np
from benchmarks.common import (
    FAMILIES,
    LAYOUTS,
    held_as,
    overlapping,
    plain_em,
    start_for,
    with_holes,
)
from sklearn import mixture

import fastmix
from fastmix.model.families import FAMILIES as ALL_FAMILIES

SCORING = ("predict", "predict_proba", "score_samples", "score", "bic")
CALLS = (*SCORING, "fit", "default_fit", "search", "sample", "statistics")
CALLS += ("condition*", "impute*", "save*", "load*")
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
        return f"{self.call:14}{self.family:12}{self.layout:8} n={self.n} d={self.d} K={self.k}"

    @property
    def work(self):
        """Roughly scikit-learn's operations."""
        passes = {"fit": 4, "default_fit": 40, "search": 100}.get(self.call, 1)
        return passes * (self.n + 2 * self.d + 100) * self.k * (self.d + 10) * (self.d + 100)

    @property
    def goal(self):
        """How many times faster than scikit-learn it should be."""
        if self.n >= 50_000 and self.call in SCORING and self.d <= 32:
            return 5
        return 2 if self.n >= 50_000 and self.call == "sample" else 1

    @property
    def can_grow(self):
        """Whether the rows set the time, and ten times as many fit in memory."""
        return 10_000 <= self.n < 1_000_000 and self.call not in ("condition*", "save*", "load*")

    @property
    def is_possible(self):
        if self.call in ("fit", "default_fit", "search"):
            return self.n >= 4 * self.k
        return self.d > 1 or self.call != "condition*"


def points(seed, pattern, most_work):
    """Seeded random points that match a regular expression."""
    rng = random.Random(seed)
    for _ in range(1_000_000):
        # The call and the rows come first, or the limit on work would favour the cheap ones.
        call, n = rng.choice(CALLS), rng.choice(ROWS)
        family = rng.choice(FAMILIES if rng.random() < 0.7 else list(ALL_FAMILIES))
        for _ in range(20):
            point = Point(call, family, n, *map(rng.choice, (LAYOUTS, WIDTHS, COMPONENTS)))
            if point.is_possible and point.work <= most_work and re.search(pattern, str(point)):
                yield point
                break


class Contest:
    """The rows and the models of one point. A call's method gives ours and theirs."""

    def __init__(self, point, folder, n_jobs):
        self.point, self.folder = point, folder
        self.clean = overlapping(max(point.n, 4 * point.k, 2 * point.d), point.d, point.k)
        self.X = held_as(point.layout, self.clean[: point.n])
        self.options = {"covariance_type": point.family, "n_jobs": n_jobs}
        if point.family == "fixed_shape":
            self.options["covariance_shape"] = np.eye(point.d)
        self.their_family = point.family if point.family in FAMILIES else "full"

    def with_rows(self, n):
        return Contest(self.point._replace(n=n), self.folder, self.options["n_jobs"])

    def _steps(self, X, steps):
        start = start_for(np.asarray(X), self.point.k, self.their_family)
        ours = plain_em(fastmix.GaussianMixture, X, start, **self.options)
        theirs = plain_em(mixture.GaussianMixture, X, start, covariance_type=self.their_family)
        return lambda: ours(steps), lambda: theirs(steps)

    @functools.cached_property
    def _models(self):
        X = held_as(self.point.layout, self.clean[: 4 * self.point.k + 2 * self.point.d + 100])
        return [fit() for fit in self._steps(X, 1)]

    def method(self, name, argument):
        return [functools.partial(getattr(model, name), argument) for model in self._models]

    def fit(self):
        return self._steps(self.X, 3)

    def _their_fit(self, k):
        model = mixture.GaussianMixture(k, covariance_type=self.their_family, random_state=0)
        return model.fit(self.X)

    def default_fit(self):
        ours = fastmix.GaussianMixture(self.point.k, random_state=0, **self.options)
        return lambda: ours.fit(self.X), lambda: self._their_fit(self.point.k)

    def search(self):
        counts = sorted({1, (self.point.k + 1) // 2, self.point.k})
        family = self.their_family if self.point.family == "fixed_shape" else self.point.family
        ours = fastmix.MixtureSearch(counts, covariance_types=[family], random_state=0)
        ours.set_params(n_jobs=self.options["n_jobs"])
        return lambda: ours.fit(self.X), lambda: [self._their_fit(k).bic(self.X) for k in counts]

    def sample(self):
        return self.method("sample", self.point.n)

    def statistics(self):
        ours, theirs = self._models[0].mixture_, self._models[1]
        return lambda: ours.statistics(self.X), lambda: _their_statistics(theirs, self.X)

    def condition(self):
        ours, columns = self._models[0].mixture_, list(range(self.point.d // 2))
        values = self.clean[0, columns]
        return lambda: ours.condition(columns, values), self.method("sample", 1)[1]

    def impute(self):
        layout = "float32" if self.point.layout == "uint8" else self.point.layout
        holed = held_as(layout, with_holes(self.clean[: self.point.n]))
        return (
            functools.partial(self._models[0].impute, holed),
            functools.partial(self._models[1].predict_proba, self.X),
        )

    def save(self):
        ours, theirs = self._models
        return (
            lambda: fastmix.save(ours, self.folder / "ours.npz"),
            lambda: joblib.dump(theirs, self.folder / "theirs"),
        )

    def load(self):
        for save in self.save():
            save()
        return (
            lambda: fastmix.load(self.folder / "ours.npz"),
            lambda: joblib.load(self.folder / "theirs"),
        )

    def calls(self):
        name = self.point.call.rstrip("*")
        return self.method(name, self.X) if name in SCORING else getattr(self, name)()


def _their_statistics(model, X):
    X = np.asarray(X, model.means_.dtype)
    model._m_step(X, model._e_step(X)[1])
