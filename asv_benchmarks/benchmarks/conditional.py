"""Conditional mixtures: the cost of an iteration, and fits and predictions beside cgmm and gmr."""

import numpy as np

import fastmix

from .common import (
    allocated,
    best_of,
    by_profile,
    measured,
    needs,
    overlapping,
    per_iteration,
    plain_em,
    require,
    start_for,
    timed,
    unit,
)

K = 4
ROWS = by_profile(tiny=200, quick=50_000)
# cgmm loops over rows in Python, and takes minutes on all of them.
CGMM_ROWS = by_profile(tiny=40, quick=1500, full=ROWS)


def setup(*_):
    needs("ConditionalMixture")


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


class ConditionalIteration:
    """An iteration makes one pass for the experts, and several for the gates."""

    params, param_names = [by_profile(tiny=[3], quick=[3, 15])], ["d"]

    @unit("time ratio")
    def track_time_over_joint_em(self, d):
        table = overlapping(by_profile(tiny=200, quick=200_000, full=2_000_000), d + 1, K)
        model = fastmix.ConditionalMixture(K, n_init=1, tol=0, random_state=0)
        X, y = table[:, :d].copy(), table[:, d].copy()
        conditional = per_iteration(lambda steps: model.set_params(max_iter=steps).fit(X, y))
        joint = per_iteration(plain_em(fastmix.GaussianMixture, table, start_for(table, K)))
        return conditional / joint


class ConditionalMemory:
    params = [by_profile(tiny=[200], quick=[250_000, 1_000_000], full=[250_000, 4_000_000])]
    param_names = ["n"]

    @unit("MB")
    def track_peak_allocation(self, n):
        X, y = regimes(n, 1)
        model = fastmix.ConditionalMixture(K, n_init=1, random_state=0)
        timed(lambda: model.fit(X[:5000], y[:5000]))
        return allocated(lambda: model.fit(X, y))


@measured
def our_fit(n):
    X, y = regimes(n, 1)
    timed(lambda: fastmix.ConditionalMixture(K, n_init=1, max_iter=2).fit(X[:200], y[:200]))
    seconds, model = timed(lambda: ours(X, y))
    return {"seconds": seconds, "nll": -model.log_prob(*held_out()).mean()}


class ConditionalFit:
    @unit("seconds")
    def track_default_fit(self):
        return our_fit(ROWS)["seconds"]

    @unit("nats lost per row")
    def track_nll(self):
        return our_fit(ROWS)["nll"]


@measured
def cgmm_fit():
    from cgmm import MixtureOfExpertsRegressor

    model = MixtureOfExpertsRegressor(K, max_iter=by_profile(tiny=2, quick=200), random_state=0)
    seconds, _ = timed(lambda: model.fit(*regimes(CGMM_ROWS, 1)))
    return {"seconds": seconds, "nll": -model.log_prob(*held_out()).mean()}


class BesideCgmm:
    """The "full" profile fits cgmm on all rows. The others scale its time up from fewer."""

    timeout = 3600

    def setup(self):
        require("cgmm")

    @unit("time ratio")
    def track_fit_time_over_cgmm(self):
        return our_fit(ROWS)["seconds"] / (cgmm_fit()["seconds"] * ROWS / CGMM_ROWS)

    @unit("nats lost per row")
    def track_nll_less_cgmm(self):
        return our_fit(CGMM_ROWS)["nll"] - cgmm_fit()["nll"]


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
        "ratio": best_of(lambda: model.predict(X)) / best_of(lambda: theirs.predict(inputs, X)),
        "excess nll": np.log(densities).mean() - model.log_prob(*held_out()).mean(),
    }


class BesideGmr:
    def setup(self):
        require("gmr")

    @unit("time ratio")
    def track_predict_time_over_gmr(self):
        return beside_gmr()["ratio"]

    @unit("nats lost per row")
    def track_nll_less_gmr(self):
        return beside_gmr()["excess nll"]
