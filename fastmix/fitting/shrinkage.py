"""How far covariances are shrunk, and toward what. It takes one problem or a batch.

Each covariance becomes (C + m T) / (N + m). The target T is the pooled covariance, itself shrunk
toward its diagonal, and m is the strength that would best predict each row, were it left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.summary import Summary
from ..kernels import SPHERICAL, Array, Covariances, Layout, any_set
from ..model import Statistics
from ..model.families import UNCONSTRAINED, Family
from ..model.maximization import find_empty
from ..model.prior import Prior

# A component has plenty of rows with this many for each parameter, within these bounds.
_ROWS_PER_PARAMETER, _FEWEST_ROWS, MOST_ROWS_PER_COLUMN = 3, 30, 30
# The strengths that are tried, in rows.
_STRENGTHS = 2.0 ** np.array([13, 11, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, -2, -4, -6])


#: A single column is short with fewer rows than this for each component. It tells so little of the
#: weights that EM drifts until one is a lone row's, so each weight gains this many pseudo-rows
#: (Chen and Kalbfleisch 1996).
SHORT_COLUMN, WEIGHT_ROWS = 64, 4.0


def is_short_column(n_rows: Array, n_components: int, d: int) -> Array:
    return np.asarray((n_rows < SHORT_COLUMN * n_components) & (d == 1 < n_components))


class Shrinkage(NamedTuple):
    strength: Array  # m, in rows
    target: Covariances  # T, as one component in the layout of the scatter

    def prior(self, layout: Layout, n_components: int, row_weight: Array | float = 1.0) -> Prior:
        strength = self.strength * row_weight / (n_components if layout.is_pooled else 1)
        return Prior.shrinkage(np.asarray(strength)[..., None], self.target)


def has_plenty_of_rows(family: Family, counts: Array, d: int) -> Array:
    """Whether every covariance can do without shrinkage, from the components' rows, (K,)."""
    n_components = counts.shape[-1]
    n_sharing = n_components if family.layout.is_pooled else 1
    n_parameters = family.n_parameters(n_components, d) / n_components * n_sharing + d
    enough = max(min(_ROWS_PER_PARAMETER * n_parameters, MOST_ROWS_PER_COLUMN * d), _FEWEST_ROWS)
    sizes = family.layout.sizes(
        np.where(find_empty(counts), np.inf if n_sharing == 1 else 0, counts)
    )
    return np.asarray(sizes.min(axis=(-3, -2, -1)) >= enough)


def _raised_scatter(statistics: Statistics, floor: Array) -> Array:
    layout = statistics.layout
    least = layout.sizes(statistics.counts)[..., 0] * floor[..., None, :]
    if not any_set(least > statistics.diagonals):
        return statistics.matrices
    return statistics.matrices + layout.from_diagonals(np.maximum(least - statistics.diagonals, 0))


def _diagonal_strength(pooled: Array, n_rows: Array, n_components: int) -> Array:
    """The rows that a covariance's own diagonal is worth (Schäfer and Strimmer 2005).

    Its share of the estimate is the share of the squared correlations that is sampling noise.
    """
    d, scales = pooled.shape[-1], np.sqrt(pooled.diagonal(0, -2, -1))
    squares = np.square(pooled / scales[..., None] / scales[..., None, :])
    noise = np.square(1 - squares).sum(axis=(-3, -2, -1)) / np.maximum(n_rows - n_components, 1)
    signal = np.maximum(squares.sum(axis=(-3, -2, -1)) - d - noise, 1e-2 * noise)
    return np.maximum(n_rows * noise / (signal + 1e-300), _STRENGTHS[-1])


def _left_out_deviance(counts: Array, values: Array, raised: Array, strengths: Array) -> Array:
    """-2 times the log-likelihood of rows left out in turn, each given the average leverage.

    ``values`` (K, blocks, width) are the eigenvalues of each independent block of the scatter,
    relative to the target. The part that was only ``raised`` to the floor gives no row leverage.
    """
    m, N = strengths[:, None, None], np.maximum(counts - 1, 1e-9)[..., None, :, None]
    values, raised = values[..., None, :, :, :], raised[..., None, :, :, :]
    shrunk, sizes = values + m[..., None], N + m
    shares = values / shrunk
    squares = shares * shares
    if any_set(raised > 0):
        of_floor = raised / (raised + m[..., None])
        shares, squares = shares - of_floor, squares - of_floor**2
    leverages = (shares.sum(axis=-1) / N).clip(0, 1 - 1e-6)
    distances = sizes * (leverages + squares.sum(axis=-1) / (N * N)) / (1 - leverages)
    log_dets = np.log(shrunk / sizes[..., None]).sum(axis=-1) + np.log1p(-leverages)
    return np.asarray((N * (N > 1) * (log_dets + distances)).sum(axis=(-2, -1)))


