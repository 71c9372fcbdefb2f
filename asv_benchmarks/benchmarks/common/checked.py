"""Base classes that put a benchmark into the regression check, ``compare.py``."""

import abc

import numpy as np
from sklearn.metrics import adjusted_rand_score

from .costs import unit
from .datasets import clusters
from .profiles import by_profile
from .timing import allocated, timed


class Checked:
    """Its ``time_`` benchmarks, and its tracks whose unit has an allowance, judge every push.

    A timed call is made dozens of times, so it should take under 0.2 s in the quick profile.
    """


class CheckedFit(Checked, abc.ABC):
    """An estimator's time, memory and quality, on `K` overlapping clusters.

    A subclass gives `estimator`. It may replace `fit`, `log_density` and `predict`, and set a
    benchmark that does not apply to None.
    """

    K = 4
    rows = by_profile("overlapping3", "overlapping8")
    n = by_profile(500, 20_000, 200_000)

    @abc.abstractmethod
    def estimator(self, *params):
        """A seeded model, not yet fitted."""

    def fit(self):
        self.model.fit(self.X)

    def log_density(self):
        return self.model.score_samples(self.new_rows)

    def predict(self):
        return self.model.predict(self.new_rows)

    def setup(self, *params):
        self.model = self.estimator(*params)
        X, groups = clusters(self.rows, 2 * self.n, self.K)
        (self.X, self.new_rows), self.new_groups = np.split(X, 2), groups[self.n :]
        timed(self.fit)  # compiles

    def time_fit(self, *_):
        self.fit()

    def time_score(self, *_):
        self.log_density()

    @unit("MB")
    def track_fit_memory(self, *_):
        return allocated(self.fit)

    @unit("nats lost per row")
    def track_nll(self, *_):
        return -float(np.mean(self.log_density()))

    @unit("1 - ARI")
    def track_ari_loss(self, *_):
        return 1 - adjusted_rand_score(self.new_groups, self.predict())
