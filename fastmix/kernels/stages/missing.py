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
from ..recipe import Recipe, Scratch, stage
from ..records import ADDRESS, TALLY, Array, Job, Precision, Span, Sums, Tile

_ROWS = TILE_BYTES // 8
# In `Tile.indices`: the number of incomplete rows, those rows, where each row's missing values
# begin, the column of each missing value, then its row.
_N_INCOMPLETE, _INCOMPLETE = _ROWS, _ROWS + 1
_BEGINS, _COLUMNS = 2 * _ROWS + 2, 3 * _ROWS + 3
_LOG_2PI = math.log(2 * math.pi)


class _Regions(NamedTuple):
    """Where things start in `Tile.work`, after one vector for each data row."""

    centred: int
    slope: int
    inverse: int
    # These two are repeated for each group of components.
    fills: int  # the conditional mean of each missing value
    hidden: int  # sums of conditional covariances


@helper
def _regions(d: int, group: int) -> _Regions:
    fills = _ROWS + 2 * d + d * d + group * (_ROWS + d) * d
    return _Regions(_ROWS, _ROWS + d, _ROWS + 2 * d, fills, fills + _ROWS * d)


def _scratch(recipe: Recipe) -> Scratch:
    d, n_groups = recipe.n_features, -(-recipe.n_components // recipe.lanes)
    work = _regions.py_func(d, n_groups).fills, recipe.lanes
    return {"work": work, "indices": (_COLUMNS + 2 * _ROWS * d + recipe.line,)}


@helper
def _regions_of(tile: Tile, k: int) -> _Regions:
    return _regions(len(tile.x), k // lanes(tile.x))


@helper
def _get(work: Array, row: int) -> Grid:
    return fetch(work, row, 0, 1, 1)


@helper
def _n_missing(tile: Tile, t: int) -> int:
    return tile.indices[uintp(_BEGINS + t + 1)] - tile.indices[uintp(_BEGINS + t)]


@helper
def _column(tile: Tile, entry: int) -> int:
    return tile.indices[uintp(_COLUMNS + entry)]


@helper
def _list_incomplete_rows(tile: Tile, n_rows: int) -> None:
    """Rows that lack one value, then two, then more, so that their loops are predictable."""
    count = 0
    for size in range(1, 4):
        for t in range(n_rows):
            tile.indices[uintp(_INCOMPLETE + count)] = t
            count += min(_n_missing(tile, t), 3) == size
    tile.indices[_N_INCOMPLETE] = count


@stage(scratch=_scratch)
def find_missing(precision: Precision) -> Any:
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
        _list_incomplete_rows(tile, span.padded)

    return run


@helper
def _invert(work: Array, at: int, m: int, want_log_det: bool) -> Grid:
    """Invert an m x m matrix of vectors in place, by Gauss-Jordan steps."""
    log_det = zeros(work, 1, 1)
    for p in range(m):
        pivot = _get(work, at + p * m + p)
        if want_log_det:
            log_det += log(pivot)
        put(work, at + p * m + p, 0, zeros(work, 1, 1) + 1.0)
        reciprocal = 1.0 / pivot
        for b in range(m):
            put(work, at + p * m + b, 0, _get(work, at + p * m + b) * reciprocal)
        for a in range(m):
            if a != p:
                multiple = 0.0 - _get(work, at + a * m + p)
                put(work, at + a * m + p, 0, zeros(work, 1, 1))
                for b in range(m):
                    step = fma(multiple, _get(work, at + p * m + b), _get(work, at + a * m + b))
                    put(work, at + a * m + b, 0, step)
    return log_det


@helper
def _find_covariance(table: Array, tile: Tile, t: int, k: int, m: int, want_log_det: bool) -> Grid:
    """Leave the conditional covariance of a row's m missing values, for components from k."""
    d, at, begin = len(tile.x), _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    for a in range(m):
        for b in range(m):
            entry = d + _column(tile, begin + a) * d + _column(tile, begin + b)
            put(tile.work, at.inverse + a * m + b, 0, fetch(table, entry, k, 1, 1))
    return _invert(tile.work, at.inverse, m, want_log_det)


@helper
def _solve_row(table: Array, tile: Tile, t: int, k: int, m: int) -> None:
    """Leave the conditional means of the missing values, and what they add to the log density."""
    x, work, d = tile.x, tile.work, len(tile.x)
    at, begin = _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    log_det = _find_covariance(table, tile, t, k, m, True)
    put(work, t, 0, fma(log_det, -0.5, 0.5 * _LOG_2PI * m))
    for j in range(d):
        put(work, at.centred + j, 0, fetch(table, j, k, 1, 1) - spread(x, j, t, 1, 1))
    for a in range(m):
        put(work, at.centred + _column(tile, begin + a), 0, zeros(work, 1, 1))
    for a in range(m):
        top, slope = d + _column(tile, begin + a) * d, zeros(work, 1, 1)
        for j in range(d):
            slope = fma(fetch(table, top + j, k, 1, 1), _get(work, at.centred + j), slope)
        put(work, at.slope + a, 0, slope)
    for a in range(m):
        fill = fetch(table, _column(tile, begin + a), k, 1, 1)
        for b in range(m):
            fill = fma(_get(work, at.inverse + a * m + b), _get(work, at.slope + b), fill)
        put(work, at.fills + begin + a, 0, fill)


@helper
def _fill_and_call(job: Job, tile: Tile, sums: Sums, span: Span, k: int, inner: Array) -> None:
    x, work, indices, d = tile.x, tile.work, tile.indices, len(tile.x)
    fills, lane = work[_regions_of(tile, k).fills :], uintp(k % lanes(x))
    columns, rows = indices[_COLUMNS:], indices[_COLUMNS + _ROWS * d :]
    for entry in range(indices[_BEGINS + span.padded]):
        x[uintp(columns[entry]), uintp(rows[entry])] = fills[entry, lane]
    for i in range(len(inner)):
        one = Span(span.start, span.target, span.size, span.padded, k, k + 1, inner[i, TALLY])
        call(inner[i, ADDRESS], job, tile, sums, one)


@stage()
def marginal_density(precision: Precision) -> Any:
    """The density of what was observed, from the first inner stage."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, work, table = tile.r, tile.work, job.model.table
        for group in range(0, len(r), lanes(r)):
            for t in range(span.padded):
                put(work, t, 0, zeros(work, 1, 1))
            for t in tile.indices[_INCOMPLETE : _INCOMPLETE + tile.indices[_N_INCOMPLETE]]:
                if _n_missing(tile, t) == 1:  # the commonest case gets a copy without loops
                    _solve_row(table, tile, t, group, 1)
                else:
                    _solve_row(table, tile, t, group, _n_missing(tile, t))
            for k in range(group, min(group + lanes(r), len(r))):
                _fill_and_call(job, tile, sums, span, k, job.schedule.inner[:1])
                for t in range(span.padded):
                    r[k, t] += work[t, k - group]

    return run


@helper
def _transpose_responsibilities(tile: Tile, group: int, n_rows: int) -> None:
    """Copy a group's responsibilities into one vector for each row."""
    r, work = tile.r, tile.work
    for t in range(n_rows):
        put(work, t, 0, zeros(work, 1, 1))
    for k in range(group, min(group + lanes(r), len(r))):
        for t in range(n_rows):
            work[t, k - group] = r[k, t]


@helper
def _add_hidden_covariance(table: Array, tile: Tile, t: int, k: int, m: int) -> None:
    work, d = tile.work, len(tile.x)
    at, begin = _regions_of(tile, k), tile.indices[uintp(_BEGINS + t)]
    _find_covariance(table, tile, t, k, m, False)
    for a in range(m):
        for b in range(a + 1):
            row = at.hidden + _column(tile, begin + a) * d + _column(tile, begin + b)
            covariance = _get(work, at.inverse + a * m + b)
            put(work, row, 0, fma(_get(work, t), covariance, _get(work, row)))


@stage()
def expected_moments(precision: Precision) -> Any:
    """Moments of the filled rows, from the other inner stages, and the fills' own covariance."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        for group in range(0, len(tile.r), lanes(tile.r)):
            _transpose_responsibilities(tile, group, span.padded)
            for t in tile.indices[_INCOMPLETE : _INCOMPLETE + tile.indices[_N_INCOMPLETE]]:
                if _n_missing(tile, t) == 1:
                    _add_hidden_covariance(job.model.table, tile, t, group, 1)
                else:
                    _add_hidden_covariance(job.model.table, tile, t, group, _n_missing(tile, t))
            for k in range(group, min(group + lanes(tile.r), len(tile.r))):
                _fill_and_call(job, tile, sums, span, k, job.schedule.inner[1:])

    return run


@stage(role="flush")
def flush_hidden_covariances(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        work, second, d, step = tile.work, sums.second, len(tile.x), lanes(tile.x)
        for k in range(len(tile.r)):
            top = _regions_of(tile, k).hidden
            for i in range(d):
                for j in range(i + 1):
                    second[k * second.shape[1] + i, j] += work[top + i * d + j, k % step]
                    work[top + i * d + j, k % step] = 0.0

    return run


@stage()
def emit_imputed(precision: Precision) -> Any:
    """Add the mean of each missing value, given its row, to the output."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        work, indices = tile.work, tile.indices
        for group in range(0, len(tile.r), lanes(tile.r)):
            _transpose_responsibilities(tile, group, span.size)
            fills = _regions_of(tile, group).fills
            for t in range(span.size):
                for entry in range(indices[_BEGINS + t], indices[_BEGINS + t + 1]):
                    share = total(_get(work, t) * _get(work, fills + entry))
                    job.output.values[span.target + t, indices[_COLUMNS + entry]] += share

    return run
