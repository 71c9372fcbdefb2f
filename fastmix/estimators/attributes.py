"""Between a `Mixture` and scikit-learn's fitted attributes."""

import copy
import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ..kernels import Array, Covariances, Density
from ..model import Mixture
from ..model.background import WithBackground
from ..model.families import Family, family_named
from ..model.student import StudentComponents
from .assignment import COVARIANCE_ATTRIBUTES, forget_assignments, last_assigned, peek
from .loadings import LOADING_ATTRIBUTES, is_low_rank, loading_arrays, read_loadings

_MIXTURE = "weights_", "means_", "precisions_cholesky_", "covariances_"
_SCORED = "weights_", "means_", "weight_concentration_", "mean_precision_", "degrees_of_freedom_"
_BACKGROUND = "background_weight_", "background_box_"
_MOST_REMEMBERED, _MOST_REMEMBERED_VALUES = 32, 1 << 13


def _flip(family: Family, factors: Array) -> Array:
    """The kernels hold lower triangles, and ``precisions_cholesky_`` their transposes."""
    return factors if family.layout.is_diagonal else factors.swapaxes(-1, -2)


def _is_ill_conditioned_for(dtype: type, mixture: Mixture) -> bool:
    """Whether rounding the covariances to ``dtype`` would visibly change their narrowest axes."""
    layout, factored = mixture.family.layout, mixture.factored
    precisions = layout.diagonals(layout.precisions(factored.factors))
    return (precisions * layout.diagonals(factored.matrices)).max() * np.finfo(dtype).eps > 1e-3


def plain(value: ArrayLike, shape: tuple[int, ...] = ()) -> Any:
    """A Python scalar or, for a batch of problems, an array, which is broadcast to ``shape``."""
    values = np.broadcast_to(value, shape) if shape else np.asarray(value)
    return values if values.ndim else values.tolist()


def public_arrays(mixture: Mixture, dtype: type, widens: bool = False) -> dict[str, Array]:
    """The five attributes that hold a mixture.

    With ``widens``, covariances and precisions that ``dtype`` cannot hold are float64.
    """
    family, factored = mixture.family, mixture.factored
    values = {
        "covariances_": factored.matrices,
        "precisions_": family.layout.precisions(factored.factors),
        "precisions_cholesky_": _flip(family, factored.factors),
    }
    values = {
        name: family.to_public(part, *mixture.means.shape[-2:]) for name, part in values.items()
    }
    values |= {"weights_": mixture.weights, "means_": mixture.means}
    limit = np.finfo(dtype).max
    if max(np.abs(values["covariances_"]).max(), np.abs(values["precisions_"]).max()) > limit:
        dtype = np.float64  # float32 holds these rows, but not their squares
    dtypes = dict.fromkeys(values, dtype)
    if widens and dtype is np.float32 and _is_ill_conditioned_for(dtype, mixture):
        dtypes["covariances_"] = dtypes["precisions_"] = np.float64
    for name, value in values.items():
        # A model too large to be remembered keeps the kernels' layout, so scoring need not copy it.
        is_large = value.size == factored.factors.size > _MOST_REMEMBERED_VALUES
        is_turned = is_large and name == "precisions_cholesky_"
        values[name] = np.array(value, dtypes[name], order="K" if is_turned else "C")
    return values


def write_mixture(
    estimator: BaseEstimator, mixture: Mixture, dtype: type, widens: bool = False
) -> None:
    has_factors = mixture.family.has_factors
    for name in _BACKGROUND + (COVARIANCE_ATTRIBUTES if has_factors else LOADING_ATTRIBUTES):
        vars(estimator).pop(name, None)
    vars(estimator).update(
        loading_arrays(mixture, dtype) if has_factors else public_arrays(mixture, dtype, widens)
    )
    if isinstance(mixture, WithBackground):
        estimator.background_weight_ = float(mixture.background_weight)
        estimator.background_box_ = mixture.box.copy()
    forget_assignments(estimator)


def _read(
    estimator: BaseEstimator, name: str, shape: tuple[int, ...], is_kept: bool = True
) -> Array:
    value = (np.array if is_kept else np.asarray)(peek(estimator, name), np.float64)
    if value.shape != shape:
        raise ValueError(f"{name} has shape {value.shape}, but means_ calls for {shape}.")
    if not np.isfinite(value).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return value


