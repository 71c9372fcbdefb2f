"""The base of the mixture estimators: the course of a fit, and what a fitted one says of rows."""

import abc
import copy
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ..data import Groups, Source
from ..fitting.groups import Fitted
from ..fitting.loop import restarts
from ..fitting.loop.em import Fit
from ..fitting.loop.saddles import may_have_twins
from ..kernels import Array, Density, Engine, Rows, goals
from ..model import Mixture, expectation
from ..model.validation import as_weights, check_total_weight
from . import export
from .assignment import HANDED_OUT, Watched, forget_assignments, last_assigned
from .attributes import plain, read_mixture
from .fallback import logger, or_sklearn, reason_to_fall_back, sklearn_class
from .options import loop_options
from .progress import Bar, Lines
from .stack import Stack, fitted_attributes
from .validation import (
    Constraints,
    Data,
    all_or_nothing,
    check_features,
    check_size,
    is_auto,
    open_rows,
    own_defaults,
    validating,
)

# Callers of scikit-learn filter on this text.
_NOT_CONVERGED = (
    "Best performing initialization did not converge. Try different init parameters, or increase "
    "max_iter, tol, or check for degenerate data."
)


def warn_of_fall(stacklevel: int) -> None:
    warnings.warn(
        "The objective fell by more than rounding, so the fit stopped and kept its best model. A "
        "covariance is probably too ill-conditioned. Raise eigenvalue_floor, or use fewer "
        "components.",
        ConvergenceWarning,
        stacklevel=stacklevel,
    )


def _keeping_known_labels(predict: Callable[[Rows], Array], rows: Rows) -> Array:
    found = predict(rows)
    return found if rows.labels is None else np.where(rows.labels < 0, found, rows.labels)


class Estimator(BaseEstimator):
    """Any estimator of fastmix."""

    _parameter_constraints: ClassVar[Constraints]

    def __setstate__(self, state: dict[str, object]) -> None:
        """A parameter that is newer than the pickle takes its default."""
        super().__setstate__(own_defaults(self) | state)


