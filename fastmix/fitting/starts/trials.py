"""Short runs of EM on a sample, merges between them, and the merit by which they are ranked."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...kernels import FULL, Array, Layout, Safeguards, merge_cheapest
from ...model import Mixture, Statistics, batch
from ...model.expectation import expect
from ...model.families import UNCONSTRAINED
from ...model.maximization import Maximizer
from ..loop import Trace, em
from ..loop.learner import MaximumLikelihood
from ..loop.stopping import LittleLeft
from ..shrinkage import Shrinkage, estimate_shrinkage
from .sample import Sample
from .settings import Settings

_HASTY = LittleLeft(1e-3, horizon=5)


class Trial(NamedTuple):
    """Where a run on a sample has ended, for each problem."""

    merit: Array  # in nats per row
    statistics: Statistics
    mixture: Mixture
    n_passes: Array

    def best_of_each(self, n_tries: int) -> "Trial":
        """The winner of each run of ``n_tries`` problems. Near ties go to the earlier."""
        merits = self.merit.reshape(-1, n_tries) - 1e-7 * np.arange(n_tries)
        return batch.take(self, merits.argmax(axis=1) + n_tries * np.arange(len(merits)))


class Trials(NamedTuple):
    """Runs in one layout, with the wide floor and with shrinkage, so that spikes gain little."""

    layout: Layout
    settings: Settings
    weight_rows: float = 0.0  # pseudo-rows for each weight
    most_shrinkage: float = math.inf  # in rows

    def _shrinkage(self, sample: Sample, statistics: Statistics) -> Shrinkage:
        strength, target = estimate_shrinkage(self.layout, statistics, sample.floor)
        return Shrinkage(np.minimum(strength, self.most_shrinkage), target)

    def maximizer(self, sample: Sample, statistics: Statistics) -> Maximizer:
        family, floor = UNCONSTRAINED[self.layout], sample.floor
        prior = self._shrinkage(sample, statistics).prior(self.layout, statistics.counts.shape[-1])
        if self.weight_rows:
            prior = prior._replace(weight_counts=np.array([self.weight_rows]))
        if not family.is_scale_free:
            floor = floor.min(axis=-1, keepdims=True) + np.zeros_like(floor)
        guards = Safeguards(np.zeros(floor.shape[-1]), floor)
        return Maximizer(family, guards, prior, "reseed", engine=sample.source.engine)

    def fitted(self, sample: Sample, statistics: Statistics) -> Mixture:
        return self.maximizer(sample, statistics)(statistics)

    def _merit(self, sample: Sample, statistics: Statistics) -> Array:
        """The log-likelihood, less a charge for the overfitting of components with few rows."""
        n_rows = statistics.counts * np.maximum(sample.row_weights, 1)[:, None]
        cost = self.settings.small_component_cost * (statistics.means.shape[-1] + 1)
        charges = cost * statistics.counts / np.maximum(n_rows, 1) ** 2
        return (statistics.tallies["log_likelihood"] - charges.sum(axis=-1)) / sample.weights

    def run(
        self,
        sample: Sample,
        statistics: Statistics,
        n_steps: int,
        rule: LittleLeft = _HASTY,
        extend: Callable[[Mixture], Mixture] = lambda gaussians: gaussians,
    ) -> Trial:
        maximizer = self.maximizer(sample, statistics)
        learner = MaximumLikelihood(sample.source, maximizer)
        fit = em.run(
            learner, extend(maximizer(statistics)), rule, Trace(n_steps), accelerate=n_steps > 3
        )
        assert fit.statistics is not None
        return Trial(self._merit(sample, fit.statistics), fit.statistics, fit.model, fit.n_iter)

    def _stepped(self, sample: Sample, statistics: Statistics, n_steps: int) -> Statistics:
        """The statistics at the end of a `run`. A single pass needs no loop and no last M-step."""
        if n_steps > 1:
            return self.run(sample, statistics, n_steps).statistics
        maximizer = self.maximizer(sample, statistics)
        return expect(
            sample.source, maximizer(statistics).density, floor=maximizer.safeguards.floor
        )

    def merged(self, sample: Sample, statistics: Statistics, n_components: int) -> Statistics:
        """The statistics after the cheapest merges."""
        layout, counts, means = statistics.layout, statistics.counts, statistics.means
        if counts.shape[-1] == n_components:
            return statistics
        strength, target = self._shrinkage(sample, statistics)
        scatter = statistics.matrices
        if layout.is_pooled:  # each component is given its share
            scatter = statistics.covariances * counts[..., None, None]
        places = self.layout.whiten(target.factors, means - means[:, :1])
        prior = strength[:, None, None] * target.matrices[:, 0] + 0 * scatter[:, 0], strength
        moments = merge_cheapest(
            (counts, means, scatter), places, prior, sample.floor, n_components
        )
        return Statistics.of(FULL if layout.is_pooled else layout, *moments).in_layout(layout)

    def settle(
        self, sample: Sample, statistics: Statistics, n_components: int, n_steps: int, n_more: int
    ) -> Trial:
        """Run with a surplus of components, merge that away, and run again."""
        if n_steps and statistics.counts.shape[-1] > n_components:
            statistics = self._stepped(sample, statistics, n_steps)
        statistics = self.merged(sample, statistics, n_components)
        trial = self.run(sample, statistics, n_more)
        return trial._replace(n_passes=trial.n_passes + n_steps * (1 + self.settings.surplus))
