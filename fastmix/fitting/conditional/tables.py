"""How curved the two bounds on a gate must be, as functions of a row's squared distance rho.

Each is the supremum of a ratio over one variable, found by a scan and Brent's method.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from ...kernels import Array
from ...kernels.stages.gates import NODES, curve_table

# Linear interpolation can fall short of the true curve by 1.6e-4, which would void the bound.
_MARGIN = 1.001
# Closer to 0 than this, a ratio is 0 / 0 in floating point and its series is used.
_NEAR = 1e-4


def _supremum(ratio: Callable, series: Callable, low: float, high: float) -> float:
    def negative(at: float) -> float:
        return -(series(at) if abs(at) < _NEAR else ratio(at))

    scan = np.linspace(low, high, 200)
    is_near = np.abs(scan) < _NEAR
    best = np.where(is_near, series(scan), ratio(np.where(is_near, 1.0, scan))).argmax()
    bounds = scan[max(best - 1, 0)], scan[min(best + 1, len(scan) - 1)]
    brent = minimize_scalar(negative, bounds=bounds, method="bounded", options={"xatol": 1e-10})
    return -float(brent.fun)


def mean_curvature(rho: float) -> float:
    """F(rho), for the parabola under a shift of the mean by t towards the row."""
    if rho == 0:
        return 0.0
    a, height = math.sqrt(rho), math.exp(-rho / 2)
    return _supremum(
        lambda t: (np.exp(-((a - t) ** 2) / 2) - height * (1 + a * t)) / t**2,
        lambda t: height * ((rho - 1) / 2 + t * a * (rho - 3) / 6),
        -2 / a - 4,
        a + 1,
    )


def covariance_curvature(rho: float) -> float:
    """G(rho), for the log-Gaussian under a precision scaled by exp(v) along the row."""
    if rho == 0:
        return 0.0
    height = math.exp(-rho / 2)

    def ratio(v: Array) -> Array:
        change = np.expm1(v)
        return (np.exp(-rho * np.exp(v) / 2) - height * (1 - rho * change / 2)) / (change - v)

    found = _supremum(ratio, lambda v: height * rho**2 / 4 * (1 + v * (4 - rho) / 6), -30, 40)
    return max(found, rho / 2 * height)  # the limit for large v, which a small rho approaches


def _at_nodes(curvature: Callable[[float], float]) -> Array:
    return _MARGIN * np.array([curvature(distance**2) for distance in NODES.tolist()])


@functools.cache
def mean_table() -> Array:
    return curve_table(_at_nodes(mean_curvature), constant=-3, linear=1, logarithmic=0)


@functools.cache
def covariance_table() -> Array:
    return curve_table(_at_nodes(covariance_curvature), constant=0, linear=0, logarithmic=1)
