"""What every family of covariances provides."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...kernels import (
    ONE_THREAD,
    SINGULAR,
    Array,
    Covariances,
    Engine,
    Gaussians,
    Layout,
    Safeguards,
    any_set,
)
from .. import batch
from ..errors import SingularCovarianceError
from ..statistics import Statistics
from ..validation import as_parameter

if TYPE_CHECKING:
    from ..mixture import Mixture


class Update(NamedTuple):
    """The covariance M-step for components that are not empty, with any prior already added."""

    counts: Array  # (K,)
    scatter: Array  # in the layout that the family needs
    safeguards: Safeguards
    previous: Array | None = None  # the last covariances, in the family's layout
    has_prior: bool = False  # if so, only rounding can make the scatter singular
    engine: Engine = ONE_THREAD

    def select(self, layout: Layout, components: Array) -> "Update":
        previous = None if self.previous is None else layout.take(self.previous, components)
        scatter = layout.take(self.scatter, components)
        return self._replace(counts=self.counts[components], scatter=scatter, previous=previous)

    def for_problem(self, problem: int) -> "Update":
        guards = (batch.take_unless_shared(part, 1, problem) for part in self.safeguards)
        counts, scatter, previous = batch.take((self.counts, self.scatter, self.previous), problem)
        return Update(counts, scatter, Safeguards._make(guards), previous, self.has_prior)


def check_definite(factored: Covariances) -> Covariances:
    is_singular = factored.status == SINGULAR
    if any_set(is_singular):
        raise SingularCovarianceError(
            "A component has an ill-defined empirical covariance: it has too few rows, or they lie "
            "in a plane. Use fewer components, or set eigenvalue_floor or reg_covar.",
            is_singular.any(axis=-1),
        )
    return factored


def from_variances(variances: Array, n_features: int, is_floored: Array | bool) -> Covariances:
    """Factor diagonal or spherical covariances."""
    is_positive, each = variances > 0, (-2, -1)
    factors = np.where(is_positive, variances, 1.0) ** -0.5
    log_dets = np.log(factors).sum(axis=each) * (n_features // variances.shape[-1])
    status = np.where(is_positive.all(axis=each), is_floored, SINGULAR).astype(np.uint8)
    return Covariances(variances, factors, log_dets, status)


def lower_factors(roots: Array) -> Array:
    """For matrices R, the lower triangles L with a positive diagonal and L'L = R'R."""
    lower = np.flip(np.linalg.qr(np.flip(roots, (1, 2)), mode="r"), (1, 2))
    return np.multiply(lower, np.sign(lower.diagonal(0, 1, 2))[:, :, None], order="C")


@dataclasses.dataclass(frozen=True, eq=False)
class Family(abc.ABC):
    """A set of covariances, and the exact M-step within it.

    A subclass gives the defaults of these fields, and adds one for each option of its own.
    """

    name: str
    #: The cheapest layout that holds its covariances.
    layout: Layout
    #: Whether rescaling a column stays within the family, so that each can have its own floor.
    is_scale_free: bool = False
    #: Whether each component's covariance is estimated apart from the others.
    is_separable: bool = True
    #: Whether each component has its own orientation, whatever else it shares.
    has_own_axes: bool = False
    #: Whether the M-step is just the update kernel, so that a pass can run it in the same call.
    is_fused: bool = False
    #: What the kernels take for components of this family.
    density: ClassVar[type[Gaussians]] = Gaussians
    #: Whether its covariances have hidden factors, so that an M-step needs the last mixture's pass.
    has_factors: ClassVar[bool] = False

    @property
    def for_starts(self) -> "Family":
        """The family in which to look for a start, by splitting and merging statistics."""
        return self

    @abc.abstractmethod
    def n_parameters(self, n_components: int, n_features: int) -> int:
        """How many free parameters the covariances have."""

    @abc.abstractmethod
    def estimate_one(self, update: Update) -> Covariances:
        """The covariances that maximise the objective of one problem, with their factors."""

    def completed(
        self, update: Update, means: Array, statistics: Statistics, previous: "Mixture | None"
    ) -> Update:
        """The update after an E-step for any hidden factors. Its scatter is about ``means``."""
        return update

    def for_momentum(self, statistics: Statistics, step: "Callable[[], Mixture]") -> Statistics:
        """What momentum extrapolates, and `completed` takes back. ``step`` is the plain M-step."""
        return statistics

    def estimate(self, update: Update) -> Covariances:
        """`estimate_one`, for one problem or a batch."""
        if update.counts.ndim == 1:
            return self.estimate_one(update)
        problems = map(update.for_problem, range(len(update.counts)))
        return batch.stack([self.estimate_one(problem) for problem in problems])

    def configured(self, n_components: int, d: int, **options: object) -> Self:
        """The family with a user's options, of which None means not given."""
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(f"covariance_type={self.name!r} does not take {' or '.join(given)}.")
        return self

    def holding(self, matrices: Array) -> Self:
        """The family with any options that follow from the shape of ``matrices``, such as rank."""
        return self

    def select(self, components: Array) -> Self:
        """The family of some of the components, if it has options for each."""
        return self

    def better_orders(self, statistics: Statistics) -> Iterator[Array]:
        """Ways to renumber the clusters that would suit the components' own options better."""
        return iter(())

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        """The shape of ``covariances_``."""
        return n_components, d, d

    def to_public(self, matrices: Array, n_components: int, d: int) -> Array:
        return self.layout.to_full(matrices, n_components, d)

    def from_public(self, values: Array) -> Array:
        return self.layout.from_full(values)

    def factorize(self, matrices: Array, n_features: int) -> Covariances:
        if self.layout.is_diagonal:
            return from_variances(matrices, n_features, False)
        return ONE_THREAD.update(
            np.ones(matrices.shape[:-2]), matrices, Safeguards.none(n_features)
        )

    def checked(self, values: ArrayLike, n_components: int, d: int, what: str) -> Covariances:
        """Validate and factor a user's covariances, or precisions."""
        name, is_diagonal = f"{self.name} {what}", self.layout.is_diagonal
        public = as_parameter(values, self.public_shape(n_components, d), name)
        matrices = np.ascontiguousarray(self.from_public(public))
        has_repeats = public.size > matrices.size
        if has_repeats and not np.allclose(
            self.to_public(matrices, n_components, d), public, rtol=1e-5, atol=0
        ):
            structure = "equal" if self.layout.is_pooled else self.layout.name
            raise ValueError(f"'{name}' should hold {structure} matrices")
        result = self.factorize(matrices, d)
        is_definite = not (result.status == SINGULAR).any()
        if is_diagonal and not is_definite:
            raise ValueError(f"'{name}' should be positive")
        if not (is_diagonal or (is_definite and _is_symmetric(matrices))):
            raise ValueError(f"'{name}' should be symmetric, positive-definite")
        return result

    def inverse(self, factored: Covariances, n_features: int) -> Covariances:
        """Covariances from precisions, or the reverse."""
        return self.factorize(self.layout.precisions(factored.factors), n_features)

    def triangular(self, factors: Array, n_features: int) -> tuple[Array, Array]:
        """Any square roots of the precisions as the kernels' factors, with log determinants."""
        if not self.layout.is_diagonal and ((factors != 0) & _above_diagonal(n_features)).any():
            factors = lower_factors(factors)
        diagonals = self.layout.diagonals(factors)
        logs = np.log(diagonals if self.layout.is_diagonal else np.abs(diagonals))
        return factors, logs.sum(axis=-1) * (n_features // factors.shape[-1])


@functools.lru_cache(maxsize=16)
def _above_diagonal(d: int) -> Array:
    return ~np.tri(d, dtype=bool)


def _is_symmetric(matrices: Array) -> bool:
    scale = np.sqrt(matrices.diagonal(0, 1, 2))
    error = np.abs(matrices - matrices.transpose(0, 2, 1))
    return bool((error <= 1e-5 * scale[:, :, None] * scale[:, None, :]).all())
