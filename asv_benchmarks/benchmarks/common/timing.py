"""Clocks, and measurements that several benchmarks share."""

import functools
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import joblib

from .profiles import by_profile

# Most benchmarks stop a fit after a set number of steps.
warnings.filterwarnings("ignore", message=".*did not converge")

_REPEATS = by_profile(tiny=1, quick=3, full=5)
_STEPS = by_profile(tiny=2, quick=10)


def measured(function):
    """Run ``function`` once per set of arguments, however many benchmarks read its result.

    asv gives each benchmark a process, so there the result is kept on disk, for that run alone.
    """
    if "ASV_COMMIT" in os.environ:
        run = f"{os.environ['ASV_COMMIT']}-{os.getppid()}"
        folder = Path(os.environ["ASV_ENV_DIR"], "measured", run)
        return joblib.Memory(folder, verbose=0).cache(function)
    return functools.cache(function)


def timed(call):
    """The seconds that one ``call()`` takes, and its result. Warnings are silenced."""
    with warnings.catch_warnings(action="ignore"):
        begin = time.perf_counter()
        result = call()
        return time.perf_counter() - begin, result


def best_of(call, repeats=_REPEATS, number=1, warm=True):
    """The least seconds per call, over batches of ``number``. ``warm`` first runs it untimed."""

    def batch():
        for _ in range(number):
            call()

    if warm:
        timed(call)
    return min(timed(batch)[0] for _ in range(repeats)) / number


def per_iteration(fit, steps=_STEPS, repeats=_REPEATS, warm=True):
    """Seconds per iteration of ``fit(n_iterations)``: a long fit less a short one.

    Validation and set-up drop out. Where noise swamps the difference, the long fit's mean stands.
    """
    if warm:
        timed(lambda: fit(2))
    pairs = [(timed(lambda: fit(1))[0], timed(lambda: fit(1 + steps))[0]) for _ in range(repeats)]
    short, long = map(min, zip(*pairs))
    return (long - short) / steps if long > short else long / (1 + steps)


def plain_em(estimator, X, start, **options):
    """``fit(n_iterations)``, which runs that many plain EM steps of an estimator class."""
    options = {"tol": 0, "init_params": "random_from_data", **start, **options}
    return lambda steps: estimator(len(start["weights_init"]), max_iter=steps, **options).fit(X)


def allocated(call):
    """The most MB that ``call()`` holds at once, in Python, NumPy and Numba together."""
    tracemalloc.start()
    try:
        timed(call)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def run_python(code, python=sys.executable, **environment):
    """Run ``code`` in a new interpreter, and return the numbers on the last line it prints.

    The code can import ``benchmarks``.
    """
    folder = str(Path(__file__).parents[2])
    command = [python, "-c", f"import sys; sys.path.append({folder!r})\n{code}"]
    env = {**os.environ, **environment}
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in output.splitlines()[-1].split()]
