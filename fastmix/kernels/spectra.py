"""Eigenvalues under shared volume or shape, and the rotation of shared axes.

A *rule* turns the scatter w (K, d) of each component along each axis into the variances s (K, d)
that minimise the sum of N log s + w / s, with s at least the floor (Celeux and Govaert 1995).
Its letters say whether volume and shape are Equal or Vary.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .jit.policy import entry, helper
from .records import Array, array, f8, intp, record

RULES = ("EE", "VE", "EV", "VV")
_EE, _VE, _EV, _VV = range(4)
_MOST_STEPS = 500
_SETTLED = 1e-13


class _Spectra(NamedTuple):
    rule: int
    floor: float
    counts: Array  # (K,)
    spread: Array  # (K, d), w
    variances: Array  # (K, d), s
    volumes: Array  # (K,), in any common unit; "VE" starts from them
    shape: Array  # (d,)


_SPECTRA = record(_Spectra, intp, f8, array(f8, 1), *[array(f8, 2)] * 2, *[array(f8, 1)] * 2)


@helper
def _total(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@helper
def _lower_bound(floor: float, other_factor: Array) -> float:
    """The least that a volume may be for this shape, or a shape's entry for these volumes."""
    least = math.inf
    for value in other_factor:
        least = min(least, value)
    return floor / least if floor > 0 else 0.0


@helper
def _fit_shape(p: _Spectra) -> None:
    bound, n = _lower_bound(p.floor, p.volumes), _total(p.counts)
    for j in range(len(p.shape)):
        total = 0.0
        for k in range(len(p.counts)):
            total += p.spread[k, j] / p.volumes[k]
        p.shape[j] = max(total / n, bound)


@helper
def _fit_volumes(p: _Spectra) -> float:
    """Returns the largest relative change."""
    bound, change = _lower_bound(p.floor, p.shape), 0.0
    for k in range(len(p.counts)):
        total = 0.0
        for j in range(len(p.shape)):
            total += p.spread[k, j] / p.shape[j]
        volume = max(total / (len(p.shape) * p.counts[k]), bound)
        change = max(change, abs(volume / p.volumes[k] - 1))
        p.volumes[k] = volume
    return change


@helper
def _equal_shapes(p: _Spectra) -> None:
    """Alternate two exact steps, since clipping the variances would break the shared shape."""
    for _ in range(_MOST_STEPS):
        _fit_shape(p)
        if p.rule == _EE or not _fit_volumes(p) > _SETTLED:
            break
    for k in range(len(p.counts)):
        for j in range(len(p.shape)):
            p.variances[k, j] = p.volumes[k] * p.shape[j]


@helper
def _water_level(heights: Array, excess: float) -> tuple[float, int]:
    """The level above which the heights hold ``excess`` in all, and how many reach over it."""
    level, n_above = -math.inf, len(heights) + 1
    while True:
        total, count = 0.0, 0
        for height in heights:
            if height > level:
                total, count = total + height, count + 1
        if count == 0 or count >= n_above:
            return level, n_above
        level, n_above = (total - excess) / count, count


@helper
def _equal_volumes(p: _Spectra) -> None:
    """s = max(floor, w / m), with a level m for each component that makes the volumes equal.

    ``excess`` is the log determinant over that of the floor. The levels must sum to n, and the log
    of their sum is convex in it, so Newton's method climbs to the root without overshooting.
    """
    heights, log_floor, d = p.variances, math.log(p.floor), len(p.shape)
    log_n, excess = math.log(_total(p.counts)), 0.0
    for k in range(len(p.counts)):
        for j in range(d):
            heights[k, j] = math.log(p.spread[k, j]) - log_floor
    for _ in range(_MOST_STEPS):
        total, slope = 0.0, 0.0
        for k in range(len(p.counts)):
            level, n_above = _water_level(heights[k], excess)
            share = math.exp(min(level - log_n, 600.0))  # the cap only shortens a step
            total, slope = total + share, slope + share / n_above
        step = math.log(total) * total / slope
        if not step > 1e-15 * (1 + excess):
            break
        excess += step
    for k in range(len(p.counts)):
        level = _water_level(heights[k], excess)[0]
        for j in range(d):
            # With no scatter at all every shape is as good, so take the sphere.
            rise = excess / d if level == -math.inf else max(heights[k, j] - level, 0.0)
            p.variances[k, j] = math.exp(rise + log_floor)


