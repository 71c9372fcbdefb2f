"""Finding the components of a Bayesian mixture that do not pay for their parameters.

Variational updates would starve them in the end, but over hundreds of passes. Here they are merged
away on a sample, for the loop to try on all the rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...data import InMemory, Source
from ...kernels import (
    Array,
    Gaussians,
    Rows,
    goals,
)
from ...model import Statistics
from ...model.expectation import per_row
from ...model.families import Family
from ...model.maximization import Maximizer
from ...model.splitting import absorbed, disjoint, joined, without_pooled_scatter
from ..loop import Trace, em
from ..loop.learner import MaximumLikelihood
from ..loop.stopping import LittleLeft
from ..search import pruning
from ..search.explorer import cautious, typical_variances
from ..search.sample import sample_size, weights_of
from .posterior import heaviest_first

_MOST_STEPS = 30


def _thinner_fits(
    sample: InMemory, statistics: Statistics, maximizer: Maximizer, scales: Array, worth: float
) -> Iterator[Statistics]:
    """Fits with fewer and fewer components, while each that goes costs under ``worth`` a row."""
    learner, rule = MaximumLikelihood(sample, maximizer), LittleLeft(worth / 2, horizon=10)

    def settled(start: Statistics) -> tuple[float, Statistics]:
        fit = em.run(learner, maximizer(start), rule, Trace(_MOST_STEPS), accelerate=True)
        return float(fit.objective), fit.statistics or start

    objective, statistics = settled(statistics)
    while len(statistics.counts) > 1:
        prices = pruning.price_merges(sample, statistics, maximizer, scales)
        pairs = disjoint(prices.pairs[: len(statistics.counts) // 2])
        for n_merges in sorted({len(pairs), 1}, reverse=True):
            reached, thinner = settled(absorbed(prices.statistics, *pairs[:n_merges].T))
            if objective - reached < n_merges * worth:
                break
        else:
            return
        objective, statistics = reached, thinner
        yield statistics


def without_surplus(
    source: Source, gaussians: Gaussians, statistics: Statistics, family: Family, ridge: Array
) -> Iterator[Statistics]:
    """Statistics in which some components are empty: the boldest try first."""
    total, (n_components, d) = source.total_weight, statistics.means.shape
    size = sample_size(source.summary.n_rows, n_components, d, family.layout)
    rows = source.sample(size, np.random.default_rng(0))
    # Components too small for the sample to judge stay as they are, and their rows are set aside.
    is_judged = statistics.counts > 2 * np.median(weights_of(rows))
    if is_judged.sum() < 2:
        return
    weights = (
        weights_of(rows) * is_judged[per_row(source.engine.exact, gaussians, goals.Labels(), rows)]
    )
    sample = InMemory(Rows(rows.X, weights), engine=source.engine)
    judged, others = statistics.select(is_judged), statistics.select(~is_judged)
    typical = typical_variances(judged, ridge + 1e-290)
    maximizer = cautious(family, sample, typical, np.zeros(d))
    n_parameters = family.n_parameters(2, d) - family.n_parameters(1, d) + d + 1
    is_whole = size == source.summary.n_rows
    worth = n_parameters * (math.log(max(total, 2)) / total + (0 if is_whole else 1 / size))
    fits = list(_thinner_fits(sample, judged, maximizer, np.sqrt(typical), worth))
    for thinner in fits[::-1][:3]:
        vacant = judged.select(np.zeros(len(judged.counts) - len(thinner.counts), int)).scaled(0.0)
        yield heaviest_first(joined(joined(thinner, vacant), without_pooled_scatter(others)))
