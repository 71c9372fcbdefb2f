"""Adding components where they may help: on stray rows, and by splitting."""

import numpy as np

from ...data import InMemory
from ...kernels import (
    Array,
    Gaussians,
    Rows,
    seed_rows,
)
from ...model import Statistics
from ...model.splitting import joined, split_off
from ..floor import quantiles
from .pruning import COLLAPSE_GAIN
from .sample import Units, log_densities, weights_of

# A stray's log density is this far below the bulk's, beyond what any row gains by standing alone.
_STRAY_DEPTH = 8.0


def find_strays(
    sample: InMemory, gaussians: Gaussians, units: Units, most: int, rng: np.random.Generator
) -> Array:
    """Up to ``most`` rows, well apart, that no component comes near."""
    rows, weights = sample.rows, weights_of(sample.rows)
    log_density = log_densities(gaussians, rows, sample.engine)
    low, middle = quantiles(Rows(log_density[:, None], weights), np.array([0.1, 0.5]))[:, 0]
    depths = middle - 4 * (middle - low) - log_density
    chosen = np.flatnonzero(
        (depths > _STRAY_DEPTH + COLLAPSE_GAIN * sample.n_features) & (weights > 0)
    )
    if not min(most, len(chosen)):
        return np.empty((0, rows.X.shape[1]))
    Z, blank = units.standardise(rows.X[chosen]), np.full(min(most, len(chosen)), -1)
    places = Z[np.unique(seed_rows(Z, weights[chosen] * depths[chosen], blank, rng))]
    return units.centres + places * units.scales


def grow(
    sample: InMemory,
    statistics: Statistics,
    strays: Array,
    units: Units,
    extra: int,
    rng: np.random.Generator,
) -> Statistics:
    """Add up to ``extra`` components: on stray rows, and by splitting, mostly of heavy ones."""
    counts = statistics.counts
    n_splits = min(max(extra - len(strays), 1), len(counts))
    appeal = counts * rng.random(len(counts))
    if not statistics.layout.is_pooled:  # the widest may be spanning two small clusters
        widths = (statistics.diagonals / units.scales**2).max(axis=1) / (counts + 1e-300)
        appeal[widths.argmax()] = np.inf
    donors = np.argsort(-appeal)[:n_splits]
    grown = split_off(statistics, donors, units.scales * rng.lognormal(0, 0.2, len(units.scales)))
    if not len(strays):
        return grown
    # Each newcomer is as wide as the heaviest component, and has the weight of one row.
    heaviest = statistics.select(np.full(len(strays), counts.argmax()))
    weights = weights_of(sample.rows)
    newcomers = heaviest.scaled(weights[weights > 0].min() / counts.max())
    return joined(grown, Statistics.of(grown.layout, newcomers.counts, strays, newcomers.matrices))
