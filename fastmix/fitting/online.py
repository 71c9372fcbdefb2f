"""Stepwise online EM (Sato and Ishii 2000; Cappé and Moulines 2009).

Each step adds the statistics of some new rows to a fading sum of the earlier ones, which were
assigned by a worse model, and maximises that. The sum fades by rows and not by calls, and a long
batch is taken in several steps, so the result hardly depends on how a stream is cut.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data import InMemory, Source
from ..kernels import (
    Array,
)
from ..model import Mixture, Statistics
from ..model.expectation import expect
from ..model.frozen import count_free_parameters
from ..model.maximization import Maximizer, find_empty
from .loop.em import Fit

# The sum spans a share of the rows so far, and each span does the work of one EM step. A short span
# gets further, but leaves noise in every parameter, so the share grows with their number.
# At this rate, that noise costs about 0.01 nats per row after a million rows.
_LEAST_SHARE, _MOST_SHARE, _SHARE_PER_PARAMETER = 0.02, 0.25, 2.5e-5
# Steps on fewer rows are so noisy that they often end in a worse optimum than batch EM's.
_LEAST_SPAN = 5000
_STEPS_PER_SPAN = 3


class Stream(NamedTuple):
    """What is remembered of the rows that a model has seen."""

    n_rows: int = 0
    weight: float = 0.0  # less what `forgetting` took
    statistics: Statistics | None = None  # the fading sum; None until the first step


def _rows_for_one(mixture: Mixture) -> int:
    """About the fewest rows that give a component a usable shape."""
    return 4 * (4 if mixture.family.layout.is_diagonal else mixture.means.shape[1] + 1)


def _span(mixture: Mixture, n_rows: int) -> float:
    """The rows in which the sum fades by a factor e."""
    K, d = mixture.means.shape
    size = count_free_parameters(mixture.family, K, d, None)
    share = min(max(_SHARE_PER_PARAMETER * size, _LEAST_SHARE), _MOST_SHARE)
    return max(share * n_rows, 2 * K * _rows_for_one(mixture), _LEAST_SPAN)


def _statistics_of(mixture: Mixture, weight: float, ridge: Array) -> Statistics:
    """The statistics of rows of this total weight that the mixture fits exactly."""
    layout, counts = mixture.family.layout.scatter, weight * mixture.weights
    covariances = mixture.factored.matrices - layout.from_diagonals(ridge[None])
    return Statistics.of(layout, counts, mixture.means, covariances * layout.sizes(counts))


def _recounted(statistics: Statistics, counts: Array) -> Statistics:
    """The same means and covariances, as if from other numbers of rows."""
    scatter = statistics.covariances * statistics.layout.sizes(counts)
    return Statistics.of(statistics.layout, counts, statistics.means, scatter)


def _added(past: Statistics, new: Statistics, least: float) -> Statistics:
    """The sum, but each component's place and shape resist as if it had a count of ``least``.

    Or else a rare component would collapse onto the few of its rows that have not faded.
    """
    is_rare = (past.counts < least) & ~find_empty(past.counts)
    if not is_rare.any():
        return past + new
    steadied = _recounted(past, np.where(is_rare, least, past.counts))
    return _recounted(steadied + new, past.counts + new.counts)


def _portions(source: Source, mixture: Mixture, n_seen: int) -> Iterator[tuple[Source, int]]:
    """The rows for each step, and their number. They are drawn at random, so may come sorted."""
    rows = source.rows
    if rows is None:
        yield source, source.summary.n_rows
        return
    left = np.arange(len(rows.X)) if rows.weights is None else np.flatnonzero(rows.weights)
    if len(left) < 1.5 * _span(mixture, n_seen) / _STEPS_PER_SPAN:
        yield source, len(left)
        return
    np.random.default_rng(n_seen).shuffle(left)
    while len(left):
        size = int(_span(mixture, n_seen) / _STEPS_PER_SPAN)
        chosen, left = np.split(left, [size if len(left) > 1.5 * size else len(left)])
        chosen.sort()  # for the cache
        yield InMemory(rows.take(chosen), engine=source.engine), len(chosen)
        n_seen += len(chosen)


def _expect(portion: Source, whole: Source, mixture: Mixture, floor: Array) -> Statistics:
    try:
        return expect(portion, mixture.density, floor=floor)
    except ValueError:  # raised again from the whole batch, to give the user's row number
        expect(whole, mixture.density, floor=floor)
        raise


def update(
    maximizer: Maximizer, source: Source, mixture: Mixture, stream: Stream, forgetting: float
) -> tuple[Fit[Mixture], Stream]:
    """Learn from one batch, after the past has lost the share ``forgetting`` of its weight."""
    guards, kept = maximizer.safeguards, 1 - forgetting
    n_seen, weight, past = stream.n_rows, stream.weight * kept, stream.statistics
    objectives, empty = [], mixture.empty
    for portion, n_rows in _portions(source, mixture, n_seen):
        new = _expect(portion, source, mixture, guards.floor + guards.ridge)
        assert new.log_likelihood is not None
        least = _rows_for_one(mixture) * portion.total_weight / n_rows
        if past is None:  # a start counts for a few rows, and a batch fit for all of its own
            prior = stream.weight or least * len(mixture.weights)
            past = _statistics_of(mixture, prior, guards.ridge)
        fading = kept * math.exp(-n_rows / _span(mixture, n_seen))
        past, kept = _added(past.scaled(fading), new, least * (1 - forgetting)), 1.0
        n_seen, weight = n_seen + n_rows, weight + portion.total_weight
        penalty = -maximizer.log_prior(mixture) / weight
        objectives.append(new.log_likelihood / portion.total_weight - penalty)
        # Scaled to all of the rows, against which a penalty is weighed in a batch fit too.
        mixture = maximizer(past.scaled(weight / past.counts.sum()), mixture)
        was_dropped = len(mixture.empty) < len(empty)
        if was_dropped:
            maximizer = maximizer.without(maximizer.find_empty(past))
        empty = mixture.empty if was_dropped else empty | mixture.empty
        if was_dropped or mixture.weights[mixture.empty].any():  # or reseeded
            past = _statistics_of(mixture, past.counts.sum(), guards.ridge)
    no, history = np.array(False), np.array(objectives)
    return Fit(mixture, history[-1], no, no, empty, past, history), Stream(n_seen, weight, past)
