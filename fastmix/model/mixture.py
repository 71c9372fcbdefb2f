"""The mixture itself: parameters, and what follows from them without fitting."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from ..kernels import FLOORED, Array, Covariances, Gaussians, Request
from . import sampling
from .conditional import Conditional, covariances_of
from .expectation import expect, per_row
from .families import Family, family_named
from .statistics import Statistics
from .validation import as_mixing_weights, as_parameter, as_rows

LOG_2PI = math.log(2 * math.pi)


def log_weights(weights: Array) -> Array:
    """Logarithms, with -inf and no warning for a weight of 0."""
    return np.log(weights, out=np.full(len(weights), -np.inf), where=weights > 0)


def _as_columns(columns: Any, d: int) -> Array:
    """Distinct column numbers from 0, from anything that NumPy takes as an index of one axis."""
    try:
        chosen = np.atleast_1d(np.arange(d)[(columns,)])
    except IndexError as error:
        raise ValueError(f"columns must choose among {d} columns: {error}") from None
    if chosen.ndim != 1 or not 0 < len(chosen) == len(set(chosen.tolist())):
        raise ValueError(f"columns must name at least one column and none twice, got {columns!r}.")
    return chosen


class Mixture:
    """An immutable mixture of K Gaussians in d dimensions.

    Parameters
    ----------
    weights : array-like of shape (K,)
        Not negative, and summing to 1.
    means : array-like of shape (K, d)
    covariances : array-like
        Of shape (d, d) if "tied", (K, d) if "diag", (K,) if "spherical", and else (K, d, d).
    covariance_type : str, default="full"
        As in `GaussianMixture`.

    Attributes
    ----------
    floored, empty : ndarray of bool of shape (K,)
        The components that `maximize` held at the floor or scale bound, and those it found empty.
    """

    weights: Array
    means: Array
    empty: Array
    family: Family
    #: The covariances as blocks for the kernels, with their factors.
    blocks: Covariances
    #: The (K, d, d) shape matrices of "fixed_shape", once `maximize` has been given them.
    shapes: Array | None = None

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        family = family_named(covariance_type)
        places = check_array(means, dtype=np.float64, copy=True, order="C", input_name="means")
        K, d = places.shape
        blocks = family.checked(covariances, K, d, "covariances")
        vars(self).update(vars(self.of(family, as_mixing_weights(weights, K), places, blocks)))

    @classmethod
    def of(
        cls, family: Family, weights: Array, means: Array, blocks: Covariances, **extras: Any
    ) -> Self:
        """Wrap trusted arrays without checking or copying them.

        :meta private:
        """
        self = object.__new__(cls)
        for values in (weights, means, blocks.matrices):
            values.setflags(write=False)
        extras.setdefault("empty", weights == 0)
        vars(self).update(family=family, weights=weights, means=means, blocks=blocks, **extras)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Mixture is immutable. Make a new one.")

    def __repr__(self) -> str:
        K, d = self.means.shape
        return f"<Mixture of {K} components and {d} features, {self.covariance_type!r}>"

    @property
    def covariance_type(self) -> str:
        """The name of the family of covariances."""
        return self.family.name

    @property
    def covariances(self) -> Array:
        """The covariances, in the shape that the constructor takes."""
        return self.family.to_public(self.blocks.matrices, *self.means.shape)

    @property
    def covariance_matrices(self) -> Array:
        """The covariances as an ndarray of shape (K, d, d), whatever the family."""
        return self.family.matrices(self.blocks.matrices, *self.means.shape)

    @property
    def floored(self) -> Array:
        return np.broadcast_to(self.blocks.status == FLOORED, self.weights.shape)

    @functools.cached_property
    def gaussians(self) -> Gaussians:
        """The mixture as the kernels take it.

        :meta private:
        """
        return self._gaussians(log_weights(self.weights))

    def _gaussians(self, offsets: Array) -> Gaussians:
        constants = offsets + (self.blocks.log_dets - self.means.shape[1] / 2 * LOG_2PI)
        return Gaussians(self.family.form, constants, self.means, self.blocks.factors, self.weights)

    def log_prob(self, X: ArrayLike) -> Array:
        """The log density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return per_row(self.gaussians, "log_prob", None, np.float64, as_rows(X))

    def component_log_prob(self, X: ArrayLike) -> Array:
        """log N(x; mean_k, covariance_k) for each row and component, without the weights.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
        """
        unweighted = self._gaussians(np.zeros(len(self.weights)))
        return per_row(unweighted, "component_log_prob", None, np.float64, as_rows(X))

    def responsibilities(self, X: ArrayLike) -> Array:
        """The probability of each component, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
        """
        return per_row(self.gaussians, "responsibilities", None, np.float64, as_rows(X))

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of int of shape (n,)
        """
        return per_row(self.gaussians, "labels", None, np.float64, as_rows(X))

    def statistics(
        self, X: ArrayLike, sample_weight: ArrayLike | None = None, *, r_log_r: bool = False
    ) -> Statistics:
        """The E-step: one pass that sums what `maximize` needs for this family.

        Parameters
        ----------
        X : array-like of shape (n, d)
        sample_weight : array-like of shape (n,), optional
        r_log_r : bool, default=False
            Whether to sum r log r as well.

        Returns
        -------
        Statistics
        """
        rows = as_rows(X, sample_weight)
        request = Request(assignment="entropy" if r_log_r else "soft")
        return expect(lambda function: function(rows), self.gaussians, request)

    def sample(self, n: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows, grouped by component.

        Parameters
        ----------
        n : int, default=1
        random_state : int, RandomState or Generator, optional

        Returns
        -------
        X : ndarray of shape (n, d)
        labels : ndarray of int of shape (n,)
        """
        return sampling.draw(self.gaussians, self.weights, n, sampling.generator(random_state))

    def marginal(self, columns: ArrayLike) -> "Mixture":
        """The distribution of some of the columns.

        Parameters
        ----------
        columns : array-like of int, or a mask or slice
            The columns to keep, in the order wanted.

        Returns
        -------
        Mixture
            Its ``covariance_type`` is the narrowest of scikit-learn's four that holds this one's.
        """
        kept, blocks = _as_columns(columns, self.means.shape[1]), self.blocks.matrices
        if self.family.form != "spherical":
            blocks = blocks[:, :, kept] if self.family.is_diagonal else blocks[:, kept][:, :, kept]
        return self._in_own_form(self.weights, self.means[:, kept], blocks)

    def condition(self, columns: ArrayLike, values: ArrayLike) -> "Mixture":
        """The distribution of the other columns, in their order, given the values of some.

        Parameters
        ----------
        columns : array-like of int, or a mask or slice
            The g columns that are known.
        values : array-like of shape (g,)
            Their values in one row.

        Returns
        -------
        Mixture
            Of d - g features, with a ``covariance_type`` as for `marginal`.
        """
        d = self.means.shape[1]
        known = _as_columns(columns, d)
        rest = np.setdiff1d(np.arange(d), known)
        if not len(rest):
            raise ValueError("columns names every column, which leaves none to describe.")
        row = as_parameter(np.atleast_1d(np.squeeze(values)), known.shape, "values")[None]
        weights = self.marginal(known).responsibilities(row)[0]
        if self.family.is_diagonal:
            others = self.marginal(rest)
            return Mixture.of(others.family, weights, others.means, others.blocks)
        joint = self.marginal(np.r_[known, rest]).gaussians.as_full()
        experts = Conditional.of_joint(joint, len(known)).experts
        blocks = covariances_of(experts.factors[: len(self.blocks.matrices)])
        return self._in_own_form(weights, experts.means(row)[:, :, 0], blocks)

    def _in_own_form(self, weights: Array, means: Array, blocks: Array) -> "Mixture":
        family = family_named(self.family.form)
        factored = family.factorize(np.ascontiguousarray(blocks), means.shape[1])
        return Mixture.of(family, weights, np.ascontiguousarray(means), factored)
