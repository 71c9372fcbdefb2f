"""The same rows in each of the places that they can come from."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from .skipping import require


@contextlib.contextmanager
def local_cluster(processes):
    """A client of two Dask workers with one thread each, on the loopback interface."""
    require("distributed")
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # a free port for its HTTP
    options |= {"n_workers": 2, "threads_per_worker": 1, "processes": processes}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def _on_disk(kind, X, stack):
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rows.npy")
    if kind == "memmap":
        np.save(path, X)
        return np.load(path, mmap_mode="r")
    if kind == "hdf5":
        require("h5py")
        import h5py

        return stack.enter_context(h5py.File(path, "w")).create_dataset("X", data=X)
    require("zarr")
    import zarr

    zarr.save_array(path, X)
    return zarr.open(path, mode="r")


def _in_dask(kind, X, stack):
    require("dask", "pandas")
    import dask.array
    import dask.dataframe

    if kind == "dask frame":
        return dask.dataframe.from_array(X, len(X) // 4).persist()
    if kind == "dask array":
        return dask.array.from_array(X, (len(X) // 4, -1))
    chunks = np.array_split(X, 4)
    futures = stack.enter_context(local_cluster(processes=False)).scatter(chunks)
    parts = [dask.array.from_delayed(f, chunk.shape, X.dtype) for f, chunk in zip(futures, chunks)]
    return dask.array.concatenate(parts)


@contextlib.contextmanager
def as_source(kind, X):
    """``X`` in a file, in Dask, as a "list" of four chunks, or as "chunks of <height>"."""
    with contextlib.ExitStack() as stack:
        if kind in ("memmap", "hdf5", "zarr"):
            yield _on_disk(kind, X, stack)
        elif kind in ("dask array", "dask frame", "dask cluster"):
            yield _in_dask(kind, X, stack)
        elif kind == "list":
            yield np.array_split(X, 4)
        else:
            height = int(kind.removeprefix("chunks of "))
            yield lambda: (X[start : start + height] for start in range(0, len(X), height))
