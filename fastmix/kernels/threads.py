"""How many threads a call may use, without harm to the program around it."""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
import numba
from threadpoolctl import LibController, ThreadpoolController

# Below this width BLAS libraries use one thread of their own accord.
_THREADED_WIDTH = 24
_STALL, _LONGEST_REST = 0.002, 0.1  # seconds
_ALONE = contextlib.nullcontext(False)
_FORKED_WITHOUT_EXEC = 0x40  # a flag of a Linux process

Limits = dict[LibController, int]


def _was_forked() -> bool:
    """Whether this process was forked before it imported fastmix."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _may_have_started_pool() -> bool:
    """Whether Numba has started its threads, or the GNU OpenMP that it would link to is loaded."""
    with contextlib.suppress(ValueError):
        return bool(numba.threading_layer())
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return hasattr(ctypes.CDLL(None), "GOMP_parallel")


class _Process:
    """State that a forked child must not inherit."""

    def __init__(self, forked: bool) -> None:
        self.forked = forked
        # GNU OpenMP ends or hangs a forked child that enters a pool which its parent started.
        self.may_use_pool = not (forked and _may_have_started_pool())
        # Numba's workqueue layer aborts when two threads enter it at once. The lock is re-entrant
        # so that a thread which Ctrl-C stopped before it could release it is not shut out.
        self.pool = threading.RLock()
        self.rest = self.rest_ends = 0.0
        self.blas_lock = threading.RLock()
        #: The threads inside `quiet_blas`, and the process-wide limits that the first one found.
        self.blas_users: set[int] = set()
        self.blas_limits: Limits = {}


_process = _Process(_was_forked())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process, forked=True))

_cores = functools.cache(joblib.cpu_count)
_controller = functools.cache(ThreadpoolController)


@functools.cache
def _libraries(api: str) -> ThreadpoolController:
    return _controller().select(user_api=api)


@functools.cache
def _start_pool() -> None:
    """Start Numba's threads, which would fix the start method and reset OpenMP's limit."""
    method = multiprocessing.get_start_method(allow_none=True)
    with _libraries("openmp").limit():
        try:
            numba.get_num_threads()
        finally:
            multiprocessing.set_start_method(method, force=True)


def thread_count(n_jobs: int | None) -> int:
    """Threads for ``n_jobs``: None is all that the process may use, -2 all but one, and so on."""
    if n_jobs == 1 or not _process.may_use_pool:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, numba.config.NUMBA_NUM_THREADS)
    quota = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    # OpenMP's limit is the one that `threadpool_limits` sets.
    limits = [library.num_threads for library in _libraries("openmp").lib_controllers]
    allowed = min(_cores(), int(quota) if quota.isdigit() else _cores(), *limits)
    if allowed > 1:
        _start_pool()
        allowed = min(allowed, numba.get_num_threads())
    return max(1, allowed + 1 + (n_jobs or -1))


def pool(n_threads: int) -> contextlib.AbstractContextManager[bool]:
    """Enter Numba's thread pool if it is wanted and free. Yields whether the caller has it."""
    if n_threads == 1 or time.monotonic() < _process.rest_ends:
        return _ALONE
    return _enter_pool(n_threads)


def judge_pool(seconds: float, n_workers: int) -> None:
    """Bypass the pool for a while after a slow call in which only one thread got any work.

    Its threads are then sharing a core, as they can for 0.1 s after the program calls a threaded
    BLAS, and each wait for the others costs a time slice: more than a short pass itself.
    """
    is_stalled = n_workers == 1 and seconds > _STALL
    _process.rest = min(2 * max(_process.rest, seconds), _LONGEST_REST) if is_stalled else 0.0
    _process.rest_ends = time.monotonic() + _process.rest


@contextlib.contextmanager
def _enter_pool(n_threads: int) -> Iterator[bool]:
    _start_pool()
    lock, before = _process.pool, numba.get_num_threads()
    if not lock.acquire(blocking=False):
        yield False
        return
    try:
        if n_threads != before:
            numba.set_num_threads(n_threads)
        yield True
    finally:
        lock.release()
        if n_threads != before:
            numba.set_num_threads(before)


def _set_limits(limits: Limits) -> None:
    # threadpoolctl reserves OpenBLAS for the thread that sets its limit, until it leaves a block.
    with _libraries("none").limit():
        for library, n_threads in limits.items():
            library.set_num_threads(n_threads)


def _has_limit_per_thread(library: LibController) -> bool:
    kind = library.internal_api, getattr(library, "threading_layer", None)
    return kind[0] == "mkl" or kind == ("openblas", "openmp")


def _limit_blas(own: Limits) -> None:
    """Note each limit, in ``own`` if it belongs to this thread, and then set it to 1."""
    with _process.blas_lock:
        _process.blas_users.add(threading.get_ident())
        threaded = [blas for blas in _libraries("blas").lib_controllers if blas.num_threads != 1]
        for library in threaded:
            limits = own if _has_limit_per_thread(library) else _process.blas_limits
            limits.setdefault(library, library.num_threads)
        _set_limits(dict.fromkeys(threaded, 1))


def _restore_blas(own: Limits) -> None:
    """A process-wide limit is lifted by the last thread to leave. A second call does no harm."""
    with _process.blas_lock:
        _process.blas_users.discard(threading.get_ident())
        _set_limits(own)
        if not _process.blas_users:
            _set_limits(_process.blas_limits)
            _process.blas_limits = {}


@contextlib.contextmanager
def quiet_blas(width: int = _THREADED_WIDTH) -> Iterator[None]:
    """Keep BLAS on one thread, since its idle threads spin and take cores from the next pass."""
    if width < _THREADED_WIDTH or threading.get_ident() in _process.blas_users:
        yield
        return
    own: Limits = {}
    try:
        _limit_blas(own)
        yield
        _restore_blas(own)
    except BaseException:  # also Ctrl-C in the middle of either call
        _restore_blas(own)
        raise


def openmp_limit(n_jobs: int | None) -> contextlib.AbstractContextManager[object]:
    """Hold another library's OpenMP code to ``n_jobs``, and to one thread after a fork."""
    if n_jobs is None and not _process.forked:
        return contextlib.nullcontext()
    return _libraries("openmp").limit(limits=1 if _process.forked else thread_count(n_jobs))
