"""Programs that use the library as a host might. Each argument names one to run."""

import contextlib
import ctypes
import io
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
from numba.core import event
from threadpoolctl import threadpool_info, threadpool_limits

with event.install_recorder("numba:compile") as at_import:
    import fastmix
    from fastmix.kernels import thread_count
    from fastmix.kernels.jit import policy


def fit(_=None):
    """A fit that is large enough for threads, and wide enough to restrain BLAS."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 25)) + 3 * rng.integers(3, size=(9000, 1))
    return fastmix.compat.GaussianMixture(3, random_state=0).fit(X).lower_bounds_


def _blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def threads():
    before = _blas_threads()
    alone = fit()
    assert _blas_threads() == before
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(fit, range(12))) == [alone] * 12
    assert numba.get_num_threads() == numba.config.NUMBA_NUM_THREADS
    assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]


def fork():
    in_parent = fit()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fit, range(2)).get(300) == [in_parent] * 2
    assert fit() == in_parent


def _enter_openmp():
    """Start GNU OpenMP's threads, as LightGBM or XGBoost would."""
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(work, None, 2, 0)


def _finishes_in_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join(300)
    child.kill()
    return child.exitcode == 0


def foreign_openmp():
    _enter_openmp()
    assert _finishes_in_child(fit)


def traces():
    fit()
    with contextlib.redirect_stderr(io.StringIO()):
        fastmix.MixtureSearch([1], ["VVV"], verbose=1).fit(np.eye(30, 2))
    assert "tqdm.auto" not in sys.modules  # which warns in a Jupyter without widgets
    assert multiprocessing.get_start_method(allow_none=True) is None
    assert threading.active_count() == 1
    with threadpool_limits(1):
        assert thread_count(None) == 1
    assert thread_count(None) == min(2, joblib.cpu_count())


def workers():
    def job():
        return fit(), thread_count(None)

    n_workers = 2
    results = joblib.Parallel(n_workers)(joblib.delayed(job)() for _ in range(n_workers))
    for bounds, n_threads in results:
        assert bounds == fit()
        assert n_threads * n_workers <= max(joblib.cpu_count(), n_workers)


def _n_compiled(action):
    with event.install_recorder("numba:compile") as recorder:
        action()
    return len(recorder.buffer)


def density():
    """Print the log density of a standard Gaussian at 1, by the fewest kernels, on threads."""
    for size in range(os.getpid() % 7):  # the host's own types move the serial numbers of ours
        numba.typeof((1, 1j) * size)
    mixture = fastmix.Mixture([1], [[0]], [1], "spherical")
    assert not at_import.buffer
    n_compiled = _n_compiled(lambda: print(f"{mixture.log_prob(np.ones((10**5, 1)))[-1]:.4f}"))
    print("compiled" if n_compiled else "cached")


def warmup():
    fastmix.warmup(5, "full", ["float32"])
    n_loaded = len(policy._loaded)
    X = np.random.default_rng(1).normal(size=(30_000, 5)).astype(np.float32)
    for estimator in fastmix.GaussianMixture, fastmix.compat.BayesianGaussianMixture:
        for rows in X, X[:100]:
            estimator(2, tol=1e9).fit(rows).predict_proba(rows)
    labels = np.where(X[:, 0] > 2, 0, -1)
    fastmix.GaussianMixture(2, tol=1e9).fit(X, labels=labels).mixture_.component_log_prob(X)
    many = fastmix.GaussianMixture(60, max_iter=3, init_params="random_from_data")
    many.fit(np.tile(X, (8, 1)))  # by short lists
    assert not policy._loaded[n_loaded:], policy._loaded[n_loaded:]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
