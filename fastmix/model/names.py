"""The names of columns: reading them from frames, comparing them, and choosing by them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels import Array

Names = tuple[str, ...]


def column_names(table: object) -> list[object] | None:
    """The labels of the columns of an Arrow table or a frame."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    return None


def _as_names(labels: Sequence[object] | None) -> Names | None:
    """As in scikit-learn, labels are names only if all of them are strings."""
    if labels is None or not len(labels) or not all(isinstance(each, str) for each in labels):
        return None
    return tuple(map(str, labels))


def names_of(table: object) -> Names | None:
    return None if type(table) is np.ndarray else _as_names(column_names(table))


def names_of_row(row: Any) -> Names | None:
    """The names that go with one value for each column, in a pandas series or a frame."""
    return _as_names(list(row.keys())) if hasattr(row, "keys") else names_of(row)


def check_names(found: Names | None, expected: Sequence[str] | None, what: str) -> None:
    """Values go by position, so where both sides have names they must agree."""
    if found is not None and expected is not None and found != tuple(expected):
        raise ValueError(
            f"{what} has the columns {list(found)}, but they must be {list(expected)}, in that "
            "order."
        )


def _number_of(name: str, names: Names | None) -> int:
    if names is None or name not in names:
        known = "no names" if names is None else f"the columns {list(names)}"
        raise ValueError(f"There is no column {name!r}. The model has {known}.")
    return names.index(name)


def choose_columns(columns: Any, d: int, names: Names | None) -> Array:
    """Distinct column numbers from 0, from names or anything that NumPy takes as an index."""
    index: Any = [columns] if isinstance(columns, str) else columns
    if np.ndim(index) == 1 and any(isinstance(each, str) for each in index):
        index = [_number_of(each, names) if isinstance(each, str) else each for each in index]
    try:
        chosen = np.atleast_1d(np.arange(d)[(index,)])
    except IndexError as error:
        raise ValueError(f"columns must choose among {d} columns: {error}") from None
    if chosen.ndim != 1 or not 0 < len(chosen) == len(set(chosen.tolist())):
        raise ValueError(f"columns must name at least one column and none twice, got {columns!r}.")
    return chosen
