"""Exact EM for rows with missing values, around the stages that serve complete rows.

Given a component with precision P, the missing part M of a row is Gaussian with covariance
inv(P[M, M]). Filling in its mean and calling the usual stage gives the density and moments but for
terms in that covariance. Each row solves its own small system, with vectors that run across
components, so the cost does not depend on how many patterns there are.

``model.table`` holds the means, then the precisions, with one column for each component.
"""

import math
from typing import Any, NamedTuple

from numba import uintp

from ..jit.grid import Grid, fma, total, zeros
from ..jit.memory import fetch, lanes, put, spread
from ..jit.pointers import call
from ..jit.policy import helper
from ..jit.target import TILE_BYTES
from ..jit.transcendental import log
from ..records import Array, Job, Span, Sums, Tile, stage

_ROWS = TILE_BYTES // 8
# In `Tile.indices`: the number of rows with holes, those rows, where each row's holes begin, the
# column of each hole, then its row.
_N_HOLED, _HOLED = _ROWS, _ROWS + 1
_BEGINS, _COLUMNS = 2 * _ROWS + 2, 3 * _ROWS + 3
_LOG_2PI = math.log(2 * math.pi)


class _Regions(NamedTuple):
    """Where things start in `Tile.holes`, after one vector for each data row."""

    centred: int
    slope: int
    inverse: int
    # These two are repeated for each group of components.
    fills: int  # the conditional mean of each hole
    hidden: int  # sums of conditional covariances


@helper
def _regions(d: int, group: int) -> _Regions:
    fills = _ROWS + 2 * d + d * d + group * (_ROWS + d) * d
    return _Regions(_ROWS, _ROWS + d, _ROWS + 2 * d, fills, fills + _ROWS * d)


def scratch_sizes(d: int, n_groups: int) -> tuple[int, int]:
    """The lengths of `Tile.holes` and `Tile.indices`."""
    return _regions.py_func(d, n_groups).fills, _COLUMNS + 2 * _ROWS * d


