"""The M-step: from statistics to the next mixture."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture._gaussian_mixture import _compute_precision_cholesky

from ..kernels import SINGULAR, Array, Covariances, Safeguards
from .families import Family, Problem, family_named
from .families.fixed_shape import as_shapes
from .frozen import Frozen, as_frozen
from .mixture import Mixture
from .splitting import reseed
from .statistics import KINDS, Statistics, outer_sums

ON_EMPTY = ("reseed", "keep", "drop", "raise")
# A component is empty when its count is lost in the rounding of the total.
_EMPTY_SHARE = float(np.finfo(np.float64).eps)


def find_empty(counts: Array) -> Array:
    return counts <= _EMPTY_SHARE * sum(counts.tolist())


def check_definite(blocks: Covariances) -> Covariances:
    if SINGULAR in blocks.status.tolist():
        # Raises scikit-learn's own ValueError: callers match its words, which vary by version.
        _compute_precision_cholesky(np.zeros((1, 1)), "diag")
    return blocks


def _per_column(name: str, value: ArrayLike, d: int) -> Array:
    values = np.asarray(value, np.float64)
    each = values.ravel().tolist()
    if values.shape not in ((), (d,)) or not all(0 <= one < math.inf for one in each):
        raise ValueError(f"{name} must be a finite number >= 0, or {d} of them, got {value!r}.")
    if min(each) == 0 < max(each):
        raise ValueError(f"{name} must be positive in every column or in none.")
    return np.full(d, values)


def as_safeguards(d: int, floor: ArrayLike, penalty: ArrayLike, ridge: ArrayLike) -> Safeguards:
    ridge, floor = _per_column("reg_covar", ridge, d), _per_column("eigenvalue_floor", floor, d)
    return Safeguards(_per_column("penalty", penalty, d), ridge, floor)


@dataclasses.dataclass(frozen=True)
class Maximizer:
    """The M-step with its options checked once, for a loop to call many times."""

    family: Family
    safeguards: Safeguards
    shapes: Array | None = None
    min_scale: float = 0.0
    on_empty: str = "raise"
    frozen: Frozen | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        name, floor = self.family.name, self.safeguards.floor
        if self.on_empty not in ON_EMPTY:
            raise ValueError(f"on_empty must be one of {ON_EMPTY}, got {self.on_empty!r}.")
        if not (isinstance(self.min_scale, Real) and 0 <= self.min_scale < math.inf):
            raise ValueError(f"min_scale must be a finite number >= 0, got {self.min_scale!r}.")
        if name != "fixed_shape" and (self.shapes is not None or self.min_scale):
            raise ValueError(
                f"covariance_shape and min_scale need covariance_type='fixed_shape', not {name!r}."
            )
        if name == "fixed_shape" and self.shapes is None:
            raise ValueError("covariance_type='fixed_shape' needs a covariance_shape.")
        if not self.family.is_scale_free and floor.min() < floor.max():
            raise ValueError(f"With covariance_type={name!r}, eigenvalue_floor is one number.")
        if self.frozen is not None and self.on_empty == "drop":
            raise ValueError("frozen does not combine with on_empty='drop', which renumbers.")

    @property
    def chained(self) -> Safeguards | None:
        """What a pass needs to go on to the covariance update itself, if it can."""
        return self.safeguards if self.family.is_fused and self.frozen is None else None

    def __call__(
        self,
        statistics: Statistics,
        previous: Mixture | None = None,
        solved: Covariances | None = None,
    ) -> Mixture:
        """``solved`` is the result of a pass that was given this maximizer's own `chained`."""
        statistics = statistics.as_kind(KINDS[self.family.form])
        is_empty, shapes = find_empty(statistics.counts), self.shapes
        if previous is not None and shapes is not None and len(shapes) > len(is_empty):
            shapes = previous.shapes  # components have been dropped
        if not np.count_nonzero(is_empty):
            return self._update(statistics, previous, is_empty, is_empty, shapes, solved)
        if is_empty.all() or self.on_empty == "raise":
            raise ValueError(
                f"Components {np.flatnonzero(is_empty).tolist()} are empty: no row belongs to "
                "them. Use fewer components, another start, or another on_empty policy."
            )
        if self.on_empty == "drop":
            alive, none = ~is_empty, is_empty[~is_empty]
            previous = previous and _select(previous, alive)
            shapes = None if shapes is None else shapes[alive]
            return self._update(statistics.select(alive), previous, none, none, shapes)
        is_idle = is_empty
        if self.on_empty == "reseed":
            is_free = True if self.frozen is None else ~self.frozen.anywhere
            if (~is_empty & is_free).any():
                statistics = reseed(statistics, is_empty & is_free, ~is_empty & is_free)
                is_idle = find_empty(statistics.counts)
        return self._update(statistics, previous, is_idle, is_empty, shapes)

    def _update(
        self,
        statistics: Statistics,
        previous: Mixture | None,
        is_idle: Array,
        was_empty: Array,
        shapes: Array | None,
        solved: Covariances | None = None,
    ) -> Mixture:
        counts, means, scatter = statistics.counts, statistics.means, statistics.blocks
        last = None if previous is None else previous.blocks.matrices
        problem = Problem(
            counts, scatter, self.safeguards, last, shapes, self.min_scale, self.n_jobs
        )
        if self.frozen is None and not np.count_nonzero(is_idle):
            weights, blocks = counts / sum(counts.tolist()), solved or self.family.estimate(problem)
        elif previous is None:
            raise ValueError("frozen and on_empty='keep' need the previous Mixture.")
        else:
            frozen = self.frozen or Frozen(*[np.zeros_like(is_idle)] * 3)
            weights = _free_weights(np.where(is_idle, 0.0, counts), previous, frozen.weights)
            means = np.where((frozen.means | is_idle)[:, None], previous.means, means)
            scatter = scatter + outer_sums(statistics.kind, counts, statistics.means - means)
            is_free = ~(frozen.covariances | is_idle)
            blocks = self._some_covariances(problem._replace(scatter=scatter), previous, is_free)
        check_definite(blocks)
        return Mixture.of(self.family, weights, means, blocks, empty=was_empty, shapes=shapes)

    def _some_covariances(self, problem: Problem, previous: Mixture, is_free: Array) -> Covariances:
        if not is_free.any():
            return previous.blocks
        if self.family.form == "tied":
            return self.family.estimate(problem._replace(counts=problem.counts[is_free]))
        names = [
            n
            for n in ("counts", "scatter", "previous", "shapes")
            if getattr(problem, n) is not None
        ]
        fresh = self.family.estimate(
            problem._replace(**{n: getattr(problem, n)[is_free] for n in names})
        )
        blocks = Covariances._make(part.copy() for part in previous.blocks)
        for whole, part in zip(blocks, fresh):
            whole[is_free] = part
        return blocks

    def penalty_term(self, mixture: Mixture) -> float:
        """What the inverse-trace penalty takes from the total log-likelihood."""
        if not self.safeguards.penalty[0]:
            return 0.0
        factors = mixture.blocks.factors
        traces = (np.einsum("kij,kij->kj", factors, factors) * self.safeguards.penalty).sum(axis=1)
        return float((traces * (mixture.weights > 0)).sum()) / 2


