"""The algebra of full, pooled, diagonal and spherical matrices, for scatter and covariances alike.

A layout stores the matrices of K components as an array of shape (..., M, h, w): (K, d, d) if
full, (1, d, d) if pooled, (K, 1, d) if diagonal and (K, 1, 1) if spherical. Leading axes, here and
in every other argument, run over independent problems.
"""

import abc
from typing import Any, Literal

import numpy as np

Array = np.ndarray[Any, Any]
#: The public name of a layout of scatter.
Kind = Literal["full", "pooled", "diagonal"]


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


class Layout(abc.ABC):
    """One way to store a matrix for each component. Each subclass has a single instance."""

    name: str
    #: The kind of scatter from which covariances in this layout are estimated.
    kind: Kind
    #: scikit-learn's ``covariance_type`` for unconstrained covariances in this layout.
    covariance_type: str
    is_diagonal = is_pooled = False

    def __reduce__(self) -> str:
        return self.name.upper()

    def __repr__(self) -> str:
        return self.name

    @property
    def scatter(self) -> "Layout":
        """The layout of the scatter that these covariances need."""
        return SCATTER_LAYOUTS[self.kind]

    @abc.abstractmethod
    def shape(self, n_components: int, d: int) -> tuple[int, int, int]: ...

    @abc.abstractmethod
    def compact_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        """`shape` without the axes that always have length 1, as scikit-learn has it."""

    @abc.abstractmethod
    def row_cost(self, d: int, n_components: int) -> int:
        """Roughly the arithmetic that a pass spends on a row."""

    @abc.abstractmethod
    def outer(self, weights: Array, vectors: Array) -> Array:
        """``weights[k] * outer(vectors[k], vectors[k])``, from shapes (K,) and (K, d)."""

    @abc.abstractmethod
    def diagonals(self, matrices: Array) -> Array:
        """The diagonal of each matrix, (M, w)."""

    @abc.abstractmethod
    def from_diagonals(self, diagonals: Array) -> Array:
        """Matrices with these diagonals (M, d), and 0 elsewhere."""

    @abc.abstractmethod
    def from_full(self, matrices: Array) -> Array:
        """The entries that this layout stores, of whole matrices (K, d, d) that conform to it."""

    @abc.abstractmethod
    def whiten(self, factors: Array, vectors: Array) -> Array:
        """L v for each component's factor L and vector v, (K, d)."""

    @abc.abstractmethod
    def whiten_matrices(self, factors: Array, matrices: Array) -> Array:
        """L S L' for each component's factor L and matrix S."""

    @abc.abstractmethod
    def precisions(self, factors: Array) -> Array:
        """L'L for each factor L."""

    def to_full(self, matrices: Array, n_components: int, d: int) -> Array:
        """Whole matrices, (K, d, d)."""
        whole = matrices * np.eye(d) if self.is_diagonal else matrices
        return np.broadcast_to(whole, (*whole.shape[:-3], n_components, d, d))

    def sizes(self, counts: Array) -> Array:
        """The count behind each matrix, (M, 1, 1), from those of the components, (K,)."""
        return counts[..., None, None]

    def take(self, matrices: Array, components: Array) -> Array:
        """The matrices of some components, by number or mask. A pooled matrix stays whole."""
        return matrices[..., components, :, :]

    def take_columns(self, matrices: Array, columns: Array) -> Array:
        """The matrices of some columns, by number."""
        if matrices.shape[-1] == 1:
            return matrices
        return (
            matrices[..., columns] if self.is_diagonal else matrices[..., columns[:, None], columns]
        )

    def join(self, first: Array, second: Array) -> Array:
        """The scatter of one set of components followed by another."""
        return np.concatenate([first, second], axis=-3)


class _Full(Layout):
    name = covariance_type = "full"
    kind: Kind = "full"

    def shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        return n_components, d, d

    def compact_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d, d

    def row_cost(self, d: int, n_components: int) -> int:
        return n_components * (d * d + 5 * d + 24)

    def outer(self, weights: Array, vectors: Array) -> Array:
        scaled = vectors * np.sqrt(weights)[..., None]
        return scaled[..., None, :] * scaled[..., :, None]

    def diagonals(self, matrices: Array) -> Array:
        return matrices.diagonal(0, -2, -1)

    def from_diagonals(self, diagonals: Array) -> Array:
        d = diagonals.shape[-1]
        matrices = np.zeros((*diagonals.shape[:-1], d * d))
        matrices[..., :: d + 1] = diagonals
        return matrices.reshape(*diagonals.shape, d)

    def from_full(self, matrices: Array) -> Array:
        return matrices

    def whiten(self, factors: Array, vectors: Array) -> Array:
        return (factors @ vectors[..., None])[..., 0]

    def whiten_matrices(self, factors: Array, matrices: Array) -> Array:
        return factors @ matrices @ transposed(factors)

    def precisions(self, factors: Array) -> Array:
        return transposed(factors) @ factors


class _Pooled(_Full):
    name = kind = "pooled"
    covariance_type, is_pooled = "tied", True

    def shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        return 1, d, d

    def compact_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return d, d

    def row_cost(self, d: int, n_components: int) -> int:
        return DIAGONAL.row_cost(d, n_components) + d * d

    def outer(self, weights: Array, vectors: Array) -> Array:
        scaled = vectors * np.sqrt(weights)[..., None]
        return (transposed(scaled) @ scaled)[..., None, :, :]

    def from_full(self, matrices: Array) -> Array:
        return matrices[..., :1, :, :]

    def whiten(self, factors: Array, vectors: Array) -> Array:
        return vectors @ transposed(factors[..., 0, :, :])

    def sizes(self, counts: Array) -> Array:
        return counts.sum(axis=-1, keepdims=True)[..., None, None]

    def take(self, matrices: Array, components: Array) -> Array:
        return matrices

    def join(self, first: Array, second: Array) -> Array:
        return first + second


class _Diagonal(Layout):
    name = "diagonal"
    kind: Kind = "diagonal"
    covariance_type, is_diagonal = "diag", True

    def shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        return n_components, 1, d

    def compact_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return n_components, d

    def row_cost(self, d: int, n_components: int) -> int:
        return n_components * (6 * d + 24)

    def outer(self, weights: Array, vectors: Array) -> Array:
        return np.square(vectors * np.sqrt(weights)[..., None])[..., None, :]

    def diagonals(self, matrices: Array) -> Array:
        return matrices[..., 0, :]

    def from_diagonals(self, diagonals: Array) -> Array:
        return diagonals[..., None, :]

    def from_full(self, matrices: Array) -> Array:
        return matrices.diagonal(0, -2, -1)[..., None, :]

    def whiten(self, factors: Array, vectors: Array) -> Array:
        return factors[..., 0, :] * vectors

    def whiten_matrices(self, factors: Array, matrices: Array) -> Array:
        return factors * factors * matrices

    def precisions(self, factors: Array) -> Array:
        return factors * factors


class _Spherical(_Diagonal):
    name = covariance_type = "spherical"

    def shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        return n_components, 1, 1

    def compact_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)

    def from_full(self, matrices: Array) -> Array:
        return matrices[..., :1, :1]


FULL, POOLED, DIAGONAL, SPHERICAL = _Full(), _Pooled(), _Diagonal(), _Spherical()
SCATTER_LAYOUTS: dict[Kind, Layout] = {"full": FULL, "diagonal": DIAGONAL, "pooled": POOLED}
