"""The library never harms the program around it, on either of Numba's threading layers."""

import contextlib
import ctypes.util
import itertools
import os
import platform
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from fastmix.kernels import threads
from fastmix.kernels.jit import policy

from . import processes

LAYERS = ["omp", "workqueue"]
every_layer = pytest.mark.parametrize("layer", LAYERS)
RIGHT, CHANGED = "-1.4189", "-1.9189"


def start(programs, layer, **options):
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    threads = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2"}
    return processes.start("-m", "tests.host_programs", *programs.split(), **threads, **options)


def run(programs, layer, **options):
    return processes.finish(start(programs, layer, **options)).split()


@every_layer
def test_fits_in_threads_forked_children_and_joblib_workers(layer, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    run("traces threads fork workers" if hasattr(os, "fork") else "traces threads workers", layer)


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_a_child_forked_after_another_library_ran_openmp_finishes():
    run("foreign_openmp", "omp")


class FakeBlas:
    """A library whose limit is 4 until it is set: for each thread as in MKL, or for the process."""

    def __init__(self, internal_api):
        self.internal_api = internal_api
        self.state = threading.local() if internal_api == "mkl" else types.SimpleNamespace()

    @property
    def num_threads(self):
        return getattr(self.state, "limit", 4)

    def set_num_threads(self, limit):
        self.state.limit = limit


@pytest.fixture(params=["mkl", "openblas"])
def blas(request, monkeypatch):
    library = FakeBlas(request.param)
    monkeypatch.setattr(threads._libraries("blas"), "lib_controllers", [library])
    return library


def test_overlapping_threads_each_get_their_blas_limit_back(blas):
    first, second = threads.quiet_blas(), threads.quiet_blas()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        assert blas.num_threads == 1
        first.__exit__(None, None, None)
        assert other.submit(lambda: blas.num_threads).result() == 1
        other.submit(second.__exit__, None, None, None).result()
        assert blas.num_threads == other.submit(lambda: blas.num_threads).result() == 4


def test_ctrl_c_at_any_line_leaves_the_blas_limit(blas):
    def interrupt(frame, event, _):
        if frame.f_code.co_filename != threads.__file__:
            return None
        if event == "line" and next(lines) == at:
            raise KeyboardInterrupt
        return interrupt

    tracer = sys.gettrace()
    for at in itertools.count():
        lines = itertools.count()
        sys.settrace(interrupt)
        with contextlib.suppress(KeyboardInterrupt), threads.quiet_blas():
            assert blas.num_threads == 1
        sys.settrace(tracer)
        assert blas.num_threads == 4
        if next(lines) <= at:
            break
    assert at > 20


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
@pytest.mark.parametrize("features", [{}, {"NUMBA_CPU_FEATURES": ""}])
def test_a_named_processor_gets_its_own_blocks(features):
    code = "import runpy; print(runpy.run_path('fastmix/kernels/jit/target.py')['GEOMETRY'])"
    assert processes.run("-c", code, NUMBA_CPU_NAME="x86-64-v3", **features) == "avx2\n"


def test_warmup_leaves_nothing_to_compile():
    run("warmup", "workqueue")


@pytest.fixture
def fresh(tmp_path):
    """Options that run a copy of the package, with a cache of its own."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(processes.ROOT / "fastmix", tmp_path / "fastmix", ignore=ignore)
    return {"cwd": tmp_path, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}


def test_a_shared_cache_is_filled_at_once_and_never_goes_stale(fresh, tmp_path):
    for process in [start("density", layer, **fresh) for layer in LAYERS]:
        assert processes.finish(process).split()[0] == RIGHT
    assert run("density", "omp", **fresh) == [RIGHT, "cached"]

    damaged = next((tmp_path / "cache").rglob("*emit_log_prob*.nbc"))
    damaged.write_bytes(damaged.read_bytes()[:100])
    index = next(path for path in (tmp_path / "cache").rglob("*.nbi") if "emit" not in path.name)
    index.write_bytes(b"cno_such_module\nname\n.")
    assert run("density", "workqueue", **fresh) == [RIGHT, "compiled"]
    for source in tmp_path.rglob("*.py"):
        source.touch()
    assert run("density", "workqueue", **fresh) == [RIGHT, "cached"]

    # Numba watches only the file of the cached function, and this is a file that it calls into.
    source = tmp_path / "fastmix/kernels/jit/transcendental.py"
    old = "form.number(math.log(2)), series)"
    assert old in source.read_text()
    new = "form.number(math.log(2)), builder.fsub(series, form.number(0.5)))"
    source.write_text(source.read_text().replace(old, new))
    for layer, how in zip(LAYERS, ["compiled", "cached"]):
        assert run("density", layer, **fresh) == [CHANGED, how]


@every_layer
def test_nowhere_to_write_a_cache(layer, fresh, tmp_path):
    # A file in the place of each folder stops even a superuser.
    wall = tmp_path / "wall"
    for path in wall, *(init.with_name("__pycache__") for init in tmp_path.rglob("__init__.py")):
        path.touch()
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(wall))
    assert run("density", layer, **fresh | folders) == [RIGHT, "compiled"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_disabled_jit_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(RuntimeError, match="Unset NUMBA_DISABLE_JIT"):
        policy.entry(numba.types.none)(lambda: lambda: None)()
