"""The maximum-likelihood estimator."""

import functools
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture
from sklearn.utils import Tags

from ..data import Source
from ..fitting.box import box_around, with_density
from ..fitting.loop.em import Fit
from ..fitting.online import Stream
from ..fitting.starts import Extend, Starter
from ..kernels import Array, Density, goals
from ..model import Mixture
from ..model.background import WithBackground
from ..model.families import FAMILIES
from ..model.maximization import Maximizer, OnEmpty
from ..model.sampling import Seed
from .attributes import plain, read_mixture, remembered, write_mixture
from .fallback import or_sklearn
from .likelihood import LIKELIHOOD_CONSTRAINTS, LikelihoodMixture
from .loadings import check_low_rank, is_low_rank
from .options import ColumnMeasures
from .sklearn_private import CONSTRAINTS, Interval, StrOptions
from .stack import Stack, fitted_attributes
from .streaming import Streaming
from .unavailable import UnlessSet, refuse_beside
from .validation import COUNT, NOT_NEGATIVE, Constraints, Data

_FIRST_BACKGROUND_WEIGHT = 0.1


class GaussianMixture(Streaming, LikelihoodMixture, SklearnGaussianMixture):
    """A Gaussian mixture, fitted by EM on a fused, parallel pass over the rows.

    It has every method and attribute of scikit-learn's class, and an argument that scikit-learn
    also has means what it means there. Only the defaults differ.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag" or "spherical"; or "fixed_shape" or one of mclust's 14 codes, such
        as "VEV", whose ``covariances_`` have the shape (K, d, d); or "low_rank", for wide rows.
    n_factors : int, optional
        For "low_rank", the rank q of what each covariance adds to a diagonal matrix.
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
    prior : Mixture, optional
        A fitted mixture to adapt to the rows, which may be few. The fit starts from it.
    prior_strength : float, default=16
        The pseudo-rows that each component gets, with the prior's mean and covariance.
    background : bool or float, default=False
        Whether a uniform background takes the rows that belong to no component. Its density is this
        number, or with True, 1 over the volume of a box round the rows. Its label is -1, and it has
        the last column of `predict_proba`.
    allow_missing : bool, default=False
        Whether NaN is a value missing at random.
    forgetting : float, optional
        From 0 to 1: the share of its weight that the past loses at each call of `partial_fit`, so
        that the model follows about the last ``1 / forgetting`` batches. With None or 0 every
        row counts alike, as it does in `fit`.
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
        If "low_rank", they are read-only, and are computed each time that they are read.
    loadings_ : ndarray of shape (K, d, q)
        If "low_rank", each component's factors, strongest first.
    noise_variances_ : ndarray of shape (K, d)
        If "low_rank", the diagonal that a covariance adds to ``loadings_[k] @ loadings_[k].T``.
    background_weight_ : float
        With a background, its share of the rows. ``weights_`` sums to the rest.
    background_box_ : ndarray of shape (2, d)
        With a background, the lowest and the highest corner of its box.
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
        **LIKELIHOOD_CONSTRAINTS,
        "covariance_type": [StrOptions(FAMILIES.keys())],
        "n_factors": [COUNT, None],
        "frozen": [Mapping, None],
        "background": ["boolean", Interval(Real, 0, None, closed="neither")],
        "allow_missing": ["boolean"],
        "prior": [Mixture, None],
        "prior_strength": [NOT_NEGATIVE],
        "forgetting": [Interval(Real, 0, 1, closed="both"), None],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        n_factors: int | None = None,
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
        prior: Mixture | None = None,
        prior_strength: float = 16,
        background: bool | float = False,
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
        self.n_factors = n_factors
        self.eigenvalue_floor = eigenvalue_floor
        self.shrinkage = shrinkage
        self.penalty = penalty
        self.covariance_shape = covariance_shape
        self.min_scale = min_scale
        self.on_empty = on_empty
        self.accelerate = accelerate
        self.frozen = frozen
        self.prior = prior
        self.prior_strength = prior_strength
        self.background = background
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
        *,
        error_covariances: ArrayLike | None = None,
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
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            The variance of each value's measurement error, or the covariance of each row's. The
            mixture then describes the true values.

        Returns
        -------
        self
        """
        self._fit(
            X, sample_weight=sample_weight, labels=labels, error_covariances=error_covariances
        )
        return self

    @or_sklearn
    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        *,
        error_covariances: ArrayLike | None = None,
    ) -> Array:
        """`fit`, then return the likeliest component of each row, as an ndarray of shape (n,).

        A row with a known label keeps it.
        """
        return self._labels_of(
            self._fit(
                X, sample_weight=sample_weight, labels=labels, error_covariances=error_covariances
            )
        )

    partial_fit = UnlessSet(Streaming.partial_fit, "background", "n_factors", "prior")

    def _check(self, source: Source) -> None:
        super()._check(source)
        if is_low_rank(self):
            check_low_rank(self, source, self._resumes)

    @property
    def _explains_outliers(self) -> bool:
        return bool(self.background)

    def _extend(
        self, source: Source, columns: ColumnMeasures, maximizer: Maximizer
    ) -> Extend | None:
        if not self.background:
            return None
        has_frozen_weights = maximizer.frozen is not None and maximizer.frozen.weights.any()
        others = {"frozen weights": has_frozen_weights, "allow_missing": self.allow_missing}
        others["error_covariances"] = bool(source.summary.top_error)
        refuse_beside("background", others)
        box = box_around(source, columns.for_search(), maximizer)
        if not isinstance(self.background, bool | np.bool_):
            box = with_density(box, self.background)
        return functools.partial(WithBackground.beneath, weight=_FIRST_BACKGROUND_WEIGHT, box=box)

    def _resumed(self, starter: Starter) -> Mixture:
        fitted = read_mixture(self, need_covariances=True)
        if not isinstance(fitted, WithBackground):
            return starter.completed(fitted)
        start = starter.completed(fitted.alone)
        if isinstance(start, WithBackground):  # in the box of these rows
            return start.beneath(fitted.alone, fitted.background_weight, start.box)
        return start

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        fit = super()._learn(source, rng)
        self._stream = Stream(source.summary.n_rows, source.total_weight)
        return fit

    #: Whether covariances that float32 cannot hold stay float64, even for float32 rows.
    _widens_covariances = True
    _takes_errors = True

    @classmethod
    def _stack_of(cls, fit: Fit[Mixture], maximizer: Maximizer, **parameters: Any) -> Stack:
        """The estimators with these parameters that have reached a batch's fit, unshrunk."""
        fitted = cls(**parameters)
        fitted._write(fit.model, maximizer, is_float32=False)
        fitted._record(fit)
        fitted.shrinkage_ = plain(0.0, np.shape(fit.objective))
        return Stack(cls(**parameters), fitted_attributes(fitted))

    def _write_parameters(self, mixture: Mixture, dtype: type) -> None:
        write_mixture(self, mixture, dtype, self._widens_covariances)

    def _n_parameters(self) -> int:
        """A background adds its weight, and its volume if that came from the rows."""
        has_own_box = isinstance(self.background, bool | np.bool_)
        return super()._n_parameters() + hasattr(self, "background_weight_") * (1 + has_own_box)

    @remembered
    def _gaussians(self) -> Density:
        return read_mixture(self).density

    def impute(self, X: ArrayLike, *, error_covariances: ArrayLike | None = None) -> Array:
        """A copy of ``X`` with each NaN replaced by its mean given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            As in `fit`. Every value is then replaced by the posterior mean of the true one.

        Returns
        -------
        ndarray of shape (n, d)
        """
        return self._score_rows(X, goals.Imputed(), error_covariances=error_covariances)

    def __sklearn_tags__(self) -> Tags:
        # Past scikit-learn's class, which cannot read an array as init_params.
        tags = super(SklearnGaussianMixture, self).__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        return tags
