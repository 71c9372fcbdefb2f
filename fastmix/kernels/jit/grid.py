"""`Grid`: a small matrix of SIMD vectors that lives in registers, and its arithmetic.

Grids broadcast like NumPy arrays, against each other and against scalars, so a block of sixteen
multiply-adds is one line of a kernel. Shapes are fixed at compile time.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .internals import cgutils
from .target import VECTOR_BYTES

Emit = Callable[..., Any]


class Grid(types.Type):
    """``rows`` x ``columns`` vectors of ``dtype``, or the masks that comparing them gives."""

    def __init__(self, dtype: types.Float, rows: int, columns: int, mask: bool = False) -> None:
        self.dtype, self.rows, self.columns, self.mask = dtype, rows, columns, mask
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"{'Mask' if mask else 'Grid'}({dtype}, {rows}, {columns})")

    @property
    def vector(self) -> ir.VectorType:
        real = ir.DoubleType() if self.dtype.bitwidth == 64 else ir.FloatType()
        return ir.VectorType(ir.IntType(1) if self.mask else real, self.lanes)

    @property
    def cells(self) -> list[tuple[int, int]]:
        return [(r, c) for r in range(self.rows) for c in range(self.columns)]

    def pack(self, builder: Any, cell: Emit) -> Any:
        """The grid whose vector at (r, c) is ``cell(r, c)``."""
        return cgutils.pack_array(builder, [cell(r, c) for r, c in self.cells])

    def unpack(self, builder: Any, value: Any) -> Emit:
        """The reverse of `pack`, broadcasting along axes of length 1."""
        vectors = cgutils.unpack_tuple(builder, value, self.rows * self.columns)
        return lambda r, c: vectors[r % self.rows * self.columns + c % self.columns]


@register_model(Grid)
class _GridModel(models.PrimitiveModel):
    def __init__(self, manager: Any, grid: Grid) -> None:
        super().__init__(manager, grid, ir.ArrayType(grid.vector, grid.rows * grid.columns))


def shuffle(builder: Any, vector: Any, lanes: Any, other: Any = None) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, other or vector, order)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, 1), None)
    return shuffle(builder, builder.insert_element(empty, scalar, cgutils.int32_t(0)), [0] * lanes)


def llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """Call an elementwise LLVM intrinsic."""
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def elementwise(emit: Emit, *operands: Any, mask: bool = False) -> Any:
    """The signature and code of ``emit(builder, *vectors)`` over broadcast operands."""
    grids = [operand for operand in operands if isinstance(operand, Grid)]
    rows, columns = max(g.rows for g in grids), max(g.columns for g in grids)
    if any(g.rows not in (1, rows) or g.columns not in (1, columns) for g in grids):
        raise TypeError(f"{grids} do not broadcast")
    result = Grid(grids[0].dtype, rows, columns, mask)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def cells(kind: Any, value: Any) -> Emit:
            if isinstance(kind, Grid):
                return kind.unpack(builder, value)
            vector = splat(builder, context.cast(builder, value, kind, result.dtype), result.lanes)
            return lambda r, c: vector

        inputs = [cells(kind, value) for kind, value in zip(signature.args, args)]
        return result.pack(builder, lambda r, c: emit(builder, *(cell(r, c) for cell in inputs)))

    return result(*operands), generate


def _define(symbol: Any, emit: Emit, mask: bool = False) -> None:
    @type_callable(symbol)
    def infer(_: Any) -> Any:
        def typer(a, b):  # type: ignore[no-untyped-def]  # Numba matches this signature to calls
            if isinstance(a, Grid) or isinstance(b, Grid):
                return elementwise(emit, a, b, mask=mask)[0].return_type
            return None

        return typer

    @lower_builtin(symbol, Grid, Grid)
    @lower_builtin(symbol, Grid, types.Number)
    @lower_builtin(symbol, types.Number, Grid)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return elementwise(emit, *signature.args, mask=mask)[1](context, builder, signature, args)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), mask=True)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), mask=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), mask=True)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    return elementwise(lambda builder, *abc: llvm(builder, "fmuladd", *abc), a, b, c)


@intrinsic
def fnma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """c - a * b, likewise."""

    def emit(builder: Any, x: Any, y: Any, z: Any) -> Any:
        return llvm(builder, "fmuladd", builder.fneg(x), y, z)

    return elementwise(emit, a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return elementwise(lambda builder, x: llvm(builder, "sqrt", x), a)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return elementwise(ir.IRBuilder.select, mask, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of the two, and ``b`` where either is NaN."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), x, y)

    return elementwise(emit, a, b)


@intrinsic(prefer_literal=True)
def zeros(_: Any, like: Any, rows: Any, columns: Any) -> Any:
    """A grid of zeros with the dtype of the array ``like``."""
    grid = Grid(like.dtype, rows.literal_value, columns.literal_value)
    return grid(like, rows, columns), lambda context, *_: context.get_constant_null(grid)


@intrinsic
def transposed(_: Any, a: Any) -> Any:
    """Swap the grid's rows and columns, leaving each vector whole. It costs no instruction."""
    grid = Grid(a.dtype, a.columns, a.rows)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cell = a.unpack(builder, args[0])
        return grid.pack(builder, lambda r, c: cell(c, r))

    return grid(a), emit


