"""Greedy merging of components, from their statistics alone.

A merge widens the covariance, which costs B in log-likelihood (Runnalls 2007), and it saves the
entropy H of choosing between the two. For components far apart the loss is B - H, and as they come
to overlap it falls to 0. The cube root of B^3 + H^3, less H, follows it across that range.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .jit.policy import entry, helper
from .records import Array, array, f8, intp, record

# The cost of a merge is computed for this many of each component's nearest neighbours.
_NEIGHBOURS = 3


class _Components(NamedTuple):
    """One problem. Scatter is whole, (K, d, d), or diagonal, (K, 1, d)."""

    counts: Array  # (K,)
    means: Array  # (K, d)
    scatter: Array
    places: Array  # (K, d), the means in a metric that tells which components are near
    prior_scatter: Array  # (h, d), added to each scatter
    prior_count: float
    floor: Array  # (d,), added to each covariance


class _Scratch(NamedTuple):
    matrix: Array  # (h, d)
    spreads: Array  # (K,), from `_spread`
    partners: Array  # (K,), each component's cheapest merge, or -1 if that must be found again
    losses: Array  # (K,), of that merge
    distances: Array  # (K,)


@helper
def _log_det(matrix: Array) -> float:
    """By an LDL' factorisation in place. Pivots that rounding has spoiled count as tiny."""
    log_det = 0.0
    for j in range(matrix.shape[1]):
        pivot = max(matrix[min(j, len(matrix) - 1), j], 1e-300)
        log_det += math.log(pivot)
        for i in range(j + 1, len(matrix)):
            ratio = matrix[j, i] / pivot
            pivots, target = matrix[j, i:], matrix[i, i:]
            for k in range(len(target)):
                target[k] -= ratio * pivots[k]
    return log_det


@helper
def _joint_scatter(c: _Components, a: int, b: int, out: Array) -> None:
    harmonic = c.counts[a] * c.counts[b] / (c.counts[a] + c.counts[b] + 1e-300)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            row = i if len(out) > 1 else j
            gaps = (c.means[a, row] - c.means[b, row]) * (c.means[a, j] - c.means[b, j])
            out[i, j] = c.scatter[a, i, j] + c.scatter[b, i, j] + harmonic * gaps


@helper
def _spread(c: _Components, count: float, scatter: Array, keep: float, out: Array) -> float:
    """Half the log determinant of the covariance, times the rows and pseudo-rows behind it."""
    size = count + c.prior_count
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = (keep * scatter[i, j] + c.prior_scatter[i, j]) / size
    for j in range(out.shape[1]):
        diagonal = min(j, len(out) - 1)
        out[diagonal, j] = out[diagonal, j] * (1 + 1e-12) + c.floor[j]
    return size * _log_det(out) / 2


@helper
def _loss(c: _Components, s: _Scratch, a: int, b: int, of_prior: float) -> float:
    first, second = c.counts[a] + 1e-300, c.counts[b] + 1e-300
    _joint_scatter(c, a, b, s.matrix)
    joint = _spread(c, first + second, s.matrix, 1.0, s.matrix)
    widening = max(joint + of_prior - s.spreads[a] - s.spreads[b], 0.0)
    entropy = first * math.log1p(second / first) + second * math.log1p(first / second)
    larger = max(widening, entropy)
    return larger * ((widening / larger) ** 3 + (entropy / larger) ** 3) ** (1 / 3) - entropy


@helper
def _find_partner(c: _Components, s: _Scratch, a: int, n_alive: int, of_prior: float) -> None:
    for b in range(n_alive):
        distance = 0.0
        for j in range(c.places.shape[1]):
            distance += (c.places[a, j] - c.places[b, j]) ** 2
        s.distances[b] = math.inf if b == a else min(distance, 1e300)
    s.partners[a], s.losses[a] = (a + 1) % n_alive, math.inf
    for _ in range(min(_NEIGHBOURS, n_alive - 1)):
        nearest = _least(s.distances, n_alive)
        s.distances[nearest] = math.inf
        loss = _loss(c, s, a, nearest, of_prior)
        if loss < s.losses[a]:
            s.partners[a], s.losses[a] = nearest, loss


