"""First partitions: k-means in metrics that differ in kind. None depends on the columns' units.

within
    Standard units, and then those of the spread within the cells, which undoes the squeeze that
    standard units put on a column that holds groups.
range
    Each column's range is 1, so that long tails count for little (Milligan and Cooper 1988).
flat_columns
    A column weighs more the lower its kurtosis, since separate groups lower it.
flat_direction
    The flattest direction alone, by the fourth moments (Peña, Prieto and Viladomat 2010).
"""

from typing import NamedTuple

import numpy as np

from ...kernels import DIAGONAL, FULL, POOLED, Array, Gaussians, Layout, bisect, goals, transposed
from ...model import Statistics, batch
from ...model.expectation import expect
from ...model.families import UNCONSTRAINED
from .sample import Sample
from .settings import Metric

_HARD = goals.SumMoments("hard")


class Units(NamedTuple):
    """Measures of each column that a few outliers do not move, each (P, d)."""

    centres: Array
    scales: Array
    ranges: Array
    flatness: Array

    @classmethod
    def of(cls, quantiles: Array, sample: Sample) -> "Units":
        """From evenly spaced quantiles (P, d, q). The floor counts as noise in the column."""
        floor, quantiles = sample.floor, quantiles.reshape(*sample.floor.shape, -1)
        n_trimmed = quantiles.shape[-1] // 64
        inner = quantiles[..., n_trimmed : quantiles.shape[-1] - n_trimmed]
        centres = inner.mean(axis=-1)
        scales = np.sqrt(np.square(inner - centres[..., None]).mean(axis=-1) + floor)
        ranges = quantiles[..., -1] - quantiles[..., 0] + 4 * np.sqrt(floor)
        if floor.shape[-1] == 1:
            return cls(centres, scales, ranges, np.zeros_like(scales))
        z = (quantiles - quantiles.mean(axis=-1, keepdims=True)) / ranges[..., None]
        squares = z * z
        second, third, fourth = (
            powers.mean(axis=-1) for powers in (squares, squares * z, squares**2)
        )
        variances = second + floor / ranges**2
        # Squared skewness less excess kurtosis: 0 for a Gaussian, and 2 for any two values.
        flatness = third**2 / variances**3 - (fourth - 3 * second**2) / variances**2
        # A Gaussian looks this flat by chance, and since the quantiles cut off its tails.
        chance = np.sqrt(24 / sample.weights)[:, None] + 0.15
        # Gaps between groups tell them from a uniform column, which is as flat.
        gaps = np.sort(np.diff(quantiles))
        typical = np.maximum(gaps[..., gaps.shape[-1] // 2], 2 * np.sqrt(floor))
        unevenness = np.clip(gaps.mean(axis=-1) / typical, 1, 3)
        flatness = np.maximum(flatness - chance, 0) * unevenness**2
        # A row of K groups needs K times the weight of any other column, so the flattest leads.
        lead = flatness / (flatness.max(axis=-1, keepdims=True) + 1e-300)
        return cls(centres, scales, ranges, flatness * lead**2)


def _flattest_direction(sample: Sample, units: Units) -> Array:
    """A vector for each problem, (P, d)."""
    d, noise = sample.floor.shape[-1], FULL.from_diagonals(sample.floor[:, None])
    around = Gaussians.at(DIAGONAL, units.centres[:, None]).as_full()
    around = around.replace(factors=FULL.from_diagonals(1 / units.scales[:, None]))
    whole = expect(sample.source, around, _HARD, sample.floor)
    covariances = whole.covariances * (1 + 1e-9 * np.eye(d)) + noise
    factors = UNCONSTRAINED[FULL].factorize(covariances, d).factors
    around = around.replace(means=whole.means, factors=factors)
    places = sample.numbering()[1]
    weights = sample.rows.weights_or_ones[places] * (1e-9 - 2 * sample.log_densities(around))
    heavy = sample.with_rows(sample.rows.take(places).replace(sample_weight=weights), sample.sizes)
    moments = expect(heavy.source, around, _HARD, sample.floor)
    fourth = moments.matrices + FULL.outer(moments.counts, moments.means - whole.means)
    fourth = FULL.whiten_matrices(factors, fourth / whole.counts[..., None, None])[:, 0]
    # The fourth moments that the rows would have with the noise, but for a multiple of I.
    noise = FULL.whiten_matrices(factors, noise)[:, 0]
    fourth += (d + 4 - np.trace(noise, axis1=1, axis2=2))[:, None, None] * noise - 2 * noise @ noise
    direction = (transposed(np.linalg.eigh(fourth)[1][..., :1]) @ factors[:, 0])[:, 0]
    return np.asarray(direction * np.where(direction[:, -1:] < 0, -1, 1))


def _factors(metric: Metric, layout: Layout, sample: Sample, units: Units) -> Array:
    """The metric as the factor of one precision for each problem, (P, 1, h, d)."""
    if metric == "flat_direction":
        factors = layout.from_diagonals(1e-9 / units.scales[:, None])
        factors[:, 0, -1] += _flattest_direction(sample, units)
        return factors
    scales = {
        "within": 1 / units.scales,
        "range": 1 / units.ranges,
        "flat_columns": (units.flatness + 1e-4) / units.scales,
    }
    return layout.from_diagonals(scales[metric][:, None])


def nearest(sample: Sample, layout: Layout, means: Array, factors: Array) -> Statistics:
    """The statistics of giving each row to the nearest of ``means``, in a metric (P, 1, h, d)."""
    if not layout.is_diagonal and factors.shape[-2] < means.shape[-1]:
        factors = FULL.from_diagonals(factors[..., 0, :])
    if not layout.is_pooled:
        factors = factors.repeat(means.shape[-2], axis=1)
    density = Gaussians(layout.scatter, np.zeros(means.shape[:-1]), means, factors)
    return expect(sample.source, density, _HARD, sample.floor)


def partitions(
    sample: Sample,
    units: Units,
    metrics: tuple[Metric, ...],
    layout: Layout,
    n_cells: int,
    n_steps: int,
    rng: np.random.Generator,
) -> Statistics:
    """A partition of complete rows for each problem and metric, with the metric running fastest."""
    cheap = POOLED if "flat_direction" in metrics else DIAGONAL
    factors = np.stack([_factors(metric, cheap, sample, units) for metric in metrics], axis=1)
    factors = factors.reshape(-1, *factors.shape[2:])
    adapting = np.tile([metric == "within" for metric in metrics], len(sample.ranges))
    sample = sample.take(np.arange(len(sample.ranges)).repeat(len(metrics)))
    rows = sample.rows
    normals = rng.standard_normal((len(metrics), 2 * n_cells, rows.X.shape[1]))
    counts, means = bisect(rows.X, rows.weights_or_ones, sample.ranges, factors[:, 0], normals)
    # A pooled pass measures from the first mean, which must not be an outlier's.
    means = means[np.arange(len(means))[:, None], (-counts).argsort(kind="stable")]
    for _ in range(n_steps):
        cells = nearest(sample, cheap, means, factors)
        within = cells.diagonals.sum(axis=1) / sample.weights[:, None]
        adapted = cheap.from_diagonals((np.abs(within) + sample.floor)[:, None] ** -0.5)
        means, factors = cells.means, batch.where(adapting, adapted, factors)
    return nearest(sample, layout, means, factors)
