"""A bounded summary of rows: the statistics of many small clusters, here called cells.

They are the clustering features of BIRCH (Zhang, Ramakrishnan and Livny 1996), with full scatter.
"""

from typing import NamedTuple, Self

import numpy as np

from ...kernels import DIAGONAL, FULL, Array, Covariances, Gaussians, Layout, Rows, transposed
from ...model import Statistics
from ...model.families import UNCONSTRAINED
from ...model.maximization import find_empty
from ...model.splitting import joined

_CELLS_PER_COMPONENT, _LEAST_CELLS = 32, 256
# Wide rows get fewer cells, so that their scatter has at most this many values.
_MOST_VALUES = 1 << 19
_PSEUDO_ROWS, _LEAST_DRAW = 8192, 16
_LEAST_RIDGE = 1e-6


def cell_layout(model: Layout) -> Layout:
    """Cells of a tied model need scatter of their own, by which to tell them apart."""
    return DIAGONAL if model.is_diagonal else FULL


def most_cells(layout: Layout, n_components: int, d: int) -> int:
    wanted = max(_CELLS_PER_COMPONENT * n_components, _LEAST_CELLS)
    affordable = _MOST_VALUES // int(np.prod(layout.shape(1, d)))
    return max(min(wanted, affordable), 2 * n_components + 2)


def rows_for_shape(layout: Layout, d: int) -> int:
    """About the fewest rows that give a covariance a usable shape."""
    return 4 * (4 if layout.is_diagonal else d + 1)


