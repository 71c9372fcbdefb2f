"""The E-step and the scores, for any density and any rows."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from ..kernels import DIAGONAL, Array, Density, Engine, Gaussians, Layout, Rows, any_set
from ..kernels.goals import Goal, LogLikelihood, PerRow, SumMoments, Tallies
from . import batch
from .statistics import Statistics
from .validation import explain_non_finite

T = TypeVar("T")

# The cutoffs come from the last N_k, so a pass is repeated if N_k falls below this share of it.
_SAFE_FALL = 1e-2
# How far a mean may move, in squared standard deviations, before its scatter loses digits.
_SAFE_MOVE = {"float64": 1e4, "float32": 1e2}
_MOST_REPEATS = 3
_SOFT = SumMoments()


class Reducible(Protocol):
    """What the E-step needs of a source of rows."""

    @property
    def engine(self) -> Engine: ...

    def reduce(self, function: Callable[[Rows], T]) -> T: ...


class OneBatch:
    """Rows in memory as a `Reducible`."""

    def __init__(self, rows: Rows, engine: Engine) -> None:
        self.rows, self.engine = rows, engine

    def reduce(self, function: Callable[[Rows], T]) -> T:
        return function(self.rows)


def checked_pass(engine: Engine, density: Density, goal: Goal[T], rows: Rows) -> T:
    """`Engine.run`, with an error that names the cause when the sums are not finite."""
    try:
        return engine.run(rows, density, goal)
    except FloatingPointError:
        barred = np.unique(np.nonzero(density.constants == -np.inf)[-1])
        if rows.labels is not None and np.isin(barred, rows.labels).any():
            raise ValueError(
                f"labels puts rows in components of weight 0, among {barred.tolist()}."
            ) from None
        explain_non_finite(rows)


def batch_statistics(engine: Engine, density: Density, goal: SumMoments, rows: Rows) -> Statistics:
    """One pass over one batch of rows."""
    tallies, _, moments, layout, solved, precision = checked_pass(engine, density, goal, rows)
    counts = np.ascontiguousarray(tallies.pop("counts"))
    if "mean_counts" in tallies:  # a chained update has divided by these, and not by the counts
        solved = None
    statistics = Statistics.of(layout, counts, *moments[1:], tallies, precision, solved)
    return statistics if layout is density.layout else statistics.in_layout(density.layout)


def _skipped_too_much(statistics: Statistics, shares: Array | None) -> Array | bool:
    if shares is None:
        return False
    has_fallen = statistics.shares < _SAFE_FALL * shares - 1e-14
    return np.asarray(has_fallen.any(axis=-1)) if any_set(has_fallen) else False


def _moved_too_far(statistics: Statistics, centres: Array, floor: Array | float) -> Array | bool:
    """Whether a mean moved so far that centring its scatter lost digits to cancellation."""
    counts, means = statistics.counts[..., None], statistics.means
    safe = _SAFE_MOVE[statistics.precision]
    move, bound = np.square(means - centres), safe * statistics.diagonals
    if not any_set(counts * move > bound):  # the usual case, at the least cost
        return False
    move -= safe * np.atleast_1d(floor)[..., None, :]
    is_far = counts * move > np.abs(bound)
    return (is_far & (move > np.square(1e-15 * means) + 1e-200)).any(axis=(-2, -1))


def expect(
    source: Reducible, density: Density, goal: SumMoments = _SOFT, floor: Array | float = 0.0
) -> Statistics:
    """One pass, repeated without its short cuts in the rare case that they were not safe.

    ``floor`` is a variance for each column below which digits do not matter.
    """
    statistics = source.reduce(functools.partial(batch_statistics, source.engine, density, goal))
    centres = density.means
    for _ in range(_MOST_REPEATS):
        is_unsafe = _skipped_too_much(statistics, density.shares)
        is_unsafe = is_unsafe | _moved_too_far(statistics, centres, floor)
        if is_unsafe is False or not np.count_nonzero(is_unsafe):
            break
        centres, density = statistics.means, density.replace(shares=None)
        goal = SumMoments(goal.assignment, centres, goal.safeguards)
        engine = source.engine._replace(float32="never")
        again = source.reduce(functools.partial(batch_statistics, engine, density, goal))
        statistics = batch.where(np.asarray(is_unsafe), again, statistics)
    return statistics


def assigned(rows: Rows, n_components: int, layout: Layout, engine: Engine) -> Statistics:
    """Statistics from the rows' own labels or responsibilities."""
    source, goal = OneBatch(rows, engine.exact), SumMoments("given")
    first_row = rows.X[:1] if rows.ranges is None else rows.X[rows.ranges[:, :1]]
    centres = first_row.astype(np.float64).repeat(n_components, axis=-2)
    diagonal = expect(source, Gaussians.at(DIAGONAL, centres), goal)
    if layout.is_diagonal:
        return diagonal
    # The cheap pass has found the means, about which the costly one loses no digits.
    constants = np.where(diagonal.counts > 0, 0.0, -np.inf)  # a tied origin must be within the data
    density = Gaussians.at(layout, diagonal.means).replace(constants=constants)
    return batch_statistics(source.engine, density, goal, rows)


@functools.lru_cache(maxsize=16)
def _even_shares(n_components: int) -> Array:
    return np.full(n_components, 1 / n_components)


def _for_scoring(density: Density) -> Density:
    """A row's density needs only the responsibilities that are above its rounding."""
    return density.replace(shares=_even_shares(density.means.shape[-2]))


def per_row(engine: Engine, density: Density, goal: PerRow, rows: Rows) -> Array:
    """A result for each row. Values are float32 if the engine lets float32 rows be."""
    is_exact = goal.needs_small_responsibilities
    density = density.replace(shares=None) if is_exact else _for_scoring(density)
    values = checked_pass(engine, density, goal, rows)
    if values.dtype.kind != "f":
        return values
    is_float32 = engine.float32 != "never" and rows.element == "float32"
    return values.astype(np.float32 if is_float32 else np.float64, copy=False)


class Totals(dict[str, Array]):
    """Tallies that add, from one batch of rows to the next."""

    def __add__(self, other: Tallies) -> "Totals":
        return Totals({name: value + other[name] for name, value in self.items()})


def totals(engine: Engine, density: Density, goal: LogLikelihood, rows: Rows) -> Totals:
    """The goal's tallies, the rows' "weight", and the "n_rows" that have any."""
    tallies = checked_pass(engine, _for_scoring(density), goal, rows)
    n_rows = len(rows.X) if rows.weights is None else np.count_nonzero(rows.weights)
    return Totals(tallies, weight=rows.problem_weights, n_rows=np.array(n_rows))
