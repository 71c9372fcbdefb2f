"""Check that `compare.py` passes identical code, and catches each of four planted faults.

Arguments go on to `compare.py`.
"""

import shutil
import subprocess
import sys
import time

from compare import BUILDS
from suite import HERE

# Appended to a copy of the package.
_PLANT = """

def _plant():
    from time import perf_counter

    def slowed(call, factor):
        def slow_call(*args, **kwargs):
            begin = perf_counter()
            result = call(*args, **kwargs)
            end = begin + factor * (perf_counter() - begin)
            while perf_counter() < end:
                pass
            return result

        return slow_call

    def wasteful_search(self, X, fit=MixtureSearch.fit):
        self.copies_ = [X.copy() for _ in range(10)]
        return fit(self.set_params(n_components=[1]), X)

    compat.GaussianMixture.fit = slowed(compat.GaussianMixture.fit, 3)
    Mixture.condition = slowed(Mixture.condition, 1.25)
    MixtureSearch.fit = wasteful_search


_plant()
"""
_MUST_FAIL = [
    "estimators.Compat.time_fit('GaussianMixture')",
    "estimators.Functions.time_condition",
    "estimators.Selection.track_fit_memory",
    "estimators.Selection.track_nll",
    "estimators.Selection.track_ari_loss",
]


def _planted_copy():
    folder = BUILDS / "planted"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(HERE.parent / "fastmix", folder / "fastmix")
    with open(folder / "fastmix" / "__init__.py", "a") as file:
        file.write(_PLANT)
    return folder


def _worse_cases(name, head):
    begin = time.perf_counter()
    command = [sys.executable, HERE / "compare.py", HERE.parent, head, *sys.argv[1:]]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    if not lines or not lines[-1].endswith("got worse."):
        sys.exit("The comparison did not finish.")
    worse = [line for line in lines if line.startswith("WORSE")]
    print(f"{name}, after {time.perf_counter() - begin:.0f} s: {lines[-1]}", *worse, sep="\n")
    return "\n".join(worse)


if __name__ == "__main__":
    false_alarms = _worse_cases("identical", HERE.parent)
    caught = _worse_cases("planted", _planted_copy())
    missed = [title for title in _MUST_FAIL if title not in caught]
    sys.exit(f"The comparison misjudged. It missed {missed}." if false_alarms or missed else 0)
