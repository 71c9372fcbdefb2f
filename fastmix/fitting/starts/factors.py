"""Starts for low-rank covariances, whose groups may differ in nothing but their correlations.

A search with full covariances, in the leading principal axes of wide rows, cuts a sample into too
many cells. Each gets its factors, and those that the others can best stand in for are dropped.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from ...data import Source
from ...kernels import DIAGONAL, FULL, Array, Density, Rows, Safeguards, goals
from ...model import Mixture, Statistics, batch
from ...model.expectation import assigned, batch_statistics, expect, per_row
from ...model.families import Family
from ...model.maximization import Maximizer
from ...model.splitting import reseed
from ..floor import Columns, measure_columns
from . import subspace
from .initial import Starter
from .partitions import Units
from .sample import Sample
from .search import sample_sizes, search
from .settings import SETTINGS
from .trials import Trials

# The steps in which the factors are fitted to a partition, and those in which rows may move.
_HELD_STEPS, _FREE_STEPS = 8, 3
_LEAST_SHRINKAGE = 1.0  # in rows


def _sample(
    source: Source, n_components: int, columns: Columns, rng: np.random.Generator
) -> Sample:
    return Sample.draw(source, sample_sizes(source, n_components), columns.wide_floor, rng)


def _per_row(sample: Sample, density: Density, goal: goals.PerRow) -> Array:
    return per_row(sample.source.engine.exact, density, goal, sample.rows)


def _fitted(
    sample: Sample, labels: Array, family: Family, n_components: int, n_free: int
) -> Mixture:
    """Factors for a partition, after which rows may change sides for ``n_free`` steps."""
    engine, rows = sample.source.engine.exact, Rows(sample.rows.X, sample.rows.weights, labels)
    found = assigned(rows, n_components, DIAGONAL, engine)
    maximizer = Maximizer(family, Safeguards.floored(sample.floor[0]), on_empty="keep")
    mixture, held = maximizer(reseed(found, found.empty, ~found.empty)), goals.SumMoments("given")
    for _ in range(_HELD_STEPS):
        mixture = maximizer(batch_statistics(engine, mixture.density, held, rows), mixture)
    for _ in range(n_free):
        mixture = maximizer(expect(sample.source, mixture.density, floor=sample.floor[0]), mixture)
    return mixture


def _with_loadings(sample: Sample, labels: Array, family: Family, n_components: int) -> Statistics:
    """Diagonal statistics in the source's weights, with the tally "loadings"."""
    mixture = _fitted(sample, labels, family, n_components, 0)
    counts, matrices = (
        mixture.weights * sample.weights * sample.row_weights,
        mixture.factored.matrices,
    )
    scatter = (counts[:, None] * family.layout.diagonals(matrices))[:, None]
    return Statistics.of(DIAGONAL, counts, mixture.means, scatter, {"loadings": matrices[:, 1:]})


def _optimism(mixture: Mixture, counts: Array) -> Array:
    """How much better components explain their own rows than they would new ones.

    It is Akaike's count of parameters, but grows without bound as the factors span the rows.
    """
    _, height, d = mixture.factored.matrices.shape
    counts = np.maximum(counts, height * (1 + 1e-12))
    return np.asarray(-d * counts * np.log1p(-height / counts))


def _labels_of_fewer(sample: Sample, mixture: Mixture, n_components: int) -> Array:
    """Labels after dropping, one by one, the component whose rows lose least by its going."""
    table, weights = (
        _per_row(sample, mixture.density, goals.ComponentLogProb()),
        sample.rows.weights_or_ones,
    )
    is_kept, changed = np.ones(table.shape[1], bool), np.ones(len(table), bool)
    second, best = pairs = np.empty((2, len(table)), np.intp)
    for _ in range(table.shape[1] - n_components):
        pairs[:, changed] = table[changed].argpartition((-2, -1))[:, -2:].T
        margins = np.diff(np.take_along_axis(table, pairs.T, axis=1))[:, 0]
        losses = np.bincount(best, weights * margins, len(is_kept))
        losses -= _optimism(mixture, np.bincount(best, weights, len(is_kept)))
        dropped = np.flatnonzero(is_kept)[losses[is_kept].argmin()]
        table[:, dropped], is_kept[dropped] = -np.inf, False
        changed = (pairs == dropped).any(axis=0)
    return table[:, is_kept].argmax(axis=1)


def unexplained(statistics: Statistics) -> Statistics:
    """The scatter that any loadings leave to the noise, which is what shrinkage must pool.

    Factors fitted to few rows explain some columns wholly, so the least shrinkage is applied first.
    """
    if "loadings" not in statistics.tallies:
        return statistics
    sizes, least = DIAGONAL.sizes(statistics.counts), _LEAST_SHRINKAGE
    explained = np.square(statistics.tallies["loadings"]).sum(axis=1, keepdims=True)
    scatter = np.maximum(statistics.matrices - sizes * explained, 0)
    scatter = (scatter + least * scatter.sum(axis=0) / sizes.sum()) * sizes / (sizes + least)
    return Statistics.of(DIAGONAL, statistics.counts, statistics.means, scatter)


def _partition(sample: Sample, n_cells: int, columns: Columns, rng: np.random.Generator) -> Array:
    hasty = SETTINGS._replace(patience=0)
    if sample.source.n_features > SETTINGS.wide_columns:
        clusters = search(sample.source, DIAGONAL, n_cells, columns, rng, hasty)
        units = Units.of(columns.quantiles, sample)
        sample = subspace.projected(sample, units, batch.take(clusters, None), SETTINGS.n_axes)
    found = search(sample.source, FULL, n_cells, measure_columns(sample.source), rng, hasty)
    mixture = Trials(FULL, SETTINGS).fitted(sample, batch.take(found, None))
    return _per_row(sample, mixture.density, goals.Labels())


def search_with_factors(
    source: Source, family: Family, n_components: int, columns: Columns, rng: np.random.Generator
) -> Statistics:
    """Like `search`, for a family that has factors, and for one problem."""
    sample = _sample(source, n_components, columns, rng)
    labels = np.zeros(len(sample.rows.X), np.intp)
    if n_components > 1:
        n_cells = min(n_components + int(n_components * SETTINGS.surplus) + 1, len(labels))
        cells = _fitted(
            sample, _partition(sample, n_cells, columns, rng), family, n_cells, _FREE_STEPS
        )
        labels = _labels_of_fewer(sample, cells, n_components)
    return _with_loadings(sample, labels, family, n_components)


@dataclasses.dataclass
class FactorStarter(Starter):
    """Its ``family`` is the diagonal one, which serves every start but the default."""

    with_factors: Family = dataclasses.field(kw_only=True)

    def searched(self, rng: np.random.Generator) -> Statistics:
        problem = self.source, self.with_factors, self.n_components
        return search_with_factors(*problem, self.columns(), rng)

    def preview(self, start: Mixture | None = None) -> tuple[Array, Callable[[], Statistics]]:
        def clusters() -> Statistics:
            rng = np.random.default_rng(0)
            if start is None:
                return self.first if "loadings" in self.first.tallies else self.searched(rng)
            sample = _sample(self.source, len(start.weights), self.columns(), rng)
            labels = _per_row(sample, start.density, goals.Labels())
            return _with_loadings(sample, labels, start.family, len(start.weights))

        return super().preview(start)[0], lambda: unexplained(clusters())
