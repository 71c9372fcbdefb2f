"""What the EM loop needs from a kind of model, and the maximum-likelihood kind."""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ...data import Source
from ...kernels import Array
from ...kernels.goals import SumMoments
from ...kernels.shortlists import LEAST_RESPONSIBILITY, ShortLists
from ...model import Mixture, Statistics
from ...model.batch import cached
from ...model.expectation import expect
from ...model.extension import Extension
from ...model.maximization import Maximizer
from .deconvolving import lengthened
from .saddles import parted_twins

# Whatever the model, the sums and the eigenvalue floor can move an objective by this share.
_LEAST_ROUNDING = 1e-9


class Model(Protocol):
    @property
    def empty(self) -> Array:
        """The components that the last update found empty, (K,)."""


M = TypeVar("M", bound=Model)


class Expectation(NamedTuple, Generic[M]):
    """What one pass under a model gives."""

    objective: Array  # as reported in ``lower_bound_``, for each problem
    statistics: Statistics | None
    #: The next model, if the objective needed it.
    updated: M | None = None


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC, Generic[M]):
    """An objective on some rows, and the two steps that raise it, for one problem or a batch."""

    source: Source

    @abc.abstractmethod
    def expect(self, model: M) -> Expectation[M]:
        """The E-step."""

    def maximize(self, statistics: Statistics, previous: M | None) -> M:
        """The M-step. A learner without one must give `Expectation.updated`, and no momentum."""
        raise NotImplementedError

    def mixture(self, model: M) -> Mixture:
        """The Gaussians in whose units momentum measures a step."""
        raise NotImplementedError

    def preconditioned(self, statistics: Statistics, model: M) -> Statistics:
        """The statistics that momentum extrapolates. They may overshoot: a bad step is undone."""
        return statistics

    def update(self, found: Expectation[M], model: M) -> M:
        """The plain step from ``model``."""
        if found.updated is not None:
            return found.updated
        assert found.statistics is not None
        return self.maximize(found.statistics, model)

    @property
    def is_monotone(self) -> bool:
        """Whether only rounding, or a fault, can make a plain step lower the objective."""
        return True

    @property
    def objective_scale(self) -> Array | float:
        """The objective's units, in nats per row."""
        return 1.0

    def rounding(self, model: M, found: Expectation[M]) -> Array:
        """How far rounding, or what short lists leave out, may have moved the objective."""
        truncation = 0.0 if self.source.engine.lists is None else LEAST_RESPONSIBILITY
        return _LEAST_ROUNDING * (1 + np.abs(found.objective)) + truncation * self.objective_scale

    def will_restructure(self, found: Expectation[M]) -> Array | bool:
        """Whether the update will reseed or drop components, after which the objective may fall."""
        return False

    def after_restructuring(self, problems: Array, found: Expectation[M]) -> Self:
        return self

    def before_momentum(self) -> Self:
        """The learner for a run in which most updates will be of extrapolated statistics."""
        return self

    def moves(self, statistics: Statistics, model: M) -> Iterator[Statistics]:
        """Split-and-merge moves for one converged problem, as statistics to run again from."""
        return iter(())

    def for_problems(self, problems: Array) -> Self:
        return dataclasses.replace(self, source=self.source.for_problems(problems))

    def in_float32(self) -> Self:
        """The same, with passes in float32 wherever that is safe."""
        engine = self.source.engine._replace(float32="always")
        return dataclasses.replace(self, source=self.source.with_engine(engine))

    def with_short_lists(self) -> Self:
        """The same, for one run of one problem, with short lists wherever they serve."""
        engine = self.source.engine._replace(lists=ShortLists())
        return dataclasses.replace(self, source=self.source.with_engine(engine))


@dataclasses.dataclass(frozen=True)
class MaximumLikelihood(Learner[Mixture]):
    """EM for the log-likelihood plus the log density of any prior, per row."""

    maximizer: Maximizer
    #: Whether a pass may go on to the covariance update, which momentum would then do again.
    chains_update: bool = True

    @cached
    def _pass_settings(self) -> tuple[SumMoments, Array]:
        """The goal, and the variances below which digits do not matter."""
        is_chained = self.chains_update and self.source.rows is not None
        ridge, floor = self.maximizer.safeguards
        return SumMoments(safeguards=self.maximizer.chained if is_chained else None), floor + ridge

    def expect(self, model: Mixture) -> Expectation[Mixture]:
        # An adapted model's weights include pseudo-rows, so they cannot tell what may be skipped.
        density = model.density.replace(shares=None) if self.maximizer.adapts else model.density
        statistics = expect(self.source, density, *self._pass_settings)
        total = statistics.tallies["log_likelihood"] + self.maximizer.log_prior(model)
        return Expectation(total / self.source.problem_weights, statistics)

    def maximize(self, statistics: Statistics, previous: Mixture | None) -> Mixture:
        return self.maximizer(statistics, previous)

    def mixture(self, model: Mixture) -> Mixture:
        return model

    def preconditioned(self, statistics: Statistics, model: Mixture) -> Statistics:
        if "error_precisions" in statistics.tallies:
            return lengthened(statistics, model, self.maximizer)
        if isinstance(model, Extension):
            return model.preconditioned(statistics, self.maximizer)
        return self.maximizer.for_momentum(statistics, model)

    @property
    def is_monotone(self) -> bool:
        """A ridge makes the M-step inexact, and with no safeguard the objective is unbounded."""
        ridge, floor = self.maximizer.safeguards
        return not ridge.any() and (self.maximizer.prior is not None or bool(floor.all()))

    def rounding(self, model: Mixture, found: Expectation[Mixture]) -> Array:
        """It grows with each covariance's condition number, and with its distance from 0."""
        assert found.statistics is not None
        layout, factored = model.family.layout, model.factored
        precisions = layout.diagonals(layout.precisions(factored.factors))
        losses = precisions * layout.diagonals(factored.matrices)
        losses = losses + np.abs(model.means) * np.sqrt(precisions)
        size = np.abs(found.objective) + (model.weights * losses.sum(axis=-1)).sum(axis=-1)
        return super().rounding(model, found) + 16 * np.finfo(found.statistics.precision).eps * size

    def will_restructure(self, found: Expectation[Mixture]) -> Array | bool:
        assert found.statistics is not None
        return self.maximizer.will_restructure(found.statistics)

    def after_restructuring(self, problems: Array, found: Expectation[Mixture]) -> Self:
        assert found.statistics is not None
        maximizer = self.maximizer
        if maximizer.on_empty == "drop":
            maximizer = maximizer.without(maximizer.find_empty(found.statistics))
        else:
            maximizer = dataclasses.replace(
                maximizer, reseeds_left=maximizer.reseeds_left - problems
            )
        return dataclasses.replace(self, maximizer=maximizer)

    def before_momentum(self) -> Self:
        return dataclasses.replace(self, chains_update=False)

    def moves(self, statistics: Statistics, model: Mixture) -> Iterator[Statistics]:
        if self.maximizer.frozen is None and not self.maximizer.adapts:
            if not model.family.has_factors:  # which tell apart what has the same variances
                yield from parted_twins(statistics)
            yield from map(statistics.select, model.family.better_orders(statistics))

    def for_problems(self, problems: Array) -> Self:
        source, maximizer = (
            self.source.for_problems(problems),
            self.maximizer.for_problems(problems),
        )
        return dataclasses.replace(self, source=source, maximizer=maximizer)
