"""Whole fits: a start, the loop, and the best of several."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..data import Source
from ..kernels import Gaussians, quiet_blas
from . import em
from .escapes import escape
from .learner import Learner, M
from .stopping import LastChange, LittleLeft, Rule, auto_tolerance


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


def _rule(options: Options, source: Source, start: Gaussians) -> Rule:
    if options.tol is None:
        return LittleLeft(auto_tolerance(source, start.form, len(start.means)))
    return LastChange(options.tol, options.before)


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
        rule = _rule(options, source, model.gaussians)
        with quiet_blas(source.n_features):
            on_step = progress.step if progress else None
            run = functools.partial(
                em.run, learner, source, rule=rule, accelerate=options.accelerate
            )
            result = run(model, max_iter=options.max_iter, on_step=on_step)
            if options.tol is None:
                result = escape(learner, source, result, run, options.max_iter)
        if progress:
            progress.end(result)
        if best is None or result.objective > best.objective or not result.objectives:
            best = result
    assert best is not None
    return best