def _pooled_strength(
    layout: Layout, statistics: Statistics, scatter: Array, target: Covariances
) -> Array:
    """The rows that the pooled covariance is worth to each component, given the raised scatter."""
    counts, unit = statistics.counts, 1
    whitened, own = layout.whiten_matrices(target.factors, scatter), statistics.layout
    raised = (own.diagonals(scatter) - statistics.diagonals) / own.diagonals(target.matrices)
    if whitened.shape[-2] == 1:  # diagonal, if only for want of a second column
        values, raised = whitened[..., 0, :, None], raised[..., None]
    else:
        values, raised = np.linalg.eigvalsh(whitened)[..., None, :], raised[..., None, :]
    if layout is SPHERICAL:  # one variance, of which each row gives d values
        unit = scatter.shape[-1]
        values, raised = (part.sum(axis=-2, keepdims=True) for part in (values, raised))
    problem = (counts - 1) * unit + 1, np.maximum(values, 0), raised
    parts = [_STRENGTHS] if values.size < 4096 else _STRENGTHS[:, None]  # to bound the memory
    deviances = np.concatenate([_left_out_deviance(*problem, part) for part in parts], axis=-1)
    # The target cannot be worth more rows than it was made from.
    most = np.maximum(counts.sum(axis=-1, keepdims=True) * unit, 1)
    best = np.where(most >= _STRENGTHS, deviances, np.inf).argmin(axis=-1)
    return np.asarray(_STRENGTHS[best] / unit)


def _target(layout: Layout, counts: Array, scatter: Array) -> tuple[Covariances, Array]:
    """The target, and the rows that the diagonal is worth to the pooled covariance."""
    K, d, n_rows = counts.shape[-1], scatter.shape[-1], counts.sum(axis=-1)
    pooled = scatter.sum(axis=-3, keepdims=True) / n_rows[..., None, None, None]
    strength = np.zeros(n_rows.shape)
    if layout is SPHERICAL:
        pooled = pooled.mean(axis=-1, keepdims=True).repeat(d, axis=-1)
    elif not layout.is_diagonal and d > 1:
        strength = _diagonal_strength(pooled, n_rows, K)
        diagonal = layout.from_diagonals(layout.diagonals(pooled))
        share = np.maximum(strength / (n_rows + strength), 1e-10)[..., None, None, None]
        pooled = diagonal if layout.is_pooled else pooled + share * (diagonal - pooled)
    return UNCONSTRAINED[layout.scatter].factorize(pooled, d), strength


def estimate_shrinkage(layout: Layout, statistics: Statistics, floor: Array) -> Shrinkage:
    """The strength and the target, from statistics whose counts are rows."""
    scatter = _raised_scatter(statistics, floor)
    target, strength = _target(layout, statistics.counts, scatter)
    if not layout.is_pooled:
        strength = _pooled_strength(layout, statistics, scatter, target)
    return Shrinkage(strength, target)


def shrinkage_prior(
    family: Family,
    summary: Summary,
    shares: Array,
    clusters: Callable[[], Statistics],
    floor: Callable[[], Array],
    strength: float | None = None,
) -> tuple[Array, Prior | None]:
    """The strength in rows, which None leaves to the data, and the prior for a whole fit.

    ``shares`` (K,) are the components' expected weights. If these give each plenty of rows, then
    ``clusters``, the statistics of a sound partition, and ``floor`` are never asked for.
    """
    n_rows, d = np.asarray(summary.effective_size), summary.means.shape[-1]
    is_plain = np.full(n_rows.shape, strength == 0)
    may_pull_weights = strength is None and summary.top_label < 0 and not family.layout.is_pooled
    is_short = is_short_column(n_rows, shares.shape[-1], d) & may_pull_weights
    if strength is None:
        is_plain = has_plenty_of_rows(family, shares * n_rows[..., None], d) & ~is_short
    if is_plain.all():
        return np.zeros(n_rows.shape), None
    found = clusters().in_layout(family.layout)
    found = found.scaled(n_rows / found.counts.sum(axis=-1))
    if strength is None:
        is_plain = is_plain | (has_plenty_of_rows(family, found.counts, d) & ~is_short)
        if is_plain.all():
            return np.zeros(n_rows.shape), None
        chosen = estimate_shrinkage(family.layout, found, floor())
    else:
        target, _ = _target(family.layout, found.counts, _raised_scatter(found, floor()))
        chosen = Shrinkage(np.asarray(strength), target)
    chosen = chosen._replace(strength=np.where(is_plain, 0.0, chosen.strength))
    row_weight = summary.row_weight
    prior = chosen.prior(family.layout, shares.shape[-1], row_weight)
    if is_short.any():
        prior = prior._replace(weight_counts=(is_short * WEIGHT_ROWS * row_weight)[..., None])
    return chosen.strength, prior
