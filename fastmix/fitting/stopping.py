"""When to stop iterating."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol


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
        window = max(len(per_row) // 5, 1)
        if len(per_row) < 3:
            return False
        recent = per_row[-1] - per_row[-1 - window]
        earlier = per_row[-1 - window] - per_row[-1 - 2 * window]
        if abs(recent) / window * self.horizon > self.tol:
            return False
        return recent <= 0 or recent * recent < self.tol * (earlier - recent)
