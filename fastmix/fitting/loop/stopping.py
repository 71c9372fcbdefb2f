"""When to stop iterating. A rule judges each problem of a batch apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from ...data import Source
from ...kernels import Array, Layout, any_set
from ...model import Mixture, batch
from .learner import Learner

# Tolerances on the remaining gain, in nats per row: for large data, and for the smallest.
_LOOSEST, _SMALL_DATA = 1e-3, 1e-4
# A gain of this many nats over all rows has no statistical meaning.
_NEGLIGIBLE_TOTAL = 0.05
# From this much work in a pass, further passes are no longer almost free.
_COSTLY_WORK = 2e7
#: From this much, float32 passes repay the compiling of their kernels.
HEAVY_WORK = 2.5e8
# From this much, a fit stops within its statistical error, up to this many nats a row and column.
_EXPENSIVE_WORK, _MOST_PER_COLUMN = 5e9, 0.002
# With fewer values than this for each parameter, steps only fit noise, so the bound is higher.
_FEW_VALUES, _MOST_IF_OVERFITTED = 10, 0.02


class Rule(Protocol):
    @property
    def never_stops(self) -> bool:
        """Whether the run must take all of its steps, whatever they do."""

    def is_met(self, history: Sequence[Array]) -> Array:
        """Judge a run's objectives, of which those before a reseed are NaN."""

    def for_problems(self, problems: Array) -> Self: ...


class LastChange(NamedTuple):
    """scikit-learn's rule: the last step changed the objective by less than ``tol``."""

    tol: float
    before: float = -math.inf  # the objective from which a warm start resumes

    @property
    def never_stops(self) -> bool:
        return self.tol == 0

    def is_met(self, history: Sequence[Array]) -> Array:
        return abs(history[-1] - (history[-2] if len(history) > 1 else self.before)) < self.tol

    def for_problems(self, problems: Array) -> Self:
        return self


class LittleLeft(NamedTuple):
    """Stop when the gain that remains is estimated to be under ``tol``.

    Gains over two windows of iterations are extrapolated as a geometric series. Gains that are not
    shrinking mark a plateau or a saddle, however small they are. And since a slow mode can hide
    behind a fast one, the present rate must itself be too slow to matter within ``horizon`` steps.
    """

    tol: Array | float  # one, or one for each problem
    horizon: int = 30
    #: Under a loose ``tol``, one extrapolation that nearly overshot must not pass for the end.
    least_window: int = 1

    @property
    def never_stops(self) -> bool:
        return False

    def is_met(self, history: Sequence[Array]) -> Array:
        last = history[-1]
        if len(history) < 2:
            return np.zeros(last.shape, bool)
        change = last - history[-2]
        is_met = abs(change) <= 1e-14 * (abs(last) + 1)
        if len(history) < 3:
            return is_met
        if len(history) > 5 and any_set(change < 0):
            # EM only rises, so if there is no new best, only rounding or a ridge still moves it.
            is_stalled = np.max(history[-4:], axis=0) <= np.fmax.reduce(history[1:-4])
            is_met = is_met | (is_stalled & (change < 0))
        window = max(len(history) // 8, min(self.least_window, (len(history) - 1) // 2))
        recent, earlier = (
            last - history[-1 - window],
            history[-1 - window] - history[-1 - 2 * window],
        )
        is_slow = abs(recent) * (self.horizon / window) <= self.tol
        is_ending = (recent <= 0) | (recent * recent < self.tol * (earlier - recent))
        return is_met | (is_slow & is_ending)

    def for_problems(self, problems: Array) -> Self:
        return self._replace(tol=batch.take_unless_shared(self.tol, 0, problems))


def pass_work(source: Source, layout: Layout, n_components: int) -> int:
    """Roughly the arithmetic in one pass."""
    return source.summary.n_rows * layout.row_cost(source.n_features, n_components)


def is_heavy(source: Source, layout: Layout, n_components: int) -> bool:
    return pass_work(source, layout, n_components) > HEAVY_WORK


def expense(source: Source, layout: Layout, n_components: int) -> float:
    """From 0 where passes are cheap to 1 where they are expensive."""
    return min(pass_work(source, layout, n_components) / _EXPENSIVE_WORK, 1.0) ** 2


def _negligible(source: Source) -> Array:
    return np.clip(_NEGLIGIBLE_TOTAL / source.summary.effective_size, 1e-7, _SMALL_DATA)


def auto_tolerance(source: Source, layout: Layout, n_components: int) -> Array:
    """What may be left to gain, in nats per row. Cheap passes buy a closer approach."""
    costliness = np.minimum(pass_work(source, layout, n_components) / _COSTLY_WORK, 1.0)
    return np.maximum(_LOOSEST * costliness**2, _negligible(source))


def insignificant_gain(mixture: Mixture, n_rows: Array | float) -> float:
    """Half the p / 2n nats per row that estimating p parameters loses on new rows (Akaike)."""
    K, d = mixture.means.shape[-2:]
    n_parameters = mixture.family.n_parameters(K, d) + K * d + K - 1
    is_overfitted = _FEW_VALUES * n_parameters > n_rows * d
    most = _MOST_IF_OVERFITTED if is_overfitted else _MOST_PER_COLUMN
    return float(min(n_parameters / (4 * n_rows), most * d))


def forgone_gain(source: Source, mixture: Mixture) -> float:
    """The gain, in nats per row, that one problem forgoes because its passes are expensive."""
    problem = source, mixture.family.layout, mixture.weights.shape[-1]
    if mixture.weights.ndim > 1 or not is_heavy(*problem):
        return 0.0
    return expense(*problem) * insignificant_gain(mixture, source.summary.effective_size)


def auto_rule(learner: Learner, start: Mixture) -> LittleLeft:
    """The rule for ``tol="auto"``. More components have more plateaus, so they look further on.

    As passes grow expensive, it settles for gains that are lost in the fit's statistical error.
    """
    source, layout, n_components = learner.source, start.family.layout, start.weights.shape[-1]
    if source.summary.top_error:  # errors flatten the likelihood, so that small gains matter
        return LittleLeft(_negligible(source) * learner.objective_scale, max(30, 2 * n_components))
    tol, horizon = auto_tolerance(source, layout, n_components), 2 * n_components
    least_window = 1
    if forgone := forgone_gain(source, start):
        least_window = 3 if forgone > tol else 1
        tol = np.maximum(tol, forgone)
        horizon = round(horizon * (1 - expense(source, layout, n_components)))
    return LittleLeft(tol * learner.objective_scale, max(30, horizon), least_window)
