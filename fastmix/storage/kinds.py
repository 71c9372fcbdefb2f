"""The fixed table of what a file can hold, with how each is taken apart and put together."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import compat
from ..estimators.bayesian import BayesianGaussianMixture
from ..estimators.conditional import ConditionalMixture
from ..estimators.gaussian import GaussianMixture
from ..estimators.selection import MixtureSearch
from ..fitting.online import Stream
from ..model import Mixture, Statistics
from . import checks

State = dict[str, Any]

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class Kind(NamedTuple):
    cls: type
    state: Callable[[Any], State]
    restore: Callable[[State], Any]


def _restore_mixture(state: State) -> Mixture:
    mixture = object.__new__(Mixture)
    mixture.__setstate__(state)
    return checks.mixture(mixture)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _estimator_state(estimator: Any) -> State:
    check_is_fitted(estimator)
    state = estimator.get_params(deep=False)
    state |= {name: value for name, value in vars(estimator).items() if _is_fitted_name(name)}
    return state | ({"stream": estimator._stream} if "_memory" in vars(estimator) else {})


def _restore_estimator(cls: Any, check: Callable[[Any], None], state: State) -> Any:
    fitted = {name: state.pop(name) for name in list(state) if _is_fitted_name(name)}
    stream = state.pop("stream", None)
    estimator = cls(**state)
    estimator._validate_params()
    vars(estimator).update(fitted)
    if stream is not None:
        estimator._stream = stream
    check(estimator)
    return estimator


def _estimator(cls: type, check: Callable[[Any], None]) -> Kind:
    return Kind(cls, _estimator_state, functools.partial(_restore_estimator, cls, check))


def _statistics_state(statistics: Statistics) -> State:
    return {name: getattr(statistics, name) for name in ("counts", "means", "scatter", "kind")}


def _restore_random_state(state: State) -> np.random.RandomState:
    checks.random_state(state)
    rng = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]](0))
    rng.set_state(state)
    return rng


#: The models.
KINDS = {
    "Mixture": Kind(Mixture, Mixture.__getstate__, _restore_mixture),
    "GaussianMixture": _estimator(GaussianMixture, checks.gaussian),
    "BayesianGaussianMixture": _estimator(BayesianGaussianMixture, checks.bayesian),
    "compat.GaussianMixture": _estimator(compat.GaussianMixture, checks.gaussian),
    "compat.BayesianGaussianMixture": _estimator(compat.BayesianGaussianMixture, checks.bayesian),
    "ConditionalMixture": _estimator(ConditionalMixture, checks.conditional),
    "MixtureSearch": _estimator(MixtureSearch, checks.search),
}
#: The other objects that a model may hold.
PARTS = {
    "Stream": Kind(Stream, Stream._asdict, lambda state: Stream(**state)),
    "Statistics": Kind(Statistics, _statistics_state, lambda state: Statistics(**state)),
    "RandomState": Kind(
        np.random.RandomState, lambda rng: rng.get_state(legacy=False), _restore_random_state
    ),
}


def kind_of(model: Any) -> Kind:
    for kind in KINDS.values():
        if type(model) is kind.cls:
            return kind
    name = f"{type(model).__module__}.{type(model).__qualname__}"
    raise TypeError(f"A file holds one of fastmix's {', '.join(KINDS)}, and not a {name}.")
