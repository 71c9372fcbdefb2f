"""What the sources of many batches share: checking a batch, and adding up results."""

import contextlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..kernels import Rows
from ..model.names import column_names
from ..model.validation import as_side, as_table

T = TypeVar("T")

_MARKED_ROWS = 16


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Say in any error about the input which part of it was at fault."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {name}: {error}") from error


def as_template(table: Any) -> Any:
    """The table in a form whose column names scikit-learn can read, unlike an Arrow batch."""
    return sys.modules["pyarrow"].table(table) if type(table).__name__ == "RecordBatch" else table


def is_empty(table: Any) -> bool:
    shape: Any = (len(table),) if isinstance(table, list) else getattr(table, "shape", ())
    # The height of a Dask frame is lazy, and cannot be compared.
    return len(shape) > 0 and isinstance(shape[0], int | np.integer) and shape[0] == 0


class Piece(NamedTuple):
    """Some rows as the user holds them."""

    name: str
    X: Any
    #: The side arrays, such as "sample_weight", that were given.
    side: dict[str, Any]


class Schema(NamedTuple):
    """What every piece of a source must be like."""

    n_features: int
    names: list[object] | None
    allow_missing: bool

    def checked(self, piece: Piece) -> Piece:
        """The piece as arrays that the kernels can read. NaN is left for the pass to find."""
        with naming(piece.name):
            X = as_table(piece.X)
            side = as_side(X, piece.side)
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"Input {piece.name} has {X.shape[1]} features, but the first chunk has "
                f"{self.n_features}."
            )
        if self.names is not None and column_names(piece.X) not in (None, self.names):
            raise ValueError(
                f"Input {piece.name} has the columns {column_names(piece.X)}, but the first chunk "
                f"has {self.names}."
            )
        return Piece(piece.name, X, side)

    def rows(self, checked: Piece, index: int) -> Rows:
        name, X, side = checked
        return Rows(X, allow_missing=self.allow_missing, name=name, index=index, **side)


def fingerprint(rows: Rows) -> int:
    """A checksum of a batch's size, weight and a few rows, which costs nothing beside a pass."""
    marked = rows.X[:: -(-len(rows.X) // _MARKED_ROWS)]
    return hash((rows.index, len(rows.X), rows.total_weight, zlib.crc32(marked.tobytes())))


def add_up(values: Iterable[T]) -> T:
    """Add in order and in pairs, so that rounding and joined lists grow only with log n."""
    pending: list[Any] = []
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value, count = pending.pop() + value, count // 2
        pending.append(value)
    return sum(pending[1:], pending[0])
