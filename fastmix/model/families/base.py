"""What every family of covariances provides.

Inside the library covariances are *blocks*, laid out for the kernel that the family runs on:
(K, d, d) full, (1, d, d) tied, (K, 1, d) diagonal or (K, 1, 1) spherical.
"""

import abc
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...kernels import SINGULAR, Array, Covariances, Safeguards, run_update
from ..validation import as_parameter


class Problem(NamedTuple):
    """The covariance M-step, for components that are not empty."""

    counts: Array  # (K,)
    scatter: Array  # blocks, of the kind that the family's form needs
    safeguards: Safeguards
    previous: Array | None = None  # the last covariances, as blocks
    shapes: Array | None = None  # (K, d, d), for "fixed_shape"
    min_scale: float = 0.0
    n_jobs: int | None = 1


def from_variances(variances: Array, n_features: int, is_floored: Array) -> Covariances:
    """Factor diagonal or spherical blocks."""
    is_positive = variances > 0
    factors = np.where(is_positive, variances, 1.0) ** -0.5
    log_dets = np.log(factors).sum(axis=(1, 2)) * (n_features // variances.shape[2])
    status = np.where(is_positive.all(axis=(1, 2)), is_floored, SINGULAR).astype(np.uint8)
    return Covariances(variances, factors, log_dets, status)


def lower_factors(roots: Array) -> Array:
    """For matrices R, the lower triangles L with a positive diagonal and L'L = R'R."""
    lower = np.flip(np.linalg.qr(np.flip(roots, (1, 2)), mode="r"), (1, 2))
    return np.multiply(lower, np.sign(lower.diagonal(0, 1, 2))[:, :, None], order="C")


class Family(abc.ABC):
    """A set of covariances, and the exact M-step within it."""

    name: str
    #: The cheapest kernel that serves it: "full", "tied", "diag" or "spherical".
    form: str
    #: Whether rescaling a column stays within the family, so that each can have its own floor.
    is_scale_free: bool = False
    #: Whether each component's covariance is estimated apart from the others.
    is_separable: bool = True
    #: Whether each component turns to fit its own rows, whatever else it shares.
    has_own_axes: bool = False
    #: Whether the M-step is the update kernel itself, which a pass can then chain.
    is_fused: bool = False

    @abc.abstractmethod
    def n_parameters(self, n_components: int, n_features: int) -> int:
        """How many free parameters the covariances have."""

    @abc.abstractmethod
    def estimate(self, problem: Problem) -> Covariances:
        """The covariances that maximise the objective, with their factors."""

    @property
    def is_diagonal(self) -> bool:
        return self.form in ("diag", "spherical")

    def block_shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        height, width = {"diag": (1, d), "spherical": (1, 1)}.get(self.form, (d, d))
        return 1 if self.form == "tied" else n_components, height, width

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d, d

    def matrices(self, blocks: Array, n_components: int, d: int) -> Array:
        """Blocks as whole matrices, (K, d, d)."""
        whole = blocks * np.eye(d) if self.is_diagonal else blocks
        return np.broadcast_to(whole, (n_components, d, d))

    def from_matrices(self, matrices: Array) -> Array:
        """The part of whole matrices that this family's blocks hold."""
        if self.is_diagonal:
            variances = matrices.diagonal(0, 1, 2)[:, None]
            return variances[..., :1] if self.form == "spherical" else variances
        return matrices[:1] if self.form == "tied" else matrices

    def to_public(self, blocks: Array, n_components: int, d: int) -> Array:
        """Blocks in the shape of ``covariances_``."""
        return self.matrices(blocks, n_components, d)

    def from_public(self, values: Array) -> Array:
        return self.from_matrices(values)

    def factorize(self, blocks: Array, n_features: int) -> Covariances:
        if self.is_diagonal:
            return from_variances(blocks, n_features, np.zeros(len(blocks), bool))
        return run_update(np.ones(len(blocks)), blocks, Safeguards.none(n_features))

    def checked(self, values: ArrayLike, n_components: int, d: int, what: str) -> Covariances:
        """Validate and factor a user's covariances, or precisions."""
        name = f"{self.name} {what}"
        public = as_parameter(values, self.public_shape(n_components, d), name)
        blocks = np.ascontiguousarray(self.from_public(public))
        if not np.allclose(self.to_public(blocks, n_components, d), public, rtol=1e-5, atol=0):
            structure = "equal" if self.form == "tied" else self.form.replace("diag", "diagonal")
            raise ValueError(f"'{name}' should hold {structure} matrices")
        result = self.factorize(blocks, d)
        is_definite = not (result.status == SINGULAR).any()
        if self.is_diagonal and not is_definite:
            raise ValueError(f"'{name}' should be positive")
        if not (self.is_diagonal or (is_definite and _is_symmetric(blocks))):
            raise ValueError(f"'{name}' should be symmetric, positive-definite")
        return result

    def precisions(self, factors: Array) -> Array:
        """The inverses of the blocks that have these factors."""
        return factors**2 if self.is_diagonal else factors.transpose(0, 2, 1) @ factors

    def inverse(self, blocks: Covariances, n_features: int) -> Covariances:
        """Covariances from precisions, or the reverse."""
        return self.factorize(self.precisions(blocks.factors), n_features)

    def triangular(self, factors: Array, n_features: int) -> tuple[Array, Array]:
        """Any square roots of the precisions as the kernels' factors, with log determinants."""
        if self.is_diagonal:
            return factors, np.log(factors).sum(axis=(1, 2)) * (n_features // factors.shape[2])
        if ((factors != 0) & _above_diagonal(n_features)).any():
            factors = lower_factors(factors)
        return factors, np.log(np.abs(factors.diagonal(0, 1, 2))).sum(axis=1)


@functools.lru_cache(maxsize=16)
def _above_diagonal(d: int) -> Array:
    return ~np.tri(d, dtype=bool)


def _is_symmetric(blocks: Array) -> bool:
    scale = np.sqrt(blocks.diagonal(0, 1, 2))
    error = np.abs(blocks - blocks.transpose(0, 2, 1))
    return bool((error <= 1e-5 * scale[:, :, None] * scale[:, None, :]).all())
