"""Short timings along each axis of a problem."""

import fastmix

from .common import (
    FAMILIES,
    LAYOUTS,
    Checked,
    by_profile,
    held_as,
    overlapping,
    plain_em,
    require,
    start_for,
    timed,
    unit,
)

ROWS = by_profile(tiny=1000, quick=30_000, full=300_000)


class _FiveSteps(Checked):
    """Five plain EM steps through ``fit``."""

    def prepare(self, n=ROWS, d=8, n_components=8, family="full", layout="C", n_jobs=None):
        self.X = held_as(layout, overlapping(n, d, n_components))
        start = start_for(self.X, n_components, family)
        options = {"covariance_type": family, "n_jobs": n_jobs}
        self.fit = plain_em(fastmix.GaussianMixture, self.X, start, **options)
        timed(self.time_fit)  # compiles

    def time_fit(self, *_):
        self.fit(5)


class Rows(_FiveSteps):
    params = [by_profile([100], [100, 10_000, 200_000], [100, 10_000, 200_000, 5_000_000])]
    param_names = ["n"]

    def setup(self, n):
        self.prepare(n=n)


class Width(_FiveSteps):
    params = [by_profile([3], [1, 3, 16, 64], [1, 2, 3, 4, 16, 32, 64, 128, 512])]
    param_names = ["d"]

    def setup(self, d):
        self.prepare(n=8 * ROWS // (d + 4), d=d)


class Components(_FiveSteps):
    params, param_names = [by_profile([2], [2, 64], [1, 2, 16, 64, 1024])], ["K"]

    def setup(self, n_components):
        self.prepare(n=max(8 * ROWS // n_components, 20 * n_components), n_components=n_components)


class Family(_FiveSteps):
    params = [FAMILIES, by_profile(["C"], ["C", "float32"])]
    param_names = ["covariance_type", "layout"]

    def setup(self, family, layout):
        self.prepare(family=family, layout=layout)

    @unit("nats lost per row")
    def track_training_nll(self, *_):
        """So that a fast wrong answer shows."""
        return -float(timed(lambda: self.fit(5))[1].score(self.X))


class Threads(_FiveSteps):
    params, param_names = [by_profile([1], [1, 2], [1, 2, 4, 8, 16])], ["n_jobs"]

    def setup(self, n_jobs):
        self.prepare(n_jobs=n_jobs)


class _Fitted(Checked):
    def prepare(self, layout):
        self.X = held_as(layout, overlapping(4 * ROWS, 8, 8))
        model = fastmix.GaussianMixture(8, max_iter=2, random_state=0)
        self.model = timed(lambda: model.fit(self.X[:1000]))[1]


class Scoring(_Fitted):
    params, param_names = [["predict", "predict_proba", "score_samples", "sample"]], ["method"]

    def setup(self, method):
        self.prepare("C")
        self.time_call(method)

    def time_call(self, method):
        getattr(self.model, method)(len(self.X) if method == "sample" else self.X)


class Layout(_Fitted):
    params, param_names = (
        [by_profile(["pandas"], ["Fortran", "pandas", "polars"], LAYOUTS)],
        ["layout"],
    )

    def setup(self, layout):
        require(*{layout} & {"pandas", "polars"})
        self.prepare(layout)
        self.time_score()

    def time_score(self, *_):
        self.model.score(self.X)
