"""What merging two components would cost, exactly for the EM bound and without another fit."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import digamma, xlogy

from ...data import InMemory
from ...kernels import (
    DIAGONAL,
    FULL,
    SPHERICAL,
    Array,
    Layout,
    Rows,
    goals,
)
from ...model import Mixture, Statistics
from ...model.expectation import checked_pass, expect, per_row
from ...model.families import Update
from ...model.maximization import Maximizer
from ...model.splitting import merged
from .sample import weights_of

#: Roughly the nats per row and dimension that a component gains by collapsing onto its rows.
COLLAPSE_GAIN = 5.0
# The nats that a needless component can gain on a sample by chance.
_LUCK = 10.0


def _neighbours(sample: InMemory, model: Mixture, scales: Array) -> tuple[Array, Array]:
    """Pairs worth pricing: each component with the two that it overlaps most, and the nearest."""
    X, means, n_components = sample.rows.X, model.means / scales, len(model.means)
    few = Rows(X[:: max(len(X) // (30 * n_components), 1)], allow_missing=sample.allow_missing)
    table = per_row(sample.engine.exact, model.density, goals.Responsibilities(), few)
    overlaps = table.T @ table
    norms = np.sqrt(overlaps.diagonal()) + 1e-15
    overlaps = overlaps / np.outer(norms, norms)
    distances = cdist(means, means, "sqeuclidean")
    np.fill_diagonal(overlaps, -1)
    np.fill_diagonal(distances, np.inf)
    closest = np.argsort(-overlaps, axis=1)[:, : min(2, n_components - 1)]
    is_pair = np.zeros((n_components, n_components), bool)
    is_pair[np.arange(n_components)[:, None], np.c_[closest, distances.argmin(axis=1)]] = True
    first, second = np.nonzero(np.triu(is_pair | is_pair.T, 1))
    return first, second


def _entropies(sample: InMemory, model: Mixture, pairs: Array) -> Array:
    """The entropy of responsibilities that each merge would remove."""
    return checked_pass(sample.engine, model.density, goals.MergeEntropies(pairs), sample.rows)


def log_dets(statistics: Statistics, maximizer: Maximizer) -> Array:
    counts = np.maximum(statistics.counts, 1e-15 * statistics.counts.max())  # some may be empty
    assert maximizer.prior is not None
    update = Update(
        counts, maximizer.prior.add_to(statistics).scatter, maximizer.safeguards, None, True
    )
    return maximizer.family.estimate(update).log_dets


def _fit_losses(
    statistics: Statistics, model: Mixture, maximizer: Maximizer, first: Array, second: Array
) -> Array:
    """What each merge takes from the expected complete log-likelihood."""
    counts, pairs = statistics.counts, merged(statistics, first, second)
    choice = xlogy(counts, counts)
    losses = choice[first] + choice[second] - xlogy(pairs.counts, pairs.counts)
    if statistics.layout.is_pooled:  # the shared scatter grows by one outer product
        gaps = (statistics.means[first] - statistics.means[second]) @ model.factored.factors[0].T
        growth = counts[first] * counts[second] / (pairs.counts + 1e-300) * (gaps**2).sum(axis=1)
        return losses + counts.sum() / 2 * np.log1p(growth / counts.sum())
    sharpness = counts * log_dets(statistics, maximizer)
    return losses + sharpness[first] + sharpness[second] - pairs.counts * log_dets(pairs, maximizer)


def optimism(counts: Array, sample: InMemory, layout: Layout) -> Array:
    """How much each component flatters the likelihood of the few rows that it was fitted to.

    One part is the bias of a Wishart log determinant, which a component that sits on fewer rows
    than it has dimensions takes to the limit. The other is the luck of the best of many tries.
    """
    d, weights = sample.n_features, weights_of(sample.rows)
    row_weight = np.median(weights[weights > 0])
    lost_rows = {FULL: np.arange(1, d + 1), DIAGONAL: np.ones(d), SPHERICAL: np.ones(1)}
    n_rows = np.maximum(counts / row_weight, 1e-3)[:, None]
    freedom = n_rows - lost_rows.get(layout, np.ones(0))
    bias = (np.log(n_rows / 2) - digamma(np.maximum(freedom, 1e-3) / 2)) / 2
    is_singular = (freedom <= 0).any(axis=1, keepdims=True)
    each = np.where(is_singular, COLLAPSE_GAIN, np.minimum(bias, COLLAPSE_GAIN)).sum(axis=1)
    return counts * each + np.minimum(counts, _LUCK * row_weight)


class Prices(NamedTuple):
    statistics: Statistics  # on the sample, one step on
    pairs: Array  # (P, 2), cheapest first
    losses: Array  # (P,), in nats per row


def price_merges(
    sample: InMemory, statistics: Statistics, maximizer: Maximizer, scales: Array
) -> Prices:
    """Likely pairs of components, and what merging each would take from the bound."""
    model, total, layout = maximizer(statistics), sample.total_weight, maximizer.family.layout
    statistics = expect(sample, model.density, floor=maximizer.safeguards.floor)
    first, second = _neighbours(sample, model, scales)
    pairs = np.column_stack([first, second])
    alone = optimism(statistics.counts, sample, layout)
    together = optimism(statistics.counts[first] + statistics.counts[second], sample, layout)
    losses = _fit_losses(statistics, model, maximizer, first, second)
    losses += together - alone[first] - alone[second] + _entropies(sample, model, pairs)
    order = np.argsort(losses)
    return Prices(statistics, pairs[order], losses[order] / total)
