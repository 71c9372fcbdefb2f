"""Whole fits: a start, the loop, and the best of several."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ...data.source import InMemory, Sequential
from ...kernels import Array, quiet_blas
from ...kernels.shortlists import LEAST_COMPONENTS
from ...model import batch
from . import em
from .learner import Learner, M, MaximumLikelihood
from .moves import improve_by_moves
from .stopping import LastChange, Rule, auto_rule, forgone_gain, is_heavy
from .trace import Trace


class Progress(Protocol):
    def begin(self, restart: int) -> None: ...

    def step(self, objectives: list[Array]) -> None: ...

    def end(self, fit: em.Fit) -> None: ...


class Options(NamedTuple):
    tol: float | None = None  # None is "auto": stop when little is left to gain
    max_iter: int = 1000
    accelerate: bool = True
    n_init: int = 1
    before: float = -math.inf  # the objective from which a warm start resumes
    #: Whether the start is the default, so that the path from it may include float32 steps.
    has_default_start: bool = False


def _converge(
    learner: Learner[M], start: M, options: Options, trace: Trace, spare_passes: int = 0
) -> em.Fit[M]:
    if options.tol is not None:
        rule: Rule = LastChange(options.tol, options.before)
    else:
        rule = auto_rule(learner, learner.mixture(start))
    run = functools.partial(
        em.run,
        learner,
        rule=rule,
        trace=trace,
        accelerate=options.accelerate,
        spare_passes=spare_passes,
    )
    fit = run(start)
    if options.tol is not None:
        return fit
    # Variational moves remove surplus components, which matters however little it gains.
    is_likelihood = isinstance(learner, MaximumLikelihood)
    least_gain = forgone_gain(learner.source, learner.mixture(start)) if is_likelihood else 0.0
    return improve_by_moves(learner, fit, run, least_gain)


def _with_short_cuts(learner: Learner[M], start: M, options: Options) -> Learner[M]:
    """A heavy fit of one problem may take steps in float32, and by short lists."""
    if not options.accelerate or options.tol == 0 or options.max_iter < 2 or start.empty.ndim > 1:
        return learner
    source, mixture = learner.source, learner.mixture(start)
    if not is_heavy(source, mixture.family.layout, len(mixture.weights)):
        return learner
    if options.has_default_start and options.tol is None and not source.is_float32:
        learner = learner.in_float32()
    # Lists stay in this process, so they cannot serve rows that are spread over workers.
    if len(mixture.weights) >= LEAST_COMPONENTS and isinstance(source, InMemory | Sequential):
        learner = learner.with_short_lists()
    return learner


def converge(learner: Learner[M], start: M, options: Options, trace: Trace) -> em.Fit[M]:
    """One run to its end. If it takes short cuts, then its last step is exact."""
    inexact = _with_short_cuts(learner, start, options)
    if inexact is learner:
        return _converge(learner, start, options, trace)
    fit = _converge(inexact, start, options, trace, spare_passes=1)
    del inexact  # to free the lists
    if fit.fell:
        return fit
    last = em.run(learner, fit.model, LastChange(0.0), trace, spare_passes=trace.passes_left - 1)
    empty = fit.empty | last.empty if len(last.empty) == len(fit.empty) else last.empty
    return last._replace(converged=fit.converged, empty=empty)


def _padded(fit: em.Fit[M], n_passes: int) -> em.Fit[M]:
    """The histories of two batches must have one length before they can be blended."""
    widths = [(0, 0), (0, n_passes - fit.objectives.shape[1])]
    return fit._replace(objectives=np.pad(fit.objectives, widths, constant_values=np.nan))


def _better(best: em.Fit[M], other: em.Fit[M]) -> em.Fit[M]:
    if best.objectives.ndim > 1:
        n_passes = max(best.objectives.shape[1], other.objectives.shape[1])
        best, other = _padded(best, n_passes), _padded(other, n_passes)
    return batch.where(
        (other.objective > best.objective) | (not other.objectives.size), other, best
    )


def fit(
    learner: Learner[M], start: Callable[[], M], options: Options, progress: Progress | None = None
) -> em.Fit[M]:
    """The best of ``options.n_init`` runs, each from ``start()``."""
    best = None
    for restart in range(options.n_init):
        if progress:
            progress.begin(restart)
        model, trace = start(), Trace(options.max_iter, progress.step if progress else None)
        with quiet_blas(learner.source.n_features):
            result = converge(learner, model, options, trace)
        if progress:
            progress.end(result)
        best = result if best is None else _better(best, result)
    assert best is not None
    return best
