"""Rows that have error covariances, seen without them."""

import functools
from collections.abc import Callable
from typing import Any

from ..kernels import Array, Rows
from .source import InMemory, Source, T


def _without_errors(function: Callable[[Rows], T], rows: Rows) -> T:
    return function(rows.replace(error_covariances=None))


class _Observed(Source):
    def __init__(self, source: Source) -> None:
        for name in ("n_features", "is_float32", "template", "allow_missing", "engine"):
            setattr(self, name, getattr(source, name))
        self._source = source

    def reduce(self, function: Callable[[Rows], T]) -> T:
        return self._source.reduce(functools.partial(_without_errors, function))

    def map(self, function: Callable[[Rows], Array]) -> Any:
        return self._source.map(functools.partial(_without_errors, function))


def observed(source: Source) -> Source:
    """The same rows as if they were exact."""
    if source.rows is None:
        plain: Source = _Observed(source)
    else:
        plain = InMemory(
            source.rows.replace(error_covariances=None), source.engine, source.template
        )
    plain.summary = source.summary.without_errors()
    return plain
