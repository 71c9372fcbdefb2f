"""Extrapolation between EM steps, by Nesterov's momentum with restarts.

It acts on statistics, not on parameters. The M-step then puts the result back inside every
constraint, whatever the family, floor, prior or frozen parameters.
"""

from typing import NamedTuple

import numpy as np

from ...kernels import Array
from ...model import Mixture, Statistics
from ...model.extension import Extension

# The longest extrapolation of a component in the Fisher metric, which also keeps it definite.
_REACH = 0.5
# After an overshoot, the count of steps t is multiplied by this.
_KEPT = 0.3
# After t steps, the extrapolation is t / (t + _LAG) of the last step.
_LAG = 1.5
_TINY = 1e-300


class _Point(NamedTuple):
    log_counts: Array  # (K,)
    means: Array  # (K, d)
    covariances: Array  # scatter over count
    log_tally: Array | None  # () or (K,), of `Extension.pushed_tally`


def _lengths(step: _Point, mixture: Mixture) -> Array:
    """Each component's step in the Fisher metric of the mixture."""
    layout, factors = mixture.family.layout, mixture.factored.factors
    means = layout.whiten(factors, step.means)
    covariances = layout.whiten_matrices(factors, step.covariances)
    squares = np.einsum("...i,...i->...", means, means) + np.square(step.log_counts)
    return np.sqrt(squares + np.einsum("...ij,...ij->...", covariances, covariances) / 2)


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
        step = _Point._make(a if a is None else a - b for a, b in zip(now, before.last))
        shortest = _REACH * (1 + _LAG / np.maximum(self.run, 1))[..., None]
        push = _REACH / np.maximum(_lengths(step, mixture), shortest)
        counts = statistics.counts * np.exp(push * step.log_counts)
        counts *= (np.add.reduce(statistics.counts, -1) / np.add.reduce(counts, -1))[..., None]
        means = now.means + push[..., None] * step.means
        tallies = {}
        if step.log_tally is not None and isinstance(mixture, Extension):
            own = push if step.log_tally.ndim == push.ndim else push.min(axis=-1)
            further = np.exp(np.clip(own * step.log_tally, -_REACH, _REACH))
            tallies[mixture.pushed_tally] = statistics.tallies[mixture.pushed_tally] * further
        if layout.is_pooled:
            push = push.min(axis=-1, keepdims=True)
        covariances = now.covariances + push[..., None, None] * step.covariances
        return Statistics.of(layout, counts, means, covariances * layout.sizes(counts), tallies)
