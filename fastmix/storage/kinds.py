"""The fixed table of what a file can hold, with how each is taken apart and put together."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .. import compat
from ..estimators.assignment import COVARIANCE_ATTRIBUTES, forget_assignments, last_assigned
from ..estimators.attributes import public_arrays
from ..estimators.bayesian import BayesianGaussianMixture
from ..estimators.conditional import ConditionalMixture
from ..estimators.gaussian import GaussianMixture
from ..estimators.grouped import GroupedMixture
from ..estimators.merged import MergedMixture
from ..estimators.selection import MixtureSearch
from ..estimators.stack import Part, Stack
from ..estimators.student import StudentMixture
from ..estimators.validation import check_parameters
from ..fitting.online import Sketch, Stream
from ..model import Mixture, Statistics
from ..model.background import WithBackground
from ..model.student import StudentComponents
from . import checks

State = dict[str, Any]

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class Kind(NamedTuple):
    cls: type
    state: Callable[[Any], State]
    restore: Callable[[State], Any]


def _restore_mixture(cls: type[Mixture], state: State) -> Mixture:
    mixture = object.__new__(cls)
    mixture.__setstate__(state)
    return checks.mixture(mixture)


def _mixture(cls: type[Mixture]) -> Kind:
    return Kind(cls, cls.__getstate__, functools.partial(_restore_mixture, cls))


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _estimator_state(estimator: BaseEstimator) -> State:
    check_is_fitted(estimator)
    state = estimator.get_params(deep=False)
    state |= {name: value for name, value in vars(estimator).items() if _is_fitted_name(name)}
    if last_assigned(estimator):  # in float64, so that the file scores the same bits
        agreeing = public_arrays(estimator.mixture_, np.float64)
        state |= {name: agreeing[name] for name in COVARIANCE_ATTRIBUTES}
    if isinstance(estimator, ConditionalMixture):
        state["y_names"] = estimator._y_names
    return state | ({"stream": estimator._stream} if "_memory" in vars(estimator) else {})


def _restore_estimator(cls: type, check: Callable[[Any], None], state: State) -> Any:
    fitted = {name: state.pop(name) for name in list(state) if _is_fitted_name(name)}
    stream = state.pop("stream", None)
    if "y_names" in state:
        fitted["_y_names"] = state.pop("y_names")
    estimator = cls(**state)
    check_parameters(estimator)
    vars(estimator).update(fitted)
    if stream is not None:
        estimator._stream = stream
    check(estimator)
    forget_assignments(estimator)
    return estimator


def _estimator(cls: type, check: Callable[[Any], None]) -> Kind:
    return Kind(cls, _estimator_state, functools.partial(_restore_estimator, cls, check))


def _wrapper_state(wrapper: BaseEstimator) -> State:
    """The unfitted ``estimator`` goes as its parameters, and a frozen one is ``estimator_``."""
    inner = wrapper.estimator
    parameters = None if isinstance(inner, FrozenEstimator) else inner.get_params(deep=False)
    return _estimator_state(wrapper) | {"estimator": parameters}


def _wrapper(cls: type, check: Callable[[Any], None]) -> Kind:
    """The kind of an estimator that fits a clone of its ``estimator`` as ``estimator_``."""

    def restore(state: State) -> Any:
        fitted, parameters = state["estimator_"], state["estimator"]
        inner = FrozenEstimator(fitted) if parameters is None else kind_of(fitted).cls(**parameters)
        return _restore_estimator(cls, check, state | {"estimator": inner})

    return Kind(cls, _wrapper_state, restore)


def _stream_state(stream: Stream) -> State:
    keys = "n_rows weight statistics sketch steps seed n_refitted baseline surprise"
    stream = stream.without_rows()
    return {key: getattr(stream, key) for key in keys.split()}


def _sketch_state(sketch: Sketch) -> State:
    return {key: getattr(sketch, key) for key in ("cells", "sizes", "labels", "intake")}


class _Unfitted(NamedTuple):
    """An estimator that only gives its options to another."""

    estimator: BaseEstimator


def _unfitted_state(unfitted: _Unfitted) -> State:
    kind = kind_of(unfitted.estimator)
    name = next(name for name in KINDS if KINDS[name] is kind)
    return {"kind": name, "parameters": unfitted.estimator.get_params(deep=False)}


def _restore_unfitted(state: State) -> BaseEstimator:
    estimator = KINDS[state["kind"]].cls(**state["parameters"])
    check_parameters(estimator)
    return estimator


def _grouped_state(model: GroupedMixture) -> State:
    state, labels = _estimator_state(model), model.groups_
    return state | {
        "estimator": _Unfitted(model.estimator),
        "groups_": labels.tolist() if labels.dtype == object else labels,  # which may hold tuples
        "parts": [{"groups": groups, **stack.as_dict(_Unfitted)} for groups, stack in model._parts],
        "errors": model._errors,
    }


def _restore_grouped(state: State) -> GroupedMixture:
    parts, errors, labels = state.pop("parts"), state.pop("errors"), state["groups_"]
    if isinstance(labels, list):
        state["groups_"] = np.fromiter(labels, object, len(labels))

    def complete(model: GroupedMixture) -> None:
        model._parts = [Part(part["groups"], Stack.from_dict(part)) for part in parts]
        model._errors = errors
        checks.grouped(model)
        for groups, _ in model._parts:  # the others of a part have the same shapes
            first = model[model.groups_[groups[0]]]
            for estimator in first, getattr(first, "best_estimator_", first):
                kind = kind_of(estimator)
                kind.restore(kind.state(estimator))

    return _restore_estimator(GroupedMixture, complete, state)


def _statistics_state(statistics: Statistics) -> State:
    return {name: getattr(statistics, name) for name in ("counts", "means", "scatter", "kind")}


def _restore_random_state(state: State) -> np.random.RandomState:
    checks.random_state(state)
    rng = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]](0))
    rng.set_state(state)
    return rng


#: The models.
KINDS = {
    "Mixture": _mixture(Mixture),
    "Mixture with a background": _mixture(WithBackground),
    "Mixture of Student's t": _mixture(StudentComponents),
    "GaussianMixture": _estimator(GaussianMixture, checks.gaussian),
    "BayesianGaussianMixture": _estimator(BayesianGaussianMixture, checks.bayesian),
    "compat.GaussianMixture": _estimator(compat.GaussianMixture, checks.gaussian),
    "compat.BayesianGaussianMixture": _estimator(compat.BayesianGaussianMixture, checks.bayesian),
    "ConditionalMixture": _estimator(ConditionalMixture, checks.conditional),
    "MixtureSearch": _estimator(MixtureSearch, checks.search),
    "StudentMixture": _estimator(StudentMixture, checks.student),
    "GroupedMixture": Kind(GroupedMixture, _grouped_state, _restore_grouped),
    "MergedMixture": _wrapper(MergedMixture, checks.merged),
}
#: The other objects that a model may hold.
PARTS = {
    "Stream": Kind(Stream, _stream_state, lambda state: Stream(**state)),
    "Sketch": Kind(Sketch, _sketch_state, lambda state: Sketch(**state)),
    "Unfitted": Kind(_Unfitted, _unfitted_state, _restore_unfitted),
    "Statistics": Kind(Statistics, _statistics_state, lambda state: Statistics(**state)),
    "RandomState": Kind(
        np.random.RandomState, lambda rng: rng.get_state(legacy=False), _restore_random_state
    ),
}


def kind_of(model: object) -> Kind:
    for kind in KINDS.values():
        if type(model) is kind.cls:
            return kind
    name = f"{type(model).__module__}.{type(model).__qualname__}"
    raise TypeError(f"A file holds one of fastmix's {', '.join(KINDS)}, and not a {name}.")
