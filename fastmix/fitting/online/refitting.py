"""Fitting a mixture to a sketch: the ordinary loop and starts, on rows drawn from its cells."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...data import InMemory, Source
from ...kernels import Array, goals
from ...model import Mixture
from ...model.errors import DegenerateError
from ...model.expectation import expect, per_row
from ...model.maximization import Maximizer
from ...model.sampling import generator
from ..floor import Columns
from ..loop.em import Fit
from ..loop.learner import MaximumLikelihood
from ..loop.restarts import Options, converge
from ..loop.trace import Trace
from .stream import Stream, Update, shrunk

_OPTIONS = Options(max_iter=200)
# Fits that are this close, in nats per row, count as the same optimum.
_MARGIN = 2e-3


def stand_ins(stream: Stream, like: Source, n_components: int) -> InMemory:
    """Rows that stand for the stream's, repeated until there is one for each component."""
    assert stream.sketch is not None
    rows = stream.sketch.pseudo_rows(generator(stream.random_state()))
    if (n_copies := -(-max(n_components, 2) // len(rows.X))) > 1:
        rows = rows.take(np.arange(len(rows.X)).repeat(n_copies))
        rows = rows.replace(sample_weight=rows.weights_or_ones / n_copies)
    return InMemory(rows, like.engine.exact)


def _converged(learner: MaximumLikelihood, starts: list[Mixture]) -> dict[int, Fit[Mixture]]:
    """The fit from each start, by its number. One that fails is an error only if they all do."""
    fits = {}
    for number, start in enumerate(starts):
        try:
            fits[number] = converge(learner, start, _OPTIONS, Trace(_OPTIONS.max_iter))
        except DegenerateError:
            if not fits and number == len(starts) - 1:
                raise
    return fits


def _merit(learner: MaximumLikelihood, fit: Fit[Mixture], wide_floor: Array) -> float:
    """The objective under a floor at which a component gains nothing by sitting on ties."""
    maximizer, guards = learner.maximizer, learner.maximizer.safeguards
    if not guards.floor.any() or maximizer.on_empty == "drop":
        return float(fit.objective)
    wide = wide_floor if maximizer.family.is_scale_free else wide_floor.min()
    guards = guards._replace(floor=np.maximum(guards.floor, wide))
    maximizer = dataclasses.replace(maximizer, safeguards=guards, on_empty="keep")
    statistics = expect(learner.source, fit.model.density)
    return float(learner.expect(maximizer(statistics, fit.model)).objective)


def _order_like(previous: Mixture, model: Mixture, source: Source) -> Array:
    """For each earlier component, the new one with which it shares most rows."""
    rows = source.rows
    assert rows is not None
    old, new = (per_row(source.engine, m.density, goals.Labels(), rows) for m in (previous, model))
    shared = np.zeros((len(previous.weights),) * 2)
    np.add.at(shared, (old, new), rows.weights_or_ones)
    return linear_sum_assignment(shared, maximize=True)[1]


@dataclasses.dataclass(frozen=True)
class Refitter:
    source: Source  # of `stand_ins`
    columns: Callable[[], Columns]
    #: Whether neither labels nor any option refers to the components by number.
    has_free_order: bool

    def refit(
        self,
        stream: Stream,
        maximizer: Maximizer,
        previous: Mixture | None,
        starts: list[Mixture],
        strength: float | None,
    ) -> Update:
        """The best fit, from the last mixture or from one of the new starts."""
        if previous is not None and maximizer.frozen is not None:  # as they may have been assigned
            starts = [maximizer(expect(self.source, start.density), previous) for start in starts]
        is_rival = not (starts and stream.is_too_short(stream.n_refitted, len(starts[0].weights)))
        starts = [*starts, previous] if previous is not None and is_rival else starts
        used, maximizer = shrunk(
            stream, maximizer, expect(self.source, starts[0].density), strength
        )
        learner = MaximumLikelihood(self.source, maximizer)
        fits = _converged(learner, starts)
        best = self._best(learner, fits, len(starts) - 1 if starts[-1] is previous else None)
        model, statistics = best.model, best.statistics
        assert statistics is not None and statistics.log_likelihood is not None
        baseline = statistics.log_likelihood / stream.weight
        if self.has_free_order and previous is not None and len(previous.empty) == len(model.empty):
            order = _order_like(previous, model, self.source)
            model, statistics = model.select(order), statistics.select(order)
        stream = stream._replace(statistics=statistics.scaled(1.0), baseline=baseline, surprise=0.0)
        return Update.of(stream._replace(n_refitted=stream.n_rows), model, maximizer, used)

    def _best(
        self, learner: MaximumLikelihood, fits: dict[int, Fit[Mixture]], last: int | None
    ) -> Fit[Mixture]:
        """The last mixture wins a tie, unless it may have lost the user's numbering."""
        lead = _MARGIN if self.has_free_order else -_MARGIN

        def merit(number: int) -> float:
            own = _merit(learner, fits[number], self.columns().wide_floor)
            return own + lead * (number == last)

        return fits[max(fits, key=merit) if len(fits) > 1 else min(fits)]
