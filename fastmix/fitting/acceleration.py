"""Extrapolation between EM steps, by Nesterov's momentum with restarts.

It acts on statistics, not on parameters. The M-step then puts the guess back inside every
constraint, whatever the family, floor, prior or frozen parameters.
"""

from typing import NamedTuple

import numpy as np

from ..kernels import Array
from ..model import Statistics

# No component is pushed further than this in its own units, which also keeps it definite.
_REACH = 0.5
# The share of its run that the momentum keeps after an overshoot.
_KEPT = 0.3
# After t steps the push is t / (t + _LAG) of the last step.
_LAG = 1.5
_TINY = 1e-300


class _Point(NamedTuple):
    log_counts: Array  # (K,)
    means: Array  # (K, d)
    spreads: Array  # blocks of scatter, per unit of count


def _sizes(kind: str, counts: Array) -> Array:
    return (counts.sum(keepdims=True) if kind == "pooled" else counts)[:, None, None]


def _point(statistics: Statistics) -> _Point:
    counts = statistics.counts + _TINY
    spreads = statistics.blocks / _sizes(statistics.kind, counts)
    return _Point(np.log(counts), statistics.means, spreads)


def _lengths(step: _Point, factors: Array) -> Array:
    """Each component's step in the Fisher metric of the model that has these factors."""
    if factors.shape[1] == 1:
        means, spreads = factors * step.means[:, None], factors * factors * step.spreads
    else:
        means = factors @ step.means[:, :, None]
        spreads = factors @ step.spreads @ factors.transpose(0, 2, 1)
    squares = np.einsum("kij,kij->k", means, means) + np.einsum("kij,kij->k", spreads, spreads) / 2
    return np.hypot(np.sqrt(squares), step.log_counts)


class Momentum:
    """Carries each step on in the direction of the last, further as the run grows."""

    def __init__(self) -> None:
        self._last: _Point | None = None
        self._run = 0

    def reject(self) -> None:
        self._run = int(self._run * _KEPT)

    def propose(self, statistics: Statistics, factors: Array) -> Statistics | None:
        """A guess beyond ``statistics``, from which came the model with these factors."""
        last, now = self._last, _point(statistics)
        self._last = now
        if last is None:
            return None
        self._run += 1
        step = _Point._make(a - b for a, b in zip(now, last))
        push = _REACH / np.maximum(_lengths(step, factors), _REACH * (1 + _LAG / self._run))
        counts = statistics.counts * np.exp(push * step.log_counts)
        counts *= sum(statistics.counts.tolist()) / sum(counts.tolist())
        means = now.means + push[:, None] * step.means
        block_push = push.min() if statistics.kind == "pooled" else push[:, None, None]
        blocks = (now.spreads + block_push * step.spreads) * _sizes(statistics.kind, counts)
        return Statistics.of(statistics.kind, counts, means, blocks)
