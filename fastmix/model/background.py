"""Gaussians over a uniform background (Banfield and Raftery 1993)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Array
from ..kernels.densities.background import OverBackground
from . import sampling
from .batch import cached
from .extension import Extension
from .mixture import Mixture, log_weights
from .sampling import Seed
from .statistics import Statistics
from .univariate import Univariate
from .validation import as_parameter

# The M-step leaves the background at least this, since from 0 it could never take a row again.
_LEAST_WEIGHT = 1e-9


class WithBackground(Extension):
    """A `Mixture` with one more term, of constant density. Its label is -1 and its column last.

    The ``weights`` sum to 1 less the background's. Its density is 1 over the volume of a box, and
    stays so outside the box, so that a distant outlier is background too.
    """

    background_weight: Array  # ()
    box: Array  # (2, d), the lowest and the highest corner

    _own = "background_weight", "box"
    _per_problem = *Mixture._per_problem, *_own  # type: ignore[assignment]
    extension, pushed_tally = "a background", "background_count"

    @classmethod
    def checked(cls, gaussians: Mixture, *own: Any) -> Self:
        weight = as_parameter(own[0], (), "background_weight_")
        box = as_parameter(own[1], (2, gaussians.means.shape[1]), "background_box_")
        if not (0 <= weight <= 1 and (box[0] < box[1]).all()):
            raise ValueError("A background needs a weight from 0 to 1, and a box with a volume.")
        return cls.around(gaussians, background_weight=weight, box=box)

    @classmethod
    def beneath(cls, gaussians: Mixture, weight: ArrayLike, box: Array) -> Self:
        """Scale the Gaussians' weights, which sum to 1, to share what the background leaves."""
        weight = np.asarray(weight)
        scaled = _reweighted(gaussians, gaussians.weights * (1 - weight[..., None]))
        return cls.around(scaled, background_weight=weight, box=box)

    @cached
    def density(self) -> OverBackground:
        log_volume = np.add.reduce(np.log(self.box[..., 1, :] - self.box[..., 0, :]), -1)
        level = log_weights(np.asarray(self.background_weight)[..., None]) - log_volume[..., None]
        return OverBackground(**vars(self._density(log_weights(self.weights))), level=level)

    @property
    def alone(self) -> Mixture:
        """The Gaussians, with weights that sum to 1."""
        return _reweighted(self, self.weights / self.weights.sum())

    def updated(self, gaussians: Mixture, statistics: Statistics | None = None) -> Self:
        weight = self.background_weight
        if statistics and (count := statistics.tallies.get("background_count")) is not None:
            weight = np.maximum(count / (count + statistics.counts.sum(axis=-1)), _LEAST_WEIGHT)
        return self.beneath(gaussians, weight, self.box)

    def select(self, components: Array) -> Self:
        return self._like(self.gaussians.select(components))

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Rows of the background come last, and lie in its box."""
        rng, (low, high) = sampling.generator(random_state), self.box
        n_own = rng.binomial(sampling.as_size(n), float(self.background_weight))
        X, labels = rng.uniform(low, high, (n_own, len(low))), np.full(n_own, -1)
        if n_own == n:
            return X, labels
        rows, components = self.gaussians.sample(n - n_own, rng)
        return np.concatenate([rows, X]), np.append(components, labels)

    def _columns(self) -> list[Univariate]:
        shares = np.append(self.weights, self.background_weight)[:, None]
        return [
            Univariate(
                shares / shares.sum(),
                np.vstack([column.means, (low + high) / 2]),
                np.vstack([column.widths, (high - low) / 2]),
                has_background=True,
            )
            for column, low, high in zip(self.gaussians._columns(), *self.box)
        ]

    def marginal(self, columns: ArrayLike) -> Self:
        return self._like(self.gaussians.marginal(columns), box=self.box[:, self._numbers(columns)])

    def condition(self, columns: ArrayLike, values: ArrayLike) -> Self:
        others = self.gaussians.condition(columns, values)
        weights = self.marginal(columns).responsibilities(np.reshape(values, (1, -1)))[0]
        box = np.delete(self.box, self._numbers(columns), axis=1)
        return self.around(
            _reweighted(others, weights[:-1]), background_weight=weights[-1], box=box
        )


def _reweighted(mixture: Mixture, weights: Array) -> Mixture:
    parts = mixture.means, mixture.factored, mixture.empty
    return Mixture.of(mixture.family, weights, *parts).named(mixture.names)
