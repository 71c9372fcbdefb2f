"""The named tuples in which arrays reach the compiled code, and their Numba types.

Shapes use n rows, d columns, K components, and p >= d for a width padded to whole register blocks.
"Real" arrays have the working precision of the pass, float64 or float32.
"""

import functools
from typing import Any, Literal, NamedTuple

from numba import types

from .jit.policy import addressed
from .layouts import Array

Precision = Literal["float64", "float32"]


class Input(NamedTuple):
    """The rows of a pass. What is absent is empty."""

    first_bytes: Array  # (n, d), the first byte of each element: one type for any dtype and layout
    weights: Array  # (n,)
    weight_scale: float  # brings the weights near 1, within the range of float32
    labels: Array  # (n,), negative where unknown
    side: Array  # (n, any), the first bytes of other values that go with each row


class Model(NamedTuple):
    """The components of one problem, in the working precision."""

    constants: Array  # (K,), each log density at its own mean, plus the log weight
    cutoffs: Array  # (K,), the log of the responsibility below which a row is skipped
    means: Array  # (K, d), whitened when the covariance is tied
    factors: Array  # whitening: (K * d, d) or (d, d) lower triangles, (K, d) or (K, 1) scales
    origin: Array  # (1, d), a point within the data, for a tied covariance
    centres: Array  # (K, p), about which moments are summed
    table: Array  # float64, whatever else the density's stages need
    query: Array  # float64, whatever the goal's stages need


class Output(NamedTuple):
    """Results for each row. What is not wanted is empty."""

    values: Array  # (n, K), (n, d) or (n, 1), real
    labels: Array  # (n,)


class Sums(NamedTuple):
    """Running float64 sums."""

    tallies: Array  # (1, any), in which each stage has its own run from `Span.tally`
    first: Array  # (K, p)
    second: Array  # (K * p, p) full, (p, p) pooled or (K, p) diagonal; lower triangles alone


class Tile(NamedTuple):
    """One thread's scratch space. The rows of the first five arrays run along the data's rows."""

    x: Array  # (d, pitch), the data, transposed
    z: Array  # (p, pitch), centred columns
    wz: Array  # (p, pitch), weighted or whitened columns
    r: Array  # (K, pitch), log densities, then responsibilities
    per_row: Array  # (PER_ROW, pitch)
    masses: Array  # (2, K or more), each component's summed responsibility in this tile
    lane_first: Array  # like `Sums.first`, with a vector in place of each element
    lane_second: Array  # likewise
    by_row: Array  # the data again, not transposed
    work: Array  # for the density's own use
    indices: Array  # (any,), integers


# The rows of `Tile.per_row` and of `Tile.masses`, and the entries of `Schedule.cursor`.
WEIGHT, SCALE, LOG_PROB, TEMPORARY, PER_ROW = range(5)
MASS, UNSUMMED = range(2)
TAKEN, WORKERS = range(2)
# The columns of `Schedule.chunks`, and of the tables of stages.
PROBLEM, START, STOP, TARGET, SLOT = range(5)
ADDRESS, TALLY = range(2)


class Span(NamedTuple):
    """What one call of a stage covers."""

    start: int  # the tile's first row in the input
    target: int  # and in the output
    size: int
    padded: int  # the size in whole strips; the extra rows repeat the last, with weight 0
    first: int  # components from this one ...
    stop: int  # ... up to this one
    tally: int  # where the stage's own tallies begin


class Moments(NamedTuple):
    """The float64 result of a pass."""

    counts: Array  # (K,)
    means: Array  # (K, d)
    scatter: Array  # about the means, in a `Layout`


class Schedule(NamedTuple):
    """Which chunks one compiled call runs, and with what."""

    stages: Array  # called in order on each tile
    inner: Array  # the stages that another stage calls
    flushes: Array  # the stages that empty the lanes into the sums
    chunks: Array  # a row for each
    cursor: Array  # (2,), how many chunks have been taken, and by how many threads
    n_slots: int  # `Work.sums` has this many slots for chunks, then the total of each problem
    count_tally: int  # where the counts are among the tallies
    sparse_limit: int  # with at most this many rows in a tile, a component is summed row-wise


class Job(NamedTuple):
    """What a stage sees of its problem."""

    input: Input
    model: Model
    output: Output
    schedule: Schedule


class Work(NamedTuple):
    """All that the threads of a pass share. The arrays of the last four have a leading axis."""

    input: Input
    output: Output
    schedule: Schedule
    models: Model  # for each problem
    moments: Moments  # for each problem
    tiles: Tile  # for each thread
    sums: Sums  # for each slot, then each problem


def array(dtype: Any, ndim: int, layout: str = "C", readonly: bool = False) -> types.Array:
    return types.Array(dtype, ndim, layout, readonly=readonly)


def record(cls: type, *fields: types.Type) -> types.BaseTuple:
    return types.BaseTuple.from_types(fields, cls)


def stacked(kind: types.BaseTuple) -> types.BaseTuple:
    """The type of a record whose arrays each have one more axis."""
    return record(kind.instance_class, *(field.copy(ndim=field.ndim + 1) for field in kind))


f8, intp = types.float64, types.intp
SPAN = record(Span, *[intp] * len(Span._fields))
SUMS = record(Sums, *[array(f8, 2)] * 3)


def tile_type(precision: Precision) -> types.BaseTuple:
    reals = [array(getattr(types, precision), 2)] * (len(Tile._fields) - 1)
    return record(Tile, *reals, array(intp, 1))


@functools.cache
def job_type(precision: Precision) -> types.BaseTuple:
    real, anything = getattr(types, precision), array(types.uint8, 2, "A", readonly=True)
    weights, labels = array(f8, 1, readonly=True), array(intp, 1, readonly=True)
    line, table = array(real, 1, readonly=True), array(real, 2, readonly=True)
    return record(
        Job,
        record(Input, anything, weights, f8, labels, anything),
        record(Model, line, line, *[table] * 4, *[array(f8, 2, readonly=True)] * 2),
        record(Output, array(real, 2), array(intp, 1)),
        record(Schedule, *[array(intp, 2)] * 4, array(intp, 1), *[intp] * 3),
    )


@functools.cache
def work_type(precision: Precision) -> types.BaseTuple:
    rows, model, output, schedule = job_type(precision)
    moments = record(Moments, array(f8, 1), array(f8, 2), array(f8, 3))
    many = map(stacked, (model, moments, tile_type(precision), SUMS))
    return record(Work, rows, output, schedule, *many)


#: Decorates a factory of ``run(work, thread, n_threads)``, where ``work`` is an erased reference.
task = addressed(lambda *_: types.none(intp, intp, intp))