@intrinsic
def lanes_transposed(_: Any, a: Any) -> Any:
    """Transpose a square of elements: a column of as many vectors as each has lanes."""
    if (a.rows, a.columns) != (a.lanes, 1):
        raise TypeError(f"{a} is not square")
    half = a.lanes // 2
    zips = [
        [lane + side for lane in range(start, start + half) for side in (0, a.lanes)]
        for start in (0, half)
    ]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, args[0])
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:])
            rows = [shuffle(builder, top, order, low) for top, low in pairs for order in zips]
        return cgutils.pack_array(builder, rows)

    return a(a), emit


@intrinsic
def lower_times(_: Any, matrix: Any, a: Any) -> Any:
    """``tril(matrix) @ a``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = matrix.unpack(builder, args[0]), a.unpack(builder, args[1])

        def dot(r: int, c: int) -> Any:
            result = builder.fmul(left(r, 0), right(0, c))
            for j in range(1, r + 1):
                result = llvm(builder, "fmuladd", left(r, j), right(j, c), result)
            return result

        return a.pack(builder, dot)

    return a(matrix, a), emit


@intrinsic
def add_squares(_: Any, row: Any, a: Any) -> Any:
    """``row + (a * a).sum(axis=0)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, cell = row.unpack(builder, args[0]), a.unpack(builder, args[1])

        def column(_: int, c: int) -> Any:
            result = start(0, c)
            for r in range(a.rows):
                result = llvm(builder, "fmuladd", cell(r, c), cell(r, c), result)
            return result

        return row.pack(builder, column)

    return row(row, a), emit


def _sum_vectors(builder: Any, grid: Any) -> Any:
    return functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, grid))


@intrinsic
def fold(_: Any, a: Any) -> Any:
    """The sum of a grid's vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_sum_vectors(builder, args[0])])

    return Grid(a.dtype, 1, 1)(a), emit


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of every lane of every vector, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _sum_vectors(builder, args[0])
        while (half := vector.type.count // 2) > 0:
            low, high = range(half), range(half, 2 * half)
            vector = builder.fadd(shuffle(builder, vector, low), shuffle(builder, vector, high))
        scalar = builder.extract_element(vector, cgutils.int32_t(0))
        return context.cast(builder, scalar, a.dtype, types.float64)

    return types.float64(a), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, whose lowest bit is the first lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        result = word(0)
        for c, vector in enumerate(cgutils.unpack_tuple(builder, args[0])):
            part = builder.zext(builder.bitcast(vector, ir.IntType(mask.lanes)), word)
            result = builder.or_(result, builder.shl(part, word(c * mask.lanes)))
        return result

    return types.int64(mask), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda c, builder, s, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit
