"""Memory at d = 6 and K = 24, which must not grow with the rows."""

import numpy as np

import fastmix

from .common import allocated, by_profile, overlapping, timed, unit


class Memory:
    params, param_names = [by_profile([2000], [2_000_000, 20_000_000])], ["n"]

    def setup(self, n):
        # Tiled, so that making the rows does not set the process's peak.
        block = overlapping(min(n, 200_000), 6, 24)
        self.X = np.tile(block, (n // len(block), 1))
        self.model = fastmix.GaussianMixture(24, max_iter=2, random_state=0)
        timed(lambda: self.model.fit(block).score(block))  # compiles

    @unit("MB")
    def track_fit_beyond_the_data(self, n):
        return allocated(lambda: self.model.fit(self.X))

    @unit("MB")
    def track_score_beyond_the_data(self, n):
        return allocated(lambda: self.model.score(self.X))

    def peakmem_fit(self, n):
        self.model.fit(self.X)
