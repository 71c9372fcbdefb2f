"""Short runs of EM on one sample, with an account of what they cost."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ...data import InMemory
from ...kernels import (
    Array,
    Layout,
    Safeguards,
    goals,
)
from ...model import Mixture, Statistics
from ...model.expectation import checked_pass
from ...model.families import Family
from ...model.maximization import Maximizer
from ...model.prior import Prior
from ...model.splitting import absorbed, disjoint
from ..loop import Trace, em
from ..loop.learner import MaximumLikelihood
from ..loop.stopping import LittleLeft
from . import growing, pruning
from .kmeans import partition
from .sample import Units

#: The fixed cost of a pass and its M-step, in the units of `row_cost`.
OVERHEAD = 2e6
# Steps of EM with the extra components, and after they are gone.
_GROWN_STEPS, _SETTLING_STEPS = 6, 12
# Each component is pulled toward the typical width with the weight of this many rows.
_PULL = 0.1
# Cutting a cluster in two leaves each of its rows with far more entropy than this.
_SHARED = 0.01
_HASTY = LittleLeft(1e-3, horizon=5)


class Candidate(NamedTuple):
    merit: float  # the objective, less what is owed to the sample's small size
    statistics: Statistics
    model: Mixture
    n_steps: int


def typical_variances(statistics: Statistics, floor: Array) -> Array:
    counts = statistics.counts
    sizes = counts.sum() if statistics.layout.is_pooled else counts[:, None] + 1e-300
    return np.median(np.abs(statistics.diagonals) / sizes, axis=0) + floor


def cautious(family: Family, sample: InMemory, typical: Array, floor: Array) -> Maximizer:
    """An M-step with a slight penalty, so that a handful of rows cannot pass for a cluster."""
    penalty = _PULL * typical * sample.total_weight / len(sample.rows.X)
    return Maximizer(
        family,
        Safeguards.floored(floor),
        Prior.penalty(family.layout, penalty),
        on_empty="reseed",
        engine=sample.engine,
    )


@dataclasses.dataclass
class Explorer:
    """Every try starts with too many components and merges down to the right number."""

    sample: InMemory
    units: Units
    layout: Layout
    n_components: int
    rng: np.random.Generator
    spent: float = 0.0

    @property
    def _extra(self) -> int:
        spare_rows = max(len(self.sample.rows.X) - self.n_components, 0)
        return min(math.ceil(self.n_components / 2) + 1, spare_rows)

    def _charge(self, n_passes: int, n_components: int) -> None:
        n_rows, d = self.sample.rows.X.shape
        self.spent += n_passes * (n_rows * self.layout.row_cost(d, n_components) + OVERHEAD)

    def afresh(self) -> Statistics:
        unknown = np.full((self.n_components + self._extra, self.sample.n_features), np.nan)
        self._charge(4, len(unknown))
        return partition(self.sample, self.layout, self.units, unknown, self.rng)

    def strays(self, best: Candidate) -> Array:
        self._charge(2, self.n_components)
        most = (self._extra + 1) // 2
        return growing.find_strays(self.sample, best.model.density, self.units, most, self.rng)

    def grown(self, best: Candidate, strays: Array) -> Statistics:
        return growing.grow(self.sample, best.statistics, strays, self.units, self._extra, self.rng)

    def is_clear_cut(self, best: Candidate) -> bool:
        """Whether no two components share rows, so that each is a cluster of its own."""
        goal, sample = goals.LogLikelihood("entropy"), self.sample
        entropy = -checked_pass(sample.engine, best.model.density, goal, sample.rows)["r_log_r"]
        return bool(entropy < _SHARED * best.statistics.counts.min())

    def run(
        self, maximizer: Maximizer, statistics: Statistics, n_steps: int, rule: LittleLeft = _HASTY
    ) -> Candidate:
        learner = MaximumLikelihood(self.sample, maximizer)
        fit = em.run(learner, maximizer(statistics), rule, Trace(n_steps), accelerate=True)
        assert fit.statistics is not None
        self._charge(len(fit.objectives), len(statistics.counts))
        excess = pruning.optimism(fit.statistics.counts, self.sample, self.layout).sum()
        merit = fit.objective - excess / self.sample.total_weight
        return Candidate(merit, fit.statistics, fit.model, len(fit.objectives))

    def settle(self, maximizer: Maximizer, statistics: Statistics) -> Candidate:
        """Run with all the components, merge the surplus away, and run again."""
        statistics = self.run(maximizer, statistics, _GROWN_STEPS).statistics
        while (surplus := len(statistics.counts) - self.n_components) > 0:
            prices = pruning.price_merges(self.sample, statistics, maximizer, self.units.scales)
            self._charge(4, len(statistics.counts))
            # Some merges wait, since each changes the price of others.
            chosen = disjoint(prices.pairs[:surplus])[: math.ceil(0.7 * surplus)]
            statistics = absorbed(prices.statistics, *chosen.T)
        return self.run(maximizer, statistics, _SETTLING_STEPS)
