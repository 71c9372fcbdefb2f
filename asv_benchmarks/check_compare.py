"""Check that `compare.py` catches a planted 25% slowdown, and passes identical code five times.

Arguments go on to `compare.py`.
"""

import shutil
import subprocess
import sys
import time

from cases import HERE
from compare import BUILDS

# Appended to a copy of the package: each pass is followed by a quarter as long of idle work.
_PLANT = """

def _slowed(run_pass):
    from time import perf_counter

    def slow_pass(*args):
        begin = perf_counter()
        run_pass(*args)
        end = begin + 1.25 * (perf_counter() - begin)
        while perf_counter() < end:
            pass

    return slow_pass


kernels.driver.run_pass = _slowed(kernels.driver.run_pass)
"""


def _planted_copy():
    folder = BUILDS / "planted"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(HERE.parent / "fastmix", folder / "fastmix")
    with open(folder / "fastmix" / "__init__.py", "a") as file:
        file.write(_PLANT)
    return folder


def _goes_as_expected(title, head, expected):
    begin = time.perf_counter()
    command = [sys.executable, HERE / "compare.py", HERE.parent, head, *sys.argv[1:]]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    is_right = run.returncode == expected and run.stdout.endswith("got slower.\n")
    shown = run.stdout if expected or not is_right else run.stdout.splitlines()[-1]
    print(f"{title}: exit code {run.returncode} after {time.perf_counter() - begin:.0f} s")
    print(shown, flush=True)
    return is_right


if __name__ == "__main__":
    results = [_goes_as_expected("identical", HERE.parent, 0) for _ in range(5)]
    results.append(_goes_as_expected("planted", _planted_copy(), 1))
    sys.exit(0 if all(results) else "The comparison misjudged.")
