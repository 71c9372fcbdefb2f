"""Rows with error covariances of their own: extreme deconvolution (Bovy, Hogg and Roweis 2011).

Given a component, a row with error covariance S is Gaussian with covariance T = Sigma + S. Each
lane factors its own T = L D L', a strip of rows at a time. A missing value has an infinite error,
whose pivot has the reciprocal 0, and so it drops out without a mask.

``tile.by_row`` holds the errors, and ``tile.work`` the factor of one strip. A ``width`` other than
0 fixes the number of columns at compile time, which unrolls the loops.
"""

import math
from typing import Any

from ..jit.grid import Grid, bits, fma, fnma, fold, maximum, total, where, zeros
from ..jit.memory import fetch, lanes, load, put, spread, store
from ..jit.policy import helper
from ..jit.target import STRIP
from ..jit.transcendental import log
from ..recipe import Recipe, Scratch, stage
from ..records import Array, Job, Precision, Span, Sums, Tile
from .load import transpose_into

#: Errors may miss symmetry and definiteness by this share of their variances, as float32 does.
ERROR_TOLERANCE = 1e-5
_LOG_2PI = math.log(2 * math.pi)


@helper
def _strip(panel: Array, i: int, t: int) -> Grid:
    return load(panel, i, t, 1, STRIP)


@helper
def _log_pivot(pivot: Grid) -> Grid:
    """A missing value takes its column's share out of the constant instead."""
    return where(pivot == math.inf, -_LOG_2PI, log(pivot))


@helper
def _add_to_lanes(table: Array, i: int, j: int, terms: Grid) -> None:
    put(table, i, j * lanes(table), fetch(table, i, j * lanes(table), 1, 1) + fold(terms))


@helper
def _mark_invalid(x: Array, t: int, faults: Grid) -> None:
    """Make rows with a fault NaN, so that the pass reports them."""
    store(x, 0, t, where(faults == 0.0, _strip(x, 0, t), math.nan))


@helper
def _emit(job: Job, panel: Array, d: int, span: Span) -> None:
    for t in range(span.size):
        for j in range(d):
            job.output.values[span.target + t, j] = panel[j, t]


@helper
def _clear(panel: Array, d: int, n_rows: int) -> None:
    for j in range(d):
        for t in range(0, n_rows, STRIP * lanes(panel)):
            store(panel, j, t, zeros(panel, 1, STRIP))


@helper
def _prepare_variances(tile: Tile, t: int, step: int, has_missing: bool) -> Grid:
    """Give missing values infinite variances, and count the others that are not in [0, inf)."""
    x, errors, faults = tile.x, tile.by_row, zeros(tile.x, 1, STRIP)
    for j in range(len(x)):
        value, variance = _strip(x, j, t), _strip(errors, j * step, t)
        fault = where(variance < 0.0, 1.0, variance * 0.0)
        if has_missing:
            is_seen = value == value
            fault = where(is_seen, fault, 0.0)
            store(x, j, t, where(is_seen, value, 0.0))
            store(errors, j * step, t, where(is_seen, variance, math.inf))
        faults += fault
    return faults


@helper
def _prepare_covariances(tile: Tile, t: int) -> Grid:
    """Leave the lower triangle, with 0 beside a missing value, and count the asymmetric pairs."""
    errors, d, faults = tile.by_row, len(tile.x), zeros(tile.x, 1, STRIP)
    for i in range(d):
        for j in range(i):
            lower, upper = _strip(errors, i * d + j, t), _strip(errors, j * d + i, t)
            first, second = _strip(errors, i * (d + 1), t), _strip(errors, j * (d + 1), t)
            skew, bound = lower - upper, first * second * ERROR_TOLERANCE**2
            is_missing = first + second == math.inf
            faults += where(is_missing, 0.0, where(skew * skew > bound, 1.0, skew * 0.0))
            store(errors, i * d + j, t, where(is_missing, 0.0, lower))
    return faults


@helper
def _factor(tile: Tile, table: Array, k: int, t: int, d: int, inflation: float) -> None:
    """Leave L below the diagonal of ``work``, 1 / D on it, and D in ``wz``.

    Row k of the table is Sigma, then its own pivots, which those of T exceed but for rounding.
    """
    errors, work, scaled = tile.by_row, tile.work, tile.z
    for i in range(d):
        pivot = fma(_strip(errors, i * (d + 1), t), inflation, spread(table, k, i * (d + 1), 1, 1))
        for j in range(i):
            entry = _strip(errors, i * d + j, t) + spread(table, k, i * d + j, 1, 1)
            for m in range(j):
                entry = fnma(_strip(scaled, m, 0), _strip(work, j * d + m, 0), entry)
            multiplier = entry * _strip(work, j * (d + 1), 0)
            store(scaled, j, 0, entry)
            store(work, i * d + j, 0, multiplier)
            pivot = fnma(entry, multiplier, pivot)
        pivot = maximum(spread(table, k, d * d + i, 1, 1), pivot)
        store(tile.wz, i, 0, pivot)
        store(work, i * (d + 1), 0, 1.0 / pivot)


