"""How far momentum pushes each component. In NumPy this costs more than a pass over few rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .jit.policy import entry
from .records import Array, array, f8, record

#: The longest extrapolation of a component in the Fisher metric, which also keeps it definite.
REACH = 0.5
# After t steps, the extrapolation is t / (t + _LAG) of the last step.
_LAG = 1.5


class WhitenedStep(NamedTuple):
    """The last step of each component, in the units of its own covariance."""

    log_counts: Array  # (K,)
    means: Array  # (K, d)
    covariances: Array  # (M, h, w), with M = 1 if the components share one


_LINE, _TABLE, _STACK = (array(f8, ndim, readonly=True) for ndim in (1, 2, 3))
_STEP = record(WhitenedStep, _TABLE, _STACK, _STACK)


@entry(lambda: types.none(_TABLE, _STEP, _LINE, array(f8, 2), array(f8, 2)))
def _push() -> Any:
    def run(counts: Array, step: WhitenedStep, runs: Array, pushes: Array, pushed: Array) -> None:
        log_counts, means, covariances = step.log_counts, step.means, step.covariances
        for p in range(counts.shape[0]):
            shortest = REACH * (1 + _LAG / (runs[p] if runs[p] > 1 else 1.0))
            total = pushed_total = 0.0
            for k in range(counts.shape[1]):
                squares = log_counts[p, k] * log_counts[p, k]
                for j in range(means.shape[2]):
                    squares += means[p, k, j] * means[p, k, j]
                m = k % covariances.shape[1]
                for j in range(covariances.shape[2]):
                    squares += covariances[p, m, j] * covariances[p, m, j] / 2
                length = math.sqrt(squares)
                pushes[p, k] = REACH / (shortest if length < shortest else length)
                pushed[p, k] = counts[p, k] * math.exp(pushes[p, k] * log_counts[p, k])
                total, pushed_total = total + counts[p, k], pushed_total + pushed[p, k]
            for k in range(counts.shape[1]):
                pushed[p, k] *= total / pushed_total

    return run


def push_counts(counts: Array, step: WhitenedStep, runs: Array) -> tuple[Array, Array]:
    """The share of its step by which each component goes on, and the counts that it then has.

    ``runs`` is the number of steps in a row that have succeeded, for one problem or for each.
    """
    P, K, M = runs.size, counts.shape[-1], step.covariances.shape[-3]
    step = WhitenedStep(
        np.asarray(step.log_counts, float, "C").reshape(P, K),
        np.asarray(step.means, float, "C").reshape(P, K, -1),
        np.asarray(step.covariances, float, "C").reshape(P, M, -1),
    )
    pushes, pushed = np.empty((P, K)), np.empty((P, K))
    before = np.asarray(counts, float, "C").reshape(P, K)
    _push()(before, step, np.asarray(runs, float).ravel(), pushes, pushed)
    return pushes.reshape(counts.shape), pushed.reshape(counts.shape)
