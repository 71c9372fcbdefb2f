"""Which of the three attributes that describe the covariances was changed last.

Changing one leaves the other two as they were, since programs reorder or rescale them one after
another. The methods follow the last.
"""

import zlib
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .loadings import whole_matrices

#: In the order in which they count when none was changed later than another.
COVARIANCE_ATTRIBUTES = "precisions_cholesky_", "covariances_", "precisions_"
# Keys of an estimator's own. The second maps each array that a caller has had to its checksum.
LAST_ASSIGNED, HANDED_OUT = "_last_assigned", "_handed_out"


def _checksum(value: object) -> int:
    return zlib.crc32(np.ravel(value, "K").data) if isinstance(value, np.ndarray) else 0


def last_assigned(estimator: BaseEstimator) -> str | None:
    """The attribute that was assigned, or edited in place, last. None if none was since the fit."""
    state = vars(estimator)
    if before := state.get(HANDED_OUT):
        now = {name: _checksum(state.get(name)) for name in before}
        if edited := [name for name in COVARIANCE_ATTRIBUTES if now.get(name) != before.get(name)]:
            state[LAST_ASSIGNED], state[HANDED_OUT] = edited[0], now
    return state.get(LAST_ASSIGNED)


def forget_assignments(estimator: BaseEstimator) -> None:
    """Note that the three attributes agree, as they do after a fit."""
    if getattr(estimator, "_follows_last_assignment", False):
        vars(estimator).update({LAST_ASSIGNED: None, HANDED_OUT: {}})


def peek(estimator: BaseEstimator, name: str) -> Any:
    """An attribute or None, for a reader that will not edit it."""
    value = vars(estimator).get(name)
    return getattr(estimator, name, None) if value is None else value


class Watched:
    """An ordinary attribute, but for telling `last_assigned` of its changes.

    An array is watched for edits only once it has been read, so a model that only scores pays
    nothing for it.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        state, name = {} if estimator is None else vars(estimator), self._name
        if name not in state and estimator is not None and "loadings_" in state:
            return whole_matrices(estimator, name)
        if name not in state:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")
        if HANDED_OUT in state and name not in state[HANDED_OUT]:
            state[HANDED_OUT] = state[HANDED_OUT] | {name: _checksum(state[name])}
        return state[name]

    def __set__(self, estimator: BaseEstimator, value: object) -> None:
        state, name = vars(estimator), self._name
        state[name] = value
        if estimator._follows_last_assignment:
            watched = {name, *state.get(HANDED_OUT, ())}
            state[HANDED_OUT] = {each: _checksum(state.get(each)) for each in watched}
            state[LAST_ASSIGNED] = name

    def __delete__(self, estimator: BaseEstimator) -> None:
        self.__get__(estimator, type(estimator))
        state, name = vars(estimator), self._name
        if last_assigned(estimator) == name:
            state[LAST_ASSIGNED] = None
        if HANDED_OUT in state:
            state[HANDED_OUT] = {each: n for each, n in state[HANDED_OUT].items() if each != name}
        del state[name]
