"""The passes of CEM, which are those of EM: over (x, y), and over x alone."""

from typing import NamedTuple

import numpy as np

from ...data import Source
from ...kernels import FULL, Array, Gaussians, goals
from ...model import Statistics
from ...model.conditional import Conditional, normalized
from ...model.expectation import checked_pass, expect
from ..floor import Columns
from .pairs import Pairs

# Digits of a variance below this, in standard units, are not worth a second pass.
_NEGLIGIBLE_VARIANCE = 1e-8
# The least scale, in standard deviations: covariances that hold the outliers must still factor.
_LEAST_SCALE = 1e-4


class Units(NamedTuple):
    """Standard units, (value - shift) / scale. Parameters are mapped, so rows need no copy."""

    shifts: Array
    scales: Array

    @classmethod
    def of(cls, source: Source, columns: Columns) -> "Units":
        """Mean 0 and variance 1, or scale 1 for a column that is constant up to rounding.

        A few outliers would shrink other rows to nothing beside the floor and the ridge. So a
        scale is at most the range of the middle nine tenths, which is 3.3 for a Gaussian.
        """
        means, widths = source.summary.means, np.sqrt(source.summary.variances)
        low, high = np.quantile(columns.quantiles, [0.05, 0.95], axis=-1)
        is_spread = high - low > 1e-12 * np.abs(high)
        scales = np.where(is_spread, np.clip(high - low, _LEAST_SCALE * widths, widths), widths)
        return cls(means, np.where(widths > 1e-15 * np.abs(means), scales, 1.0))

    def first(self, d: int) -> "Units":
        return Units(self.shifts[:d], self.scales[:d])

    def gaussians_out(self, gaussians: Gaussians) -> Gaussians:
        """Gaussians that give raw rows the values which these give to standard ones."""
        means = gaussians.means * self.scales + self.shifts
        return gaussians.replace(means=means, factors=gaussians.factors / self.scales)

    def gaussians_in(self, gaussians: Gaussians) -> Gaussians:
        means = (gaussians.means - self.shifts) / self.scales
        return gaussians.replace(means=means, factors=gaussians.factors * self.scales)

    def statistics_in(self, raw: Statistics) -> Statistics:
        means = (raw.means - self.shifts) / self.scales
        scatter = raw.matrices / self.scales / self.scales[:, None]
        return Statistics.of(FULL, raw.counts, means, scatter, raw.tallies)


def conditioned(joint: Gaussians, d: int) -> Conditional:
    gates, experts = Conditional.of_joint(joint, d)
    return Conditional(normalized(gates), experts)


class Passes(NamedTuple):
    """Sums over these rows, for models in these units.

    ``counts`` (K,) are the counts to expect, by which negligible responsibilities are skipped.
    """

    pairs: Pairs
    units: Units

    def of_joint(self, model: Conditional, counts: Array | None = None) -> Statistics:
        """The moments of (x, y) under h, with the sum of log sum_m gate_m expert_m."""
        return self._moments(self.pairs.both, self.units, model.joint, counts)

    def of_gates(self, gates: Gaussians, counts: Array | None = None) -> Statistics:
        """The moments of x under p, with the sum of log sum_m gate_m."""
        inputs = self.pairs.inputs
        return self._moments(inputs, self.units.first(inputs.n_features), gates, counts)

    def curvatures(self, gates: Gaussians, table: Array) -> Array:
        """The sum of c times the tabulated curve, for each gate."""
        inputs = self.pairs.inputs
        raw = self.units.first(inputs.n_features).gaussians_out(gates)
        return checked_pass(inputs.engine, raw, goals.Curvatures(table), inputs.rows)

    @staticmethod
    def _moments(
        source: Source, units: Units, gaussians: Gaussians, counts: Array | None
    ) -> Statistics:
        shares = None if counts is None else counts / counts.sum()
        raw = units.gaussians_out(gaussians.replace(shares=shares))
        floor = _NEGLIGIBLE_VARIANCE * units.scales**2
        return units.statistics_in(expect(source, raw, floor=floor))