@helper
def _least(values: Array, n: int) -> int:
    least = 0
    for k in range(n):
        least = k if values[k] < values[least] else least
    return least


@helper
def _absorb(c: _Components, a: int, b: int) -> None:
    """Add component ``b`` to ``a``. The mean steps from the heavier, so that it loses no digits."""
    _joint_scatter(c, a, b, c.scatter[a])
    heavy, light = (a, b) if c.counts[a] >= c.counts[b] else (b, a)
    share = c.counts[light] / (c.counts[a] + c.counts[b] + 1e-300)
    for j in range(c.means.shape[1]):
        c.means[a, j] = c.means[heavy, j] + share * (c.means[light, j] - c.means[heavy, j])
        c.places[a, j] = c.places[heavy, j] + share * (c.places[light, j] - c.places[heavy, j])
    c.counts[a] += c.counts[b]


@helper
def _move(c: _Components, s: _Scratch, source: int, target: int) -> None:
    c.counts[target], s.spreads[target] = c.counts[source], s.spreads[source]
    s.partners[target], s.losses[target] = s.partners[source], s.losses[source]
    for j in range(c.means.shape[1]):
        c.means[target, j], c.places[target, j] = c.means[source, j], c.places[source, j]
        for i in range(c.scatter.shape[1]):
            c.scatter[target, i, j] = c.scatter[source, i, j]


@helper
def _merge_down(c: _Components, s: _Scratch, n_left: int) -> None:
    of_prior = _spread(c, 0.0, c.prior_scatter, 0.0, s.matrix)
    for k in range(len(c.counts)):
        s.spreads[k], s.partners[k] = _spread(c, c.counts[k], c.scatter[k], 1.0, s.matrix), -1
    for last in range(len(c.counts) - 1, n_left - 1, -1):
        for k in range(last + 1):
            if s.partners[k] < 0:
                _find_partner(c, s, k, last + 1, of_prior)
        cheapest = _least(s.losses, last + 1)
        a, b = min(cheapest, s.partners[cheapest]), max(cheapest, s.partners[cheapest])
        _absorb(c, a, b)
        s.spreads[a], s.partners[a] = _spread(c, c.counts[a], c.scatter[a], 1.0, s.matrix), -1
        _move(c, s, last, b)
        for k in range(last):
            partner = s.partners[k]
            s.partners[k] = -1 if partner in (a, b) else b if partner == last else partner


_LINE, _TABLE, _STACK = (array(f8, ndim) for ndim in (1, 2, 3))
_SCRATCH = record(_Scratch, _TABLE, _LINE, array(intp, 1), _LINE, _LINE)
_BATCH = record(_Components, _TABLE, _STACK, array(f8, 4), _STACK, _STACK, _LINE, _TABLE)


@entry(lambda: types.none(_BATCH, _SCRATCH, intp))
def _merge() -> Any:
    def run(b: Any, s: _Scratch, n_left: int) -> None:
        for p in range(len(b.counts)):
            prior = b.prior_scatter[p], b.prior_count[p], b.floor[p]
            _merge_down(
                _Components(b.counts[p], b.means[p], b.scatter[p], b.places[p], *prior), s, n_left
            )

    return run


def merge_cheapest(
    moments: tuple[Array, Array, Array],
    places: Array,
    prior: tuple[Array, Array],
    floor: Array,
    n_left: int,
) -> tuple[Array, Array, Array]:
    """Counts, means and scatter with ``n_left`` components, for each of P problems.

    The other arguments are the fields of `_Components`, each with a leading axis of problems.
    """
    copies = [np.array(a, np.float64, order="C") for a in (*moments, places, *prior, floor)]
    K = copies[0].shape[1]
    lines = np.empty(K), np.empty(K, np.intp), np.empty(K), np.empty(K)
    _merge()(_Components._make(copies), _Scratch(np.empty(copies[2].shape[2:]), *lines), n_left)
    counts, means, scatter = (np.ascontiguousarray(a[:, :n_left]) for a in copies[:3])
    return counts, means, scatter
