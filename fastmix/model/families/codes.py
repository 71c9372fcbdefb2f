"""The 14 models of mclust (Celeux and Govaert 1995; Browne and McNicholas 2014).

A code's letters say whether volume, shape and axes are Equal across components, Vary, or are
the Identity. The third letter chooses the axes, and the first two a rule for the variances.
"""

import numpy as np

from ...kernels import DIAGONAL, FULL, POOLED, SINGULAR, SPHERICAL, Array, Covariances, Layout
from .axes import Spectrum, Task, coordinate_axes, is_valid, own_axes, shared_axes
from .base import Family, Update, from_variances, lower_factors
from .basic import estimate_unconstrained

_AXES = {"I": coordinate_axes, "E": shared_axes, "V": own_axes}


class _Code(Family):
    def n_parameters(self, n_components: int, n_features: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_components}
        sizes = 1, n_features - 1, n_features * (n_features - 1) // 2
        return sum(copies[letter] * size for letter, size in zip(self.name, sizes))


class _Alias(_Code):
    """One of scikit-learn's families under its code, with whole matrices as ``covariances_``."""

    def estimate(self, update: Update) -> Covariances:
        return estimate_unconstrained(self.layout, update)

    estimate_one = estimate


class _Equal(_Code):
    """One diagonal or spherical covariance for all components."""

    def estimate(self, update: Update) -> Covariances:
        counts, axis = update.counts, update.counts.ndim - 1
        sums = counts.sum(axis, keepdims=True), update.scatter.sum(axis, keepdims=True)
        one = estimate_unconstrained(self.layout, Update(*sums, update.safeguards))
        return Covariances._make(part.repeat(counts.shape[-1], axis) for part in one)

    estimate_one = estimate


class _Spectral(_Code):
    """A choice of axes, and a rule for the variances along them."""

    def estimate_one(self, update: Update) -> Covariances:
        units = self._units(update)
        task = self._task(update, units)
        spectrum = _AXES[self.name[2]](task)
        is_regular = is_valid(spectrum.variances)
        variances = np.where(is_regular[:, None], spectrum.variances, 1.0)
        is_floored = variances.min(axis=1) <= task.floor * (1 + 1e-9)
        status = np.where(is_regular, is_floored, SINGULAR).astype(np.uint8)
        return self._assemble(spectrum._replace(variances=variances), units, status)

    def _units(self, update: Update) -> Array:
        """A length for each column, in which the floor is the same in all of them."""
        floor = update.safeguards.floor
        if floor[0] > 0:
            return np.sqrt(floor) / np.sqrt(floor.max())
        if self.layout.is_diagonal or not self.is_scale_free:
            return np.ones(len(floor))
        widths = self.layout.diagonals(update.scatter).sum(axis=0)
        return np.sqrt(np.where(widths > 0, widths, 1.0))

    def _task(self, update: Update, units: Array) -> Task:
        (ridge, floor), layout = update.safeguards, self.layout
        added = update.counts[:, None] * ridge / units**2
        areas = layout.outer(np.ones(1), units[None])
        scatter = update.scatter / areas
        if ridge[0]:
            scatter += layout.from_diagonals(added)
        previous = None if update.previous is None else update.previous / areas
        least = added.min(axis=1, keepdims=True)
        if update.has_prior:  # whose scatter may be lost in the rounding of the rows' own
            least = least + 1e-16 * layout.diagonals(scatter).min(axis=1, keepdims=True)
        return Task(self.name[:2], update.counts, scatter, least, floor.max(), previous)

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


def _code(cls: type[_Code], name: str, layout: Layout, is_scale_free: bool) -> Family:
    is_fused = cls is _Alias and not layout.is_diagonal
    return cls(name, layout, is_scale_free, "E" not in name, name[2] == "V", is_fused)


CODES = (
    _code(_Equal, "EII", SPHERICAL, is_scale_free=False),
    _code(_Alias, "VII", SPHERICAL, is_scale_free=False),
    _code(_Equal, "EEI", DIAGONAL, is_scale_free=True),
    _code(_Spectral, "VEI", DIAGONAL, is_scale_free=True),
    _code(_Spectral, "EVI", DIAGONAL, is_scale_free=True),
    _code(_Alias, "VVI", DIAGONAL, is_scale_free=True),
    _code(_Alias, "EEE", POOLED, is_scale_free=True),
    _code(_Spectral, "VEE", FULL, is_scale_free=True),
    _code(_Spectral, "EVE", FULL, is_scale_free=False),
    _code(_Spectral, "VVE", FULL, is_scale_free=False),
    _code(_Spectral, "EEV", FULL, is_scale_free=False),
    _code(_Spectral, "VEV", FULL, is_scale_free=False),
    _code(_Spectral, "EVV", FULL, is_scale_free=True),
    _code(_Alias, "VVV", FULL, is_scale_free=True),
)
