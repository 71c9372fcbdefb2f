"""Arrays on disk, read a block at a time: memory maps, HDF5 data sets and Zarr arrays."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..kernels import Array, Rows
from ..model.validation import as_table, check_length
from .blocks import Layout, Piece
from .source import Sequential

#: The values in a block. One takes some milliseconds to pass over, and at most 32 MB to hold.
BLOCK_VALUES = 1 << 22
# Results for each row of a block must be small too.
_MOST_ROWS = 1 << 19


def is_on_disk(X: Any) -> bool:
    """Whether X is a memory map, or a store: something like an array that has no arithmetic."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap)
    is_sliced = hasattr(X, "shape") and hasattr(X, "__getitem__") and not hasattr(X, "__add__")
    return is_sliced and isinstance(getattr(X, "dtype", None), np.dtype)


def is_large_on_disk(X: Any) -> bool:
    return is_on_disk(X) and math.prod(X.shape) > BLOCK_VALUES


def _block_height(X: Any) -> int:
    """Whole chunks of the store where that is affordable, so that none is decoded twice."""
    height = min(max(BLOCK_VALUES // max(math.prod(X.shape[1:]), 1), 1), _MOST_ROWS)
    stored = (getattr(X, "chunks", None) or (1,))[0]
    return max(height // stored, 1) * stored if stored <= 4 * height else height


def _sliceable(values: Any, n_rows: int, name: str) -> Any:
    if values is None:
        return None
    if not is_on_disk(values):
        values = np.broadcast_to(values, n_rows) if np.isscalar(values) else np.asarray(values)
    check_length(values, n_rows, name)
    return values


def _with_sliceable_columns(piece: Piece) -> Piece:
    name, X, weights, labels = piece
    weights = _sliceable(weights, X.shape[0], f"The sample_weight of {name}")
    return Piece(name, X, weights, _sliceable(labels, X.shape[0], "labels"))


def read_pieces(whole: Piece) -> Iterator[Piece]:
    """Consecutive blocks of an array on disk. Those of a memory map are views of it."""
    name, *arrays = _with_sliceable_columns(whole)
    n_rows, height = whole.X.shape[0], _block_height(whole.X)
    for start in range(0, n_rows, height):
        stop = min(start + height, n_rows)
        parts = [None if array is None else np.asarray(array[start:stop]) for array in arrays]
        yield Piece(name if n_rows <= height else f"{name}[{start}:{stop}]", *parts)


class OnDisk(Sequential):
    """One array that is too large to copy. Its weights and labels may be on disk as well."""

    _mend = "Nothing may write to the array during a fit."

    def __init__(self, whole: Piece, allow_missing: bool, n_jobs: int | None) -> None:
        self.template = as_table(np.asarray(whole.X[:1]))
        self.n_features, self.is_single = self.template.shape[1], self.template.dtype == np.float32
        self.allow_missing, self.n_jobs = allow_missing, n_jobs
        self._whole = _with_sliceable_columns(whole)
        self._layout = Layout(self.n_features, None, allow_missing)

    def _read(self) -> Iterator[Rows]:
        pieces = map(self._layout.checked, read_pieces(self._whole))
        return map(self._layout.rows, pieces, itertools.count())

    def map(self, function: Callable[[Rows], Array]) -> Array:
        # Filling one array takes half the memory of joining the parts.
        result, start = np.empty(0), 0
        for part in map(function, self._blocks()):
            if start == 0:
                result = np.empty((self._whole.X.shape[0], *part.shape[1:]), part.dtype)
            result[start : start + len(part)] = part
            start += len(part)
        return result
