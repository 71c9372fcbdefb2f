"""The thin drivers that run workers on threads, and the compiled calls that chain them."""

import time
from collections.abc import Callable
from typing import Any

from numba import prange, types

from . import threads
from .covariance import UPDATE, Update
from .jit.pointers import call, erased, reference
from .jit.policy import addressed, entry
from .records import WORKERS, Array, Precision, Work, intp, work_type

#: The addresses of the tasks of one call, in order. An address of 0 is skipped.
Tasks = tuple[int, int, int, int]
TASKS = types.UniTuple(intp, 4)


def _driver(parallel: bool) -> Any:
    def run(tasks: Tasks, works: Tasks, n_threads: int, n_shared: int) -> None:
        for step in range(len(tasks)):
            task, work = tasks[step], works[step]
            if task and step >= n_shared:
                call(task, work, intp(0), intp(1))
            elif task:
                for thread in prange(n_threads):
                    call(task, work, intp(thread), n_threads)

    return run


def _signature(_: bool) -> Any:
    return types.none(TASKS, TASKS, intp, intp)


_serial = addressed(_signature)(_driver)
_parallel = addressed(_signature, parallel=True)(_driver)


@entry(lambda precision: types.none(intp, intp, intp, TASKS, work_type(precision), UPDATE))
def _enter_pass(precision: Precision) -> Any:
    def run(
        driver: int, n_threads: int, n_shared: int, tasks: Tasks, work: Work, update: Update
    ) -> None:
        shared = erased(reference(work))
        works = shared, shared, shared, erased(reference(update))
        call(driver, tasks, works, n_threads, n_shared)

    return run


@entry(lambda: types.none(intp, intp, TASKS, UPDATE))
def _enter_update() -> Any:
    def run(driver: int, n_threads: int, tasks: Tasks, update: Update) -> None:
        shared = erased(reference(update))
        call(driver, tasks, (shared, shared, shared, shared), n_threads, intp(1))

    return run


def run_tasks(
    enter: Callable[..., None], n_threads: int, n_shared: int, cursor: Array, *arguments: Any
) -> None:
    """Call an entry with a driver. ``cursor`` is that of the `Schedule` among its arguments.

    The first ``n_shared`` tasks run on all of the threads, and the rest on the caller's.
    """
    with threads.pool(n_threads) as entered:
        if not entered:
            return enter(_serial(False), 1, 0, *arguments)
        driver, began = _parallel(True), time.monotonic()
        enter(driver, n_threads, n_shared, *arguments)
        return threads.judge_pool(time.monotonic() - began, cursor[WORKERS])


def run_pass(
    precision: Precision, n_threads: int, n_shared: int, tasks: Tasks, work: Work, update: Update
) -> None:
    """One compiled call: sweep, merge and centre on ``work``, then the update of covariances."""
    cursor = work.schedule.cursor
    run_tasks(_enter_pass(precision), n_threads, n_shared, cursor, tasks, work, update)


def run_update(n_threads: int, task: int, update: Update) -> None:
    with threads.pool(n_threads) as entered:
        driver = _parallel(True) if entered else _serial(False)
        _enter_update()(driver, n_threads if entered else 1, (task, 0, 0, 0), update)
