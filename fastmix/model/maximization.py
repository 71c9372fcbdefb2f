"""The M-step: from statistics to the next mixture."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Array, Covariances, Engine, Safeguards, any_set
from . import adaptation, batch
from .errors import EmptyComponentError
from .extension import extended_like
from .families import Family, Update, check_definite, family_named
from .frozen import Choice, Frozen, as_frozen
from .mixture import Mixture
from .prior import Augmented, Prior
from .splitting import reseed
from .statistics import EMPTY_SHARE, Statistics, shares_of

OnEmpty = Literal["reseed", "keep", "drop", "raise"]
ON_EMPTY = get_args(OnEmpty)
# After this many reseeds in one run, an empty component is kept at weight 0.
_MOST_RESEEDS = 10


def find_empty(counts: Array) -> Array:
    return shares_of(counts) <= EMPTY_SHARE


def _per_column(name: str, value: ArrayLike, d: int) -> Array:
    values = np.asarray(value, np.float64)
    each = values.ravel().tolist()
    if values.shape not in ((), (d,)) or not all(0 <= one < math.inf for one in each):
        raise ValueError(f"{name} must be a finite number >= 0, or {d} of them, got {value!r}.")
    if min(each) == 0 < max(each):
        raise ValueError(f"{name} must be positive in every column or in none.")
    return np.full(d, values)


def as_safeguards(d: int, floor: ArrayLike, ridge: ArrayLike = 0.0) -> Safeguards:
    return Safeguards(_per_column("reg_covar", ridge, d), _per_column("eigenvalue_floor", floor, d))


def as_penalty(family: Family, d: int, penalty: ArrayLike) -> Prior | None:
    weights = _per_column("penalty", penalty, d)
    return Prior.penalty(family.layout, weights) if weights[0] else None


@dataclasses.dataclass(frozen=True)
class Maximizer:
    """The M-step with its options checked once, for a loop to call many times.

    It takes one problem or a batch. Safeguards and the prior may differ from problem to problem.
    """

    family: Family
    safeguards: Safeguards
    prior: Prior | None = None
    on_empty: OnEmpty = "raise"
    frozen: Frozen | None = None
    engine: Engine = dataclasses.field(default_factory=Engine)
    reseeds_left: Array | int = _MOST_RESEEDS

    def __post_init__(self) -> None:
        floor = self.safeguards.floor
        if self.on_empty not in ON_EMPTY:
            raise ValueError(f"on_empty must be one of {ON_EMPTY}, got {self.on_empty!r}.")
        if not self.family.is_scale_free and (floor != floor[..., :1]).any():
            raise ValueError(
                f"With covariance_type={self.family.name!r}, eigenvalue_floor is one number."
            )
        if self.frozen is not None and self.on_empty == "drop":
            raise ValueError("frozen does not combine with on_empty='drop', which renumbers.")

    @functools.cached_property
    def chained(self) -> Safeguards | None:
        """What a pass needs to go on to the covariance update itself, if it can."""
        is_plain = self.family.is_fused and self.frozen is None and self.prior is None
        return self.safeguards if is_plain else None

    def for_problems(self, problems: Array | int) -> Self:
        return dataclasses.replace(
            self,
            safeguards=Safeguards._make(
                batch.take_unless_shared(part, 1, problems) for part in self.safeguards
            ),
            prior=self.prior and self.prior.for_problems(problems),
            reseeds_left=batch.take_unless_shared(self.reseeds_left, 0, problems),
        )

    def with_prior(self, prior: Prior | None) -> Self:
        """The M-step with these pseudo-statistics as well."""
        return dataclasses.replace(self, prior=prior.plus(self.prior)) if prior else self

    @functools.cached_property
    def adapts(self) -> bool:
        """Whether the prior has a mean for each component, as in MAP adaptation."""
        return self.prior is not None and self.prior.means is not None

    def find_empty(self, statistics: Statistics) -> Array:
        """The components that have neither rows nor pseudo-rows from which to estimate a mean."""
        if self.prior is None or self.prior.means is None:
            return statistics.empty
        return find_empty(statistics.counts + self.prior.mean_counts)

    def will_restructure(self, statistics: Statistics) -> Array | bool:
        """Whether components will be reseeded or dropped, after which the objective may fall."""
        if self.on_empty in ("keep", "raise"):
            return False
        is_empty = self.find_empty(statistics)
        if not any_set(is_empty):
            return False
        may_act = self.on_empty == "drop" or self.reseeds_left > 0
        return np.asarray(is_empty.any(axis=-1) & may_act)

    def log_prior(self, mixture: Mixture) -> Array | float:
        """What the prior adds to the total log-likelihood."""
        if self.prior is None:
            return 0.0
        parameters = mixture.weights, mixture.means, mixture.factored
        return self.prior.log_density(mixture.family.layout, *parameters)

    def __call__(self, statistics: Statistics, previous: Mixture | None = None) -> Mixture:
        if statistics.layout is not self.family.layout:
            statistics = statistics.in_layout(self.family.layout)
        is_empty = self.find_empty(statistics)
        if self.frozen is None and not any_set(is_empty):
            return self._update_all(statistics, previous, is_empty)
        if is_empty.ndim > 1:
            return self._update_apart(statistics, previous, is_empty)
        if is_empty.all() or (is_empty.any() and self.on_empty == "raise"):
            raise EmptyComponentError(
                f"Components {np.flatnonzero(is_empty).tolist()} are empty: no row belongs to "
                "them. Use fewer components, another start, or another on_empty policy."
            )
        if self.on_empty == "drop":
            return self.without(is_empty)(
                statistics.select(~is_empty), previous and previous.select(~is_empty)
            )
        if self.on_empty == "reseed" and self.reseeds_left > 0:
            is_free = True if self.frozen is None else ~self.frozen.anywhere
            if (~is_empty & is_free).any():
                statistics = reseed(statistics, is_empty & is_free, ~is_empty & is_free)
        is_idle = self.find_empty(statistics)
        if self.frozen is None and not is_idle.any():
            return self._update_all(statistics, previous, is_empty)
        if previous is None:
            raise ValueError("frozen and on_empty='keep' need the previous Mixture.")
        return self._update_some(statistics, previous, is_idle, is_empty)

    def for_momentum(self, statistics: Statistics, previous: Mixture) -> Statistics:
        """The statistics of a pass under ``previous``, in a form that can be extrapolated."""
        return self.family.for_momentum(
            statistics, lambda: dataclasses.replace(self, on_empty="keep")(statistics, previous)
        )

    def without(self, is_dropped: Array) -> Self:
        """The M-step for the components that are left."""
        prior = self.prior and self.prior.select(~is_dropped)
        return dataclasses.replace(self, family=self.family.select(~is_dropped), prior=prior)

    def _augmented(self, statistics: Statistics, is_active: Array | bool = True) -> Augmented:
        # Scatter that has factors came from an earlier M-step, and holds the prior already.
        if self.prior is None or statistics.layout is not statistics.layout.scatter:
            return Augmented.without_prior(statistics)
        return self.prior.add_to(statistics, is_active)

    def _covariance_update(
        self, sums: Augmented, statistics: Statistics, previous: Mixture | None
    ) -> Update:
        last = None if previous is None else previous.factored.matrices
        has_prior = self.prior is not None
        update = Update(
            sums.scatter_counts, sums.scatter, self.safeguards, last, has_prior, self.engine
        )
        return self.family.completed(update, sums.means, statistics, previous)

    def _update_all(
        self, statistics: Statistics, previous: Mixture | None, was_empty: Array
    ) -> Mixture:
        if statistics.solved is not None and self.chained is not None:
            weights, means, factored = statistics.shares, statistics.means, statistics.solved
        else:
            sums = self._augmented(statistics)
            weights = statistics.shares if self.prior is None else shares_of(sums.weight_counts)
            means = sums.means
            factored = self.family.estimate(self._covariance_update(sums, statistics, previous))
        gaussians = Mixture.of(self.family, weights, means, check_definite(factored), was_empty)
        return extended_like(previous, gaussians, statistics)

    def _update_apart(
        self, statistics: Statistics, previous: Mixture | None, is_empty: Array
    ) -> Mixture:
        """Update a batch. Problems with empty or frozen components are updated one at a time."""
        is_apart = is_empty.any(axis=-1) | (self.frozen is not None)
        rest, numbers = np.flatnonzero(~is_apart), np.flatnonzero(is_apart)

        def update(problems: Array | int) -> Mixture:
            with batch.numbered(problems, len(is_empty)):
                return self.for_problems(problems)(*batch.take((statistics, previous), problems))

        parts = [batch.stack([update(problem) for problem in numbers.tolist()])]
        parts += [update(rest)] if len(rest) else []
        return batch.take(batch.concatenate(parts), np.argsort(np.append(numbers, rest)))

    def _update_some(
        self, statistics: Statistics, previous: Mixture, is_idle: Array, was_empty: Array
    ) -> Mixture:
        """Frozen parameters, and idle components but for their weights, stay as they were."""
        sums = self._augmented(statistics, ~is_idle)
        frozen = self.frozen or Frozen(*[np.zeros_like(is_idle)] * 3)
        weights = _free_weights(
            np.where(is_idle, 0.0, sums.weight_counts), previous, frozen.weights
        )
        means = np.where((frozen.means | is_idle)[:, None], previous.means, sums.means)
        scatter = sums.scatter + statistics.layout.outer(sums.mean_counts, sums.means - means)
        update = self._covariance_update(
            sums._replace(means=means, scatter=scatter), statistics, previous
        )
        factored = self._some_covariances(update, previous, ~(frozen.covariances | is_idle))
        gaussians = Mixture.of(self.family, weights, means, check_definite(factored), was_empty)
        return extended_like(previous, gaussians, statistics)

    def _some_covariances(self, update: Update, previous: Mixture, is_free: Array) -> Covariances:
        if not is_free.any():
            return previous.factored
        layout = self.family.layout
        fresh = self.family.select(is_free).estimate(update.select(layout, is_free))
        if layout.is_pooled:
            return fresh
        factored = Covariances._make(part.copy() for part in previous.factored)
        for whole, part in zip(factored, fresh):
            whole[is_free] = part
        return factored


class LenientMaximizer(Maximizer):
    """Lets a diagonal or spherical component of one row have a variance the size of rounding.

    scikit-learn adds ten roundings to each count, which has this effect at ``reg_covar=0``.
    Programs that run there because of it must run here.
    """

    def __call__(self, statistics: Statistics, previous: Mixture | None = None) -> Mixture:
        layout, counts, means = statistics.layout, statistics.counts, statistics.means
        if layout.is_diagonal:
            rounding = layout.outer(10 * EMPTY_SHARE * (counts < 1.5), means)
            scatter = np.where(statistics.matrices > 0, statistics.matrices, rounding)
            statistics = Statistics.of(layout, counts, means, scatter)
        return super().__call__(statistics, previous)


def _free_weights(counts: Array, previous: Mixture, is_frozen: Array) -> Array:
    """The free weights share what the frozen ones leave, in proportion to their counts."""
    free_count = counts[~is_frozen].sum()
    if free_count == 0:
        return previous.weights
    left = max(1 - previous.weights[is_frozen].sum(), 0.0)
    return np.where(is_frozen, previous.weights, counts * left / free_count)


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
    on_empty: OnEmpty = "raise",
    frozen: Mapping[str, Choice] | None = None,
    prior: Mixture | None = None,
    prior_strength: float = 16,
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
    prior : Mixture, optional
        A mixture to adapt. Without ``previous``, it also gives the parameters that are frozen.
    prior_strength : float, default=16
        The pseudo-rows that each component gets, with the prior's mean and covariance.

    Returns
    -------
    Mixture
    """
    if not isinstance(statistics, Statistics):
        raise TypeError(f"statistics must be Statistics, got {type(statistics).__name__}.")
    if not isinstance(previous, Mixture | None):
        raise TypeError("previous must be a Mixture, such as a fitted estimator's mixture_.")
    family, (K, d) = family_named(covariance_type), statistics.means.shape
    if family.has_factors and (previous is None or "sketch" not in statistics.tallies or prior):
        raise ValueError(
            "covariance_type='low_rank' needs previous, with the statistics that it gave, and does "
            "not combine with prior."
        )
    if previous is not None:
        if previous.means.shape != (K, d) or previous.family.layout.name != family.layout.name:
            raise ValueError(
                f"previous is {previous!r}, which does not match {statistics!r} as {family.name!r}."
            )
        family = previous.family if previous.family.name == family.name else family
    family = family.configured(K, d, covariance_shape=covariance_shape, min_scale=min_scale or None)
    safeguards = as_safeguards(d, eigenvalue_floor, reg_covar)
    pseudo_statistics, held = as_penalty(family, d, penalty), as_frozen(frozen, family, K)
    maximizer = Maximizer(family, safeguards, pseudo_statistics, on_empty, held)
    if prior is not None:
        adaptation.check_prior(prior, prior_strength, K, d)
        maximizer = maximizer.with_prior(adaptation.pseudo_rows(prior, family, prior_strength))
        previous = previous or adaptation.in_family(prior, family)
    return maximizer(statistics, previous).named(previous.names if previous else None)
