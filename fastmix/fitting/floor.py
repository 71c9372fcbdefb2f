"""The resolution of each column, and the floors that follow from it.

A variance below the resolution describes how the values were recorded, not the rows. Everything
here works on one problem or a batch, and draws no random numbers of the user's.
"""

import math
from typing import NamedTuple

import numpy as np

from ..data import Groups, Source
from ..data.summary import Summary
from ..kernels import Array, Rows, transposed
from ..model import batch
from ..model.row_errors import error_variances

#: The floor of a continuous column, as a multiple of a variance within clusters.
RELATIVE_FLOOR = 1e-6
# The floor of a column that has no width, and so no units, of its own.
_DEAD_FLOOR = 1e-6
_SAMPLE_ROWS, _N_QUANTILES = 1024, 128
# Groups are sampled this many columns at a time, so that the samples stay in cache.
_COLUMNS_AT_ONCE = 96
# A pile is a value this many times as frequent as either of its neighbours.
_PILE_CONTRAST = 5
# The two floors, as multiples of the variance at which a pile is as dense as the other rows.
# Without the first, EM hands the rows off the pile to one component, and the rest collapse onto it.
_FINE_PILE, _WIDE_PILE = 0.5, 16.0
# The same multiple, for the fit of a model that can leave the rows off the pile as outliers.
_ROBUST_PILE = 2.0


class Columns(NamedTuple):
    """What a sample shows of each column. Any leading axis runs over problems."""

    quantiles: Array  # (d, 128), at equal steps of weight
    #: The variance at which one step of the column's grid holds probability 1, (d,).
    floor: Array
    #: For comparing fits: a component gains nothing by sitting on one value or on a pile, (d,).
    wide_floor: Array
    is_dead: Array  # (d,)

    def floor_for(self, is_scale_free: bool) -> Array:
        return self.floor if is_scale_free else _common(self.floor, self.is_dead)

    def for_outliers(self) -> "Columns":
        """For components that could collapse onto a pile, and leave the other rows as outliers."""
        raised = self.wide_floor * (_ROBUST_PILE / _WIDE_PILE)
        return self._replace(floor=np.where(raised > 2 * self.floor, raised, self.floor))

    def on_grid(self, steps: Array) -> "Columns":
        """For pseudo-rows, given the grid steps of the real rows, or NaN where unknown."""
        steps = np.where(self.is_dead, np.nan, steps)
        floor = np.fmax(self.floor, steps**2 / (2 * math.pi))
        return self._replace(floor=floor, wide_floor=np.fmax(self.wide_floor, steps**2 / 4))

    def at_least(self, variances: Array) -> "Columns":
        """For a search that must respect safeguards of the user's own."""
        return self._replace(wide_floor=np.maximum(self.wide_floor, variances))


def _common(floor: Array, is_dead: Array) -> Array:
    """One floor for all columns, for a family that does not allow for rescaling them."""
    live = np.where(is_dead & ~is_dead.all(axis=-1, keepdims=True), np.nan, floor)
    # Axes that mix the columns cannot resolve a variance below the rounding of the widest.
    common = np.maximum(np.fmin.reduce(live, -1), 1e-8 * np.fmax.reduce(live, -1))
    return np.repeat(common[..., None], floor.shape[-1], axis=-1)


def _at(values: Array, ranks: Array) -> Array:
    """``values[..., ranks]``, with ranks of its own for each line."""
    lines = np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return values.ravel()[lines + ranks]


def _padded_columns(rows: Rows) -> tuple[Array, Array]:
    """Values (..., d, n) and weights (..., 1, n), with NaN values beyond a problem's last row."""
    if rows.ranges is None:
        return np.array(rows.X.T, np.float64, order="C"), rows.weights_or_ones[None]
    starts, stops = rows.ranges[:, :1], rows.ranges[:, 1:]
    places = starts + np.arange((stops - starts).max())
    is_beyond, places = places >= stops, np.minimum(places, stops - 1)
    values = np.array(transposed(rows.X.take(places, axis=0)), np.float64, order="C")
    np.copyto(values, np.nan, where=is_beyond[:, None])
    return values, rows.weights_or_ones.take(places)[:, None]


