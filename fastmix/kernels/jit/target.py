"""Vector widths and block sizes for the processor that Numba compiles for."""

import os

from llvmlite import binding as llvm
from numba import config

# Bytes in a vector register, and the number of such registers.
_GEOMETRIES = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "generic": (16, 16)}
_ADDITION = """
define <8 x double> @twice(<8 x double> %x) {
  %sum = fadd <8 x double> %x, %x
  ret <8 x double> %sum
}"""


def _host_features() -> str:
    features = llvm.get_host_cpu_features()
    if not config.ENABLE_AVX:
        features.update({name: False for name in features if name.startswith("avx")})
    return features.flatten()


def _detect() -> str:
    """The geometry, from the registers in which LLVM adds two wide vectors."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = PROCESSOR
    if config.CPU_NAME and config.CPU_FEATURES is None:
        features = ""  # the name alone decides
    machine = llvm.Target.from_triple(triple).create_target_machine(name, features)
    assembly = machine.emit_assembly(llvm.parse_assembly(_ADDITION))
    registers = {"avx512": "zmm", "avx2": "ymm", "neon": ".2d"}
    return next((name for name in registers if registers[name] in assembly), "generic")


#: The triple, the name and the features of the processor that Numba compiles for.
PROCESSOR = (
    llvm.get_process_triple(),
    llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
    _host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)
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
