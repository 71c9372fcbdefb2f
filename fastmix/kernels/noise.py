"""Gaussian noise by Box and Muller's transform, whose vector form outruns NumPy's ziggurat."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit.grid import Grid, fma, sqrt, zeros
from .jit.memory import fetch, lanes, put
from .jit.policy import entry, helper
from .jit.target import STRIP
from .jit.transcendental import log
from .records import Array, array, f8

# Values are drawn in runs that stay in cache.
_RUN = 1 << 12


@helper
def _taylor(square: Grid, first: int, like: Array) -> Grid:
    """cos x for ``first`` = 1, and sin x / x for 2, given x squared, for |x| up to pi / 2."""
    result = zeros(like, 1, STRIP) + 1.0
    for n in range(first + 20, 0, -2):
        result = fma(result, square * (-1.0 / (n * (n + 1))), 1.0)
    return result


@entry(lambda: types.none(array(f8, 2)))
def _transform() -> Any:
    def run(pairs: Array) -> None:
        for t in range(0, pairs.shape[1], STRIP * lanes(pairs)):
            radius = sqrt(-2.0 * log(1.0 - fetch(pairs, 0, t, 1, STRIP)))
            half = (fetch(pairs, 1, t, 1, STRIP) - 0.5) * math.pi  # of the angle
            cos, sin = _taylor(half * half, 1, pairs), half * _taylor(half * half, 2, pairs)
            put(pairs, 0, t, radius * (cos + sin) * (cos - sin))
            put(pairs, 1, t, radius * 2.0 * sin * cos)

    return run


def white_noise(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Independent standard normal values."""
    values = np.empty(shape)
    flat = values.reshape(-1)
    whole = len(flat) - len(flat) % _RUN
    for pairs in flat[:whole].reshape(-1, 2, _RUN // 2):
        _transform()(rng.random(out=pairs))
    rng.standard_normal(out=flat[whole:])
    return values
