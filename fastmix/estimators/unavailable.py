"""Methods that some options rule out."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator


class UnavailableError(ValueError, AttributeError):
    """Both, as `NotFittedError` is, so that tools which ask with `hasattr` are told no."""


class UnlessSet:
    """A method that an estimator lacks while one of its options is set, and that says why."""

    def __init__(self, option: str, method: Callable[..., Any]) -> None:
        self._option, self._method = option, method

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        if getattr(estimator, self._option, None):
            raise UnavailableError(f"{self._method.__name__} does not combine with {self._option}.")
        return self._method.__get__(estimator, owner)
