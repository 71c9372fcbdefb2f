"""Starts for rows that have error covariances.

Every start is found on the rows as they were observed. Its covariances are then too wide, which is
the safe side: EM shrinks a variance much faster than it grows one that is lost in the errors.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from ...data import InMemory, Source
from ...kernels import Array, Rows, Safeguards
from ...model import Mixture, Statistics
from ...model.families import UNCONSTRAINED
from ...model.maximization import Maximizer
from ...model.row_errors import error_variances
from ..loop import Fit, Trace, em
from ..loop.learner import MaximumLikelihood
from ..loop.stopping import LittleLeft
from .initial import Starter
from .search import sample_sizes

_PILOT_STEPS, _PILOT_RULE = 30, LittleLeft(1e-4)
# The search is repeated on this share of the rows, if their errors are less than half the median.
_PRECISE_SHARE = 0.25


@dataclasses.dataclass(kw_only=True)
class DeconvolvingStarter(Starter):
    """Its ``source`` holds the observed rows, and ``noisy`` the same rows with their errors."""

    noisy: Source

    @functools.cached_property
    def _sample(self) -> Rows:
        size = sample_sizes(self.source, self.n_components)[0] / _PRECISE_SHARE
        return self.noisy.sample(int(size), np.random.default_rng(0))

    def _pilot(self, rows: Rows, statistics: Statistics) -> Fit[Mixture]:
        """A short run on some rows, with their errors."""
        family, source = UNCONSTRAINED[self.family.layout], InMemory(rows, self.noisy.engine)
        floor = Safeguards.floored(self.columns().floor_for(family.is_scale_free))
        maximizer = Maximizer(family, floor, on_empty="reseed", engine=source.engine)
        learner = MaximumLikelihood(source, maximizer)
        return em.run(learner, maximizer(statistics), _PILOT_RULE, Trace(_PILOT_STEPS), True)

    @functools.cached_property
    def _precise_rows(self) -> Rows | None:
        """Rows with much smaller errors than most, which may show clusters that the rest blur."""
        rows, variances = self._sample, self.source.summary.variances + self.columns().floor
        assert rows.errors is not None
        own = np.where(np.isnan(rows.X), variances, error_variances(rows.errors))
        noise = (own / variances).sum(axis=1)
        limit, median = np.quantile(noise, [_PRECISE_SHARE, 0.5])
        chosen = np.flatnonzero(noise <= limit)
        is_enough = len(chosen) >= 5 * self.n_components * (len(variances) + 1)
        if not is_enough or 2 * noise[chosen].mean() >= median:
            return None
        precise = rows.take(chosen).replace(error_covariances=None)
        return None if np.isnan(precise.X).all(axis=0).any() else precise

    def _draw(self) -> Statistics:
        """Of two searches, the one that a short run with the errors finds likelier."""
        start, is_search = super()._draw(), isinstance(self.method, str) and self.method == "auto"
        if not is_search or self.n_components == 1 or (rows := self._precise_rows) is None:
            return start
        problem = self.family, self.n_components, "auto", self.columns, self.rng, self.means
        other = Starter(InMemory(rows, self.source.engine), *problem).statistics()
        other = other.scaled(self.source.total_weight / rows.total_weight)
        return max(start, other, key=lambda each: float(self._pilot(self._sample, each).objective))

    def preview(self, start: Mixture | None = None) -> tuple[Array, Callable[[], Statistics]]:
        """Shrinkage must aim at the clusters' own covariances, and not at the observed ones."""
        shares, clusters = super().preview(start)

        def deconvolved() -> Statistics:
            # These clusters need not be numbered as the labels are.
            statistics = self._pilot(self._sample.replace(labels=None), clusters()).statistics
            assert statistics is not None
            return statistics

        return shares, deconvolved