@helper
def _count_indefinite(tile: Tile, table: Array, t: int) -> Grid:
    """The table's last row is a Sigma of almost 0, with no least pivots."""
    d, faults = len(tile.x), zeros(tile.x, 1, STRIP)
    _factor(tile, table, len(table) - 1, t, d, 1 + ERROR_TOLERANCE)
    for j in range(d):
        faults += where(_strip(tile.wz, j, 0) > 0.0, 0.0, 1.0)
    return faults


@helper
def _spread_to_diagonal(errors: Array, d: int, t: int) -> None:
    for i in range(d - 1, 0, -1):
        store(errors, i * (d + 1), t, _strip(errors, i, t))
        for j in range(i):
            store(errors, i * d + j, t, zeros(errors, 1, STRIP))


def _variance_scratch(recipe: Recipe) -> Scratch:
    return dict.fromkeys(("by_row", "z"), recipe.panel(recipe.n_features))


def _matrix_scratch(recipe: Recipe) -> Scratch:
    d = recipe.n_features
    vectors, matrices = recipe.panel(d), recipe.panel(d * d + d)
    return {"z": vectors, "wz": vectors, "by_row": matrices, "work": matrices}


@stage(scratch=_variance_scratch)
def load_variances(precision: Precision, element: str, has_missing: bool) -> Any:
    """Load and check errors of shape (n, d)."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        transpose_into(tile.by_row, job.input.side, span, element)
        for t in range(0, span.padded, STRIP * lanes(tile.x)):
            _mark_invalid(tile.x, t, _prepare_variances(tile, t, 1, has_missing))

    return run


@stage(scratch=_matrix_scratch)
def variances_to_matrices(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        for t in range(0, span.padded, STRIP * lanes(tile.x)):
            _spread_to_diagonal(tile.by_row, len(tile.x), t)

    return run


@stage(scratch=_matrix_scratch)
def load_matrices(precision: Precision, element: str, has_missing: bool) -> Any:
    """Load and check errors of shape (n, d, d)."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        transpose_into(tile.by_row, job.input.side, span, element)
        for t in range(0, span.padded, STRIP * lanes(tile.x)):
            faults = _prepare_variances(tile, t, len(tile.x) + 1, has_missing)
            faults += _prepare_covariances(tile, t)
            _mark_invalid(tile.x, t, faults + _count_indefinite(tile, job.model.table, t))

    return run


@helper
def _solve_lower(job: Job, tile: Tile, k: int, t: int, d: int) -> None:
    """Factor T, and leave y = inv(L) (x - mean) in ``z``."""
    _factor(tile, job.model.table, k, t, d, 1.0)
    for i in range(d):
        y = _strip(tile.x, i, t) - spread(job.model.means, k, i, 1, 1)
        for j in range(i):
            y = fnma(_strip(tile.work, i * d + j, 0), _strip(tile.z, j, 0), y)
        store(tile.z, i, 0, y)


@helper
def _solve(job: Job, tile: Tile, k: int, t: int, d: int) -> None:
    """Factor T, and leave g = inv(T) (x - mean) in ``z``."""
    _solve_lower(job, tile, k, t, d)
    for j in range(d - 1, -1, -1):
        g = _strip(tile.z, j, 0) * _strip(tile.work, j * (d + 1), 0)
        for m in range(j + 1, d):
            g = fnma(_strip(tile.work, m * d + j, 0), _strip(tile.z, m, 0), g)
        store(tile.z, j, 0, g)


@helper
def _invert(work: Array, d: int) -> None:
    """From the factor, write inv(T) on and above the diagonal, by Takahashi's recurrence."""
    for j in range(d - 1, -1, -1):
        diagonal = _strip(work, j * (d + 1), 0)
        for i in range(j + 1, d):
            entry = zeros(work, 1, STRIP)
            for m in range(j + 1, d):
                known = _strip(work, min(i, m) * d + max(i, m), 0)
                entry = fnma(_strip(work, m * d + j, 0), known, entry)
            store(work, j * d + i, 0, entry)
            diagonal = fnma(entry, _strip(work, i * d + j, 0), diagonal)
        store(work, j * (d + 1), 0, diagonal)


@stage()
def convolved_density(precision: Precision, width: int) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        d = width if width else len(tile.x)
        for t in range(0, span.padded, STRIP * lanes(tile.x)):
            for k in range(span.first, span.stop):
                _solve_lower(job, tile, k, t, d)
                deviance = zeros(tile.x, 1, STRIP)
                for j in range(d):
                    y = _strip(tile.z, j, 0)
                    deviance = fma(y * _strip(tile.work, j * (d + 1), 0), y, deviance)
                    deviance += _log_pivot(_strip(tile.wz, j, 0))
                store(tile.r, k, t, fma(deviance, -0.5, job.model.constants[k]))

    return run


