"""The one EM loop. It runs one problem, or a batch in step, from which each leaves as it stops."""

import math
from typing import Generic, NamedTuple

import numpy as np

from ...kernels import Array, all_set, any_set
from ...model import Statistics, batch
from ...model.errors import DegenerateError
from .learner import Expectation, Learner, M
from .momentum import Momentum
from .stopping import Rule
from .trace import Trace


class Fit(NamedTuple, Generic[M]):
    """The end of a run. In a batch, every field has a leading axis of problems."""

    model: M
    #: The objective of the last model that was evaluated and kept.
    objective: Array
    converged: Array
    #: Whether it stopped because a plain step lowered the objective by more than rounding.
    fell: Array
    empty: Array  # (K,), the components that were found empty at any time
    statistics: Statistics | None  # from which `model` came
    objectives: Array = np.empty(0)  # (passes,), padded with NaN in a batch

    @property
    def n_iter(self) -> Array:
        return np.count_nonzero(~np.isnan(self.objectives), axis=-1)


class _State(NamedTuple, Generic[M]):
    """What the loop holds for each of the problems that are still running."""

    number: Array  # its place in the batch
    model: M  # the last model that was evaluated and kept
    found: Expectation[M]  # under that model
    history: tuple[Array, ...]  # the objectives of this run, NaN up to the last reseed
    empty: Array
    was_rejected: Array  # whether the last pass was an extrapolation that was rejected
    fell: Array
    will_restructure: Array
    momentum: Momentum | None = None


def _has_fallen(learner: Learner[M], state: _State[M], model: M, found: Expectation[M]) -> Array:
    """The first step may fall, since the start need not meet the constraints."""
    fall = state.found.objective - found.objective
    if len(state.history) < 2 or not learner.is_monotone:
        return np.zeros(fall.shape, bool)
    rounding = map(learner.rounding, (state.model, model), (state.found, found))
    return (fall > np.minimum(*rounding)) & ~np.isnan(state.history[-2])


def _first_state(learner: Learner[M], model: M, found: Expectation[M]) -> _State[M]:
    shape = found.objective.shape
    nowhere, numbers = np.zeros(shape, bool)[()], np.arange(math.prod(shape)).reshape(shape)
    restructures = nowhere | learner.will_restructure(found)
    history = (np.where(restructures, np.nan, found.objective),)
    return _State(numbers, model, found, history, model.empty, nowhere, nowhere, restructures)


def _judge(
    learner: Learner[M],
    state: _State[M],
    model: M,
    found: Expectation[M],
    is_pushed: Array,
    stops_at_fall: bool,
) -> _State[M]:
    """Keep the model that was just evaluated, unless it overshot or a plain step fell."""
    is_lower = found.objective < state.found.objective
    rejected = fell = state.fell  # all False, since a problem that fell has already stopped
    momentum, restructures = state.momentum, learner.will_restructure(found)
    restructures = fell if restructures is False else np.asarray(restructures)
    if any_set(is_lower | restructures):
        rejected = is_pushed & (is_lower | restructures)
        if stops_at_fall and any_set(is_lower & ~is_pushed):
            fell = _has_fallen(learner, state, model, found) & ~is_pushed
        model, found = batch.where(rejected | fell, (state.model, state.found), (model, found))
        momentum = momentum and momentum.after_overshoot(rejected)
        restructures = restructures & ~(rejected | fell)
    history = (*state.history, found.objective)
    if any_set(restructures):
        history = tuple(np.where(restructures, np.nan, each) for each in history)
    empty = _either(state.empty, model.empty)
    return _State(
        state.number, model, found, history, empty, rejected, fell, restructures, momentum
    )


