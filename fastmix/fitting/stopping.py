"""When to stop iterating."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..data import Source
from ..kernels import row_cost

# In nats per row: what may be left on large data, and on the smallest.
_LOOSEST, _SMALL_DATA = 1e-3, 1e-4
# A gain of this many nats over all rows has no statistical meaning.
_NEGLIGIBLE_TOTAL = 0.05
# From this much work in a pass, further passes are no longer almost free.
_COSTLY_WORK = 2e7
#: From this much, float32 passes repay the compiling of their kernels.
HEAVY_WORK = 2.5e8


class Rule(Protocol):
    def is_met(self, reported: Sequence[float], per_row: Sequence[float]) -> bool:
        """Judge the objectives since the last reseed, given as reported and in nats per row."""


class LastChange(NamedTuple):
    """scikit-learn's rule: the last step changed the objective by less than ``tol``."""

    tol: float
    before: float = -math.inf  # the objective from which a warm start resumes

    def is_met(self, reported: Sequence[float], per_row: Sequence[float]) -> bool:
        return abs(reported[-1] - (reported[-2] if len(reported) > 1 else self.before)) < self.tol


class LittleLeft(NamedTuple):
    """Stop when the gain that remains, in nats per row, is estimated to be under ``tol``.

    Gains over two windows of iterations are extrapolated as a geometric series. Gains that are not
    shrinking mark a plateau or a saddle, however small they are. And since a slow mode can hide
    behind a fast one, the present pace must itself be too slow to matter within ``horizon`` steps.
    """

    tol: float
    horizon: int = 30

    def is_met(self, reported: Sequence[float], per_row: Sequence[float]) -> bool:
        if len(per_row) < 2:
            return False
        if abs(per_row[-1] - per_row[-2]) <= 1e-14 * max(abs(per_row[-1]), 1):
            return True
        if len(per_row) < 3:
            return False
        if len(per_row) > 5 and max(per_row[-4:]) <= max(per_row[1:-4]):
            return True  # EM only rises, so all that still moves it is rounding or a ridge
        window = max(len(per_row) // 8, 1)
        recent = per_row[-1] - per_row[-1 - window]
        earlier = per_row[-1 - window] - per_row[-1 - 2 * window]
        if abs(recent) / window * self.horizon > self.tol:
            return False
        return recent <= 0 or recent * recent < self.tol * (earlier - recent)


def pass_work(source: Source, form: str, n_components: int) -> int:
    """Roughly the arithmetic in one pass."""
    return source.survey.n_rows * row_cost(form, source.n_features, n_components)


def is_heavy(source: Source, form: str, n_components: int) -> bool:
    return pass_work(source, form, n_components) > HEAVY_WORK


def auto_tolerance(source: Source, form: str, n_components: int) -> float:
    """What may be left to gain, in nats per row. Cheap passes buy a closer approach."""
    affordable = _LOOSEST * min(pass_work(source, form, n_components) / _COSTLY_WORK, 1.0) ** 2
    return max(affordable, min(_SMALL_DATA, _NEGLIGIBLE_TOTAL / source.total_weight), 1e-7)


def auto_rule(source: Source, form: str, n_components: int) -> LittleLeft:
    """The rule for ``tol="auto"``. More components have more plateaus, so they look further on."""
    return LittleLeft(auto_tolerance(source, form, n_components), max(30, 2 * n_components))
