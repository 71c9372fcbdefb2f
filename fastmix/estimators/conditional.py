"""The regressor that fits p(y | x)."""

import warnings
from numbers import Integral, Real
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from ..data import open_source
from ..fitting.conditional import Pairs, Settings, fit_conditional, fit_joint
from ..fitting.conditional.learner import Solver
from ..kernels import FULL, Array, Engine, Gaussians, Rows, transposed
from ..model.conditional import Conditional, Experts, covariances_of
from ..model.names import Names, check_names, names_of
from ..model.prediction import Predictor
from ..model.sampling import Seed, generator
from ..model.validation import as_table, check_model_size
from .base import Estimator, warn_of_fall
from .sklearn_private import Interval, StrOptions
from .validation import (
    AUTO,
    COUNT,
    NOT_NEGATIVE,
    SHARED_CONSTRAINTS,
    Constraints,
    Data,
    all_or_nothing,
    is_auto,
    validating,
)

_DEFAULT_STARTS = 10
# What only the conditional objective reads, with the defaults.
_CEM_OPTIONS = {"solver": "lbfgs", "gate_penalty": 10.0, "expert_penalty": "auto"}


def _as_inputs(X: Data, sample_weight: ArrayLike | None = None) -> tuple[Rows, Data]:
    """The rows of ``X``, which is not copied, and what scikit-learn reads their names from."""
    source = open_source(
        np.asarray(X) if isinstance(X, np.memmap) else X, sample_weight=sample_weight
    )
    if source.rows is None:
        raise ValueError(
            "ConditionalMixture does not take chunks, Dask collections or large HDF5 or Zarr "
            f"arrays, but X is a {type(X).__name__}. Pass one array, in memory or memory-mapped."
        )
    return source.rows, source.template


def _as_outputs(y: Data, n_rows: int) -> tuple[Array, int]:
    """``y`` as a float64 table, and how many dimensions it had."""
    if not hasattr(type(y), "columns"):  # a frame knows its own nulls
        y = np.asanyarray(y)
    ndim = len(y.shape)
    if ndim not in (1, 2) or len(y) != n_rows:
        raise ValueError(
            f"y must have shape ({n_rows},) or ({n_rows}, n_outputs), since X has {n_rows} rows, "
            f"but its shape is {y.shape}."
        )
    table = as_table(y[:, None] if ndim == 1 else y)
    assert_all_finite(table, input_name="y")
    return table.astype(np.float64, copy=False), ndim


