"""Greedy, weighted k-means++ (Arthur and Vassilvitskii 2007)."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit.grid import fma, total, where, zeros
from .jit.memory import fetch, lanes, put, spread
from .jit.policy import entry, helper
from .jit.target import STRIP, VECTOR_BYTES
from .records import Array, array, f8, intp

# The rows of the table of values for each data row.
_WEIGHT, _NEAREST, _RUNNING, _TRIALS = range(4)


@helper
def _try_centre(columns: Array, table: Array, row: int, into: int) -> float:
    """Write the squared distances to the nearest centre were ``row`` one, and return their sum."""
    running = zeros(table, 1, STRIP)
    for t in range(0, columns.shape[1], STRIP * lanes(table)):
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
def _accumulate(table: Array, n_rows: int, by_distance: bool) -> float:
    running = 0.0
    for t in range(n_rows):
        running += table[_WEIGHT, t] * (table[_NEAREST, t] if by_distance else 1.0)
        table[_RUNNING, t] = running
    return running


@helper
def _row_at(table: Array, n_rows: int, position: float) -> int:
    low, high = 0, n_rows - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if table[_RUNNING, middle] > position else (middle + 1, high)
    return low


@entry(lambda: types.none(*[array(f8, 2)] * 3, array(intp, 1), intp))
def _choose() -> Any:
    def run(columns: Array, table: Array, draws: Array, chosen: Array, n_rows: int) -> None:
        for k in range(len(chosen)):
            mass = _accumulate(table, n_rows, k > 0)
            if mass == 0:  # every distinct row is a centre already
                mass = _accumulate(table, n_rows, False)
            given, least, best = chosen[k], math.inf, 0
            for trial in range(draws.shape[1] if k > 0 and given < 0 else 1):
                row = given if given >= 0 else _row_at(table, n_rows, draws[k, trial] * mass)
                cost = _try_centre(columns, table, row, _TRIALS + trial)
                if trial == 0 or cost < least:
                    least, best, chosen[k] = cost, trial, row
            for t in range(n_rows):
                table[_NEAREST, t] = table[_TRIALS + best, t]

    return run


def seed_rows(Z: Array, weights: Array, chosen: Array, rng: np.random.Generator) -> Array:
    """Spread centres over the rows of ``Z`` (n, d), in the entries of ``chosen`` that are -1."""
    n_rows, chosen = len(Z), np.array(chosen, np.intp)
    padded, n_trials = (
        n_rows + -n_rows % (STRIP * VECTOR_BYTES // 8),
        2 + int(math.log(len(chosen))),
    )
    columns, table = np.zeros((Z.shape[1], padded)), np.zeros((_TRIALS + n_trials, padded))
    columns[:, :n_rows], table[_WEIGHT, :n_rows], table[_NEAREST, :n_rows] = Z.T, weights, math.inf
    _choose()(columns, table, rng.random((len(chosen), n_trials)), chosen, n_rows)
    return chosen
