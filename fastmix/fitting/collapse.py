"""What a mixture would score without the gain from components that have collapsed.

A component that is flat in some direction has a density that only the floor bounds. To compare it
fairly, it is given the width of an ordinary cluster. A direction in which all of the rows are flat,
as with a constant or repeated column, is a fact about the data and is no collapse.
"""

import numpy as np

from ..kernels import Array, Covariances, Safeguards
from ..model import Mixture
from ..model.families import Family, Problem, family_named

# A direction is flat when the safeguards make up this much of its variance. The rows as a whole
# are judged less strictly, so that rounding cannot make a component flat where they are not.
_FLAT_COMPONENT, _FLAT_DATA = 0.99, 0.5
# With no safeguard, rounding plays its part, at this share of an ordinary variance.
_ROUNDING = 1e-12


def _least_variances(mixture: Mixture, guards: Safeguards, ordinary: Array, n: float) -> Array:
    """The variance of each column that a component with no scatter would get, (K, d)."""
    weights = mixture.weights
    shares = weights if mixture.family.is_separable else np.full_like(weights, 1 / len(weights))
    added = guards.ridge + guards.penalty / np.maximum(n * shares, 1e-12)[:, None]
    least = np.maximum(guards.floor, added)
    return np.where(least > 0, least, _ROUNDING * ordinary)


def _count_flat(family: Family, factors: Array, least: Array, threshold: float) -> Array:
    roots = factors * np.sqrt(least)[:, None]
    shares = roots[:, 0] ** 2 if family.is_diagonal else np.linalg.svd(roots, compute_uv=False) ** 2
    return (shares > threshold).sum(axis=1)


def _factored(family: Family, blocks: Array, floor: Array) -> Covariances:
    guards = Safeguards.none(len(floor))._replace(floor=floor)
    return family.estimate(Problem(np.ones(len(blocks)), blocks, guards))


def _overall(mixture: Mixture, blocks: Array, n_rows: int) -> Array:
    """The covariance of the whole mixture, as one block."""
    weights, d = mixture.weights, mixture.means.shape[1]
    offsets, within = mixture.means - weights @ mixture.means, np.tensordot(weights, blocks, 1)
    if mixture.family.is_diagonal:
        return within + weights @ offsets**2
    overall = within + (offsets.T * weights) @ offsets
    return overall if n_rows > d else overall * np.eye(d)  # so few rows are always flat


def _raised(matrices: Array, overall: Array, ordinary: Array) -> Array:
    """Matrices made at least as wide, in each direction, as the narrower of the other two."""
    units = np.sqrt(ordinary)
    widths, axes = np.linalg.eigh(overall / np.outer(units, units))
    widths = np.sqrt(widths.clip(_ROUNDING, 1.0))
    root, whiten = units[:, None] * axes * widths, axes / widths / units[:, None]
    values, vectors = np.linalg.eigh(whiten.T @ matrices @ whiten)
    steps = root @ vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
    return matrices + steps @ steps.transpose(0, 2, 1)


def widened(
    mixture: Mixture, guards: Safeguards, ordinary: Array, total_weight: float, n_rows: int
) -> Mixture | None:
    """The mixture with its collapsed components widened, or None if it has none.

    ``ordinary`` (d,) is the variance of each column within an ordinary cluster.
    """
    family = family_named("diag" if mixture.family.is_diagonal else "full")
    least = _least_variances(mixture, guards, ordinary, total_weight)
    n_flat = _count_flat(family, mixture.blocks.factors, least, _FLAT_COMPONENT)
    n_flat[mixture.weights == 0] = 0
    if not n_flat.any():
        return None
    blocks = np.array(np.broadcast_to(mixture.blocks.matrices, family.block_shape(*least.shape)))
    overall, floor = _overall(mixture, blocks, n_rows), least.min(axis=0)
    whole = _factored(family, overall[None], floor)
    is_collapsed = n_flat > _count_flat(family, whole.factors, least, _FLAT_DATA)
    if not is_collapsed.any():
        return None
    if family.is_diagonal:
        blocks[is_collapsed] = np.maximum(blocks[is_collapsed], np.minimum(overall, ordinary))
    else:
        blocks[is_collapsed] = _raised(blocks[is_collapsed], overall, ordinary)
    return Mixture.of(family, mixture.weights, mixture.means, _factored(family, blocks, floor))
