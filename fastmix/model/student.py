"""Mixtures of Student's t distributions (Peel and McLachlan 2000)."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, digamma, gammaln, zeta

from ..kernels import FULL, Array
from ..kernels.densities.student import Students
from . import sampling
from .extension import Extension
from .families import UNCONSTRAINED
from .mixture import Mixture
from .sampling import Seed
from .statistics import Statistics
from .univariate import Univariate

#: The range of fitted degrees of freedom. Near 0, a component could collapse onto a few rows.
FEWEST, MOST = 0.5, 500.0
# A scoring step multiplies the degrees of freedom, or a scale matrix, by at most this.
_REACH = 3.0
_NEWTON_STEPS = 4


def _em_step(dof: Array, score: Array) -> Array:
    """Solve f(new) = f(dof) - 2 score, with f(v) = log(v / 2) - digamma(v / 2).

    f is nearly linear in 1 / v, in which Newton's method takes its steps.
    """
    half = dof / 2
    target = np.maximum(np.log(half) - digamma(half) - 2 * score, 0.5 / MOST)
    half = 0.5 / target
    for _ in range(_NEWTON_STEPS):
        half = half / (1 - (np.log(half) - digamma(half) - target) / (half * zeta(2, half) - 1))
    return np.clip(2 * half, FEWEST, MOST)


def _information(dof: Array, d: int) -> tuple[Array, Array, Array]:
    """Fisher information per row: log scale, cross term, dof (Lange, Little and Taylor 1989)."""
    both = dof + d
    of_dof = (zeta(2, dof / 2) - zeta(2, both / 2)) / 4
    of_dof -= d * (both + 4) / (2 * dof * both * (both + 2))
    return d * dof / (2 * (both + 2)), -d / (both * (both + 2)), of_dof


class StudentComponents(Extension):
    """A `Mixture` of t distributions, whose ``covariances`` are their scale matrices."""

    degrees_of_freedom: Array  # (K,)
    #: Whether the M-step leaves the degrees of freedom as they are.
    is_given: bool

    _own = "degrees_of_freedom", "is_given"
    _per_problem = *Mixture._per_problem, "degrees_of_freedom"  # type: ignore[assignment]
    _shared = *Mixture._shared, "is_given"  # type: ignore[assignment]
    extension, pushed_tally = "Student's t components", "degrees_of_freedom"

    @classmethod
    def checked(cls, gaussians: Mixture, *own: Any) -> Self:
        values, is_given = own
        dof, K = np.asarray(values, np.float64), len(gaussians.means)
        if dof.shape not in ((), (K,)) or not (np.isfinite(dof) & (dof > 0)).all():
            raise ValueError(
                f"degrees_of_freedom must be a finite number > 0, or {K} of them, got {values!r}."
            )
        return cls.around(gaussians, degrees_of_freedom=np.full(K, dof), is_given=bool(is_given))

    def _density(self, offsets: Array) -> Students:  # type: ignore[override]
        dof, factored, half = self.degrees_of_freedom, self.factored, self.means.shape[-1] / 2
        norms = gammaln(half) - betaln(dof / 2, half) - half * np.log(np.pi * dof)
        constants = offsets + factored.log_dets + norms
        parameters = self.family.layout, constants, self.means, factored.factors, self.weights
        return Students(*parameters, degrees_of_freedom=dof)

    def _dof_score(self, statistics: Statistics) -> Array:
        """The slope of each component's log-likelihood per row, or 0 if it has no rows."""
        dof, d, counts = self.degrees_of_freedom, self.means.shape[-1], statistics.counts
        sums = counts * (digamma((dof + d) / 2) - digamma(dof / 2)) - statistics.tallies["excess"]
        return (sums - statistics.mean_counts * (d / (dof + d))) / (2 * counts + 1e-300)

    def updated(self, gaussians: Mixture, statistics: Statistics | None = None) -> Self:
        dof, tallies = self.degrees_of_freedom, statistics.tallies if statistics else {}
        if not self.is_given and "degrees_of_freedom" in tallies:
            dof = np.clip(tallies["degrees_of_freedom"], FEWEST, MOST)
        elif not self.is_given and statistics and "excess" in tallies:
            dof = _em_step(dof, self._dof_score(statistics))
        return self._like(gaussians, degrees_of_freedom=dof)

    def preconditioned(
        self, statistics: Statistics, maximize: Callable[[Statistics, Mixture], Mixture]
    ) -> Statistics:
        """Fisher scoring for each component's scale and degrees of freedom, where EM is slow.

        The slope in the scale is read from EM's own step, so that it is 0 wherever the family, the
        floor or a prior holds the scale still. The fixed points are therefore EM's.
        """
        dof, d, layout = self.degrees_of_freedom, self.means.shape[-1], statistics.layout
        stepped, matrices = maximize(statistics, self), statistics.matrices
        if stepped.means.shape == self.means.shape:  # or some are being dropped
            em_growth = (self.factored.log_dets - stepped.factored.log_dets) * (2 / d)
            dof, growth = self._scoring_step(em_growth * (d / 2), self._dof_score(statistics))
            further = np.clip(np.exp(growth - em_growth), 1 / _REACH, _REACH)
            matrices = matrices * further[..., : matrices.shape[-3], None, None]
        tallies = {"degrees_of_freedom": dof}
        return Statistics.of(layout, statistics.counts, statistics.means, matrices, tallies)

    def _scoring_step(self, scale_score: Array, dof_score: Array) -> tuple[Array, Array]:
        """The next degrees of freedom, and the change in the log of each scale."""
        dof = self.degrees_of_freedom
        of_scale, of_pair, of_dof = _information(dof, self.means.shape[-1])
        if not self.family.is_separable:
            of_scale = (self.weights * of_scale).sum(axis=-1, keepdims=True)
        growth = scale_score / of_scale
        if self.is_given:
            return dof, growth
        # A scale of the component's own follows the degrees of freedom along a ridge.
        ridge = -of_pair / of_scale * self.family.is_separable
        step = (dof_score - of_pair * growth) / (of_dof + ridge * of_pair)
        # The step is taken in 1 / dof, in which the likelihood stays curved as tails grow light.
        stepped = np.clip(dof / np.clip(1 - step / dof, 1 / _REACH, _REACH), FEWEST, MOST)
        return stepped, growth + ridge * dof * (1 - dof / stepped)

    def select(self, components: Array) -> Self:
        dof = self.degrees_of_freedom[components]
        return self._like(self.gaussians.select(components), degrees_of_freedom=dof)

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        rng, centred = sampling.generator(random_state), np.zeros_like(self.means)
        X, labels = Mixture.of(self.family, self.weights, centred, self.factored).sample(n, rng)
        dof = self.degrees_of_freedom[labels]
        X *= np.sqrt(dof / rng.chisquare(dof))[:, None]
        X += self.means[labels]
        return X, labels

    def _columns(self) -> list[Univariate]:
        dof = self.degrees_of_freedom[:, None]
        return [column._replace(dof=dof) for column in self.gaussians._columns()]

    def marginal(self, columns: ArrayLike) -> Self:
        return self._like(self.gaussians.marginal(columns))

    def condition(self, columns: ArrayLike, values: ArrayLike) -> Self:
        """A row that is far out in the known columns widens the scale of the others."""
        others, known = self.gaussians.condition(columns, values), self.marginal(columns)
        row, layout = np.asarray(values, np.float64).reshape(1, -1), others.family.layout
        distances = np.square(layout.whiten(known.factored.factors, row - known.means)).sum(axis=1)
        dof = self.degrees_of_freedom
        scales = ((dof + distances) / (dof + row.size))[:, None, None] * others.factored.matrices
        family = UNCONSTRAINED[FULL if layout.is_pooled else layout]
        factored = family.factorize(scales, others.means.shape[1])
        scaled = Mixture.of(family, known.responsibilities(row)[0], others.means, factored)
        return self._like(scaled.named(others.names), degrees_of_freedom=dof + row.size)
