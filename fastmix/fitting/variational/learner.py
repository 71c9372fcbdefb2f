"""The variational update, as a learner for the EM loop."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Self

import numpy as np

from ...kernels import Array, Safeguards
from ...kernels.goals import SumMoments
from ...model import Mixture, Statistics
from ...model.batch import take_unless_shared
from ...model.expectation import expect
from ...model.families import Family, Update, check_definite
from ...model.maximization import find_empty
from ...model.prior import Prior
from ...model.splitting import reseed
from ..loop import Expectation, Learner
from ..loop.saddles import parted_twins
from .posterior import ConjugatePrior, Posterior, expected_weights, heaviest_first
from .surplus import without_surplus

_WITH_ENTROPY = SumMoments("entropy")


def _split_survivor(statistics: Statistics) -> Iterator[Statistics]:
    """The weight prior can empty all but one of some coincident components before they separate."""
    counts = statistics.counts
    if counts.max() > 0.99 * counts.sum():
        order = np.arange(len(counts))
        yield heaviest_first(reseed(statistics, order == counts.argmin(), order == counts.argmax()))


@dataclasses.dataclass(frozen=True)
class Variational(Learner[Posterior]):
    """Coordinate ascent on the evidence lower bound, which is a sum over the rows."""

    family: Family
    prior: ConjugatePrior
    ridge: Array  # (d,), added to each component's own estimate of its covariance

    @functools.cached_property
    def _pseudo_statistics(self) -> Prior:
        # A trace of the ridge keeps even an empty component definite under a singular prior.
        trace = Prior.penalty(self.family.layout, 2e-15 * self.ridge)
        return self.prior.pseudo_statistics.plus(trace)

    @functools.cached_property
    def _ridge_matrix(self) -> Array:
        return self.family.layout.from_diagonals(self.ridge[..., None, :])

    def expect(self, model: Posterior) -> Expectation[Posterior]:
        statistics = expect(self.source, model.density, _WITH_ENTROPY, self.ridge)
        posterior = self.maximize(statistics, model)
        bound = posterior.log_normalizer - statistics.tallies["r_log_r"]
        return Expectation(bound, statistics, posterior)

    def maximize(self, statistics: Statistics, previous: Posterior | None) -> Posterior:
        layout, counts = self.family.layout, statistics.counts
        sums = self._pseudo_statistics.add_to(statistics.in_layout(layout))
        scatter = sums.scatter + layout.sizes(counts) * self._ridge_matrix
        guards, has_prior = Safeguards.none(self.ridge.shape[-1]), bool(self.ridge.any())
        update = Update(sums.scatter_counts, scatter, guards, None, has_prior, self.source.engine)
        factored = check_definite(self.family.estimate(update))
        concentration, freedom = self.prior.updated_concentration(counts), sums.scatter_counts
        if layout.is_pooled:  # as in scikit-learn, a tied covariance sees the average component
            freedom = freedom.mean(axis=-1, keepdims=True)
        weights, shares = expected_weights(concentration), expected_weights(counts)
        mixture = Mixture.of(self.family, weights, sums.means, factored, find_empty(counts))
        return Posterior(mixture, concentration, sums.mean_counts, freedom, shares)

    def mixture(self, model: Posterior) -> Mixture:
        return model.mixture

    @property
    def is_monotone(self) -> bool:
        return False  # a ridge makes the update inexact

    @property
    def objective_scale(self) -> Array | float:
        return self.source.problem_weights

    def moves(self, statistics: Statistics, model: Posterior) -> Iterator[Statistics]:
        yield from parted_twins(statistics)
        yield from _split_survivor(statistics)
        yield from without_surplus(self.source, model.density, statistics, self.family, self.ridge)

    def for_problems(self, problems: Array) -> Self:
        source, prior = self.source.for_problems(problems), self.prior.for_problems(problems)
        ridge = take_unless_shared(self.ridge, 1, problems)
        return dataclasses.replace(self, source=source, prior=prior, ridge=ridge)
