"""Rows on disk, in chunks, in Dask and in streams, at d = 8 and K = 16."""

import tempfile
from pathlib import Path

import numpy as np

import fastmix

from .common import (
    REAL,
    allocated,
    as_source,
    by_profile,
    dataset,
    local_cluster,
    measured,
    needs,
    overlapping,
    per_iteration,
    plain_em,
    require,
    start_for,
    timed,
    unit,
)

D, K = 8, 16
_BLOCK = 200_000
_DASK_ROWS = by_profile(tiny=2000, quick=4_000_000, full=20_000_000)


def _rows(n):
    block = overlapping(min(n, _BLOCK), D, K)
    return np.tile(block, (n // len(block), 1))


def _iteration(X, steps=3, **options):
    """Seconds per plain EM iteration. The floor is given, so that no sample is drawn for it."""
    start = start_for(_rows(by_profile(2000, _BLOCK)), K)
    fit = plain_em(fastmix.GaussianMixture, X, start, eigenvalue_floor=1e-6, **options)
    return per_iteration(fit, steps=by_profile(1, steps), repeats=by_profile(1, 2, 4))


class Sources:
    """Iterations on cached files and on chunks, beside those on one array."""

    params = [
        by_profile(
            ["memmap", "chunks of 1000"],
            ["memmap", "hdf5", "chunks of 500000", "chunks of 65536", "chunks of 1000"],
        )
    ]
    param_names = ["source"]

    @unit("time ratio")
    def track_time_over_in_memory(self, kind):
        X = _rows(by_profile(2000, 2_000_000, 10_000_000))
        with as_source(kind, X) as source:
            return _iteration(source) / _iteration(X)


def default_fit_from_disk(n, folder=None):
    """Write ``n`` float32 rows, fit them as a memory map, and report the allocated MB and more."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path, rng = Path(scratch, "rows.npy"), np.random.default_rng(0)
        truth = fastmix.GaussianMixture(K, random_state=0).fit(dataset("separated8", 5000, K))
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (n, D))
        for start in range(0, n, 5 * _BLOCK):
            part = rows[start : start + 5 * _BLOCK]
            part[:] = truth.mixture_.sample(len(part), rng)[0]
        rows.flush()
        rows, model = np.load(path, mmap_mode="r"), fastmix.GaussianMixture(K, random_state=0)
        timed(lambda: model.fit(rows[: 3 * _BLOCK]))  # compiles
        megabytes = allocated(lambda: model.fit(rows))
        return {
            "MB on disk": rows.nbytes / 1e6,
            "MB allocated": megabytes,
            "seconds": timed(lambda: model.fit(rows))[0],
            "iterations": model.n_iter_,
            "nats per row above the true model": model.score(rows) - truth.score(rows),
        }


class FromDisk:
    @unit("MB")
    def track_allocated_by_a_default_fit(self):
        return default_fit_from_disk(by_profile(2000, 5_000_000, 20_000_000))["MB allocated"]


@measured
def _threads():
    """An iteration over so few rows that they cost nothing is what threads cannot share."""
    work = _iteration(_rows(by_profile(2000, 2_000_000)), n_jobs=1)
    return _iteration(_rows(8 * K), steps=200, n_jobs=1) / work


class Threads:
    """The serial share of an iteration over 2,000,000 rows in memory."""

    @unit("serial share")
    def track_serial_share(self):
        return _threads()


def _loopback_bytes():
    import psutil

    counters = psutil.net_io_counters(pernic=True)
    return sum(c.bytes_sent for name, c in counters.items() if name.lower().startswith("lo"))


def _bytes_per_pass(X, start, steps):
    """All that the processes of this machine send each other, heartbeats included."""
    fit, sent = plain_em(fastmix.GaussianMixture, X, start), []
    for n_steps in (1, 1 + steps):
        before = _loopback_bytes()
        timed(lambda n_steps=n_steps: fit(n_steps))
        sent.append(_loopback_bytes() - before)
    return (sent[1] - sent[0]) / steps


@measured
def _cluster():
    import dask.array as da
    from distributed import wait

    def spread(n_chunks, height):  # each made by a worker, from a small block
        block = da.from_array(_rows(min(height, _BLOCK // 4)), -1)
        tiled = block.map_blocks(np.resize, (height, D), chunks=((height,), (D,)), dtype=float)
        X = da.concatenate([tiled + 1e-9 * i for i in range(n_chunks)]).persist()
        wait(X)
        client.rebalance()
        return X

    X = _rows(_DASK_ROWS)
    found = {"threads": _iteration(X, steps=2, n_jobs=2), "start": start_for(X[:_BLOCK], K)}
    found["per row"] = _iteration(X[:1_000_000], n_jobs=1) / len(X[:1_000_000])
    with local_cluster(processes=by_profile(False, True)) as client:
        X = spread(by_profile(2, 4, 8), _DASK_ROWS // by_profile(2, 4, 8))
        found["workers"] = _iteration(X, steps=2)
        found["bytes"] = _bytes_per_pass(X, found.pop("start"), by_profile(1, 3))
        found["overhead"] = _iteration(spread(by_profile(2, 100), 8 * K), steps=2)
    return found


class Dask:
    """Two workers of one thread, on 4 chunks of 1,000,000 rows, or in full on 8 of 2,500,000.

    A pass over 100 chunks of almost no rows counts as wholly serial, which errs on the slow side.
    The serial share is that time over what one core takes for 100 chunks of 10,000,000 rows.
    """

    timeout = 600

    def setup(self):
        require("distributed")

    @unit("time ratio")
    def track_time_over_in_memory(self):
        return _cluster()["workers"] / _cluster()["threads"]

    @unit("bytes")
    def track_sent_per_pass(self):
        return _cluster()["bytes"]

    @unit("seconds")
    def track_overhead_of_100_chunks(self):
        return _cluster()["overhead"]

    @unit("serial share")
    def track_serial_share(self):
        return _cluster()["overhead"] / (_cluster()["overhead"] + 1e9 * _cluster()["per row"])


def _streamed(X, height):
    model = fastmix.GaussianMixture(8, random_state=0)
    for first in range(0, len(X), height):
        model.partial_fit(X[first : first + height])
    return model


def _stream_rows(name, n):
    """Photographs have fewer rows than this, so they are jittered afresh until there are enough."""
    return np.concatenate([dataset(name, n // 4, 8, seed) for seed in range(4)])


@measured
def _stream(name, order, height):
    n = by_profile(600, 1_000_000)
    X = _stream_rows(name, n) if name in REAL else dataset(name, n, 8)
    X = X[X[:, 0].argsort() if order == "sorted" else np.random.default_rng(0).permutation(n)]
    batch = fastmix.GaussianMixture(8, random_state=0).fit(X)
    seconds, online = timed(lambda: _streamed(X, height))
    return {"gap": batch.score(X) - online.score(X), "seconds": seconds}


class Stream:
    """One pass of partial_fit over 1,000,000 rows with K = 8, beside the default fit."""

    params = [
        by_profile(["overlapping8"], ["overlapping8", "pixels", "patches2"]),
        ["shuffled", "sorted"],
        by_profile([300], [10_000], [1000, 10_000, 100_000]),
    ]
    param_names = ["data", "order", "batch"]

    def setup(self, *_):
        needs("GaussianMixture.partial_fit")

    @unit("nats lost per row")
    def track_behind_batch_fit(self, *case):
        return _stream(*case)["gap"]

    @unit("seconds")
    def track_one_pass(self, *case):
        return _stream(*case)["seconds"]


class StreamCalls:
    """What a stream costs once it has seen this many rows, at d = 8 and K = 8."""

    params = [by_profile([600], [100_000, 1_000_000])]
    param_names = ["rows"]

    def setup(self, n):
        needs("GaussianMixture.partial_fit")
        self.X = overlapping(n, 8, 8)

    @unit("MB")
    def track_memory(self, n):
        _streamed(self.X[:600], 300)
        return allocated(lambda: _streamed(self.X, 10_000))

    @unit("seconds")
    def track_call_on_one_row(self, n):
        model = _streamed(self.X, 10_000)
        return timed(lambda: [model.partial_fit(row[None]) for row in self.X[:100]])[0] / 100