def _from_factors(
    estimator: BaseEstimator, family: Family, K: int, d: int, need_covariances: bool
) -> Covariances:
    shape = family.public_shape(K, d)
    roots = _read(estimator, "precisions_cholesky_", shape, is_kept=need_covariances)
    factors = np.ascontiguousarray(_flip(family, family.from_public(roots)))
    with np.errstate(divide="ignore", invalid="ignore"):
        factors, log_dets = family.triangular(factors, d)
    if not math.isfinite(sum(log_dets.tolist())):
        raise ValueError(
            f"precisions_cholesky_ does not factor positive-definite {family.name!r} precisions."
        )
    if not need_covariances:
        matrices = np.empty((0, 0, 0))
    elif peek(estimator, "covariances_") is not None and last_assigned(estimator) is None:
        matrices = family.from_public(_read(estimator, "covariances_", shape))
    else:
        inverse = family.factorize(family.layout.precisions(factors), d)
        matrices = family.layout.precisions(inverse.factors)
    return Covariances(matrices, factors, log_dets, np.zeros(len(factors), np.uint8))


def _followed(estimator: BaseEstimator) -> str:
    """The attribute that gives the covariances."""
    if is_low_rank(estimator):
        if name := last_assigned(estimator):
            raise ValueError(
                f"covariance_type='low_rank' follows loadings_ and noise_variances_, but {name} "
                "was assigned. Delete it."
            )
        return "loadings_"
    present = (name for name in COVARIANCE_ATTRIBUTES if peek(estimator, name) is not None)
    if name := last_assigned(estimator) or next(present, None):
        return name
    raise NotFittedError(f"This {type(estimator).__name__} has means_, but no covariances_.")


def _weights_and_means(estimator: BaseEstimator) -> tuple[Array, Array]:
    if not hasattr(estimator, "means_"):
        check_is_fitted(estimator, "means_")
    means = _read(estimator, "means_", np.shape(estimator.means_))
    if means.ndim != 2:
        raise ValueError(f"means_ must have two dimensions, but has shape {means.shape}.")
    weights = _read(estimator, "weights_", means.shape[:1])
    if min(each := weights.tolist()) < 0 or not any(each):
        raise ValueError("weights_ must not be negative, or all zero.")
    return weights, means


def read_mixture(estimator: BaseEstimator, need_covariances: bool = False) -> Mixture:
    """The mixture that the public attributes describe now, whoever assigned them."""
    weights, means = _weights_and_means(estimator)
    family, (K, d), name = (
        family_named(estimator.covariance_type),
        means.shape,
        _followed(estimator),
    )
    if name == "loadings_":
        family, factored = read_loadings(estimator)
    elif name == "precisions_cholesky_":
        factored = _from_factors(estimator, family, K, d, need_covariances)
    else:
        factored = family.checked(peek(estimator, name), K, d, name)
        factored = factored if name == "covariances_" else family.inverse(factored, d)
    mixture = Mixture.of(family, weights, means, factored)
    if not hasattr(estimator, "background_weight_"):
        return mixture
    return WithBackground.checked(mixture, estimator.background_weight_, estimator.background_box_)


def read_student(estimator: BaseEstimator) -> Mixture:
    """Like `read_mixture`, for `StudentMixture`."""
    (weights, means), family = (
        _weights_and_means(estimator),
        family_named(estimator.covariance_type),
    )
    scales = family.checked(estimator.scales_, len(means), means.shape[1], "scales_")
    is_given = not isinstance(estimator.degrees_of_freedom, str)
    gaussians = Mixture.of(family, weights, means, scales)
    return StudentComponents.checked(gaussians, estimator.degrees_of_freedom_, is_given)


def checksum(estimator: BaseEstimator) -> int:
    """Tells whether a mixture's attributes have been assigned or edited."""
    total = 0
    for name in *_MIXTURE, last_assigned(estimator):
        if name and (values := peek(estimator, name)) is not None:
            total = zlib.crc32(np.asarray(values).tobytes(), total)
    return total


def remembered(build: Callable[[BaseEstimator], Density]) -> Callable[[BaseEstimator], Density]:
    """Cache the result of ``build`` for a small model, so that scoring a few rows stays cheap.

    The key is the content of the attributes, so an assignment or an edit in place is never missed.
    """
    memory: dict[object, Density] = {}

    @functools.wraps(build)
    def recall(estimator: BaseEstimator) -> Density:
        if not hasattr(estimator, "means_"):
            return build(estimator)
        followed = _followed(estimator)
        given = [
            peek(estimator, followed),
            *[
                getattr(estimator, name, ())
                for name in _SCORED + _BACKGROUND + LOADING_ATTRIBUTES[1:]
            ],
        ]
        values = [np.asarray(value, np.float64) for value in given]
        if sum([value.size for value in values]) > _MOST_REMEMBERED_VALUES:
            return build(estimator)
        key = estimator.covariance_type, followed, *[(v.shape, v.tobytes()) for v in values]
        if (gaussians := memory.get(key)) is None:
            if len(memory) >= _MOST_REMEMBERED:
                memory.clear()
            gaussians = memory[key] = copy.deepcopy(build(estimator))  # free of the attributes
        return gaussians

    return recall
