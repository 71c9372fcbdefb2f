"""Covariances that are diagonal plus low rank: factor analysers (Ghahramani and Hinton 1996).

The M-step is one step of EM for each component's factors. The factors' own mean and covariance are
estimated too, and folded into the means and loadings (Liu, Rubin and Wu 1998). Without that,
strong factors would take thousands of steps to find their lengths.
"""

import dataclasses
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ...kernels import DIAGONAL, Array, Covariances, Gaussians, transposed
from ...kernels.densities.low_rank import FactorAnalysers, LowRankLayout
from ..statistics import Statistics
from .base import Family, Update, from_variances
from .basic import UNCONSTRAINED

if TYPE_CHECKING:
    from ..mixture import Mixture

_TINY = 1e-300


def _stacked(noise: Array, loadings: Array) -> Array:
    return np.concatenate([noise, loadings], axis=-2)


def _inverse_root(matrices: Array) -> Array:
    """The symmetric root, which turns the factors least from one step to the next."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-16 * values[..., -1:])
    return vectors / np.sqrt(values)[..., None, :] @ transposed(vectors)


@dataclasses.dataclass(frozen=True, eq=False)
class LowRank(Family):
    """Each covariance is loadings' loadings plus diagonal noise, on which the safeguards act."""

    name: str = "low_rank"
    layout: LowRankLayout = LowRankLayout(0)  # noqa: RUF009 (it is immutable)
    is_scale_free: bool = True
    density: ClassVar[type[Gaussians]] = FactorAnalysers
    has_factors: ClassVar[bool] = True

    @property
    def for_starts(self) -> Family:
        return UNCONSTRAINED[DIAGONAL]

    def configured(self, n_components: int, d: int, **options: Any) -> Self:
        n_factors = options.pop("n_factors", None) or self.layout.n_factors
        super().configured(n_components, d, **options)
        if not n_factors:
            raise ValueError("covariance_type='low_rank' needs n_factors.")
        if not (isinstance(n_factors, Integral) and 0 < int(n_factors) < d):
            raise ValueError(
                f"n_factors must be at least 1 and below n_features = {d}, got {n_factors!r}."
            )
        return dataclasses.replace(self, layout=LowRankLayout(int(n_factors)))

    def holding(self, matrices: Array) -> Self:
        return dataclasses.replace(self, layout=LowRankLayout(matrices.shape[-2] - 1))

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Turning the factors changes nothing, and no covariance has more than a full one's."""
        q, d = self.layout.n_factors, n_features
        return n_components * min(d + d * q - q * (q - 1) // 2, d * (d + 1) // 2)

    def for_momentum(self, statistics: Statistics, step: "Callable[[], Mixture]") -> Statistics:
        """A sketch holds only for the loadings behind it, so the step's result is extrapolated.

        The noise goes as its logarithm: were it pushed to 0, EM could never raise it again.
        """
        stepped, counts = step(), statistics.counts
        matrices = stepped.factored.matrices
        point = _stacked(np.log(matrices[..., :1, :]), matrices[..., 1:, :])
        return Statistics.of(self.layout, counts, stepped.means, point * self.layout.sizes(counts))

    def completed(
        self, update: Update, means: Array, statistics: Statistics, previous: "Mixture | None"
    ) -> Update:
        """Its scatter becomes the next noise and loadings, before the floor.

        Only a pass under ``previous`` gives the sketch that the loadings need, and a start may
        bring its own loadings. Other statistics, as from a split, set the variances alone.
        """
        sizes = self.layout.sizes(statistics.counts) + _TINY
        if statistics.layout == self.layout:  # from `for_momentum`
            log_noise, loadings = np.split(update.scatter / sizes, [1], axis=-2)
            return update._replace(scatter=_stacked(np.exp(log_noise), loadings))
        ridge, floor = (part[..., None, None, :] for part in update.safeguards)
        weights = self.layout.sizes(update.counts) + _TINY
        # Loadings of 0 would stay so, and a component may start on one row.
        variances = np.maximum(update.scatter / weights + ridge, floor)
        if "loadings" in statistics.tallies:
            loadings = statistics.tallies["loadings"]
        elif previous is None:
            loadings = self._first_loadings(variances)
        elif "sketch" in statistics.tallies:
            loadings = self._loadings(_sketch(means, statistics, previous) / sizes, previous)
        else:
            matrices = previous.factored.matrices
            ratios = variances / self.layout.diagonals(matrices)[..., None, :]
            loadings = matrices[..., 1:, :] * np.sqrt(ratios)
        # A prior's pseudo-rows are in the update's scatter and counts, and so act on the noise.
        left = update.scatter - sizes * np.square(loadings).sum(axis=-2, keepdims=True)
        return update._replace(scatter=_stacked(left / weights + ridge, loadings))

    def _first_loadings(self, variances: Array) -> Array:
        """Weak factors in no special direction. EM turns them as power iteration would."""
        q, d = self.layout.n_factors, variances.shape[-1]
        axes = np.linalg.qr(np.random.default_rng(0).standard_normal((d, q)))[0].T
        return axes * np.sqrt(variances / 2)

    def _loadings(self, sketch: Array, previous: "Mixture") -> Array:
        """Regress the rows on their factors, given W times their covariance in the last noise."""
        matrices, factors = previous.factored.matrices, previous.factored.factors
        variances = self.layout.factor_variances(factors)[..., None]
        projections, scales = self.layout.projections(factors), factors[..., :1, :]
        cross = sketch / np.sqrt(variances)
        own = cross @ transposed(projections / np.sqrt(variances))
        own = own + np.eye(self.layout.n_factors) / variances
        # The kernels' factors are the last ones turned, and momentum needs them turned back.
        turn = projections @ transposed(matrices[..., 1:, :] * scales)
        left, _, right = np.linalg.svd(turn / np.sqrt(variances))
        return transposed(left @ right) @ _inverse_root(own) @ cross / scales

    def estimate(self, update: Update) -> Covariances:
        noise, floor = update.scatter[..., :1, :], update.safeguards.floor[..., None, None, :]
        matrices = _stacked(np.maximum(noise, floor), update.scatter[..., 1:, :])
        return self._factored(matrices, np.asarray((noise < floor).any(axis=(-2, -1))))

    estimate_one = estimate

    def factorize(self, matrices: Array, n_features: int) -> Covariances:
        return self._factored(matrices, False)

    def _factored(self, matrices: Array, is_floored: Array | bool) -> Covariances:
        noise = from_variances(matrices[..., :1, :], matrices.shape[-1], is_floored)
        axes = matrices[..., 1:, :] * noise.factors
        # The triangle has the same singular vectors, and is far smaller.
        triangles = np.linalg.qr(transposed(axes), mode="r")
        factors = _stacked(noise.factors, np.linalg.svd(triangles)[2] @ axes)
        log_dets = noise.log_dets - np.log(self.layout.factor_variances(factors)).sum(axis=-1) / 2
        return Covariances(matrices, factors, log_dets, noise.status)

    def checked(self, values: ArrayLike, n_components: int, d: int, what: str) -> Covariances:
        raise ValueError(
            f"covariance_type='low_rank' does not take {what}. Its covariances are given by an "
            "estimator's loadings_ and noise_variances_."
        )

    def conditioned(
        self, mixture: "Mixture", known: Array, rest: Array, row: Array
    ) -> tuple[Array, Array]:
        """The means and covariances of the ``rest``, given a ``row`` (1, g) of the known columns.

        Those tell of the others only through the factors.
        """
        noise, loadings = np.split(mixture.factored.matrices, [1], axis=1)
        scales = noise[..., known] ** -0.5
        axes, offsets = loadings[..., known] * scales, (row - mixture.means[:, known])[:, None]
        root = _inverse_root(np.eye(self.layout.n_factors) + axes @ transposed(axes))
        narrowed = root @ loadings[..., rest]
        moves = (offsets * scales) @ transposed(root @ axes) @ narrowed
        return mixture.means[:, rest] + moves[:, 0], _stacked(noise[..., rest], narrowed)


def _sketch(means: Array, statistics: Statistics, previous: "Mixture") -> Array:
    """W times the scatter about ``means``, which are the rows' own unless they are frozen."""
    layout, factors, counts = previous.family.layout, previous.factored.factors, statistics.counts
    assert isinstance(layout, LowRankLayout)
    projections, scales = layout.projections(factors), factors[..., :1, :]

    def added_about(centres: Array) -> Array:
        offsets = (statistics.means - centres)[..., None, :] * scales
        return counts[..., None, None] * (projections @ transposed(offsets)) * offsets

    return statistics.tallies["sketch"] - added_about(previous.means) + added_about(means)
