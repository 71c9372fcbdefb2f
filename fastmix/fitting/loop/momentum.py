"""Extrapolation between EM steps, by Nesterov's momentum with restarts.

It acts on statistics, not on parameters. The M-step then puts the result back inside every
constraint, whatever the family, floor, prior or frozen parameters.
"""

from typing import NamedTuple

import numpy as np

from ...kernels import Array
from ...kernels.momentum import REACH, WhitenedStep, push_counts
from ...model import Mixture, Statistics
from ...model.extension import Extension

# After an overshoot, the count of steps t is multiplied by this.
_KEPT = 0.3
_TINY = 1e-300


class _Point(NamedTuple):
    log_counts: Array  # (K,)
    means: Array  # (K, d)
    covariances: Array  # scatter over count
    log_tally: Array | None  # () or (K,), of `Extension.pushed_tally`


def _whitened(step: _Point, mixture: Mixture) -> WhitenedStep:
    layout, factors = mixture.family.layout, mixture.factored.factors
    means = layout.whiten(factors, step.means)
    return WhitenedStep(step.log_counts, means, layout.whiten_matrices(factors, step.covariances))


class Momentum(NamedTuple):
    """Extrapolates along the last step, and further the more steps in a row have succeeded."""

    last: _Point
    run: Array  # for each problem, the steps since it began; 0 allows no push

    @classmethod
    def at(cls, statistics: Statistics, run: Array, mixture: Mixture) -> "Momentum":
        point = np.log(statistics.counts + _TINY), statistics.means, statistics.covariances
        tally = statistics.tallies[mixture.pushed_tally] if isinstance(mixture, Extension) else None
        return cls(_Point(*point, None if tally is None else np.log(tally + _TINY)), run)

    def after_overshoot(self, problems: Array) -> "Momentum":
        return Momentum(self.last, np.where(problems, np.floor(self.run * _KEPT), self.run))

    def extrapolate(
        self, before: "Momentum", statistics: Statistics, mixture: Mixture
    ) -> Statistics:
        """Statistics beyond those at this point, on the line from the one before."""
        now, layout = self.last, statistics.layout
        step = _Point._make([a if a is None else a - b for a, b in zip(now, before.last)])
        push, counts = push_counts(statistics.counts, _whitened(step, mixture), self.run)
        means = now.means + push[..., None] * step.means
        tallies = {}
        if step.log_tally is not None and isinstance(mixture, Extension):
            own = push if step.log_tally.ndim == push.ndim else push.min(axis=-1)
            further = np.exp(np.clip(own * step.log_tally, -REACH, REACH))
            tallies[mixture.pushed_tally] = statistics.tallies[mixture.pushed_tally] * further
        if layout.is_pooled:
            push = push.min(axis=-1, keepdims=True)
        covariances = now.covariances + push[..., None, None] * step.covariances
        return Statistics.of(layout, counts, means, covariances * layout.sizes(counts), tallies)
