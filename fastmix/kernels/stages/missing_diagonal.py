"""Missing values under diagonal covariances, where no column says anything about another.

``model.table`` has K rows of what a missing value adds to the squared distance, so as to cancel its
column's share of the constant; then K rows of variances.
"""

import math
from typing import Any

from ..jit.grid import fma, fold, where, zeros
from ..jit.memory import fetch, lanes, load, put, spread, store
from ..jit.target import STRIP
from ..recipe import stage
from ..records import Job, Precision, Span, Sums, Tile


@stage()
def masked_density(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, means, scales, table = tile.x, job.model.means, job.model.factors, job.model.table
        for k in range(span.first, span.stop):
            for t in range(0, span.padded, STRIP * lanes(x)):
                distance = zeros(x, 1, STRIP)
                for j in range(len(x)):
                    value = load(x, j, t, 1, STRIP)
                    y = (value - spread(means, k, j, 1, 1)) * spread(scales, k, j, 1, 1)
                    distance += where(value == value, y * y, spread(table, k, j, 1, 1))
                store(tile.r, k, t, fma(distance, -0.5, job.model.constants[k]))

    return run


@stage()
def masked_moments(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, r, model, step = tile.x, tile.r, job.model, lanes(tile.x)
        for k in range(span.first, span.stop):
            for j in range(len(x)):
                mean, centre = spread(model.means, k, j, 1, 1), spread(model.centres, k, j, 1, 1)
                variance = spread(model.table, len(r) + k, j, 1, 1)
                first = second = zeros(x, 1, STRIP)
                for t in range(0, span.padded, STRIP * step):
                    value, weight = load(x, j, t, 1, STRIP), load(r, k, t, 1, STRIP)
                    centred = where(value == value, value, mean) - centre
                    weighted = weight * centred
                    first += weighted
                    second = fma(weighted, centred, second)
                    second += where(value == value, 0.0, weight * variance)
                for sum_, table in ((first, tile.lane_first), (second, tile.lane_second)):
                    put(table, k, j * step, fetch(table, k, j * step, 1, 1) + fold(sum_))

    return run


@stage()
def emit_blended_means(precision: Precision) -> Any:
    """Fill each missing value with the components' means, weighted by responsibility."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, r, means, values = tile.x, tile.r, job.model.means, job.output.values
        for t in range(span.size):
            for j in range(len(x)):
                if math.isnan(x[j, t]):
                    for k in range(len(r)):
                        values[span.target + t, j] += r[k, t] * means[k, j]

    return run
