"""Fitting every group: many small ones as a batch of problems, and the others one at a time."""

import concurrent.futures
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..data import Groups, InMemory
from ..kernels import ONE_THREAD, Array, Engine, Rows, all_set, quiet_blas, thread_count
from ..model.grouping import Grouping

B = TypeVar("B")
S = TypeVar("S")

#: What ends the fit of one group and not of the others.
FAILURES = ValueError, FloatingPointError, MemoryError
# A group with more values than this keeps every core busy by itself.
_MOST_GROUP_VALUES = 1 << 17
# The values in a batch: enough to dwarf the Python in the steps of its slowest group.
_LEAST_BATCH_VALUES, _MOST_BATCH_VALUES = 1 << 17, 1 << 23
# Many components and columns make each problem's model as large as its rows.
_MOST_MODEL_VALUES = 1 << 20


class Fitted(NamedTuple, Generic[B]):
    """The result of a batch, for those of its groups that it could finish."""

    groups: Array  # by number
    result: B


class Failure(NamedTuple):
    cause: Exception


@dataclasses.dataclass(frozen=True)
class Scheduler(Generic[B, S]):
    """The path that a group takes, and so its result, depends on nothing but its own rows."""

    rows: Rows
    grouping: Grouping
    engine: Engine
    #: Fits a batch, and numbers the groups that it finished by their place in it. None if the
    #: options allow no batches.
    fit_batch: Callable[[Groups], Iterable[Fitted[B]]] | None
    fit_single: Callable[[InMemory], S]
    least_rows: int
    model_values: int
    report: Callable[[int], object]  # told how many more groups are done

    def _batches(self, numbers: Array, n_threads: int) -> list[Array]:
        """Runs of about equal size, as many for each thread."""
        ends = np.cumsum(self.grouping.sizes[numbers] * self.rows.X.shape[1])
        least = max(
            ends[-1] / _MOST_BATCH_VALUES, len(numbers) * self.model_values / _MOST_MODEL_VALUES
        )
        n_batches = int(np.ceil(least / n_threads)) * n_threads
        n_batches = max(min(n_batches, ends[-1] // _LEAST_BATCH_VALUES), int(np.ceil(least)))
        cuts = np.searchsorted(ends, ends[-1] * np.arange(1, n_batches) / n_batches, side="right")
        return [part for part in np.split(numbers, cuts) if len(part)]

    def _clean(self, numbers: Array) -> tuple[Array, Rows]:
        """The groups that have enough rows of positive weight, all finite, and just those rows."""
        rows = self.grouping.take(self.rows, numbers)
        rows = rows.replace(np.asarray(rows.X, float, "C"))
        is_finite, weights = np.isfinite(rows.X), rows.weights
        if all_set(is_finite) and (weights is None or weights.all()):
            return numbers, rows
        owners = np.repeat(np.arange(len(numbers)), self.grouping.sizes[numbers])
        counts = rows.weights_or_ones > 0
        sizes = np.bincount(owners[counts], minlength=len(numbers))
        sizes[owners[~is_finite.all(axis=1)]] = 0
        is_clean = sizes >= self.least_rows
        kept = Grouping(numbers[is_clean], sizes[is_clean])
        rows = rows.take(counts & is_clean[owners])
        return kept.labels, kept.take(rows, np.arange(len(kept.labels))) if len(rows.X) else rows

    def _run_batch(self, numbers: Array, engine: Engine) -> list[Fitted[B]]:
        """If it fails, its halves are tried, until the groups at fault are alone."""
        assert self.fit_batch is not None
        numbers, rows = self._clean(numbers)
        try:
            found = self.fit_batch(Groups(rows, engine)) if len(numbers) else []
            return [Fitted(numbers[places], result) for places, result in found]
        except FAILURES:
            halves = np.array_split(numbers, 2) if len(numbers) > 1 else []
            return [fitted for half in halves for fitted in self._run_batch(half, engine)]

    def _run_batches(self, numbers: Array) -> Iterator[list[Fitted[B]]]:
        """Each thread takes whole batches, since the Python between their passes must be shared."""
        n_threads = thread_count(self.engine.n_jobs)
        batches = self._batches(numbers, n_threads)
        if n_threads == 1 or len(batches) == 1:
            yield from (self._run_batch(each, self.engine) for each in batches)
            return
        pool = concurrent.futures.ThreadPoolExecutor(n_threads)
        try:
            yield from pool.map(self._run_batch, batches, [ONE_THREAD] * len(batches))
        finally:
            pool.shutdown(cancel_futures=True)

    def _run_single(self, number: int) -> S | Failure:
        try:
            if not self.grouping.sizes[number]:
                raise ValueError("It has no rows.")
            rows = self.rows.take(self.grouping.rows_of(np.array([number])))
            return self.fit_single(InMemory(rows, self.engine))
        except FAILURES as error:
            return Failure(error)

    def run(self) -> tuple[list[Fitted[B]], dict[int, S | Failure]]:
        """The results of the batches, and of each group that they left."""
        sizes, batched, singles = self.grouping.sizes, [], {}
        is_small = (sizes >= self.least_rows) & (sizes * self.rows.X.shape[1] <= _MOST_GROUP_VALUES)
        is_left = np.ones(len(sizes), bool)
        if self.fit_batch is not None and is_small.any():
            with quiet_blas():
                for results in self._run_batches(np.flatnonzero(is_small)):
                    for fitted in results:
                        batched.append(fitted)
                        is_left[fitted.groups] = False
                        self.report(len(fitted.groups))
        for number in np.flatnonzero(is_left).tolist():
            singles[number] = self._run_single(number)
            self.report(1)
        return batched, singles
