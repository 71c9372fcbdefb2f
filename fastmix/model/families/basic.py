"""The four families that scikit-learn has, with its array shapes."""

import numpy as np

from ...kernels import Array, Covariances, run_update
from .base import Family, Problem, from_variances


class _Compact(Family):
    """A family whose ``covariances_`` are its blocks, less the axes of length 1."""

    def to_public(self, blocks: Array, n_components: int, d: int) -> Array:
        return blocks.reshape(self.public_shape(n_components, d))


class Full(_Compact):
    name = form = "full"
    is_scale_free = is_fused = has_own_axes = True

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components * n_features * (n_features + 1) // 2

    def estimate(self, problem: Problem) -> Covariances:
        return run_update(problem.counts, problem.scatter, problem.safeguards, problem.n_jobs)


class Tied(Full):
    name = form = "tied"
    is_separable = has_own_axes = False

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(1, n_features)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return d, d

    def from_public(self, values: Array) -> Array:
        return values[None]


class Diagonal(_Compact):
    name = form = "diag"
    is_scale_free = True

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components * n_features

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d

    def from_public(self, values: Array) -> Array:
        return values.reshape(len(values), 1, -1)

    def estimate(self, problem: Problem) -> Covariances:
        penalty, ridge, floor = problem.safeguards
        variances = (problem.scatter + penalty) / problem.counts[:, None, None] + ridge
        if self.form == "spherical":
            variances, floor = variances.mean(axis=2, keepdims=True), floor.max()
        is_floored = (variances < floor).any(axis=(1, 2))
        return from_variances(np.maximum(variances, floor), len(ridge), is_floored)


class Spherical(Diagonal):
    name = form = "spherical"
    is_scale_free = False

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)