@helper
def _regions_of(tile: Tile, k: int) -> _Regions:
    return _regions(len(tile.x), k // lanes(tile.x))


@helper
def _get(holes: Array, row: int) -> Grid:
    return fetch(holes, row, 0, 1, 1)


@helper
def _n_holes(tile: Tile, t: int) -> int:
    return tile.indices[uintp(_BEGINS + t + 1)] - tile.indices[uintp(_BEGINS + t)]


@helper
def _column(tile: Tile, hole: int) -> int:
    return tile.indices[uintp(_COLUMNS + hole)]


@helper
def _list_holed_rows(tile: Tile, n_rows: int) -> None:
    """Rows with one hole, then two, then more, so that the processor can foresee their loops."""
    count = 0
    for size in range(1, 4):
        for t in range(n_rows):
            tile.indices[uintp(_HOLED + count)] = t
            count += min(_n_holes(tile, t), 3) == size
    tile.indices[_N_HOLED] = count


@stage
def find_holes(precision: str) -> Any:
    """Indices in these stages are unsigned where it counts, to spare Numba's test for -1."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, indices, count = tile.x, tile.indices, 0
        columns, rows = indices[_COLUMNS:], indices[_COLUMNS + _ROWS * len(x) :]
        for t in range(span.padded):
            indices[_BEGINS + t] = count
            for j in range(len(x)):
                columns[uintp(count)], rows[uintp(count)] = j, t
                count += math.isnan(x[j, t])
        indices[_BEGINS + span.padded] = count
        _list_holed_rows(tile, span.padded)

    return run


@helper
def _invert(holes: Array, at: int, m: int, want_log_det: bool) -> Grid:
    """Invert an m x m matrix of vectors in place, by Gauss-Jordan steps."""
    log_det = zeros(holes, 1, 1)
    for p in range(m):
        pivot = _get(holes, at + p * m + p)
        if want_log_det:
            log_det += log(pivot)
        put(holes, at + p * m + p, 0, zeros(holes, 1, 1) + 1.0)
        reciprocal = 1.0 / pivot
        for b in range(m):
            put(holes, at + p * m + b, 0, _get(holes, at + p * m + b) * reciprocal)
        for a in range(m):
            if a != p:
                multiple = 0.0 - _get(holes, at + a * m + p)
                put(holes, at + a * m + p, 0, zeros(holes, 1, 1))
                for b in range(m):
                    step = fma(multiple, _get(holes, at + p * m + b), _get(holes, at + a * m + b))
                    put(holes, at + a * m + b, 0, step)
    return log_det


@helper
def _find_covariance(table: Array, tile: Tile, t: int, k: int, m: int, want_log_det: bool) -> Grid:
    """Leave the conditional covariance of a row's m holes, for components from k."""
    d, at, begin = len(tile.x), _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    for a in range(m):
        for b in range(m):
            entry = d + _column(tile, begin + a) * d + _column(tile, begin + b)
            put(tile.holes, at.inverse + a * m + b, 0, fetch(table, entry, k, 1, 1))
    return _invert(tile.holes, at.inverse, m, want_log_det)


@helper
def _solve_row(table: Array, tile: Tile, t: int, k: int, m: int) -> None:
    """Leave the conditional means of the holes, and what they add to the row's log density."""
    x, holes, d = tile.x, tile.holes, len(tile.x)
    at, begin = _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    log_det = _find_covariance(table, tile, t, k, m, True)
    put(holes, t, 0, fma(log_det, -0.5, 0.5 * _LOG_2PI * m))
    for j in range(d):
        put(holes, at.centred + j, 0, fetch(table, j, k, 1, 1) - spread(x, j, t, 1, 1))
    for a in range(m):
        put(holes, at.centred + _column(tile, begin + a), 0, zeros(holes, 1, 1))
    for a in range(m):
        top, slope = d + _column(tile, begin + a) * d, zeros(holes, 1, 1)
        for j in range(d):
            slope = fma(fetch(table, top + j, k, 1, 1), _get(holes, at.centred + j), slope)
        put(holes, at.slope + a, 0, slope)
    for a in range(m):
        fill = fetch(table, _column(tile, begin + a), k, 1, 1)
        for b in range(m):
            fill = fma(_get(holes, at.inverse + a * m + b), _get(holes, at.slope + b), fill)
        put(holes, at.fills + begin + a, 0, fill)


@helper
def _fill_and_call(job: Job, tile: Tile, sums: Sums, span: Span, k: int, inner: Array) -> None:
    x, holes, indices, d = tile.x, tile.holes, tile.indices, len(tile.x)
    fills, lane = holes[_regions_of(tile, k).fills :], uintp(k % lanes(x))
    columns, rows = indices[_COLUMNS:], indices[_COLUMNS + _ROWS * d :]
    for hole in range(indices[_BEGINS + span.padded]):
        x[uintp(columns[hole]), uintp(rows[hole])] = fills[hole, lane]
    for i in range(len(inner)):
        call(inner[i], job, tile, sums, Span(span.start, span.size, span.padded, k, k + 1))


@stage
def marginal_density(precision: str) -> Any:
    """The density of what was observed, from the first inner stage."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, holes, table = tile.r, tile.holes, job.model.table
        for group in range(0, len(r), lanes(r)):
            for t in range(span.padded):
                put(holes, t, 0, zeros(holes, 1, 1))
            for t in tile.indices[_HOLED : _HOLED + tile.indices[_N_HOLED]]:
                if _n_holes(tile, t) == 1:  # the commonest case gets a copy without loops
                    _solve_row(table, tile, t, group, 1)
                else:
                    _solve_row(table, tile, t, group, _n_holes(tile, t))
            for k in range(group, min(group + lanes(r), len(r))):
                _fill_and_call(job, tile, sums, span, k, job.schedule.inner[:1])
                for t in range(span.padded):
                    r[k, t] += holes[t, k - group]

    return run


@helper
def _turn_responsibilities(tile: Tile, group: int, n_rows: int) -> None:
    """Copy a group's responsibilities into one vector for each row."""
    r, holes = tile.r, tile.holes
    for t in range(n_rows):
        put(holes, t, 0, zeros(holes, 1, 1))
    for k in range(group, min(group + lanes(r), len(r))):
        for t in range(n_rows):
            holes[t, k - group] = r[k, t]


@helper
def _add_hidden_covariance(table: Array, tile: Tile, t: int, k: int, m: int) -> None:
    holes, d = tile.holes, len(tile.x)
    at, begin = _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    _find_covariance(table, tile, t, k, m, False)
    for a in range(m):
        for b in range(a + 1):
            row = at.hidden + _column(tile, begin + a) * d + _column(tile, begin + b)
            covariance = _get(holes, at.inverse + a * m + b)
            put(holes, row, 0, fma(_get(holes, t), covariance, _get(holes, row)))


@stage
def expected_moments(precision: str) -> Any:
    """Moments of the filled rows, from the other inner stages, and the holes' own covariance."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        for group in range(0, len(tile.r), lanes(tile.r)):
            _turn_responsibilities(tile, group, span.padded)
            for t in tile.indices[_HOLED : _HOLED + tile.indices[_N_HOLED]]:
                if _n_holes(tile, t) == 1:
                    _add_hidden_covariance(job.model.table, tile, t, group, 1)
                else:
                    _add_hidden_covariance(job.model.table, tile, t, group, _n_holes(tile, t))
            for k in range(group, min(group + lanes(tile.r), len(tile.r))):
                _fill_and_call(job, tile, sums, span, k, job.schedule.inner[1:])

    return run


@stage
def flush_holes(precision: str) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        holes, second, d, step = tile.holes, sums.second, len(tile.x), lanes(tile.x)
        for k in range(len(tile.r)):
            top = _regions_of(tile, k).hidden
            for i in range(d):
                for j in range(i + 1):
                    second[k * second.shape[1] + i, j] += holes[top + i * d + j, k % step]
                    holes[top + i * d + j, k % step] = 0.0

    return run


@stage
def emit_imputed(precision: str) -> Any:
    """Add the mean of each hole, given its row, to the output."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        holes, indices = tile.holes, tile.indices
        for group in range(0, len(tile.r), lanes(tile.r)):
            _turn_responsibilities(tile, group, span.size)
            fills = _regions_of(tile, group).fills
            for t in range(span.size):
                for hole in range(indices[_BEGINS + t], indices[_BEGINS + t + 1]):
                    share = total(_get(holes, t) * _get(holes, fills + hole))
                    job.output.values[span.start + t, indices[_COLUMNS + hole]] += share

    return run
