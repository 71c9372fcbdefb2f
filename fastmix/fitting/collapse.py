"""What a mixture would score without the gain from components that have collapsed.

A component that is flat in some direction has a density that only the floor bounds. To compare it
fairly, it is given the width of an ordinary cluster. A direction in which all of the rows are flat,
as with a constant or repeated column, is a fact about the data and is no collapse.
"""

import numpy as np

from ..kernels import (
    DIAGONAL,
    POOLED,
    Array,
    Covariances,
    Rows,
    Safeguards,
)
from ..model import Mixture
from ..model.families import Family, Update, family_named
from ..model.maximization import Maximizer
from .floor import RELATIVE_FLOOR

# A direction is flat when the safeguards make up this much of its variance. The rows as a whole
# are judged less strictly, so that rounding cannot make a component flat where they are not.
_FLAT_COMPONENT, _FLAT_DATA = 0.99, 0.5
# With no safeguard, rounding plays its part, at this share of an ordinary variance.
_ROUNDING = 1e-12


def _least_variances(mixture: Mixture, maximizer: Maximizer, ordinary: Array, n: float) -> Array:
    """The variance of each column that a component with no scatter would get, (K, d)."""
    guards, prior = maximizer.safeguards, maximizer.prior
    penalty = 0.0 if prior is None else mixture.family.layout.diagonals(prior.scatter)
    added = guards.ridge + penalty / np.maximum(n * mixture.weights, 1e-12)[:, None]
    least = np.maximum(guards.floor, added)
    return np.where(least > 0, least, _ROUNDING * ordinary)


def _count_flat(family: Family, factors: Array, least: Array, threshold: float) -> Array:
    roots = factors * np.sqrt(least)[:, None]
    shares = (
        roots[:, 0] ** 2
        if family.layout.is_diagonal
        else np.linalg.svd(roots, compute_uv=False) ** 2
    )
    return (shares > threshold).sum(axis=1)


def _factored(family: Family, blocks: Array, floor: Array) -> Covariances:
    guards = Safeguards.none(len(floor))._replace(floor=floor)
    return family.estimate(Update(np.ones(len(blocks)), blocks, guards))


def _between(mixture: Mixture) -> Array:
    """The covariance of the means, as one block."""
    offsets = mixture.means - mixture.weights @ mixture.means
    layout = DIAGONAL if mixture.family.layout.is_diagonal else POOLED
    return layout.outer(mixture.weights, offsets).sum(axis=0)


def _raised(matrices: Array, overall: Array, ordinary: Array) -> Array:
    """Blocks made at least as wide, in each direction, as the narrower of the other two."""
    if matrices.shape[1] == 1:
        return np.maximum(matrices, np.minimum(overall, ordinary))
    units = np.sqrt(ordinary)
    widths, axes = np.linalg.eigh(overall / np.outer(units, units))
    widths = np.sqrt(widths.clip(_ROUNDING, 1.0))
    root, whiten = units[:, None] * axes * widths, axes / widths / units[:, None]
    values, vectors = np.linalg.eigh(whiten.T @ matrices @ whiten)
    steps = root @ vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
    return matrices + steps @ steps.transpose(0, 2, 1)


def _step(column: Array, n_values: float) -> float:
    """The least gap between the values of a column, if they look rounded, and else 0."""
    levels = np.unique(column[~np.isnan(column)].astype(np.float64))
    return float(np.diff(levels).min()) if 1 < len(levels) < n_values / 2 else 0.0


class Yardstick:
    """What counts as flat, and as ordinary, for these rows with this default floor (d,)."""

    def __init__(self, rows: Rows, floor: Array) -> None:
        self._total_weight, self._n_rows = rows.total_weight, len(rows.X)
        self._ordinary = floor / RELATIVE_FLOOR
        # Narrower than the error of rounding, a component describes only the rounding.
        steps = np.array([_step(c, max(len(c), rows.total_weight)) for c in rows.X.T])
        self._grain = np.minimum(steps**2 / 12, self._ordinary / 10)

    def _count_unspanned(self, mixture: Mixture) -> Array:
        """The directions that a component's rows are too few to span, if it can turn to them."""
        if not mixture.family.has_own_axes:
            return np.zeros(len(mixture.weights))
        n_rows = np.round(mixture.weights * max(self._total_weight, self._n_rows))
        return mixture.means.shape[1] + 1 - n_rows.clip(1)

    def widened(self, mixture: Mixture, maximizer: Maximizer) -> Mixture | None:
        """The mixture with its collapsed components widened, or None if it has none."""
        family = family_named("diag" if mixture.family.layout.is_diagonal else "full")
        least = _least_variances(mixture, maximizer, self._ordinary, self._total_weight)
        floor, flat = least.min(axis=0), np.maximum(least, self._grain)
        n_flat = _count_flat(family, mixture.factored.factors, flat, _FLAT_COMPONENT)
        n_flat = np.maximum(n_flat, self._count_unspanned(mixture)) * (mixture.weights > 0)
        if not n_flat.any():
            return None
        blocks = np.broadcast_to(
            mixture.factored.matrices, family.layout.shape(*least.shape)
        ).copy()
        within = np.tensordot(mixture.weights, blocks, 1)
        overall = within + _between(mixture)
        if not family.layout.is_diagonal and self._n_rows <= len(
            floor
        ):  # so few rows are always flat
            overall *= np.eye(len(floor))
        whole = _factored(family, overall[None], floor)
        is_collapsed = n_flat > _count_flat(family, whole.factors, flat, _FLAT_DATA)
        if not is_collapsed.any():
            return None
        ordinary = np.maximum(
            self._ordinary, within[0] if family.layout.is_diagonal else within.diagonal()
        )
        blocks[is_collapsed] = _raised(blocks[is_collapsed], overall, ordinary)
        return Mixture.of(family, mixture.weights, mixture.means, _factored(family, blocks, floor))
