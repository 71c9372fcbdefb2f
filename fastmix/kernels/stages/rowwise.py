"""Moments with vectors that run across the columns, over the rows that matter and no others.

This suits a component that holds few of a tile's rows, and any component of wide data, whose
lanes would not fit in cache. ``tile.by_row`` holds the tile row by row, then one component's rows,
centred and scaled by the roots of their responsibilities.
"""

from typing import Any

from ..jit.grid import bits, count_bits, fma, lowest_bit, sqrt, transposed, zeros
from ..jit.memory import add_to, fetch, lanes, load, put, spread, store, tile_rows
from ..jit.policy import helper
from ..jit.target import STRIP, TALL
from ..recipe import Recipe, Scratch, stage
from ..records import TEMPORARY, UNSUMMED, Array, Job, Precision, Span, Sums, Tile
from .moments import moment_sums


@helper
def _count_members(r: Array, k: int, n_rows: int) -> int:
    count = 0
    for t in range(0, n_rows, STRIP * lanes(r)):
        count += count_bits(bits(load(r, k, t, 1, STRIP) > 0.0))
    return count


@helper
def _list_members(tile: Tile, k: int, n_rows: int) -> None:
    """Write the component's rows to ``indices``, and their roots to the temporary row."""
    r, per_row, indices, count = tile.r, tile.per_row, tile.indices, 0
    for t in range(0, n_rows, STRIP * lanes(r)):
        members = bits(load(r, k, t, 1, STRIP) > 0.0)
        while members:
            row = t + lowest_bit(members)
            indices[count], per_row[TEMPORARY, count] = row, r[k, row]
            members &= members - 1
            count += 1
    for m in range(0, count, lanes(r)):
        store(per_row, TEMPORARY, m, sqrt(load(per_row, TEMPORARY, m, 1, 1)))


@helper
def _pack_vectors(
    tile: Tile, sums: Sums, centres: Array, k: int, count: int, diagonal: bool, j: int, n: int
) -> None:
    by_row, per_row, indices, packed = tile.by_row, tile.per_row, tile.indices, tile_rows(tile.x)
    centre = fetch(centres, k, j, 1, n)
    first = squares = zeros(by_row, 1, n)
    for m in range(count):
        root = spread(per_row, TEMPORARY, m, 1, 1)
        scaled = (fetch(by_row, indices[m], j, 1, n) - centre) * root
        first = fma(scaled, root, first)
        if diagonal:
            squares = fma(scaled, scaled, squares)
        else:
            put(by_row, packed + m, j, scaled)
    add_to(sums.first, k, j, first)
    if diagonal:
        add_to(sums.second, k, j, squares)


@helper
def _pack(tile: Tile, sums: Sums, centres: Array, k: int, count: int, diagonal: bool) -> None:
    """Several vectors at a time, or each row would wait for the last one's sum."""
    step, j, d = lanes(tile.x), 0, len(tile.x)
    while d - j > 3 * step:
        _pack_vectors(tile, sums, centres, k, count, diagonal, j, 4)
        j += 4 * step
    if d - j > step:
        _pack_vectors(tile, sums, centres, k, count, diagonal, j, 2)
        j += 2 * step
    if d > j:
        _pack_vectors(tile, sums, centres, k, count, diagonal, j, 1)


@helper
def _add_block(by_row: Array, count: int, second: Array, top: int, i: int, j: int, n: int) -> None:
    """Add the products of TALL columns from i with n vectors of columns from j."""
    products = zeros(by_row, TALL, n)
    for m in range(tile_rows(by_row), tile_rows(by_row) + count):
        left = transposed(spread(by_row, m, i, 1, TALL))
        products = fma(left, fetch(by_row, m, j, 1, n), products)
    add_to(second, top + i, j, products)


@helper
def _add_lower_triangle(by_row: Array, count: int, second: Array, top: int, d: int) -> None:
    step = lanes(by_row)
    for j in range(0, d, 3 * step):
        for i in range(j - j % TALL, d, TALL):
            reach = i + TALL - j
            if reach <= step:
                _add_block(by_row, count, second, top, i, j, 1)
            elif reach <= 2 * step:
                _add_block(by_row, count, second, top, i, j, 2)
            else:
                _add_block(by_row, count, second, top, i, j, 3)


def _scratch(recipe: Recipe) -> Scratch:
    n_rows, line = recipe.tile_rows, recipe.line
    pitch = (-(-recipe.padded_width // line) | 1) * line  # an odd number of lines, for the cache
    return {**moment_sums(recipe), "by_row": (2 * n_rows, pitch), "indices": (n_rows + line,)}


@stage(scratch=_scratch)
def rowwise_moments(precision: Precision, diagonal: bool) -> Any:
    """Sum the components that have few enough rows here, and mark them as done."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, by_row, centres, copied = tile.x, tile.by_row, job.model.centres, False
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] == 0:
                continue
            count = _count_members(tile.r, k, span.padded)
            if count > job.schedule.sparse_limit:
                continue
            if not copied:
                for t in range(span.size):
                    for j in range(len(x)):
                        by_row[t, j] = x[j, t]
                copied = True
            _list_members(tile, k, span.padded)
            _pack(tile, sums, centres, k, count, diagonal)
            if not diagonal:
                _add_lower_triangle(by_row, count, sums.second, k * centres.shape[1], len(x))
            tile.masses[UNSUMMED, k] = 0.0

    return run
