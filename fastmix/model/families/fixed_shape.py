"""Covariances of a given shape, of which only the scale is fitted."""

import numpy as np
from numpy.typing import ArrayLike

from ...kernels import SINGULAR, Array, Covariances
from .base import Family, Problem
from .basic import Full


def as_shapes(shape: ArrayLike, n_components: int, d: int) -> Array:
    """One shape matrix, or one for each component, as (K, d, d)."""
    values = np.asarray(shape, np.float64)
    if values.shape not in ((d, d), (n_components, d, d)):
        raise ValueError(
            f"covariance_shape must have the shape {(d, d)} or {(n_components, d, d)}, "
            f"got {values.shape}."
        )
    try:
        checked = Full().checked(values.reshape(-1, d, d), values.size // d**2, d, "shape")
    except ValueError:
        raise ValueError("covariance_shape must be symmetric and positive definite.") from None
    return np.broadcast_to(checked.matrices, (n_components, d, d))


class FixedShape(Family):
    """Each covariance is a scale times a given matrix, and the scale is at least ``min_scale``."""

    name, form = "fixed_shape", "full"

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components

    def estimate(self, problem: Problem) -> Covariances:
        assert problem.shapes is not None
        (penalty, ridge, floor), d = problem.safeguards, problem.scatter.shape[2]
        unit = self.factorize(problem.shapes, d)
        inverses = self.precisions(unit.factors)
        spread = (problem.scatter + penalty * np.eye(d)) / problem.counts[:, None, None]
        free = np.einsum("kij,kij->k", inverses, spread + np.diag(ridge)) / d
        least = np.full_like(free, problem.min_scale)
        if floor[0] > 0:
            roots = np.sqrt(floor)
            least = np.maximum(least, np.linalg.eigvalsh(inverses * np.outer(roots, roots))[:, -1])
        is_positive = np.maximum(free, least) > 0
        scales = np.where(is_positive, np.maximum(free, least), 1.0)
        return Covariances(
            unit.matrices * scales[:, None, None],
            unit.factors / np.sqrt(scales)[:, None, None],
            unit.log_dets - d / 2 * np.log(scales),
            np.where(is_positive, free < least, SINGULAR).astype(np.uint8),
        )