class LenientMaximizer(Maximizer):
    """Lets a diagonal or spherical component of one row have a variance the size of rounding.

    scikit-learn adds ten roundings to each count, which has this effect at ``reg_covar=0``.
    Programs that run there because of it must run here.
    """

    def __call__(self, statistics: Statistics, *others: Any, **named: Any) -> Mixture:
        if statistics.kind == "diagonal":
            counts, means = statistics.counts, statistics.means
            rounding = outer_sums("diagonal", 10 * _EMPTY_SHARE * (counts < 1.5), means)
            blocks = np.where(statistics.blocks > 0, statistics.blocks, rounding)
            statistics = Statistics.of("diagonal", counts, means, blocks)
        return super().__call__(statistics, *others, **named)


def _free_weights(counts: Array, previous: Mixture, is_frozen: Array) -> Array:
    """The free weights share what the frozen ones leave, in proportion to their counts."""
    free_count = counts[~is_frozen].sum()
    if free_count == 0:
        return previous.weights
    left = max(1 - previous.weights[is_frozen].sum(), 0.0)
    return np.where(is_frozen, previous.weights, counts * left / free_count)


def _select(mixture: Mixture, chosen: Array) -> Mixture:
    blocks = mixture.blocks
    if mixture.family.form != "tied":
        blocks = Covariances._make(part[chosen] for part in blocks)
    return Mixture.of(mixture.family, mixture.weights[chosen], mixture.means[chosen], blocks)


def maximize(
    statistics: Statistics,
    covariance_type: str = "full",
    *,
    eigenvalue_floor: ArrayLike = 0,
    penalty: float = 0,
    reg_covar: float = 0,
    covariance_shape: ArrayLike | None = None,
    min_scale: float = 0,
    previous: Mixture | None = None,
    on_empty: str = "raise",
    frozen: Mapping[str, Any] | None = None,
) -> Mixture:
    """The M-step: the mixture that best explains the statistics.

    Parameters
    ----------
    statistics : Statistics
        Full scatter serves every family. Diagonal and pooled scatter serve their own.
    covariance_type : str, default="full"
        As in `GaussianMixture`.
    eigenvalue_floor : float or array-like of shape (d,), default=0
        Each covariance is at least this diagonal matrix.
    penalty : float, default=0
        The weight of the inverse-trace penalty.
    reg_covar : float, default=0
        Added to the diagonal of each component's estimate.
    covariance_shape : array-like of shape (d, d) or (K, d, d), optional
        For "fixed_shape". By default, the shape that ``previous`` was made with.
    min_scale : float, default=0
        For "fixed_shape", the least multiple of the shape.
    previous : Mixture, optional
        The last mixture, of the same family. "keep" and ``frozen`` need it, and the iterative
        families start from it.
    on_empty : {"raise", "keep", "drop", "reseed"}, default="raise"
        What becomes of a component whose count is about 0.
    frozen : dict, optional
        Parameters to take from ``previous``, such as ``{"means": True, "covariances": [0, 2]}``.

    Returns
    -------
    Mixture
    """
    if not isinstance(statistics, Statistics):
        raise TypeError(f"statistics must be Statistics, got {type(statistics).__name__}.")
    if not isinstance(previous, Mixture | None):
        raise TypeError("previous must be a Mixture, such as a fitted estimator's mixture_.")
    family, (K, d) = family_named(covariance_type), statistics.means.shape
    if previous is not None and (
        previous.means.shape != (K, d) or previous.family.form != family.form
    ):
        raise ValueError(
            f"previous is {previous!r}, which does not match {statistics!r} as {family.name!r}."
        )
    shapes = previous.shapes if previous and family.name == "fixed_shape" else None
    maximizer = Maximizer(
        family,
        as_safeguards(d, eigenvalue_floor, penalty, reg_covar),
        shapes if covariance_shape is None else as_shapes(covariance_shape, K, d),
        min_scale,
        on_empty,
        as_frozen(frozen, family, K),
    )
    return maximizer(statistics, previous)
