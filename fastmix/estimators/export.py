"""A fitted model in the hands of other libraries: as scikit-learn's own class, and in ONNX."""

import copy
import functools
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..kernels import FULL
from ..model import Mixture
from ..model.families import UNCONSTRAINED
from .attributes import public_arrays
from .fallback import sklearn_class, sklearn_parameters
from .validation import defaults

#: The fitted attributes of scikit-learn's two classes.
SKLEARN_ATTRIBUTES = (
    *("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"),
    *("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_"),
    *("weight_concentration_", "mean_precision_", "degrees_of_freedom_"),
    *("weight_concentration_prior_", "mean_precision_prior_", "mean_prior_"),
    *("degrees_of_freedom_prior_", "covariance_prior_"),
)


def check_exportable(estimator: BaseEstimator, target: str) -> None:
    """Other libraries score complete rows with a plain mixture of Gaussians."""
    if sklearn_class(estimator) is None:
        raise ValueError(f"{target} has nothing like {type(estimator).__name__}.")
    if hasattr(estimator, "background_weight_"):
        raise ValueError(f"{target} has nothing like a background.")
    if getattr(estimator, "allow_missing", False):
        raise ValueError(f"{target} cannot score missing values. Set allow_missing=False first.")


def _parameters(estimator: BaseEstimator, mixture: Mixture) -> dict[str, object]:
    """scikit-learn's parameters, without a start that would not suit the exported model."""
    changes = {"n_components": len(mixture.weights), "covariance_type": mixture.covariance_type}
    parameters = sklearn_parameters(estimator) | changes
    unsuited = [] if isinstance(estimator.init_params, str) else ["init_params"]
    if len(mixture.weights) != estimator.n_components:
        unsuited += ["weights_init", "means_init", "precisions_init"]
    if mixture.covariance_type != estimator.covariance_type:
        unsuited += ["precisions_init"]
    return {name: value for name, value in parameters.items() if name not in unsuited}


def to_sklearn(
    estimator: BaseEstimator, mixture: Mixture, dtype: type, cls: type | None = None
) -> BaseEstimator:
    """A copy with the narrowest of scikit-learn's four families that holds the covariances."""
    check_exportable(estimator, "scikit-learn")
    family, factored = UNCONSTRAINED.get(mixture.family.layout), mixture.factored
    if family is None:
        family = UNCONSTRAINED[FULL]
        factored = family.factorize(mixture.covariance_matrices, mixture.means.shape[1])
    mixture = Mixture.of(family, mixture.weights, mixture.means, factored)
    cls, parameters = cls or sklearn_class(estimator), _parameters(estimator, mixture)
    exported = cls(**{name: value for name, value in parameters.items() if name in defaults(cls)})
    state, names = vars(estimator), (*SKLEARN_ATTRIBUTES, "feature_names_in_")
    vars(exported).update({name: state[name] for name in names if name in state})
    for name, value in public_arrays(mixture, dtype, widens=True).items():
        setattr(exported, name, np.ascontiguousarray(value))
    return copy.deepcopy(exported)


def scorer_of(estimator: BaseEstimator) -> BaseEstimator:
    """The mixture estimator itself, or the winner of a search."""
    return getattr(estimator, "best_estimator_", estimator)


class ConvertsToOnnx:
    """The methods by which skl2onnx finds the converter."""

    def onnx_parser(self) -> Callable[..., object]:
        """:meta private:"""
        from .onnx import declare_outputs

        check_is_fitted(self)
        check_exportable(scorer_of(self), "ONNX")
        return functools.partial(declare_outputs, self)

    def onnx_shape_calculator(self) -> Callable[..., object]:
        """:meta private:"""
        from .onnx import set_shapes

        return set_shapes

    def onnx_converter(self) -> Callable[..., object]:
        """:meta private:"""
        from .onnx import convert

        return convert
