"""What a fit learns about its rows before EM: their extent, and samples of them.

Each result here comes from one block and adds to the next, so it serves every source.
"""

import dataclasses
from typing import Self

import numpy as np

from ..kernels import Array, Request, Rows
from ..model.statistics import Statistics, block_statistics, unit_gaussians
from ..model.validation import check_total_weight, explain_non_finite, slices


@dataclasses.dataclass(frozen=True)
class Survey:
    n_rows: int  # with positive weight
    block_weights: dict[int, float]  # by `Rows.index`
    columns: Statistics  # of what was observed, with each column as a component of one feature
    top_label: int = -1

    def __add__(self, other: "Survey") -> "Survey":
        weights = self.block_weights | other.block_weights
        top_label = max(self.top_label, other.top_label)
        return Survey(self.n_rows + other.n_rows, weights, self.columns + other.columns, top_label)

    @property
    def total_weight(self) -> float:
        return sum(self.block_weights.values())

    @property
    def means(self) -> Array:
        return self.columns.means[:, 0]

    @property
    def variances(self) -> Array:
        return self.columns.blocks[:, 0, 0] / self.columns.counts

    @property
    def block_bounds(self) -> dict[int, tuple[float, float]]:
        """Where each block starts and stops in the running total of weight."""
        edges = np.cumsum([0.0, *self.block_weights.values()]).tolist()
        return dict(zip(self.block_weights, zip(edges, edges[1:])))

    def checked(self) -> Self:
        check_total_weight(self.total_weight)
        if not self.columns.counts.all():
            absent = np.flatnonzero(self.columns.counts == 0).tolist()
            raise ValueError(f"Columns {absent} of X are missing in every row. Remove them.")
        return self


def _columns(counts: Array, means: Array, scatter: Array) -> Statistics:
    return Statistics.of("diagonal", counts, means.reshape(-1, 1), scatter.reshape(-1, 1, 1))


def _observed_columns(rows: Rows, part: slice) -> Statistics:
    X = rows.X[part].astype(np.float64)
    weights = ~np.isnan(X) * (1.0 if rows.weights is None else rows.weights[part, None])
    X, counts = np.where(weights > 0, X, 0.0), weights.sum(axis=0)
    origin = X[weights.argmax(axis=0), np.arange(X.shape[1])]
    with np.errstate(over="ignore", invalid="ignore"):
        means = origin + (weights * (X - origin)).sum(axis=0) / np.where(counts > 0, counts, 1)
        scatter = np.einsum("ij,ij->j", weights * (X - means), X - means)
    if not np.isfinite(scatter).all():
        explain_non_finite(rows)
    return _columns(counts, means, scatter)


def survey_block(n_jobs: int | None, rows: Rows) -> Survey:
    weights = rows.weights
    if rows.has_holes:
        parts = [_observed_columns(rows, part) for part in slices(rows.X)]
        columns = sum(parts[1:], parts[0])
    else:
        # Any row that counts is near enough to the mean for this purpose.
        anchor = rows.X[None, 0 if weights is None else weights.argmax()].astype(np.float64)
        request = Request(assignment="hard", precision="float64", n_jobs=n_jobs)
        whole = block_statistics(
            unit_gaussians("diag", anchor), request, Rows(rows.X, weights, name=rows.name)
        )
        columns = _columns(np.repeat(whole.counts, anchor.size), whole.means, whole.blocks)
    n_rows = len(rows.X) if weights is None else int(np.count_nonzero(weights))
    return Survey(n_rows, {rows.index: rows.total_weight}, columns, rows.top_label)


@dataclasses.dataclass(frozen=True)
class Picked:
    """Copies of chosen rows, in parts that add by joining."""

    parts: list[tuple[Array, Array, Array | None]]  # rows, weights, labels

    def __add__(self, other: "Picked") -> "Picked":
        return Picked(self.parts + other.parts)

    def as_rows(self, allow_missing: bool) -> Rows:
        X, weights, labels = zip(*self.parts)
        known = None if labels[0] is None else np.concatenate(labels)
        return Rows(np.concatenate(X), np.concatenate(weights), known, allow_missing=allow_missing)


def pick(rows: Rows, chosen: Array, weights: Array | None = None) -> Picked:
    """These rows, with their own weights unless others are given."""
    if weights is None:
        weights = np.ones(len(chosen)) if rows.weights is None else rows.weights[chosen]
    return Picked([(rows.X[chosen], weights, None if rows.labels is None else rows.labels[chosen])])


def _rows_at(rows: Rows, offsets: Array) -> Array:
    """The rows in which these sorted offsets into the running total of weight fall."""
    if rows.weights is None:
        return np.minimum(offsets.astype(np.intp), len(rows.X) - 1)
    found, before = np.full(len(offsets), rows.weights.argmax()), 0.0
    for part in slices(rows.X):
        running = before + np.cumsum(rows.weights[part])
        low, high = np.searchsorted(offsets, [before, running[-1]])
        found[low:high] = part.start + np.searchsorted(running, offsets[low:high], side="right")
        before = running[-1]
    return found


def pick_at(positions: Array | None, bounds: dict[int, tuple[float, float]], rows: Rows) -> Picked:
    """This block's part of a sample; with no positions, all of its rows that have weight."""
    if positions is None:
        every = np.arange(len(rows.X))
        return pick(rows, every if rows.weights is None else every[rows.weights > 0])
    start, stop = bounds[rows.index]
    low, high = np.searchsorted(positions, [start, stop])
    each = next(reversed(bounds.values()))[1] / len(positions)
    return pick(rows, _rows_at(rows, positions[low:high] - start), np.full(high - low, each))
