"""The forms in which users hold grouped rows: one table with labels, or a table for each group."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..kernels import Array, Rows
from ..model.grouping import Grouping, as_keys, as_label_array
from ..model.validation import as_rows, as_table, as_weights
from .batches import as_template, column_names, is_empty, naming
from .opening import is_in_batches


class GroupedRows(NamedTuple):
    rows: Rows
    grouping: Grouping
    #: A table from which scikit-learn can read the names of the features.
    template: Any
    #: How results for each row go back: whole, split into a list or dict, or stacked.
    container: type | None = None

    def like_input(self, values: Array) -> Array | list[Array] | dict[object, Array]:
        labels, sizes, _ = self.grouping
        if self.container is None:
            return values
        if self.container is np.ndarray:
            return values.reshape(len(sizes), -1, *values.shape[1:])
        parts = np.split(values, sizes.cumsum()[:-1])
        return parts if self.container is list else dict(zip(as_keys(labels), parts))


def _split_off(frame: Any, name: object) -> tuple[Any, Array]:
    """A frame without one column, and that column."""
    names = column_names(frame)
    if names is None or name not in names:
        raise ValueError(f"groups={name!r} must name a column of X, or hold a label for each row.")
    others = [other for other in names if other != name]
    rest = frame.select(others) if hasattr(type(frame), "select") else frame[others]
    return rest, np.asarray(frame[name])


def _one_table(X: Any, groups: Any, weights: Any, allow_missing: bool) -> GroupedRows:
    X = as_template(X)
    if is_in_batches(X) and not isinstance(X, np.memmap):
        raise ValueError("With groups, X must be one array or frame, in memory or memory-mapped.")
    if np.isscalar(groups):
        X, groups = _split_off(X, groups)
    rows = as_rows(X, allow_missing=allow_missing, sample_weight=weights)
    return GroupedRows(rows, Grouping.of(groups, len(rows.X)), X)


def _checked_tables(tables: list[Any], labels: Array) -> tuple[list[Array], Any]:
    """Arrays of one width, and the first table that has rows."""
    arrays, template = {}, next((table for table in tables if not is_empty(table)), None)
    if template is None:
        raise ValueError("X has no rows.")
    for number, table in enumerate(tables):
        if not is_empty(table):
            with naming(f"group {labels[number]!s}"):
                arrays[number] = as_table(table)
                width = next(iter(arrays.values())).shape[1]
                if arrays[number].shape[1] != width or column_names(table) != column_names(
                    template
                ):
                    raise ValueError("Its columns are not those of the first group.")
    return [arrays.get(number, np.empty((0, width))) for number in range(len(tables))], template


def _table_for_each(X: Any, weights: Any, allow_missing: bool) -> GroupedRows:
    container: type = dict if isinstance(X, Mapping) else list
    labels = as_label_array(list(X)) if container is dict else np.arange(len(X))
    if getattr(X, "ndim", None) == 3:
        container, sizes = np.ndarray, np.full(len(X), X.shape[1])
        table = template = X.reshape(-1, X.shape[2])
    else:
        arrays, template = _checked_tables(list(X.values() if container is dict else X), labels)
        table, sizes = np.concatenate(arrays), np.array([len(array) for array in arrays])
    if weights is not None and not np.isscalar(weights):
        each = [weights.get(k, np.nan) for k in labels] if isinstance(weights, Mapping) else weights
        if len(each) != len(sizes) or any(
            np.shape(w) != (n,) for w, n in zip(each, sizes.tolist())
        ):
            raise ValueError(
                "sample_weight must hold, for each group, a weight for each of its rows."
            )
        weights = np.concatenate([as_weights(w, n) for w, n in zip(each, sizes.tolist())])
    rows = as_rows(table, allow_missing=allow_missing, sample_weight=weights)
    return GroupedRows(rows, Grouping(labels, sizes), template, container)


def open_groups(X: Any, groups: Any, weights: Any, allow_missing: bool) -> GroupedRows:
    """Check grouped rows, but for NaN and infinity, which are a matter for each group alone."""
    if groups is not None:
        return _one_table(X, groups, weights, allow_missing)
    first = (
        next((table for table in X if not is_empty(table)), ())
        if isinstance(X, list | tuple)
        else ()
    )
    if isinstance(X, Mapping) or getattr(X, "ndim", None) == 3 or np.ndim(first) == 2:
        return _table_for_each(X, weights, allow_missing)
    raise ValueError(
        "Give groups, with a label for each row, or make X a 3-D array or a list or dict of tables."
    )
