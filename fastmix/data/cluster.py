"""Dask arrays and frames, whose rows stay where they lie. Only this module imports Dask."""

import functools
import math
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef

from ..kernels import Array, Engine, Rows
from ..model.names import column_names
from ..model.validation import as_table, check_length
from .batches import Piece, Schema, add_up, fingerprint, is_empty
from .source import Source, T, changed_rows

# How many results one task adds. More would make a long wait, and fewer a deep tree.
_FAN_IN = 16


class _Share(NamedTuple):
    """What some chunks give to a pass. Empty chunks give no value."""

    values: list[Any]
    fingerprint: int


class _Reader(NamedTuple):
    """Turns one chunk of X, and of each side array, into rows."""

    schema: Schema
    side_names: tuple[str, ...]
    number: int

    def rows(self, X: Any, *side: Any) -> Rows:
        piece = Piece(f"chunk {self.number}", X, dict(zip(self.side_names, side)))
        return self.schema.rows(self.schema.checked(piece), self.number)


def _share_of_chunk(reader: _Reader, function: Callable, *parts: Any) -> _Share:
    if is_empty(parts[0]):
        return _Share([], 0)
    rows = reader.rows(*parts)
    return _Share([function(rows)], fingerprint(rows))


def _add_shares(*shares: _Share) -> _Share:
    values = [value for share in shares for value in share.values]
    return _Share([add_up(values)] if values else [], sum(share.fingerprint for share in shares))


def _map_chunk(empty: Array, reader: _Reader, function: Callable, *parts: Any) -> Array:
    if is_empty(parts[0]):
        return empty
    return function(reader.rows(*parts)).astype(empty.dtype, copy=False)


def _in_whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array, got a Dask collection of {X.ndim} dimensions. For a single "
            "feature, use X[:, None] or X.to_frame()."
        )
    if not isinstance(X, da.Array):
        return X
    return (X.copy().compute_chunk_sizes() if math.isnan(X.shape[1]) else X).rechunk({1: -1})


def _lengths(partitions: list[Delayed]) -> tuple[int, ...]:
    return dask.compute(*map(dask.delayed(len), partitions))


def _heights(collection: Any) -> tuple[int, ...]:
    """The rows in each chunk, at the cost of a pass if they are not known."""
    if not isinstance(collection, da.Array):
        # Dask fuses a file's partitions to suit each query, so count the very ones that are read.
        return _lengths(collection.to_delayed())
    is_known = not math.isnan(collection.shape[0])
    return (collection if is_known else collection.copy().compute_chunk_sizes()).chunks[0]


def _as_array(frame: Any) -> da.Array:
    """A Dask series or frame as an array whose chunks are known."""
    partitions, empty = frame.to_delayed(), np.asarray(frame._meta)
    chunks = [
        da.from_delayed(dask.delayed(np.asarray)(part), (n_rows, *empty.shape[1:]), meta=empty)
        for part, n_rows in zip(partitions, _lengths(partitions))
    ]
    return da.concatenate(chunks)


def _cut_like(values: Any, heights: tuple[int, ...], name: str) -> Any:
    """The values that go with the rows, as a Dask array with the chunks of the rows."""
    if not dask.is_dask_collection(values):
        values = np.full(sum(heights), values) if np.isscalar(values) else np.asanyarray(values)
        check_length(values, sum(heights), name, may_be_table=True)
        # Persisted, or else the values would travel with each pass.
        return da.from_array(values, (heights, *values.shape[1:]), name=False).persist()
    if not isinstance(values, da.Array):
        values = _as_array(values)
    elif math.isnan(values.size):
        values = values.copy().compute_chunk_sizes()
    check_length(values, sum(heights), name, may_be_table=True)
    return values.rechunk((heights, *values.shape[1:]))


class OnDask(Source):
    """Each pass is one graph: a task for each chunk, and a fixed tree that adds their results.

    The tree does not depend on the workers, so neither do the bits of the sum.
    """

    def __init__(self, whole: Piece, allow_missing: bool, engine: Engine) -> None:
        X = _in_whole_rows(whole.X)
        is_array = isinstance(X, da.Array)
        self.template = np.zeros((1, X.shape[1]), X.dtype) if is_array else X._meta_nonempty
        self._no_rows = as_table(self.template)[:0]
        self.n_features, self.is_float32 = self._no_rows.shape[1], self._no_rows.dtype == np.float32
        # Dask runs a task on each core already.
        self.allow_missing, self.engine = allow_missing, engine._replace(n_jobs=engine.n_jobs or 1)
        self._schema = Schema(self.n_features, column_names(self.template), allow_missing)
        self._fingerprint: int | None = None
        self._graph: dict[Any, Any] = {}
        chunks = self._include(X)
        self._heights: Any = X.chunks[0] if is_array else (math.nan,) * len(chunks)
        if whole.side:
            self._heights = _heights(X)
        self._side_names = tuple(whole.side)
        columns = [
            self._include(_cut_like(values, self._heights, name))
            for name, values in whole.side.items()
        ]
        self._chunks = list(zip(chunks, *columns))

    def _include(self, collection: Any) -> list[Any]:
        """Add a collection's tasks, optimised once for all passes, and refer to its chunks."""
        parts = collection.to_delayed()
        parts = parts.ravel() if isinstance(parts, np.ndarray) else parts
        self._graph.update(parts[0].dask)
        # Optimising drops futures, and a cluster forgets data to which no future is held.
        self._graph.update({k: v for k, v in collection.dask.items() if isinstance(v, TaskRef)})
        return [TaskRef(part.key) for part in parts]

    def _on_each_chunk(
        self, task: Callable, function: Callable, place: tuple[int, ...] = ()
    ) -> tuple[str, dict[Any, Any]]:
        """A new name, and a graph whose key ``(name, i, *place)`` is the task on chunk i."""
        token = uuid.uuid4().hex
        name, shared = f"fastmix-pass-{token}", f"fastmix-model-{token}"
        # The model is a node of its own, so that it goes once to a worker and not once to a task.
        graph = self._graph | {shared: DataNode(shared, function)}
        for index, parts in enumerate(self._chunks):
            key, reader = (name, index, *place), _Reader(self._schema, self._side_names, index)
            graph[key] = Task(key, functools.partial(task, reader), TaskRef(shared), *parts)
        return name, graph

    def reduce(self, function: Callable[[Rows], T]) -> T:
        name, graph = self._on_each_chunk(_share_of_chunk, function)
        level: list[Any] = [(name, index) for index in range(len(self._chunks))]
        while len(level) > 1:
            groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [(name.replace("pass", "sum"), len(graph) + i) for i in range(len(groups))]
            for key, group in zip(level, groups):
                graph[key] = Task(key, _add_shares, *map(TaskRef, group))
        total = Delayed(level[0], graph).compute(optimize_graph=False)
        if self._fingerprint not in (None, total.fingerprint):
            raise changed_rows("Dask computes X again for each pass. Pass X.persist() instead.")
        if not total.values:
            raise ValueError("X has no rows: all of its chunks are empty.")
        self._fingerprint = total.fingerprint
        return total.values[0]

    def map(self, function: Callable[[Rows], Array]) -> Any:
        empty = function(Rows(self._no_rows))
        task, place = functools.partial(_map_chunk, empty), (0,) * (empty.ndim - 1)
        name, graph = self._on_each_chunk(task, function, place)
        chunks = self._heights, *[(size,) for size in empty.shape[1:]]
        return da.Array(graph, name, chunks, meta=empty)
