"""The thin drivers that run workers on threads, and the compiled calls that chain them."""

from typing import Any

from numba import prange, types

from . import threads
from .covariance import UPDATE, Update
from .jit.pointers import call, erased, reference
from .jit.policy import addressed, entry
from .records import Job, intp, job_type

#: The addresses of the tasks of one call, in order. An address of 0 is skipped.
Tasks = tuple[int, int, int, int]
_TASKS = types.UniTuple(intp, 4)


def _driver(parallel: bool) -> Any:
    def run(tasks: Tasks, works: Tasks, n_threads: int) -> None:
        for step in range(len(tasks)):
            task, work = tasks[step], works[step]
            if task:
                for thread in prange(n_threads):
                    call(task, work, intp(thread), n_threads)

    return run


def _signature(_: bool) -> Any:
    return types.none(_TASKS, _TASKS, intp)


_serial = addressed(_signature)(_driver)
_parallel = addressed(_signature, parallel=True)(_driver)


@entry(lambda precision: types.none(intp, intp, _TASKS, job_type(precision), UPDATE))
def _enter_pass(precision: str) -> Any:
    def run(driver: int, n_threads: int, tasks: Tasks, job: Job, update: Update) -> None:
        shared = erased(reference(job))
        call(driver, tasks, (shared, shared, shared, erased(reference(update))), n_threads)

    return run


@entry(lambda: types.none(intp, intp, _TASKS, UPDATE))
def _enter_update() -> Any:
    def run(driver: int, n_threads: int, tasks: Tasks, update: Update) -> None:
        shared = erased(reference(update))
        call(driver, tasks, (shared, shared, shared, shared), n_threads)

    return run


def _launch(enter: Any, n_threads: int, *arguments: Any) -> None:
    if n_threads > 1:
        with threads.pool(n_threads) as entered:
            if entered:
                return enter(_parallel(True), n_threads, *arguments)
    return enter(_serial(False), 1, *arguments)


def run_pass(precision: str, n_threads: int, tasks: Tasks, job: Job, update: Update) -> None:
    """One compiled call: sweep, merge and centre on ``job``, then the update of covariances."""
    _launch(_enter_pass(precision), n_threads, tasks, job, update)


def run_update(n_threads: int, task: int, update: Update) -> None:
    _launch(_enter_update(), n_threads, (task, 0, 0, 0), update)