class ConditionalMixture(MultiOutputMixin, RegressorMixin, Estimator):
    """A mixture of K linear experts under Gaussian gates, fitted by conditional likelihood.

    It gives the whole distribution of k outputs y, given d inputs x.

    Parameters
    ----------
    n_components : int, default=1
    objective : {"conditional", "joint"}, default="conditional"
        Maximise p(y | x) by CEM, or fit p(x, y) by EM and condition it.
    solver : {"lbfgs", "bound"}, default="lbfgs"
        How CEM moves the gates. "bound" is the published method, which can stall on real data.
    gate_penalty : float, default=10.0
        How many rows' worth of pull holds each gate near its start.
    expert_penalty : float or "auto", default="auto"
        A ridge on the experts' slopes and noise, in standard units. "auto" is the variance of the
        noise that joint EM finds.
    eigenvalue_floor : "auto" or float, default="auto"
        The least variance of a gate or an expert in any direction, in standard units. "auto" is
        1e-6, or more for a column on a grid, such as a flag or a count.
    n_init : int or "auto", default="auto"
        How many starts to try. "auto" is 10, or 1 for a single component.
    tol : float, default=1e-5
        Stop when an iteration gains fewer nats per row than this.
    max_iter : int, default=200
    n_jobs : int, optional
        Threads. By default, the cores that the process may use.
    random_state : int or RandomState, optional
        Seeds the starts, and `sample`.

    Attributes
    ----------
    gate_log_amplitudes_ : ndarray of shape (K,)
        Gate m is ``exp(log_amplitude - rho / 2)``, with rho the squared Mahalanobis distance of x.
    gate_means_ : ndarray of shape (K, d)
    gate_precisions_cholesky_ : ndarray of shape (K, d, d)
        Upper triangles U, for which ``U @ U.T`` is the inverse of `gate_covariances_`.
    expert_intercepts_ : ndarray of shape (K, k)
    expert_coefs_ : ndarray of shape (K, k, d)
    expert_precisions_cholesky_ : ndarray of shape (K, k, k)
        Likewise, for `expert_covariances_`.
    lower_bounds_ : list of float
        The objective in nats per row after each iteration: the conditional log-likelihood less the
        penalties, or the joint log-likelihood.
    lower_bound_ : float
        The last of them.
    converged_ : bool
    n_iter_ : int
    y_ndim_ : int
        1 if ``y`` was a vector, in which case results have no axis for the outputs; else 2.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (d,)
        If ``X`` had names for its columns.
    """

    _y_names: Names | None = None
    _parameter_constraints: ClassVar[Constraints] = {
        "n_components": [COUNT],
        "objective": [StrOptions({"conditional", "joint"})],
        "solver": [StrOptions({"lbfgs", "bound"})],
        "gate_penalty": [NOT_NEGATIVE],
        "expert_penalty": [AUTO, NOT_NEGATIVE],
        "eigenvalue_floor": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="right")],
        "n_init": [AUTO, COUNT],
        "tol": [NOT_NEGATIVE],
        "max_iter": [COUNT],
        "n_jobs": SHARED_CONSTRAINTS["n_jobs"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        objective: Literal["conditional", "joint"] = "conditional",
        solver: Solver = "lbfgs",
        gate_penalty: float = 10.0,
        expert_penalty: float | Literal["auto"] = "auto",
        eigenvalue_floor: float | Literal["auto"] = "auto",
        n_init: int | Literal["auto"] = "auto",
        tol: float = 1e-5,
        max_iter: int = 200,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.objective = objective
        self.solver = solver
        self.gate_penalty = gate_penalty
        self.expert_penalty = expert_penalty
        self.eigenvalue_floor = eigenvalue_floor
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self) -> Settings:
        changed = [name for name, value in _CEM_OPTIONS.items() if getattr(self, name) != value]
        if self.objective == "joint" and changed:
            raise ValueError(f"objective='joint' does not combine with {' or '.join(changed)}.")
        n_init = _DEFAULT_STARTS if self.n_components > 1 else 1
        return Settings(
            int(self.n_components),
            self.solver,
            n_init if is_auto(self.n_init) else int(self.n_init),
            self.tol,
            self.max_iter,
            None if self.eigenvalue_floor == "auto" else float(self.eigenvalue_floor),
            float(self.gate_penalty),
            None if is_auto(self.expert_penalty) else float(self.expert_penalty),
        )

    def _pairs(self, X: Data, y: Data, sample_weight: ArrayLike | None) -> Pairs:
        rows, template = _as_inputs(X, sample_weight)
        validate_data(self, template, y, skip_check_array=True)
        assert_all_finite(rows.X, input_name="X")
        Y, self.y_ndim_ = _as_outputs(y, len(rows.X))
        self._y_names = names_of(y)
        pairs, n_components = Pairs(rows, Y, Engine(self.n_jobs).exact), int(self.n_components)
        check_model_size(n_components, pairs.n_features, n_components * pairs.n_features**2)
        if pairs.summary.n_rows < max(n_components, 2):
            raise ValueError(
                f"A fit of {n_components} components needs at least {max(n_components, 2)} rows of "
                f"positive weight, but n_samples = {pairs.summary.n_rows}."
            )
        return pairs

    @validating
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, k)
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.

        Returns
        -------
        self
        """
        learn = fit_joint if self.objective == "joint" else fit_conditional
        settings, rng = self._settings(), check_random_state(self.random_state)
        with all_or_nothing(self):
            result = learn(self._pairs(X, y, sample_weight), settings, rng)
            gates, experts = result.model
            self.gate_log_amplitudes_, self.gate_means_ = gates.constants, gates.means.copy()
            self.gate_precisions_cholesky_ = transposed(gates.factors).copy()
            self.expert_intercepts_, self.expert_coefs_ = experts.intercepts, experts.slopes
            self.expert_precisions_cholesky_ = transposed(experts.factors).copy()
            self.lower_bounds_, self.lower_bound_ = result.objectives, result.objectives[-1]
            self.converged_, self.n_iter_ = result.converged, len(result.objectives)
        if result.fell:
            warn_of_fall(stacklevel=4)
        elif not self.converged_:
            message = f"The fit did not converge in max_iter={self.max_iter} iterations."
            warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, stacklevel=3)
        return self

    @property
    def _model(self) -> Conditional:
        check_is_fitted(self)
        factors = transposed(self.gate_precisions_cholesky_)
        noise = transposed(self.expert_precisions_cholesky_)
        return Conditional(
            Gaussians(FULL, self.gate_log_amplitudes_, self.gate_means_, factors),
            Experts(self.expert_intercepts_, self.expert_coefs_, noise),
        )

    @property
    def gate_covariances_(self) -> Array:
        """The shape of each gate: ndarray of shape (K, d, d)."""
        return covariances_of(self._model.gates.factors)

    @property
    def expert_covariances_(self) -> Array:
        """The covariance of each expert's noise: ndarray of shape (K, k, k)."""
        return covariances_of(self._model.experts.factors)

    def _ask(self, X: Data) -> tuple[Predictor, Array]:
        predictor, (rows, template) = (
            Predictor(self._model, Engine(self.n_jobs).exact),
            _as_inputs(X),
        )
        validate_data(self, template, reset=False, skip_check_array=True)
        assert_all_finite(rows.X, input_name="X")
        return predictor, rows.X

    def _like_y(self, values: Array) -> Array:
        return np.ascontiguousarray(values[..., 0] if self.y_ndim_ == 1 else values)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The mean of y, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        return_std : bool, default=False

        Returns
        -------
        mean : ndarray of shape (n,) or (n, k)
        std : ndarray of shape (n,) or (n, k)
            With ``return_std``, the standard deviation of y given x.
        """
        predictor, table = self._ask(X)
        if not return_std:
            return self._like_y(predictor.mean(table))
        moments = predictor.mean_and_std(table)
        return self._like_y(moments[:, 0]), self._like_y(moments[:, 1])

    def log_prob(self, X: ArrayLike, y: ArrayLike) -> Array:
        """log p(y | x) for each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, k)

        Returns
        -------
        ndarray of shape (n,)
        """
        predictor, table = self._ask(X)
        check_names(names_of(y), self._y_names, "y")
        Y, k = _as_outputs(y, len(table))[0], self.expert_intercepts_.shape[1]
        if Y.shape[1] != k:
            raise ValueError(f"y has {Y.shape[1]} outputs, but the model has {k}.")
        return predictor.log_prob(table, Y)

    def predict_quantiles(self, X: ArrayLike, q: ArrayLike) -> Array:
        """Quantiles of each output, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        q : float or array-like of shape (n_levels,)
            Levels from 0 to 1. For one number, the result has no axis for them.

        Returns
        -------
        ndarray of shape (n, n_levels) or (n, n_levels, k)
        """
        predictor, table = self._ask(X)
        levels = np.asarray(q, np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be a level from 0 to 1, or a list of them, got {q!r}.")
        found = predictor.quantiles(table, levels.ravel())
        return self._like_y(found if levels.ndim else found[:, 0])

    def sample(
        self, X: ArrayLike, n_samples: int | None = None, random_state: Seed = None
    ) -> Array:
        """Draw y for each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        n_samples : int, optional
            Draws for each row. By default there is one, and the result has no axis for them.
        random_state : int, RandomState or Generator, optional
            By default the estimator's own.

        Returns
        -------
        ndarray of shape (n,), (n, k), (n, n_samples) or (n, n_samples, k)
        """
        predictor, table = self._ask(X)
        size = 1 if n_samples is None else check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = generator(self.random_state if random_state is None else random_state)
        draws = predictor.sample(table, size, rng)
        return self._like_y(draws[:, 0] if n_samples is None else draws)
