"""Choosing the family and the number of components for each of many small groups at once.

The groups are small, so every candidate is fitted to all of their rows, from the default start.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data import Groups
from ...kernels import Array
from ...model import Mixture, batch
from ...model.maximization import Maximizer
from ..floor import Columns
from ..loop import Fit, LittleLeft, MaximumLikelihood, Trace, restarts, run
from ..starts import in_stable_order, search
from . import criteria
from .candidates import Candidate, first_mixture_of
from .collapse import widened
from .selector import TIE, freest_family, handicapped

# Candidates stop within this many nats, over all of a group's rows, and only winners go on.
_CLOSE_ENOUGH = 0.5


class Winners(NamedTuple):
    """The groups that chose one candidate."""

    places: Array
    number: int  # of the candidate
    maximizer: Maximizer
    fit: Fit[Mixture]


def _scores(groups: Groups, candidate: Candidate, mixture: Mixture) -> dict[str, Array]:
    return criteria.scores(candidate.n_parameters, criteria.totals(groups, [mixture])[0])


def _fit_level(
    groups: Groups,
    level: Sequence[Candidate],
    columns: Columns,
    options: restarts.Options,
    seed: int,
) -> None:
    """Fit the candidates that have one number of components, from one start."""
    K, layout = level[0].n_components, freest_family(level).layout
    start = search(groups, layout, K, columns, np.random.default_rng([seed, K]))
    for candidate in level:
        learner = MaximumLikelihood(groups, candidate.maximizer)
        first = first_mixture_of(candidate, start, columns)
        if options.tol is None:
            rule = LittleLeft(_CLOSE_ENOUGH / groups.summary.effective_size, horizon=10)
            candidate.fit = run(learner, first, rule, Trace(options.max_iter), options.accelerate)
        else:
            candidate.fit = restarts.converge(learner, first, options, Trace(options.max_iter))


def _score(
    groups: Groups, candidate: Candidate, criterion: criteria.Criterion, columns: Columns
) -> None:
    summary, scores = groups.summary, _scores(groups, candidate, candidate.mixture)
    wide = widened(candidate.mixture, summary.effective_size, summary.variances, columns.wide_floor)
    fair = scores if wide is None else _scores(groups, candidate, wide)
    candidate.scores, candidate.n_rows = scores, groups.sizes  # type: ignore[assignment]
    candidate.value, candidate.is_collapsed = handicapped(scores[criterion], fair[criterion])


def ranks(candidates: Sequence[Candidate]) -> Array:
    """Each candidate's place in each group, from 1, (P, C). A tie goes to the simpler."""
    values = np.column_stack([candidate.value for candidate in candidates])
    simplicity = np.argsort(np.argsort([c.n_parameters for c in candidates], kind="stable"))
    return np.argsort(np.argsort(values + TIE * np.abs(values) * simplicity / len(candidates))) + 1


def select_for_each(
    groups: Groups,
    candidates: Sequence[Candidate],
    criterion: criteria.Criterion,
    columns: Columns,
    options: restarts.Options,
    seed: int,
) -> Iterator[Winners]:
    """Leaves a fit and scores for each group in every candidate, and then finishes the winners."""
    for _, level in itertools.groupby(candidates, lambda candidate: candidate.n_components):
        _fit_level(groups, list(level), columns, options, seed)
    for candidate in candidates:
        _score(groups, candidate, criterion, columns)
    best = ranks(candidates).argmin(axis=1)
    for index in np.unique(best).tolist():
        places, candidate = np.flatnonzero(best == index), candidates[index]
        own, maximizer = groups.for_problems(places), candidate.maximizer.for_problems(places)
        start, trace = batch.take(candidate.mixture, places), Trace(options.max_iter)
        fit = restarts.converge(MaximumLikelihood(own, maximizer), start, options, trace)
        fit = in_stable_order(fit, own.summary, columns.floor[places])
        for name, values in _scores(own, candidate, fit.model).items():  # so that the table agrees
            candidate.scores[name][places] = values
        yield Winners(places, index, maximizer, fit)
