"""The one stage that conditional EM adds: the curvature of its bounds on the gates."""

import math
from typing import Any

from ..jit.pointers import call
from ..jit.policy import helper
from ..records import LOG_PROB, WEIGHT, Array, Job, Span, Sums, Tile, stage

#: The tables have a node at every sqrt(rho) = j / NODES_PER_UNIT, up to rho = TABLE_END.
NODES_PER_UNIT, TABLE_END = 32, 256
# Linear interpolation can fall short of the true curve by 1.6e-4, which would void the bound.
_MARGIN = 1.001


@helper
def curvature(table: Array, rho: float) -> float:
    """F(rho) for a table of one row, and G(rho) for the second of two."""
    if rho < TABLE_END:
        position = math.sqrt(rho) * NODES_PER_UNIT
        node, row = int(position), len(table) - 1
        low, high = table[row, node], table[row, node + 1]
        return _MARGIN * (low + (position - node) * (high - low))
    if len(table) == 1:
        return 1 / (rho - 3)
    return 1 / (math.log(rho / 2) + math.log(math.log(rho / 2)))


@stage
def tally_curvature(precision: str) -> Any:
    """Sum weight * c * curvature(rho) for each gate, where c is its amplitude over all gates' sum.

    A row far from every gate can overflow the sum. Infinity is then a safe overestimate.
    """

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row, table = tile.r, tile.per_row, job.model.table
        call(job.schedule.inner[0], job, tile, sums, span)  # the softmax overwrote the densities
        for k in range(len(r)):
            constant, running = job.model.constants[k], 0.0
            for t in range(span.size):
                rho = 2.0 * (constant - r[k, t])
                if per_row[WEIGHT, t] > 0 and rho > 0:
                    c = math.exp(constant - per_row[LOG_PROB, t])
                    running += per_row[WEIGHT, t] * c * curvature(table, rho)
            sums.tallies[0, k] += running

    return run
