"""Vector widths and block sizes for the processor that Numba compiles for."""

import os
import platform

from numba.core import codegen, config

# Bytes in a vector register, and the number of such registers.
_GEOMETRIES = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "generic": (16, 16)}


def _detect() -> str:
    features = config.CPU_FEATURES
    enabled = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in enabled:
        return "avx512"
    if "+avx" in enabled or "+avx2" in enabled:
        return "avx2"
    return "neon" if platform.machine().lower() in ("aarch64", "arm64") else "generic"


# LLVM runs any geometry on any processor, so the override lets one machine test them all.
GEOMETRY = os.environ.get("FASTMIX_GEOMETRY") or _detect()
VECTOR_BYTES, REGISTERS = _GEOMETRIES[GEOMETRY]

#: Matrix products hold BLOCK x ACROSS vectors of sums, which is half of the registers.
BLOCK = 4
ACROSS = REGISTERS // (2 * BLOCK)
#: Elementwise stages work on this many vectors at once, to hide the latency of each.
STRIP = 4
#: The row-wise scatter holds TALL x 3 vectors of sums.
TALL = REGISTERS // 4

LINE_BYTES = 64
#: One column of a tile: 128 float64 rows or 256 float32 ones.
TILE_BYTES = 1024
#: The extra line keeps a tile's columns off the same cache sets.
PITCH_BYTES = TILE_BYTES + LINE_BYTES
