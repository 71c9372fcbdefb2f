"""The sample on which the default start works. It is always a batch of problems, if only of one."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...data import Groups, InMemory, Source
from ...kernels import Array, Density, Engine, Rows, goals
from ...model import Statistics, batch
from ...model.expectation import per_row
from ...model.grouping import consecutive_ranges, places_in_runs
from ...model.validation import slices


def as_source(rows: Rows, sizes: Array, is_grouped: bool, engine: Engine) -> InMemory:
    """Consecutive runs of rows. One problem needs no ranges, and so may run in float32."""
    if is_grouped:
        return Groups(rows.in_ranges(consecutive_ranges(sizes)), engine)
    return InMemory(rows, engine)


@dataclasses.dataclass(frozen=True)
class Sample:
    """float64 rows, whose weights add up to the number of rows that they count for."""

    source: InMemory
    ranges: Array  # (P, 2)
    #: The weight in the whole data for which a weight of 1 here stands, (P,).
    row_weights: Array
    floor: Array  # (P, d), for comparing fits

    @classmethod
    def draw(
        cls,
        source: Source,
        sizes: Array,
        floor: Array,
        rng: np.random.Generator,
        keeps_labels: bool = False,
    ) -> "Sample":
        summary, is_grouped = source.summary, isinstance(source, Groups)
        rows = source.sample(sizes if is_grouped else int(sizes[0]), rng)  # type: ignore[arg-type]
        ranges = np.array([[0, len(rows.X)]]) if rows.ranges is None else rows.ranges
        sizes, worth = ranges[:, 1] - ranges[:, 0], np.asarray(summary.effective_size)
        worth = np.where(sizes < summary.n_rows, np.minimum(sizes, worth), worth)
        row_weights = summary.total_weight / worth
        weights = rows.weights_or_ones / np.repeat(row_weights, sizes)
        labels = rows.labels if keeps_labels else None
        rows = rows.replace(np.asarray(rows.X, float, "C"), sample_weight=weights, labels=labels)
        floor = np.broadcast_to(floor, (len(sizes), source.n_features))
        return cls(as_source(rows, sizes, is_grouped, source.engine), ranges, row_weights, floor)

    @classmethod
    def of_all(cls, source: Source, floor: Array) -> "Sample":
        """One problem's rows in memory, in their own dtype, since they are too many to copy."""
        rows, summary = source.rows, source.summary
        assert rows is not None
        row_weights = np.array([summary.row_weight])
        weights = None if rows.weights is None else rows.weights / row_weights
        whole = InMemory(rows.replace(sample_weight=weights, labels=None), source.engine)
        return cls(whole, np.array([[0, len(rows.X)]]), row_weights, floor.reshape(1, -1))

    @property
    def rows(self) -> Rows:
        return self.source.rows

    @property
    def sizes(self) -> Array:
        return self.ranges[:, 1] - self.ranges[:, 0]

    @property
    def weights(self) -> Array:
        """Each problem's total, (P,)."""
        return self.source.problem_weights + np.zeros(len(self.ranges))

    def take(self, problems: Array) -> "Sample":
        """Some problems, by number. Numbers may repeat, as for several starts."""
        fields = batch.take((self.ranges, self.row_weights, self.floor), problems)
        return Sample(self.source.for_problems(problems), *fields)  # type: ignore[arg-type]

    def in_source_weights(self, statistics: Statistics) -> Statistics:
        return statistics.scaled(self.row_weights)

    def from_source_weights(self, statistics: Statistics) -> Statistics:
        return statistics.scaled(1 / self.row_weights)

    def numbering(self) -> tuple[Array, Array]:
        """For the rows of one problem after another: the problem, and the place in `rows`."""
        problems, places = places_in_runs(self.sizes)
        return problems, self.ranges[problems, 0] + places

    def with_rows(self, rows: Rows, sizes: Array) -> "Sample":
        """The same problems with other rows, in consecutive runs of these sizes."""
        source = as_source(rows, sizes, self.rows.ranges is not None, self.source.engine)
        return Sample(source, consecutive_ranges(sizes), self.row_weights, self.floor)

    def filled(self, values: Array) -> "Sample":
        """With ``values`` (P, d) in the place of what is missing, and without labels."""
        rows = self.rows
        if not rows.has_missing and rows.labels is None:
            return self
        problems, places = self.numbering()
        X = np.where(np.isnan(rows.X[places]), values[problems], rows.X[places])
        return self.with_rows(Rows(X, rows.weights_or_ones[places]), self.sizes)

    def log_densities(self, density: Density) -> Array:
        """Of the rows of one problem after another."""
        return per_row(self.source.engine.exact, density, goals.LogProb(), self.rows)

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce a value for each row, in the order of `numbering`, to one for each problem."""
        return np.asarray(operation.reduceat(values, consecutive_ranges(self.sizes)[:, 0]))

    def joined(self, rare: "RareRows") -> "Sample":
        if not len(rare.X):
            return self
        problems, places = self.numbering()
        problems, own = np.append(problems, rare.problems), self.rows.take(places)
        weights = np.append(own.weights_or_ones, rare.weights / self.row_weights[rare.problems])
        rows = own.replace(np.concatenate([own.X, rare.X]), sample_weight=weights)
        return self.with_rows(rows.take(problems.argsort(kind="stable")), np.bincount(problems))


class RareRows(NamedTuple):
    """Rows of lower density under a fit than any row of its sample, with their own weights."""

    problems: Array
    log_densities: Array
    X: Array
    weights: Array

    @classmethod
    def empty(cls, d: int) -> "RareRows":
        return cls(np.empty(0, np.intp), np.empty(0), np.empty((0, d)), np.empty(0))

    def of_problems(self, problems: Array) -> "RareRows":
        """The rows of these problems, given in rising order, which are numbered anew."""
        kept = batch.take(self, np.isin(self.problems, problems))
        return kept._replace(problems=np.searchsorted(problems, kept.problems))

    def least_likely(self, most: int) -> "RareRows":
        if len(self.X) < 2:
            return self
        order = np.lexsort([self.log_densities, self.problems])
        return batch.take(self, order[places_in_runs(np.bincount(self.problems))[1] < most])


@dataclasses.dataclass(frozen=True)
class _LeastLikely:
    """Rare rows that add across batches, of which only the ``most`` least likely are kept."""

    rare: RareRows
    most: int

    def __add__(self, other: "_LeastLikely") -> "_LeastLikely":
        return _LeastLikely(
            batch.concatenate([self.rare, other.rare]).least_likely(self.most), self.most
        )


def _rare_in_slice(density: Density, edges: Array, engine: Engine, rows: Rows) -> RareRows:
    log_densities = per_row(engine, density, goals.LogProb(), rows)
    ranges = np.array([[0, len(rows.X)]]) if rows.ranges is None else rows.ranges
    sizes = ranges[:, 1] - ranges[:, 0]
    found, ends = np.flatnonzero(log_densities < np.repeat(edges, sizes)), sizes.cumsum()
    problems = np.searchsorted(ends, found, side="right")
    places = found + (ranges[:, 1] - ends)[problems]
    weights = np.ones(len(places)) if rows.weights is None else rows.weights[places]
    rare = RareRows(problems, log_densities[found], rows.X[places].astype(np.float64), weights)
    return batch.take(rare, weights > 0)


def _rare_in_batch(
    density: Density, edges: Array, most: int, engine: Engine, rows: Rows
) -> _LeastLikely:
    parts = map(rows.take, slices(rows.X)) if rows.ranges is None else [rows]
    found = (_rare_in_slice(density, edges, engine, part).least_likely(most) for part in parts)
    return functools.reduce(_LeastLikely.__add__, (_LeastLikely(rare, most) for rare in found))


def find_rare_rows(source: Source, sample: Sample, density: Density, most: int) -> RareRows:
    """Up to ``most`` rows of each problem, from one pass over all of its rows."""
    lowest = sample.reduce(np.minimum, sample.log_densities(density))
    edges = lowest - 1e-3 * (1 + np.abs(lowest))  # so that rounding cannot bring that row in again
    return source.reduce(
        functools.partial(_rare_in_batch, density, edges, most, source.engine)
    ).rare
