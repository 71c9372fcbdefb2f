"""What ``verbose`` shows."""

import importlib
import math
import sys
import threading
import time

from sklearn.base import BaseEstimator
from tqdm import tqdm

from ..fitting.loop.em import Fit
from ..kernels import Array

_LOCK = threading.RLock()


def progress_bar(title: str, total: int | None = None, is_shown: bool = True) -> tqdm:
    """A bar without tqdm's monitor thread, or its lock, which would fix the start method."""
    style = tqdm
    if is_shown and "ipykernel" in sys.modules:
        # Not at import, since it warns in a Jupyter without widgets.
        style = importlib.import_module("tqdm.auto").tqdm
    quiet = type("QuietBar", (style,), {"monitor_interval": 0, "_lock": _LOCK})
    return quiet(desc=title, total=total, disable=not is_shown)


class Bar:
    """One progress bar for each restart."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self._max_iter, self._n_init = estimator.max_iter, estimator.n_init

    def begin(self, restart: int) -> None:
        title = "EM" if self._n_init == 1 else f"EM, start {restart + 1} of {self._n_init}"
        self._bar = progress_bar(title, self._max_iter)

    def step(self, objectives: list[Array]) -> None:
        self._bar.set_postfix_str(f"lower bound {objectives[-1]:.6g}", refresh=False)
        self._bar.update()

    def end(self, fit: Fit) -> None:
        self._bar.total = self._bar.n
        self._bar.close()


class Lines:
    """The lines that scikit-learn prints, for programs that read them."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self._has_details, self._interval = estimator.verbose > 1, estimator.verbose_interval

    def _print(self, line: str, details: str) -> None:
        print(line + details if self._has_details else line)

    def begin(self, restart: int) -> None:
        self._began = self._last_printed = time.time()
        print(f"Initialization {restart}")

    def step(self, objectives: list[Array]) -> None:
        if len(objectives) % self._interval == 0:
            change = objectives[-1] - (objectives[-2] if len(objectives) > 1 else -math.inf)
            lapse, self._last_printed = time.time() - self._last_printed, time.time()
            details = f"\t time lapse {lapse:.5f}s\t ll change {change:.5f}"
            self._print(f"  Iteration {len(objectives)}", details)

    def end(self, fit: Fit) -> None:
        if fit.objectives.size:
            outcome = "converged" if fit.converged else "did not converge"
            lapse = time.time() - self._began
            details = f" time lapse {lapse:.5f}s\t lower bound {fit.objective:.5f}."
            self._print(f"Initialization {outcome}.", details)
