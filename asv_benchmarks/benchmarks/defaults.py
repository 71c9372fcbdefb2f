"""Default against default: the time, and the likelihood of new rows. Medians over seeds."""

import statistics

from sklearn import mixture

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
def medians(name, n_components, n, seeds):
    X, new_rows = with_new_rows(name, n, n_components)
    timed(lambda: fastmix.GaussianMixture(n_components, random_state=0).fit(X))  # compiles
    new_rows = new_rows if len(new_rows) else X  # `Photograph` leaves none, and tracks no `nll`
    runs = [_one_seed(X, new_rows, n_components, seed) for seed in seeds]
    return {key: float(statistics.median(run[key] for run in runs)) for key in runs[0]}


class _Figures:
    param_names = ["case"]

    def figures(self, case):
        return medians(*case, self.n, self.seeds)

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


class Photograph(_Figures):
    """Every pixel, with one seed."""

    params = [[("pixels", by_profile(2, 16))]]
    n, seeds = by_profile(1000, 273_280), range(1)
    track_nll = track_nll_less_sklearn = None
