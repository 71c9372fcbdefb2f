"""Every private name of Numba that fastmix uses. If an upgrade of Numba breaks one, it is here."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

from numba.core import caching, cgutils, compiler
from numba.core.typing.templates import AttributeTemplate

__all__ = ["INLINED", "NOT_FOR_PYTHON", "AttributeTemplate", "address_of", "cache", "cgutils"]


class _ForInlining(compiler.Compiler):
    """Stops at LLVM's IR. Numba would also optimise and assemble a copy that nothing calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        codegen = copy.copy(self.state.targetctx.codegen())
        codegen.set_env = lambda *_: None  # which writes into the assembled copy
        library = codegen.create_library(function.__qualname__)
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        self.state.library = library
        return super().compile_extra(function)


#: Code that Python never calls needs no wrapper and, as it allocates nothing, no reference counts.
NOT_FOR_PYTHON = {"no_cpython_wrapper": True, "_nrt": False, "no_rewrites": True}
INLINED = {**NOT_FOR_PYTHON, "forceinline": True, "pipeline_class": _ForInlining}


class _CacheByName(caching.FunctionCache):
    """The disk cache of a function whose name identifies its machine code.

    A damaged cache, or one on a full or read-only disk, costs a compilation and never the fit.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = None  # a file's time changes when it is copied

    def _index_key(self, *_: object) -> str:
        """Numba's key hashes the closure, in which a type has a serial number of the process."""
        return "kernel"

    def _guard_against_spurious_io_errors(self) -> contextlib.suppress:
        return contextlib.suppress(Exception)  # a damaged pickle can raise anything

    def _save_overload(self, signature: Any, result: Any) -> None:
        self._impl.locator.ensure_cache_path()
        self.flush()  # or else a damaged index would be read again, and never replaced
        super()._save_overload(signature, result)


def cache(dispatcher: Any) -> None:
    """Keep the dispatcher's one compilation on disk, under the name of its function."""
    with contextlib.suppress(RuntimeError):  # raised when no cache folder can be written
        dispatcher._cache = _CacheByName(dispatcher.py_func)


def address_of(result: Any) -> int:
    """Where the machine code of a compilation starts."""
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