class Sketch(NamedTuple):
    """M cells, whose statistics add up to those of all the rows."""

    cells: Statistics
    sizes: Array  # (M,), the number of rows in each, whatever their weights
    labels: Array  # (M,), the label that its rows share, or -1
    intake: Array  # (M,), the rows that each has taken since it last divided

    @classmethod
    def of(cls, cells: Statistics, sizes: Array, labels: Array | None = None) -> Self:
        labels = np.full(len(sizes), -1) if labels is None else labels
        return cls(cells, sizes, labels, np.zeros(len(sizes)))

    @classmethod
    def of_components(cls, statistics: Statistics, n_rows: float) -> "Sketch":
        """A cell for each component that has any weight."""
        layout, counts, means = cell_layout(statistics.layout), statistics.counts, statistics.means
        scatter = statistics.covariances * layout.sizes(counts)
        cells = Statistics.of(layout, counts, means, scatter)
        return cls.of(cells, n_rows * (counts / counts.sum())).without_faint_cells()

    @classmethod
    def of_rows(cls, layout: Layout, rows: Rows) -> Self:
        """A cell for each row."""
        nothing = np.zeros(layout.shape(*rows.X.shape))
        cells = Statistics.of(layout, rows.weights_or_ones.copy(), rows.X.astype(float), nothing)
        return cls.of(cells, np.ones(len(rows.X)), rows.labels)

    def select(self, chosen: Array) -> "Sketch":
        return Sketch(self.cells.select(chosen), *(part[chosen] for part in self[1:]))

    def join(self, other: "Sketch") -> "Sketch":
        rest = (np.concatenate(pair) for pair in zip(self[1:], other[1:]))
        return Sketch(joined(self.cells, other.cells), *rest)

    def scaled(self, factor: float) -> "Sketch":
        """The sketch as if this share of its rows were left."""
        return self._replace(cells=self.cells.scaled(factor), sizes=self.sizes * factor)

    def without_faint_cells(self) -> "Sketch":
        is_faint = find_empty(self.cells.counts)
        return self.select(~is_faint) if is_faint.any() else self

    def typical_variances(self) -> Array:
        """The geometric mean, in each column, over the cells that have any spread there."""
        cells = self.cells
        variances = cells.diagonals / cells.counts[:, None]
        rounding = _rounding(cells.means, variances)
        has_spread = variances > rounding
        n_cells = np.count_nonzero(has_spread, axis=0)
        logs = np.log(np.where(has_spread, variances, 1.0)).sum(axis=0)
        if n_cells.all():
            return np.exp(logs / n_cells)
        narrow = 1e-4 * cells.means.var(axis=0) + rounding.max(axis=0)
        return np.where(n_cells > 0, np.exp(logs / np.maximum(n_cells, 1)), narrow)

    def typical_covariance(self) -> Covariances:
        """The pooled covariance, in which wide cells count no more than narrow ones."""
        layout, own, typical = self.cells.layout, self.cells.covariances, self.typical_variances()
        widths = np.maximum((layout.diagonals(own) / typical).mean(axis=1), 1e-12)
        freedom, d = np.maximum(self.sizes - 1, 0), len(typical)
        pooled = (freedom / widths) @ own.reshape(len(own), -1)
        ridge = layout.from_diagonals((d + _LEAST_RIDGE * freedom.sum()) * typical[None])
        matrix = (pooled.reshape(ridge.shape) + ridge) / (freedom.sum() + d)
        return UNCONSTRAINED[layout].factorize(matrix, d)

    def covariances(self, typical: Covariances) -> Covariances:
        """Each cell's own, drawn toward the typical shape for as long as it has few rows."""
        layout, own, d = self.cells.layout, self.cells.covariances, self.cells.means.shape[1]
        sizes, enough = np.maximum(self.sizes, 1), rows_for_shape(layout, d) / 2
        traces = own.reshape(len(own), -1) @ layout.precisions(typical.factors).ravel()
        widths = np.abs(traces) / d + 1 / sizes
        shares = np.square(enough / (sizes + enough)) * (1 - _LEAST_RIDGE) + _LEAST_RIDGE
        blend = own * layout.sizes(1 - shares) + typical.matrices * layout.sizes(shares * widths)
        return UNCONSTRAINED[layout].factorize(blend, d)

    def density(self, covariances: Covariances | None = None) -> Gaussians:
        """Cells compete for rows without their weights, so that a new one can win some."""
        cells = self.cells
        covariances = covariances or self.covariances(self.typical_covariance())
        return Gaussians(cells.layout, covariances.log_dets, cells.means, covariances.factors)

    def pseudo_rows(self, rng: np.random.Generator) -> Rows:
        """Weighted Gaussian draws that have exactly each cell's count, mean and scatter.

        A cell gives no more of them than it has rows, so a fit sees how little it has to go on.
        """
        cells, d = self.cells, self.cells.means.shape[1]
        size = max(_LEAST_DRAW, rows_for_shape(cells.layout, d) // 2)
        # Heavy cells are drawn from several times, lest a component collapse onto heavy rows.
        n_draws = np.ceil(_PSEUDO_ROWS / size * (cells.counts / cells.counts.sum()))
        n_draws = np.clip(self.sizes // size, 1, n_draws).astype(np.intp)
        owners = np.repeat(np.arange(len(n_draws)), n_draws)
        sizes = np.clip(np.ceil(self.sizes), 1, size).astype(np.intp)[owners]
        is_used = np.arange(size) < sizes[:, None]
        noise = rng.standard_normal((*is_used.shape, d)) * is_used[..., None]
        noise -= (noise.sum(axis=1) / sizes[:, None])[:, None] * is_used[..., None]
        offsets = _shaped(noise, sizes, cells, owners) * np.sqrt(sizes)[:, None, None]
        weights = ((cells.counts / n_draws)[owners] / sizes).repeat(sizes)
        labels = self.labels[owners].repeat(sizes) if self.labels.max() >= 0 else None
        return Rows((cells.means[owners, None] + offsets)[is_used], weights, labels)


def _shaped(noise: Array, sizes: Array, cells: Statistics, owners: Array) -> Array:
    """Draws of centred noise, transformed so that their scatter is their owners' covariance."""
    variances = cells.layout.diagonals(cells.covariances)
    scales = np.sqrt(variances * (variances > _rounding(cells.means, variances)))[:, None]
    if cells.layout.is_diagonal:
        return noise / (np.linalg.norm(noise, axis=1, keepdims=True) + 1e-300) * scales[owners]
    units = np.where(scales > 0, scales, np.inf)
    values, axes = np.linalg.eigh(cells.covariances / units / transposed(units))
    # The longest axes go first, since p rows span only p - 1 of them.
    roots = np.flip(transposed(axes) * np.sqrt(np.maximum(values, 0))[..., None], axis=1) * scales
    is_spanned = np.arange(noise.shape[2]) < sizes[:, None, None] - 1
    return np.asarray((np.linalg.qr(noise)[0] * is_spanned) @ roots[owners])


def _rounding(means: Array, variances: Array) -> Array:
    """The variance that equal values can seem to have, once summed about a cell's mean, (M, d)."""
    wide = np.sort(variances, axis=0)[len(variances) * 9 // 10]
    return np.square(1e-14 * means) + (1e-14 * np.abs(wide) + 1e-250)
