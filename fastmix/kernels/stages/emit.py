"""Stages that write results for each row."""

from typing import Any

from ..jit.grid import total, zeros
from ..jit.memory import lanes, load, store
from ..jit.target import STRIP
from ..jit.transcendental import log
from ..recipe import stage
from ..records import (
    LOG_PROB,
    TEMPORARY,
    WEIGHT,
    Job,
    Precision,
    Span,
    Sums,
    Tile,
)
from .assign import likeliest


@stage()
def emit_table(precision: Precision) -> Any:
    """Write ``tile.r``, whether it holds log densities or responsibilities."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, values = tile.r, job.output.values
        for t in range(span.size):
            row = values[span.target + t]
            for k in range(len(r)):
                row[k] = r[k, t]

    return run


@stage()
def emit_log_prob(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        values, per_row = job.output.values, tile.per_row
        for t in range(span.size):
            values[span.target + t, 0] = per_row[LOG_PROB, t]

    return run


@stage(tallies=lambda recipe: {"log_likelihood": ()})
def find_likeliest(precision: Precision) -> Any:
    """Write labels if they are wanted, and tally the peaks so that a bad value shows."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row, labels = tile.r, tile.per_row, job.output.labels
        peaks = zeros(r, 1, STRIP)
        for t in range(0, span.padded, STRIP * lanes(r)):
            winner, peak = likeliest(r, t)
            store(per_row, TEMPORARY, t, winner)
            peaks += peak
        sums.tallies[0, span.tally] += total(peaks)
        if len(labels):
            for t in range(span.size):
                label = int(per_row[TEMPORARY, t])
                labels[span.target + t] = label if label < span.stop else -1  # the background

    return run


@stage(tallies=lambda recipe: {"certainty": ()})
def tally_certainty(precision: Precision) -> Any:
    """Sum weight * log(largest responsibility)."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row = tile.r, tile.per_row
        running = zeros(r, 1, STRIP)
        for t in range(0, span.padded, STRIP * lanes(r)):
            norm = zeros(r, 1, STRIP)  # the softmax left 1 for the largest
            for k in range(len(r)):
                norm += load(r, k, t, 1, STRIP)
            running += load(per_row, WEIGHT, t, 1, STRIP) * log(norm)
        sums.tallies[0, span.tally] -= total(running)

    return run
