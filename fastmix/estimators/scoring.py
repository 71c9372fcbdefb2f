"""Opening rows, and what a fitted mixture says about them."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture._base import BaseMixture
from sklearn.utils.validation import validate_data

from ..data import Source, open_source
from ..kernels import (
    Array,
    Engine,
    Gaussians,
    Rows,
    goals,
)
from ..model import Mixture, expectation
from ..model.validation import as_weights, check_total_weight
from .attributes import read_mixture
from .fallback import needs_stock_loop


class Scoring(BaseMixture):
    """The methods that need only the public attributes, whoever set them."""

    @abc.abstractmethod
    def _gaussians(self) -> Gaussians:
        """What to score with, from the public attributes."""

    def _scored_density(self) -> Gaussians:
        """What gives `score_samples` and `score`."""
        return self._gaussians()

    def _open(
        self,
        X: Any,
        reset: bool,
        sample_weight: Any = None,
        labels: Any = None,
        allow_missing: bool = False,
    ) -> Source:
        allow_missing = allow_missing or getattr(self, "allow_missing", False)
        source = open_source(
            X,
            allow_missing=allow_missing,
            n_jobs=self.n_jobs,
            sample_weight=sample_weight,
            labels=labels,
        )
        if labels is not None and self.on_empty == "drop" and source.is_labelled:
            raise ValueError("labels does not combine with on_empty='drop', which renumbers.")
        # scikit-learn's check is slow beside a pass over a few rows, and needless without names.
        is_plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if is_plain and reset:
            self.n_features_in_ = source.n_features
        elif not is_plain or source.n_features != getattr(self, "n_features_in_", -1):
            validate_data(self, source.template, reset=reset, skip_check_array=True)
        return source

    @property
    def _dtype(self) -> type:
        return np.float32 if getattr(self.means_, "dtype", None) == np.float32 else np.float64

    def _engine(self, source: Source) -> Engine:
        """Results are float32 only if both the rows and the model are."""
        return source.engine if self._dtype is np.float32 else source.engine.exact

    def _per_row(
        self, source: Source, goal: goals.PerRow, gaussians: Gaussians
    ) -> Callable[[Rows], Array]:
        return functools.partial(expectation.per_row, self._engine(source), gaussians, goal)

    def _score_rows(self, X: Any, goal: goals.PerRow) -> Array:
        gaussians = self._scored_density() if isinstance(goal, goals.LogProb) else self._gaussians()
        source = self._open(X, False, allow_missing=isinstance(goal, goals.Imputed))
        return source.map(self._per_row(source, goal, gaussians))

    def _sums_own_scores(self, X: Any) -> bool:
        """Whether totals must come from `score_samples`, and not from a pass."""
        return needs_stock_loop(self, X)

    def _totals(self, X: Any, sample_weight: Any, certainty: bool = False) -> dict[str, Array]:
        """The rows' "weight" and "log_likelihood", and if asked the sum of log max r."""
        if self._sums_own_scores(X):
            scores = np.asarray(self.score_samples(X))
            given = as_weights(sample_weight, len(scores))
            weights = np.ones(len(scores)) if given is None else given
            check_total_weight(weights.sum())
            peaks = np.log(np.max(self.predict_proba(X), axis=1)) if certainty else scores
            return {
                "n_rows": (weights > 0).sum(),
                "weight": weights.sum(),
                "log_likelihood": weights @ scores,
                "certainty": weights @ peaks,
            }
        gaussians = self._scored_density()
        source = self._open(X, False, sample_weight)
        goal = goals.Certainty() if certainty else goals.LogLikelihood()
        totals = source.reduce(
            functools.partial(expectation.totals, self._engine(source), gaussians, goal)
        )
        check_total_weight(float(totals["weight"]))
        return totals

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return (
            super().score_samples(X)
            if needs_stock_loop(self, X)
            else self._score_rows(X, goals.LogProb())
        )

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of int of shape (n,)
        """
        return (
            super().predict(X) if needs_stock_loop(self, X) else self._score_rows(X, goals.Labels())
        )

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each component, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
        """
        if needs_stock_loop(self, X):
            return super().predict_proba(X)
        return self._score_rows(X, goals.Responsibilities())

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.

        Returns
        -------
        float
        """
        if sample_weight is None and needs_stock_loop(self, X):
            return super().score(X)
        return self._mean_log_density(X, sample_weight)

    def _mean_log_density(self, X: Any, sample_weight: Any) -> float:
        totals = self._totals(X, sample_weight)
        return float(totals["log_likelihood"] / totals["weight"])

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
        if needs_stock_loop(self, getattr(self, "means_", None)):
            return super().sample(n_samples)
        return self._draw(n_samples)

    def _draw(self, n_samples: int) -> tuple[Array, Array]:
        return read_mixture(self).sample(n_samples, self.random_state)

    @property
    def mixture_(self) -> Mixture:
        """The fitted parameters as a `Mixture`."""
        return read_mixture(self, need_covariances=True)
