"""Gaussian components, for complete rows and for rows with missing values."""

import math

import numpy as np

from ..jit.target import BLOCK, VECTOR_BYTES
from ..layouts import DIAGONAL, Array, Layout, transposed
from ..recipe import Recipe, Stage
from ..rows import Rows
from ..stages import assign, density, missing, missing_diagonal, moments, rowwise
from .base import Density
from .deconvolution import with_errors


def distance_stages(recipe: Recipe, may_prune: bool = True) -> list[Stage]:
    """The stages that write each constant less half the squared Mahalanobis distance.

    With ``may_prune``, a distance may be cut short once a Gaussian would have no responsibility.
    """
    precision, d, layout = recipe.precision, recipe.n_features, recipe.layout
    if layout.is_pooled:
        whiten = density.whiten(precision, recipe.short_block)
        return [whiten, density.axis_density(precision, layout.name, recipe.is_wide)]
    if layout.is_diagonal:
        return [density.axis_density(precision, layout.name, recipe.is_wide)]
    if d <= BLOCK:
        return [density.narrow_density(precision, d)]
    return [density.full_density(precision, recipe.short_block, may_prune and d > 3 * BLOCK)]


def scatter_stages(recipe: Recipe) -> list[Stage]:
    """The stages that sum first and second moments, with the weights in ``tile.r``."""
    precision, is_diagonal = recipe.precision, recipe.layout.is_diagonal
    stages = rowwise.rowwise_stages(recipe)
    if recipe.sparse_limit == recipe.tile_rows or (stages and is_diagonal and recipe.is_wide):
        return stages
    if recipe.layout.is_pooled:
        stages.append(moments.pooled_moments(precision))
    elif is_diagonal:
        stages.append(moments.diagonal_moments(precision, recipe.short_block))
    else:
        stages.append(
            moments.full_moments(precision, recipe.short_block, recipe.n_features > BLOCK)
        )
    return [*stages, moments.flush_lanes(precision, not is_diagonal)]


def _called_by_another(stages: list[Stage]) -> list[Stage]:
    return [stage._replace(role="inner") if stage.role == "tile" else stage for stage in stages]


class Gaussians(Density):
    """log density = constant - |factor (x - mean)|^2 / 2."""

    @classmethod
    def at(cls, layout: Layout, means: Array) -> "Gaussians":
        """Gaussians without weights, for passes that need only their means.

        Diagonal and spherical ones have unit variance, as k-means needs.
        """
        K, d = means.shape[-2:]
        factors = np.ones(layout.shape(K if layout.is_diagonal else 1, d))
        return cls(layout, np.zeros(means.shape[:-1]), means, factors)

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        return distance_stages(recipe, recipe.goal.prunes)

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        return [assign.weigh(recipe.precision), *scatter_stages(recipe)]

    def for_rows(self, rows: Rows) -> Density:
        if rows.errors is not None:
            return with_errors(self, rows.errors)
        if not rows.has_missing:
            return self
        if not self.layout.is_diagonal:
            return _Marginalized(**vars(self.as_full()))
        factors = self.factors * np.ones(self.means.shape[-1])
        return _Masked(**vars(self.replace(layout=DIAGONAL, factors=factors)))

    def is_safe_in_float32(self) -> bool:
        sharpness = np.sqrt(np.einsum("...ij,...ij->...j", self.factors, self.factors))
        return bool(
            1e-9 < sharpness.min() <= sharpness.max() < 1e9  # squares stay within range
            and (np.abs(self.means) * sharpness).max() < 2048  # the means can be rounded
            # No column is nearly a linear function of the others.
            and (sharpness / self.layout.diagonals(self.factors)).max() < 200
        )


class _Marginalized(Density):
    """Gaussians with full covariances, of which each row shows only some columns."""

    rewrites_rows = True

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        wrappers = missing.find_missing, missing.marginal_density
        inner = _called_by_another(Gaussians.density_stages(recipe))
        return [*inner, *(wrapper(recipe.precision) for wrapper in wrappers)]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        own = assign.weigh, missing.expected_moments, missing.flush_hidden_covariances
        inner = _called_by_another(scatter_stages(recipe))
        return [*(stage(recipe.precision) for stage in own), *inner]

    @classmethod
    def imputing_stages(cls, recipe: Recipe) -> list[Stage]:
        return [missing.emit_imputed(recipe.precision)]

    @property
    def table(self) -> Array:
        """The means, then the precisions, with a column for each component, in whole vectors."""
        precisions = self.layout.precisions(self.factors).reshape(*self.constants.shape, -1)
        table = transposed(np.concatenate([self.means, precisions], axis=-1))
        n_spare = -table.shape[-1] % (VECTOR_BYTES // 8)
        return np.concatenate([table, table[..., :1].repeat(n_spare, axis=-1)], axis=-1)


class _Masked(Density):
    """Gaussians with diagonal covariances, of which each row shows only some columns."""

    rewrites_rows = True

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        return [missing_diagonal.masked_density(recipe.precision)]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        precision = recipe.precision
        sums = missing_diagonal.masked_moments(precision)
        return [assign.weigh(precision), sums, moments.flush_lanes(precision, False)]

    @classmethod
    def imputing_stages(cls, recipe: Recipe) -> list[Stage]:
        return [missing_diagonal.emit_blended_means(recipe.precision)]

    @property
    def table(self) -> Array:
        """What a missing value adds to the squared distance, then the variances."""
        scales = self.factors[..., 0, :]
        return np.concatenate([2 * np.log(scales) - math.log(2 * math.pi), scales**-2.0], axis=-2)
