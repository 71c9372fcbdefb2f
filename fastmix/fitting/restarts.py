"""Whole fits: a start, the loop, and the best of several."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..data import Source
from ..kernels import Gaussians, quiet_blas
from . import em
from .escapes import escape
from .learner import Learner, M
from .stopping import LastChange, Rule, auto_rule, is_heavy


class Progress(Protocol):
    def begin(self, restart: int) -> None: ...

    def step(self, objectives: list[float]) -> None: ...

    def end(self, fit: em.Fit) -> None: ...


class Options(NamedTuple):
    tol: float | None = None  # None stops by the gain that remains
    max_iter: int = 1000
    accelerate: bool = True
    n_init: int = 1
    before: float = -math.inf  # the objective from which a warm start resumes
    #: Whether the start is the default, so that the path from it is ours to choose.
    is_searched: bool = False


OnStep = Callable[[list[float]], None] | None


def _converge(
    learner: Learner[M], source: Source, start: M, options: Options, on_step: OnStep
) -> em.Fit[M]:
    if options.tol is not None:
        rule: Rule = LastChange(options.tol, options.before)
    else:
        rule = auto_rule(source, start.gaussians.form, len(start.empty))
    run = functools.partial(em.run, learner, source, rule=rule, accelerate=options.accelerate)
    result = run(start, max_iter=options.max_iter, on_step=on_step)
    return escape(learner, source, result, run, options.max_iter) if options.tol is None else result


def _may_be_rough(options: Options, source: Source, start: Gaussians) -> bool:
    """Whether this is a heavy default fit of rows that are not float32 already."""
    is_default = options.is_searched and options.tol is None and options.max_iter > 1
    return is_default and not source.is_single and is_heavy(source, start.form, len(start.means))


def _converge_roughly(
    learner: Learner[M], source: Source, start: M, options: Options, on_step: OnStep
) -> em.Fit[M]:
    """Every step but the last in float32, whose rounding is far below the tolerance."""
    shorter = options._replace(max_iter=options.max_iter - 1)
    rough = _converge(learner.roughly(), source, start, shorter, on_step)
    last = em.run(learner, source, rough.model, LastChange(0.0), 1)
    objectives = rough.objectives + last.objectives
    empty = rough.empty | last.empty if len(last.empty) == len(rough.empty) else last.empty
    if not empty.any():  # with no reseed, only that rounding can make the objective fall
        objectives = list(itertools.accumulate(objectives[::-1], min))[::-1]
    return last._replace(objectives=objectives, converged=rough.converged, empty=empty)


def fit(
    learner: Learner[M],
    source: Source,
    start: Callable[[], M],
    options: Options,
    progress: Progress | None = None,
) -> em.Fit[M]:
    """The best of ``options.n_init`` runs, each from ``start()``."""
    best = None
    for restart in range(options.n_init):
        if progress:
            progress.begin(restart)
        model = start()
        is_rough = _may_be_rough(options, source, model.gaussians)
        converge = _converge_roughly if is_rough else _converge
        with quiet_blas(source.n_features):
            result = converge(learner, source, model, options, progress.step if progress else None)
        if progress:
            progress.end(result)
        if best is None or result.objective > best.objective or not result.objectives:
            best = result
    assert best is not None
    return best