def _precision_tallies(recipe: Recipe) -> Scratch:
    """The sum of r inv(T), which tells how much of each covariance the rows see."""
    return {"error_precisions": recipe.layout.shape(recipe.n_components, recipe.n_features)}


@stage(tallies=_precision_tallies)
def gradient_moments(precision: Precision, width: int) -> Any:
    """Sum g about the centres, and g g' - inv(T), from which the density finds the moments."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        z, centres, d = tile.z, job.model.centres, width if width else len(tile.x)
        for t in range(0, span.padded, STRIP * lanes(z)):
            for k in range(span.first, span.stop):
                share = _strip(tile.r, k, t)
                if not bits(share > 0.0):
                    continue
                _solve(job, tile, k, t, d)
                _invert(tile.work, d)
                for i in range(d):
                    g = _strip(z, i, 0) - spread(centres, k, i, 1, 1)
                    store(z, i, 0, g)
                    _add_to_lanes(tile.lane_first, k, i, share * g)
                    for j in range(i + 1):
                        inverse = _strip(tile.work, j * d + i, 0)
                        sums.tallies[0, span.tally + (k * d + i) * d + j] += total(share * inverse)
                        term = g * _strip(z, j, 0) - inverse
                        _add_to_lanes(tile.lane_second, k * centres.shape[1] + i, j, share * term)

    return run


@stage()
def emit_deconvolved(precision: Precision) -> Any:
    """Write each row's posterior mean, the sum over components of r (mean + Sigma g)."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        d, model = len(tile.x), job.model
        posterior = tile.by_row[d * d :]
        _clear(posterior, d, span.padded)
        for t in range(0, span.padded, STRIP * lanes(tile.x)):
            for k in range(span.first, span.stop):
                _solve(job, tile, k, t, d)
                for i in range(d):
                    own = zeros(tile.x, 1, STRIP)
                    for j in range(d):
                        covariance = spread(model.table, k, i * d + j, 1, 1)
                        own = fma(covariance, _strip(tile.z, j, 0), own)
                    own = (own + spread(model.means, k, i, 1, 1)) * _strip(tile.r, k, t)
                    store(posterior, i, t, _strip(posterior, i, t) + own)
        _emit(job, posterior, d, span)

    return run


@helper
def _along_axis(job: Job, tile: Tile, k: int, j: int, t: int) -> tuple[Grid, Grid, Grid]:
    """Where Sigma and S are both diagonal: one column's x - mean, Sigma and T."""
    variance = spread(job.model.table, k, j, 1, 1)
    centred = _strip(tile.x, j, t) - spread(job.model.means, k, j, 1, 1)
    return centred, variance, variance + _strip(tile.by_row, j, t)


@stage()
def convolved_axis_density(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        for k in range(span.first, span.stop):
            for t in range(0, span.padded, STRIP * lanes(tile.x)):
                deviance = zeros(tile.x, 1, STRIP)
                for j in range(len(tile.x)):
                    centred, _, observed = _along_axis(job, tile, k, j, t)
                    deviance = fma(centred / observed, centred, deviance) + _log_pivot(observed)
                store(tile.r, k, t, fma(deviance, -0.5, job.model.constants[k]))

    return run


@stage(tallies=_precision_tallies)
def deconvolved_axis_moments(precision: Precision) -> Any:
    """Sum the posterior means and variances of the rows."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        means, centres = job.model.means, job.model.centres
        for k in range(span.first, span.stop):
            for j in range(len(tile.x)):
                offset = spread(means, k, j, 1, 1) - spread(centres, k, j, 1, 1)
                first = second = inverses = zeros(tile.x, 1, STRIP)
                for t in range(0, span.padded, STRIP * lanes(tile.x)):
                    centred, variance, observed = _along_axis(job, tile, k, j, t)
                    gain, share = variance / observed, _strip(tile.r, k, t)
                    mean = fma(gain, centred, offset)
                    first, inverses = fma(share, mean, first), inverses + share / observed
                    second = fma(share, fma(mean, mean, variance * (1.0 - gain)), second)
                sums.tallies[0, span.tally + k * len(tile.x) + j] += total(inverses)
                _add_to_lanes(tile.lane_first, k, j, first)
                _add_to_lanes(tile.lane_second, k, j, second)

    return run


@stage()
def emit_deconvolved_axes(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        for j in range(len(tile.x)):
            for t in range(0, span.padded, STRIP * lanes(tile.x)):
                posterior = zeros(tile.x, 1, STRIP)
                for k in range(span.first, span.stop):
                    centred, variance, observed = _along_axis(job, tile, k, j, t)
                    own = fma(variance / observed, centred, spread(job.model.means, k, j, 1, 1))
                    posterior = fma(_strip(tile.r, k, t), own, posterior)
                store(tile.z, j, t, posterior)
        _emit(job, tile.z, len(tile.x), span)

    return run
