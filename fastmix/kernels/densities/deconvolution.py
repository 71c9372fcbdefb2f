"""Gaussian components seen through an error covariance for each row."""

import functools

import numpy as np

from ..layouts import DIAGONAL, Array, transposed
from ..recipe import Recipe, Stage
from ..records import Model, Moments
from ..stages import assign, deconvolution, moments
from .base import Density

# Up to this many columns, the kernels are compiled for each width.
_MOST_UNROLLED = 5
# The variance that makes a semi-definite error definite, for the check.
_LEAST_VARIANCE = 1e-300


def with_errors(gaussians: Density, errors: Array) -> Density:
    """The density that serves rows with these errors, of shape (n, d) or (n, d, d)."""
    layout, d = gaussians.layout, gaussians.means.shape[-1]
    scales = layout.diagonals(gaussians.factors) * np.ones(d)
    # Each row has a determinant of its own, which the stages put in place of Sigma's.
    bare = gaussians.replace(constants=gaussians.constants - np.log(scales).sum(axis=-1))
    if layout.is_diagonal and errors.ndim == 2:
        return _AlongAxes(**vars(bare.replace(layout=DIAGONAL, factors=scales[..., None, :])))
    return (_WithVariances if errors.ndim == 2 else _WithMatrices)(**vars(bare.as_full()))


def _width(recipe: Recipe) -> int:
    return recipe.n_features if recipe.n_features <= _MOST_UNROLLED else 0


def _load_variances(recipe: Recipe) -> Stage:
    return deconvolution.load_variances(recipe.precision, recipe.side_element, recipe.has_missing)


class _WithMatrices(Density):
    """The stages sum g = inv(Sigma + S) (x - mean), and so spare each row a product by Sigma."""

    rewrites_rows = converts_moments = True

    @classmethod
    def row_cost(cls, recipe: Recipe) -> int:
        return super().row_cost(recipe) * (recipe.n_features + 2)

    @classmethod
    def _loading_stages(cls, recipe: Recipe) -> list[Stage]:
        variant = recipe.precision, recipe.side_element, recipe.has_missing
        return [deconvolution.load_matrices(*variant)]

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        density = deconvolution.convolved_density(recipe.precision, _width(recipe))
        return [*cls._loading_stages(recipe), density]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        precision = recipe.precision
        sums = deconvolution.gradient_moments(precision, _width(recipe))
        return [assign.weigh(precision), sums, moments.flush_lanes(precision, True)]

    @classmethod
    def imputing_stages(cls, recipe: Recipe) -> list[Stage]:
        return [deconvolution.emit_deconvolved(recipe.precision)]

    @functools.cached_property
    def _covariances(self) -> Array:
        roots = np.linalg.inv(transposed(self.factors))
        return transposed(roots) @ roots

    @property
    def table(self) -> Array:
        """Each covariance and its pivots, then a row with which to check the errors."""
        *problems, K, d = self.means.shape
        table = np.zeros((*problems, K + 1, d * d + d))
        table[..., :K, : d * d] = self._covariances.reshape(*problems, K, d * d)
        table[..., :K, d * d :] = self.layout.diagonals(self.factors) ** -2.0
        table[..., K, : d * d : d + 1] = _LEAST_VARIANCE
        return table

    def for_kernels(
        self, recipe: Recipe, padded_width: int, centres: Array | None, query: Array | None
    ) -> Model:
        offsets = np.zeros_like(self.means) if centres is None else centres - self.means
        whitened = self.layout.whiten(self.factors, offsets)
        gradients = self.layout.whiten(transposed(self.factors), whitened)
        return super().for_kernels(recipe, padded_width, gradients, query)

    def converted(self, sums: Moments) -> Moments:
        """The expected means and scatter of the rows without their errors."""
        layout, covariances = self.layout, self._covariances
        scatter = layout.whiten_matrices(covariances, sums.scatter)
        scatter = (scatter + transposed(scatter)) / 2 + layout.sizes(sums.counts) * covariances
        return Moments(sums.counts, self.means + layout.whiten(covariances, sums.means), scatter)


class _WithVariances(_WithMatrices):
    @classmethod
    def _loading_stages(cls, recipe: Recipe) -> list[Stage]:
        return [_load_variances(recipe), deconvolution.variances_to_matrices(recipe.precision)]


class _AlongAxes(Density):
    """Diagonal covariances and diagonal errors, with which each column stands alone."""

    rewrites_rows = True

    @classmethod
    def row_cost(cls, recipe: Recipe) -> int:
        return 8 * super().row_cost(recipe)

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        return [_load_variances(recipe), deconvolution.convolved_axis_density(recipe.precision)]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        precision = recipe.precision
        sums = deconvolution.deconvolved_axis_moments(precision)
        return [assign.weigh(precision), sums, moments.flush_lanes(precision, False)]

    @classmethod
    def imputing_stages(cls, recipe: Recipe) -> list[Stage]:
        return [deconvolution.emit_deconvolved_axes(recipe.precision)]

    @property
    def table(self) -> Array:
        return self.factors[..., 0, :] ** -2.0
