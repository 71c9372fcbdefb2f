"""The processor's multiply-add peak, measured with the vectors that the kernels use."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from fastmix.kernels import thread_count
from fastmix.kernels.jit.grid import fma, total
from fastmix.kernels.jit.memory import fetch
from fastmix.kernels.jit.target import REGISTERS, VECTOR_BYTES

from .profiles import by_profile
from .timing import best_of

# Enough independent sums to hide an instruction's latency, and few enough to stay in registers.
_CHAINS = REGISTERS * 3 // 4


@numba.njit(nogil=True)
def _multiply_add(table, steps):
    sums, factor = fetch(table, 0, 0, _CHAINS, 1), fetch(table, 0, 0, 1, 1)
    for _ in range(steps):
        sums = fma(sums, factor, factor)
    return total(sums)


@functools.cache
def multiply_add_peak():
    """float64 multiply-adds per second, on all the threads that a fit uses."""
    table = np.random.default_rng(0).uniform(0.4, 0.6, (_CHAINS, VECTOR_BYTES // 8))
    n_threads, steps = thread_count(None), by_profile(tiny=1000, quick=10_000_000)
    with ThreadPoolExecutor(n_threads) as pool:
        work = [table] * n_threads, [steps] * n_threads
        seconds = best_of(lambda: list(pool.map(_multiply_add, *work)), repeats=7)
    return n_threads * steps * table.size / seconds
