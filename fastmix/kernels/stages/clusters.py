"""Stages for clusters that are unions of components."""

from typing import Any

from ..jit.grid import Grid, bits, total, zeros
from ..jit.memory import lanes, load, store
from ..jit.policy import helper
from ..jit.target import STRIP
from ..jit.transcendental import log
from ..recipe import stage
from ..records import SCALE, Job, Precision, Span, Sums, Tile


@stage()
def join_components(precision: Precision) -> Any:
    """For each (a, b, 1) in ``model.query``, in order, move b's responsibilities to a."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, pairs = tile.r, job.model.query
        for p in range(len(pairs)):
            if pairs[p, 2]:
                kept, joined = int(pairs[p, 0]), int(pairs[p, 1])
                for t in range(0, span.padded, STRIP * lanes(r)):
                    store(r, kept, t, load(r, kept, t, 1, STRIP) + load(r, joined, t, 1, STRIP))
                    store(r, joined, t, zeros(r, 1, STRIP))

    return run


@helper
def _x_log_x(x: Grid) -> Grid:
    return x * log(x + 1e-30)


@stage(tallies=lambda recipe: {"merge_entropies": (recipe.n_queries,)})
def tally_merges(precision: Precision) -> Any:
    """Sum the entropy that would be lost by merging each pair in ``model.query``."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, pairs = tile.r, job.model.query
        for p in range(len(pairs)):
            first, second, lost = int(pairs[p, 0]), int(pairs[p, 1]), zeros(r, 1, STRIP)
            for t in range(0, span.padded, STRIP * lanes(r)):
                a, b = load(r, first, t, 1, STRIP), load(r, second, t, 1, STRIP)
                if bits(a * b > 0.0):  # the norm that the softmax left out cancels
                    change = _x_log_x(a + b) - _x_log_x(a) - _x_log_x(b)
                    lost += change * load(tile.per_row, SCALE, t, 1, STRIP)
            sums.tallies[0, span.tally + p] += total(lost)

    return run