def sorted_and_quantiles(rows: Rows, means: Array | float = 0.0) -> tuple[Array, Array]:
    """Each column in order, with NaN last, and its weighted quantiles."""
    values, weights = _padded_columns(rows)
    if rows.has_missing:  # a sample may have missed all of a column's values
        values[..., 0] = np.where(np.isnan(values).all(axis=-1), means, values[..., 0])
    # The 1e-9 keeps rounding from deciding a level that falls between two rows.
    if (weights == weights[..., :1]).all():
        values.sort()
        levels = (np.arange(_N_QUANTILES) + (0.5 - 1e-9)) / _N_QUANTILES
        n_seen = np.count_nonzero(values == values, axis=-1, keepdims=True)
        return values, _at(values, (levels * n_seen).astype(np.intp))
    order = values.argsort()
    values = _at(values, order)
    running = np.cumsum(np.take_along_axis(weights, order, -1) * (values == values), axis=-1)
    reached = (running / running[..., -1:] * _N_QUANTILES + (0.5 + 1e-9)).astype(np.intp)
    quantiles = np.repeat(values, np.diff(reached, prepend=0).ravel())
    return values, quantiles.reshape(*values.shape[:-1], _N_QUANTILES)


def grid_steps(ordered: Array) -> tuple[Array, Array]:
    """The lowest decile of the gaps between distinct values, or NaN, and the number of gaps.

    On a grid that is its step. Elsewhere it shows how dense the rows are within clusters.
    """
    gaps = np.full(ordered.shape, np.nan)
    np.subtract(ordered[..., 1:], ordered[..., :-1], out=gaps[..., :-1])
    is_real = gaps > 1e-15 * np.abs(ordered)
    gaps[~is_real] = np.nan
    gaps.sort()
    n_gaps = np.count_nonzero(is_real, axis=-1)
    return _at(gaps, n_gaps[..., None] // 10)[..., 0], n_gaps


def _rare_steps(values: Array, summary: Summary) -> Array:
    """For columns in which a sample saw one value: the step to a second that gives the moments."""
    shift = np.abs(summary.means - values)
    return (summary.variances + shift**2) / np.maximum(shift, 1e-4 * np.sqrt(summary.variances))


def _run_lengths(quantiles: Array) -> tuple[Array, Array]:
    """For each quantile: the length of its run of equal values, and of the longer adjacent run."""
    is_first = np.diff(quantiles, prepend=np.nan) != 0
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=quantiles.size)
    is_lowest = starts % _N_QUANTILES == 0
    below = np.where(is_lowest, 1, np.roll(lengths, 1))
    above = np.roll(np.where(is_lowest, 1, lengths), -1)
    own, adjacent = np.repeat([lengths, np.maximum(below, above)], lengths, axis=1)
    return own.reshape(quantiles.shape), adjacent.reshape(quantiles.shape)


