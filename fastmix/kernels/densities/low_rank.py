"""Gaussians whose covariance is diagonal plus rank q, at O(d q) for each row and component.

Let y be a row less the mean, in units of the noise, and W the projection on the q factors that
makes the precision of y equal to I - W'W. With g = W y, the squared Mahalanobis distance is
|y|^2 - |g|^2. That is cheap, but cancels when the factors dwarf the noise. So the few pairs of row
and component for which this matters are recomputed, as |y - W'g|^2 + sum(g^2 / m), where m is
the variance of y along each factor.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from ..jit.grid import (
    Grid,
    add_squares,
    bits,
    fma,
    fold,
    lowest_bit,
    maximum,
    total,
    where,
    zeros,
)
from ..jit.memory import add_to, fetch, lanes, load, put, spread, store, tile_rows
from ..jit.policy import helper
from ..jit.target import BLOCK, LINE_BYTES, STRIP, TALL
from ..layouts import DIAGONAL, FULL, Array, Kind, Layout, transposed
from ..recipe import Recipe, Scratch, Stage, lanes_of, stage
from ..records import TEMPORARY, UNSUMMED, Job, Model, Precision, Span, Sums, Tile
from ..rows import Rows
from ..stages import assign, rowwise
from .base import Density
from .gaussian import Gaussians

# The vectors of rows that are projected at once.
_WIDE = 2
# A distance is recomputed if it is the difference of terms this many times as large.
_CANCELLED = 32.0


@dataclasses.dataclass(frozen=True)
class LowRankLayout(Layout):
    """Covariances diag(noise) + loadings' loadings, as (K, 1 + q, d): the noise, then the loadings.

    Factors have the same shape: the inverse sds of the noise, then the loadings in those units,
    turned to be orthogonal. Scatter and precisions are diagonal, which is this layout with q = 0.
    """

    n_factors: int
    name = covariance_type = "low_rank"
    kind: Kind = "diagonal"

    def __reduce__(self) -> Any:
        return LowRankLayout, (self.n_factors,)

    def shape(self, n_components: int, d: int) -> tuple[int, int, int]:
        return n_components, 1 + self.n_factors, d

    compact_shape = shape

    def row_cost(self, d: int, n_components: int) -> int:
        return DIAGONAL.row_cost(d, n_components) + (n_components + 4) * d * self.n_factors

    def outer(self, weights: Array, vectors: Array) -> Array:
        return DIAGONAL.outer(weights, vectors)

    def diagonals(self, matrices: Array) -> Array:
        return matrices[..., 0, :] + np.square(matrices[..., 1:, :]).sum(axis=-2)

    def from_diagonals(self, diagonals: Array) -> Array:
        return DIAGONAL.from_diagonals(diagonals)

    def from_full(self, matrices: Array) -> Array:
        raise ValueError("covariance_type='low_rank' cannot take whole matrices.")

    def to_full(self, matrices: Array, n_components: int, d: int) -> Array:
        whole = transposed(matrices[..., 1:, :]) @ matrices[..., 1:, :]
        whole[..., range(d), range(d)] += matrices[..., 0, :]
        return whole

    def take_columns(self, matrices: Array, columns: Array) -> Array:
        return matrices[..., columns]

    def factor_variances(self, factors: Array) -> Array:
        """m, (K, q)."""
        return 1 + np.square(factors[..., 1:, :]).sum(axis=-1)

    def projections(self, factors: Array) -> Array:
        """W, (K, q, d)."""
        return factors[..., 1:, :] / np.sqrt(self.factor_variances(factors))[..., None]

    def _whiten_rows(self, factors: Array, rows: Array) -> Array:
        scaled, axes = rows * factors[..., :1, :], factors[..., 1:, :]
        variances = self.factor_variances(factors)[..., None, :]
        return scaled - scaled @ transposed(axes) / (variances + np.sqrt(variances)) @ axes

    def whiten(self, factors: Array, vectors: Array) -> Array:
        return self._whiten_rows(factors, vectors[..., None, :])[..., 0, :]

    def whiten_matrices(self, factors: Array, matrices: Array) -> Array:
        """For a small change in the log noise and the loadings, an array of about that norm."""
        loadings = math.sqrt(2) * self._whiten_rows(factors, matrices[..., 1:, :])
        return np.concatenate([matrices[..., :1, :], loadings], axis=-2)

    def precisions(self, factors: Array) -> Array:
        unexplained = 1 - np.square(self.projections(factors)).sum(axis=-2, keepdims=True)
        return np.square(factors[..., :1, :]) * np.maximum(unexplained, 0)


def _padded_shape(n_factors: int, d: int) -> tuple[int, int]:
    """Whole blocks of factors, and whole vectors of at least as many columns."""
    q = n_factors + -n_factors % BLOCK
    return q, max(d, q) + -max(d, q) % (LINE_BYTES // 4)


def _sketch_shape(recipe: Recipe) -> tuple[int, int, int]:
    n_factors = recipe.layout.shape(1, 1)[1] - 1
    return recipe.n_components, *_padded_shape(n_factors, recipe.n_features)


def _scratch(recipe: Recipe) -> Scratch:
    """``work`` holds bounds on rounding, ``z`` each listed row's g, and ``wz`` a block of sums."""
    K, q, _ = _sketch_shape(recipe)
    panels = {"work": recipe.panel(K), "z": recipe.panel(q), "wz": recipe.panel(BLOCK)}
    return {**panels, **rowwise.row_lists(recipe)}


