"""The attributes and the options of ``covariance_type="low_rank"``."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..data import Source
from ..kernels import FULL, Array, Covariances, transposed
from ..model import Mixture
from ..model.families import FAMILIES, UNCONSTRAINED, Family
from ..model.validation import as_parameter

LOADING_ATTRIBUTES = "loadings_", "noise_variances_"
_REFUSED_OPTIONS = "allow_missing", "background", "prior", "precisions_init"


def is_low_rank(estimator: BaseEstimator) -> bool:
    return bool(estimator.covariance_type == "low_rank")


def check_low_rank(estimator: BaseEstimator, source: Source, resumes: bool = False) -> None:
    """Refuse, before any work, what low-rank covariances do not combine with."""
    given = {name: getattr(estimator, name, None) for name in _REFUSED_OPTIONS}
    given["error_covariances"] = source.summary.top_error
    for name, value in given.items():
        if value is not None and not (np.isscalar(value) and not value):
            raise ValueError(f"covariance_type='low_rank' does not combine with {name}.")
    if resumes and np.shape(getattr(estimator, "loadings_", ()))[2:] != (estimator.n_factors,):
        raise ValueError(
            f"warm_start resumes a model that does not have n_factors={estimator.n_factors}. Set "
            "warm_start=False to start afresh."
        )


def loading_arrays(mixture: Mixture, dtype: type) -> dict[str, Array]:
    """The four attributes that hold a low-rank mixture.

    The factors are orthogonal in units of the noise, strongest first, and signed so that the
    largest loading in those units is positive.
    """
    matrices, factors = mixture.factored.matrices, mixture.factored.factors
    axes, noise = factors[:, 1:], matrices[:, 0]
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=2)[..., None], axis=2))
    if not np.finfo(dtype).tiny < noise.min() <= np.abs(matrices).max() < np.finfo(dtype).max:
        dtype = np.float64  # float32 holds these rows, but not their squares
    values = {
        "weights_": mixture.weights,
        "means_": mixture.means,
        "loadings_": transposed(axes * signs / factors[:, :1]),
        "noise_variances_": noise,
    }
    return {name: np.array(value, dtype, order="C") for name, value in values.items()}


def read_loadings(estimator: BaseEstimator) -> tuple[Family, Covariances]:
    """The covariances that ``loadings_`` and ``noise_variances_`` describe now."""
    if missing := [name for name in LOADING_ATTRIBUTES if not hasattr(estimator, name)]:
        raise NotFittedError(f"This {type(estimator).__name__} has means_, but no {missing[0]}.")
    (K, d), last_axis = np.shape(estimator.means_), np.shape(estimator.loadings_)[-1:]
    loadings = as_parameter(estimator.loadings_, (K, d, max((1, *last_axis))), "loadings_")
    noise = as_parameter(estimator.noise_variances_, (K, d), "noise_variances_")
    if noise.min() <= 0:
        raise ValueError("noise_variances_ must be positive.")
    matrices = np.concatenate([noise[:, None], transposed(loadings)], axis=1)
    family = FAMILIES["low_rank"].holding(matrices)
    return family, family.factorize(matrices, d)


def whole_matrices(estimator: BaseEstimator, name: str) -> Array:
    """One of scikit-learn's three attributes, (K, d, d). It is not kept, so it is read-only."""
    (family, factored), (K, d) = read_loadings(estimator), np.shape(estimator.means_)
    matrices = family.layout.to_full(factored.matrices, K, d)
    if name != "covariances_":
        factors = UNCONSTRAINED[FULL].factorize(matrices, d).factors
        matrices = FULL.precisions(factors) if name == "precisions_" else transposed(factors)
    matrices.setflags(write=False)
    return matrices
