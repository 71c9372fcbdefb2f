"""Default against default: the time, and the likelihood of new rows. Medians over seeds."""

import statistics

import numpy as np
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

import fastmix

from .common import by_profile, measured, timed, unit, with_new_rows

SEEDS = range(by_profile(tiny=1, quick=3, full=5))
QUICK = [
    *[("pixels", 16), ("patches2", 8), ("patches3", 16)],
    *[("separated8", 64), ("separated32", 16), ("overlapping4", 32), ("overlapping16", 8)],
]
MORE = [("pixels", 64), ("patches4", 8), ("patches8", 8)]


def _one_seed(X, new_rows, n_components, seed):
    ours, theirs = (m.GaussianMixture(n_components, random_state=seed) for m in (fastmix, mixture))
    seconds = timed(lambda: ours.fit(X))[0]
    their_seconds = timed(lambda: theirs.fit(X))[0]
    score, nll = ours.score(X), -ours.score(new_rows)
    ours.set_params(warm_start=True, tol=0, accelerate=True, max_iter=by_profile(5, 100, 500))
    timed(lambda: ours.fit(X))
    their_mixture = fastmix.Mixture(theirs.weights_, theirs.means_, theirs.covariances_)
    return {
        "seconds": seconds,
        "time ratio": seconds / their_seconds,
        "nll": nll,
        "excess nll": nll + their_mixture.log_prob(new_rows).mean(),
        "left": ours.score(X) - score,
    }


@measured
def medians(name, n_components, n, seeds, is_rounded):
    X, new_rows = with_new_rows(name, n, n_components)
    X = X.round() if is_rounded else X
    timed(lambda: fastmix.GaussianMixture(n_components, random_state=0).fit(X))  # compiles
    new_rows = new_rows if len(new_rows) else X  # `Photograph` leaves none, and tracks no `nll`
    runs = [_one_seed(X, new_rows, n_components, seed) for seed in seeds]
    return {key: float(statistics.median(run[key] for run in runs)) for key in runs[0]}


class _Figures:
    param_names = ["case"]
    is_rounded = False

    def figures(self, case):
        return medians(*case, self.n, self.seeds, self.is_rounded)

    @unit("seconds")
    def track_fit(self, case):
        return self.figures(case)["seconds"]

    @unit("time ratio")
    def track_time_over_sklearn(self, case):
        return self.figures(case)["time ratio"]

    @unit("nats lost per row")
    def track_nll(self, case):
        return self.figures(case)["nll"]

    @unit("nats lost per row")
    def track_nll_less_sklearn(self, case):
        return self.figures(case)["excess nll"]

    @unit("nats lost per row")
    def track_left_to_gain(self, case):
        """What running on would gain, on the rows that were fitted."""
        return self.figures(case)["left"]


class Defaults(_Figures):
    params = [by_profile([("separated3", 4)], QUICK, QUICK + MORE)]
    n, seeds = by_profile(1000, 100_000, 250_000), SEEDS


class WholeLevels(_Figures):
    """Pixels as they come. New rows stay dithered within their level, or a spike would win."""

    params = [by_profile([("pixels", 2)], QUICK[:3])]
    n, seeds, is_rounded = by_profile(1000, 100_000, 250_000), SEEDS, True


class Photograph(_Figures):
    """Every pixel, with one seed."""

    params = [[("pixels", by_profile(2, 16))]]
    n, seeds = by_profile(1000, 273_280), range(1)
    track_nll = track_nll_less_sklearn = None


def _made_table(name, n, rng):
    centres = {
        "row": np.outer(7 * np.arange(10), [1, 0, 0]),
        "wide": rng.normal(size=(6, by_profile(8, 100))),
    }.get(name, np.array([[0, 0], [8, 0], [0, 8]]))
    groups = rng.integers(len(centres), size=n)
    X = centres[groups] + rng.normal(size=(n, centres.shape[1]))
    others = {
        "coin": rng.integers(2, size=n),
        "counts": rng.poisson(1, n),
        "zeros": (rng.random(n) < 0.3) * rng.lognormal(size=n),
    }
    return np.column_stack([X, others[name]]) if name in others else X, groups


class Recovery:
    """Known groups beside a column of ties, in a row, or in a wide table."""

    param_names = ["table"]
    params = [["coin", "counts", "zeros", "row", "wide"]]

    @unit("1 - ARI")
    def track_error_on_new_rows(self, table):
        n, errors = by_profile(300, 1000), []
        for seed in SEEDS:
            X, groups = _made_table(table, 2 * n, np.random.default_rng(seed))
            model = fastmix.GaussianMixture(groups.max() + 1, random_state=seed).fit(X[:n])
            errors.append(1 - adjusted_rand_score(groups[n:], model.predict(X[n:])))
        return statistics.mean(errors)