@helper
def _rank(model: Model) -> int:
    """q. Each component's rows of ``model.factors`` are its inverse sds, then W, then m."""
    return len(model.factors) // len(model.means) - 2


@helper
def _squares(
    x: Array, model: Model, k: int, top: int, i: int, t: int, height: int
) -> tuple[Grid, Grid]:
    """|y|^2, and the share of |g|^2 of ``height`` factors from the i-th."""
    means, factors = model.means, model.factors
    whole, g = zeros(x, 1, _WIDE), zeros(x, height, _WIDE)
    for j in range(len(x)):
        y = (load(x, j, t, 1, _WIDE) - spread(means, k, j, 1, 1)) * spread(factors, top, j, 1, 1)
        whole = fma(y, y, whole)
        g = fma(spread(factors, top + 1 + i, j, height, 1), y, g)
    return whole, add_squares(zeros(x, 1, _WIDE), g)


@stage(scratch=_scratch)
def low_rank_density(precision: Precision, head: int) -> Any:
    """Every distance by the cheap form, with ``head`` factors first and then TALL at a time."""
    rounding = 4 * float(np.finfo(precision).eps)

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, model, q = tile.x, job.model, _rank(job.model)
        slack = rounding * math.sqrt(len(x))
        for t in range(0, span.padded, _WIDE * lanes(x)):
            best = zeros(x, 1, _WIDE) - math.inf
            for k in range(span.first, span.stop):
                top = k * (q + 2)
                whole, explained = _squares(x, model, k, top, 0, t, head)
                for i in range(head, q, TALL):
                    explained += _squares(x, model, k, top, i, t, TALL)[1]
                distance = whole - explained
                density = fma(distance, -0.5, model.constants[k])
                error = where(whole > fma(distance, _CANCELLED, _CANCELLED), whole * slack, 0.0)
                store(tile.r, k, t, density)
                store(tile.work, k, t, error)
                best = maximum(density - error, best)
            store(tile.per_row, TEMPORARY, t, best)

    return run


@helper
def _project(tile: Tile, model: Model, q: int, k: int, row: int, m: int) -> None:
    """Put a row's y in the m-th place after the tile in ``by_row``, and its g in ``z[:, m]``."""
    by_row, factors, top, step = tile.by_row, model.factors, k * (q + 2), lanes(tile.x)
    place, d = tile_rows(by_row) + m, len(tile.x)
    for j in range(0, d, step):
        centred = fetch(by_row, row, j, 1, 1) - fetch(model.means, k, j, 1, 1)
        put(by_row, place, j, centred * fetch(factors, top, j, 1, 1))
    for i in range(0, q, BLOCK):
        g = zeros(by_row, BLOCK, 1)
        for j in range(0, d, step):
            g = fma(fetch(factors, top + 1 + i, j, BLOCK, 1), fetch(by_row, place, j, 1, 1), g)
        store(tile.wz, 0, 0, g)
        for b in range(BLOCK):
            tile.z[i + b, m] = total(load(tile.wz, b, 0, 1, 1))


@helper
def _exact_distance(tile: Tile, model: Model, q: int, k: int, row: int) -> float:
    """The form that does not cancel. An error in g changes it only in the second order."""
    by_row, g, top = tile.by_row, tile.z, k * (q + 2)
    _project(tile, model, q, k, row, 0)
    squares = zeros(by_row, 1, 1)
    for j in range(0, len(tile.x), lanes(by_row)):
        parts = zeros(by_row, BLOCK, 1)
        for i in range(0, q, BLOCK):
            axes = fetch(model.factors, top + 1 + i, j, BLOCK, 1)
            parts = fma(axes, spread(g, i, 0, BLOCK, 1), parts)
        residual = fetch(by_row, tile_rows(by_row), j, 1, 1) - fold(parts)
        squares = fma(residual, residual, squares)
    distance = total(squares)
    for i in range(q):
        distance += g[i, 0] * g[i, 0] / model.factors[top + 1 + q, i]
    return distance


@stage()
def recompute_cancelled(precision: Precision) -> Any:
    """Recompute each density that lost digits, unless it is certain to be below the cutoff."""
    step = lanes_of(precision)

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, model, q, copied = tile.r, job.model, _rank(job.model), False
        for k in range(span.first, span.stop):
            cutoff = -math.inf if len(job.input.labels) else model.cutoffs[k]
            for t in range(0, span.padded, STRIP * lanes(r)):
                error = load(tile.work, k, t, 1, STRIP)
                gap = load(r, k, t, 1, STRIP) + error - load(tile.per_row, TEMPORARY, t, 1, STRIP)
                rows = bits(error > 0.0) & bits(gap > cutoff)
                if rows and not copied:
                    rowwise.copy_by_row(tile, span.padded, step)
                    copied = True
                while rows:
                    row = t + lowest_bit(rows)
                    r[k, row] = model.constants[k] - _exact_distance(tile, model, q, k, row) / 2
                    rows &= rows - 1

    return run


