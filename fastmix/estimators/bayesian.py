"""The variational Bayesian estimator."""

from collections.abc import Callable
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.mixture import BayesianGaussianMixture as SklearnBayesianGaussianMixture
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture

from ..data import Source
from ..fitting.loop import restarts
from ..fitting.loop.em import Fit
from ..fitting.starts import Starter
from ..fitting.variational import ConjugatePrior, Posterior, Variational, heaviest_first, priors
from ..fitting.variational.posterior import Concentration, expected_weights
from ..kernels import Array, Density, Gaussians
from ..model import Statistics
from ..model.families import Family, family_named
from ..model.sampling import Seed
from ..model.validation import as_parameter, check_weights_are_counts
from . import export
from .attributes import plain, read_mixture, remembered, write_mixture
from .base import FastMixture
from .fallback import or_sklearn
from .options import ColumnMeasures, safeguards
from .sklearn_private import CONSTRAINTS
from .validation import AUTO, SHARED_CONSTRAINTS, Constraints, Data, is_auto

_SKLEARN_CONSTRAINTS = CONSTRAINTS[SklearnBayesianGaussianMixture]


class BayesianGaussianMixture(FastMixture, SklearnBayesianGaussianMixture):
    """A variational Bayesian Gaussian mixture, which gives surplus components almost no weight.

    It has every method and attribute of scikit-learn's class, and an argument that scikit-learn
    also has means what it means there. Those not listed here are as in `GaussianMixture`.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    eigenvalue_floor : "auto", float or array-like of shape (d,), default="auto"
        Added to the diagonal, like ``reg_covar``. "auto" is off if ``reg_covar`` is given.
    weight_concentration_prior_type : str, default="dirichlet_process"
        Or "dirichlet_distribution".
    weight_concentration_prior : float, optional
        By default 1 / ``n_components``. Less favours fewer components.
    mean_precision_prior : "auto" or float, default="auto"
        How many rows the prior on the means is worth. "auto" is 1; but if ``covariance_prior`` is
        "auto" too, it is less for clusters that are far apart, so that it does not widen them.
    mean_prior : array-like of shape (d,), optional
        By default the mean of the rows.
    degrees_of_freedom_prior : float, optional
        By default d.
    covariance_prior : "auto", float or array-like, default="auto"
        Of shape (d, d) if "full" or "tied", (d,) if "diag", and a number if "spherical". "auto" is
        the covariance within clusters, and None that of all the rows, as in scikit-learn.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (K,), or a pair of them for a Dirichlet process
    mean_precision_ : ndarray of shape (K,)
    degrees_of_freedom_ : ndarray of shape (K,), or float if "tied"
    lower_bound_ : float
        The evidence lower bound without its constant: a sum over rows, not a mean.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **_SKLEARN_CONSTRAINTS,
        **SHARED_CONSTRAINTS,
        "mean_precision_prior": [AUTO, *_SKLEARN_CONSTRAINTS["mean_precision_prior"]],
        "covariance_prior": [AUTO, *_SKLEARN_CONSTRAINTS["covariance_prior"]],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        eigenvalue_floor: ArrayLike | Literal["auto"] = "auto",
        reg_covar: float | None = None,
        init_params: ArrayLike | str = "auto",
        tol: float | Literal["auto"] = "auto",
        accelerate: bool | Literal["auto"] = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | Literal["auto"] | None = "auto",
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        super().__init__(
            n_components=n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weight_concentration_prior_type=weight_concentration_prior_type,
            weight_concentration_prior=weight_concentration_prior,
            mean_precision_prior=mean_precision_prior,
            mean_prior=mean_prior,
            degrees_of_freedom_prior=degrees_of_freedom_prior,
            covariance_prior=covariance_prior,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )
        self.eigenvalue_floor = eigenvalue_floor
        self.accelerate = accelerate
        self.n_jobs = n_jobs

    @or_sklearn
    def fit(self, X: Data, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.

        Returns
        -------
        self
        """
        self._fit(X, sample_weight=sample_weight)
        return self

    @or_sklearn
    def fit_predict(
        self, X: Data, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then return the likeliest component of each row, as an ndarray of shape (n,)."""
        return self._labels_of(self._fit(X, sample_weight=sample_weight))

    def _given_covariance_prior(self, family: Family, d: int) -> Array:
        name, value = f"{family.name} covariance_prior", self.covariance_prior
        shape = (d, d) if family.name == "tied" else family.public_shape(1, d)[1:]
        value = as_parameter(value, shape, name).reshape(family.public_shape(1, d))
        return family.checked(value, 1, d, "covariance_prior").matrices

    def _prior(
        self, source: Source, family: Family, ridge: Array, clusters: Callable[[], Statistics]
    ) -> ConjugatePrior:
        """The prior for these rows. ``clusters`` makes a pilot fit, if one is needed."""
        d, freedom, mean = source.n_features, self.degrees_of_freedom_prior, self.mean_prior
        if freedom is not None and freedom <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, "
                f"but got {freedom:.3f}."
            )
        mean = np.array(source.summary.means) if mean is None else as_parameter(mean, (d,), "means")
        mean_precision: Array | float = 1.0
        if is_auto(self.covariance_prior) and self._resumes:  # or the objective would shift
            covariance = np.reshape(self.covariance_prior_, family.layout.shape(1, d))
            mean_precision = self.mean_precision_prior_
        elif is_auto(self.covariance_prior):
            covariance, mean_precision = priors.within_clusters(clusters(), family, mean, ridge)
        elif self.covariance_prior is None:
            covariance = priors.overall_covariance(source, family)
        else:
            covariance = self._given_covariance_prior(family, d)
        if not is_auto(self.mean_precision_prior):
            mean_precision = self.mean_precision_prior or 1.0
        is_process = self.weight_concentration_prior_type == "dirichlet_process"
        concentration = self.weight_concentration_prior or 1 / self.n_components
        return ConjugatePrior(
            is_process, concentration, mean, mean_precision, freedom or d, covariance
        )

    def _posterior(self) -> Posterior:
        mixture = read_mixture(self)
        return Posterior(
            mixture,
            _concentration(self),
            np.asarray(self.mean_precision_, float),
            np.array(self.degrees_of_freedom_, float, ndmin=1),
        )

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        family = family_named(self.covariance_type)
        check_weights_are_counts(
            source.problem_weights, source.summary.n_rows, "BayesianGaussianMixture"
        )
        columns = ColumnMeasures(self, source)
        guards = safeguards(self, source.n_features, columns.default_floor)
        problem, ridge = (source, family, int(self.n_components)), guards.floor + guards.ridge
        starter = Starter(*problem, self.init_params, columns.for_search, rng)

        def clusters() -> Statistics:
            if is_auto(self.init_params):
                return starter.first
            return starter.searched(np.random.default_rng(0))  # which draws nothing from ``rng``

        learner = Variational(source, family, self._prior(source, family, ridge, clusters), ridge)

        def start() -> Posterior:
            if self._resumes:
                return self._posterior()
            statistics = starter.statistics()
            if is_auto(self.init_params):
                statistics = heaviest_first(statistics)
            return learner.maximize(statistics, None)

        fit = restarts.fit(learner, start, self._options(), self._reporter())
        self._write(learner.prior, fit.model)
        self.eigenvalue_floor_ = guards.floor + np.zeros_like(self.mean_prior_)
        return fit

    def _write(self, prior: ConjugatePrior, posterior: Posterior) -> None:
        write_mixture(self, posterior.mixture, np.float64)
        concentration = posterior.concentration
        is_stacked = posterior.empty.ndim > 1 and prior.is_process
        self.weight_concentration_ = (
            np.stack(list(concentration), 1) if is_stacked else concentration
        )
        self.mean_precision_ = posterior.mean_precision
        layout, (*problems, _, d) = posterior.mixture.family.layout, posterior.mixture.means.shape
        each, freedom = tuple(problems), posterior.degrees_of_freedom
        self.degrees_of_freedom_ = plain(freedom[..., 0]) if layout.is_pooled else freedom
        self.weight_concentration_prior_ = plain(prior.concentration, each)
        self.mean_prior_ = np.array(np.broadcast_to(prior.mean, (*each, d)))
        self.mean_precision_prior_ = plain(prior.mean_precision, each)
        self.degrees_of_freedom_prior_ = plain(prior.degrees_of_freedom, each)
        shape = layout.compact_shape(1, d)[not layout.is_pooled :]
        covariance = np.broadcast_to(prior.covariance, (*each, *layout.shape(1, d)))
        self.covariance_prior_ = covariance.reshape((*each, *shape)).copy()[()]

    def _gaussians(self) -> Density:
        """The expected log densities; or, once ``weights_`` is assigned, those of `mixture_`."""
        return _mixture_density(self) if self._has_assigned_weights else _posterior_density(self)

    @property
    def _has_assigned_weights(self) -> bool:
        return self._follows_last_assignment and not _has_posterior_weights(self)

    def to_sklearn(self) -> BaseEstimator:
        """A copy of this fitted model as scikit-learn's own class.

        That class ignores ``weights_``, so once they are assigned the copy is a plain mixture.

        Returns
        -------
        sklearn.mixture.BayesianGaussianMixture or sklearn.mixture.GaussianMixture
        """
        cls = SklearnGaussianMixture if self._has_assigned_weights else None
        return export.to_sklearn(self, self.mixture_, self._dtype, cls)

    def _scored_density(self) -> Density:
        """That of `mixture_`, since the expected log densities do not integrate to 1."""
        return _mixture_density(self)


def _concentration(estimator: BaseEstimator) -> Concentration:
    values = np.asarray(estimator.weight_concentration_, float)
    return (values[0], values[1]) if values.ndim == 2 else values


def _has_posterior_weights(estimator: BaseEstimator) -> bool:
    if not hasattr(estimator, "weight_concentration_"):
        return False
    expected = expected_weights(_concentration(estimator))
    is_alike = np.shape(estimator.weights_) == expected.shape
    return is_alike and bool(
        (np.abs(estimator.weights_ - expected) <= 1e-9 * expected + 1e-300).all()
    )


@remembered
def _posterior_density(estimator: BaseEstimator) -> Gaussians:
    return estimator._posterior().density


@remembered
def _mixture_density(estimator: BaseEstimator) -> Gaussians:
    return read_mixture(estimator).density
