"""Between a `Mixture` and scikit-learn's fitted attributes."""

import copy
import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..kernels import (
    Array,
    Covariances,
    Gaussians,
)
from ..model import Mixture
from ..model.families import Family, family_named

_MIXTURE = "weights_", "means_", "precisions_cholesky_", "covariances_"
_SCORED = *_MIXTURE, "weight_concentration_", "mean_precision_", "degrees_of_freedom_"
_MOST_REMEMBERED, _MOST_REMEMBERED_VALUES = 32, 1 << 14


def _flip(family: Family, factors: Array) -> Array:
    """The kernels hold lower triangles, and ``precisions_cholesky_`` their transposes."""
    return factors if family.layout.is_diagonal else factors.transpose(0, 2, 1)


def _is_ill_conditioned_for(dtype: type, mixture: Mixture) -> bool:
    """Whether rounding the covariances to ``dtype`` would visibly change their narrowest axes."""
    layout, factored = mixture.family.layout, mixture.factored
    precisions = layout.diagonals(layout.precisions(factored.factors))
    return (precisions * layout.diagonals(factored.matrices)).max() * np.finfo(dtype).eps > 1e-3


def write_mixture(estimator: Any, mixture: Mixture, dtype: type, widens: bool = False) -> None:
    """With ``widens``, covariances and precisions that ``dtype`` cannot hold are float64."""
    family, factored = mixture.family, mixture.factored
    values = {
        "covariances_": factored.matrices,
        "precisions_": family.layout.precisions(factored.factors),
        "precisions_cholesky_": _flip(family, factored.factors),
    }
    values = {name: family.to_public(part, *mixture.means.shape) for name, part in values.items()}
    values |= {"weights_": mixture.weights, "means_": mixture.means}
    limit = np.finfo(dtype).max
    if max(np.abs(values["covariances_"]).max(), np.abs(values["precisions_"]).max()) > limit:
        dtype = np.float64  # float32 holds these rows, but not their squares
    dtypes = dict.fromkeys(values, dtype)
    if widens and dtype is np.float32 and _is_ill_conditioned_for(dtype, mixture):
        dtypes["covariances_"] = dtypes["precisions_"] = np.float64
    for name, value in values.items():
        # A model too large to be remembered keeps the kernels' layout, so scoring need not copy it.
        is_large = value.size == factored.factors.size > _MOST_REMEMBERED_VALUES // 2
        is_turned = is_large and name == "precisions_cholesky_"
        setattr(estimator, name, np.array(value, dtypes[name], order="K" if is_turned else "C"))


def _read(estimator: Any, name: str, shape: tuple[int, ...], is_kept: bool = True) -> Array:
    value = (np.array if is_kept else np.asarray)(getattr(estimator, name), np.float64)
    if value.shape != shape:
        raise ValueError(f"{name} has shape {value.shape}, but means_ calls for {shape}.")
    if not np.isfinite(value).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return value


def read_mixture(estimator: Any, need_covariances: bool = False) -> Mixture:
    """The mixture that the public attributes describe now, whoever assigned them.

    As in scikit-learn, densities follow ``precisions_cholesky_``. Without it they follow
    ``covariances_``.
    """
    if not hasattr(estimator, "means_"):
        check_is_fitted(estimator, "means_")
    family = family_named(estimator.covariance_type)
    means = _read(estimator, "means_", np.shape(estimator.means_))
    if not hasattr(estimator, "precisions_cholesky_"):
        return Mixture(estimator.weights_, means, estimator.covariances_, family.name)
    if means.ndim != 2:
        raise ValueError(f"means_ must have two dimensions, but has shape {means.shape}.")
    shape = family.public_shape(*means.shape)
    roots = _read(estimator, "precisions_cholesky_", shape, is_kept=need_covariances)
    factors = np.ascontiguousarray(_flip(family, family.from_public(roots)))
    with np.errstate(divide="ignore", invalid="ignore"):
        factors, log_dets = family.triangular(factors, means.shape[1])
    if not math.isfinite(sum(log_dets.tolist())):
        raise ValueError(
            f"precisions_cholesky_ does not factor positive-definite {family.name!r} precisions."
        )
    weights = _read(estimator, "weights_", means.shape[:1])
    if min(each := weights.tolist()) < 0 or not any(each):
        raise ValueError("weights_ must not be negative, or all zero.")
    matrices = np.empty((0, 0, 0))
    if need_covariances and hasattr(estimator, "covariances_"):
        matrices = family.from_public(_read(estimator, "covariances_", shape))
    elif need_covariances:
        matrices = family.layout.precisions(
            family.factorize(family.layout.precisions(factors), means.shape[1]).factors
        )
    factored = Covariances(matrices, factors, log_dets, np.zeros(len(factors), np.uint8))
    return Mixture.of(family, weights, means, factored)


def checksum(estimator: Any) -> int:
    """Tells whether a mixture's attributes have been assigned or edited."""
    total = 0
    for name in _MIXTURE:
        values = np.asarray(getattr(estimator, name, ()))
        total = zlib.crc32(values.tobytes(), total)
    return total


def remembered(build: Callable[[Any], Gaussians]) -> Callable[[Any], Gaussians]:
    """Spare a small model the cost of ``build`` each time that it scores a few rows.

    The key is the content of the attributes, so an assignment or an edit in place is never missed.
    """
    memory: dict[Any, Gaussians] = {}

    @functools.wraps(build)
    def recall(estimator: Any) -> Gaussians:
        values = [np.asarray(getattr(estimator, name, ()), np.float64) for name in _SCORED]
        if sum([value.size for value in values]) > _MOST_REMEMBERED_VALUES:
            return build(estimator)
        key = estimator.covariance_type, *[(value.shape, value.tobytes()) for value in values]
        if (gaussians := memory.get(key)) is None:
            if len(memory) >= _MOST_REMEMBERED:
                memory.clear()
            gaussians = memory[key] = copy.deepcopy(build(estimator))  # free of the attributes
        return gaussians

    return recall
