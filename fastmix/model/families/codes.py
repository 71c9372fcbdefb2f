"""The 14 models of mclust (Celeux and Govaert 1995; Browne and McNicholas 2014).

A code's letters say whether volume, shape and axes are Equal across components, Vary, or are
the Identity. The third letter chooses the axes, and the first two a rule for the variances.
"""

import numpy as np

from ...kernels import SINGULAR, Array, Covariances
from .axes import Spectrum, Task, coordinate_axes, is_valid, own_axes, shared_axes
from .base import Family, Problem, from_variances, lower_factors
from .basic import Diagonal, Full, Spherical, Tied

_AXES = {"I": coordinate_axes, "E": shared_axes, "V": own_axes}


class _Code(Family):
    def __init__(self, name: str) -> None:
        self.name, self.is_separable = name, "E" not in name
        self.has_own_axes = name[2] == "V"

    def n_parameters(self, n_components: int, n_features: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_components}
        sizes = 1, n_features - 1, n_features * (n_features - 1) // 2
        return sum(copies[letter] * size for letter, size in zip(self.name, sizes))


class _Alias(_Code):
    """A basic family under its code, with whole matrices as ``covariances_``."""

    def __init__(self, name: str, basic: Family) -> None:
        super().__init__(name)
        self.basic, self.form = basic, basic.form
        self.is_scale_free, self.is_fused = basic.is_scale_free, basic.is_fused

    def estimate(self, problem: Problem) -> Covariances:
        return self.basic.estimate(problem)


class _Pooled(_Alias):
    """One diagonal or spherical covariance for all components."""

    def estimate(self, problem: Problem) -> Covariances:
        n_components, guards = len(problem.counts), problem.safeguards
        pooled = Problem(
            problem.counts.sum(keepdims=True),
            problem.scatter.sum(axis=0, keepdims=True),
            guards._replace(penalty=n_components * guards.penalty),
        )
        one = self.basic.estimate(pooled)
        return Covariances._make(part.repeat(n_components, axis=0) for part in one)


class _Spectral(_Code):
    """A choice of axes, and a rule for the variances along them."""

    def __init__(self, name: str, is_scale_free: bool = False) -> None:
        super().__init__(name)
        self.form, self.is_scale_free = "diag" if name[2] == "I" else "full", is_scale_free

    def estimate(self, problem: Problem) -> Covariances:
        units = self._units(problem)
        task = self._task(problem, units)
        spectrum = _AXES[self.name[2]](task)
        is_regular = is_valid(spectrum.variances)
        variances = np.where(is_regular[:, None], spectrum.variances, 1.0)
        is_floored = variances.min(axis=1) <= task.floor * (1 + 1e-9)
        status = np.where(is_regular, is_floored, SINGULAR).astype(np.uint8)
        return self._assemble(spectrum._replace(variances=variances), units, status)

    def _units(self, problem: Problem) -> Array:
        """A length for each column, in which the floor is the same in all of them."""
        floor = problem.safeguards.floor
        if floor[0] > 0:
            return np.sqrt(floor) / np.sqrt(floor.max())
        if self.is_diagonal or not self.is_scale_free:
            return np.ones(len(floor))
        widths = problem.scatter.diagonal(0, 1, 2).sum(axis=0)
        return np.sqrt(np.where(widths > 0, widths, 1.0))

    def _task(self, problem: Problem, units: Array) -> Task:
        penalty, ridge, floor = problem.safeguards
        added = (penalty + problem.counts[:, None] * ridge) / units**2
        areas = units**2 if self.is_diagonal else units[:, None] * units
        scatter = problem.scatter / areas
        if penalty[0] or ridge[0]:
            scatter += added[:, None] if self.is_diagonal else added[:, None] * np.eye(len(units))
        previous = None if problem.previous is None else problem.previous / areas
        least = added.min(axis=1, keepdims=True)
        return Task(self.name[:2], problem.counts, scatter, least, floor.max(), previous)

    def _assemble(self, spectrum: Spectrum, units: Array, status: Array) -> Covariances:
        variances, axes = spectrum
        if axes is None:
            return from_variances((variances * units**2)[:, None], len(units), status)
        deviations = np.sqrt(variances)[:, :, None]
        roots = deviations * (axes * units)
        # Factoring the root, not the matrix, keeps the narrow axes exact.
        factors = lower_factors(axes / units / deviations)
        diagonals = factors.diagonal(0, 1, 2)
        if not diagonals.all():  # an axis so much wider than the rest that rounding lost it
            status[~diagonals.all(axis=1)] = SINGULAR
            diagonals = np.where(diagonals > 0, diagonals, 1.0)
        log_dets = np.log(diagonals).sum(axis=1)
        return Covariances(roots.transpose(0, 2, 1) @ roots, factors, log_dets, status)


CODES: tuple[Family, ...] = (
    _Pooled("EII", Spherical()),
    _Alias("VII", Spherical()),
    _Pooled("EEI", Diagonal()),
    _Spectral("VEI", is_scale_free=True),
    _Spectral("EVI", is_scale_free=True),
    _Alias("VVI", Diagonal()),
    _Alias("EEE", Tied()),
    _Spectral("VEE", is_scale_free=True),
    _Spectral("EVE"),
    _Spectral("VVE"),
    _Spectral("EEV"),
    _Spectral("VEV"),
    _Spectral("EVV", is_scale_free=True),
    _Alias("VVV", Full()),
)
