"""Covariances of a given shape, of which only the scale is fitted."""

import dataclasses
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ...kernels import FULL, SINGULAR, Array, Covariances, Layout
from ..statistics import Statistics
from .base import Family, Update
from .basic import UNCONSTRAINED


def _as_shapes(shape: ArrayLike, n_components: int, d: int) -> Array:
    """One shape matrix, or one for each component, as (K, d, d)."""
    values = np.asarray(shape, np.float64)
    if values.shape not in ((d, d), (n_components, d, d)):
        raise ValueError(
            f"covariance_shape must have the shape {(d, d)} or {(n_components, d, d)}, "
            f"got {values.shape}."
        )
    try:
        checked = UNCONSTRAINED[FULL].checked(
            values.reshape(-1, d, d), values.size // d**2, d, "shape"
        )
    except ValueError:
        raise ValueError("covariance_shape must be symmetric and positive definite.") from None
    return np.broadcast_to(checked.matrices, (n_components, d, d))


@dataclasses.dataclass(frozen=True, eq=False)
class FixedShape(Family):
    """Each covariance is a scale times a given matrix, and the scale is at least ``min_scale``."""

    name: str = "fixed_shape"
    layout: Layout = FULL
    shapes: Array | None = None  # (K, d, d); scoring does not need them
    min_scale: float = 0.0

    def configured(self, n_components: int, d: int, **options: Any) -> Self:
        shape, min_scale = options.pop("covariance_shape", None), options.pop("min_scale", None)
        super().configured(n_components, d, **options)
        if min_scale is not None and not (
            isinstance(min_scale, Real) and 0 <= float(min_scale) < math.inf
        ):
            raise ValueError(f"min_scale must be a finite number >= 0, got {min_scale!r}.")
        shapes = self.shapes if shape is None else _as_shapes(shape, n_components, d)
        if shapes is None:
            raise ValueError("covariance_type='fixed_shape' needs a covariance_shape.")
        return dataclasses.replace(self, shapes=shapes, min_scale=float(min_scale or 0))

    def select(self, components: Array) -> Self:
        shapes = None if self.shapes is None else self.shapes[components]
        return dataclasses.replace(self, shapes=shapes)

    def better_orders(self, statistics: Statistics) -> Iterator[Array]:
        """Give each shape the cluster that it suits, since EM cannot make two change places."""
        assert self.shapes is not None
        counts, d = statistics.counts, self.shapes.shape[1]
        traces = np.einsum("aij,kij->ak", np.linalg.inv(self.shapes), statistics.matrices)
        costs = counts * (d * np.log(traces + 1e-300) + np.linalg.slogdet(self.shapes)[1][:, None])
        rows, order = linear_sum_assignment(costs)
        if costs[rows, order].sum() < costs.trace() - 1e-6 * counts.sum():
            yield order

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components

    def estimate_one(self, update: Update) -> Covariances:
        assert self.shapes is not None
        (ridge, floor), d = update.safeguards, update.scatter.shape[2]
        unit = self.factorize(self.shapes, d)
        inverses, spread = FULL.precisions(unit.factors), update.scatter / FULL.sizes(update.counts)
        free = np.einsum("kij,kij->k", inverses, spread + np.diag(ridge)) / d
        least = np.full_like(free, self.min_scale)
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
