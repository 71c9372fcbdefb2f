"""Immutable values that may hold a batch of problems, along a leading axis of every array."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from ..kernels import Array, all_set, any_set
from .errors import DegenerateError

T = TypeVar("T")
_ARRAYS = np.ndarray, np.generic


class cached(Generic[T]):
    """`functools.cached_property` without the lock that it takes before Python 3.12."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._function(instance)
        return value


class Value:
    """A base for immutable classes. Subclasses list their fields, and make arrays read-only."""

    #: The fields with an entry for each problem, and those that the problems share.
    _per_problem: ClassVar[tuple[str, ...]]
    _shared: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _from_fields(cls, **fields: object) -> Self:
        self = object.__new__(cls)
        object.__setattr__(self, "__dict__", fields)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable. Make a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)


def map_arrays(function: Callable[..., Array], first: T, *others: T) -> T:
    """Apply ``function`` to corresponding arrays of like values, tuples or dicts, at any depth."""
    value: Any = first
    parts: tuple[Any, ...] = (first, *others)
    if isinstance(value, _ARRAYS):
        value = function(*parts)
    elif isinstance(value, Value):
        fields = {name: getattr(value, name) for name in value._shared}
        for name in value._per_problem:
            fields[name] = map_arrays(function, *[getattr(part, name) for part in parts])
        value = value._from_fields(**fields)
    elif isinstance(value, tuple):
        items = [map_arrays(function, *each) for each in zip(*parts)]
        value = type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    elif isinstance(value, dict):
        shared = [key for key in value if all(key in part for part in parts)]
        value = {key: map_arrays(function, *[part[key] for part in parts]) for key in shared}
    return value


def take(batch: T, problems: Array | int | slice | None) -> T:
    """Some problems by number or mask, one alone by an integer, or with None a batch of one."""
    if isinstance(problems, np.ndarray):  # `take` is several times as fast as indexing
        numbers = problems.nonzero()[0] if problems.dtype == bool else problems
        return map_arrays(lambda array: array.take(numbers, axis=0), batch)
    return map_arrays(lambda array: array[problems], batch)


def concatenate(batches: Sequence[T]) -> T:
    return map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


def stack(problems: Sequence[T]) -> T:
    return map_arrays(lambda *arrays: np.stack(arrays), *problems)


def where(mask: Array, chosen: T, other: T) -> T:
    """For each problem, ``chosen`` where the mask is set and else ``other``."""
    if not any_set(mask):
        return other
    if all_set(mask):
        return chosen

    numbers = mask.nonzero()[0]

    def blend(a: Array, b: Array) -> Array:
        blended = b.copy()
        blended[numbers] = a.take(numbers, axis=0)
        return blended

    return map_arrays(blend, chosen, other)


def take_unless_shared(array: T, ndim: int, problems: Array | int) -> T:
    """`take`, for a setting that all the problems share if it has only ``ndim`` dimensions."""
    return take(array, problems) if np.ndim(array) > ndim else array  # type: ignore[arg-type]


@contextlib.contextmanager
def numbered(problems: Array | int, n_problems: int) -> Iterator[None]:
    """Make an error about some of a batch's problems mark them among all of its problems."""
    try:
        yield
    except DegenerateError as error:
        mask = np.zeros(n_problems, bool)
        mask[problems] = error.problems
        error.problems = mask
        raise
