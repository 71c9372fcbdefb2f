"""Clusters of several components, by merging (Baudry, Raftery, Celeux, Lo and Gottardo 2010).

Each step joins the two clusters whose union lowers the entropy of the responsibilities most. It
takes one pass, which measures the new cluster against the others.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data import Source
from ..kernels import Array, Density, Engine, Rows, goals
from ..model.expectation import Totals, checked_pass
from ..model.prediction import runs
from ..model.validation import explain_non_finite

# Clusters lie apart if their union removes less entropy than this for each row of the lighter one.
# Two equal Gaussians do at about 4 standard deviations.
_LEAST_OVERLAP = 0.1
# Responsibilities are held for this many pairs of a row and a component at a time.
_RUN_ELEMENTS = 1 << 18


class Hierarchy(NamedTuple):
    """The K - 1 merges, in order. A cluster goes by the number of one of its components."""

    pairs: Array  # (K - 1, 2), the cluster that stays and the one that it absorbs
    gains: Array  # (K - 1,), the entropy that each removes
    lighter: Array  # (K - 1,), the weight of rows in the lighter of the two
    counts: Array  # (K,), the weight of rows in each component
    n_occupied: int  # the components that hold rows; the others are absorbed first

    @property
    def entropies(self) -> Array:
        """The entropy that is left to remove with 1, 2, ..., K clusters."""
        return np.append(0.0, self.gains[::-1].cumsum())

    def cut(self, n_clusters: int) -> Array:
        """The cluster of each component, numbered from the heaviest."""
        owners = np.arange(len(self.counts))
        for kept, absorbed in self.pairs[: len(owners) - n_clusters]:
            owners[owners == absorbed] = kept
        _, clusters = np.unique(owners, return_inverse=True)
        by_weight = np.argsort(-np.bincount(clusters, self.counts), kind="stable")
        return np.argsort(by_weight)[clusters]

    def natural_size(self) -> int:
        """The elbow of the entropy, or more if that would join clusters that lie apart."""
        size = elbow(self.entropies[: self.n_occupied])
        # Long clusters touch only at their ends, so no more than a component's rows are counted.
        rows = np.minimum(self.lighter, self.counts.sum() / self.n_occupied)
        is_apart = (self.gains < _LEAST_OVERLAP * rows)[::-1]
        while size < self.n_occupied and is_apart[size - 1]:
            size += 1
        return size


def _line_error(values: Array) -> float:
    """The sum of squared residuals about the best straight line."""
    x, y = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    return float(np.square(y - x * (x @ y) / (x @ x)).sum())


def elbow(entropies: Array) -> int:
    """The number of clusters at which two straight lines fit the curve best, or 1 for too few."""

    def error(size: int) -> float:
        return _line_error(entropies[:size]) + _line_error(entropies[size - 1 :])

    return min(range(2, len(entropies)), key=error, default=1)


def _tallies(engine: Engine, density: Density, query: Array, rows: Rows) -> Totals:
    return Totals(checked_pass(engine, density, goals.ClusterEntropies(query), rows))


def _measure(source: Source, density: Density, merged: list[Array], pairs: Array) -> Totals:
    """What merging each pair would gain, after the merges so far."""
    query = np.column_stack(
        [np.vstack([*merged, pairs]), np.arange(len(merged) + len(pairs)) < len(merged)]
    )
    found = source.reduce(functools.partial(_tallies, source.engine.exact, density, query))
    return Totals(found, merge_entropies=found["merge_entropies"][len(merged) :])


def merge_by_entropy(source: Source, density: Density) -> Hierarchy:
    K = len(density.means)
    pairs, gains = np.column_stack(np.triu_indices(K, 1)), np.full((K, K), -np.inf)
    found = _measure(source, density, [], pairs)
    counts = found["counts"]
    sizes, is_left = counts.copy(), np.ones(K, bool)
    # A component without rows overlaps nothing, and would otherwise be left as a cluster.
    is_empty = counts < min(source.total_weight / source.summary.effective_size / 2, counts.max())
    merged: list[Array] = []
    steps = np.empty((2, K - 1))
    for step in range(K - 1):
        gains[*pairs.T] = gains[*pairs.T[::-1]] = found["merge_entropies"]
        waiting = (is_empty & is_left)[None, :] & ~is_empty[:, None]
        choices = np.where(waiting, gains, -np.inf) if waiting.any() else gains
        kept, absorbed = np.unravel_index(choices.argmax(), (K, K))
        merged.append(np.array([kept, absorbed]))
        steps[:, step] = gains[kept, absorbed], min(sizes[kept], sizes[absorbed])
        sizes[kept] += sizes[absorbed]
        gains[absorbed], gains[:, absorbed], is_left[absorbed] = -np.inf, -np.inf, False
        others = np.flatnonzero(is_left & (np.arange(K) != kept))
        if len(others):
            pairs = np.column_stack([np.full_like(others, kept), others])
            found = _measure(source, density, merged, pairs)
    order = np.array(merged, np.intp).reshape(-1, 2)
    return Hierarchy(order, steps[0], steps[1], counts, int(np.count_nonzero(~is_empty)))


class Clusters(NamedTuple):
    """Unions of components, which assign rows without a table of every responsibility.

    A background joins none of them. Its label is -1 and its column the last.
    """

    density: Density
    owners: Array  # (K,), the cluster of each component
    engine: Engine

    def _by_runs(self, rows: Rows, function: Callable[[Array], Array]) -> Array:
        density, goal = self.density.replace(shares=None), goals.Responsibilities()
        rows = rows.replace(sample_weight=None)
        owners = np.append(self.owners, np.full(int(density.has_background), len(self.owners)))
        order = np.argsort(owners, kind="stable")
        firsts = np.flatnonzero(np.diff(owners[order], prepend=-1))
        parts = []
        for run in runs(max(len(rows.X), 1), len(order), _RUN_ELEMENTS):
            try:
                shares = self.engine.run(rows.take(run), density, goal)
            except FloatingPointError:
                explain_non_finite(rows)
            parts.append(function(np.add.reduceat(shares[:, order], firsts, axis=1)))
        return np.concatenate(parts)

    def responsibilities(self, rows: Rows) -> Array:
        return self._by_runs(rows, np.asarray)

    def labels(self, rows: Rows) -> Array:
        names = np.append(np.arange(self.owners.max() + 1), -1)
        return self._by_runs(rows, lambda shares: names[shares.argmax(axis=1)])
