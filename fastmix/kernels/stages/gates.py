"""The stages that conditional mixtures add: the curvature of CEM's bounds, and E[y | x]."""

import math
from typing import Any

import numpy as np

from ..jit.grid import fma, maximum, sqrt, where, zeros
from ..jit.memory import lanes, load, spread, store
from ..jit.pointers import call
from ..jit.policy import helper
from ..jit.target import STRIP
from ..jit.transcendental import exp
from ..recipe import stage
from ..records import (
    ADDRESS,
    LOG_PROB,
    SCALE,
    TEMPORARY,
    WEIGHT,
    Array,
    Job,
    Precision,
    Span,
    Sums,
    Tile,
)

_NODES_PER_UNIT, _END = 32, 16
#: The whitened distances at which a curve is tabulated.
NODES = np.arange(_END * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
_BEYOND = len(NODES)
# The vector exp holds within this range.
_MOST_LOG = 700.0


def curve_table(values: Array, constant: float, linear: float, logarithmic: float) -> Array:
    """A curve as the query of `Curvatures`: ``values`` at the `NODES`, and a formula beyond them.

    With rho the squared distance and l = log(rho / 2), the formula is the reciprocal of
    ``constant + linear * rho + logarithmic * (l + log l)``.
    """
    return np.array([[*values, constant, linear, logarithmic]])


@helper
def _look_up(table: Array, distance: float) -> float:
    if distance < _END:
        position = distance * _NODES_PER_UNIT
        node = int(position)
        return table[0, node] + (position - node) * (table[0, node + 1] - table[0, node])
    rho = distance * distance
    logs = math.log(rho / 2) + math.log(math.log(rho / 2))
    return 1 / (table[0, _BEYOND] + table[0, _BEYOND + 1] * rho + table[0, _BEYOND + 2] * logs)


@helper
def _measure_rows(job: Job, tile: Tile, k: int, n_rows: int) -> None:
    """Leave each row's distance from gate k in TEMPORARY, and its weight * c in SCALE."""
    r, per_row, constant = tile.r, tile.per_row, job.model.constants[k]
    for t in range(0, n_rows, STRIP * lanes(r)):
        rho = (load(r, k, t, 1, STRIP) - constant) * -2.0
        store(per_row, TEMPORARY, t, sqrt(maximum(rho, 0.0)))
        log_c = load(per_row, LOG_PROB, t, 1, STRIP) * -1.0 + constant
        c = where(log_c > _MOST_LOG, math.inf, exp(maximum(log_c, -_MOST_LOG)))
        store(per_row, SCALE, t, c * load(per_row, WEIGHT, t, 1, STRIP))


@stage(tallies=lambda recipe: {"curvatures": (recipe.n_components,)})
def tally_curvature(precision: Precision) -> Any:
    """Sum weight * c * curve(distance) for each gate, where c is its amplitude over all gates' sum.

    A row far from every gate can overflow the sum. Infinity is then a safe overestimate.
    """

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        per_row, table = tile.per_row, job.model.query
        # The softmax overwrote the densities.
        call(job.schedule.inner[0, ADDRESS], job, tile, sums, span)
        for k in range(len(tile.r)):
            _measure_rows(job, tile, k, span.padded)
            running = 0.0
            for t in range(span.size):
                if per_row[WEIGHT, t] > 0 and per_row[TEMPORARY, t] > 0:
                    running += per_row[SCALE, t] * _look_up(table, per_row[TEMPORARY, t])
            sums.tallies[0, span.tally + k] += running

    return run


@helper
def _blend_planes(tile: Tile, planes: Array, output: int, n_outputs: int, n_rows: int) -> None:
    """Leave in TEMPORARY the mean of one output's planes, under the softmax of the gates."""
    x, r, per_row = tile.x, tile.r, tile.per_row
    nothing = zeros(r, 1, STRIP)
    for t in range(0, n_rows, STRIP * lanes(r)):
        blend = nothing
        for k in range(len(r)):
            row = k * n_outputs + output
            height = nothing + spread(planes, row, len(x), 1, 1)
            for j in range(len(x)):
                height = fma(spread(planes, row, j, 1, 1), load(x, j, t, 1, STRIP), height)
            blend = fma(load(r, k, t, 1, STRIP), height, blend)
        store(per_row, TEMPORARY, t, blend * load(per_row, SCALE, t, 1, STRIP))


@stage()
def emit_regression(precision: Precision) -> Any:
    """Write E[y | x]. The query has a row for each gate and output: slopes, then the intercept."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        values, per_row = job.output.values, tile.per_row
        for output in range(values.shape[1]):
            _blend_planes(tile, job.model.query, output, values.shape[1], span.padded)
            for t in range(span.size):
                values[span.target + t, output] = per_row[TEMPORARY, t]

    return run
