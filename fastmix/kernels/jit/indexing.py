"""Reading a named tuple of arrays whole, or at one place along its arrays' first axis."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from .internals import cgutils


@intrinsic
def loaded(_: Any, ref: Any) -> Any:
    """The named tuple to which a `Ref` points."""
    return ref.target(ref), lambda context, builder, signature, args: builder.load(args[0])


def _subarray(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    whole = context.make_array(kind)(context, builder, array)
    length, *shape = cgutils.unpack_tuple(builder, whole.shape)
    step, *strides = cgutils.unpack_tuple(builder, whole.strides)
    index = builder.select(builder.icmp_signed(">", length, length.type(1)), index, index.type(0))
    data = cgutils.pointer_add(builder, whole.data, builder.mul(index, step))
    part = context.make_array(kind.copy(ndim=kind.ndim - 1))(context, builder)
    context.populate_array(
        part, data=data, shape=shape, strides=strides, itemsize=whole.itemsize, meminfo=None
    )
    return part._getvalue()


@intrinsic
def at(_: Any, ref: Any, index: Any) -> Any:
    """The named tuple of ``array[index]`` for each array. A first axis of length 1 broadcasts."""
    kinds = list(ref.target)
    parts = [kind.copy(ndim=kind.ndim - 1) for kind in kinds]
    result = types.BaseTuple.from_types(parts, ref.target.instance_class)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = cgutils.unpack_tuple(builder, builder.load(args[0]), len(kinds))
        values = [_subarray(context, builder, *each, args[1]) for each in zip(kinds, arrays)]
        return context.make_tuple(builder, result, values)

    return result(ref, types.intp), emit