def _pile_widths(quantiles: Array, variances: Array) -> Array:
    """For columns (m, 128), a width over which the largest pile is as dense as the other rows."""
    lengths, adjacent = _run_lengths(quantiles)
    is_pile = lengths > _PILE_CONTRAST * adjacent
    largest = (lengths * is_pile).argmax(axis=-1)[:, None]
    share = _at(lengths * is_pile, largest)[:, 0] / _N_QUANTILES
    others = np.sort(np.where(is_pile, np.nan, quantiles - _at(quantiles, largest)))
    n_others = np.count_nonzero(~is_pile, axis=-1, keepdims=True)
    others = _at(others, np.arange(1, 64, 2) * n_others // 64)
    density = 0.25 / (others[:, 8:] - others[:, :-8]).min(axis=-1) * (1 - share)
    near, middle, far = np.sort(np.abs(others))[:, [1, 9, 30]].T
    # A pile that lies apart from the other rows is a cluster of its own, and may be narrow.
    widths = np.fmin(share / density, far) * np.fmin((middle - near) / near, 1) ** 2
    # Too few quantiles are left to show the others' density.
    return np.where(share > 0.9, np.sqrt(2 * math.pi * variances), np.nan_to_num(widths))


def _check_range(is_varied: Array, variances: Array) -> None:
    is_tiny = (is_varied & (variances < 1e-290)).reshape(-1, variances.shape[-1]).any(axis=0)
    if is_tiny.any():
        raise ValueError(
            f"Columns {np.flatnonzero(is_tiny).tolist()} of X vary so little that their variances "
            "underflow float64. Rescale them."
        )


def _find_dead(variances: Array, magnitudes: Array, is_float32: bool) -> Array:
    """Constant columns, and any whose variance underflows the rows' dtype, unless all do."""
    is_dead = variances <= np.square(1e-15 * magnitudes)
    if is_float32:
        underflows = is_dead | (variances < np.finfo(np.float32).tiny)
        is_dead = is_dead | (underflows & ~underflows.all(axis=-1, keepdims=True))
    return np.asarray(is_dead)


class _Spacing(NamedTuple):
    quantiles: Array
    steps: Array
    n_gaps: Array
    least_errors: Array | None  # each column's least error variance


def _spacing(source: Source, means: Array | float = 0.0) -> _Spacing:
    sample, least_errors = source.sample(_SAMPLE_ROWS, np.random.default_rng(0)), None
    ordered, quantiles = sorted_and_quantiles(sample, means)
    if sample.errors is not None:
        seen = np.where(np.isnan(sample.X), np.inf, error_variances(sample.errors))
        least_errors = seen.min(axis=0)
    return _Spacing(quantiles, *grid_steps(ordered), least_errors)


def _spacing_of_each(groups: Groups) -> _Spacing:
    numbers, step = np.arange(len(groups.sizes)), max(_COLUMNS_AT_ONCE // groups.n_features, 1)
    parts = np.split(numbers, numbers[step::step])
    return batch.concatenate([_spacing(groups.for_problems(part)) for part in parts])


@np.errstate(divide="ignore", invalid="ignore")
def measure_columns(source: Source) -> Columns:
    summary = source.summary
    quantiles, steps, n_gaps, least_errors = (
        _spacing_of_each(source) if isinstance(source, Groups) else _spacing(source, summary.means)
    )
    medians, variances = quantiles[..., _N_QUANTILES // 2], summary.variances
    _check_range(n_gaps > 0, variances)
    is_dead = _find_dead(variances, np.abs(medians), source.is_float32)
    if not n_gaps.all():
        steps = np.where(n_gaps > 0, steps, _rare_steps(medians, summary))
    # A Gaussian's lowest decile of gaps is 0.3 standard deviations over its number of rows.
    least = RELATIVE_FLOOR * np.minimum(np.square(steps * n_gaps / 0.3), variances)
    if is_dead.any():  # in a table of counts, it is a count that has not moved yet
        are_counts = np.fmin.reduce(np.where(is_dead, np.nan, steps), -1, keepdims=True) == 1
        steps, least = np.where(is_dead, are_counts, steps), np.where(is_dead, _DEAD_FLOOR, least)
    # A mean is only as exact as the dtype that holds it.
    least = np.maximum(least, np.square(medians * (6e-8 if source.is_float32 else 1e-15)))
    floor = np.maximum(least, steps**2 / (2 * math.pi))
    is_grid = 2 * n_gaps < np.asarray(summary.effective_size)[..., None]
    wide = np.maximum(floor, steps**2 / 4 * (is_grid & ~is_dead))
    is_tied = (quantiles[..., _PILE_CONTRAST:] == quantiles[..., :-_PILE_CONTRAST]).any(axis=-1)
    if (is_tied := is_tied & ~is_dead).any():
        piles = _pile_widths(quantiles[is_tied], variances[is_tied]) ** 2 / (2 * math.pi)
        wide[is_tied] = np.maximum(wide[is_tied], _WIDE_PILE * piles)
        if wide.shape[-1] > 1:  # in one column alone, a pile is a cluster of equal rows
            floor[is_tied] = np.maximum(floor[is_tied], _FINE_PILE * piles)
    if least_errors is not None:  # an error keeps a component off a single value, as a floor does
        floor = np.maximum(least, floor - least_errors)
    return Columns(quantiles, floor, wide, is_dead)
