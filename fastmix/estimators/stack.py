"""Many fitted estimators of one shape, held as one, with a first axis on every attribute."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Union

import numpy as np
from sklearn.base import BaseEstimator, clone

from ..kernels import Array
from ..model.families import Family, family_named
from .assignment import COVARIANCE_ATTRIBUTES, forget_assignments
from .loadings import is_low_rank

#: Attributes, each an array, a dict of arrays, or the stack of an inner estimator.
Stacked = dict[str, Union[Array, dict[str, Array], "Stack"]]
#: These describe the columns, which all groups share.
COLUMN_ATTRIBUTES = "n_features_in_", "feature_names_in_"
# The length of this one differs from fit to fit.
_HISTORY = "lower_bounds_"


def fitted_attributes(estimator: BaseEstimator) -> dict[str, Any]:
    names = (name for name in vars(estimator) if name.endswith("_") and not name.startswith("_"))
    return {name: vars(estimator)[name] for name in names if name not in COLUMN_ATTRIBUTES}


def _joined(numbers: Sequence[Array], arrays: Sequence[Array], n_groups: int, gap: object) -> Array:
    """Each array's entries at these numbers, with ``gap`` where an array is smaller than others.

    A number that no array has gets NaN, or else the dtype's zero.
    """
    shape = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)
    result = np.zeros((n_groups, *shape), np.result_type(*{array.dtype for array in arrays}))
    if is_real := result.dtype.kind == "f":
        result[...] = np.nan
    for own, array in zip(numbers, arrays):
        if is_real and array.shape[1:] != result.shape[1:]:
            result[own] = gap
        corner: tuple = own, *map(slice, array.shape[1:])
        result[corner] = array
    return result


def shape_key(value: Any) -> Hashable:
    """Fitted estimators can share a stack if this is equal."""
    if not isinstance(value, BaseEstimator):
        return None if isinstance(value, dict) else np.shape(value)
    attributes = fitted_attributes(value)
    shapes = [(name, shape_key(each)) for name, each in attributes.items() if name != _HISTORY]
    return getattr(value, "covariance_type", None), *shapes


def _unstacked(name: str, value: Array) -> object:
    if name == _HISTORY:
        return value[~np.isnan(value)].tolist()
    if name == "weight_concentration_" and value.ndim == 2:
        return tuple(value.copy())
    return value.tolist() if value.ndim == 0 or value.dtype.kind == "U" else value.copy()


class Stack(NamedTuple):
    template: BaseEstimator  # unfitted, with the parameters that all of them have
    attributes: Stacked

    @classmethod
    def of(cls, estimators: Sequence[BaseEstimator]) -> "Stack":
        """From fitted estimators with equal `shape_key`."""

        def stacked(values: list) -> Array | dict | Stack:
            if isinstance(values[0], BaseEstimator):
                return cls.of(values)
            if isinstance(values[0], dict):
                return {key: stacked([value[key] for value in values]) for key in values[0]}
            arrays = [np.asarray(value)[None] for value in values]
            return _joined(list(np.arange(len(arrays))[:, None]), arrays, len(arrays), np.nan)

        attributes = stacked([fitted_attributes(estimator) for estimator in estimators])
        return cls(clone(estimators[0]), attributes)  # type: ignore[arg-type]

    def as_dict(self, describe: Callable[[BaseEstimator], object] = lambda each: each) -> dict:
        """The keys of the saved format, with each template as ``describe`` gives it."""
        attributes = {
            name: value.as_dict(describe) if isinstance(value, Stack) else value
            for name, value in self.attributes.items()
        }
        return {"template": describe(self.template), "attributes": attributes}

    @classmethod
    def from_dict(cls, state: dict) -> "Stack":
        attributes = {
            name: cls.from_dict(value) if isinstance(value, dict) and "template" in value else value
            for name, value in state["attributes"].items()
        }
        return cls(state["template"], attributes)

    @property
    def size(self) -> tuple[int, ...]:
        """The number of components and of features."""
        return np.shape(np.asarray(self.innermost.attributes["means_"]))[1:]

    @property
    def innermost(self) -> "Stack":
        """The stack of mixtures itself, which for a search is that of its winners."""
        inner = (value for value in self.attributes.values() if isinstance(value, Stack))
        return next(inner, self)

    def take(self, chosen: Array) -> "Stack":
        def taken(value: Array | dict | Stack) -> Array | dict | Stack:
            if isinstance(value, dict):
                return {key: taken(each) for key, each in value.items()}
            return value.take(chosen) if isinstance(value, Stack) else value[chosen]

        return Stack(self.template, taken(self.attributes))  # type: ignore[arg-type]

    def estimator(self, place: int, columns: dict[str, object]) -> BaseEstimator:
        """One of them, as a copy. ``columns`` holds the attributes that describe the features."""

        def unstacked(name: str, value: Array | dict | Stack) -> object:
            if isinstance(value, Stack):
                return value.estimator(place, columns)
            if isinstance(value, dict):
                return {key: unstacked(key, each) for key, each in value.items()}
            return _unstacked(name, value[place, ...])

        estimator = copy.deepcopy(self.template)
        vars(estimator).update({name: unstacked(name, v) for name, v in self.attributes.items()})
        if self.innermost is self:
            vars(estimator).update(columns)
            forget_assignments(estimator)
        return estimator


class Part(NamedTuple):
    """The models of some groups."""

    groups: Array  # by number
    stack: Stack


def _attribute(stack: Stack, name: str) -> object:
    if name in COVARIANCE_ATTRIBUTES and is_low_rank(stack.template):  # computed when it is read
        places = range(len(np.asarray(stack.attributes["means_"])))
        return np.stack([getattr(stack.estimator(place, {}), name) for place in places])
    return stack.attributes.get(name)


def _public_family(stack: Stack) -> Family:
    """The family whose shape ``covariances_`` has."""
    return family_named("full" if is_low_rank(stack.template) else stack.template.covariance_type)


def _as_whole_matrices(stack: Stack, values: Array) -> Array:
    family = _public_family(stack)
    return family.layout.to_full(family.from_public(values), *stack.size)


def gathered(parts: Sequence[Part], name: str, n_groups: int) -> Array | dict[str, Array] | None:
    """One attribute of all the groups, read-only, or None if they have no such attribute."""
    stacks = [stack if name in stack.attributes else stack.innermost for _, stack in parts]
    values: list = [_attribute(stack, name) for stack in stacks]
    if not all(isinstance(value, np.ndarray | dict) for value in values):
        return None
    if name in COVARIANCE_ATTRIBUTES:
        shapes = {_public_family(stack).public_shape(2, 3) for stack in stacks}
        if len(shapes) > 1:
            values = list(map(_as_whole_matrices, stacks, values))

    def join(arrays: list[Array]) -> Array:
        gap = 0.0 if name == "weights_" else np.nan
        result = _joined([part.groups for part in parts], arrays, n_groups, gap)
        result.setflags(write=False)
        return result

    if isinstance(values[0], dict):
        return {key: join([value[key] for value in values]) for key in values[0]}
    return join(values)
