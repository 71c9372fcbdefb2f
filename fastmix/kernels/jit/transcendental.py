"""Vector exp and log, which Numba lacks without SVML. Both are good to a few units of rounding."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from .grid import Emit, Grid, llvm, shuffle
from .internals import cgutils


class _Format:
    """The bit layout of a vector of floats."""

    def __init__(self, vector: Any) -> None:
        self.real = vector.type
        self.double = isinstance(self.real.element, ir.DoubleType)
        self.mantissa, self.bias = (52, 1023) if self.double else (23, 127)
        self.whole = ir.VectorType(ir.IntType(64 if self.double else 32), self.real.count)

    def number(self, value: float) -> Any:
        return ir.Constant(self.real, [float(value)] * self.real.count)

    def integer(self, value: int) -> Any:
        return ir.Constant(self.whole, [value] * self.real.count)

    def polynomial(self, builder: Any, coefficients: Sequence[float], x: Any) -> Any:
        result = self.number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = llvm(builder, "fmuladd", result, x, self.number(coefficient))
        return result


@functools.cache
def _power_of_two(degree: int) -> list[float]:
    """Coefficients of 2**f on [-1/2, 1/2], exact at 0: Taylor's series, economised."""
    slope = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = slope.convert(kind=Chebyshev, domain=[-0.5, 0.5]).truncate(degree)
    return [1.0, *short.convert(kind=Polynomial).coef]


def _exp(builder: Any, x: Any) -> Any:
    form = _Format(x)
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    magic, log2e = form.number(1.5 * 2.0**form.mantissa), form.number(1 / math.log(2))
    shifted = llvm(builder, "fmuladd", x, log2e, magic)
    fraction = llvm(builder, "fmuladd", x, log2e, builder.fsub(magic, shifted))
    power = form.polynomial(builder, _power_of_two(10 if form.double else 5), fraction)
    exponent = builder.shl(builder.bitcast(shifted, form.whole), form.integer(form.mantissa))
    return builder.bitcast(builder.add(builder.bitcast(power, form.whole), exponent), form.real)


def _log(builder: Any, x: Any) -> Any:
    form = _Format(x)
    real, whole = (np.float64, np.int64) if form.double else (np.float32, np.int32)
    one, root_half, magic = (
        int(np.array(value, real).view(whole)) for value in (1, 0.5**0.5, 2.0**form.mantissa)
    )
    # Split x into 2**e * m, with m between sqrt(1/2) and sqrt(2).
    word = builder.add(builder.bitcast(x, form.whole), form.integer(one - root_half))
    biased = builder.or_(builder.lshr(word, form.integer(form.mantissa)), form.integer(magic))
    e = builder.fsub(builder.bitcast(biased, form.real), form.number(2**form.mantissa + form.bias))
    low = builder.and_(word, form.integer(2**form.mantissa - 1))
    m = builder.bitcast(builder.add(low, form.integer(root_half)), form.real)
    # log m = 2 atanh s.
    s = builder.fdiv(builder.fsub(m, form.number(1)), builder.fadd(m, form.number(1)))
    terms = [2 / (2 * k + 1) for k in range(10 if form.double else 5)]
    series = builder.fmul(s, form.polynomial(builder, terms, builder.fmul(s, s)))
    return llvm(builder, "fmuladd", e, form.number(math.log(2)), series)


def _on_joined(function: Emit, grid: Grid) -> Any:
    """Apply ``function`` to a row of vectors joined into one.

    LLVM then interleaves their long chains of dependent steps, in place of running each in turn.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, args[0])
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [shuffle(builder, a, both, b) for a, b in zip(parts[::2], parts[1::2])]
        result, n = function(builder, parts[0]), grid.lanes
        return grid.pack(builder, lambda _, c: shuffle(builder, result, range(c * n, c * n + n)))

    return grid(grid), emit


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """exp(x) where that is a normal number. Other lanes hold rubbish, for the caller to mask."""
    return _on_joined(_exp, x)


@intrinsic
def log(_: Any, x: Any) -> Any:
    """log(x) for positive normal numbers."""
    return _on_joined(_log, x)