def _extrapolate(learner: Learner[M], state: _State[M]) -> tuple[M, Array, Momentum | None]:
    """The next model, which of its problems are extrapolated, and the momentum after this step."""
    before, plain, mixture = state.momentum, state.found.statistics, learner.mixture(state.model)
    assert plain is not None
    statistics = learner.preconditioned(plain, state.model)
    may_push = ~(state.was_rejected | np.isnan(state.history[-1]))
    if before is None or before.last.means.shape != statistics.means.shape:
        may_push, before = np.zeros_like(may_push), Momentum.at(statistics, 0.0 * may_push, mixture)
    elif len(state.history) > 1:  # a reseed leaves no direction to follow
        may_push = may_push & ~np.isnan(state.history[-2])
    now = Momentum.at(statistics, (before.run + may_push) * ~state.will_restructure, mixture)
    if not any_set(may_push):
        return learner.update(state.found, state.model), may_push, now
    pushed = now.extrapolate(before, statistics, mixture)
    while True:
        try:
            model = learner.maximize(batch.where(may_push, pushed, plain), state.model)
        except DegenerateError as error:
            if not any_set(overshot := may_push & error.problems):
                raise
            now, may_push = now.after_overshoot(overshot), may_push & ~overshot
        else:
            return model, may_push, now


def _either(before: Array, empty: Array) -> Array:
    return before | empty if before.shape == empty.shape else empty  # or some have been dropped


def _finish(learner: Learner[M], state: _State[M], converged: Array) -> tuple[Array, Fit[M]]:
    """The numbers of these problems, and their fit but for its history."""
    found, model = state.found, learner.update(state.found, state.model)
    if found.updated is None:  # where a step fell, it was this one
        model = batch.where(state.fell, state.model, model)
    empty = _either(state.empty, model.empty)
    fit = Fit(model, found.objective, converged, state.fell, empty, found.statistics)
    return state.number, fit


def _in_order(parts: list[tuple[Array, Fit[M]]], trace: Trace) -> Fit[M]:
    fit = parts[0][1]
    if len(parts) > 1:
        numbers, fit = batch.concatenate(parts)
        fit = batch.take(fit._replace(objectives=numbers), np.argsort(numbers))
    return fit._replace(objectives=trace.objectives.T)


def run(
    learner: Learner[M],
    model: M,
    rule: Rule,
    trace: Trace,
    accelerate: bool = False,
    spare_passes: int = 0,
    rival: Array | None = None,
) -> Fit[M]:
    """Iterate from ``model`` until ``rule`` is met, or the trace has only ``spare_passes`` left.

    Every pass is recorded. A trial that is not kept records the objective of the model that is:
    the last one if an extrapolation is rejected, or a ``rival`` fit's while this run is behind it.
    """
    if trace.passes_left <= spare_passes:
        no = np.zeros(model.empty.shape[:-1], bool)
        return Fit(model, np.full(no.shape, -np.inf), no, no, model.empty, None, trace.objectives.T)
    learner = learner.before_momentum() if accelerate else learner
    found = learner.expect(model)
    state = _first_state(learner, model, found)
    finished: list[tuple[Array, Fit[M]]] = []
    stops_at_fall, lists = not rule.never_stops, learner.source.engine.lists
    while True:
        if lists is not None:
            (lists.retreat if state.was_rejected else lists.advance)()
        objective = state.found.objective
        if any_set(state.fell):  # the model before the fall is kept, but the fall is recorded
            objective = np.where(state.fell, found.objective, objective)
        objective = objective if rival is None else np.maximum(objective, rival)
        trace.append(objective, state.number if finished else None)
        converged = rule.is_met(state.history) & ~(state.was_rejected | state.fell)
        is_done, is_last = converged | state.fell, trace.passes_left <= spare_passes
        if is_last or any_set(is_done):
            if is_last or all_set(is_done):
                return _in_order([*finished, _finish(learner, state, converged)], trace)
            done = batch.take((state._replace(history=(), momentum=None), converged), is_done)
            finished.append(_finish(learner.for_problems(is_done), *done))
            state = batch.take(state, ~is_done)
            learner, rule = learner.for_problems(~is_done), rule.for_problems(~is_done)
        if accelerate:
            model, is_pushed, momentum = _extrapolate(learner, state)
            state = state._replace(momentum=momentum)
        else:
            model, is_pushed = learner.update(state.found, state.model), state.fell
        if any_set(state.will_restructure):
            learner = learner.after_restructuring(state.will_restructure, state.found)
        found = learner.expect(model)
        state = _judge(learner, state, model, found, is_pushed, stops_at_fall)
