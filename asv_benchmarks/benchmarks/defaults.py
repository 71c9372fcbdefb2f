"""Default against default: how much sooner, and how much better a model. Medians over seeds."""

import statistics

from sklearn import mixture

import fastmix

from .common import by_profile, dataset, measured, timed, unit

SEEDS = range(by_profile(tiny=1, quick=3, full=5))
QUICK = [
    *[("pixels", 16), ("patches2", 8), ("patches3", 16)],
    *[("separated8", 64), ("separated32", 16), ("overlapping4", 32), ("overlapping16", 8)],
]
MORE = [("pixels", 64), ("patches4", 8), ("patches8", 8)]


def _one_seed(X, n_components, seed):
    ours, theirs = (m.GaussianMixture(n_components, random_state=seed) for m in (fastmix, mixture))
    seconds = timed(lambda: ours.fit(X))[0]
    their_seconds = timed(lambda: theirs.fit(X))[0]
    score = ours.score(X)
    ours.set_params(warm_start=True, tol=0, accelerate=True, max_iter=by_profile(5, 100, 500))
    timed(lambda: ours.fit(X))
    their_mixture = fastmix.Mixture(theirs.weights_, theirs.means_, theirs.covariances_)
    return {
        "seconds": seconds,
        "speedup": their_seconds / seconds,
        "score": score,
        "lead": score - their_mixture.log_prob(X).mean(),
        "left": ours.score(X) - score,
    }


@measured
def medians(name, n_components, n, seeds):
    X = dataset(name, n, n_components)
    timed(lambda: fastmix.GaussianMixture(n_components, random_state=0).fit(X))  # compiles
    runs = [_one_seed(X, n_components, seed) for seed in seeds]
    return {key: float(statistics.median(run[key] for run in runs)) for key in runs[0]}


class _Figures:
    param_names = ["case"]

    def figures(self, case):
        return medians(*case, self.n, self.seeds)

    @unit("seconds")
    def track_fit(self, case):
        return self.figures(case)["seconds"]

    @unit("times faster")
    def track_vs_sklearn(self, case):
        return self.figures(case)["speedup"]

    @unit("nats per row")
    def track_log_likelihood(self, case):
        return self.figures(case)["score"]

    @unit("nats per row")
    def track_lead_over_sklearn(self, case):
        return self.figures(case)["lead"]

    @unit("nats per row")
    def track_gain_from_running_on(self, case):
        return self.figures(case)["left"]


class Defaults(_Figures):
    params = [by_profile([("separated3", 4)], QUICK, QUICK + MORE)]
    n, seeds = by_profile(1000, 100_000, 250_000), SEEDS


class Photograph(_Figures):
    """Every pixel, with one seed."""

    params = [[("pixels", by_profile(2, 16))]]
    n, seeds = by_profile(1000, 273_280), range(1)
