"""What the EM loop needs from a kind of model, and the maximum-likelihood kind."""

import dataclasses
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ..data import Source
from ..kernels import Array, Covariances, Gaussians, Request
from ..model import Mixture, Statistics
from ..model.expectation import expect
from ..model.families import Family
from ..model.maximization import Maximizer


class Model(Protocol):
    @property
    def gaussians(self) -> Gaussians: ...

    @property
    def blocks(self) -> Covariances: ...

    @property
    def empty(self) -> Array: ...


M = TypeVar("M", bound=Model)


class Step(NamedTuple, Generic[M]):
    """An E-step and the M-step after it."""

    statistics: Statistics
    objective: float  # as reported in `lower_bound_`
    model: M
    #: Whether components were reseeded or dropped, so that the objective may fall next.
    is_break: bool = False


class Learner(Protocol[M]):
    @property
    def family(self) -> Family: ...

    def step(self, source: Source, model: M) -> Step[M]: ...

    def maximize(self, statistics: Statistics, previous: M | None) -> M: ...

    def per_row(self, step: Step[M]) -> float:
        """The objective in nats per row."""

    def without_reseeding(self) -> Self: ...

    def roughly(self) -> Self:
        """The same, with passes in float32 wherever that is safe."""


@dataclasses.dataclass(frozen=True)
class MaximumLikelihood:
    """EM for the mean log-likelihood, less any penalty."""

    maximizer: Maximizer
    is_rough: bool = False

    @property
    def family(self) -> Family:
        return self.maximizer.family

    def step(self, source: Source, model: Mixture) -> Step[Mixture]:
        maximizer, guards = self.maximizer, self.maximizer.safeguards
        chained = None if source.rows is None else maximizer.chained
        request = Request(n_jobs=source.n_jobs, safeguards=chained, is_rough=self.is_rough)
        statistics = expect(source.reduce, model.gaussians, request, guards.floor + guards.ridge)
        assert statistics.log_likelihood is not None
        total = statistics.log_likelihood - maximizer.penalty_term(model)
        fresh = maximizer(statistics, model, statistics.solved)
        n_refilled = int(np.count_nonzero(fresh.weights[fresh.empty]))
        was_reseeded = maximizer.on_empty == "reseed" and n_refilled > 0
        is_break = was_reseeded or len(fresh.weights) < len(model.weights)
        return Step(statistics, total / source.total_weight, fresh, is_break)

    def maximize(self, statistics: Statistics, previous: Mixture | None) -> Mixture:
        return self.maximizer(statistics, previous)

    def per_row(self, step: Step[Mixture]) -> float:
        return step.objective

    def without_reseeding(self) -> Self:
        maximizer = dataclasses.replace(self.maximizer, on_empty="keep")
        return dataclasses.replace(self, maximizer=maximizer)

    def roughly(self) -> Self:
        return dataclasses.replace(self, is_rough=True)
