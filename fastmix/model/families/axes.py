"""The choices of axes. Each finds its axes and the variances that a rule gives along them."""

from typing import NamedTuple

import numpy as np

from ...kernels import Array
from ...kernels.spectra import apply_rule, rotate_axes
from .ceiling import equal_volumes

# The most iterations for shared axes. Within EM, the next M-step resumes where this one stops.
_WARM_ROUNDS, _COLD_ROUNDS = 2, 300
# The multiply-adds after which a cold start, too, leaves the rest to EM.
_COLD_WORK = 1e9
# Equal volumes stretch no axis of a floored fit beyond this many floors.
_MOST_STRETCH = 1e10


class Task(NamedTuple):
    """The M-step with prior and ridge in the scatter, in units where the floor is one number."""

    rule: str
    counts: Array  # (K,)
    scatter: Array  # (K, d, d), or (K, 1, d) for the coordinate axes
    least: Array  # (K, 1), the scatter along any axis that the prior and ridge ensure
    floor: float
    previous: Array | None  # covariances, shaped like the scatter

    def variances(self, spread: Array, volumes: Array | None) -> Array:
        # Rounding and extrapolation can make the scatter indefinite.
        spread = np.maximum(spread, self.least)
        variances = apply_rule(self.rule, self.counts, spread, self.floor, volumes)
        is_floored = self.floor > 0 and variances.min() <= self.floor * (1 + 1e-9)
        if self.rule == "EV" and is_floored and variances.max() > _MOST_STRETCH * self.floor:
            ceiling = self._ceiling(spread)
            if variances.max() > ceiling:
                return equal_volumes(self.counts, spread, self.floor, ceiling)
        return variances

    def _ceiling(self, spread: Array) -> float:
        """A bound above the rows' own variances and the last ones, so that EM stays monotone."""
        ceiling = max(_MOST_STRETCH * self.floor, (spread / self.counts[:, None]).max())
        if self.previous is None:
            return ceiling
        is_diagonal = self.previous.shape[1] == 1
        variances = self.previous if is_diagonal else np.linalg.eigvalsh(self.previous)
        return float(max(ceiling, variances.max()))

    @property
    def volumes(self) -> Array | None:
        """The last volumes, up to a common factor, if the shapes were equal."""
        if self.previous is None:
            return None
        is_diagonal = self.previous.shape[1] == 1
        return (self.previous[:, 0] if is_diagonal else self.previous.diagonal(0, 1, 2)).sum(axis=1)


class Spectrum(NamedTuple):
    variances: Array  # (K, d)
    axes: Array | None = None  # rows of (K, d, d), or of (d, d) if shared


def is_valid(variances: Array) -> Array:
    """Which components have variances that can be inverted."""
    return np.asarray(((variances > 1e-308) & (variances < np.inf)).all(axis=1))


def _eigen(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues in rising order, and eigenvectors as rows.

    With the widest columns first, LAPACK keeps the small eigenvalues of columns in unequal units.
    """
    widths = matrices.diagonal(0, -2, -1).reshape(-1, matrices.shape[-1]).sum(axis=0)
    order = (-widths).argsort()
    values, vectors = np.linalg.eigh(matrices.take(order, -1).take(order, -2))
    return values, vectors.take(order.argsort(), -2).swapaxes(-1, -2)


def _blend(weights: Array, matrices: Array) -> Array:
    return (weights @ matrices.reshape(len(weights), -1)).reshape(matrices.shape[1:])


def coordinate_axes(task: Task) -> Spectrum:
    return Spectrum(task.variances(task.scatter[:, 0], task.volumes))


def own_axes(task: Task) -> Spectrum:
    """Each component's eigenvectors, in an order that lets large variances meet large scatter."""
    spread, axes = _eigen(task.scatter)
    return Spectrum(task.variances(spread, task.volumes), axes)


def _pooled_axes(task: Task, volumes: Array | None) -> Array:
    """The best axes for covariances that are multiples of one matrix, with these volumes."""
    weights = np.ones(len(task.counts)) if volumes is None else volumes.min() / volumes
    return _eigen(_blend(weights, task.scatter))[1]


def _first_axes(task: Task) -> Array:
    volumes = task.volumes
    if task.previous is None or volumes is None or task.rule == "VE":
        return _pooled_axes(task, volumes)
    # Matrices with shared axes share them with any blend, and an irregular one has no new ties.
    weights = (2 + np.sin(np.arange(len(volumes)))) * (volumes.min() / volumes)
    return _eigen(_blend(weights, task.previous))[1]


def shared_axes(task: Task) -> Spectrum:
    """Alternate the rule with a step on the axes. Neither can make the objective worse."""
    n_rounds = _WARM_ROUNDS
    if task.previous is None:
        work = task.scatter.size * task.scatter.shape[2]
        n_rounds = int(np.clip(_COLD_WORK / work, _WARM_ROUNDS, _COLD_ROUNDS))
    axes, volumes, last = _first_axes(task), task.volumes, np.zeros(1)
    for done in range(n_rounds + 1):
        turned = axes @ task.scatter @ axes.T
        variances = task.variances(turned.diagonal(0, 1, 2), volumes)
        if done == n_rounds or not is_valid(variances).all():
            break
        if done > _WARM_ROUNDS and (np.abs(variances - last) <= 1e-9 * variances).all():
            break
        last = variances
        if task.rule == "VE":
            volumes = variances.sum(axis=1)
            axes = _pooled_axes(task, volumes)
        else:
            axes = rotate_axes(turned, axes, variances)
    return Spectrum(variances, axes)
