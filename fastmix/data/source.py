"""The interface of every source of rows, and the two plainest kinds."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..kernels import Array, Rows
from .blocks import add_up, fingerprint
from .survey import Picked, Survey, pick_at, survey_block

T = TypeVar("T")


class Source(abc.ABC):
    """Rows that can be read many times, in blocks that come in the same order each time.

    Functions given to a source must pickle, since they may run on another machine.
    """

    n_features: int
    #: Whether the rows are float32.
    is_single: bool
    #: What the user passed, or its first block, from which scikit-learn reads feature names.
    template: Any
    #: All of the rows, if they are one array in memory, which may then be copied.
    rows: Rows | None = None
    allow_missing: bool = False
    #: The threads that a pass over one block may use.
    n_jobs: int | None = None

    @abc.abstractmethod
    def reduce(self, function: Callable[[Rows], T]) -> T:
        """``function(block)`` for each block that has rows, added up in order with ``+``."""

    @abc.abstractmethod
    def map(self, function: Callable[[Rows], Array]) -> Any:
        """``function(block)`` for each block, joined along the first axis."""

    @functools.cached_property
    def survey(self) -> Survey:
        """Sizes and column moments, from one pass that also finds any bad value."""
        return self.reduce(functools.partial(survey_block, self.n_jobs)).checked()

    @property
    def is_labelled(self) -> bool:
        return (self.rows or self.survey).top_label >= 0

    @property
    def total_weight(self) -> float:
        return self.survey.total_weight if self.rows is None else self.rows.total_weight

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """About ``size`` rows that stand for all, with the same total weight; all, if no more.

        One row comes from each of ``size`` equal runs of weight. So sorted data is sampled as well
        as shuffled, weights act as repeats, and the cut into blocks does not matter.
        """
        survey, positions = self.survey, None
        if survey.n_rows > size:
            positions = (np.arange(size) + rng.random(size)) * (survey.total_weight / size)
        picked: Picked = self.reduce(functools.partial(pick_at, positions, survey.block_bounds))
        return picked.as_rows(self.allow_missing)


class InMemory(Source):
    """One array, which is never copied."""

    rows: Rows

    def __init__(self, rows: Rows, template: Any = None, n_jobs: int | None = None) -> None:
        self.rows, self.template = rows, rows.X if template is None else template
        self.n_features, self.is_single = rows.X.shape[1], rows.element == "float32"
        self.allow_missing, self.n_jobs = rows.allow_missing, n_jobs

    def reduce(self, function: Callable[[Rows], T]) -> T:
        return function(self.rows)

    def map(self, function: Callable[[Rows], Array]) -> Array:
        return function(self.rows)


def changed_rows(mend: str) -> ValueError:
    return ValueError(f"The rows of X changed between two passes over them. {mend}")


class Sequential(Source):
    """Blocks that this process reads one after another, each of which the threads share."""

    #: What to do about rows that changed.
    _mend: str
    _fingerprints: list[int] | None = None

    @abc.abstractmethod
    def _read(self) -> Iterator[Rows]:
        """The blocks that have rows, numbered from 0."""

    def _blocks(self) -> Iterator[Rows]:
        """One pass, held to be the same as the first."""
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
        return add_up(map(function, self._blocks()))

    def map(self, function: Callable[[Rows], Array]) -> Array:
        return np.concatenate([function(rows) for rows in self._blocks()])
