"""Stages that bring the caller's arrays into a tile."""

from typing import Any

from ..jit.memory import gather, lanes, prefetch, store
from ..jit.policy import helper
from ..recipe import stage
from ..records import SCALE, WEIGHT, Array, Job, Precision, Span, Sums, Tile

# Rows read at a time from a wide row-major array: few enough to stay in the first cache.
_VISIT = 16


@helper
def transpose_into(panel: Array, rows: Array, span: Span, element: str) -> None:
    step, width = lanes(panel), rows.shape[1]
    whole = span.size - span.size % step
    visit = _VISIT if abs(rows.strides[0]) > 64 else span.padded
    for begin in range(0, whole, visit):
        for j in range(width):
            for t in range(begin, min(begin + visit, whole), step):
                prefetch(rows, span.start + t + visit + j % step, j)
                store(panel, j, t, gather(panel, rows, span.start + t, None, j, element))
    last = span.start + span.size - 1
    for t in range(whole, span.padded, step):
        for j in range(width):
            store(panel, j, t, gather(panel, rows, span.start + t, last, j, element))


@stage()
def load_rows(precision: Precision, element: str) -> Any:
    """Transpose rows of any dtype and layout into the tile, and set their weights."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        transpose_into(tile.x, job.input.first_bytes, span, element)
        weights, scale, per_row = job.input.weights, job.input.weight_scale, tile.per_row
        if len(weights):
            for t in range(span.size):
                per_row[WEIGHT, t] = weights[span.start + t] * scale
        else:
            for t in range(span.size):
                per_row[WEIGHT, t] = 1.0
        for t in range(span.size, span.padded):
            per_row[WEIGHT, t] = 0.0

    return run


@stage()
def load_outputs(precision: Precision) -> Any:
    """Complete the rows from a second array, so that x and y are read as one without a copy."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        transpose_into(tile.x[job.input.first_bytes.shape[1] :], job.input.side, span, "float64")

    return run


@stage()
def load_responsibilities(precision: Precision) -> Any:
    """Take the caller's responsibilities, or labels, in place of densities and their softmax."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, labels, per_row = tile.r, job.input.labels, tile.per_row
        if len(labels):
            for k in range(len(r)):
                for t in range(span.padded):
                    r[k, t] = 0.0
            for t in range(span.size):
                if labels[span.start + t] >= 0:
                    r[labels[span.start + t], t] = 1.0
        else:
            transpose_into(r, job.input.side, span, "float64")
        for t in range(span.padded):
            per_row[SCALE, t] = per_row[WEIGHT, t]

    return run
