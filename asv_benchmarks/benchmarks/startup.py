"""What a new process waits for: the import, and the first fit with and without compiled code."""

from .common import by_profile, run_python

_SETUP = """
import numpy, fastmix
X = numpy.random.default_rng(0).normal(size=({n}, 4))
X[::3] += 4
X[1::3] -= 4
"""
_EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""
_FIT = "fastmix.GaussianMixture(3, random_state=0).fit(X)"


class _Once:
    number = repeat = rounds = 1
    warmup_time = 0


class Import(_Once):
    def timeraw_import(self):
        return "import fastmix"

    def timeraw_import_after_dependencies(self):
        return "import fastmix", "import numba, sklearn.mixture"


class FirstFit(_Once):
    """Imports aside. Small data needs no threads, and a heavy fit needs float32 kernels too."""

    params, param_names = [by_profile([150], [150, 100_000, 2_000_000])], ["n"]

    def timeraw_new_machine(self, n):
        # The tiny profile keeps the cache, as it only checks that this runs.
        return _FIT, by_profile("", _EMPTY_CACHE) + _SETUP.format(n=n)

    def timeraw_later_process(self, n):
        setup = _SETUP.format(n=n)
        run_python(f"{setup}{_FIT}\nprint()")  # fills the cache
        return _FIT, setup