@helper
def _equal_volumes_unfloored(p: _Spectra) -> bool:
    """Returns whether the result meets the floor."""
    for k in range(len(p.counts)):
        total = 0.0
        for j in range(len(p.shape)):
            total += math.log(p.spread[k, j])
        p.volumes[k] = math.exp(total / len(p.shape))
    volume, is_feasible = _total(p.volumes) / _total(p.counts), True
    for k in range(len(p.counts)):
        for j in range(len(p.shape)):
            p.variances[k, j] = p.spread[k, j] / p.volumes[k] * volume
            is_feasible &= p.floor <= p.variances[k, j] < math.inf
    return is_feasible


@entry(lambda: types.none(_SPECTRA))
def _apply_rule() -> Any:
    def run(p: _Spectra) -> None:
        if p.rule == _VV:
            for k in range(len(p.counts)):
                for j in range(len(p.shape)):
                    p.variances[k, j] = max(p.spread[k, j] / p.counts[k], p.floor)
        elif p.rule != _EV:
            _equal_shapes(p)
        elif not _equal_volumes_unfloored(p) and p.floor > 0:
            _equal_volumes(p)

    return run


def apply_rule(
    rule: str, counts: Array, spread: Array, floor: float, volumes: Array | None = None
) -> Array:
    """The variances (K, d). With no floor, some are 0 or not finite if there is no minimum.

    "VE" is iterative, and does no worse than any variances that have these ``volumes`` (K,).
    """
    n_components, d = spread.shape
    start = volumes / volumes.max() if rule == "VE" and volumes is not None else None
    problem = _Spectra(
        RULES.index(rule),
        float(floor),
        np.array(counts, float),
        np.array(spread, float, order="C"),
        np.empty((n_components, d)),
        np.ones(n_components) if start is None else np.array(start, float),
        np.empty(d),
    )
    _apply_rule()(problem)
    return problem.variances


@helper
def _best_angle(scatter: Array, variances: Array, p: int, q: int) -> float:
    along, across, pooled_along, pooled_across = 0.0, 0.0, 0.0, 0.0
    for k in range(len(variances)):
        pull = 1 / variances[k, q] - 1 / variances[k, p]
        gap = (scatter[p, p, k] - scatter[q, q, k]) / 2
        along, across = along + pull * gap, across + pull * scatter[p, q, k]
        pooled_along, pooled_across = pooled_along + gap, pooled_across + scatter[p, q, k]
    if along == 0 and across == 0:  # every angle is as good, and to stay might be a saddle
        along, across = pooled_along, pooled_across
    return math.atan2(across, along) / 2


@helper
def _turn(first: Array, second: Array, cos: float, sin: float) -> None:
    for i in range(len(first)):
        first[i], second[i] = cos * first[i] + sin * second[i], cos * second[i] - sin * first[i]


@entry(lambda: types.none(array(f8, 3), array(f8, 2), array(f8, 2)))
def _rotate() -> Any:
    def run(scatter: Array, axes: Array, variances: Array) -> None:
        for p in range(len(axes)):
            for q in range(p + 1, len(axes)):
                angle = _best_angle(scatter, variances, p, q)
                cos, sin = math.cos(angle), math.sin(angle)
                _turn(axes[p], axes[q], cos, sin)
                for i in range(len(axes)):
                    _turn(scatter[p, i], scatter[q, i], cos, sin)
                for i in range(len(axes)):
                    _turn(scatter[i, p], scatter[i, q], cos, sin)

    return run


def rotate_axes(scatter: Array, axes: Array, variances: Array) -> Array:
    """Turn each pair of the ``axes`` (d, d; rows) once, by its best angle for fixed variances.

    ``scatter`` (K, d, d) is in the coordinates of those axes. After Flury and Gautschi (1986).
    """
    turned = np.array(axes, float, order="C")
    by_entry = np.array(scatter.transpose(1, 2, 0), float, order="C")
    _rotate()(by_entry, turned, np.array(variances, float, order="C"))
    return turned
