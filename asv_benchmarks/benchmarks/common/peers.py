"""The other implementations, on the same rows and from the same start."""

import contextlib
import functools
import site
import time
from pathlib import Path

import numpy as np
from joblib.externals import loky
from sklearn.mixture import GaussianMixture

from .profiles import by_profile
from .timing import per_iteration


@functools.cache
def _worker():
    folder = str(Path(__file__).parents[2])
    return loky.ProcessPoolExecutor(1, initializer=site.addsitedir, initargs=(folder,))


def in_own_process(function, *args):
    """``function(*args)`` in a process for peers, whose thread pools then never meet Numba's."""
    return _worker().submit(function, *args).result()


class _Enough(Exception):
    pass


def sklearn_phases(model, X):
    """Seconds for the start and for an iteration of a scikit-learn model.

    Its iterations are slow and all alike, so a few are clocked and the fit is then abandoned.
    """
    e_step, stamps, steps = model._e_step, [time.perf_counter()], by_profile(1, 2, 4)

    def clocked_e_step(*args, **kwargs):
        stamps.append(time.perf_counter())
        if len(stamps) > steps + 1:
            raise _Enough
        return e_step(*args, **kwargs)

    model._e_step = clocked_e_step
    with contextlib.suppress(_Enough):
        model.fit(X)
    start, *iterations = np.diff(stamps).tolist()
    return start, min(iterations)


def sklearn_iteration(X, start, covariance_type="full"):
    """Seconds per EM iteration in scikit-learn."""
    options = {"covariance_type": covariance_type, "init_params": "random_from_data", **start}
    return sklearn_phases(GaussianMixture(len(start["weights_init"]), tol=0, **options), X)[1]


def _time_onedal(X, start, covariance_type):
    import daal4py

    weights, means, precisions = (start[f"{p}_init"] for p in ("weights", "means", "precisions"))
    is_full = covariance_type == "full"
    covariances = np.linalg.inv(precisions) if is_full else 1 / precisions[:, None]

    def fit(steps):
        em = daal4py.em_gmm(
            len(weights),
            fptype="float" if X.dtype == np.float32 else "double",
            maxIterations=steps,
            accuracyThreshold=0.0,
            covarianceStorage="full" if is_full else "diagonal",
        )
        *vectors, matrices = (part.astype(X.dtype) for part in (weights[None], means, covariances))
        result = em.compute(X, *vectors, list(matrices))
        if result.nIterations.item() != steps:
            raise RuntimeError(f"oneDAL stopped before iteration {steps}.")

    return per_iteration(fit, steps=by_profile(2, 4, 6), repeats=by_profile(1, 2, 3))


def onedal_iteration(X, start, covariance_type="full"):
    """Seconds per EM iteration in Intel oneDAL, "full" or "diag". Needs ``require("daal4py")``."""
    return in_own_process(_time_onedal, X, start, covariance_type)
