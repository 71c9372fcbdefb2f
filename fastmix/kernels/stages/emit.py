"""Stages that write results for each row."""

from typing import Any

from ..jit.grid import Grid, bits, total, zeros
from ..jit.memory import lanes, load, store
from ..jit.policy import helper
from ..jit.target import STRIP
from ..jit.transcendental import log
from ..records import (
    LOG_LIKELIHOOD,
    LOG_PROB,
    MERGES,
    R_LOG_R,
    SCALE,
    TEMPORARY,
    WEIGHT,
    Job,
    Span,
    Sums,
    Tile,
    stage,
)
from .assign import likeliest


@stage
def emit_table(precision: str) -> Any:
    """Write ``tile.r``, whether it holds log densities or responsibilities."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, values = tile.r, job.output.values
        for t in range(span.size):
            row = values[span.start + t]
            for k in range(len(r)):
                row[k] = r[k, t]

    return run


@stage
def emit_log_prob(precision: str) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        values, per_row = job.output.values, tile.per_row
        for t in range(span.size):
            values[span.start + t, 0] = per_row[LOG_PROB, t]

    return run


@stage
def find_likeliest(precision: str) -> Any:
    """Write labels if they are wanted, and tally the peaks so that a bad value shows."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row, labels = tile.r, tile.per_row, job.output.labels
        peaks = zeros(r, 1, STRIP)
        for t in range(0, span.padded, STRIP * lanes(r)):
            winner, peak = likeliest(r, t)
            store(per_row, TEMPORARY, t, winner)
            peaks += peak
        sums.tallies[0, len(r) + LOG_LIKELIHOOD] += total(peaks)
        if len(labels):
            for t in range(span.size):
                labels[span.start + t] = int(per_row[TEMPORARY, t])

    return run


@stage
def tally_certainty(precision: str) -> Any:
    """Sum weight * log(largest responsibility), in the place of sum r log r."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row = tile.r, tile.per_row
        running = zeros(r, 1, STRIP)
        for t in range(0, span.padded, STRIP * lanes(r)):
            norm = zeros(r, 1, STRIP)  # the softmax left 1 for the largest
            for k in range(len(r)):
                norm += load(r, k, t, 1, STRIP)
            running += load(per_row, WEIGHT, t, 1, STRIP) * log(norm)
        sums.tallies[0, len(r) + R_LOG_R] -= total(running)

    return run


@helper
def _x_log_x(x: Grid) -> Grid:
    return x * log(x + 1e-30)


@stage
def tally_merges(precision: str) -> Any:
    """Sum the entropy that would be lost by merging each of ``model.pairs``."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, pairs = tile.r, job.model.pairs
        for p in range(len(pairs)):
            first, second, lost = pairs[p, 0], pairs[p, 1], zeros(r, 1, STRIP)
            for t in range(0, span.padded, STRIP * lanes(r)):
                a, b = load(r, first, t, 1, STRIP), load(r, second, t, 1, STRIP)
                if bits(a * b > 0.0):  # the norm that the softmax left out cancels
                    change = _x_log_x(a + b) - _x_log_x(a) - _x_log_x(b)
                    lost += change * load(tile.per_row, SCALE, t, 1, STRIP)
            sums.tallies[0, len(r) + MERGES + p] += total(lost)

    return run
