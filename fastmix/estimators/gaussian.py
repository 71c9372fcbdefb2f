"""The maximum-likelihood estimator."""

import dataclasses
import functools
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture
from sklearn.utils import Tags

from ..data import Source
from ..fitting import criteria
from ..fitting.loop import restarts
from ..fitting.loop.em import Fit
from ..fitting.loop.learner import MaximumLikelihood
from ..fitting.online import Stream
from ..fitting.shrinkage import shrinkage_prior
from ..fitting.starts import Given, Starter, first_mixture, in_stable_order
from ..kernels import Array, Engine, Gaussians, goals, quiet_blas
from ..model import Mixture
from ..model.families import FAMILIES, family_named
from ..model.frozen import as_frozen, count_free_parameters
from ..model.maximization import ON_EMPTY, Maximizer, OnEmpty, as_penalty
from ..model.sampling import Seed
from ..model.validation import as_mixing_weights, as_parameter, check_weights_are_counts
from .attributes import read_mixture, remembered, write_mixture
from .fallback import or_sklearn
from .options import ColumnMeasures, DefaultFloor, safeguards, shrinkage_strength
from .sklearn_private import CONSTRAINTS, Interval, StrOptions
from .streaming import Streaming
from .validation import AUTO, NOT_NEGATIVE, SHARED_CONSTRAINTS, Constraints, Data, is_auto


