"""Each batch's part of a stratified sample of the rows, and the distinct rows of a sample."""

import numpy as np

from ..kernels import Array, Rows
from ..model.validation import slices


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


def pick_at(
    positions: Array | None, bounds: dict[int, tuple[float, float]], rows: Rows
) -> list[Rows]:
    """Copies of the rows at these positions in the running total of weight, in a list, which adds.

    With no positions, all of the batch's rows that have weight.
    """
    if positions is None:
        chosen = np.flatnonzero(weights := rows.weights_or_ones)
        weights = weights[chosen]
    else:
        start, stop = bounds[rows.index]
        low, high = np.searchsorted(positions, [start, stop])
        chosen = _rows_at(rows, positions[low:high] - start)
        weights = np.full(high - low, next(reversed(bounds.values()))[1] / len(positions))
    return [rows.take(chosen).replace(sample_weight=weights)]


def distinct(rows: Rows) -> Rows:
    """The distinct rows in sorted order, with repeats folded into their weights."""
    X, places = np.unique(rows.X, axis=0, return_inverse=True)
    return rows.replace(X, sample_weight=np.bincount(places.ravel(), rows.weights_or_ones))
