"""How many threads a call may use, without harm to the program around it."""

import contextlib
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import joblib
import numba
from numba.np.ufunc import parallel
from threadpoolctl import ThreadpoolController

# Below this width BLAS libraries use one thread of their own accord.
_THREADED_WIDTH = 24
_STALL, _LONGEST_REST = 0.002, 0.1  # seconds
_ALONE = contextlib.nullcontext(False)


class _Process:
    """State that a forked child must not inherit."""

    #: Whether a fit here or in a parent ran scikit-learn's OpenMP, whose pool may be Numba's.
    ran_openmp = False

    def __init__(self, forked: bool) -> None:
        self.forked = forked
        # GNU OpenMP ends or hangs a forked child that enters a pool which its parent started.
        self.may_use_pool = not (forked and (parallel._is_initialized or self.ran_openmp))
        # Numba's workqueue layer aborts when two threads enter it at once.
        self.pool = threading.Lock()
        self.rest = self.rest_ends = 0.0
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


def _was_forked() -> bool:
    method = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.parent_process() is not None and method in (None, "fork")


_process = _Process(_was_forked())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process, forked=True))

_cores = functools.cache(joblib.cpu_count)
_controller = functools.cache(ThreadpoolController)


def thread_count(n_jobs: int | None) -> int:
    """Threads for ``n_jobs``: None is all that the process may use, -2 all but one, and so on."""
    if n_jobs == 1 or not _process.may_use_pool:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, numba.config.NUMBA_NUM_THREADS)
    quota = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    allowed = min(_cores(), int(quota)) if quota.isdigit() else _cores()
    if allowed > 1:
        allowed = min(allowed, numba.get_num_threads())
    return max(1, allowed + 1 + (n_jobs or -1))


def pool(n_threads: int) -> contextlib.AbstractContextManager[bool]:
    """Enter Numba's thread pool if it is wanted and free. Yields whether the caller has it."""
    if n_threads == 1 or time.monotonic() < _process.rest_ends:
        return _ALONE
    return _enter_pool(n_threads)


def judge_pool(seconds: float, n_workers: int) -> None:
    """Do without the pool for a while after a slow call in which only one thread got any work.

    Its threads are then sharing a core, as they can for 0.1 s after the program calls a threaded
    BLAS, and each wait for the others costs a time slice: more than a short pass itself.
    """
    is_stalled = n_workers == 1 and seconds > _STALL
    _process.rest = min(2 * max(_process.rest, seconds), _LONGEST_REST) if is_stalled else 0.0
    _process.rest_ends = time.monotonic() + _process.rest


@contextlib.contextmanager
def _enter_pool(n_threads: int) -> Iterator[bool]:
    lock = _process.pool
    if not lock.acquire(blocking=False):
        yield False
        return
    try:
        before = numba.get_num_threads()
        try:
            numba.set_num_threads(n_threads)
            yield True
        finally:
            numba.set_num_threads(before)
    finally:
        lock.release()


@contextlib.contextmanager
def quiet_blas(width: int = _THREADED_WIDTH) -> Iterator[None]:
    """Keep BLAS on one thread, since its idle threads spin and take cores from the next pass."""
    if width < _THREADED_WIDTH:
        yield
        return
    # The limit is global, so the last user to leave is the one to lift it.
    with _process.blas_lock:
        if _process.blas_users == 0:
            _process.blas_limit = _controller().limit(limits=1, user_api="blas")
        _process.blas_users += 1
    try:
        yield
    finally:
        with _process.blas_lock:
            _process.blas_users -= 1
            if _process.blas_users == 0:
                _process.blas_limit.restore_original_limits()


def openmp_limit(n_jobs: int | None) -> contextlib.AbstractContextManager[Any]:
    """Hold another library's OpenMP code to ``n_jobs``, and to one thread after a fork."""
    _process.ran_openmp = True
    if n_jobs is None and not _process.forked:
        return contextlib.nullcontext()
    limit = 1 if _process.forked else thread_count(n_jobs)
    return _controller().select(user_api="openmp").limit(limits=limit)