class GaussianMixture(Streaming, SklearnGaussianMixture):
    """A Gaussian mixture, fitted by EM on a fused, parallel pass over the rows.

    It has every method and attribute of scikit-learn's class, and an argument that scikit-learn
    also has means what it means there. Only the defaults differ.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag" or "spherical"; or "fixed_shape" or one of mclust's 14 codes, such
        as "VEV", whose ``covariances_`` have the shape (K, d, d).
    eigenvalue_floor : "auto", float or array-like of shape (d,), default="auto"
        Each covariance is at least this diagonal matrix. "auto" is each column's resolution, in its
        own units, and is off if ``reg_covar`` is given or ``penalty`` or ``min_scale`` is positive.
    shrinkage : "auto" or float, default="auto"
        The weight, in rows, with which each covariance is drawn toward the pooled one, or a tied
        one toward its diagonal. "auto" is as much as the data call for, and 0 where every
        component has plenty of rows. It is off with any safeguard of your own, and with ``tol=0``.
    penalty : float, optional
        Maximise the log-likelihood less ``penalty / 2`` times the summed traces of the precisions.
    reg_covar : float, optional
        Added to the diagonal of each covariance.
    covariance_shape : array-like of shape (d, d) or (K, d, d), optional
        For "fixed_shape", the matrix of which each covariance is a multiple.
    min_scale : float, optional
        For "fixed_shape", the least such multiple.
    on_empty : {"reseed", "keep", "drop", "raise"}, default="reseed"
        What becomes of a component that loses all its rows: it takes half of another, stays at
        weight 0, is removed, or ends the fit with a ValueError.
    init_params : str or array-like of shape (n,), default="auto"
        "auto" searches a sample for the groups, whatever the columns' units. The others are
        scikit-learn's "kmeans", "k-means++", "random" and "random_from_data", or a label per row.
    tol : "auto" or float, default="auto"
        "auto" stops when little is left to gain, and a number when one step gains less than it.
    accelerate : "auto" or bool, default="auto"
        Whether to extrapolate between steps. "auto" does if ``tol`` is "auto".
    max_iter : int, default=1000
    n_init : int, default=1
        The number of starts. The fit with the highest ``lower_bound_`` is kept.
    frozen : dict, optional
        Parameters to hold at their given values, for all components or chosen ones, such as
        ``{"means": True, "covariances": [0, 2]}``. The third key is "weights".
    allow_missing : bool, default=False
        Whether NaN is a value missing at random.
    forgetting : float, optional
        From 0 to 1: the share of its weight that the past loses at each call of `partial_fit`, so
        that the model follows about the last ``1 / forgetting`` batches. With None or 0 the steps
        keep shrinking, and the model settles. `fit` weighs all of its rows alike.
    n_jobs : int, optional
        The number of threads, by default all the cores that the process may use. It does not
        change the result.
    weights_init : array-like of shape (K,), optional
    means_init : array-like of shape (K, d), optional
    precisions_init : array-like, optional
        Shaped like ``covariances_``.
    random_state : int or RandomState, optional
    warm_start : bool, default=False
        Whether `fit` resumes from the fitted parameters.
    verbose : int, default=0
        Whether to show a progress bar.
    verbose_interval : int, default=10
        Iterations between the lines that `fastmix.compat` prints in place of the bar.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (d, d) if "tied", (K, d) if "diag", (K,) if "spherical", and else (K, d, d).
    eigenvalue_floor_ : ndarray of shape (d,)
        The floor that was used.
    shrinkage_ : float
        The weight that was used, in rows.
    floored_ : ndarray of bool of shape (K,)
        The components that ended on the floor or the scale bound.
    empty_ : ndarray of bool of shape (K,)
        The components that were found empty, and so kept at weight 0 or reseeded.
    converged_ : bool
    n_iter_ : int
        Iterations over all the rows.
    lower_bound_ : float
        The mean log-likelihood, less any penalty or shrinkage term, before the last M-step.
    lower_bounds_ : list of float
        The same for each iteration.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **CONSTRAINTS[SklearnGaussianMixture],
        **SHARED_CONSTRAINTS,
        "covariance_type": [StrOptions(set(FAMILIES))],
        "shrinkage": [AUTO, NOT_NEGATIVE],
        "penalty": [NOT_NEGATIVE, None],
        "covariance_shape": ["array-like", None],
        "min_scale": [NOT_NEGATIVE, None],
        "on_empty": [StrOptions(set(ON_EMPTY))],
        "frozen": [Mapping, None],
        "allow_missing": ["boolean"],
        "forgetting": [Interval(Real, 0, 1, closed="both"), None],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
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
        frozen: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        forgetting: float | None = None,
        n_jobs: int | None = None,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )
        self.eigenvalue_floor = eigenvalue_floor
        self.shrinkage = shrinkage
        self.penalty = penalty
        self.covariance_shape = covariance_shape
        self.min_scale = min_scale
        self.on_empty = on_empty
        self.accelerate = accelerate
        self.frozen = frozen
        self.allow_missing = allow_missing
        self.forgetting = forgetting
        self.n_jobs = n_jobs

    @or_sklearn
    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Fit the mixture. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d), or chunks
            An array or frame in memory, on disk or in Dask; a list of 2-D chunks; or a function
            that returns a fresh iterator of chunks. A chunk may be a (rows, weights) pair.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.
        labels : array-like of shape (n,), optional
            The component of each row, or -1 where it is unknown.

        Returns
        -------
        self
        """
        self._fit(X, sample_weight=sample_weight, labels=labels)
        return self

    @or_sklearn
    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Array:
        """`fit`, then return the likeliest component of each row, as an ndarray of shape (n,).

        A row with a known label keeps it.
        """
        return self._labels_of(self._fit(X, sample_weight=sample_weight, labels=labels))

    def _maximizer(self, default_floor: DefaultFloor, n_components: int, d: int) -> Maximizer:
        family, shape = family_named(self.covariance_type), self.covariance_shape
        has_shape_for_each = np.asarray(shape).shape[:-2] == (self.n_components,)
        if has_shape_for_each and n_components < self.n_components:
            raise ValueError(
                f"Components were dropped. Give covariance_shape for the {n_components} left."
            )
        return Maximizer(
            family.configured(n_components, d, covariance_shape=shape, min_scale=self.min_scale),
            safeguards(self, d, default_floor),
            as_penalty(family, d, self.penalty or 0.0),
            self.on_empty,
            as_frozen(self.frozen, family, n_components),
            Engine(self.n_jobs),
        )

    def _given(self, maximizer: Maximizer, d: int) -> Given:
        family, n_components = maximizer.family, int(self.n_components)
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        given = Given(
            None if weights is None else as_mixing_weights(weights, n_components),
            None if means is None else as_parameter(means, (n_components, d), "means"),
            None
            if precisions is None
            else family.inverse(family.checked(precisions, n_components, d, "precision"), d),
        )
        for name, mask, value in zip(
            ("weights", "means", "precisions"), maximizer.frozen or (), given
        ):
            if mask.any() and value is None:
                raise ValueError(f"frozen needs {name}_init, to give the values to hold.")
        return given

    def _starter(
        self,
        source: Source,
        maximizer: Maximizer,
        columns: ColumnMeasures,
        rng: np.random.RandomState,
    ) -> Starter:
        means = None if self._resumes else self._given(maximizer, source.n_features).means
        problem = source, maximizer.family, int(self.n_components)
        return Starter(*problem, self.init_params, columns.for_search, rng, means)

    @property
    def _has_whole_start(self) -> bool:
        given = self.weights_init, self.means_init, self.precisions_init
        return self._resumes or all(part is not None for part in given)

    def _start(self, starter: Starter, maximizer: Maximizer) -> Mixture:
        if self._resumes:
            return read_mixture(self, need_covariances=True)
        given = self._given(maximizer, starter.source.n_features)
        statistics = None if self._has_whole_start else starter.statistics()
        return first_mixture(statistics, given, maximizer)

    def _shrunk(self, starter: Starter, maximizer: Maximizer) -> tuple[Array, Maximizer]:
        """The strength of shrinkage, and the M-step with it."""
        summary, strength = starter.source.summary, shrinkage_strength(self)
        if strength == 0:
            return np.zeros(np.shape(summary.n_rows)), maximizer
        preview = starter.preview(
            self._start(starter, maximizer) if self._has_whole_start else None
        )
        strengths, prior = shrinkage_prior(
            maximizer.family, summary, *preview, lambda: starter.columns().floor, strength
        )
        prior = prior.plus(maximizer.prior) if prior else maximizer.prior
        return strengths, dataclasses.replace(maximizer, prior=prior)

    def _has_free_order(self, source: Source) -> bool:
        """Whether the default start numbered the components, and no option refers to them."""
        own = self.weights_init, self.means_init, self.precisions_init, self.covariance_shape
        is_free = all(part is None for part in own) and not (self._resumes or source.is_labelled)
        return is_free and is_auto(self.init_params)

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        columns = ColumnMeasures(self, source)
        n_components = len(self.weights_) if self._resumes else int(self.n_components)
        maximizer = self._maximizer(columns.default_floor, n_components, source.n_features)
        starter = self._starter(source, maximizer, columns, rng)
        with quiet_blas(source.n_features):
            strength, maximizer = self._shrunk(starter, maximizer)
        start = functools.partial(self._start, starter, maximizer)
        fit = restarts.fit(
            MaximumLikelihood(source, maximizer), start, self._options(), self._reporter()
        )
        if self._has_free_order(source):
            fit = in_stable_order(fit, source.summary, starter.columns().floor)
        self.shrinkage_ = float(strength)
        self._write(fit.model, maximizer, source.is_float32)
        self._stream = Stream(source.summary.n_rows, source.total_weight)
        return fit

    #: Whether covariances that float32 cannot hold stay float64, even for float32 rows.
    _widens_covariances = True

    def _write(self, mixture: Mixture, maximizer: Maximizer, is_float32: bool) -> None:
        write_mixture(
            self, mixture, np.float32 if is_float32 else np.float64, self._widens_covariances
        )
        self.eigenvalue_floor_ = maximizer.safeguards.floor
        self.floored_ = np.array(mixture.floored)

    @remembered
    def _gaussians(self) -> Gaussians:
        return read_mixture(self).density

    def _n_parameters(self) -> int:
        family, (n_components, d) = family_named(self.covariance_type), np.shape(self.means_)
        frozen = as_frozen(self.frozen, family, n_components)
        return count_free_parameters(family, n_components, d, frozen)

    def _criterion(self, name: str, X: ArrayLike, sample_weight: ArrayLike | None) -> float:
        totals = self._totals(X, name == "icl", sample_weight=sample_weight)
        check_weights_are_counts(float(totals["weight"]), int(totals["n_rows"]), name)
        return float(criteria.scores(self._n_parameters(), totals)[name])

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion on ``X`` (n, d). Lower is better.

        With ``sample_weight`` (n,), the number of rows is the sum of the weights.
        """
        return self._criterion("bic", X, sample_weight)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion on ``X`` (n, d). Lower is better."""
        return self._criterion("aic", X, sample_weight)

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The integrated completed likelihood on ``X`` (n, d). Lower is better.

        It is `bic` less twice the sum of the log of each row's largest responsibility, so it
        prefers components that are well apart.
        """
        return self._criterion("icl", X, sample_weight)

    def impute(self, X: ArrayLike) -> Array:
        """A copy of ``X`` with each NaN replaced by its mean given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d)
        """
        return self._score_rows(X, goals.Imputed())

    def __sklearn_tags__(self) -> Tags:
        # Past scikit-learn's class, which cannot read an array as init_params.
        tags = super(SklearnGaussianMixture, self).__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        return tags
