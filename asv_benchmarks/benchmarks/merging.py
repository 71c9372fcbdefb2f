"""Clusters of several components."""

from sklearn.datasets import make_moons
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score

import fastmix

from .common import CheckedFit, allocated, best_of, by_profile, contest, needs, overlapping, unit


def _merged(n_components, n_clusters, **options):
    needs("MergedMixture")
    return fastmix.MergedMixture(fastmix.GaussianMixture(n_components, **options), n_clusters)


class Merged(CheckedFit):
    rows = by_profile("separated3", "separated8")

    def estimator(self):
        return _merged(2 * self.K, self.K, random_state=0)


class Moons:
    @unit("1 - ARI")
    def track_ari_loss(self):
        X, groups = make_moons(by_profile(500, 100_000), noise=0.06, random_state=0)
        return 1 - adjusted_rand_score(groups, _merged(12, 2, random_state=0).fit_predict(X))


class Merging:
    """30 fitted components into 10 clusters."""

    def setup(self):
        needs("MergedMixture")
        self.X = overlapping(by_profile(500, 200_000), 8, 10)
        self.mixture = fastmix.GaussianMixture(30, random_state=0).fit(self.X[:5000])
        self.model = fastmix.MergedMixture(FrozenEstimator(self.mixture), 10).fit(self.X)

    @unit("time ratio")
    def track_time_over_one_score(self):
        return best_of(lambda: self.model.fit(self.X)) / best_of(lambda: self.mixture.score(self.X))

    @unit("MB")
    def track_memory(self):
        return allocated(lambda: self.model.fit(self.X))


@contest(passes=40, has_stand_in=True)
def merged_fit(problem):
    ours = _merged(problem.point.k, "auto", **problem.options)
    return lambda: ours.fit(problem.X), problem.their_fit
