"""Extrapolation between EM steps.

It acts on statistics, not on parameters. The M-step then puts the guess back inside every
constraint, whatever the family, floor, prior or frozen parameters.
"""

import numpy as np

from ..model import Statistics


class Momentum:
    def __init__(self) -> None:
        self._last: Statistics | None = None
        self._run = 0

    def reject(self) -> None:
        self._run = 0

    def propose(self, now: Statistics) -> Statistics | None:
        last, self._last = self._last, now
        self._run += 1
        if last is None or self._run < 2:
            return None
        push = self._run / (self._run + 2)
        counts = now.counts + push * (now.counts - last.counts)
        counts = np.maximum(counts, now.counts / 2)
        means = now.means + push * (now.means - last.means)
        blocks = now.blocks + push * (now.blocks - last.blocks)
        return Statistics.of(now.kind, counts * (now.counts.sum() / counts.sum()), means, blocks)
