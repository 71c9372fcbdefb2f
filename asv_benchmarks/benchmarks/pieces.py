"""Tools that keep their own EM, and build it from Mixture, Statistics and maximize."""

import numpy as np

import fastmix

from .common import best_of, by_profile, needs, overlapping, require, unit

_KINDS = {"diag": "diagonal", "full": "full"}


def _hmm_classes(family):
    """hmmlearn's GaussianHMM, and the same on our pieces, by how often it calls them."""
    from hmmlearn.base import BaseHMM
    from hmmlearn.hmm import GaussianHMM

    class EachSequence(GaussianHMM):
        def _estep_begin(self):
            even = np.full(self.n_components, 1 / self.n_components)
            self._gaussians = fastmix.Mixture(even, self.means_, self._covars_, family)
            self._parts = []

        def _compute_log_likelihood(self, X):
            return self._gaussians.component_log_prob(X)

        def _accumulate_sufficient_statistics(self, stats, X, lattice, resp, *lattices):
            BaseHMM._accumulate_sufficient_statistics(self, stats, X, lattice, resp, *lattices)
            self._keep(X, resp)

        def _keep(self, X, resp):
            self._parts.append(_summed(X, resp))

        def _do_mstep(self, stats):
            BaseHMM._do_mstep(self, stats)
            gaussians = fastmix.maximize(sum(self._parts), family, eigenvalue_floor=self.min_covar)
            self.means_, self._covars_ = gaussians.means, gaussians.covariances

    class EachIteration(EachSequence):
        def _do_estep(self, X, lengths):
            self._estep_begin()
            self._posteriors, table = [], self._gaussians.component_log_prob(X)
            result = super()._do_estep(table, lengths)
            self._parts = [_summed(X, np.concatenate(self._posteriors))]
            return result

        def _compute_log_likelihood(self, table):
            return table

        def _keep(self, table, resp):
            self._posteriors.append(resp)

    def _summed(X, resp):
        return fastmix.Statistics.from_responsibilities(X, resp, kind=_KINDS[family])

    return {"stock": GaussianHMM, "iteration": EachIteration, "sequence": EachSequence}


class Hmmlearn:
    """Five iterations of GaussianHMM with 8 states, on our pieces and on its own.

    "scaling" is hmmlearn's faster forward-backward pass, and "log" its default. Both sides run it.
    """

    params = [
        by_profile(
            [(50, "diag", 3)], [(50, "diag", 16), (20_000, "diag", 16), (20_000, "full", 16)]
        ),
        ["iteration", "sequence"],
        by_profile(["log"], ["log", "scaling"]),
    ]
    param_names = ["steps, covariances, d", "calls for each", "implementation"]

    def setup(self, case, *_):
        require("hmmlearn")
        needs("Statistics.from_responsibilities.kind")
        self.X = overlapping(by_profile(200, 20_000), case[2], 8)

    def _fit(self, name, steps, family, implementation):
        X, options = self.X, {"n_iter": 5, "tol": -np.inf, "implementation": implementation}
        model = _hmm_classes(family)[name](8, family, init_params="", covars_prior=0, **options)
        model.startprob_, model.transmat_ = np.full(8, 1 / 8), np.full((8, 8), 1 / 8)
        model.means_ = X[:8]
        unit_matrices = np.tile(np.eye(X.shape[1]), (8, 1, 1))
        model.covars_ = unit_matrices if family == "full" else np.ones_like(X[:8])
        return model.fit(X, [steps] * (len(X) // steps))

    @unit("time ratio")
    def track_time_over_hmmlearn(self, case, calls, implementation):
        ours, theirs = (
            best_of(lambda name=name: self._fit(name, *case[:2], implementation))
            for name in (calls, "stock")
        )
        return ours / theirs
