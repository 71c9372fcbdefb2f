"""Bisecting k-means (Steinbach, Karypis and Kumar 2000), which seeds K centres in O(n d log K).

Every cell is cut in two on trial, and the cut that lowers the sum of squares most is made. The
result depends neither on the order of the rows nor on whether weights stand for repeats.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from .jit.grid import fma, total, where, zeros
from .jit.memory import fetch, lanes, put, spread
from .jit.policy import entry, helper
from .jit.target import STRIP, VECTOR_BYTES
from .records import Array, array, f8, intp, record

# The rows of `_Scratch.per_row`, of `_Scratch.planes` and of `_Scratch.cells`.
_WEIGHT, _FAR_WEIGHT = range(2)
_TRIED, _BEST, _MEAN = range(3)
_START, _CUT, _STOP = range(3)
# Lloyd's steps for a cut that starts through the mean, and for one that starts at the farthest row.
_CENTRAL_STEPS, _OUTER_STEPS = 5, 2


class _Scratch(NamedTuple):
    points: Array  # (n, d), one problem's rows in its metric
    weights: Array  # (n,)
    order: Array  # (n,), row numbers, in which each cell is a run
    columns: Array  # (d, padded n), one cell's points about their mean
    per_row: Array  # (2, padded n)
    planes: Array  # (3, d + 1), a normal and then a threshold
    cells: Array  # (3, K), places in `order`
    gains: Array  # (K,), of each cell's cut, or 0 if it has none


@helper
def _measure(X: Array, weights: Array, factor: Array, s: _Scratch) -> None:
    d = X.shape[1]
    for t in range(len(X)):
        s.order[t], s.weights[t] = t, weights[t]
        for i in range(d):
            value = factor[0, i] * X[t, i] if len(factor) == 1 else 0.0
            for j in range(0 if len(factor) == 1 else i + 1):
                value += factor[i, j] * X[t, j]
            s.points[t, i] = value


@helper
def _mean(points: Array, s: _Scratch, start: int, stop: int, out: Array) -> float:
    """Write the mean of a run of `order`, and return its weight."""
    weight, d = 0.0, points.shape[1]
    for j in range(d):
        out[j] = 0.0
    for t in range(start, stop):
        row = s.order[t]
        weight += s.weights[row]
        for j in range(d):
            out[j] += s.weights[row] * points[row, j]
    for j in range(d):
        out[j] /= weight
    return weight


@helper
def _gather(s: _Scratch, start: int, stop: int, padded: int) -> int:
    """Fill `columns` with a cell, and return the place there of its farthest row."""
    farthest, reach = 0, 0.0
    for t in range(padded):
        row, distance = s.order[min(start + t, stop - 1)], 0.0
        s.per_row[_WEIGHT, t] = s.weights[row] if start + t < stop else 0.0
        for j in range(len(s.columns)):
            s.columns[j, t] = offset = s.points[row, j] - s.planes[_MEAN, j]
            distance += offset * offset
        if distance > reach:
            farthest, reach = t, distance
    return farthest


@helper
def _weigh_far_side(s: _Scratch, plane: int, padded: int) -> float:
    d, running = len(s.columns), zeros(s.per_row, 1, STRIP)
    for t in range(0, padded, STRIP * lanes(s.per_row)):
        nothing = height = zeros(s.per_row, 1, STRIP)
        for j in range(d):
            height = fma(fetch(s.columns, j, t, 1, STRIP), spread(s.planes, plane, j, 1, 1), height)
        is_far = height > spread(s.planes, plane, d, 1, 1)
        weights = where(is_far, fetch(s.per_row, _WEIGHT, t, 1, STRIP), nothing)
        put(s.per_row, _FAR_WEIGHT, t, weights)
        running = running + weights
    return total(running)


@helper
def _two_means(s: _Scratch, padded: int, weight: float, n_steps: int) -> float:
    """Move the tried plane by Lloyd's steps, and return its fall in the sum of squares."""
    d, gain = len(s.columns), 0.0
    for _ in range(n_steps):
        far, length = _weigh_far_side(s, _TRIED, padded), 0.0
        if not 0 < far < weight * (1 - 1e-12):
            return 0.0
        for j in range(d):
            running = zeros(s.per_row, 1, STRIP)
            for t in range(0, padded, STRIP * lanes(s.per_row)):
                weights = fetch(s.per_row, _FAR_WEIGHT, t, 1, STRIP)
                running = fma(weights, fetch(s.columns, j, t, 1, STRIP), running)
            s.planes[_TRIED, j] = total(running)
            length += s.planes[_TRIED, j] ** 2
        # The points sum to 0, so the two means lie along the far side's sum.
        s.planes[_TRIED, d] = length * (1 / far - 1 / (weight - far)) / 2
        gain = length * (1 / far + 1 / (weight - far))
    return gain


