"""The start of a model that explains outliers itself, by a background or by heavy tails.

The plain search gives components to distant rows. Here it sees only the rows in dense places. How
many those are is unknown, so several shares are tried, and the model itself picks among the fits.
"""

import dataclasses
from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from ...data import Groups
from ...data.sampling import distinct
from ...kernels import Array, Rows, openmp_limit
from ...model import Mixture, Statistics, batch
from ...model.expectation import assigned
from ...model.extension import Extension
from ..floor import Columns
from .initial import Starter
from .sample import Sample
from .search import sample_sizes, search
from .settings import SETTINGS
from .trials import Trials

#: Gives Gaussians their background or their tails.
Extend = Callable[[Mixture], Mixture]

# The shares of the weight that are left out of the searches. With wider steps, one share can leave
# outliers in while the next already takes a small group out.
_TRIMMED = np.array([0.02, 0.06, 0.18, 0.5])
# A group needs about this many rows in the sample for its place to count as dense.
_NEIGHBOURS = 10
_PILOT_STEPS = 30
# Beyond this many columns a tree finds neighbours more slowly than matrix products do.
_TREE_COLUMNS = 4
_SEARCH = SETTINGS._replace(least_share=1.0, rare_rows=0)


def _scales(columns: Columns) -> Array:
    """The width of the middle three quarters of each column, which is never 0."""
    eighth = columns.quantiles.shape[-1] // 8
    low, high = columns.quantiles[:, [eighth, -1 - eighth]].T
    return high - low + np.sqrt(columns.wide_floor)


def _densest_first(rows: Rows, columns: Columns) -> Rows:
    """In the order of a nearest-neighbour estimate of the density."""
    (n, d), medians = rows.X.shape, np.median(columns.quantiles, axis=-1)
    Z = (rows.X - medians) / _scales(columns)
    finder = NearestNeighbors(algorithm="kd_tree" if d <= _TREE_COLUMNS else "brute")
    with openmp_limit(1):
        distances, neighbours = finder.fit(Z).kneighbors(Z, min(_NEIGHBOURS, n))
    masses, n_live = rows.weights_or_ones[neighbours].sum(axis=1), np.sum(~columns.is_dead)
    log_volumes = n_live * np.log(distances[:, -1] + 1e-300)
    return rows.take(np.argsort(log_volumes - np.log(masses), kind="stable"))


def _log_prior_of_weights(statistics: Statistics) -> Array:
    """A Dirichlet prior of d + 1 rows for each component.

    Without it, spare components would gain a little more from chance clumps of outliers than from
    splitting a group.
    """
    return (statistics.means.shape[-1] + 1) * np.log(statistics.shares + 1e-12).sum(axis=-1)


@dataclasses.dataclass(kw_only=True)
class RobustStarter(Starter):
    extend: Extend
    #: The winner of the last search, from which the start takes the model's own parameters.
    _pilot: Extension | None = None

    def completed(self, gaussians: Mixture) -> Mixture:
        if self._pilot is None or not self._is_only_searched:
            return self.extend(gaussians)
        return self._pilot.updated(gaussians)

    @property
    def _is_only_searched(self) -> bool:
        """Whether the start's components are the pilot's, in the same order."""
        return self.method == "auto" and self.means is None and not self.source.is_labelled

    def _extend_each(self, mixtures: Mixture) -> Mixture:
        return batch.stack([self.extend(batch.take(mixtures, p)) for p in range(len(_TRIMMED))])

    def _sample(self, rng: np.random.Generator) -> tuple[Sample, Array]:
        """A sample with its densest rows first, and how many of them each search gets."""
        source, columns = self.source, self.columns()
        sizes = sample_sizes(source, self.n_components, _SEARCH)
        sample = Sample.draw(source, sizes, columns.wide_floor, rng)
        sample.rows.check_exact("a background or heavy tails")
        # Repeats are folded, since a row's copies would be all of its neighbours.
        rows = _densest_first(distinct(sample.rows), columns)
        running, n = np.cumsum(rows.weights_or_ones), len(rows.X)
        kept = np.searchsorted(running, running[-1] * (1 - _TRIMMED) * (1 - 1e-9), side="right")
        kept = np.clip(kept, min(2 * self.n_components, n), n)
        return sample.with_rows(rows, np.array([n])), kept

    def around_means(self, means: Array) -> Statistics:
        """Each mean gets the denser half of the rows nearest to it, however sparse those are."""
        rows, scales = self._sample(np.random.default_rng(0))[0].rows, _scales(self.columns())
        labels = cdist(rows.X / scales, means / scales, "sqeuclidean").argmin(axis=1)
        for k in range(len(means)):
            running = np.cumsum(rows.weights_or_ones[own := np.flatnonzero(labels == k)])
            labels[own[running > running[-1:] * (0.5 + 1e-9)]] = -1
        if labels.max() < 0:  # no mean is nearest to two rows
            return super().around_means(means)
        found = assigned(
            rows.replace(labels=labels), len(means), self.family.layout, self.source.engine
        )
        return found.scaled(self.source.total_weight / found.counts.sum())

    def searched(self, rng: np.random.Generator) -> Statistics:
        (sample, kept), layout = self._sample(rng), self.family.layout
        ranges = np.column_stack([np.zeros_like(kept), kept])
        dense = Groups(sample.rows.in_ranges(ranges), self.source.engine)
        columns = batch.stack([self.columns()] * len(kept))
        starts = search(dense, layout, self.n_components, columns, rng, _SEARCH)
        samples = sample.take(np.zeros_like(kept))
        trials = Trials(layout, SETTINGS).run(
            samples, starts, _PILOT_STEPS, extend=self._extend_each
        )
        merits = trials.merit + _log_prior_of_weights(trials.statistics) / samples.weights
        best = batch.take(trials._replace(merit=merits).best_of_each(len(kept)), 0)
        self._pilot = cast(Extension, best.mixture)
        return best.statistics.scaled(sample.row_weights[0])
