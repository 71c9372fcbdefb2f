"""Rows that come in chunks, from a list or from a function that returns an iterator."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..kernels import Engine, Rows
from ..model.names import column_names
from ..model.validation import as_table, explain_non_finite
from .batches import Piece, Schema, as_template, is_empty, naming
from .disk import is_on_disk, read_pieces
from .source import Sequential

# A pass has a fixed cost and needs work for each thread, so chunks of fewer values than the first
# of these are joined into batches of about the second, which still stay in the cache.
_SMALL_CHUNK, _JOINED_BATCH = 1 << 15, 1 << 19


def _is_table(item: Any) -> bool:
    return len(getattr(item, "shape", ())) == 2


def _is_pair(item: Any) -> bool:
    """Whether this is (rows, weights), as against two rows."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    return _is_table(item[0]) or (isinstance(item, tuple) and np.ndim(item[0]) == 2)


def is_list_of_chunks(X: Any) -> bool:
    if not isinstance(X, list | tuple):
        return False
    # An empty array of one dimension could be a row or a chunk, so the next item decides.
    first = next((item for item in X if _is_table(item) or not is_empty(item)), None)
    return _is_table(first) or _is_pair(first)


def _pieces_of(chunks: Iterable[Any]) -> Iterator[Piece]:
    """The chunks that have rows, named by their place among all."""
    for index, chunk in enumerate(chunks):
        X, weights = chunk if _is_pair(chunk) else (chunk, None)
        if not is_empty(X):
            yield Piece(f"chunk {index}", X, {} if weights is None else {"sample_weight": weights})


class Chunks(Sequential):
    """The chunks that ``function()`` yields. Only one, or a few small ones, are held at a time."""

    _mend = (
        "The function must return a fresh iterator over the same chunks in the same order each "
        "time it is called. For rows that come only once, use partial_fit."
    )

    def __init__(
        self, function: Callable[[], Iterable[Any]], allow_missing: bool, engine: Engine
    ) -> None:
        self._function, self.allow_missing, self.engine = function, allow_missing, engine
        pieces = self._start()
        first = next(pieces, None)
        if first is None:
            raise ValueError("X has no rows: it gave no chunks, or only empty ones.")
        self._begun: Iterator[Piece] | None = itertools.chain(iter([first]), pieces)
        with naming(first.name):
            head = as_table(first.X[:1] if is_on_disk(first.X) else first.X)
        names = column_names(first.X)
        self.template = np.empty((1, head.shape[1])) if names is None else as_template(first.X)
        self.n_features, self.is_float32 = head.shape[1], head.dtype == np.float32
        self._schema = Schema(self.n_features, names, allow_missing)

    def _start(self) -> Iterator[Piece]:
        chunks = self._function()
        if _is_table(chunks) or not isinstance(chunks, Iterable):
            raise TypeError(
                "A function given as X must return an iterator of chunks, but it returned "
                f"{type(chunks).__name__}."
            )
        return _pieces_of(chunks)

    def _pieces(self) -> Iterator[Piece]:
        """One pass. The first resumes the iterator that was opened to learn the width."""
        pieces, self._begun = self._begun or self._start(), None
        for whole in pieces:
            parts = read_pieces(whole) if is_on_disk(whole.X) else [whole]
            for piece in map(self._schema.checked, parts):
                self.is_float32 = self.is_float32 and piece.X.dtype == np.float32
                yield piece

    def _join(self, pieces: list[Piece]) -> Piece:
        X, side = np.concatenate([piece.X for piece in pieces]), {}
        if self._is_bad(X):  # which only now can be traced to its chunk
            culprit = next(piece for piece in pieces if self._is_bad(piece.X))
            explain_non_finite(self._schema.rows(culprit, 0))
        if any(piece.side for piece in pieces):
            each = [piece.side.get("sample_weight", np.ones(len(piece.X))) for piece in pieces]
            side = {"sample_weight": np.concatenate(each)}
        first, last = pieces[0].name, pieces[-1].name
        return Piece(first if first == last else f"{first} to {last}", X, side)

    def _is_bad(self, X: Any) -> bool:
        return bool(np.isinf(X).any() if self.allow_missing else not np.isfinite(X).all())

    def _sized_pieces(self) -> Iterator[Piece]:
        waiting: list[Piece] = []
        n_values = 0
        for piece in self._pieces():
            is_small = piece.X.size < _SMALL_CHUNK
            if is_small:  # copied, since a reader may fill the same buffer again
                side = {name: values.copy() for name, values in piece.side.items()}
                waiting.append(Piece(piece.name, piece.X.copy(), side))
                n_values += piece.X.size
            if waiting and (not is_small or n_values >= _JOINED_BATCH):
                yield self._join(waiting)
                waiting, n_values = [], 0
            if not is_small:
                yield piece
        if waiting:
            yield self._join(waiting)

    def _read(self) -> Iterator[Rows]:
        return map(self._schema.rows, self._sized_pieces(), itertools.count())


class ChunkList(Chunks):
    """A list of chunks. Frames in it are converted once, and not in each pass."""

    _mend = "Nothing may write to the chunks during a fit."

    def __init__(self, chunks: Sequence[Any], allow_missing: bool, engine: Engine) -> None:
        self._held = list(_pieces_of(chunks))
        super().__init__(lambda: chunks, allow_missing, engine)
        self._held = [p if is_on_disk(p.X) else self._schema.checked(p) for p in self._held]
        self._begun = None

    def _start(self) -> Iterator[Piece]:
        return iter(self._held)
