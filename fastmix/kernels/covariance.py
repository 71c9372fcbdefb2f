"""The covariance update: penalty, ridge, eigenvalue floor and factorisation."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from .jit.pointers import call_lapack, restored
from .jit.policy import helper
from .records import Array, array, f8, intp, record, task

PLAIN, FLOORED, SINGULAR = range(3)

_POTRF, _TRTRI, _POTRI, _SYEVD = range(4)
# LAPACK's upper triangle is the lower one of a C-ordered matrix.
_LOWER, _NON_UNIT, _VECTORS = ord("U"), ord("N"), ord("V")


class Safeguards(NamedTuple):
    """What keeps a covariance from collapsing. Each is all positive or all 0."""

    penalty: Array  # (d,)
    ridge: Array  # (d,)
    floor: Array  # (d,)

    @classmethod
    def none(cls, d: int) -> "Safeguards":
        return cls(*[np.zeros(d)] * 3)


class Covariances(NamedTuple):
    """M = K covariances, or M = 1 for a tied one."""

    matrices: Array  # (M, d, d)
    factors: Array  # (M, d, d) lower triangles L, with L'L the precision
    log_dets: Array  # (M,), log det L
    status: Array  # (M,), PLAIN, FLOORED or SINGULAR


class Update(NamedTuple):
    counts: Array  # (K,)
    scatter: Array  # (M, d, d)
    safeguards: Safeguards
    result: Covariances
    work: Array  # for each thread: eigenvalues, then LAPACK's integer and real work space
    lapack: Array  # addresses


UPDATE = record(
    Update,
    array(f8, 1, readonly=True),
    array(f8, 3, readonly=True),
    record(Safeguards, *[array(f8, 1, readonly=True)] * 3),
    record(Covariances, array(f8, 3), array(f8, 3), array(f8, 1), array(types.uint8, 1)),
    array(f8, 2),
    array(intp, 1),
)


@functools.cache
def _lapack() -> Array:
    names = "dpotrf", "dtrtri", "dpotri", "dsyevd"
    addresses = [get_cython_function_address("scipy.linalg.cython_lapack", name) for name in names]
    return np.array(addresses, np.intp)


def new_update(counts: Array, scatter: Array, safeguards: Safeguards, n_threads: int) -> Update:
    """The work of `update_covariances`, with room for its result."""
    m, d = scatter.shape[0], scatter.shape[2]
    result = Covariances(
        np.empty(scatter.shape), np.empty(scatter.shape), np.empty(m), np.empty(m, np.uint8)
    )
    work = np.empty((n_threads, 2 * d * d + 40 * d + 8))
    return Update(counts, scatter, safeguards, result, work, _lapack())


@helper
def _cholesky(update: Update, matrix: Array, floors: float, out: Array) -> bool:
    """Factor ``matrix + floors * diag(floor)`` into ``out``; False if it is not definite."""
    d, floor = len(matrix), update.safeguards.floor
    for i in range(d):
        for j in range(d):
            out[i, j] = matrix[i, j] if j <= i else 0.0
        out[i, i] += floors * floor[i]
    info = call_lapack(update.lapack[_POTRF], _LOWER, d, out, d)
    return info == 0 and math.isfinite(out[d - 1, d - 1])


@helper
def _raise_to_floor(update: Update, matrix: Array, vectors: Array, work: Array) -> bool:
    """Raise the eigenvalues of S, in the floor's units, to 1, given the factor of S + floor.

    The eigenvalues of the inverse of S + I lie in (0, 1], so the few that matter are found to full
    precision however wide S is in other directions.
    """
    d, floor = len(matrix), update.safeguards.floor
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
def _factor_inverse(update: Update, matrix: Array, factor: Array) -> bool:
    if not _cholesky(update, matrix, 0.0, factor):
        return False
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
def _floor_and_factor(update: Update, matrix: Array, factor: Array, work: Array) -> int:
    """Two cheap tests spare nearly every covariance its eigendecomposition."""
    floor, is_definite = update.safeguards.floor, _factor_inverse(update, matrix, factor)
    if floor[0] == 0 or (is_definite and _is_well_above(floor, factor)):
        return PLAIN if is_definite else SINGULAR
    status = PLAIN
    if not (is_definite and _cholesky(update, matrix, -1.0, factor)):
        status = FLOORED
        if not (
            _cholesky(update, matrix, 1.0, factor) and _raise_to_floor(update, matrix, factor, work)
        ):
            return SINGULAR
    return status if _factor_inverse(update, matrix, factor) else SINGULAR


@helper
def _estimate(update: Update, m: int, slack: float) -> None:
    """(C + penalty) / N + ridge, with the diagonal raised in proportion to ``slack``."""
    counts, scatter, matrix = update.counts, update.scatter, update.result.matrices[m]
    sharing, count = len(counts) // len(scatter), 0.0
    for k in range(m, m + sharing):
        count += counts[k]
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] = scatter[m, i, j] / count
        variance = max(matrix[i, i], 0.0) + sharing * update.safeguards.penalty[i] / count
        # Rounding from a distant cluster can exceed a variance near 0, but not so many floors.
        variance += slack * (variance + 1e10 * update.safeguards.floor[i])
        matrix[i, i] = variance + update.safeguards.ridge[i]


@task
def update_covariances() -> Any:
    def run(work: int, thread: int, n_threads: int) -> None:
        update = restored(work, UPDATE)
        result, guards = update.result, update.safeguards
        guarded = guards.penalty[0] > 0 or guards.ridge[0] > 0 or guards.floor[0] > 0
        for m in range(thread, len(result.status), n_threads):
            factor, slack = result.factors[m], 0.0
            while True:
                _estimate(update, m, slack)
                status = _floor_and_factor(update, result.matrices[m], factor, update.work[thread])
                # A safeguard makes the matrix definite, so only rounding can have failed it.
                if status != SINGULAR or not guarded or slack > 1e-5:
                    break
                slack = max(10 * slack, 1e-14)
            result.status[m], result.log_dets[m] = status, 0.0
            for i in range(len(factor)):
                result.log_dets[m] += math.log(factor[i, i])

    return run
