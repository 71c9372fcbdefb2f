"""Whether the parts of a loaded model agree. The kernels trust shapes, so none goes unchecked."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..estimators.assignment import COVARIANCE_ATTRIBUTES
from ..estimators.attributes import read_mixture, read_student
from ..estimators.gaussian import GaussianMixture
from ..estimators.stack import Stack
from ..kernels import Array
from ..model import Mixture
from ..model.validation import as_mixing_weights

Shape = tuple[int, ...]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _arrays(owner: object, shapes: dict[str, Shape], dtypes: str = "fd") -> None:
    """Each of these attributes is a finite array of its shape, with one of these type codes."""
    for name, shape in shapes.items():
        values = np.asarray(getattr(owner, name))
        _require(values.dtype.char in dtypes, f"{name} has dtype {values.dtype}.")
        _require(values.shape == shape, f"{name} has shape {values.shape}, and not {shape}.")
        _require(np.isfinite(values).all(), f"{name} contains NaN or infinity.")


def _present(owner: object, shapes: dict[str, Shape]) -> dict[str, Shape]:
    """The attributes that are there, of those that a model put together by hand may lack."""
    return {name: shape for name, shape in shapes.items() if getattr(owner, name, None) is not None}


def _size(name: str, means: Array) -> Shape:
    _require(means.ndim == 2 and means.size, f"{name} has shape {means.shape}.")
    return means.shape


def _names(key: str, names: Sequence[str] | None, d: int) -> None:
    if names is not None:
        are_names = np.shape(names) == (d,) and all(isinstance(name, str) for name in names)
        _require(are_names, f"{key} does not hold {d} names.")


def _loadings_match(model: Mixture) -> None:
    """The factors whiten each loading as those made afresh do, which may be turned otherwise."""
    layout, (matrices, factors, log_dets, _) = model.family.layout, model.factored
    _require(matrices.shape[1] > 1 and matrices[:, 0].min() > 0, "The noise must be positive.")
    fresh = model.family.factorize(matrices, matrices.shape[2])
    own, wanted = (layout.whiten_matrices(each, matrices) for each in (factors, fresh.factors))
    pairs = (own, wanted), (factors[:, 0], fresh.factors[:, 0]), (log_dets, fresh.log_dets)
    is_same = all(np.allclose(a, b, atol=1e-6) for a, b in pairs)
    _require(is_same, "The covariances do not match their precisions' factors.")


def _factors_match(model: Mixture) -> None:
    """The factors whiten the covariances, to within what rounding to float32 can explain."""
    factors, matrices = model.factored.factors, model.factored.matrices
    if model.family.has_factors:
        _loadings_match(model)
        return
    if model.family.layout.is_diagonal:
        factors, matrices = factors.reshape(-1, 1, 1), matrices.reshape(-1, 1, 1)
    error = np.abs(factors @ matrices @ factors.transpose(0, 2, 1) - np.eye(factors.shape[1]))
    reach = np.abs(factors) @ np.sqrt(np.abs(matrices.diagonal(0, 1, 2)))[..., None]
    allowed = 1e-4 + 1e-5 * reach * reach.transpose(0, 2, 1)
    _require((error <= allowed).all(), "The covariances do not match their precisions' factors.")


def _weights(model: Mixture) -> None:
    weights = np.append(model.weights, getattr(model, "background_weight", []))
    as_mixing_weights(weights, len(weights))


def mixture(model: Mixture) -> Mixture:
    family, factored, (K, d) = model.family, model.factored, _size("means", model.means)
    shape = family.layout.shape(K, d)
    _arrays(model, {"weights": (K,), "means": (K, d)}, "d")
    _arrays(factored, {"matrices": shape, "factors": shape, "log_dets": shape[:1]}, "d")
    _arrays(factored, {"status": shape[:1]}, "B")
    _arrays(model, {"empty": (K,)}, "?")
    _names("feature_names", model.names, d)
    _weights(model)
    _factors_match(model)
    if family.has_factors:
        return model
    factors, log_dets = family.triangular(factored.factors, d)
    is_same = np.array_equal(factors, factored.factors) and np.allclose(log_dets, factored.log_dets)
    _require(is_same, "The factors are not lower triangles with the given log_dets.")
    return model


def _features(estimator: BaseEstimator, d: int) -> None:
    n_features = getattr(estimator, "n_features_in_", d)
    _require(n_features == d, f"n_features_in_ is {n_features}, but the model has {d} features.")
    _names("feature_names_in_", getattr(estimator, "feature_names_in_", None), d)
    if hasattr(estimator, "converged_"):  # which is what warm_start looks for
        _require(isinstance(estimator.lower_bound_, Real), "lower_bound_ is not a number.")


def _mixture_attributes(estimator: BaseEstimator) -> Mixture:
    model, (K, d) = read_mixture(estimator, True), _size("means_", np.asarray(estimator.means_))
    public = model.family.public_shape(K, d)
    shapes = dict.fromkeys(() if model.family.has_factors else COVARIANCE_ATTRIBUTES, public)
    _arrays(estimator, _present(estimator, shapes | {"eigenvalue_floor_": (d,)}))
    _arrays(estimator, _present(estimator, {"floored_": (K,), "empty_": (K,)}), "?")
    _weights(model)
    _factors_match(model)
    _features(estimator, d)
    return model


def gaussian(estimator: BaseEstimator) -> None:
    model, stream = _mixture_attributes(estimator), estimator._stream
    n_rows, weight, past = stream.n_rows, stream.weight, stream.statistics
    is_counted = isinstance(n_rows, Integral) and int(n_rows) >= 0 and 0 <= weight < math.inf
    _require(is_counted, "The stream's counts are not numbers of rows.")
    if past is not None:
        is_alike = past.means.shape == model.means.shape and past.kind == model.family.layout.kind
        _require(is_alike, f"The stream holds {past!r}, which do not belong to {model!r}.")
    if stream.sketch is not None:
        _require(stream.suits(model), f"The stream's sketch does not belong to {model!r}.")


def student(estimator: BaseEstimator) -> None:
    model, (K, d) = read_student(estimator), _size("means_", np.asarray(estimator.means_))
    _arrays(
        estimator, _present(estimator, {"degrees_of_freedom_": (K,), "eigenvalue_floor_": (d,)})
    )
    _arrays(estimator, _present(estimator, {"floored_": (K,), "empty_": (K,)}), "?")
    _weights(model)
    _features(estimator, d)


def bayesian(estimator: BaseEstimator) -> None:
    K, d = _mixture_attributes(estimator).means.shape
    is_process = estimator.weight_concentration_prior_type == "dirichlet_process"
    shapes: dict[str, Shape] = {
        "weight_concentration_": (2, K) if is_process else (K,),
        "mean_precision_": (K,),
        "degrees_of_freedom_": () if estimator.covariance_type == "tied" else (K,),
    }
    _arrays(estimator, shapes)
    for name, least in zip(shapes, (0, 0, d - 1)):
        _require(np.min(getattr(estimator, name)) >= least, f"{name} has values below {least}.")


def conditional(estimator: BaseEstimator) -> None:
    K, d = _size("gate_means_", estimator.gate_means_)
    k = _size("expert_intercepts_", estimator.expert_intercepts_)[1]
    shapes: dict[str, Shape] = {"gate_means_": (K, d), "expert_intercepts_": (K, k)}
    factors = {"gate_precisions_cholesky_": (K, d, d), "expert_precisions_cholesky_": (K, k, k)}
    _arrays(estimator, {**shapes, **factors, "expert_coefs_": (K, k, d)}, "d")
    for name in factors:
        upper = getattr(estimator, name)
        is_factor = not np.tril(upper, -1).any() and (upper.diagonal(0, 1, 2) > 0).all()
        _require(is_factor, f"{name} does not hold upper triangles with positive diagonals.")
    _names("y_names", estimator._y_names, k)
    amplitudes = estimator.gate_log_amplitudes_  # of which some may be -inf
    are_amplitudes = amplitudes.shape == (K,) and math.isfinite(amplitudes.max())
    _require(are_amplitudes, f"gate_log_amplitudes_ does not hold {K} logarithms.")
    _require(
        estimator.y_ndim_ in ((1, 2) if k == 1 else (2,)), f"y_ndim_ does not fit {k} outputs."
    )
    _features(estimator, d)


def search(estimator: BaseEstimator) -> None:
    best = estimator.best_estimator_
    _require(isinstance(best, GaussianMixture), "best_estimator_ is not a GaussianMixture.")
    lengths = {len(column) for column in estimator.results_.values()}
    _require(len(lengths) == 1, "The columns of results_ differ in length.")
    _require(0 <= estimator.best_index_ < min(lengths), "best_index_ is not a row of results_.")


def merged(estimator: Any) -> None:
    K, clusters = len(estimator.mixture_.weights), estimator.component_clusters_
    _arrays(estimator, {"component_clusters_": (K,)}, "ilq")
    _arrays(estimator, {"entropies_": (K,)})
    is_onto = np.array_equal(np.unique(clusters), np.arange(min(estimator.n_clusters_, K + 1)))
    _require(is_onto, "component_clusters_ does not give each of the clusters a component.")


def _lengths(value: object) -> set[int]:
    if isinstance(value, Stack | dict):
        values = value.attributes if isinstance(value, Stack) else value
        return set().union(*map(_lengths, values.values()))
    return {len(value) if isinstance(value, np.ndarray) else -1}


def grouped(estimator: Any) -> None:
    numbers = [*estimator._errors]
    for groups, stack in estimator._parts:
        _require(_lengths(stack) == {len(groups)}, "A part lacks an entry for some of its groups.")
        _require(groups.dtype.kind == "i", f"A part's groups have dtype {groups.dtype}.")
        numbers += groups.tolist()
    is_whole = estimator.groups_.ndim == 1 and sorted(numbers) == [*range(len(estimator.groups_))]
    _require(is_whole, "The parts and the errors do not cover each of groups_ once.")


def random_state(state: dict[str, Any]) -> None:
    """NumPy takes a generator's place in its buffer on trust."""
    places = (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)
    _require(all(0 <= place <= end for place, end in places), "random_state is out of range.")
