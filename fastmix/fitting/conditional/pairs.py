"""Inputs and outputs that lie in two arrays, read as one table."""

import functools
import operator
from collections.abc import Callable, Iterator
from itertools import starmap
from typing import TypeVar

import numpy as np

from ...data import InMemory, Source
from ...data.sampling import distinct
from ...kernels import Array, Engine, Rows
from ...model.prediction import runs

T = TypeVar("T")

# A joined batch stays in the last cache between its copy and its pass.
_BATCH_ELEMENTS = 1 << 18


def _joined(X: Array, Y: Array) -> Array:
    """X beside Y in float64, by columns: NumPy copies those much faster than short rows."""
    columns = np.empty((X.shape[1] + Y.shape[1], len(X)))
    columns[: X.shape[1]], columns[X.shape[1] :] = X.T, Y.T
    return columns.T


class Pairs(Source):
    """The columns of X, then those of Y (float64). They are joined only a batch at a time."""

    def __init__(self, inputs: Rows, Y: Array, engine: Engine) -> None:
        #: The columns of X alone, which are read in place.
        self.inputs, self._Y, self.engine = InMemory(inputs, engine), Y, engine
        #: Both, read in place. This serves a pass, but nothing that looks at ``Rows.X`` itself.
        self.both = InMemory(Rows(inputs.X, inputs.weights, outputs=Y, name="X or y"), engine)
        self.n_features, self.is_float32 = inputs.X.shape[1] + Y.shape[1], False
        self.template, self._runs = inputs.X, runs(len(Y), self.n_features, _BATCH_ELEMENTS)
        self.rows = self.table if len(self._runs) == 1 else None

    @functools.cached_property
    def table(self) -> Rows:
        """All of the rows joined, which is a copy: for samples."""
        return self._batch(0, slice(None))

    @property
    def one_row(self) -> float:
        """The weight that counts as a row: 1, or the mean weight if that is less."""
        return min(self.total_weight / self.summary.n_rows, 1.0)

    def _batch(self, index: int, run: slice) -> Rows:
        inputs = self.inputs.rows
        weights = None if inputs.weights is None else inputs.weights[run]
        return Rows(_joined(inputs.X[run], self._Y[run]), weights, name="X or y", index=index)

    def _batches(self) -> Iterator[Rows]:
        return iter([self.rows]) if self.rows else starmap(self._batch, enumerate(self._runs))

    def reduce(self, function: Callable[[Rows], T]) -> T:
        results = (function(batch) for batch in self._batches() if batch.total_weight > 0)
        return functools.reduce(operator.add, results)

    def map(self, function: Callable[[Rows], Array]) -> Array:
        return np.concatenate([function(batch) for batch in self._batches()])

    def distinct_sample(self, size: int, rng: np.random.Generator) -> "Pairs":
        """A sample in sorted order with equal rows merged, so that repeats are just weights."""
        rows, d = distinct(self.sample(size, rng)), self.inputs.n_features
        return Pairs(Rows(rows.X[:, :d], rows.weights), rows.X[:, d:], self.engine)
