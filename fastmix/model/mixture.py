"""The mixture itself: parameters, and what follows from them without fitting."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import FLOORED, Array, Covariances, Engine, Gaussians, Rows, all_set, goals
from . import sampling
from .batch import Value, cached
from .conditional import Conditional, covariances_of
from .expectation import OneBatch, expect, per_row
from .families import UNCONSTRAINED, Family, LowRank, family_named
from .grouping import group_statistics
from .names import Names, check_names, choose_columns, names_of, names_of_row
from .sampling import Seed
from .univariate import Univariate, cdf_of_each, quantiles_of_each
from .validation import as_means, as_mixing_weights, as_parameter, as_rows

LOG_2PI = math.log(2 * math.pi)


def log_weights(weights: Array) -> Array:
    """Logarithms, with -inf and no warning for a weight of 0."""
    if all_set(weights > 0):
        return np.log(weights)
    return np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)


class Mixture(Value):
    """An immutable mixture of K Gaussians in d dimensions.

    Parameters
    ----------
    weights : array-like of shape (K,)
        Not negative, and summing to 1.
    means : array-like of shape (K, d)
        If it is a frame, the mixture takes the names of its columns, as an estimator's ``mixture_``
        takes those of the fit. A frame of rows must then have the same, in the same order.
    covariances : array-like
        Of shape (d, d) if "tied", (K, d) if "diag", (K,) if "spherical", and else (K, d, d).
    covariance_type : str, default="full"
        As in `GaussianMixture`. A "low_rank" mixture comes only from an estimator's ``mixture_``.

    Attributes
    ----------
    floored, empty : ndarray of bool of shape (K,)
        The components that `maximize` held at the floor or scale bound, and those it found empty.
    """

    weights: Array
    means: Array
    empty: Array
    family: Family
    #: The covariances in the family's layout, with their factors.
    factored: Covariances
    #: The names of the columns, if they are known.
    #:
    #: :meta private:
    names: Names | None = None

    _per_problem = "weights", "means", "empty", "factored"
    _shared = ("family",)

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        family = family_named(covariance_type)
        places = as_means(means)
        K, d = places.shape
        factored = family.checked(covariances, K, d, "covariances")
        mixture = self.of(family, as_mixing_weights(weights, K), places, factored)
        vars(self).update(vars(mixture), names=names_of(means))

    @classmethod
    def of(
        cls,
        family: Family,
        weights: Array,
        means: Array,
        factored: Covariances,
        empty: Array | None = None,
    ) -> Self:
        """Wrap trusted arrays without checking or copying them.

        :meta private:
        """
        empty = weights == 0 if empty is None else empty
        for values in (weights, means, factored.matrices, empty):
            values.setflags(write=False)
        return cls._from_fields(
            family=family, weights=weights, means=means, factored=factored, empty=empty
        )

    def named(self, names: Sequence[str] | None) -> Self:
        """The same mixture, with these names for its columns.

        :meta private:
        """
        return self if names is None else self._from_fields(**vars(self) | {"names": tuple(names)})

    def __getstate__(self) -> dict[str, Any]:
        """The keys of the saved format. Factoring the covariances again would change their bits."""
        return {
            "covariance_type": self.covariance_type,
            "weights": self.weights,
            "means": self.means,
            "empty": self.empty,
            "shapes": getattr(self.family, "shapes", None),
            "matrices": self.factored.matrices,
            "factors": self.factored.factors,
            "log_dets": self.factored.log_dets,
            "status": self.factored.status,
            "feature_names": self.names,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        family = family_named(state["covariance_type"]).holding(state["matrices"])
        means = state["means"]
        if state["shapes"] is not None:
            family = family.configured(*means.shape[-2:], covariance_shape=state["shapes"])
        factored = Covariances(
            *(state[key] for key in ("matrices", "factors", "log_dets", "status"))
        )
        vars(self).update(vars(self.of(family, state["weights"], means, factored, state["empty"])))
        vars(self).update(names=state.get("feature_names"))

    def __repr__(self) -> str:
        K, d = self.means.shape[-2:]
        return f"<Mixture of {K} components and {d} features, {self.covariance_type!r}>"

    @property
    def covariance_type(self) -> str:
        """The name of the family of covariances."""
        return self.family.name

    @property
    def covariances(self) -> Array:
        """The covariances, in the shape that the constructor takes."""
        return self.family.to_public(self.factored.matrices, *self.means.shape[-2:])

    @property
    def covariance_matrices(self) -> Array:
        """The covariances as an ndarray of shape (K, d, d), whatever the family."""
        return self.family.layout.to_full(self.factored.matrices, *self.means.shape[-2:])

    @property
    def floored(self) -> Array:
        return np.broadcast_to(self.factored.status == FLOORED, self.weights.shape)

    @cached
    def density(self) -> Gaussians:
        """The mixture as the kernels take it.

        :meta private:
        """
        return self._density(log_weights(self.weights))

    @cached
    def _unweighted(self) -> Gaussians:
        return self._density(np.zeros(len(self.weights)))

    def _density(self, offsets: Array) -> Gaussians:
        factored, layout = self.factored, self.family.layout
        constants = offsets + (factored.log_dets - self.means.shape[-1] / 2 * LOG_2PI)
        return self.family.density(layout, constants, self.means, factored.factors, self.weights)

    def select(self, components: Array) -> "Mixture":
        """Some components, by mask or by number, with their weights as they are.

        In a batch, numbers of shape (P, K') choose for each problem apart.

        :meta private:
        """
        factored, index = self.factored, (components,)
        if components.ndim == 2:
            index = np.arange(len(components))[:, None], components  # type: ignore[assignment]
        if not self.family.layout.is_pooled:
            factored = Covariances._make(part[index] for part in factored)
        weights, means, empty = (a[index] for a in (self.weights, self.means, self.empty))
        return Mixture.of(self.family.select(components), weights, means, factored, empty)

    def _rows(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Rows:
        if self.names is not None:
            check_names(names_of(X), self.names, "X")
        return as_rows(X, sample_weight=sample_weight)

    def _names_at(self, columns: Array) -> Names | None:
        return self.names and tuple(self.names[column] for column in columns)

    def _per_row(self, goal: goals.PerRow, X: ArrayLike, density: Gaussians | None = None) -> Array:
        return per_row(Engine().exact, density or self.density, goal, self._rows(X))

    def log_prob(self, X: ArrayLike) -> Array:
        """The log density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._per_row(goals.LogProb(), X)

    def component_log_prob(self, X: ArrayLike) -> Array:
        """log N(x; mean_k, covariance_k) for each row and component, without the weights.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
        """
        return self._per_row(goals.ComponentLogProb(), X, self._unweighted)

    def responsibilities(self, X: ArrayLike) -> Array:
        """The probability of each component, given each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, K)
        """
        return self._per_row(goals.Responsibilities(), X)

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of int of shape (n,)
        """
        return self._per_row(goals.Labels(), X)

    def statistics(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        r_log_r: bool = False,
    ) -> Any:
        """The E-step: one pass that sums what `maximize` needs for this family.

        Parameters
        ----------
        X : array-like of shape (n, d)
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            A label for each row, to sum each group by itself.
        r_log_r : bool, default=False
            Whether to sum r log r as well.

        Returns
        -------
        Statistics
            Or with ``groups``, a mapping from each label to its statistics, which also has
            ``groups`` (G,), and ``counts``, ``means``, ``scatter`` and ``log_likelihood`` stacked.
        """
        rows, goal = (
            self._rows(X, sample_weight),
            goals.SumMoments("entropy" if r_log_r else "soft"),
        )
        if groups is not None:
            return group_statistics(rows, groups, self.density, goal)
        return expect(OneBatch(rows, Engine()), self.density, goal)

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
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
        return sampling.draw(self.density, self.weights, n, sampling.generator(random_state))

    def _columns(self) -> list[Univariate]:
        shares, columns = self.weights[:, None] / self.weights.sum(), range(self.means.shape[1])
        alone = (self.marginal([column]) for column in columns)
        return [Univariate(shares, m.means, np.sqrt(m.covariance_matrices[:, 0])) for m in alone]

    def cdf(self, x: ArrayLike) -> Array:
        """The distribution function of each column by itself.

        Parameters
        ----------
        x : array-like of shape (..., d), or a number for every column
            With one column it may have any shape. NaN gives NaN.

        Returns
        -------
        ndarray of shape (..., d)
            The probability that column j is at most ``x[..., j]``.
        """
        check_names(names_of_row(x) if self.means.shape[1] > 1 else None, self.names, "x")
        return cdf_of_each(self._columns(), x)

    def quantile(self, q: ArrayLike) -> Array:
        """The quantiles of each column by itself, which invert `cdf`.

        Parameters
        ----------
        q : float or array-like of shape (m,)
            Probabilities from 0 to 1.

        Returns
        -------
        ndarray of shape (d,) or (m, d)
        """
        return quantiles_of_each(self._columns(), q)

    def marginal(self, columns: ArrayLike) -> "Mixture":
        """The distribution of some of the columns.

        Parameters
        ----------
        columns : array-like of int or str, or a mask or slice
            The columns to keep, in the order wanted.

        Returns
        -------
        Mixture
            Its ``covariance_type`` is the narrowest of scikit-learn's four that holds this one's,
            but "low_rank" stays so.
        """
        kept = choose_columns(columns, self.means.shape[1], self.names)
        matrices = self.family.layout.take_columns(self.factored.matrices, kept)
        return self._unconstrained(self.weights, self.means[:, kept], matrices).named(
            self._names_at(kept)
        )

    def condition(self, columns: ArrayLike, values: ArrayLike) -> "Mixture":
        """The distribution of the other columns, in their order, given the values of some.

        Parameters
        ----------
        columns : array-like of int or str, or a mask or slice
            The g columns that are known.
        values : array-like of shape (g,)
            Their values in one row.

        Returns
        -------
        Mixture
            Of d - g features, with a ``covariance_type`` as for `marginal`.
        """
        d = self.means.shape[1]
        known = choose_columns(columns, d, self.names)
        rest = np.setdiff1d(np.arange(d), known)
        if not len(rest):
            raise ValueError("columns names every column, which leaves none to describe.")
        check_names(names_of_row(values), self._names_at(known), "values")
        row = as_parameter(np.atleast_1d(np.squeeze(values)), known.shape, "values")[None]
        weights = self.marginal(known).responsibilities(row)[0]
        if self.family.layout.is_diagonal:
            others = self.marginal(rest)
            return Mixture.of(others.family, weights, others.means, others.factored).named(
                others.names
            )
        if isinstance(self.family, LowRank):
            means, matrices = self.family.conditioned(self, known, rest, row)
        else:
            joint = self.marginal(np.r_[known, rest]).density.as_full()
            experts = Conditional.of_joint(joint, len(known)).experts
            matrices = covariances_of(experts.factors[: len(self.factored.matrices)])
            means = experts.means(row)[:, :, 0]
        return self._unconstrained(weights, means, matrices).named(self._names_at(rest))

    def _unconstrained(self, weights: Array, means: Array, matrices: Array) -> "Mixture":
        family = UNCONSTRAINED.get(self.family.layout, self.family)
        factored = family.factorize(np.ascontiguousarray(matrices), means.shape[1])
        return Mixture.of(family, weights, np.ascontiguousarray(means), factored)
