"""The one compile policy: options, laziness and the disk cache."""

import contextlib
import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba

from . import internals
from .target import GEOMETRY, PROCESSOR

# No fastmath: a weight of 0 has log -inf, and a NaN must reach the result to be reported.
_OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}

#: Decorates a piece of a kernel, which is inlined into its callers.
helper: Callable[[Callable[..., Any]], Any] = numba.njit(**_OPTIONS, **internals.INLINED)

# Addresses are handed out as plain integers, so the code behind them must never be freed.
_loaded: list[Any] = []
# Read at import: if the files change later, they are no longer the code that is being compiled.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


@functools.cache
def _build_id() -> str:
    """All that the machine code depends on: Numba itself only watches the caller's file."""
    inputs = _SOURCES, PROCESSOR, GEOMETRY, numba.config.BOUNDSCHECK
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes so many objects that collecting them would stall it again and again."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


def _compile(function: Any, signature: Any, variant: tuple[Any, ...], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fastmix's kernels exist only as machine code. Unset NUMBA_DISABLE_JIT.")
    # One name per variant: the cache index has no lock, so it must never hold two signatures.
    name = function.__qualname__.split(".")[0]
    function.__qualname__ = "_".join([name, *map(str, variant), _build_id()])
    dispatcher = numba.njit(**options)(function)
    internals.cache(dispatcher)
    with _without_collection():
        dispatcher.compile(signature)
    _loaded.append(dispatcher)
    (result,) = dispatcher.overloads.values()
    return result


def entry(signature: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a factory of functions into one of kernels that Python calls, compiled on first use.

    ``signature`` gives the Numba signature for the factory's arguments. Calls skip Numba's
    dispatcher, which would want a signature for every read-only flag, so they must match it.
    """

    def decorate(factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def build(*variant: Any) -> Any:
            return _compile(factory(*variant), signature(*variant), variant, **_OPTIONS).entry_point

        return build

    return decorate


def addressed(
    signature: Callable[..., Any], parallel: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Like `entry`, but for kernels that other kernels call: the factory returns an address.

    Numba optimises a callee again inside each caller. A call by address does not, so every stage
    is compiled once however many passes use it.
    """
    options = _OPTIONS | ({"parallel": True} if parallel else internals.NOT_FOR_PYTHON)

    def decorate(factory: Callable[..., Any]) -> Callable[..., int]:
        @functools.cache
        def build(*variant: Any) -> int:
            result = _compile(factory(*variant), signature(*variant), variant, **options)
            return internals.address_of(result)

        return build

    return decorate
