"""The processor's multiply-add peak, from a loop that depends on nothing in fastmix."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numba
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba.core import cgutils
from numba.extending import intrinsic

from .profiles import by_profile
from .timing import best_of

_FEATURES = get_host_cpu_features()
# Enough independent sums to hide an instruction's latency, and few enough to stay in registers.
_LANES, _CHAINS = (8, 24) if _FEATURES.get("avx512f") else (4 if _FEATURES.get("avx") else 2, 12)


@intrinsic
def _chains(_, steps):
    """``steps`` multiply-adds on each chain's vector. Returns their total, so that none is dead."""

    def generate(context, builder, signature, arguments):
        vector = ir.VectorType(ir.DoubleType(), _LANES)
        starts = [[float(k * _LANES + lane) for lane in range(_LANES)] for k in range(_CHAINS)]
        slots = [cgutils.alloca_once_value(builder, vector(start)) for start in starts]
        factor = vector([0.4] * _LANES)
        with cgutils.for_range(builder, arguments[0]):
            for slot in slots:
                product = builder.fmul(builder.load(slot), factor, flags=["contract"])
                builder.store(builder.fadd(product, factor, flags=["contract"]), slot)
        total = functools.reduce(builder.fadd, map(builder.load, slots))
        lanes = [builder.extract_element(total, cgutils.int32_t(i)) for i in range(_LANES)]
        return functools.reduce(builder.fadd, lanes)

    return numba.float64(steps), generate


@numba.njit(nogil=True)
def _multiply_add(steps):
    return _chains(steps)


@functools.cache
def multiply_add_peak():
    """float64 multiply-adds per second, on all of Numba's threads."""
    n_threads, steps = numba.config.NUMBA_NUM_THREADS, by_profile(tiny=1000, quick=10_000_000)
    with ThreadPoolExecutor(n_threads) as pool:
        seconds = best_of(lambda: list(pool.map(_multiply_add, [steps] * n_threads)), repeats=7)
    return n_threads * steps * _LANES * _CHAINS / seconds
