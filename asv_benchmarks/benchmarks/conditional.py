"""Conditional mixtures: the cost of a pass, and fits and predictions beside cgmm and gmr."""

import tracemalloc

import numpy as np

import fastmix
from fastmix.fitting.conditional import Pairs
from fastmix.fitting.conditional.passes import Passes, Units, conditioned
from fastmix.fitting.conditional.tables import mean_table
from fastmix.kernels import Rows

from .common import best_of, by_profile, measured, overlapping, require, start_for, timed, unit

K = 4
ROWS = by_profile(tiny=200, quick=50_000)
# cgmm loops over rows in Python, and takes minutes on all of them.
CGMM_ROWS = by_profile(tiny=40, quick=1500, full=ROWS)


def regimes(n, seed):
    """Three inputs, and K noisy planes under softmax gates: the model that cgmm assumes."""
    truth = np.random.default_rng(0)
    gates, slopes = 2 * truth.normal(size=(3, K)), truth.normal(size=(K, 3))
    intercepts, rng = 2 * truth.normal(size=K), np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    chosen = (X @ gates + rng.gumbel(size=(n, K))).argmax(axis=1)
    return X, (slopes[chosen] * X).sum(axis=1) + intercepts[chosen] + 0.3 * rng.normal(size=n)


def held_out():
    return regimes(by_profile(tiny=50, quick=2000), 2)


def ours(X, y):
    n_init = by_profile(tiny=1, quick="auto")
    return fastmix.ConditionalMixture(K, n_init=n_init, random_state=0).fit(X, y)


@measured
def pass_times(d):
    """Seconds for an EM pass over the joint columns, and for each kind of pass that CEM makes."""
    table = overlapping(by_profile(tiny=500, quick=500_000, full=2_000_000), d + 1, K)
    start = start_for(table, K)
    covariances = np.linalg.inv(start["precisions_init"])
    mixture = fastmix.Mixture(start["weights_init"], start["means_init"], covariances)
    pairs = Pairs(Rows(table[:, :d].copy()), table[:, d:].copy())
    passes = Passes(pairs, Units(np.zeros(d + 1), np.ones(d + 1)))
    model = conditioned(mixture.gaussians, d)
    return {
        "em": best_of(lambda: mixture.statistics(table)),
        "joint": best_of(lambda: passes.of_joint(model, mixture.weights)),
        "gates": best_of(lambda: passes.of_gates(model.gates, mixture.weights)),
        "curvature": best_of(lambda: passes.curvatures(model.gates, mean_table())),
    }


class ConditionalPass:
    """Most of a fit's passes are "gates". "joint" comes once an iteration."""

    params = [by_profile(tiny=[3], quick=[3, 15]), ["joint", "gates", "curvature"]]
    param_names = ["d", "kind"]

    @unit("times")
    def track_cost_over_em_pass(self, d, kind):
        return pass_times(d)[kind] / pass_times(d)["em"]


class ConditionalMemory:
    params = [by_profile(tiny=[200], quick=[250_000, 1_000_000], full=[250_000, 4_000_000])]
    param_names = ["n"]

    @unit("MB")
    def track_peak_allocation(self, n):
        X, y = regimes(n, 1)
        model = fastmix.ConditionalMixture(K, n_init=1, random_state=0)
        timed(lambda: model.fit(X[:5000], y[:5000]))
        tracemalloc.start()
        timed(lambda: model.fit(X, y))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6


@measured
def our_fit(n):
    X, y = regimes(n, 1)
    timed(lambda: fastmix.ConditionalMixture(K, n_init=1, max_iter=2).fit(X[:200], y[:200]))
    seconds, model = timed(lambda: ours(X, y))
    return {"seconds": seconds, "score": model.log_prob(*held_out()).mean()}


class ConditionalFit:
    @unit("seconds")
    def track_default_fit(self):
        return our_fit(ROWS)["seconds"]

    @unit("nats per row")
    def track_held_out(self):
        return our_fit(ROWS)["score"]


@measured
def cgmm_fit():
    from cgmm import MixtureOfExpertsRegressor

    model = MixtureOfExpertsRegressor(K, max_iter=by_profile(tiny=2, quick=200), random_state=0)
    seconds, _ = timed(lambda: model.fit(*regimes(CGMM_ROWS, 1)))
    return {"seconds": seconds, "score": model.log_prob(*held_out()).mean()}


class BesideCgmm:
    """The "full" profile fits cgmm on all rows. The others scale its time up from fewer."""

    timeout = 3600

    def setup(self):
        require("cgmm")

    @unit("times faster")
    def track_fit_speedup(self):
        return cgmm_fit()["seconds"] * (ROWS / CGMM_ROWS) / our_fit(ROWS)["seconds"]

    @unit("nats per row")
    def track_held_out_gain(self):
        return our_fit(CGMM_ROWS)["score"] - cgmm_fit()["score"]


@measured
def beside_gmr():
    import gmr

    (X, y), inputs = regimes(ROWS, 1), np.arange(3)
    model, theirs = ours(X, y), gmr.GMM(K, random_state=0)
    timed(lambda: theirs.from_samples(np.c_[X, y], init_params="kmeans++"))
    densities = [
        theirs.condition(inputs, x).to_probability_density(np.array([[value]]))
        for x, value in zip(*held_out())
    ]
    return {
        "speedup": best_of(lambda: theirs.predict(inputs, X)) / best_of(lambda: model.predict(X)),
        "gain": model.log_prob(*held_out()).mean() - np.log(densities).mean(),
    }


class BesideGmr:
    def setup(self):
        require("gmr")

    @unit("times faster")
    def track_predict_speedup(self):
        return beside_gmr()["speedup"]

    @unit("nats per row")
    def track_held_out_gain(self):
        return beside_gmr()["gain"]
