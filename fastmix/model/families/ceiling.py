"""Equal volumes with a ceiling on the variances, as well as a floor.

A component whose rows lie in a plane can reach the common volume only by stretching its other
axes, which without a ceiling grow until float64 cannot hold both them and the floored ones.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from ...kernels import Array

# An axis with no scatter counts as this much narrower, in logs, than the floor.
_NO_SCATTER = -200.0


def equal_volumes(counts: Array, spread: Array, floor: float, ceiling: float) -> Array:
    """The variances clip(w / m, floor, ceiling), with a level m for each component, (K, d).

    The levels make the volumes equal and sum to n, which is the exact maximum within the bounds.
    In logs, a volume is piecewise linear in its level, with a corner where an axis meets a bound.
    """
    room = np.log(ceiling / floor)
    heights = np.log(np.maximum(spread / floor, np.exp(_NO_SCATTER)))
    corners = -np.sort(-np.hstack([heights, heights - room]), axis=1)
    volumes = np.clip(heights[:, None] - corners[..., None], 0, room).sum(axis=2)

    def levels(volume: float) -> Array:
        return np.array([np.interp(volume, *curve) for curve in zip(volumes, corners)])

    def excess(volume: float) -> float:
        return logsumexp(levels(volume)) - np.log(counts.sum())

    largest = spread.shape[1] * room
    volume = largest if excess(largest) >= 0 else brentq(excess, 0, largest, xtol=1e-13)
    return floor * np.exp(np.clip(heights - levels(volume)[:, None], 0, room))
