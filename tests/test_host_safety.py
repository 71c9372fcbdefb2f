"""The library never harms the program around it, on either of Numba's threading layers."""

import os
import shutil

import numba
import pytest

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
    run("threads fork workers" if hasattr(os, "fork") else "threads workers", layer)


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
    assert run("density", "workqueue", **fresh) == [RIGHT, "compiled"]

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
