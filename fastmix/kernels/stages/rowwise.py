"""Moments with vectors that run across the columns, over the rows that matter and no others.

This suits a component that holds few of a tile's rows, and any component of wide data, whose
lanes would not fit in cache. ``tile.by_row`` holds the tile row by row, then one component's rows,
centred and scaled by the roots of their responsibilities.
"""

from typing import Any

from ..jit.grid import bits, count_bits, fma, lanes_transposed, lowest_bit, sqrt, transposed, zeros
from ..jit.memory import add_to, fetch, lanes, load, put, spread, store, tile_rows
from ..jit.policy import helper
from ..jit.target import STRIP, TALL
from ..recipe import Recipe, Scratch, Stage, lanes_of, stage
from ..records import TEMPORARY, UNSUMMED, Array, Job, Precision, Span, Sums, Tile
from .moments import moment_sums

# A strip of columns from this many rows fits in the first cache.
_RUN = 128


@helper
def copy_by_row(tile: Tile, n_rows: int, step: int) -> None:
    """Transpose the tile back, in squares of ``step`` lanes, of which the last may overlap."""
    x, by_row, d = tile.x, tile.by_row, len(tile.x)
    if d < step:
        for t in range(n_rows):
            for j in range(d):
                by_row[t, j] = x[j, t]
        return
    for start in range(0, d, step):
        j = min(start, d - step)
        for t in range(0, n_rows, step):
            put(by_row, t, j, lanes_transposed(load(x, j, t, step, 1)))


@helper
def count_members(r: Array, k: int, n_rows: int) -> int:
    count = 0
    for t in range(0, n_rows, STRIP * lanes(r)):
        count += count_bits(bits(load(r, k, t, 1, STRIP) > 0.0))
    return count


@helper
def list_members(tile: Tile, k: int, n_rows: int) -> None:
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
def pack(tile: Tile, sums: Sums, centres: Array, k: int, count: int, diagonal: bool) -> None:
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
def _add_squares(
    tile: Tile, sums: Sums, centres: Array, span: Span, t: int, j: int, n: int
) -> None:
    """Sum n vectors of columns over a run of rows, which stays in cache for every component."""
    by_row, r = tile.by_row, tile.r
    for k in range(span.first, span.stop):
        if tile.masses[UNSUMMED, k] != 0:
            centre = fetch(centres, k, j, 1, n)
            first = squares = zeros(by_row, 1, n)
            for m in range(t, min(t + _RUN, span.size)):
                centred = fetch(by_row, m, j, 1, n) - centre
                weighted = centred * spread(r, k, m, 1, 1)
                first += weighted
                squares = fma(weighted, centred, squares)
            add_to(sums.first, k, j, first)
            add_to(sums.second, k, j, squares)


@helper
def _add_all_squares(tile: Tile, sums: Sums, centres: Array, span: Span) -> None:
    """The diagonal moments of all the components that are left, over all the rows."""
    step, d = lanes(tile.x), len(tile.x)
    whole = (d + step - 1) // (STRIP * step) * (STRIP * step)
    for j in range(0, whole, STRIP * step):
        for t in range(0, span.size, _RUN):
            _add_squares(tile, sums, centres, span, t, j, STRIP)
    for j in range(whole, d, step):
        for t in range(0, span.size, _RUN):
            _add_squares(tile, sums, centres, span, t, j, 1)


@helper
def _add_block(
    by_row: Array, count: int, second: Array, top: int, i: int, j: int, height: int, n: int
) -> None:
    """Add the products of ``height`` columns from i with n vectors of columns from j."""
    products = zeros(by_row, height, n)
    for m in range(tile_rows(by_row), tile_rows(by_row) + count):
        left = transposed(spread(by_row, m, i, 1, height))
        products = fma(left, fetch(by_row, m, j, 1, n), products)
    add_to(second, top + i, j, products)


@helper
def _add_up_to_diagonal(
    by_row: Array, count: int, second: Array, top: int, i: int, j: int, height: int
) -> None:
    reach, step = i + height - j, lanes(by_row)
    if reach <= step:
        _add_block(by_row, count, second, top, i, j, height, 1)
    elif reach <= 2 * step:
        _add_block(by_row, count, second, top, i, j, height, 2)
    else:
        _add_block(by_row, count, second, top, i, j, height, 3)


@helper
def _add_lower_triangle(
    by_row: Array, count: int, second: Array, top: int, d: int, short: int
) -> None:
    """Blocks are TALL, but for the last, whose height is ``short``."""
    last = d if short == TALL else d - d % TALL
    for j in range(0, d, 3 * lanes(by_row)):
        for i in range(j - j % TALL, last, TALL):
            _add_up_to_diagonal(by_row, count, second, top, i, j, TALL)
        if short != TALL:
            _add_up_to_diagonal(by_row, count, second, top, last, j, short)


def row_lists(recipe: Recipe) -> Scratch:
    n_rows, line = recipe.tile_rows, recipe.line
    pitch = (-(-recipe.padded_width // line) | 1) * line  # an odd number of lines, for the cache
    return {"by_row": (2 * n_rows, pitch), "indices": (n_rows + line,)}


@stage(scratch=lambda recipe: {**moment_sums(recipe), **row_lists(recipe)})
def rowwise_moments(precision: Precision, diagonal: bool, short: int, sums_rest: bool) -> Any:
    """Sum the components that have few enough rows here, and mark them as done.

    With ``sums_rest``, the other diagonal components are then summed over every row.
    """
    step = lanes_of(precision)

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        by_row, centres, d = tile.by_row, job.model.centres, len(tile.x)
        copied = has_dense = False
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] == 0:
                continue
            count = count_members(tile.r, k, span.padded)
            is_sparse = count <= job.schedule.sparse_limit
            if not copied and (is_sparse or sums_rest):
                copy_by_row(tile, span.size, step)
                copied = True
            if is_sparse:
                list_members(tile, k, span.padded)
                pack(tile, sums, centres, k, count, diagonal)
                if not diagonal:
                    _add_lower_triangle(by_row, count, sums.second, k * centres.shape[1], d, short)
                tile.masses[UNSUMMED, k] = 0.0
            else:
                has_dense = True
        if sums_rest and has_dense:
            _add_all_squares(tile, sums, centres, span)

    return run


def rowwise_stages(recipe: Recipe) -> list[Stage]:
    if not recipe.sparse_limit:
        return []
    if recipe.layout.is_diagonal:
        return [rowwise_moments(recipe.precision, True, TALL, recipe.is_wide)]
    # A short last block repays its compiling only where no other stage takes the dense components.
    left_over = recipe.n_features % TALL if recipe.sparse_limit == recipe.tile_rows else 0
    return [rowwise_moments(recipe.precision, False, left_over + left_over % 2 or TALL, False)]