@helper
def _try_cuts(s: _Scratch, cell: int, normal: Array) -> None:
    """Find a cell's cut, and move the rows beyond it to the front of its run."""
    start, stop, d = s.cells[_START, cell], s.cells[_STOP, cell], len(s.columns)
    padded = stop - start + (start - stop) % (STRIP * lanes(s.per_row))
    weight = _mean(s.points, s, start, stop, s.planes[_MEAN])
    farthest, best = _gather(s, start, stop, padded), 0.0
    for is_outer in range(2):
        s.planes[_TRIED, d] = 0.0
        for j in range(d):
            s.planes[_TRIED, j] = s.columns[j, farthest] if is_outer else normal[j]
            s.planes[_TRIED, d] += is_outer * s.columns[j, farthest] ** 2 / 2
        gain = _two_means(s, padded, weight, _OUTER_STEPS if is_outer else _CENTRAL_STEPS)
        if gain > best * (1 + 1e-9):
            best = gain
            for j in range(d + 1):
                s.planes[_BEST, j] = s.planes[_TRIED, j]
    _weigh_far_side(s, _BEST, padded)
    cut = start
    for t in range(start, stop):
        if s.per_row[_FAR_WEIGHT, t - start] > 0 and best > 0:
            s.order[t], s.order[cut] = s.order[cut], s.order[t]
            cut += 1
    s.cells[_CUT, cell], s.gains[cell] = cut, best if start < cut < stop else 0.0


@helper
def _divide(s: _Scratch, n_rows: int, normals: Array) -> int:
    """Cut until there are K cells or none can be cut, and return their number."""
    s.cells[_START, 0], s.cells[_STOP, 0] = 0, n_rows
    chosen, n_cells = 0, len(s.gains)
    for new in range(1, n_cells):
        for side in range(min(new, 2)):  # the halves of the last cut
            _try_cuts(s, new - 1 if side else chosen, normals[2 * new + side - 2])
        for cell in range(new):
            chosen = cell if s.gains[cell] > s.gains[chosen] else chosen
        if s.gains[chosen] == 0:
            return new
        s.cells[_START, new], s.cells[_STOP, new] = s.cells[_START, chosen], s.cells[_CUT, chosen]
        s.cells[_START, chosen] = s.cells[_CUT, chosen]
    return n_cells


_TABLE = array(f8, 2)
_SCRATCH = record(
    _Scratch, _TABLE, array(f8, 1), array(intp, 1), *[_TABLE] * 3, array(intp, 2), array(f8, 1)
)
_ARGUMENTS = _TABLE, array(f8, 1), array(intp, 2), array(f8, 3), array(f8, 3), _SCRATCH


@entry(lambda: types.none(*_ARGUMENTS, _TABLE, array(f8, 3)))
def _bisect() -> Any:
    def run(
        X: Array,
        weights: Array,
        ranges: Array,
        factors: Array,
        normals: Array,
        s: _Scratch,
        counts: Array,
        means: Array,
    ) -> None:
        for p in range(len(ranges)):
            rows = X[ranges[p, 0] : ranges[p, 1]]
            _measure(rows, weights[ranges[p, 0] : ranges[p, 1]], factors[p], s)
            n_cells = _divide(s, len(rows), normals[p % len(normals)])
            for k in range(counts.shape[1]):
                cell = min(k, n_cells - 1)
                weight = _mean(rows, s, s.cells[_START, cell], s.cells[_STOP, cell], means[p, k])
                counts[p, k] = weight if k == cell else 0.0

    return run


def bisect(
    X: Array, weights: Array, ranges: Array, factors: Array, normals: Array
) -> tuple[Array, Array]:
    """The counts (P, K) and means (P, K, d) of the cells into which each range of rows is cut.

    Problem p measures distances after ``factors[p]``: a lower triangle (d, d), or scales (1, d).
    Its cuts start from the random directions ``normals[p % len(normals)]``, (2 K, d).
    Weights must be positive. If too few rows differ, the last cells are empty copies of another.
    """
    n, d, n_cells = int(np.diff(ranges).max()), X.shape[1], normals.shape[1] // 2
    padded = n + -n % (STRIP * VECTOR_BYTES // 8)
    scratch = _Scratch(
        np.empty((n, d)),
        np.empty(n),
        np.empty(n, np.intp),
        np.empty((d, padded)),
        np.empty((2, padded)),
        np.zeros((3, d + 1)),
        np.empty((3, n_cells), np.intp),
        np.empty(n_cells),
    )
    X, weights, factors = (np.ascontiguousarray(a, np.float64) for a in (X, weights, factors))
    ranges = np.ascontiguousarray(ranges, np.intp)
    counts, means = np.empty((len(ranges), n_cells)), np.empty((len(ranges), n_cells, d))
    _bisect()(X, weights, ranges, factors, normals, scratch, counts, means)
    return counts, means
