"""The other implementations, on the same rows and from the same start."""

import functools
import importlib.util
import site
from pathlib import Path

import numpy as np
from joblib.externals import loky

from .profiles import by_profile
from .timing import per_iteration, plain_em


def require(*modules):
    """Call from ``setup``: skips the benchmark unless these modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise NotImplementedError(f"{module} is not installed")  # asv's way to skip


@functools.cache
def _worker():
    folder = str(Path(__file__).parents[2])
    return loky.ProcessPoolExecutor(1, initializer=site.addsitedir, initargs=(folder,))


def in_own_process(function, *args):
    """``function(*args)`` in a process for peers, whose thread pools then never meet Numba's."""
    return _worker().submit(function, *args).result()


def sklearn_iteration(X, start, covariance_type="full"):
    """Seconds per EM iteration in scikit-learn, from few steps, since each is slow."""
    from sklearn.mixture import GaussianMixture

    fit = plain_em(GaussianMixture, X, start, covariance_type=covariance_type)
    return per_iteration(fit, steps=2, repeats=by_profile(1, 1, 2), warm=False)


def _time_onedal(X, start, covariance_type):
    import daal4py

    weights, means, precisions = (start[f"{p}_init"] for p in ("weights", "means", "precisions"))
    is_full = covariance_type == "full"
    covariances = np.linalg.inv(precisions) if is_full else 1 / precisions[:, None]

    def fit(steps):
        em = daal4py.em_gmm(
            len(weights),
            maxIterations=steps,
            accuracyThreshold=0.0,
            covarianceStorage="full" if is_full else "diagonal",
        )
        result = em.compute(X, weights[None].copy(), means.copy(), list(covariances.copy()))
        if result.nIterations.item() != steps:
            raise RuntimeError(f"oneDAL stopped before iteration {steps}.")

    return per_iteration(fit, steps=by_profile(2, 4, 6), repeats=by_profile(1, 2, 3))


def onedal_iteration(X, start, covariance_type="full"):
    """Seconds per EM iteration in Intel oneDAL, "full" or "diag". Needs ``require("daal4py")``."""
    return in_own_process(_time_onedal, X, start, covariance_type)
