"""The history of a fit."""

from collections.abc import Callable

import numpy as np

from ...kernels import Array


class Trace:
    """One objective for each pass over the rows, up to ``max_iter``. Nothing is ever rewritten.

    For a batch each entry is an array, with NaN for the problems that have finished.
    """

    def __init__(self, max_iter: int, on_pass: Callable[[list], None] | None = None) -> None:
        self.passes_left, self._on_pass = max_iter, on_pass
        self._objectives: list[Array] = []

    @property
    def objectives(self) -> Array:
        """A copy, of shape (passes,) or (passes, P)."""
        return np.array(self._objectives)

    def append(self, objective: Array, problems: Array | None = None) -> None:
        """Record a pass over all the problems, or over those with these numbers."""
        assert self.passes_left > 0
        self.passes_left -= 1
        if problems is not None and self._objectives:
            objective, of_some = np.full_like(self._objectives[0], np.nan), objective
            objective[problems] = of_some
        self._objectives.append(objective)
        if self._on_pass:
            self._on_pass(self._objectives)