@helper
def _add_sketch(tile: Tile, second: Array, k: int, q: int, pitch: int, count: int) -> None:
    """Add ``z[:q, :count]`` times the listed rows' y to ``second[k]``, after its squares."""
    by_row, listed = tile.by_row, tile_rows(tile.x)
    for i in range(0, q, BLOCK):
        for j in range(0, len(tile.x), lanes(by_row)):
            products = zeros(by_row, BLOCK, 1)
            for m in range(count):
                y = fetch(by_row, listed + m, j, 1, 1)
                products = fma(spread(tile.z, i, m, BLOCK, 1), y, products)
            store(tile.wz, 0, 0, products)
            for b in range(BLOCK):
                add_to(second, k, (1 + i + b) * pitch + j, load(tile.wz, b, 0, 1, 1))


def _moment_scratch(recipe: Recipe) -> Scratch:
    K, q, p = _sketch_shape(recipe)
    return {**_scratch(recipe), "first": (K, p), "second": (K, (1 + q) * p)}


@stage(scratch=_moment_scratch)
def low_rank_moments(precision: Precision) -> Any:
    """Diagonal moments, and the sketch sum(r g y'), over the rows that matter to each component."""
    step = lanes_of(precision)

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        model, q, pitch = job.model, _rank(job.model), job.model.means.shape[1]
        rowwise.copy_by_row(tile, span.size, step)
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] == 0:
                continue
            count = rowwise.count_members(tile.r, k, span.padded)
            rowwise.list_members(tile, k, span.padded)
            rowwise.pack(tile, sums, model.centres, k, count, True)
            for m in range(count):
                _project(tile, model, q, k, tile.indices[m], m)
                for i in range(q):
                    tile.z[i, m] *= tile.r[k, tile.indices[m]]
            _add_sketch(tile, sums.second, k, q, pitch, count)

    return run


@dataclasses.dataclass(frozen=True)
class FactorAnalysers(Gaussians):
    """Gaussians in a `LowRankLayout`. A pass sums diagonal scatter, and the tally "sketch"."""

    layout: LowRankLayout

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        head = (_sketch_shape(recipe)[1] - 1) % TALL + 1
        return [low_rank_density(recipe.precision, head), recompute_cancelled(recipe.precision)]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        return [assign.weigh(recipe.precision), low_rank_moments(recipe.precision)]

    def for_rows(self, rows: Rows) -> Density:
        rows.check_exact("covariance_type='low_rank'")
        return self

    def as_full(self) -> Gaussians:  # type: ignore[override]
        scales, axes = self.factors[..., :1, :], self.factors[..., 1:, :]
        whitened = transposed(axes) @ axes + np.eye(axes.shape[-1])
        factors = np.tril(np.linalg.inv(np.linalg.cholesky(whitened))) * scales
        return Gaussians(FULL, self.constants, self.means, factors, self.shares)

    def is_safe_in_float32(self) -> bool:
        sharpness = self.factors[..., 0, :]
        return bool(
            1e-9 < sharpness.min() <= sharpness.max() < 1e9  # squares stay within range
            and (np.abs(self.means) * sharpness).max() < 2048  # the means can be rounded
            # The noise is what the factors leave of a column's variance, so it must not be lost.
            and np.square(self.factors[..., 1:, :]).sum(axis=-2).max() < 200**2
        )

    def for_kernels(
        self, recipe: Recipe, padded_width: int, centres: Array | None, query: Array | None
    ) -> Model:
        (K, q, p), (rank, d) = _sketch_shape(recipe), self.factors[..., 1:, :].shape[-2:]
        problems, layout = self.constants.size // K, self.layout
        means = np.zeros((problems, K, p), recipe.precision)
        rows = np.zeros((problems, K, q + 2, p), recipe.precision)
        means[..., :d], rows[..., 0, :d] = self.means, self.factors[..., 0, :]
        rows[..., 1 : 1 + rank, :d], rows[..., -1, :] = layout.projections(self.factors), 1
        rows[..., -1, :rank] = layout.factor_variances(self.factors)
        plain = super().for_kernels(recipe, p, centres, query)
        return plain._replace(means=means, factors=rows.reshape(problems, -1, p))

    def further_tallies(self, second: Array, weight_scale: float) -> dict[str, Array]:
        rank, d = self.layout.n_factors, self.means.shape[-1]
        q, p = _padded_shape(rank, d)
        sums = second.reshape(*second.shape[:-1], 1 + q, p)
        return {"sketch": sums[..., 1 : 1 + rank, :d] / weight_scale}
