"""Stages that sum first and second moments with vectors that run along the rows.

Sums stay in vector lanes from tile to tile, until `flush_lanes` adds them to the float64 sums.
Columns go in blocks, and ``short`` is the height of the last.
"""

from typing import Any

from ..jit.grid import fma, fold, total, transposed, zeros
from ..jit.memory import fetch, lanes, load, put, put_lower, spread, store
from ..jit.pointers import clear
from ..jit.policy import helper
from ..jit.target import ACROSS, BLOCK, STRIP
from ..recipe import Recipe, Scratch, stage
from ..records import UNSUMMED, Array, Job, Precision, Span, Sums, Tile
from .density import centred_panels


def moment_sums(recipe: Recipe) -> Scratch:
    K, p, layout = recipe.n_components, recipe.padded_width, recipe.layout.scatter
    n_matrices, height, _ = layout.shape(K, p)
    return {"first": (K, p), "second": (n_matrices * height, p)}


def lane_sums(recipe: Recipe) -> Scratch:
    sums = moment_sums(recipe)
    lanes = {f"lane_{name}": (height, p * recipe.lanes) for name, (height, p) in sums.items()}
    return {**sums, **lanes}


@helper
def _add_products(
    tile: Tile, row: int, left: int, height: int, n_columns: int, n_rows: int
) -> None:
    """Add ``wz[left:left + height] @ z[:n_columns].T`` to the lanes at ``row``."""
    z, wz, second, step = tile.z, tile.wz, tile.lane_second, lanes(tile.z)
    for j in range(0, n_columns, ACROSS):
        products = fetch(second, row, j * step, height, ACROSS)
        for t in range(0, n_rows, step):
            right = transposed(load(z, j, t, ACROSS, 1))
            products = fma(load(wz, left, t, height, 1), right, products)
        put(second, row, j * step, products)


@helper
def _add_triangle(
    tile: Tile, centres: Array, k: int, i: int, height: int, n_rows: int, is_last: bool
) -> None:
    """Sum a block of columns against itself, and leave what `_add_products` will need of it."""
    x, r, z, wz, step = tile.x, tile.r, tile.z, tile.wz, lanes(tile.x)
    row = k * centres.shape[1] + i
    centre = transposed(spread(centres, k, i, 1, height))
    first = transposed(fetch(tile.lane_first, k, i * step, 1, height))
    second = fetch(tile.lane_second, row, i * step, height, height)
    for t in range(0, n_rows, step):
        centred = load(x, i, t, height, 1) - centre
        weighted = centred * load(r, k, t, 1, 1)
        first += weighted
        second = fma(weighted, transposed(centred), second)
        if not is_last:
            store(z, i, t, centred)
        if i:
            store(wz, 0, t, weighted)
    put(tile.lane_first, k, i * step, transposed(first))
    put_lower(tile.lane_second, row, i * step, second)


@stage(scratch=centred_panels)
def full_moments(precision: Precision, short: int, is_blocked: bool) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        centres, last = job.model.centres, len(tile.x) - short if is_blocked else 0
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] == 0:
                continue
            top = k * centres.shape[1]
            if is_blocked:
                for i in range(0, last, BLOCK):
                    _add_triangle(tile, centres, k, i, BLOCK, span.padded, False)
                    _add_products(tile, top + i, 0, BLOCK, i, span.padded)
            _add_triangle(tile, centres, k, last, short, span.padded, True)
            if is_blocked:
                _add_products(tile, top + last, 0, short, last, span.padded)

    return run


@helper
def _add_squares(tile: Tile, centres: Array, k: int, i: int, height: int, n_rows: int) -> None:
    x, r, step = tile.x, tile.r, lanes(tile.x)
    centre = spread(centres, k, i, 1, height)
    first = fetch(tile.lane_first, k, i * step, 1, height)
    second = fetch(tile.lane_second, k, i * step, 1, height)
    for t in range(0, n_rows, step):
        centred = transposed(load(x, i, t, height, 1)) - centre
        weighted = centred * load(r, k, t, 1, 1)
        first += weighted
        second = fma(weighted, centred, second)
    put(tile.lane_first, k, i * step, first)
    put(tile.lane_second, k, i * step, second)


@stage()
def diagonal_moments(precision: Precision, short: int) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        centres, last = job.model.centres, len(tile.x) - short
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] != 0:
                for i in range(0, last, BLOCK):
                    _add_squares(tile, centres, k, i, BLOCK, span.padded)
                _add_squares(tile, centres, k, last, short, span.padded)

    return run


@helper
def _add_residuals(tile: Tile, centres: Array, k: int, n_rows: int) -> None:
    """Add r_k (x - c_k) to each row's residual in ``wz``, and to the first moments."""
    x, r, wz, step = tile.x, tile.r, tile.wz, lanes(tile.x)
    for j in range(len(x)):
        centre, first = spread(centres, k, j, 1, 1), zeros(x, 1, STRIP)
        for t in range(0, n_rows, STRIP * step):
            centred, weight = load(x, j, t, 1, STRIP) - centre, load(r, k, t, 1, STRIP)
            first = fma(weight, centred, first)
            store(wz, j, t, fma(weight, centred, load(wz, j, t, 1, STRIP)))
        put(tile.lane_first, k, j * step, fetch(tile.lane_first, k, j * step, 1, 1) + fold(first))


@stage(scratch=centred_panels)
def pooled_moments(precision: Precision) -> Any:
    """One outer product per row, whatever K is: u (x - origin)', with u = sum_k r_k (x - c_k).

    It differs from the pooled scatter by a term in the first moments. As u is small wherever the
    row lies, rounding grows with the distance between clusters, not with its square.
    """

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, z, d = tile.x, tile.z, len(tile.x)
        clear(tile.wz)
        for k in range(span.first, span.stop):
            if tile.masses[UNSUMMED, k] != 0:
                _add_residuals(tile, job.model.centres, k, span.padded)
        for j in range(d):
            origin = spread(job.model.origin, 0, j, 1, 1)
            for t in range(0, span.padded, STRIP * lanes(x)):
                store(z, j, t, load(x, j, t, 1, STRIP) - origin)
        for i in range(0, d, BLOCK):
            _add_products(tile, i, i, BLOCK, min(i + BLOCK, d), span.padded)

    return run


@helper
def _flush_row(source: Array, target: Array, row: int, n_columns: int) -> None:
    step = lanes(source)
    for j in range(n_columns):
        target[row, j] += total(fetch(source, row, j * step, 1, 1))
        put(source, row, j * step, zeros(source, 1, 1))


@stage(scratch=lane_sums, role="flush")
def flush_lanes(precision: Precision, triangular: bool) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        d, pitch = len(tile.x), sums.first.shape[1]
        for k in range(len(tile.lane_first)):
            _flush_row(tile.lane_first, sums.first, k, d)
        for row in range(len(tile.lane_second)):
            n_columns = row % pitch + 1 if triangular else d
            if n_columns <= d:
                _flush_row(tile.lane_second, sums.second, row, n_columns)

    return run
