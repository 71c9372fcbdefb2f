"""The estimators with scikit-learn's defaults: the same seed gives the same model, faster."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import mixture as sklearn_mixture
from sklearn.utils import check_random_state

from .data import Source, is_in_batches
from .estimators import bayesian, gaussian
from .estimators.base import FastMixture
from .estimators.options import DefaultFloor
from .estimators.progress import Lines
from .estimators.validation import Data, defaults
from .fitting.loop import Fit
from .fitting.starts import Given
from .kernels import Array, Density
from .model.errors import SingularCovarianceError
from .model.extension import Extension
from .model.frozen import as_frozen
from .model.maximization import LenientMaximizer, Maximizer
from .model.sampling import draw_like_sklearn

__all__ = ["BayesianGaussianMixture", "GaussianMixture"]

Class = TypeVar("Class", bound=type[FastMixture])

# scikit-learn's words, which its callers match.
_SINGULAR = (
    "Fitting the mixture model failed because some components have ill-defined empirical "
    "covariance (for instance caused by singleton or collapsed samples). Try to decrease the "
    "number of components, increase reg_covar, or scale the input data."
)


def _with_defaults_of(original: type, **others: object) -> Callable[[Class], Class]:
    """Give a class the defaults of scikit-learn's, and ``others`` for parameters of its own."""

    def decorate(cls: Class) -> Class:
        theirs = {name: v for name, v in defaults(original).items() if name != "n_components"}
        cls.__init__ = functools.partialmethod(cls.__init__, **theirs, **others)  # type: ignore
        # A subclass written for scikit-learn may set that class's parameters and no others.
        for name in defaults(cls).keys() - defaults(original).keys():
            setattr(cls, name, defaults(cls)[name])
        return cls

    return decorate


class _LikeSklearn(FastMixture):
    """Where scikit-learn's behaviour is not the one that fastmix would choose."""

    _progress = Lines
    _follows_last_assignment = False

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        try:
            return super()._learn(source, rng)  # type: ignore[safe-super]
        except SingularCovarianceError:
            raise ValueError(_SINGULAR) from None

    def _check_resumable(self) -> None:
        """scikit-learn resumes whatever it has, even if ``n_components`` has changed."""

    def _sums_own_scores(self, X: Data) -> bool:
        """scikit-learn's ``score``, ``bic`` and ``aic`` follow a subclass's ``score_samples``."""
        is_overridden = type(self).score_samples is not FastMixture.score_samples
        return is_overridden or super()._sums_own_scores(X)

    def _mean_log_density(self, X: Data, **per_row: ArrayLike | None) -> float:
        """scikit-learn's mean is rounded to float32. Batches may carry weights, so are summed."""
        is_float32 = hasattr(self, "means_") and self._dtype is np.float32
        if is_float32 and all(v is None for v in per_row.values()) and not is_in_batches(X):
            return float(np.mean(self.score_samples(X)))
        return super()._mean_log_density(X, **per_row)

    def _scored_density(self) -> Density:
        """A Bayesian model scores with its expected log densities, which do not integrate to 1."""
        return self._gaussians()

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        mixture, rng = self.mixture_, check_random_state(self.random_state)
        if isinstance(mixture, Extension):  # which scikit-learn has no draws for
            return super()._draw(n_samples)
        parameters = mixture.weights, mixture.means, mixture.factored.matrices
        return draw_like_sklearn(*parameters, n_samples, rng)


@_with_defaults_of(sklearn_mixture.GaussianMixture, on_empty="keep")
class GaussianMixture(_LikeSklearn, gaussian.GaussianMixture):
    """`fastmix.GaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"`` and ``on_empty="keep"``.
    """

    _widens_covariances = False

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        """An empty component has the weight of ten roundings of a row, since tools divide by it."""
        fit = super()._learn(source, rng)
        least = 10 * np.finfo(self.weights_.dtype).eps / source.summary.n_rows
        frozen = as_frozen(self.frozen, fit.model.family, len(self.weights_))
        is_free = True if frozen is None else ~frozen.weights
        self.weights_[(self.weights_ == 0) & is_free] = least
        return fit

    def _given(self, maximizer: Maximizer, d: int) -> Given:
        weights = np.asarray(() if self.weights_init is None else self.weights_init, float)
        if weights.shape == (self.n_components,) and (weights.min() < 0 or weights.max() > 1):
            raise ValueError(  # in scikit-learn's words, where the two values are swapped
                "The parameter 'weights' should be in the range [0, 1], but got max value "
                f"{weights.min():.5f}, min value {weights.max():.5f}"
            )
        return super()._given(maximizer, d)

    def _maximizer(self, default_floor: DefaultFloor, n_components: int, d: int) -> Maximizer:
        maximizer = super()._maximizer(default_floor, n_components, d)
        return LenientMaximizer(**vars(maximizer)) if self.reg_covar == 0 else maximizer


@_with_defaults_of(sklearn_mixture.BayesianGaussianMixture)
class BayesianGaussianMixture(_LikeSklearn, bayesian.BayesianGaussianMixture):
    """`fastmix.BayesianGaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"``, ``mean_precision_prior=None`` and ``covariance_prior=None``.
    """
