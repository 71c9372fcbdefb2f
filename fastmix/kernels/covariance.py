"""The covariance update: ridge, eigenvalue floor and factorisation."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from .jit.indexing import at
from .jit.pointers import call_lapack, restored
from .jit.policy import helper
from .records import Array, array, f8, intp, record, task

PLAIN, FLOORED, SINGULAR = range(3)

_POTRF, _TRTRI, _POTRI, _SYEVD = range(4)
# LAPACK's upper triangle is the lower one of a C-ordered matrix.
_LOWER, _NON_UNIT, _VECTORS = ord("U"), ord("N"), ord("V")
# Up to this width a call to LAPACK, which takes a lock, costs more than the arithmetic.
_SMALL = 6


class Safeguards(NamedTuple):
    """What keeps a covariance from collapsing: (d,), or (P, d). Each is all positive or all 0."""

    ridge: Array  # added to the diagonal
    floor: Array  # the diagonal matrix that the covariance must exceed

    @classmethod
    def none(cls, d: int) -> "Safeguards":
        return cls(*[np.zeros(d)] * 2)

    @classmethod
    def floored(cls, floor: Array) -> "Safeguards":
        return cls(np.zeros_like(floor), floor)


class Covariances(NamedTuple):
    """M = K covariances, or M = 1 for a tied one, in a `Layout`."""

    matrices: Array  # (M, h, w)
    factors: Array  # (M, h, w): lower triangles L, with L'L the precision, or inverse sds
    log_dets: Array  # (M,), log det L
    status: Array  # (M,), PLAIN, FLOORED or SINGULAR


class Update(NamedTuple):
    """The inputs and outputs of the update kernel, with those of all P problems concatenated."""

    counts: Array  # (P * K,)
    scatter: Array  # (P * M, d, d)
    safeguards: Safeguards  # (P, d) or (1, d)
    has_prior: bool  # whether the scatter holds pseudo-rows that make it definite
    result: Covariances
    work: Array  # for each thread: eigenvalues, then LAPACK's integer and real work space
    lapack: Array  # addresses


UPDATE = record(
    Update,
    array(f8, 1, readonly=True),
    array(f8, 3, readonly=True),
    record(Safeguards, *[array(f8, 2, readonly=True)] * 2),
    types.boolean,
    record(Covariances, array(f8, 3), array(f8, 3), array(f8, 1), array(types.uint8, 1)),
    array(f8, 2),
    array(intp, 1),
)


@functools.cache
def _lapack() -> Array:
    names = "dpotrf", "dtrtri", "dpotri", "dsyevd"
    addresses = [get_cython_function_address("scipy.linalg.cython_lapack", name) for name in names]
    return np.array(addresses, np.intp)


def new_update(
    counts: Array, scatter: Array, safeguards: Safeguards, n_threads: int, has_prior: bool = False
) -> tuple[Update, Covariances]:
    """The work of `update_covariances` on C-contiguous sums, and the result that it will fill."""
    shape, (ridge, floor) = scatter.shape, safeguards
    result = Covariances(
        np.empty(shape), np.empty(shape), np.empty(shape[:-2]), np.empty(shape[:-2], np.uint8)
    )
    flat, d = result, shape[-1]
    if counts.ndim > 1:
        flat = Covariances(
            result.matrices.reshape(-1, d, d),
            result.factors.reshape(-1, d, d),
            result.log_dets.ravel(),
            result.status.ravel(),
        )
        counts, scatter = counts.ravel(), scatter.reshape(-1, d, d)
    guards = Safeguards(
        np.array(ridge, float, order="C", ndmin=2), np.array(floor, float, order="C", ndmin=2)
    )
    work = np.empty((n_threads, 2 * d * d + 40 * d + 8))
    return Update(counts, scatter, guards, has_prior, flat, work, _lapack()), result


@helper
def _small_cholesky(lower: Array) -> bool:
    for i in range(len(lower)):
        for j in range(i + 1):
            value = lower[i, j]
            for m in range(j):
                value -= lower[i, m] * lower[j, m]
            if j == i and not 0 < value < math.inf:
                return False
            lower[i, j] = value / lower[j, j] if j < i else math.sqrt(value)
    return True


@helper
def _small_inverse(lower: Array) -> None:
    """Invert a lower triangle in place, a row at a time."""
    for i in range(len(lower)):
        reciprocal = 1 / lower[i, i]
        for j in range(i):
            value = 0.0
            for m in range(j, i):
                value -= lower[i, m] * lower[m, j]
            lower[i, j] = value * reciprocal
        lower[i, i] = reciprocal


@helper
def _cholesky(update: Update, matrix: Array, floor: Array, sign: float, out: Array) -> bool:
    """Factor ``matrix + sign * diag(floor)`` into ``out``; False if it is not definite."""
    d = len(matrix)
    for i in range(d):
        for j in range(d):
            out[i, j] = matrix[i, j] if j <= i else 0.0
        out[i, i] += sign * floor[i]
    if d <= _SMALL:
        return _small_cholesky(out)
    info = call_lapack(update.lapack[_POTRF], _LOWER, d, out, d)
    return info == 0 and math.isfinite(out[d - 1, d - 1])


@helper
def _raise_to_floor(
    update: Update, matrix: Array, floor: Array, vectors: Array, work: Array
) -> bool:
    """Raise the eigenvalues of S, in the floor's units, to 1, given the factor of S + floor.

    The eigenvalues of the inverse of S + I lie in (0, 1], so the few that matter are found to full
    precision however wide S is in other directions.
    """
    d = len(matrix)
    call_lapack(update.lapack[_POTRI], _LOWER, d, vectors, d)
    for i in range(d):
        for j in range(i + 1):
            vectors[i, j] *= math.sqrt(floor[i]) * math.sqrt(floor[j])
    values, whole, real = work[:d], work[d : 6 * d + 3], work[6 * d + 3 :]
    eigh = update.lapack[_SYEVD]
    if call_lapack(
        eigh, _VECTORS, _LOWER, d, vectors, d, values, real, len(real), whole, len(whole)
    ):
        return False
    for v in range(d):
        if values[v] > 0.5:
            for i in range(d):
                vectors[v, i] *= math.sqrt((2 - 1 / values[v]) * floor[i])
            for i in range(d):
                for j in range(d):
                    matrix[i, j] += vectors[v, i] * vectors[v, j]
    return True


@helper
def _factor_inverse(update: Update, matrix: Array, floor: Array, factor: Array) -> bool:
    if not _cholesky(update, matrix, floor, 0.0, factor):
        return False
    if len(factor) <= _SMALL:
        _small_inverse(factor)
    else:
        call_lapack(update.lapack[_TRTRI], _LOWER, _NON_UNIT, len(factor), factor, len(factor))
    return True


@helper
def _is_well_above(floor: Array, factor: Array) -> bool:
    """Whether the eigenvalues of floor / S are so small that even their sum is below 1."""
    trace = 0.0
    for i in range(len(factor)):
        for j in range(i + 1):
            trace += floor[j] * factor[i, j] * factor[i, j]
    return trace < 1


@helper
def _floor_and_factor(
    update: Update, matrix: Array, floor: Array, factor: Array, work: Array
) -> int:
    """Two cheap tests spare nearly every covariance its eigendecomposition."""
    is_definite = _factor_inverse(update, matrix, floor, factor)
    if floor[0] == 0 or (is_definite and _is_well_above(floor, factor)):
        return PLAIN if is_definite else SINGULAR
    status = PLAIN
    if not (is_definite and _cholesky(update, matrix, floor, -1.0, factor)):
        status = FLOORED
        if not (
            _cholesky(update, matrix, floor, 1.0, factor)
            and _raise_to_floor(update, matrix, floor, factor, work)
        ):
            return SINGULAR
    return status if _factor_inverse(update, matrix, floor, factor) else SINGULAR


@helper
def _estimate(update: Update, guards: Safeguards, m: int, slack: float) -> None:
    """C / N + ridge, with the diagonal raised in proportion to ``slack``."""
    counts, scatter, matrix = update.counts, update.scatter, update.result.matrices[m]
    sharing, count = len(counts) // len(scatter), 0.0
    for k in range(m * sharing, (m + 1) * sharing):
        count += counts[k]
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] = scatter[m, i, j] / count
        variance = max(matrix[i, i], 0.0)
        # The floor's term covers a variance near 0, which a distant cluster's rounding can swamp.
        variance += slack * (variance + 1e10 * guards.floor[i])
        matrix[i, i] = variance + guards.ridge[i]


@task
def update_covariances() -> Any:
    def run(address: int, thread: int, n_threads: int) -> None:
        update = restored(address, UPDATE)
        result, n_matrices, work = update.result, len(update.scatter), update.work[thread]
        n_problems = max(len(update.safeguards.ridge), len(update.safeguards.floor))
        for m in range(n_matrices * thread // n_threads, n_matrices * (thread + 1) // n_threads):
            guards = at(update.safeguards, m * n_problems // n_matrices)
            guarded = update.has_prior or guards.ridge[0] > 0 or guards.floor[0] > 0
            matrix, factor, slack = result.matrices[m], result.factors[m], 0.0
            while True:
                _estimate(update, guards, m, slack)
                status = _floor_and_factor(update, matrix, guards.floor, factor, work)
                # A safeguard makes the matrix definite, so only rounding can have failed it.
                if status != SINGULAR or not guarded or slack > 1e-5:
                    break
                slack = max(10 * slack, 1e-14)
            result.status[m], result.log_dets[m] = status, 0.0
            for i in range(len(factor)):
                result.log_dets[m] += math.log(factor[i, i])

    return run
