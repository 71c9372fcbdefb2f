"""The named tuples in which arrays reach the compiled code, and their Numba types.

Shapes use n rows, d columns, K components, and p >= d for a width padded to whole blocks. "Real"
arrays have the working precision of the pass, float64 or float32.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .jit.pointers import Ref
from .jit.policy import addressed

Array = np.ndarray[Any, Any]


class Input(NamedTuple):
    """The rows of a pass. What is absent is empty."""

    first_bytes: Array  # (n, d), the first byte of each element: one type for any dtype and layout
    weights: Array  # (n,)
    weight_scale: float  # brings the weights near 1, within the range of float32
    labels: Array  # (n,), negative where unknown
    given: Array  # responsibilities, or further columns, as first bytes of float64


class Model(NamedTuple):
    """The Gaussians of a pass, in its working precision."""

    constants: Array  # (K,), each log density at its own mean, plus the log weight
    cutoffs: Array  # (K,), the log of the responsibility below which a row is skipped
    means: Array  # (K, d), whitened when the covariance is tied
    factors: Array  # whitening: (K * d, d) or (d, d) lower triangles, (K, d) or (K, 1) scales
    origin: Array  # (1, d), a point within the data, for a tied covariance
    centres: Array  # (K, p), about which moments are summed
    table: Array  # float64 values that one particular stage needs
    pairs: Array  # (P, 2), components whose merging is to be priced


class Output(NamedTuple):
    """Results for each row. What is not wanted is empty."""

    values: Array  # (n, K), (n, d) or (n, 1), real
    labels: Array  # (n,)


class Sums(NamedTuple):
    """Running float64 sums. In a `Job` each has a leading axis of chunks, after the total."""

    tallies: Array  # (1, K + 2 or more): N_k, the log-likelihood, sum r log r, then any merges
    first: Array  # (K, p)
    second: Array  # (K * p, p) full, (p, p) pooled or (K, p) diagonal; lower triangles alone


class Tile(NamedTuple):
    """One thread's scratch space. In a `Job` each array has a leading axis of threads.

    The first five are panels: each of their rows runs along the tile's data rows.
    """

    x: Array  # (d, pitch), the data, transposed
    z: Array  # (p, pitch), centred columns
    wz: Array  # (p, pitch), weighted or whitened columns
    r: Array  # (K, pitch), log densities, then responsibilities
    per_row: Array  # (PER_ROW, pitch)
    masses: Array  # (2, K or more)
    lane_first: Array  # like `Sums.first`, with a vector in place of each element
    lane_second: Array  # likewise
    spare: Array  # a table for the row-wise scatter
    holes: Array  # a table for missing values
    indices: Array  # integers, for those two


# The rows of `Tile.per_row` and of `Tile.masses`, and the offsets from K in `Sums.tallies`.
WEIGHT, SCALE, LOG_PROB, TEMPORARY, PER_ROW = range(5)
MASS, UNSUMMED = range(2)
LOG_LIKELIHOOD, R_LOG_R, MERGES = range(3)
#: The most pairs that one pass can price, for each component.
PAIRS_EACH = 3
# The entries of `Schedule.cursor`.
TAKEN, WORKERS = range(2)


class Span(NamedTuple):
    """What one call of a stage covers."""

    start: int  # the tile's first row
    size: int
    padded: int  # the size in whole strips; the extra rows repeat the last, with weight 0
    first: int  # components from this one ...
    stop: int  # ... up to this one


class Moments(NamedTuple):
    """The float64 result of a pass."""

    counts: Array  # (K,)
    means: Array  # (K, d)
    scatter: Array  # about the means: (K, d, d) full, (1, d, d) pooled or (K, 1, d) diagonal


class Schedule(NamedTuple):
    """Which chunks one compiled call runs, and with what."""

    stages: Array  # addresses, called in order on each tile
    inner: Array  # addresses of the stages that another stage calls
    flushes: Array  # addresses of the stages that empty the lanes into the sums
    cursor: Array  # (2,), how many chunks have been taken, and by how many threads
    first_chunk: int
    stop_chunk: int
    n_chunks: int
    sparse_limit: int  # with at most this many rows in a tile, a component is summed row-wise


class Job(NamedTuple):
    """All that the threads of a pass share."""

    input: Input
    model: Model
    output: Output
    schedule: Schedule
    tiles: Tile
    sums: Sums
    moments: Moments


def array(dtype: Any, ndim: int, layout: str = "C", readonly: bool = False) -> types.Array:
    return types.Array(dtype, ndim, layout, readonly=readonly)


def record(cls: type, *fields: types.Type) -> types.BaseTuple:
    return types.BaseTuple.from_types(fields, cls)


f8, intp = types.float64, types.intp
SPAN = record(Span, *[intp] * 5)


def _sums_type(ndim: int) -> types.BaseTuple:
    return record(Sums, *[array(f8, ndim)] * 3)


def _tile_type(precision: str, ndim: int) -> types.BaseTuple:
    return record(Tile, *[array(getattr(types, precision), ndim)] * 10, array(intp, ndim - 1))


@functools.cache
def job_type(precision: str) -> types.BaseTuple:
    real, anything = getattr(types, precision), array(types.uint8, 2, "A", readonly=True)
    weights, labels = array(f8, 1, readonly=True), array(intp, 1, readonly=True)
    line, table = array(real, 1, readonly=True), array(real, 2, readonly=True)
    return record(
        Job,
        record(Input, anything, weights, f8, labels, anything),
        record(Model, line, line, *[table] * 4, array(f8, 2, readonly=True), array(intp, 2)),
        record(Output, array(real, 2), array(intp, 1)),
        record(Schedule, *[array(intp, 1)] * 4, *[intp] * 4),
        _tile_type(precision, 3),
        _sums_type(3),
        record(Moments, array(f8, 1), array(f8, 2), array(f8, 3)),
    )


def _stage_signature(precision: str, *_: Any) -> Any:
    return types.none(
        Ref(job_type(precision)), Ref(_tile_type(precision, 2)), Ref(_sums_type(2)), SPAN
    )


#: Decorates ``factory(precision, ...)``, which returns ``run(job, tile, sums, span)``.
stage = addressed(_stage_signature)
#: Decorates a factory of ``run(work, thread, n_threads)``, where ``work`` is an erased reference.
task = addressed(lambda *_: types.none(intp, intp, intp))
