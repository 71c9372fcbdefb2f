"""The estimators with scikit-learn's defaults: the same seed gives the same model, sooner."""

import functools
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .estimators import bayesian, gaussian
from .estimators.attributes import read_mixture
from .estimators.fallback import stock_class
from .estimators.progress import Lines
from .fitting.starts import Given
from .kernels import Array
from .model.maximization import LenientMaximizer, Maximizer
from .model.sampling import draw_like_sklearn

__all__ = ["BayesianGaussianMixture", "GaussianMixture"]

_DEFAULTS = {"tol": 1e-3, "reg_covar": 1e-6, "max_iter": 100, "init_params": "kmeans"}


class _LikeSklearn:
    _progress = Lines
    random_state: Any

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        mixture = read_mixture(self, need_covariances=True)
        covariances, rng = mixture.blocks.matrices, check_random_state(self.random_state)
        return draw_like_sklearn(mixture.weights, mixture.means, covariances, n_samples, rng)


class GaussianMixture(_LikeSklearn, gaussian.GaussianMixture):
    """`fastmix.GaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"`` and ``on_empty="keep"``.
    """

    __init__ = functools.partialmethod(  # type: ignore[assignment]
        gaussian.GaussianMixture.__init__, **_DEFAULTS, on_empty="keep"
    )

    def _given(self, maximizer: Maximizer, d: int) -> Given:
        if self.weights_init is not None:  # scikit-learn's own check, for its exact messages
            stock = stock_class(type(self))(self.n_components, weights_init=self.weights_init)
            stock._check_parameters(np.empty((0, d)))
        return super()._given(maximizer, d)

    def _maximizer(self, default_floor: Any, n_components: int, d: int) -> Maximizer:
        maximizer = super()._maximizer(default_floor, n_components, d)
        return LenientMaximizer(**vars(maximizer)) if self.reg_covar == 0 else maximizer

    def _mean_log_density(self, X: Any, sample_weight: Any) -> float:
        if sample_weight is None and self._dtype is np.float32:  # rounded as scikit-learn's is
            return float(self.score_samples(X).mean())
        return super()._mean_log_density(X, sample_weight)


class BayesianGaussianMixture(_LikeSklearn, bayesian.BayesianGaussianMixture):
    """`fastmix.BayesianGaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"``, ``mean_precision_prior=None`` and ``covariance_prior=None``.
    """

    __init__ = functools.partialmethod(  # type: ignore[assignment]
        bayesian.BayesianGaussianMixture.__init__,
        **_DEFAULTS,
        mean_precision_prior=None,
        covariance_prior=None,
    )
