"""Wide tables, seen in their leading principal axes.

With few rows for their width, full covariances fit any partition, and EM cannot move. The groups
show in a few directions, where it can, and where a pass costs little.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ...kernels import Array, Layout, Rows, goals
from ...model import Mixture, Statistics, batch
from ...model.expectation import assigned, per_row
from .partitions import Units
from .sample import Sample


def _project(Z: Array, weights: Array, n_axes: int) -> tuple[Array, Array]:
    """The coordinates (n, q) of one problem's rows, and the axes (q, d)."""
    # Clipped, so that a gross outlier cannot round the other directions away.
    bounded = np.clip(Z, -1e4, 1e4)
    bounded -= weights @ bounded / weights.sum()
    bounded *= np.sqrt(weights)[:, None]
    found = randomized_svd(bounded, n_axes, n_iter=4, transpose=False, random_state=0)[2]
    axes = np.zeros((n_axes, Z.shape[1]))
    axes[: len(found)] = found
    return Z @ axes.T, axes


def projected(sample: Sample, units: Units, clusters: Statistics, n_axes: int) -> Sample:
    """Complete rows in the axes, with each column in units between its range and its width."""
    widths = np.sqrt(np.abs(clusters.within) / sample.weights[:, None] + sample.floor)
    scales, rows, parts, floors = np.sqrt(widths * units.ranges), sample.rows, [], []
    for p, (start, stop) in enumerate(sample.ranges.tolist()):
        Z = (rows.X[start:stop] - units.centres[p]) / scales[p]
        coordinates, axes = _project(Z, rows.weights_or_ones[start:stop], n_axes)
        parts.append(coordinates)
        floors.append(np.square(axes) @ (sample.floor[p] / scales[p] ** 2) + 1e-12)
    weights = rows.weights_or_ones[sample.numbering()[1]]
    narrow = sample.with_rows(Rows(np.concatenate(parts), weights), sample.sizes)
    return Sample(narrow.source, narrow.ranges, narrow.row_weights, np.array(floors))


def lifted(sample: Sample, narrow: Sample, mixture: Mixture, layout: Layout) -> Statistics:
    """The statistics of the wide rows, with the labels that a fit to their projections gives."""
    engine = sample.source.engine
    labels = per_row(engine.exact, mixture.density, goals.Labels(), narrow.rows)
    rows = sample.rows.take(sample.numbering()[1]).replace(labels=labels)
    if sample.rows.ranges is not None:
        return assigned(rows.in_ranges(narrow.ranges), mixture.weights.shape[-1], layout, engine)
    return batch.take(assigned(rows, mixture.weights.shape[-1], layout, engine), None)