class FastMixture(export.ConvertsToOnnx, DensityMixin, Estimator, metaclass=abc.ABCMeta):
    """A fit opens the rows, checks them, calls `_learn` and records how it went.

    The other methods need only the public attributes, whoever set them. Among the bases of a
    class, this one comes before scikit-learn's.
    """

    _progress: ClassVar[type[Bar | Lines]] = Bar
    _follows_last_assignment: ClassVar[bool] = True
    _takes_errors: ClassVar[bool] = False
    covariances_, precisions_, precisions_cholesky_ = Watched(), Watched(), Watched()

    @abc.abstractmethod
    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        """Fit, and set the attributes that hold the model."""

    @abc.abstractmethod
    def _gaussians(self) -> Density:
        """What assigns rows to components, from the public attributes."""

    def _scored_density(self) -> Density:
        """What gives `score_samples` and `score`."""
        return self._gaussians()

    @validating
    def _fit(self, X: Data, **per_row: ArrayLike | None) -> Source:
        with all_or_nothing(self):
            source = self._open(X, True, **per_row)
            self._check(source)
            logger.info("%s is fitted by fastmix's kernels.", type(self).__name__)
            fit = self._learn(source, check_random_state(self.random_state))
            self._record(fit)
        if fit.fell:
            warn_of_fall(stacklevel=6)
        elif not fit.converged and self.max_iter > 0:
            warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=5)
        return source

    def _fit_batch(self, groups: Groups) -> Iterator[Fitted[Stack]]:
        """Fit many problems at once. Those whose fit needs more than the loop are left out."""
        fitted = copy.copy(self)
        fit = fitted._learn(groups, check_random_state(self.random_state))
        fitted._record(fit)
        is_left = fit.fell
        if (
            is_auto(self.tol)
            and fit.statistics is not None
            and getattr(self, "prior", None) is None
        ):
            is_left = is_left | may_have_twins(fit.statistics)
        places = np.flatnonzero(~is_left)
        yield Fitted(places, Stack(self, fitted_attributes(fitted)).take(places))

    def _open(
        self, X: Data, reset: bool, allow_missing: bool = False, /, **per_row: ArrayLike | None
    ) -> Source:
        if per_row.get("error_covariances") is not None and not self._takes_errors:
            raise ValueError(f"{type(self).__name__} does not take error_covariances.")
        source = open_rows(self, X, allow_missing, **per_row)
        check_features(self, source, reset)
        return source

    @property
    def _resumes(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "converged_")

    def _check(self, source: Source) -> None:
        has_prior = getattr(self, "prior", None) is not None
        check_size(source, int(self.n_components), self.covariance_type, has_prior)
        if self._resumes:
            if (d := np.shape(self.means_)[1]) != source.n_features:
                raise ValueError(
                    f"X has {source.n_features} features, but warm_start resumes a model of {d}."
                )
            self._check_resumable()

    def _check_resumable(self) -> None:
        """A warm start keeps its components, so it cannot honour another number of them."""
        surplus = len(self.weights_) - self.n_components
        if surplus > 0 or (surplus < 0 and getattr(self, "on_empty", None) != "drop"):
            raise ValueError(
                f"n_components is {self.n_components}, but warm_start resumes a model of "
                f"{len(self.weights_)}. Set warm_start=False to start afresh."
            )

    def _options(self) -> restarts.Options:
        if self._resumes:
            return loop_options(self, False)._replace(n_init=1, before=self.lower_bound_)
        has_means = getattr(self, "means_init", None) is not None
        return loop_options(self, is_auto(self.init_params) and not has_means)

    def _reporter(self) -> restarts.Progress | None:
        return self._progress(self) if self.verbose else None

    def _record(self, fit: Fit) -> None:
        self.converged_, self.n_iter_ = plain(fit.converged), plain(fit.n_iter)
        history = fit.objectives if fit.objectives.ndim > 1 else fit.objectives.tolist()
        self.lower_bound_, self.lower_bounds_ = plain(fit.objective), history
        self.empty_ = np.array(fit.empty)

    def _labels_of(self, source: Source) -> Array:
        """What `fit_predict` returns."""
        predict = self._per_row(source, goals.Labels(), self._gaussians())
        return source.map(functools.partial(_keeping_known_labels, predict))

    @property
    def _dtype(self) -> type:
        return np.float32 if getattr(self.means_, "dtype", None) == np.float32 else np.float64

    def _engine(self, source: Source) -> Engine:
        """Results are float32 only if both the rows and the model are."""
        return source.engine if self._dtype is np.float32 else source.engine.exact

    def _per_row(
        self, source: Source, goal: goals.PerRow, gaussians: Density
    ) -> Callable[[Rows], Array]:
        return functools.partial(expectation.per_row, self._engine(source), gaussians, goal)

    def _score_rows(self, X: Data, goal: goals.PerRow, **per_row: ArrayLike | None) -> Array:
        density = self._scored_density() if isinstance(goal, goals.LogProb) else self._gaussians()
        source = self._open(X, False, isinstance(goal, goals.Imputed), **per_row)
        return source.map(self._per_row(source, goal, density))

    def _sums_own_scores(self, X: Data) -> bool:
        """Whether totals must come from `score_samples`, and not from a pass."""
        return bool(reason_to_fall_back(self, X))

    def _totals(
        self, X: Data, certainty: bool = False, **per_row: ArrayLike | None
    ) -> dict[str, Array]:
        """The rows' "weight" and "log_likelihood", and if asked the sum of log max r."""
        if self._sums_own_scores(X):
            return self._totals_of_scores(X, certainty, **per_row)
        density, source = self._scored_density(), self._open(X, False, **per_row)
        goal = goals.Certainty() if certainty else goals.LogLikelihood()
        engine = self._engine(source)
        totals = source.reduce(functools.partial(expectation.totals, engine, density, goal))
        check_total_weight(float(totals["weight"]))
        return totals

    def _totals_of_scores(
        self, X: Data, certainty: bool, sample_weight: ArrayLike | None = None, **per_row: object
    ) -> dict[str, Array]:
        others: dict[str, Any] = {n: values for n, values in per_row.items() if values is not None}
        scores = np.asarray(self.score_samples(X, **others))
        given = as_weights(sample_weight, len(scores))
        weights = np.ones(len(scores)) if given is None else given
        check_total_weight(weights.sum())
        peaks = np.log(np.max(self.predict_proba(X, **others), axis=1)) if certainty else scores
        return {
            "n_rows": (weights > 0).sum(),
            "weight": weights.sum(),
            "log_likelihood": weights @ scores,
            "certainty": weights @ peaks,
        }

    @or_sklearn
    def score_samples(self, X: ArrayLike, *, error_covariances: ArrayLike | None = None) -> Array:
        """The log density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            For `GaussianMixture` alone, as in its ``fit``.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._score_rows(X, goals.LogProb(), error_covariances=error_covariances)

    @or_sklearn
    def predict(self, X: ArrayLike, *, error_covariances: ArrayLike | None = None) -> Array:
        """The likeliest component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            For `GaussianMixture` alone, as in its ``fit``.

        Returns
        -------
        ndarray of int of shape (n,)
        """
        return self._score_rows(X, goals.Labels(), error_covariances=error_covariances)

    @or_sklearn
    def predict_proba(self, X: ArrayLike, *, error_covariances: ArrayLike | None = None) -> Array:
        """The probability of each component, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            For `GaussianMixture` alone, as in its ``fit``.

        Returns
        -------
        ndarray of shape (n, K)
        """
        return self._score_rows(X, goals.Responsibilities(), error_covariances=error_covariances)

    def score(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        error_covariances: ArrayLike | None = None,
    ) -> float:
        """The mean log density of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            For `GaussianMixture` alone, as in its ``fit``.

        Returns
        -------
        float
        """
        if sample_weight is None and error_covariances is None and reason_to_fall_back(self, X):
            return sklearn_class(self).score(self, X)
        return self._mean_log_density(
            X, sample_weight=sample_weight, error_covariances=error_covariances
        )

    def _mean_log_density(self, X: Data, **per_row: ArrayLike | None) -> float:
        totals = self._totals(X, False, **per_row)
        return float(totals["log_likelihood"] / totals["weight"])

    @or_sklearn
    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows, grouped by component, with ``random_state`` as the seed.

        Parameters
        ----------
        n_samples : int, default=1

        Returns
        -------
        X : ndarray of shape (n_samples, d)
        labels : ndarray of int of shape (n_samples,)
        """
        return self._draw(n_samples)

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        return read_mixture(self).sample(n_samples, self.random_state)

    @property
    def mixture_(self) -> Mixture:
        """The fitted parameters as a `Mixture`."""
        names = getattr(self, "feature_names_in_", None)
        return read_mixture(self, need_covariances=True).named(names)

    def to_sklearn(self) -> BaseEstimator:
        """A copy of this fitted model as scikit-learn's own class.

        A family that scikit-learn lacks becomes the narrowest of its four that holds the same
        covariances. The copy scores alike, but counts its parameters and refits as that family.

        Returns
        -------
        sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture

        Raises
        ------
        ValueError
            If scikit-learn cannot express the model.
        """
        return export.to_sklearn(self, self.mixture_, self._dtype)

    def __getstate__(self) -> dict[str, object]:
        last_assigned(self)
        return {name: v for name, v in super().__getstate__().items() if name != HANDED_OUT}

    def __setstate__(self, state: dict[str, object]) -> None:
        if "means_" in state:
            forget_assignments(self)
        super().__setstate__(state)
