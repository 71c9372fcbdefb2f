"""The rows that a caller hands to a pass, with the values that go with each."""

import copy
import functools
import math
from collections.abc import Mapping

import numpy as np

from .layouts import Array
from .records import Input

_NO_WEIGHTS, _NO_LABELS = np.empty(0), np.empty(0, np.intp)
_NO_BYTES = np.empty((0, 0), np.uint8)


def readable(dtype: np.dtype) -> bool:
    """Whether the kernels read this dtype in place."""
    return dtype.isnative and (dtype.kind in "iu" or dtype.char in "fd")


@functools.cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out slowly, each time


def _first_bytes(table: Array) -> Array:
    return table[..., None].view(np.uint8)[..., 0]


def _take(array: Array, chosen: Array | slice) -> Array:
    """`take` is several times as fast as indexing, but would copy all of a strided array."""
    is_quick = isinstance(chosen, np.ndarray) and chosen.dtype.kind == "i"
    if is_quick and array.flags.c_contiguous and array.flags.aligned:
        return array.take(chosen, axis=0)  # type: ignore[arg-type]
    return array[chosen]


class Rows:
    """A batch of rows of any `readable` dtype and any memory layout. Nothing is copied.

    Parameters
    ----------
    X : ndarray of shape (n, d)
    sample_weight : float64 ndarray of shape (n,), optional
    labels : intp ndarray of shape (n,), optional
        The component of each row, or -1.
    allow_missing : bool
        Whether NaN marks a missing value.
    name : str
        What an error calls these rows.
    index : int
        The batch's place among those of its source.
    **side : ndarray of shape (n, ...)
        At most one more side array, for the stages that read it: ``responsibilities`` for a given
        assignment, ``outputs``, which are further columns of ``X``, or ``error_covariances``.
        Only the last may be float32.
    """

    #: The first and last row (exclusive) that each of P problems reads, (P, 2). Without it, every
    #: problem reads all the rows.
    ranges: Array | None = None
    weights: Array | None
    labels: Array | None
    #: Every array that has an entry for each row, by name.
    side: Mapping[str, Array]

    def __init__(
        self,
        X: Array,
        sample_weight: Array | None = None,
        labels: Array | None = None,
        *,
        allow_missing: bool = False,
        name: str = "X",
        index: int = 0,
        **side: Array | None,
    ) -> None:
        tables = [a.reshape(len(X), math.prod(a.shape[1:])) for a in side.values() if a is not None]
        self.side_element = _name(tables[0].dtype) if tables else "float64"
        side |= {"sample_weight": sample_weight, "labels": labels}
        self.side = {key: values for key, values in side.items() if values is not None}
        self.X, self.weights, self.labels, self.element = X, sample_weight, labels, _name(X.dtype)
        self.allow_missing, self.name, self.index = allow_missing, name, index
        self.top_label = -1 if labels is None else int(labels.max(initial=-1))
        self.total_weight = float(len(X) if sample_weight is None else sample_weight.sum())
        self.input = Input(
            _first_bytes(X),
            _NO_WEIGHTS if sample_weight is None else np.ascontiguousarray(sample_weight, float),
            2.0 ** -math.frexp(self.total_weight / max(len(X), 1))[1] * 2,
            _NO_LABELS if labels is None else np.ascontiguousarray(labels, np.intp),
            *(map(_first_bytes, tables) if tables else [_NO_BYTES]),
        )

    @functools.cached_property
    def has_missing(self) -> bool:
        return self.allow_missing and self.X.size > 0 and math.isnan(self.X.min())

    @property
    def errors(self) -> Array | None:
        """The error covariance of each row: (n, d) if diagonal, or (n, d, d)."""
        return self.side.get("error_covariances")

    def check_exact(self, user: str) -> None:
        """Refuse rows that lack values or have errors, for a model that cannot take them."""
        if self.has_missing or self.errors is not None:
            fault = "missing values (NaN)" if self.has_missing else "error_covariances"
            raise ValueError(f"A mixture with {user} does not take {fault}.")

    @property
    def weights_or_ones(self) -> Array:
        return np.ones(len(self.X)) if self.weights is None else self.weights

    @functools.cached_property
    def problem_weights(self) -> Array:
        """The total weight of each range, (P,), or of all the rows, ()."""
        if self.ranges is None:
            return np.array(self.total_weight)
        if self.weights is None:
            return np.diff(self.ranges)[:, 0].astype(np.float64)
        # Every other sum lies between two ranges, and the 0 lets a range end at the last row.
        return np.add.reduceat(np.append(self.weights, 0.0), self.ranges.ravel())[::2]

    def replace(self, X: Array | None = None, **side: Array | None) -> "Rows":
        """These rows with other values or other side arrays. None removes a side array."""
        rows = Rows(
            self.X if X is None else X,
            allow_missing=self.allow_missing,
            name=self.name,
            index=self.index,
            **{**self.side, **side},
        )
        rows.ranges = self.ranges
        return rows

    def take(self, chosen: Array | slice) -> "Rows":
        """Some of the rows, each with its side values."""
        rows = self.replace(
            _take(self.X, chosen), **{key: _take(a, chosen) for key, a in self.side.items()}
        )
        rows.ranges = None
        return rows

    def in_ranges(self, ranges: Array, weights: Array | None = None) -> "Rows":
        """The same rows, of which problem p reads ``X[ranges[p, 0]:ranges[p, 1]]``.

        No range may be empty. ``weights`` are their `problem_weights`, if those are known.
        """
        rows = copy.copy(self)
        rows.ranges = ranges
        vars(rows).pop("problem_weights", None)
        if weights is not None:
            vars(rows)["problem_weights"] = weights
        return rows


def concatenate(parts: list[Rows]) -> Rows:
    """Copies of batches that have the same side arrays, as one."""
    side = {key: np.concatenate([part.side[key] for part in parts]) for key in parts[0].side}
    return parts[0].replace(np.concatenate([part.X for part in parts]), **side)
