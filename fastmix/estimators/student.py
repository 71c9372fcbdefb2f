"""The estimator of mixtures of Student's t distributions."""

from numbers import Real
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture

from ..data import Source
from ..fitting.starts import Extend, Starter
from ..kernels import Array, Density
from ..model import Mixture
from ..model.maximization import Maximizer, OnEmpty
from ..model.sampling import Seed
from ..model.student import FEWEST, MOST, StudentComponents
from .attributes import public_arrays, read_student
from .likelihood import LIKELIHOOD_CONSTRAINTS, LikelihoodMixture
from .options import ColumnMeasures
from .sklearn_private import CONSTRAINTS, Interval
from .validation import AUTO, Constraints, Data, is_auto

# Fitted degrees of freedom start heavy enough that an outlier has little pull.
_FIRST_DEGREES = 4.0


class StudentMixture(LikelihoodMixture):
    """A mixture of Student's t distributions, for clusters with heavy tails or with outliers.

    A row weighs less in a component's mean and scale the further out it lies.

    Parameters
    ----------
    n_components : int, default=1
    degrees_of_freedom : "auto", float or array-like of shape (K,), default="auto"
        "auto" fits each component's own, between 0.5 and 500. Numbers are held as given. The
        fewer, the heavier the tails: 1 is a Cauchy distribution, and 100 is nearly a Gaussian.
    covariance_type : str, default="full"
        The family of the scale matrices, named as in `GaussianMixture`.
    eigenvalue_floor, shrinkage, penalty, reg_covar, covariance_shape, min_scale
        As in `GaussianMixture`, for the scale matrices.
    on_empty, init_params, tol, accelerate, max_iter, n_init, n_jobs
        As in `GaussianMixture`. The "auto" start gives no component to isolated rows.
    weights_init, means_init, precisions_init
        As in `GaussianMixture`. A precision is the inverse of a scale matrix.
    random_state, warm_start, verbose
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
        The centres, which are the means where the degrees of freedom exceed 1.
    scales_ : ndarray
        Of shape (d, d) if "tied", (K, d) if "diag", (K,) if "spherical", and else (K, d, d). With
        v > 2 degrees of freedom, a covariance is v / (v - 2) times its scale.
    degrees_of_freedom_ : ndarray of shape (K,)
    eigenvalue_floor_, shrinkage_, floored_, empty_
        As in `GaussianMixture`.
    converged_, n_iter_, lower_bound_, lower_bounds_
        As in `GaussianMixture`.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **CONSTRAINTS[SklearnGaussianMixture],
        **LIKELIHOOD_CONSTRAINTS,
        "degrees_of_freedom": [AUTO, Interval(Real, 0, None, closed="neither"), "array-like"],
    }
    _follows_last_assignment, _explains_outliers = False, True

    def __init__(
        self,
        n_components: int = 1,
        *,
        degrees_of_freedom: ArrayLike | Literal["auto"] = "auto",
        covariance_type: str = "full",
        eigenvalue_floor: ArrayLike | Literal["auto"] = "auto",
        shrinkage: float | Literal["auto"] = "auto",
        penalty: float | None = None,
        reg_covar: float | None = None,
        covariance_shape: ArrayLike | None = None,
        min_scale: float | None = None,
        on_empty: OnEmpty = "reseed",
        init_params: ArrayLike | str = "auto",
        tol: float | Literal["auto"] = "auto",
        accelerate: bool | Literal["auto"] = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        n_jobs: int | None = None,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.degrees_of_freedom = degrees_of_freedom
        self.covariance_type = covariance_type
        self.eigenvalue_floor = eigenvalue_floor
        self.shrinkage = shrinkage
        self.penalty = penalty
        self.reg_covar = reg_covar
        self.covariance_shape = covariance_shape
        self.min_scale = min_scale
        self.on_empty = on_empty
        self.init_params = init_params
        self.tol = tol
        self.accelerate = accelerate
        self.max_iter = max_iter
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Fit the mixture, with the arguments of `GaussianMixture.fit`."""
        self._fit(X, sample_weight=sample_weight, labels=labels)
        return self

    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Array:
        """`fit`, then return the likeliest component of each row, as an ndarray of shape (n,)."""
        return self._labels_of(self._fit(X, sample_weight=sample_weight, labels=labels))

    def _with_tails(self, gaussians: Mixture, dof: ArrayLike = _FIRST_DEGREES) -> Mixture:
        if is_auto(self.degrees_of_freedom):
            return StudentComponents.checked(gaussians, np.clip(dof, FEWEST, MOST), False)
        return StudentComponents.checked(gaussians, self.degrees_of_freedom, True)

    def _extend(self, source: Source, columns: ColumnMeasures, maximizer: Maximizer) -> Extend:
        return self._with_tails

    def _resumed(self, starter: Starter) -> Mixture:
        return self._with_tails(read_student(self), self.degrees_of_freedom_)

    def _has_free_order(self, source: Source) -> bool:
        return super()._has_free_order(source) and np.ndim(self.degrees_of_freedom) == 0

    def _write_parameters(self, mixture: Mixture, dtype: type) -> None:
        assert isinstance(mixture, StudentComponents)
        arrays = public_arrays(mixture, dtype, widens=True)
        self.weights_, self.means_ = arrays["weights_"], arrays["means_"]
        self.scales_ = arrays["covariances_"]
        self.degrees_of_freedom_ = mixture.degrees_of_freedom.copy()

    @property
    def mixture_(self) -> Mixture:
        """The fitted parameters as a `Mixture` of t components, with scales as ``covariances``."""
        return read_student(self).named(getattr(self, "feature_names_in_", None))

    def _gaussians(self) -> Density:
        return read_student(self).density

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        return read_student(self).sample(n_samples, self.random_state)

    def _n_parameters(self) -> int:
        return super()._n_parameters() + len(self.weights_) * is_auto(self.degrees_of_freedom)
