"""Greedy, weighted k-means++ (Arthur and Vassilvitskii 2007), for many problems in one call."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit.grid import fma, total, where, zeros
from .jit.memory import fetch, lanes, put, spread
from .jit.policy import entry, helper
from .jit.target import STRIP, VECTOR_BYTES
from .records import Array, array, f8, intp
from .rows import Rows

# The rows of the table of values for each data row.
_WEIGHT, _ONES, _NEAREST, _TRIALS = range(4)


@helper
def _try_centre(columns: Array, table: Array, n_rows: int, row: int, into: int) -> float:
    """Write the squared distances to the nearest centre were ``row`` one, and return their sum."""
    running = zeros(table, 1, STRIP)
    for t in range(0, n_rows, STRIP * lanes(table)):
        distance = zeros(table, 1, STRIP)
        for j in range(len(columns)):
            gap = fetch(columns, j, t, 1, STRIP) - spread(columns, j, row, 1, 1)
            distance = fma(gap, gap, distance)
        nearest = fetch(table, _NEAREST, t, 1, STRIP)
        nearest = where(nearest > distance, distance, nearest)
        put(table, into, t, nearest)
        running = fma(fetch(table, _WEIGHT, t, 1, STRIP), nearest, running)
    return total(running)


@helper
def _row_at(table: Array, n_rows: int, nearest: int, position: float) -> int:
    """The row at a position in the running sum of weight times squared distance."""
    t, step = 0, STRIP * lanes(table)
    while t + step < n_rows:
        mass = total(fetch(table, _WEIGHT, t, 1, STRIP) * fetch(table, nearest, t, 1, STRIP))
        if mass > position:
            break
        t, position = t + step, position - mass
    while t < n_rows - 1 and (position := position - table[_WEIGHT, t] * table[nearest, t]) >= 0:
        t += 1
    return t


@helper
def _load(X: Array, weights: Array, start: int, n_rows: int, columns: Array, table: Array) -> float:
    """Transpose one problem's rows, pad them with rows of weight 0, and return their weight."""
    step, mass = STRIP * lanes(table), 0.0
    for t in range((n_rows + step - 1) // step * step):
        row = start + min(t, n_rows - 1)
        for j in range(len(columns)):
            columns[j, t] = X[row, j]
        table[_WEIGHT, t] = 0.0 if t >= n_rows else weights[row] if len(weights) else 1.0
        table[_ONES, t], table[_NEAREST, t] = 1.0, math.inf
    for t in range(0, n_rows, step):
        mass += total(fetch(table, _WEIGHT, t, 1, STRIP))
    return mass


_TABLE, _GIVEN = array(f8, 2), array(f8, 2, readonly=True)


@entry(
    lambda: types.none(_GIVEN, array(f8, 1, readonly=True), *[_TABLE] * 3, *[array(intp, 2)] * 2)
)
def _choose() -> Any:
    def run(
        X: Array,
        weights: Array,
        draws: Array,
        columns: Array,
        table: Array,
        ranges: Array,
        chosen: Array,
    ) -> None:
        for p in range(len(ranges)):
            start, n_rows = ranges[p, 0], ranges[p, 1] - ranges[p, 0]
            weight, cost = _load(X, weights, start, n_rows, columns, table), 0.0
            for k in range(len(draws)):
                # With no centre yet, or with every distinct row a centre, weight alone decides.
                by, mass = (_NEAREST, cost) if cost > 0 else (_ONES, weight)
                best = 0
                for trial in range(draws.shape[1] if k else 1):
                    row = _row_at(table, n_rows, by, draws[k, trial] * mass)
                    found = _try_centre(columns, table, n_rows, row, _TRIALS + trial)
                    if trial == 0 or found < cost:
                        cost, best, chosen[p, k] = found, trial, start + row
                for t in range(0, n_rows, STRIP * lanes(table)):
                    put(table, _NEAREST, t, fetch(table, _TRIALS + best, t, 1, STRIP))

    return run


def kmeans_plusplus_of_ranges(rows: Rows, n_centres: int, rng: np.random.RandomState) -> Array:
    """The numbers of rows that are spread over each range, (P, K). All share the same draws."""
    assert rows.ranges is not None
    longest, n_trials = np.diff(rows.ranges).max(), 2 + int(math.log(n_centres))
    padded, X = longest + -longest % (STRIP * VECTOR_BYTES // 8), np.asarray(rows.X, float, "C")
    columns, table = np.zeros((X.shape[1], padded)), np.zeros((_TRIALS + n_trials, padded))
    ranges, chosen = (
        np.asarray(rows.ranges, np.intp, "C"),
        np.empty((len(rows.ranges), n_centres), np.intp),
    )
    draws = rng.random((n_centres, n_trials))
    _choose()(X, rows.input.weights, draws, columns, table, ranges, chosen)
    return chosen
