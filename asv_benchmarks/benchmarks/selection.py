"""The 14 families, the search among them, and the plots."""

import io
import math

import numpy as np
from sklearn.mixture import GaussianMixture as StockMixture

import fastmix

from .common import (
    CODES,
    FAMILIES,
    PROFILE,
    by_profile,
    measured,
    needs,
    overlapping,
    per_iteration,
    pixels,
    plain_em,
    require,
    start_for,
    timed,
    unit,
)


@measured
def _iteration(family):
    X = overlapping(by_profile(500, 100_000), 8, 8)
    start = start_for(X, 8, family)
    return per_iteration(plain_em(fastmix.GaussianMixture, X, start, covariance_type=family))


class Families:
    params, param_names = [by_profile(["VEI", "VVE"], CODES)], ["covariance_type"]

    @unit("time ratio")
    def track_time_over_full(self, family):
        return _iteration(family) / _iteration("full")


def _stock_loop(X, counts):
    return min(
        StockMixture(K, covariance_type=family, random_state=0).fit(X).bic(X)
        for K in counts
        for family in FAMILIES
    )


@measured
def _search():
    """scikit-learn's loop takes minutes, so "quick" times one K in six of it, with the largest."""
    X, counts = pixels(by_profile(500, 200_000)), range(1, by_profile(3, 13))
    search = fastmix.MixtureSearch(counts, FAMILIES, random_state=0)
    timed(lambda: fastmix.MixtureSearch((1, 2), FAMILIES).fit(X))  # compiles
    ours, _ = timed(lambda: search.fit(X))
    tried = [3, 12] if PROFILE == "quick" else counts
    theirs, best = timed(lambda: _stock_loop(X, tried))
    return {
        "seconds": ours,
        "time ratio": ours / (theirs * sum(counts) / sum(tried)),
        "excess bic": (search.best_estimator_.bic(X) - best) / (2 * len(X)),
    }


class Search:
    """K = 1 to 12 and scikit-learn's four families, on 200,000 pixels."""

    timeout = 1800

    def setup(self):
        needs("MixtureSearch")

    @unit("seconds")
    def track_seconds(self):
        return _search()["seconds"]

    @unit("time ratio")
    def track_time_over_sklearn(self):
        return _search()["time ratio"]

    @unit("nats lost per row")
    def track_bic_less_sklearn(self):
        """Our BIC less theirs, over 2n. At 0 or less ours is at least as good."""
        return _search()["excess bic"]


class Plots:
    """From a fitted model to the bytes of a PNG, on 10,000,000 rows."""

    params = [by_profile(["density"], ["ellipses", "density", "pairs"])]
    param_names = ["picture"]

    def setup(self, picture):
        require("matplotlib")
        needs("plot")
        import matplotlib

        matplotlib.use("agg")
        X, n = overlapping(by_profile(500, 100_000), 3, 4), by_profile(500, 10_000_000)
        self.model = fastmix.GaussianMixture(4, random_state=0).fit(X)
        self.X = np.tile(X, (math.ceil(n / len(X)), 1))

    def time_draw(self, picture):
        from matplotlib import pyplot

        getattr(fastmix.plot, picture)(self.model, self.X)
        pyplot.savefig(io.BytesIO())
        pyplot.close()
