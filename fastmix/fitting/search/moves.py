"""Moves between local optima: add components where they may help, then merge the least useful."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import digamma, xlogy

from ...data import InMemory
from ...kernels import Array, Gaussians, Rows, seed_rows
from ...model import Mixture, Statistics
from ...model.expectation import per_row
from ...model.families import Problem
from ...model.maximization import Maximizer
from ...model.splitting import absorbed, joined, merged, split_off
from ..floor import quantiles
from .sample import Units, log_densities, weights_of

# A row is a stray when its log density is this far below the bulk's.
_STRAY_DEPTH = 8.0
# Roughly the nats per row and dimension that a component gains by collapsing onto its rows.
_COLLAPSE_GAIN = 5.0
_TINY = np.float32(1e-30)


def _strays(
    sample: InMemory, gaussians: Gaussians, units: Units, most: int, rng: np.random.Generator
) -> Array:
    """Up to ``most`` rows, well apart, that no component comes near."""
    rows, weights = sample.rows, weights_of(sample.rows)
    log_density = log_densities(gaussians, rows, sample.n_jobs)
    low, middle = quantiles(Rows(log_density[:, None], weights), np.array([0.1, 0.5]))[:, 0]
    depths = middle - 4 * (middle - low) - log_density
    chosen = np.flatnonzero((depths > _STRAY_DEPTH + _COLLAPSE_GAIN * sample.n_features) & (weights > 0))
    if not len(chosen):
        return np.empty((0, rows.X.shape[1]))
    Z, blank = units.standardise(rows.X[chosen]), np.full(min(most, len(chosen)), -1)
    places = Z[np.unique(seed_rows(Z, weights[chosen] * depths[chosen], blank, rng))]
    return units.centres + places * units.scales


def grow(
    sample: InMemory,
    statistics: Statistics,
    model: Mixture,
    units: Units,
    extra: int,
    rng: np.random.Generator,
) -> Statistics:
    """Add up to ``extra`` components: on stray rows, and by splitting heavy ones at random."""
    counts = statistics.counts
    strays = _strays(sample, model.gaussians, units, (extra + 1) // 2, rng)
    n_splits = min(max(extra - len(strays), 1), len(counts))
    donors = np.argsort(-counts * rng.random(len(counts)))[:n_splits]
    grown = split_off(statistics, donors, units.scales * rng.lognormal(0, 0.2, len(units.scales)))
    if not len(strays):
        return grown
    # Each newcomer is as wide as the heaviest component, and has the weight of one row.
    heaviest = statistics.select(np.full(len(strays), counts.argmax()))
    weights = weights_of(sample.rows)
    newcomers = heaviest.scaled(weights[weights > 0].min() / counts.max())
    return joined(grown, Statistics.of(grown.kind, newcomers.counts, strays, newcomers.blocks))


def _neighbours(table: Array, means: Array) -> tuple[Array, Array]:
    """Pairs worth pricing: each component with the two that it overlaps most, and the nearest."""
    n_components = len(means)
    thinned = table[:, :: max(table.shape[1] // (50 * n_components), 1)]
    overlaps = thinned @ thinned.T
    norms = np.sqrt(overlaps.diagonal()) + np.float32(1e-15)
    overlaps = overlaps / np.outer(norms, norms)
    distances = cdist(means, means, "sqeuclidean")
    np.fill_diagonal(overlaps, -1)
    np.fill_diagonal(distances, np.inf)
    closest = np.argsort(-overlaps, axis=1)[:, : min(2, n_components - 1)]
    is_pair = np.zeros((n_components, n_components), bool)
    is_pair[np.arange(n_components)[:, None], np.c_[closest, distances.argmin(axis=1)]] = True
    first, second = np.nonzero(np.triu(is_pair | is_pair.T, 1))
    return first, second


def _x_log_x(table: Array, weights: Array) -> Array:
    return (table * np.log(table + _TINY)) @ weights


def _log_dets(statistics: Statistics, maximizer: Maximizer) -> Array:
    problem = Problem(statistics.counts + 1e-300, statistics.blocks, maximizer.safeguards)
    return maximizer.family.estimate(problem).log_dets


def _fit_losses(
    statistics: Statistics, model: Mixture, maximizer: Maximizer, first: Array, second: Array
) -> Array:
    """What each merge takes from the expected complete log-likelihood."""
    counts, pairs = statistics.counts, merged(statistics, first, second)
    choice = xlogy(counts, counts)
    losses = choice[first] + choice[second] - xlogy(pairs.counts, pairs.counts)
    if statistics.kind == "pooled":  # the shared scatter grows by one outer product
        gaps = (statistics.means[first] - statistics.means[second]) @ model.blocks.factors[0].T
        growth = counts[first] * counts[second] / (pairs.counts + 1e-300) * (gaps**2).sum(axis=1)
        return losses + counts.sum() / 2 * np.log1p(growth / counts.sum())
    sharpness = counts * _log_dets(statistics, maximizer)
    return losses + sharpness[first] + sharpness[second] - pairs.counts * _log_dets(pairs, maximizer)


def optimism(counts: Array, sample: InMemory, form: str) -> Array:
    """How much each component flatters the likelihood of the few rows that it was fitted to.

    It is the bias of a Wishart log determinant, which a component that sits on fewer rows than it
    has dimensions takes to the limit.
    """
    d, weights = sample.n_features, weights_of(sample.rows)
    n_rows = np.maximum(counts / np.median(weights[weights > 0]), 1e-3)[:, None]
    lost = {"full": np.arange(1, d + 1), "diag": np.ones(d), "spherical": np.ones(1)}.get(form, [])
    bias = np.log(n_rows / 2) - digamma(np.maximum(n_rows - lost, 1e-3) / 2)
    limit = 2 * _COLLAPSE_GAIN
    return counts * np.where(n_rows > np.max(lost, initial=0), np.minimum(bias, limit), limit).sum(axis=1) / 2


def merge_losses(
    sample: InMemory, statistics: Statistics, model: Mixture, maximizer: Maximizer, units: Units
) -> tuple[Array, Array, Array]:
    """Pairs of components, and what merging each would take from the EM bound, cheapest first.

    ``statistics`` must be those of ``model`` on the sample.
    """
    responsibilities = per_row(model.gaussians, "responsibilities", sample.n_jobs, np.float64, sample.rows)
    table = np.array(responsibilities.T, np.float32, order="C")
    first, second = _neighbours(table, statistics.means / units.scales)
    total = sample.total_weight
    weights = (weights_of(sample.rows) / total).astype(np.float32)
    apart = _x_log_x(table, weights)
    entropies = _x_log_x(table[first] + table[second], weights) - apart[first] - apart[second]
    losses = _fit_losses(statistics, model, maximizer, first, second) / total + entropies
    counts, form = statistics.counts, model.family.form
    alone, together = optimism(counts, sample, form), optimism(counts[first] + counts[second], sample, form)
    losses -= (alone[first] + alone[second] - together) / total
    order = np.argsort(losses)
    return first[order], second[order], losses[order]


def merge_cheapest(statistics: Statistics, first: Array, second: Array, excess: int) -> Statistics:
    """Make most of ``excess`` merges. The rest wait, since each merge changes the others' prices."""
    is_alone, chosen = np.ones(len(statistics.counts), bool), []
    for pair, (a, b) in enumerate(zip(first[:excess], second[:excess])):
        if is_alone[a] and is_alone[b] and len(chosen) < math.ceil(0.7 * excess):
            is_alone[[a, b]] = False
            chosen.append(pair)
    return absorbed(statistics, first[chosen], second[chosen])
