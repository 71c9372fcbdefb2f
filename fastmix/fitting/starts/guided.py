"""Default starts that use what is known: given means, and the labels of some rows."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...data import Source
from ...kernels import SPHERICAL, Array, Layout
from ...model import Mixture, Statistics, batch
from ...model.expectation import expect
from ..floor import Columns
from .partitions import Units, nearest
from .sample import Sample
from .search import sample_sizes
from .settings import SETTINGS
from .trials import Trials


def _sample(source: Source, n_components: int, columns: Columns) -> Sample:
    sizes, rng = sample_sizes(source, n_components), np.random.default_rng(0)
    return Sample.draw(source, sizes, columns.wide_floor, rng, keeps_labels=True)


def around_means(source: Source, layout: Layout, means: Array, columns: Columns) -> Statistics:
    """Each row of a sample goes to the nearest of ``means`` (K, d), in standard units."""
    sample = _sample(source, len(means), columns)
    units = Units.of(columns.quantiles, sample)
    scales = units.scales
    if layout is SPHERICAL:  # which weighs all columns alike
        scales = np.full_like(scales, scales.max())
    found = nearest(sample.filled(units.centres), layout, means[None], 1 / scales[:, None, None])
    return batch.take(sample.in_source_weights(found), 0)


def matched_to(known: Statistics, start: Statistics, scales: Array) -> Statistics:
    """Renumber a start so that each labelled class gets the component nearest to it."""
    gaps = (known.means[:, None] - start.means) / scales
    _, order = linear_sum_assignment((known.counts > 0)[:, None] * np.square(gaps).sum(axis=2))
    return start.select(order)


def pilot(source: Source, layout: Layout, starts: list[Statistics], columns: Columns) -> Statistics:
    """The best of these starts after a few steps on a sample, in which labels count."""
    sample = _sample(source, len(starts[0].counts), columns).take(np.zeros(len(starts), np.intp))
    stacked = sample.from_source_weights(batch.stack([start.scaled(1.0) for start in starts]))
    best = Trials(layout, SETTINGS).run(sample, stacked, SETTINGS.settling_steps)
    return batch.take(sample.in_source_weights(best.statistics), int(best.merit.argmax()))


def settled(source: Source, mixture: Mixture, columns: Columns) -> Statistics:
    """The statistics to which a few steps on a sample lead from this mixture."""
    sample = _sample(source, len(mixture.weights), columns)
    first = expect(sample.source, mixture.density, floor=columns.floor)
    return pilot(source, mixture.family.layout, [first.scaled(sample.row_weights[0])], columns)


def with_labels(
    source: Source, layout: Layout, known: Statistics, found: Statistics, columns: Columns
) -> Statistics:
    """A few labels only name the groups that a search has ``found``, while many show them."""
    within = np.abs(found.diagonals).sum(axis=0) / found.counts.sum()
    found = matched_to(known, found, np.sqrt(within + columns.wide_floor))
    means = np.where(known.counts[:, None] > 0, known.means, found.means)
    starts = [found, around_means(source, layout, means, columns)]
    if (known.counts > 1).all():
        starts.append(known.scaled(source.total_weight / known.counts.sum()))
    return pilot(source, layout, starts, columns)
