"""Moving grids to and from 2-D arrays. Under ``NUMBA_BOUNDSCHECK=1`` every access is checked.

`load` and `store` serve a tile's panels, whose pitch is a constant; `fetch`, `put` and their
relatives serve any C-contiguous table. A grid at (i, j) covers rows i, i + 1, ... and, in each,
consecutive vectors from element j.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from .grid import Emit, Grid, splat
from .internals import cgutils
from .target import PITCH_BYTES, TILE_BYTES, VECTOR_BYTES

_intp = types.intp


def _check(context: Any, builder: Any, view: Any, corners: Any) -> None:
    if context.enable_boundscheck:
        for corner in corners:
            for axis, (index, size) in enumerate(
                zip(corner, cgutils.unpack_tuple(builder, view.shape))
            ):
                with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
                    message = f"vector access is out of bounds on axis {axis}"
                    context.call_conv.return_user_exc(builder, IndexError, (message,))


def _pointers(context: Any, builder: Any, array: Any, args: Any, width: int, panel: bool) -> Emit:
    """(r, c) -> a pointer to the c-th run of ``width`` elements in row r, counted from (i, j)."""
    if array.ndim != 2 or array.layout != "C":
        raise TypeError(f"expected a C-contiguous table, got {array}")
    view, (i, j) = context.make_array(array)(context, builder, args[0]), args[1:3]
    constant = i.type(8 * PITCH_BYTES // array.dtype.bitwidth)
    pitch = constant if panel else builder.extract_value(view.shape, 1)
    corner = builder.gep(view.data, [builder.add(builder.mul(i, pitch), j)], inbounds=True)
    run = ir.VectorType(context.get_data_type(array.dtype), width)

    def pointer(r: int, c: int) -> Any:
        if context.enable_boundscheck:
            row, ends = builder.add(i, i.type(r)), (c * width, c * width + width - 1)
            _check(context, builder, view, [(row, builder.add(j, j.type(end))) for end in ends])
        offset = builder.add(builder.mul(pitch, i.type(r)), i.type(c * width))
        return builder.bitcast(builder.gep(corner, [offset], inbounds=True), run.as_pointer())

    return pointer


def _reader(panel: bool = False, broadcast: bool = False) -> Any:
    def read(_: Any, array: Any, i: Any, j: Any, rows: Any, columns: Any) -> Any:
        grid = Grid(array.dtype, rows.literal_value, columns.literal_value)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            at = _pointers(context, builder, array, args, 1 if broadcast else grid.lanes, panel)

            def cell(r: int, c: int) -> Any:
                value = builder.load(at(r, c), align=array.dtype.bitwidth // 8)
                if broadcast:
                    return splat(
                        builder, builder.extract_element(value, args[1].type(0)), grid.lanes
                    )
                return value

            return grid.pack(builder, cell)

        return grid(array, _intp, _intp, rows, columns), emit

    return intrinsic(prefer_literal=True)(read)


def _writer(
    panel: bool = False, add: bool = False, keep: Callable[[int, int], bool] = lambda r, c: True
) -> Any:
    def write(_: Any, array: Any, i: Any, j: Any, grid: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            at = _pointers(context, builder, array, args, grid.lanes, panel)
            cell, align = grid.unpack(builder, args[3]), array.dtype.bitwidth // 8
            for r, c in grid.cells:
                if keep(r, c):
                    pointer, value = at(r, c), cell(r, c)
                    if add:
                        old = builder.load(pointer, align=align)
                        value = builder.fadd(old, builder.fpext(value, old.type))
                    builder.store(value, pointer, align=align)

        return types.none(array, _intp, _intp, grid), emit

    return intrinsic(write)


#: ``load(panel, i, j, rows, columns)`` and ``store(panel, i, j, grid)``.
load, store = _reader(panel=True), _writer(panel=True)
#: The same for tables.
fetch, put = _reader(), _writer()
#: Like `fetch`, but each vector is one element of the table, repeated in all lanes.
spread = _reader(broadcast=True)
#: Puts the lower triangle alone, so that LLVM drops all work on the rest of the grid.
put_lower = _writer(keep=lambda r, c: c <= r)
#: Adds a grid of either precision to a float64 table.
add_to = _writer(add=True)


@intrinsic(prefer_literal=True)
def gather(_: Any, like: Any, rows: Any, i: Any, last: Any, j: Any, element: Any) -> Any:
    """A vector, of the dtype of ``like``, from ``rows[i:, j]``, repeating row ``last`` at the end.

    ``rows`` views the first byte of each element of an array of any layout, and ``element`` names
    that array's dtype. A ``last`` of None promises that the vector ends within the array.
    """
    grid, source = Grid(like.dtype, 1, 1), from_dtype(np.dtype(element.literal_value))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(rows)(context, builder, args[1])
        down, across = cgutils.unpack_tuple(builder, view.strides)
        column = builder.gep(view.data, [builder.mul(args[4], across)])
        vector = ir.Constant(grid.vector, None)
        for lane in range(grid.lanes):
            row = builder.add(args[2], args[2].type(lane))
            if last != types.none:
                row = builder.select(builder.icmp_signed("<", row, args[3]), row, args[3])
            _check(context, builder, view, [(row, args[4])])
            byte = builder.gep(column, [builder.mul(row, down)])
            pointer = builder.bitcast(byte, context.get_data_type(source).as_pointer())
            value = context.cast(builder, builder.load(pointer, align=1), source, like.dtype)
            vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
        return cgutils.pack_array(builder, [vector])

    return grid(like, rows, _intp, last, _intp, element), emit


@intrinsic(prefer_literal=True)
def element_at(_: Any, rows: Any, i: Any, j: Any, element: Any) -> Any:
    """``rows[i, j]`` in its own dtype, with ``rows`` and ``element`` as for `gather`."""
    source = from_dtype(np.dtype(element.literal_value))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(rows)(context, builder, args[0])
        _check(context, builder, view, [args[1:3]])
        pointer = context.get_data_type(source).as_pointer()
        return builder.load(builder.bitcast(_byte(builder, view, *args[1:3]), pointer), align=1)

    return source(rows, _intp, _intp, element), emit


def _byte(builder: Any, view: Any, i: Any, j: Any) -> Any:
    down, across = cgutils.unpack_tuple(builder, view.strides)
    return builder.gep(view.data, [builder.add(builder.mul(i, down), builder.mul(j, across))])


@intrinsic
def prefetch(_: Any, rows: Any, i: Any, j: Any) -> Any:
    """Start to bring ``rows[i, j]`` into cache. It is only a hint, so it may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view = context.make_array(rows)(context, builder, args[0])
        kind = ir.FunctionType(ir.VoidType(), [view.data.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(hint, [_byte(builder, view, *args[1:3]), read, keep, data])

    return types.none(rows, _intp, _intp), emit


def _elements_in(size: int) -> Any:
    def count(_: Any, array: Any) -> Any:
        value = 8 * size // array.dtype.bitwidth
        return _intp(array), lambda context, *_: context.get_constant(_intp, value)

    return intrinsic(count)


#: How many elements of an array's dtype fill a vector, and a tile.
lanes, tile_rows = _elements_in(VECTOR_BYTES), _elements_in(TILE_BYTES)
