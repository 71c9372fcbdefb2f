"""The four families that scikit-learn has, with its array shapes."""

import dataclasses

import numpy as np

from ...kernels import DIAGONAL, FULL, POOLED, SPHERICAL, Array, Covariances, Layout
from .base import Family, Update, from_variances


def estimate_unconstrained(layout: Layout, update: Update) -> Covariances:
    """Scatter over count, with the ridge and the floor. It takes a whole batch at once."""
    counts, scatter, safeguards, _, has_prior, engine = update
    if not layout.is_diagonal:
        return engine.update(counts, scatter, safeguards, has_prior)
    ridge, floor = (part[..., None, None, :] for part in safeguards)
    variances = scatter / layout.sizes(counts) + ridge
    if layout is SPHERICAL:
        variances, floor = variances.mean(axis=-1, keepdims=True), floor.max(axis=-1, keepdims=True)
    is_floored = np.asarray((variances < floor).any(axis=(-2, -1)))
    return from_variances(np.maximum(variances, floor), scatter.shape[-1], is_floored)


@dataclasses.dataclass(frozen=True, eq=False)
class Unconstrained(Family):
    """Every covariance that the layout can hold."""

    @classmethod
    def of(cls, layout: Layout) -> "Unconstrained":
        return cls(
            layout.covariance_type,
            layout,
            is_scale_free=layout is not SPHERICAL,
            is_separable=not layout.is_pooled,
            has_own_axes=layout is FULL,
            is_fused=not layout.is_diagonal,
        )

    def n_parameters(self, n_components: int, n_features: int) -> int:
        n_matrices, height, width = self.layout.shape(n_components, n_features)
        return n_matrices * width * (height + 1) // 2

    def estimate(self, update: Update) -> Covariances:
        return estimate_unconstrained(self.layout, update)

    estimate_one = estimate

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return self.layout.compact_shape(n_components, d)

    def to_public(self, matrices: Array, n_components: int, d: int) -> Array:
        return matrices.reshape(*matrices.shape[:-3], *self.public_shape(n_components, d))

    def from_public(self, values: Array) -> Array:
        if self.layout.is_diagonal:
            return values[..., None, None] if self.layout is SPHERICAL else values[..., None, :]
        return values[..., None, :, :] if self.layout.is_pooled else values


UNCONSTRAINED: dict[Layout, Family] = {
    layout: Unconstrained.of(layout) for layout in (FULL, POOLED, DIAGONAL, SPHERICAL)
}
