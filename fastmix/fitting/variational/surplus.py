"""Finding the components of a Bayesian mixture that gain less than their parameters cost.

Variational updates would empty them in the end, but over hundreds of passes. Here they are merged
away on a sample, for the loop to try on all the rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...data import Source
from ...kernels import Array, Gaussians, goals
from ...model import Statistics, batch
from ...model.expectation import per_row
from ...model.families import Family
from ...model.splitting import joined, without_pooled_scatter
from ..loop.stopping import LittleLeft
from ..starts.sample import Sample
from ..starts.search import sample_sizes
from ..starts.settings import SETTINGS
from ..starts.trials import Trials
from .posterior import heaviest_first

_MOST_STEPS = 30


def _thinner_fits(
    trials: Trials, sample: Sample, statistics: Statistics, worth: float
) -> Iterator[Statistics]:
    """Fits with fewer and fewer components, while each that goes costs under ``worth`` a row."""
    rule = LittleLeft(worth / 2, horizon=10)
    best = trials.run(sample, statistics, _MOST_STEPS, rule)
    while (K := best.statistics.counts.shape[-1]) > 1:
        for n_merges in sorted({max(K // 3, 1), 1}, reverse=True):
            start = trials.merged(sample, best.statistics, K - n_merges)
            thinner = trials.run(sample, start, _MOST_STEPS, rule)
            if best.merit - thinner.merit < n_merges * worth:
                break
        else:
            return
        best = thinner
        yield batch.take(sample.in_source_weights(best.statistics), 0)


def without_surplus(
    source: Source, gaussians: Gaussians, statistics: Statistics, family: Family, ridge: Array
) -> Iterator[Statistics]:
    """Statistics in which some components are empty: the try with most of them first."""
    total, (n_components, d) = source.total_weight, statistics.means.shape
    floor = ridge + 1e-12 * np.abs(statistics.diagonals).sum(axis=0) / total + 1e-290
    sizes = sample_sizes(source, n_components)
    sample = Sample.draw(source, sizes, floor, np.random.default_rng(0))
    # Components too small for the sample to judge stay as they are, and their rows are set aside.
    is_judged = statistics.counts > 2 * sample.row_weights
    if is_judged.sum() < 2:
        return
    is_kept = is_judged[per_row(source.engine.exact, gaussians, goals.Labels(), sample.rows)]
    if not is_kept.any():
        return
    sample = sample.with_rows(sample.rows.take(is_kept), is_kept.sum(keepdims=True))
    judged, others = statistics.select(is_judged), statistics.select(~is_judged)
    n_parameters = family.n_parameters(2, d) - family.n_parameters(1, d) + d + 1
    sampling_error = 0 if sizes[0] == source.summary.n_rows else 1 / sizes[0]
    worth = n_parameters * (math.log(max(total, 2)) / total + sampling_error)
    start = sample.from_source_weights(batch.take(judged, None))
    fits = list(_thinner_fits(Trials(family.layout, SETTINGS), sample, start, worth))
    for thinner in fits[::-1][:3]:
        vacant = judged.select(np.zeros(len(judged.counts) - len(thinner.counts), int)).scaled(0.0)
        yield heaviest_first(joined(joined(thinner, vacant), without_pooled_scatter(others)))
