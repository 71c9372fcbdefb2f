"""References to named tuples, and calls by address."""

import zlib
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from .internals import AttributeTemplate, cgutils


class Ref(types.Type):
    """A pointer to a named tuple, whose fields read like the tuple's own.

    Numba passes a tuple of arrays word by word, which would cost as much as a small stage.
    """

    def __init__(self, target: types.BaseNamedTuple) -> None:
        self.target = target
        super().__init__(f"Ref({target})")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        """A short name for symbols, the same in every process."""
        return self.target.instance_class.__name__, (zlib.crc32(self.name.encode()),)

    def field(self, name: str) -> tuple[int, types.Type]:
        index = self.target.fields.index(name)
        held = self.target[index]
        return index, Ref(held) if isinstance(held, types.BaseNamedTuple) else held


@register_model(Ref)
class _RefModel(models.PrimitiveModel):
    def __init__(self, manager: Any, ref: Ref) -> None:
        super().__init__(manager, ref, manager.lookup(ref.target).get_value_type().as_pointer())


@infer_getattr
class _RefFields(AttributeTemplate):
    key = Ref

    def generic_resolve(self, ref: Ref, name: str) -> types.Type | None:
        return ref.field(name)[1] if name in ref.target.fields else None


@lower_getattr_generic(Ref)
def _read_field(context: Any, builder: Any, ref: Ref, pointer: Any, name: str) -> Any:
    index, held = ref.field(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, index)
    return field if isinstance(held, Ref) else builder.load(field)


@intrinsic
def reference(_: Any, value: Any) -> Any:
    """A `Ref` to a copy of a named tuple, valid until the caller returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(builder, args[0])

    return Ref(value)(value), emit


@intrinsic
def erased(_: Any, ref: Any) -> Any:
    """A `Ref` as an integer, for a driver that serves any kind of work."""
    return types.intp(ref), lambda c, builder, s, args: builder.ptrtoint(args[0], cgutils.intp_t)


@intrinsic
def restored(_: Any, address: Any, target: Any) -> Any:
    """Undo `erased`, given the named tuple's type."""
    ref = Ref(target.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(ref))

    return ref(address, target), emit


@intrinsic
def call(_: Any, address: Any, *arguments: Any) -> Any:
    """Call an `addressed` kernel. The argument types must be those that it was compiled for."""
    kinds = [types.unliteral(kind) for kind in arguments]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention = context.call_conv
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        values = cgutils.unpack_tuple(builder, args[1])
        callee = builder.inttoptr(args[0], pointer)
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.none(types.intp, types.StarArgTuple.from_types(kinds)), emit


@intrinsic
def call_lapack(_: Any, address: Any, *arguments: Any) -> Any:
    """Call a LAPACK routine on arrays and integers, and return its ``info``."""
    kinds = [types.unliteral(kind) for kind in arguments]
    int32 = ir.IntType(32)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else cgutils.alloca_once_value(builder, builder.trunc(value, int32))
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, args[1]))
        ]
        pointers.append(cgutils.alloca_once_value(builder, int32(0)))
        routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(args[0], routine.as_pointer()), pointers)
        return builder.load(pointers[-1])

    return types.int32(types.intp, types.StarArgTuple.from_types(kinds)), emit


@intrinsic
def take_next(_: Any, counters: Any, i: Any) -> Any:
    """Return ``counters[i]`` and add 1 to it, atomically."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw(
            "add", builder.gep(data, [args[1]]), cgutils.intp_t(1), "monotonic"
        )

    return types.intp(counters, types.intp), emit


@intrinsic
def clear(_: Any, array: Any) -> Any:
    """Set a contiguous array to zero. It compiles far faster than a slice assignment."""
    if array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view = context.make_array(array)(context, builder, args[0])
        cgutils.memset(builder, view.data, builder.mul(view.nitems, view.itemsize), 0)

    return types.none(array), emit
