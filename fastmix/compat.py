"""The estimators with scikit-learn's defaults: the same seed gives the same model, sooner."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.mixture._gaussian_mixture import _compute_precision_cholesky
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_parameter_constraints

from .data import Source, is_in_batches
from .estimators import bayesian, gaussian
from .estimators.attributes import read_mixture
from .estimators.base import FastMixture
from .estimators.fallback import needs_stock_loop, stock_class
from .estimators.progress import Lines
from .fitting.loop import Fit
from .fitting.starts import Given
from .kernels import Array, Gaussians
from .model.errors import SingularCovarianceError
from .model.maximization import LenientMaximizer, Maximizer
from .model.sampling import draw_like_sklearn

__all__ = ["BayesianGaussianMixture", "GaussianMixture"]

_DEFAULTS = {"tol": 1e-3, "reg_covar": 1e-6, "max_iter": 100, "init_params": "kmeans"}

T = TypeVar("T")


def _with_defaults(**changed: Any) -> Callable[[T], T]:
    """Give an estimator class scikit-learn's defaults."""

    def decorate(cls: Any) -> Any:
        cls.__init__ = functools.partialmethod(cls.__init__, **_DEFAULTS, **changed)
        cls._defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
        # A subclass written for scikit-learn may set that class's parameters and no others.
        for name in cls._defaults.keys() - inspect.signature(stock_class(cls)).parameters.keys():
            setattr(cls, name, cls._defaults[name])
        return cls

    return decorate


@contextlib.contextmanager
def _in_sklearns_words() -> Iterator[None]:
    """Callers match the text of this error, which varies with scikit-learn's version."""
    try:
        yield
    except SingularCovarianceError:
        _compute_precision_cholesky(np.zeros((1, 1)), "diag")


class _LikeSklearn:
    _progress = Lines
    _defaults: ClassVar[dict[str, Any]]
    _parameter_constraints: ClassVar[dict[str, Any]]
    random_state: Any

    def _validate_params(self) -> None:
        """Check only what differs from the defaults: the rest costs a tenth of a small fit."""
        if type(self).__module__ != __name__:  # a subclass, with parameters of its own
            return super()._validate_params()  # type: ignore[misc]
        changed = {n: v for n, v in vars(self).items() if v is not self._defaults.get(n, v)}
        return validate_parameter_constraints(
            self._parameter_constraints, changed, type(self).__name__
        )

    def _check_resumable(self) -> None:
        """scikit-learn resumes whatever it has, even if ``n_components`` has changed."""

    def _sums_own_scores(self, X: Any) -> bool:
        """scikit-learn's ``score``, ``bic`` and ``aic`` follow a subclass's ``score_samples``."""
        cls: Any = type(self)
        return cls.score_samples is not FastMixture.score_samples or needs_stock_loop(self, X)

    def _mean_log_density(self: Any, X: Any, sample_weight: Any) -> float:
        """scikit-learn's mean is rounded to float32. Blocks may carry weights, so are summed."""
        is_float32 = hasattr(self, "means_") and self._dtype is np.float32
        if sample_weight is None and is_float32 and not is_in_batches(X):
            return float(np.mean(self.score_samples(X)))
        return FastMixture._mean_log_density(self, X, sample_weight)

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        mixture = read_mixture(self, need_covariances=True)
        covariances, rng = mixture.factored.matrices, check_random_state(self.random_state)
        return draw_like_sklearn(mixture.weights, mixture.means, covariances, n_samples, rng)


@_with_defaults(on_empty="keep")
class GaussianMixture(_LikeSklearn, gaussian.GaussianMixture):
    """`fastmix.GaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"`` and ``on_empty="keep"``.
    """

    _widens_covariances = False

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        with _in_sklearns_words():
            return super()._learn(source, rng)

    def _given(self, maximizer: Maximizer, d: int) -> Given:
        try:
            return super()._given(maximizer, d)
        except ValueError:
            # If the weights are at fault, scikit-learn raises the exact words that callers match.
            options = {"weights_init": self.weights_init, "init_params": "random", "max_iter": 0}
            stock = stock_class(type(self))(self.n_components, **options)
            stock.fit(np.zeros((self.n_components + 1, 1)))
            raise

    def _maximizer(self, default_floor: Any, n_components: int, d: int) -> Maximizer:
        maximizer = super()._maximizer(default_floor, n_components, d)
        return LenientMaximizer(**vars(maximizer)) if self.reg_covar == 0 else maximizer


@_with_defaults(mean_precision_prior=None, covariance_prior=None)
class BayesianGaussianMixture(_LikeSklearn, bayesian.BayesianGaussianMixture):
    """`fastmix.BayesianGaussianMixture` with scikit-learn's defaults, messages and random draws.

    The defaults that differ are ``tol=1e-3``, ``reg_covar=1e-6``, ``max_iter=100``,
    ``init_params="kmeans"``, ``mean_precision_prior=None`` and ``covariance_prior=None``.
    """

    def _scored_density(self) -> Gaussians:
        """scikit-learn scores with the expected log densities, which do not integrate to 1."""
        return self._gaussians()
