"""The end of the search for many components: rounds of splits and merges, by short lists.

A sample with tens of rows for each component finds distinct groups, but cannot tell where a smooth
density needs its components. So the heavier half of them is split, EM runs on many rows, and the
cheapest merges restore the number. Memory is linear in K.
"""

import numpy as np

from ...data import Groups, Source
from ...kernels import Array, Layout
from ...kernels.shortlists import LEAST_COMPONENTS
from ...model import Mixture, Statistics, batch
from ...model.splitting import joined, split_off
from ..loop import Fit, LastChange, MaximumLikelihood, Trace, em
from ..loop.stopping import expense, insignificant_gain, is_heavy
from ..shrinkage import MOST_ROWS_PER_COLUMN
from .sample import Sample, find_rare_rows
from .settings import Settings
from .trials import Trials

# Merges are chosen within regions of at most this many components, as their cost is its square.
_REGION = 2048


def is_large(source: Source, layout: Layout, n_components: int, settings: Settings) -> bool:
    """Whether these rounds take the place of the search's moves and its larger samples."""
    if isinstance(source, Groups) or layout.is_pooled or n_components < LEAST_COMPONENTS:
        return False
    if source.allow_missing and (source.rows is None or source.rows.has_missing):
        return False  # short lists do not serve such rows
    is_many = n_components > settings.many_components and is_heavy(source, layout, n_components)
    has_rows = source.summary.n_rows >= settings.least_round_rows * n_components
    is_costly = is_many or expense(source, layout, n_components) == 1
    return settings.most_rounds > 0 and has_rows and is_costly


def _round_rows(
    source: Source, trials: Trials, statistics: Statistics, floor: Array, rng: np.random.Generator
) -> Sample:
    """A large sample plus rare rows, or all the rows in place, if that avoids a large copy."""
    settings, K, summary = trials.settings, statistics.counts.shape[-1], source.summary
    wanted, most = K * settings.round_rows, settings.most_values // source.n_features
    rows = source.rows
    if rows is not None and (wanted > most or 2 * wanted > summary.n_rows):
        return Sample.of_all(source, floor)
    size = max(min(wanted, most), 2 * K * settings.least_round_rows)
    sample = Sample.draw(source, np.array([size]), floor, rng)
    if size >= summary.n_rows or not settings.rare_rows:
        return sample
    density = trials.fitted(sample, sample.from_source_weights(statistics)).density
    return sample.joined(find_rare_rows(source, sample, density, settings.rare_rows))


def _run(trials: Trials, sample: Sample, statistics: Statistics) -> Fit[Mixture]:
    """Lists serve one problem, so it is taken out of its batch."""
    maximizer = trials.maximizer(sample, statistics).for_problems(0)
    learner = MaximumLikelihood(sample.source, maximizer).with_short_lists()
    start, trace = maximizer(batch.take(statistics, 0)), Trace(trials.settings.round_steps)
    return em.run(learner, start, LastChange(0.0), trace, accelerate=True)


def _merged(trials: Trials, sample: Sample, statistics: Statistics, n_left: int) -> Statistics:
    """Too many components are halved along the column in which their means differ most."""
    K = statistics.counts.shape[-1]
    if K <= _REGION:
        return trials.merged(sample, statistics, n_left)
    means, within = statistics.means[0], statistics.diagonals[0].sum(axis=0) / sample.weights
    column = (means.var(axis=0) / (within + sample.floor[0])).argmax()
    low, high = np.split(means[:, column].argsort(kind="stable"), [K // 2])
    return joined(
        _merged(trials, sample, statistics.select(low), n_left // 2),
        _merged(trials, sample, statistics.select(high), n_left - n_left // 2),
    )


def reallocated(
    source: Source, trials: Trials, statistics: Statistics, floor: Array, rng: np.random.Generator
) -> Statistics:
    """Run rounds until one gains nothing significant. The batch is of one problem."""
    sample = _round_rows(source, trials, statistics, floor, rng)
    statistics, K, last = sample.from_source_weights(statistics), statistics.counts.size, -np.inf
    # Shrinkage keeps narrow components from forming, and their absence then argues for more of it.
    # So it fades here as the rows become plenty.
    plenty = MOST_ROWS_PER_COLUMN * source.n_features * K
    trials = trials._replace(most_shrinkage=max(plenty / sample.weights[0], 1.0))
    for _ in range(trials.settings.most_rounds):
        heaviest = np.argsort(-statistics.counts, kind="stable")[:, : K // 2]
        fit = _run(trials, sample, split_off(statistics, heaviest))
        assert fit.statistics is not None
        statistics = _merged(trials, sample, batch.take(fit.statistics, None), K)
        if fit.objective - last < insignificant_gain(fit.model, sample.weights[0]):
            break
        last = float(fit.objective)
    return sample.in_source_weights(statistics)
