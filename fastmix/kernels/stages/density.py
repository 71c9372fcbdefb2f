"""Stages that fill ``tile.r`` with weighted log densities, one for each layout of covariances.

Rows are centred before they are whitened, so nothing cancels however far the data lie from 0.
"""

import math
from typing import Any

from ..jit.grid import (
    Grid,
    add_squares,
    bits,
    count_bits,
    fma,
    lower_times,
    maximum,
    transposed,
    zeros,
)
from ..jit.memory import lanes, load, spread, store
from ..jit.policy import helper
from ..jit.target import ACROSS, BLOCK, STRIP
from ..recipe import Recipe, Scratch, stage
from ..records import MASS, TEMPORARY, Array, Job, Model, Precision, Span, Sums, Tile


def centred_panels(recipe: Recipe) -> Scratch:
    return dict.fromkeys(("z", "wz"), recipe.panel(recipe.padded_width))


@helper
def _centred(x: Array, means: Array, k: int, i: int, t: int, height: int) -> Grid:
    return load(x, i, t, height, ACROSS) - transposed(spread(means, k, i, 1, height))


@helper
def _whitened_block(fresh: Grid, z: Array, factors: Array, top: int, i: int) -> Grid:
    """Rows i to i + BLOCK of L z, where L starts at row ``top`` and ``fresh`` is z there."""
    store(z, i, 0, fresh)
    y = lower_times(spread(factors, top + i, i, BLOCK, BLOCK), fresh)
    for j in range(i):
        y = fma(spread(factors, top + i, j, BLOCK, 1), load(z, j, 0, 1, ACROSS), y)
    return y


@helper
def _heaviest(masses: Array, span: Span) -> int:
    best = span.first
    for k in range(span.first, span.stop):
        if masses[MASS, k] > masses[MASS, best]:
            best = k
    return best


@stage()
def narrow_density(precision: Precision, width: int) -> Any:
    """Full covariances of up to BLOCK columns, whose factor stays in registers."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, r, model = tile.x, tile.r, job.model
        for k in range(span.first, span.stop):
            mean = transposed(spread(model.means, k, 0, 1, width))
            factor = spread(model.factors, k * width, 0, width, width)
            constant = model.constants[k]
            for t in range(0, span.padded, ACROSS * lanes(x)):
                y = lower_times(factor, load(x, 0, t, width, ACROSS) - mean)
                store(r, k, t, fma(add_squares(zeros(x, 1, ACROSS), y), -0.5, constant))

    return run


@stage(scratch=centred_panels)
def full_density(precision: Precision, head: int, prune: bool) -> Any:
    """Full covariances: ``head`` columns first, then blocks.

    The distance only grows from block to block. With ``prune``, rows are left as soon as it puts
    them all below the cutoff, where the softmax gives them 0 either way. The component that led
    the last tile goes first, to raise the cutoff. Labels may need any density, and turn this off.
    """

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, z, r, per_row = tile.x, tile.z, tile.r, tile.per_row
        means, factors, d = job.model.means, job.model.factors, len(tile.x)
        k = _heaviest(tile.masses, span)
        for t in range(span.padded):
            per_row[TEMPORARY, t] = -math.inf
        for _ in range(span.first, span.stop):
            constant = job.model.constants[k]
            cutoff = -math.inf if len(job.input.labels) else job.model.cutoffs[k]
            for t in range(0, span.padded, ACROSS * lanes(x)):
                fresh = _centred(x, means, k, 0, t, head)
                store(z, 0, 0, fresh)
                y = lower_times(spread(factors, k * d, 0, head, head), fresh)
                distance = add_squares(zeros(x, 1, ACROSS), y)
                for i in range(head, d, BLOCK):
                    if prune and i & BLOCK:
                        best = load(per_row, TEMPORARY, t, 1, ACROSS)
                        negligible = cutoff > fma(distance, -0.5, constant) - best
                        if count_bits(bits(negligible)) == ACROSS * lanes(x):
                            break
                    y = _whitened_block(_centred(x, means, k, i, t, BLOCK), z, factors, k * d, i)
                    distance = add_squares(distance, y)
                density = fma(distance, -0.5, constant)
                store(r, k, t, density)
                if prune:
                    best = load(per_row, TEMPORARY, t, 1, ACROSS)
                    store(per_row, TEMPORARY, t, maximum(best, density))
            k = k + 1 if k + 1 < span.stop else span.first

    return run


@stage(scratch=centred_panels)
def whiten(precision: Precision, head: int) -> Any:
    """A tied covariance whitens each row once, into ``tile.wz``, for `axis_density`."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, z, wz, origin, factor = tile.x, tile.z, tile.wz, job.model.origin, job.model.factors
        for t in range(0, span.padded, ACROSS * lanes(x)):
            fresh = _centred(x, origin, 0, 0, t, head)
            store(z, 0, 0, fresh)
            store(wz, 0, t, lower_times(spread(factor, 0, 0, head, head), fresh))
            for i in range(head, len(x), BLOCK):
                fresh = _centred(x, origin, 0, i, t, BLOCK)
                store(wz, i, t, _whitened_block(fresh, z, factor, 0, i))

    return run


@helper
def _axis_distances(
    x: Array, model: Model, k: int, t: int, height: int, width: int, is_scaled: bool
) -> Grid:
    """The squared distances of ``width`` vectors of rows from ``height`` components."""
    distances = zeros(x, height, width)
    for j in range(len(x)):
        y = load(x, j, t, 1, width) - spread(model.means, k, j, height, 1)
        if is_scaled:
            y = y * spread(model.factors, k, j, height, 1)
        distances = fma(y, y, distances)
    return distances


@stage()
def axis_density(precision: Precision, layout: str, is_wide: bool) -> Any:
    """Covariances along the axes: "diagonal", "spherical", or "pooled" on rows from `whiten`.

    A wide tile is not in the first cache, so each read of it serves a block of components.
    """
    diag, spherical, tied = layout == "diagonal", layout == "spherical", layout == "pooled"

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, r, model = tile.wz[: len(tile.x)] if tied else tile.x, tile.r, job.model
        blocks_end = span.stop - (span.stop - span.first) % BLOCK if is_wide else span.first
        if is_wide:
            for t in range(0, span.padded, ACROSS * lanes(x)):
                for k in range(span.first, blocks_end, BLOCK):
                    store(r, k, t, _axis_distances(x, model, k, t, BLOCK, ACROSS, diag))
        for k in range(span.first, span.stop):
            constant = model.constants[k]
            slope = -0.5 * model.factors[k, 0] * model.factors[k, 0] if spherical else -0.5
            for t in range(0, span.padded, STRIP * lanes(x)):
                if k < blocks_end:
                    distances = load(r, k, t, 1, STRIP)
                else:
                    distances = _axis_distances(x, model, k, t, 1, STRIP, diag)
                store(r, k, t, fma(distances, slope, constant))

    return run
