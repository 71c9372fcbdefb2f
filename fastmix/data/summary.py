"""What a fit learns about its rows before EM: their number, weight and column moments."""

import dataclasses
import itertools
from typing import Self

import numpy as np
from scipy import linalg

from ..kernels import DIAGONAL, Array, Engine, Gaussians, Rows
from ..kernels.goals import LogLikelihood, SumMoments
from ..model.expectation import batch_statistics, checked_pass
from ..model.row_errors import error_variances
from ..model.statistics import Statistics
from ..model.validation import check_total_weight, explain_non_finite, slices


@dataclasses.dataclass(frozen=True)
class Summary:
    """The sizes and column moments of some rows. Those of batches add, so any source has one."""

    n_rows: int  # with positive weight
    batch_weights: dict[int, float]  # by `Rows.index`
    #: The root of the sum of squared weights, which cannot overflow where the sum does not.
    weight_norm: float
    columns: Statistics  # of what was observed, with each column as a component of one feature
    top_label: int = -1
    #: The largest variance among the rows' errors, if they have any.
    top_error: float | None = None

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.n_rows + other.n_rows,
            self.batch_weights | other.batch_weights,
            float(np.hypot(self.weight_norm, other.weight_norm)),
            self.columns + other.columns,
            max(self.top_label, other.top_label),
            self.top_error
            if other.top_error is None
            else max(self.top_error or 0, other.top_error),
        )

    def without_errors(self) -> "Summary":
        return dataclasses.replace(self, top_error=None)

    @property
    def total_weight(self) -> float:
        return sum(self.batch_weights.values())

    @property
    def effective_size(self) -> float:
        """The rows that the data count for: the larger of their weight and Kish's size."""
        return np.maximum(self.total_weight, (self.total_weight / self.weight_norm) ** 2)

    @property
    def row_weight(self) -> float:
        """The weight of one of the `effective_size` rows."""
        return self.total_weight / self.effective_size

    @property
    def means(self) -> Array:
        return self.columns.means[..., 0]

    @property
    def variances(self) -> Array:
        return self.columns.matrices[..., 0, 0] / self.columns.counts

    @property
    def batch_bounds(self) -> dict[int, tuple[float, float]]:
        """Where each batch starts and stops in the running total of weight."""
        edges = itertools.accumulate(self.batch_weights.values(), initial=0.0)
        return dict(zip(self.batch_weights, itertools.pairwise(edges)))

    def checked(self) -> Self:
        check_total_weight(self.total_weight)
        if not self.columns.counts.all():
            absent = np.flatnonzero(self.columns.counts == 0).tolist()
            raise ValueError(f"Columns {absent} of X are missing in every row. Remove them.")
        return self


def _columns(counts: Array, means: Array, scatter: Array) -> Statistics:
    return Statistics.of(DIAGONAL, counts, means[..., None], scatter[..., None, None])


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


def complete_columns(engine: Engine, rows: Rows, anchors: Array) -> Statistics:
    """The column moments of rows that lack no value. ``anchors`` numbers a row of each problem.

    Any row that counts is near enough to the mean to sum about.
    """
    density = Gaussians.at(DIAGONAL, rows.X[anchors][..., None, :].astype(np.float64))
    plain = rows.replace(**dict.fromkeys(rows.side.keys() - {"sample_weight"}))
    whole = batch_statistics(engine, density, SumMoments("hard"), plain)
    counts = whole.counts.repeat(rows.X.shape[1], axis=-1)
    return _columns(counts, whole.means[..., 0, :], whole.matrices[..., 0, 0, :])


def _top_error(engine: Engine, rows: Rows, centre: Array) -> float | None:
    """A pass finds any bad error here, where its row can be named."""
    if rows.errors is None:
        return None
    checked_pass(engine, Gaussians.at(DIAGONAL, centre), LogLikelihood(), rows.replace(labels=None))
    return float(np.fmax.reduce(error_variances(rows.errors), axis=None, initial=0))


def summarize(engine: Engine, rows: Rows) -> Summary:
    weights, n_rows = rows.weights, len(rows.X)
    if rows.has_missing:
        parts = [_observed_columns(rows, part) for part in slices(rows.X)]
        columns = sum(parts[1:], parts[0])
    else:
        columns = complete_columns(
            engine, rows, np.array(0 if weights is None else weights.argmax())
        )
    top_error = _top_error(engine, rows, columns.means.T)
    norm = n_rows**0.5
    if weights is not None:
        n_rows, norm = (
            int(np.count_nonzero(weights)),
            float(linalg.norm(weights, check_finite=False)),
        )
    return Summary(
        n_rows, {rows.index: rows.total_weight}, norm, columns, rows.top_label, top_error
    )
