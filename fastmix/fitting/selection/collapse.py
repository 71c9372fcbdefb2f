"""What a mixture would score without the gain from components that have collapsed.

A component that sits on one value of a grid, on a pile or on a few rows has a density that only the
floor bounds. To compare its mixture fairly with others, it is widened.
"""

import numpy as np

from ...kernels import DIAGONAL, FULL, Array, Safeguards
from ...model import Mixture
from ...model.families import UNCONSTRAINED, LowRank, Update


def _few_rows(mixture: Mixture, n_rows: Array) -> tuple[Array, int]:
    """The components (K,) with under twice the rows that it takes to span them, and those rows."""
    family, (K, d) = mixture.family, mixture.means.shape[-2:]
    is_shared = family.n_parameters(K, d) == family.n_parameters(1, d)
    turns_to_rows = family.has_own_axes or (is_shared and not family.layout.is_diagonal)
    spanning = (d if turns_to_rows else 1) + 2
    if isinstance(family, LowRank):
        spanning = family.layout.n_factors + 3
    counts = n_rows - K + 1 if is_shared else n_rows * mixture.weights
    return (counts < 2 * spanning) & (mixture.weights > 0), spanning


def widened(mixture: Mixture, n_rows: float, variances: Array, floor: Array) -> Mixture | None:
    """The mixture with its collapsed components widened, or None if it has none.

    Each covariance is raised to the wide ``floor``. One of few rows is first shrunk toward the
    others, or where those are few as well, toward the columns' overall ``variances``. In a batch,
    the problems with no collapsed component change by rounding alone.
    """
    own, weights, sizes = mixture.family.layout, mixture.weights, np.asarray(n_rows)[..., None]
    is_few, strength = _few_rows(mixture, sizes)
    sharpness = own.diagonals(own.precisions(mixture.factored.factors))
    if not is_few.any() and (sharpness * floor[..., None, :]).sum(axis=-1).max() < 1:
        return None
    layout, (*problems, K, d) = DIAGONAL if own.kind == "diagonal" else FULL, mixture.means.shape
    # Of low-rank covariances, only the noise can collapse.
    matrices, loadings = np.split(mixture.factored.matrices, [layout.shape(K, d)[1]], axis=-2)
    matrices = np.broadcast_to(matrices, (*problems, *layout.shape(K, d)))
    overall = layout.from_diagonals(variances[..., None, :])
    ordinary = np.where(is_few[..., None, None], overall, matrices)
    target = (weights[..., None, None] * ordinary).sum(axis=-3, keepdims=True)
    shares = (is_few * strength / (sizes * weights + strength))[..., None, None]
    matrices = matrices + shares * (target - matrices)
    family = UNCONSTRAINED[layout]
    if mixture.family.has_factors:
        family, matrices = mixture.family, np.concatenate([matrices, loadings], axis=-2)
    update = Update(np.ones(weights.shape), matrices, Safeguards.floored(floor))
    return Mixture.of(family, weights, mixture.means, family.estimate(update))
