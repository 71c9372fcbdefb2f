"""Choosing the source for what a user passed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels import Engine
from ..model.names import check_names, names_of
from ..model.validation import as_rows
from .batches import Piece, as_template
from .chunks import ChunkList, Chunks, is_list_of_chunks
from .disk import OnDisk, as_array, is_large_on_disk, is_on_disk
from .source import InMemory, Source


def open_source(
    X: Any, *, allow_missing: bool = False, n_jobs: int | None = None, **side: Any
) -> Source:
    """Wrap ``X`` without reading more of it than is needed to learn its width.

    ``side`` holds the arrays that go with the rows, such as ``sample_weight``, or None.
    """
    engine, side = Engine(n_jobs), {name: a for name, a in side.items() if a is not None}
    if type(X) is not np.ndarray:
        _check_order_of_errors(X, side.get("error_covariances"))
        if source := _in_batches(Piece("X", X, side), allow_missing, engine):
            return source
        X = as_array(X[:]) if is_on_disk(X) else as_template(X)  # on disk, and only one batch
    return InMemory(as_rows(X, allow_missing=allow_missing, **side), engine, X)


def _check_order_of_errors(X: Any, errors: Any) -> None:
    """Errors go by position. They may have names of their own, but not X's in another order."""
    if (found := names_of(errors)) and set(found) == set(expected := names_of(X) or ()):
        check_names(found, expected, "error_covariances")


def _is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask") and hasattr(X, "ndim")


def is_in_batches(X: Any) -> bool:
    """Whether X is read a batch at a time, and not as one array in memory."""
    return _is_dask(X) or is_large_on_disk(X) or callable(X) or is_list_of_chunks(X)


def _in_batches(whole: Piece, allow_missing: bool, engine: Engine) -> Source | None:
    X = whole.X
    if _is_dask(X):
        from .cluster import OnDask

        return OnDask(whole, allow_missing, engine)
    if is_large_on_disk(X):
        return OnDisk(whole, allow_missing, engine)
    if isinstance(X, Iterator) or hasattr(type(X), "read_next_batch"):
        raise ValueError(
            "X is an iterator or generator, which can be read only once, and EM makes many passes. "
            "Pass a function that returns a fresh one, such as `lambda: read_chunks(path)`, or "
            "give each chunk to partial_fit."
        )
    if not (callable(X) or is_list_of_chunks(X)):
        return None
    if "sample_weight" in whole.side:
        raise ValueError(
            "sample_weight cannot be given beside chunks. Make each chunk a (rows, weights) pair."
        )
    if whole.side:
        raise ValueError(
            f"{' and '.join(whole.side)} cannot be given beside chunks. Use one array, on disk or "
            "in Dask."
        )
    return (Chunks if callable(X) else ChunkList)(X, allow_missing, engine)
