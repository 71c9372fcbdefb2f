"""Rows that belong to labelled groups, and the statistics of each group under one mixture."""

import datetime
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Array, Density, Engine, Rows
from ..kernels.goals import SumMoments
from . import batch
from .expectation import OneBatch, expect
from .statistics import Statistics

_MISSING_LABELS = "groups has missing values. Give every row a group."


def places_in_runs(sizes: Array) -> tuple[Array, Array]:
    """For consecutive runs of these sizes: the run of each element, and its place in that run."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    return run, np.arange(len(run)) - (sizes.cumsum() - sizes).repeat(sizes)


def consecutive_ranges(sizes: Array) -> Array:
    ends = sizes.cumsum()
    return np.column_stack([ends - sizes, ends])


def as_label_array(groups: ArrayLike) -> Array:
    """A list is read item by item: NumPy would split tuples, and turn 1 beside "a" into text."""
    if np.ma.is_masked(groups):
        raise ValueError(_MISSING_LABELS)
    if not isinstance(groups, list | tuple):
        return np.asarray(groups)
    kinds = set(map(type, groups))
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), int | float | str | np.generic):
        labels = np.array(groups)
        # Integers on both sides of 2⁶³, as hashes are, would be rounded to floats.
        if not (issubclass(kind, int) and labels.dtype.kind == "f"):
            return labels
    return np.fromiter(groups, object, len(groups))


def as_keys(labels: Array) -> list[Hashable]:
    """Plain Python values, but for times, which `tolist` may turn into counts of nanoseconds."""
    return list(labels if labels.dtype.kind in "mM" else labels.tolist())


def _is_missing(label: object) -> bool:
    return label is None or (label == label) is not True and (label == label) is not np.True_


def _factorize_objects(values: Array) -> tuple[Array, Array]:
    items = values.tolist()
    distinct = list(dict.fromkeys(items))
    try:
        distinct = sorted(distinct)
    except TypeError:  # labels of several types, which must not depend on the order of the rows
        distinct.sort(key=lambda label: (type(label).__name__, repr(label)))
    numbers = {label: number for number, label in enumerate(distinct)}
    codes = np.fromiter(map(numbers.__getitem__, items), np.intp, len(items))
    return np.fromiter(distinct, object, len(distinct)), codes


def _factorize(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and the number of each value among them."""
    if values.dtype.kind in "iu" and int(values.max()) - int(low := values.min()) < len(values):
        offsets = np.subtract(
            values, low, dtype=np.intp, casting="unsafe"
        )  # counting beats sorting
        is_present = np.bincount(offsets) > 0
        labels = np.flatnonzero(is_present).astype(values.dtype) + low
        return labels, offsets if is_present.all() else (is_present.cumsum() - 1)[offsets]
    if values.dtype.kind in "OSU":
        labels, codes = _factorize_objects(values)
        return labels.astype(values.dtype), codes
    return np.unique(values, return_inverse=True)


class Grouping(NamedTuple):
    """Which rows belong to each of G groups."""

    labels: Array  # (G,), in sorted order
    sizes: Array  # (G,)
    order: Array | None = None  # the rows, group by group; None if that is how they lie

    @classmethod
    def of(cls, groups: ArrayLike, n_rows: int) -> "Grouping":
        values = as_label_array(groups)
        if values.shape != (n_rows,):
            raise ValueError(
                f"groups must have one label for each of the {n_rows} rows, but its shape is "
                f"{values.shape}."
            )
        if values.dtype.kind != "O":
            firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
            if np.all(values[firsts[1:]] > values[firsts[:-1]]):
                return cls(values[firsts], np.diff(firsts, append=n_rows))._checked()
        labels, codes = _factorize(values)
        # NumPy's stable sort is a radix sort for small integers.
        order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")
        return cls(labels, np.bincount(codes), order)._checked()

    def _checked(self) -> "Grouping":
        if self.labels.dtype.kind in "OfmM" and any(map(_is_missing, self.labels)):
            raise ValueError(_MISSING_LABELS)
        return self

    def rows_of(self, numbers: Array) -> Array | slice:
        """An index of the rows of some groups, one group after another."""
        ranges = consecutive_ranges(self.sizes)[numbers]
        if np.array_equal(ranges[1:, 0], ranges[:-1, 1]):
            places: Array | slice = slice(ranges[0, 0], ranges[-1, 1])
        else:
            run, place = places_in_runs(self.sizes[numbers])
            places = ranges[run, 0] + place
        return places if self.order is None else self.order[places]

    def take(self, rows: Rows, numbers: Array) -> Rows:
        """The rows of some groups, with a range for each."""
        return rows.take(self.rows_of(numbers)).in_ranges(consecutive_ranges(self.sizes[numbers]))


def _spellings(label: object) -> list[Hashable]:
    """A date as NumPy and as Python hold it: frames give either, and the two hash differently."""
    if not isinstance(label, np.datetime64) and type(label) is not datetime.date:
        return []
    moment = np.datetime64(label)
    exact = [each for unit in ("M8[D]", "M8[us]") if (each := moment.astype(unit)) == moment]
    return [*exact, *(each.item() for each in exact)]


def numbers_by_label(labels: Array) -> dict[Hashable, int]:
    numbers = {label: number for number, label in enumerate(labels)}
    if labels.dtype.kind not in "MO":
        return numbers
    return {other: n for label, n in numbers.items() for other in _spellings(label)} | numbers


class GroupStatistics(Mapping[Hashable, Statistics]):
    """A mapping from each group to its `Statistics`, whose arrays are also stacked.

    Attributes
    ----------
    groups : ndarray of shape (G,)
        The labels, in sorted order.
    counts : ndarray of shape (G, K)
    means : ndarray of shape (G, K, d)
    scatter : ndarray of shape (G, K, d, d), (G, K, d) or (G, d, d)
    log_likelihood : ndarray of shape (G,)
    """

    def __init__(self, groups: Array, stacked: Statistics) -> None:
        self.groups, self._stacked, self._numbers = groups, stacked, numbers_by_label(groups)
        self.counts, self.means, self.scatter = stacked.counts, stacked.means, stacked.scatter
        self.log_likelihood = stacked.tallies["log_likelihood"]

    def __getitem__(self, group: Hashable) -> Statistics:
        return batch.take(self._stacked, self._numbers[group])

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return f"<{len(self)} groups, each with {repr(self._stacked)[1:]}"


def group_statistics(
    rows: Rows, groups: ArrayLike, density: Density, goal: SumMoments
) -> GroupStatistics:
    """One pass, in which every group is a problem and all share one model."""
    grouping = Grouping.of(groups, len(rows.X))
    in_order = grouping.take(rows, np.arange(len(grouping.labels)))
    # A group uses few of the components, so its counts are no guide to what may be skipped.
    stacked = expect(OneBatch(in_order, Engine()), density.replace(shares=None), goal)
    return GroupStatistics(grouping.labels, stacked)
