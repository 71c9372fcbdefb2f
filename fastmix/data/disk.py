"""Arrays on disk, read a batch at a time: memory maps, HDF5 data sets and Zarr arrays."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..kernels import Array, Engine, Rows
from ..model.validation import as_table, check_length
from .batches import Piece, Schema
from .source import Sequential

#: The values in a batch. One takes some milliseconds to pass over, and at most 32 MB to hold.
BATCH_VALUES = 1 << 22
# Results for each row of a batch must be small too.
_MOST_ROWS = 1 << 19


def is_on_disk(X: Any) -> bool:
    """Whether X is a memory map, or a store: something like an array that has no arithmetic."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap)
    is_sliced = hasattr(X, "shape") and hasattr(X, "__getitem__") and not hasattr(X, "__add__")
    return is_sliced and isinstance(getattr(X, "dtype", None), np.dtype)


def is_large_on_disk(X: Any) -> bool:
    return is_on_disk(X) and math.prod(X.shape) > BATCH_VALUES


def _batch_height(X: Any, side: dict[str, Any]) -> int:
    """Whole chunks of the store where that is affordable, so that none is decoded twice."""
    width = max(math.prod(table.shape[1:]) for table in (X, *side.values()))
    height = min(max(BATCH_VALUES // max(width, 1), 1), _MOST_ROWS)
    stored = (getattr(X, "chunks", None) or (1,))[0]
    return max(height // stored, 1) * stored if stored <= 4 * height else height


def as_array(values: Any) -> Array:
    """An ndarray that keeps its mask, by which a store such as netCDF marks missing values."""
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)


def _sliceable(values: Any, n_rows: int, name: str) -> Any:
    if not is_on_disk(values):
        values = (
            np.broadcast_to(np.asarray(values), n_rows) if np.isscalar(values) else as_array(values)
        )
    check_length(values, n_rows, name, may_be_table=True)
    return values


def _with_sliceable_side(piece: Piece) -> Piece:
    name, X, side = piece
    side = {key: _sliceable(a, X.shape[0], f"The {key} of {name}") for key, a in side.items()}
    return Piece(name, X, side)


def read_pieces(whole: Piece) -> Iterator[Piece]:
    """Consecutive batches of an array on disk. Those of a memory map are views of it."""
    name, X, side = _with_sliceable_side(whole)
    n_rows, height = X.shape[0], _batch_height(X, side)
    for start in range(0, n_rows, height):
        stop = min(start + height, n_rows)
        yield Piece(
            name if n_rows <= height else f"{name}[{start}:{stop}]",
            as_array(X[start:stop]),
            {key: as_array(values[start:stop]) for key, values in side.items()},
        )


class OnDisk(Sequential):
    """One array that is too large to copy. Its side arrays may be on disk as well."""

    _mend = "Nothing may write to the array during a fit."

    def __init__(self, whole: Piece, allow_missing: bool, engine: Engine) -> None:
        self.template = as_table(as_array(whole.X[:1]))
        self.n_features, self.is_float32 = self.template.shape[1], self.template.dtype == np.float32
        self.allow_missing, self.engine = allow_missing, engine
        self._whole = _with_sliceable_side(whole)
        self._schema = Schema(self.n_features, None, allow_missing)

    def _read(self) -> Iterator[Rows]:
        pieces = map(self._schema.checked, read_pieces(self._whole))
        return map(self._schema.rows, pieces, itertools.count())

    def map(self, function: Callable[[Rows], Array]) -> Array:
        # Filling one array takes half the memory of joining the parts.
        result, start = np.empty(0), 0
        for part in map(function, self._batches()):
            if start == 0:
                result = np.empty((self._whole.X.shape[0], *part.shape[1:]), part.dtype)
            result[start : start + len(part)] = part
            start += len(part)
        return result
