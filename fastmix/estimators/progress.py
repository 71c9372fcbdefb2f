"""What ``verbose`` shows."""

from typing import Any

from tqdm.auto import tqdm

from ..fitting.loop.em import Fit
from ..kernels import (
    Array,
)


class Bar:
    """One progress bar for each restart."""

    def __init__(self, estimator: Any) -> None:
        self._max_iter, self._n_init = estimator.max_iter, estimator.n_init

    def begin(self, restart: int) -> None:
        title = "EM" if self._n_init == 1 else f"EM, start {restart + 1} of {self._n_init}"
        self._bar = tqdm(total=self._max_iter, desc=title)

    def step(self, objectives: list[Array]) -> None:
        self._bar.set_postfix_str(f"lower bound {objectives[-1]:.6g}", refresh=False)
        self._bar.update()

    def end(self, fit: Fit) -> None:
        self._bar.total = self._bar.n
        self._bar.close()


class Lines:
    """scikit-learn's own lines, for programs that read them."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator

    def begin(self, restart: int) -> None:
        self._estimator._print_verbose_msg_init_beg(restart)

    def step(self, objectives: list[Array]) -> None:
        change = objectives[-1] - (objectives[-2] if len(objectives) > 1 else -float("inf"))
        self._estimator._print_verbose_msg_iter_end(len(objectives), change)

    def end(self, fit: Fit) -> None:
        if fit.objectives.size:
            self._estimator._print_verbose_msg_init_end(float(fit.objective), bool(fit.converged))
