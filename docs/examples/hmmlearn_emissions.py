"""hmmlearn's GaussianHMM, with diagonal covariances and fastmix as its emission step."""

import numpy as np
from hmmlearn.base import BaseHMM
from hmmlearn.hmm import GaussianHMM

from fastmix import Mixture, Statistics, maximize


class FastHMM(GaussianHMM):
    def _do_estep(self, X, lengths):
        even = np.full(self.n_components, 1 / self.n_components)
        table = Mixture(even, self.means_, self._covars_, "diag").component_log_prob(X)
        chain = _Chain(self.n_components, params="st")
        vars(chain).update(startprob_=self.startprob_, transmat_=self.transmat_, posteriors=[])
        stats, log_likelihood = chain._do_estep(table, lengths)
        resp = np.concatenate(chain.posteriors)
        stats["emissions"] = Statistics.from_responsibilities(X, resp, kind="diagonal")
        return stats, log_likelihood

    def _do_mstep(self, stats):
        BaseHMM._do_mstep(self, stats)
        gaussians = maximize(stats["emissions"], "diag", eigenvalue_floor=self.min_covar)
        self.means_, self.covars_ = gaussians.means, gaussians.covariances


class _Chain(BaseHMM):
    """The hidden chain alone, whose observations are the states' log densities."""

    def _compute_log_likelihood(self, table):
        return table

    def _accumulate_sufficient_statistics(self, stats, table, lattice, posteriors, *lattices):
        super()._accumulate_sufficient_statistics(stats, table, lattice, posteriors, *lattices)
        self.posteriors.append(posteriors)


rng = np.random.default_rng(0)
states = np.cumsum(rng.random(2000) < 0.05) % 2
X, lengths = rng.normal(size=(2000, 2)) + 2 * states[:, None], [50] * 40

fast = FastHMM(2, random_state=0).fit(X, lengths)
stock = GaussianHMM(2, covars_prior=0, random_state=0).fit(X, lengths)
print(fast.transmat_.round(2))
assert np.allclose(fast.means_, stock.means_) and np.allclose(fast.covars_, stock.covars_)
