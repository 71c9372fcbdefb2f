"""The interface of every source of rows, and the two plainest kinds."""

import abc
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from ..kernels import Array, Engine, Rows
from ..kernels.rows import concatenate
from .batches import add_up, fingerprint
from .sampling import pick_at
from .summary import Summary, summarize

T = TypeVar("T")


class Source(abc.ABC):
    """Rows that can be read many times, in batches that come in the same order each time.

    Functions given to a source must pickle, since they may run on another machine.
    """

    n_features: int
    #: Whether the rows are float32.
    is_float32: bool
    #: What the user passed, or its first batch, from which scikit-learn reads feature names.
    template: Any
    #: All of the rows, if they are one array in memory, which may then be copied.
    rows: Rows | None = None
    allow_missing: bool = False
    #: How a pass over one batch runs.
    engine: Engine

    @abc.abstractmethod
    def reduce(self, function: Callable[[Rows], T]) -> T:
        """``function(batch)`` for each batch that has rows, added up in order with ``+``."""

    @abc.abstractmethod
    def map(self, function: Callable[[Rows], Array]) -> Any:
        """``function(batch)`` for each batch, joined along the first axis."""

    @functools.cached_property
    def summary(self) -> Summary:
        """Sizes and column moments, from one pass that also finds any bad value."""
        return self.reduce(functools.partial(summarize, self.engine.exact)).checked()

    @property
    def is_labelled(self) -> bool:
        return (self.rows or self.summary).top_label >= 0

    @property
    def total_weight(self) -> float:
        return self.summary.total_weight if self.rows is None else self.rows.total_weight

    @property
    def problem_weights(self) -> Array | float:
        """`total_weight`, or for `Groups` that of each group, (P,)."""
        return self.total_weight

    def for_problems(self, problems: Array) -> "Source":
        """The rows of some problems of a batch, which here all share the same rows."""
        return self

    def with_engine(self, engine: Engine) -> Self:
        source = copy.copy(self)
        source.engine = engine
        return source

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """About ``size`` rows that stand for all, with the same total weight; all, if no more.

        One row comes from each of ``size`` equal runs of weight. So sorted data is sampled as well
        as shuffled, weights act as repeats, and the cut into batches does not matter.
        """
        summary, positions = self.summary, None
        if summary.n_rows > size:
            positions = (np.arange(size) + rng.random(size)) * (summary.total_weight / size)
        parts = self.reduce(functools.partial(pick_at, positions, summary.batch_bounds))
        return concatenate(parts)


class InMemory(Source):
    """One array, which is never copied."""

    rows: Rows

    def __init__(self, rows: Rows, engine: Engine, template: Any = None) -> None:
        self.rows, self.template = rows, rows.X if template is None else template
        self.n_features, self.is_float32 = rows.X.shape[1], rows.element == "float32"
        self.allow_missing, self.engine = rows.allow_missing, engine

    def reduce(self, function: Callable[[Rows], T]) -> T:
        return function(self.rows)

    def map(self, function: Callable[[Rows], Array]) -> Array:
        return function(self.rows)


def changed_rows(mend: str) -> ValueError:
    return ValueError(f"The rows of X changed between two passes over them. {mend}")


class Sequential(Source):
    """Batches that this process reads one after another, each of which the threads share."""

    #: What to do about rows that changed.
    _mend: str
    _fingerprints: list[int] | None = None

    @abc.abstractmethod
    def _read(self) -> Iterator[Rows]:
        """The batches that have rows, numbered from 0."""

    def _batches(self) -> Iterator[Rows]:
        """One pass, which is checked against the first."""
        expected, found = self._fingerprints, []
        for rows in self._read():
            found.append(fingerprint(rows))
            if expected is not None and expected[rows.index : rows.index + 1] != found[-1:]:
                raise changed_rows(self._mend)
            yield rows
        if expected is not None and len(found) < len(expected):
            raise changed_rows(self._mend)
        self._fingerprints = found

    def reduce(self, function: Callable[[Rows], T]) -> T:
        return add_up(map(function, self._batches()))

    def map(self, function: Callable[[Rows], Array]) -> Array:
        return np.concatenate([function(rows) for rows in self._batches()])
