"""Many small mixtures in one call, beside a loop over scikit-learn's; and adapting to a prior."""

import statistics

import numpy as np
import sklearn.mixture
from threadpoolctl import threadpool_limits

import fastmix

from .common import CheckedFit, best_of, by_profile, contest, measured, needs, timed, unit

N_GROUPS = by_profile(8, 5000)
# scikit-learn's loop runs on this many of the groups, and its time is scaled up.
N_LOOPED = by_profile(2, 150, 5000)
SHAPES = by_profile([(3, 2)], [(1, 2), (2, 3), (3, 3)])  # columns and components
QUICK_START = {"init_params": "k-means++", "tol": 1e-3}


def groups_of(n_groups, d, K, n_rows=None):
    """Tables of 200 to 5,000 rows, each with K clusters of its own about 4 widths apart."""
    rng, tables = np.random.default_rng(d), []
    for _ in range(n_groups):
        n = n_rows or int(rng.integers(200, by_profile(300, 5000)))
        members = rng.choice(K, n, p=rng.dirichlet(np.full(K, 5.0)))
        noise = rng.normal(size=(n, d)) * rng.uniform(0.6, 1.4, (K, d))[members]
        tables.append(noise + rng.normal(scale=3 / np.sqrt(d), size=(K, d))[members])
    return tables


def _their_fit(job, X, K):
    if job != "search":
        options = QUICK_START if job == "k-means++" else {}
        return sklearn.mixture.GaussianMixture(K, random_state=0, **options).fit(X)
    fits = (sklearn.mixture.GaussianMixture(k, random_state=0).fit(X) for k in (1, 2, 3))
    return min(fits, key=lambda fit: fit.bic(X))


def _ours(job, K, n_jobs):
    needs("GroupedMixture")
    shared = {"random_state": 0, "n_jobs": n_jobs}
    if job == "search":
        return fastmix.GroupedMixture(fastmix.MixtureSearch([1, 2, 3], "full", **shared))
    options = QUICK_START if job == "k-means++" else {}
    return fastmix.GroupedMixture(fastmix.GaussianMixture(K, **shared, **options))


@measured
def beside_the_loop(job, d, K):
    tables, model = groups_of(N_GROUPS, d, K), _ours(job, K, 1)
    X, groups = np.concatenate(tables), np.repeat(np.arange(N_GROUPS), [len(t) for t in tables])
    looped = tables[:N_LOOPED]
    timed(lambda: model.fit(looped))  # compiles
    with threadpool_limits(1):
        theirs, fits = timed(lambda: [_their_fit(job, table, K) for table in looped])
        ours = timed(lambda: model.fit(X, groups=groups))[0]
    two = timed(lambda: _ours(job, K, 2).fit(X, groups=groups))[0]
    leads = [
        model[g].score(table) - fit.score(table) for g, (table, fit) in enumerate(zip(looped, fits))
    ]
    return {
        "seconds": ours,
        "ratio": ours / (theirs * N_GROUPS / N_LOOPED),
        "two": two / ours,
        "loss": -statistics.mean(leads),
    }


class ManyGroups:
    """Both on one thread."""

    params, param_names = [["k-means++", "default", "search"], SHAPES], ["job", "shape"]

    @unit("seconds")
    def track_fit(self, job, shape):
        return beside_the_loop(job, *shape)["seconds"]

    @unit("time ratio")
    def track_time_over_sklearn(self, job, shape):
        return beside_the_loop(job, *shape)["ratio"]

    @unit("time ratio")
    def track_two_threads_over_one(self, job, shape):
        return beside_the_loop(job, *shape)["two"]

    @unit("nats lost per row")
    def track_fitted_rows_over_sklearn_nll(self, job, shape):
        return beside_the_loop(job, *shape)["loss"]


class OneSmallFit:
    """A default fit of one such group at a time, on one thread."""

    params = [by_profile([(200, 3, 2)], [(200, 1, 2), (1000, 1, 2), (1000, 2, 3), (5000, 3, 3)])]
    param_names = ["shape"]

    @unit("time ratio")
    def track_time_over_sklearn(self, shape):
        n, d, K = shape
        tables = groups_of(by_profile(1, 30), d, K, n)

        def loop(model):
            return best_of(lambda: [model.fit(table) for table in tables])

        with threadpool_limits(1):
            ours = loop(fastmix.GaussianMixture(K, random_state=0, n_jobs=1))
            return ours / loop(sklearn.mixture.GaussianMixture(K, random_state=0))


class Grouped(CheckedFit):
    """Ten groups that have the same clusters."""

    track_ari_loss = None  # each group numbers its components for itself

    def estimator(self):
        return _ours("default", self.K, None)

    def _groups(self):
        return np.arange(self.n) % by_profile(2, 10)

    def fit(self):
        self.model.fit(self.X, groups=self._groups())

    def log_density(self):
        return self.model.score_samples(self.new_rows, self._groups())


class Adapted(CheckedFit):
    """From a model of the first 200 rows."""

    def estimator(self):
        needs("GaussianMixture.prior")
        return fastmix.GaussianMixture(self.K)

    def fit(self):
        if self.model.prior is None:
            self.model.prior = (
                fastmix.GaussianMixture(self.K, random_state=0).fit(self.X[:200]).mixture_
            )
        self.model.fit(self.X)


@contest(passes=40, goal=lambda point: 10 if point.n >= 50_000 and point.d <= 3 else 1)
def grouped_fit(problem):
    """Groups of about a thousand rows."""
    n, K = problem.point.n, problem.point.k
    n_groups = max(n // max(1000, 4 * K), 1)
    ours = fastmix.GroupedMixture(fastmix.GaussianMixture(K, random_state=0, **problem.options))
    theirs = sklearn.mixture.GaussianMixture(K, covariance_type=problem.their_family)
    groups, tables = np.arange(n) % n_groups, [problem.clean[g::n_groups] for g in range(n_groups)]
    return lambda: ours.fit(problem.X, groups=groups), lambda: list(map(theirs.fit, tables))


@contest(passes=40, has_stand_in=True)
def adapted_fit(problem):
    ours = fastmix.GaussianMixture(
        problem.point.k, prior=problem.models[0].mixture_, **problem.options
    )
    return lambda: ours.fit(problem.X), problem.their_fit
