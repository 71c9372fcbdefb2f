"""Methods and options that other options rule out."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.base import BaseEstimator


def refuse_beside(option: str, others: Mapping[str, object]) -> None:
    """Raise if any of the ``others``, by name, is in use."""
    if refused := [name for name, is_used in others.items() if is_used]:
        raise ValueError(f"{option} does not combine with {' or '.join(refused)}.")


class UnavailableError(ValueError, AttributeError):
    """Both, as `NotFittedError` is, so that tools which ask with `hasattr` are told no."""


class UnlessSet:
    """A method that an estimator lacks while one of these options is set, and that says why."""

    def __init__(self, method: Callable[..., Any], *options: str) -> None:
        self._method, self._options = method, options

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        for option in self._options:
            if getattr(estimator, option, None):
                raise UnavailableError(f"{self._method.__name__} does not combine with {option}.")
        return self._method.__get__(estimator, owner)
