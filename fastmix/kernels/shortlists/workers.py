"""The workers of a pass by short lists.

A thread copies a group's components into a small model, runs the usual stages on the group's rows,
and adds the small sums to those of its chunk. Chunks are fixed runs of `Lists.order`, so the bits
do not depend on the threads.
"""

import functools
from typing import Any, NamedTuple

from numba import types

from ..driver import TASKS, Tasks
from ..jit.indexing import at, loaded
from ..jit.memory import element_at, lanes, prefetch, store, tile_rows
from ..jit.pointers import call, clear, erased, reference, restored, take_next
from ..jit.policy import entry, helper
from ..jit.target import STRIP
from ..records import (
    SLOT,
    START,
    STOP,
    SUMS,
    TAKEN,
    TEMPORARY,
    WEIGHT,
    WORKERS,
    Array,
    Input,
    Job,
    Model,
    Precision,
    Span,
    Sums,
    Tile,
    Work,
    intp,
    job_type,
    record,
    stacked,
    task,
    work_type,
)
from ..stages.assign import likeliest
from ..sweep import FLUSH_EVERY, run_stages
from .lists import LISTS, Lists

# Rows lie anywhere in memory, so each is asked for this many rows before it is read.
_AHEAD = 12


class ListedWork(NamedTuple):
    """`Work` on all K components, whose tiles have room for a list, and what lists add to it."""

    whole: Work
    lists: Lists
    models: Model  # for each thread, of one list
    sums: Sums  # likewise


@functools.cache
def _listed_type(precision: Precision) -> types.BaseTuple:
    model = record(Model, *(field.copy(readonly=False) for field in job_type(precision)[1]))
    return record(ListedWork, work_type(precision), LISTS, stacked(model), stacked(SUMS))


@helper
def _group_at(bounds: Array, place: int) -> int:
    low, high = 0, len(bounds) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if bounds[middle] <= place else (low, middle)
    return low


@helper
def _copy_rows(source: Array, k: int, target: Array, m: int, height: int) -> None:
    for i in range(height):
        old, new = source[k * height + i], target[m * height + i]
        for j in range(len(old)):
            new[j] = old[j]


@helper
def _copy_components(whole: Model, members: Array, own: Model, pooled: bool) -> None:
    height = 0 if pooled else len(whole.factors) // len(whole.means)
    for m in range(len(members)):
        k = members[m]
        own.constants[m], own.cutoffs[m] = whole.constants[k], whole.cutoffs[k]
        _copy_rows(whole.means, k, own.means, m, 1)
        _copy_rows(whole.centres, k, own.centres, m, 1)
        _copy_rows(whole.factors, k, own.factors, m, height)


@helper
def _move_rows(source: Array, m: int, target: Array, k: int, height: int) -> None:
    """Add rows to others, and empty them."""
    for i in range(height):
        old, new = source[m * height + i], target[k * height + i]
        for j in range(len(old)):
            new[j] += old[j]
        clear(old)


@helper
def _move_component(source: Sums, m: int, target: Sums, k: int, counts: int, pooled: bool) -> None:
    if source.tallies[0, counts + m] != 0:
        target.tallies[0, counts + k] += source.tallies[0, counts + m]
        source.tallies[0, counts + m] = 0.0
        _move_rows(source.first, m, target.first, k, 1)
        if not pooled:
            _move_rows(source.second, m, target.second, k, len(source.second) // len(source.first))


@helper
def _move_shared(source: Sums, target: Sums, counts: int, pooled: bool) -> None:
    """The sums that belong to no component. Such tallies come before the counts."""
    for i in range(counts):
        target.tallies[0, i] += source.tallies[0, i]
        source.tallies[0, i] = 0.0
    if pooled:
        _move_rows(source.second, 0, target.second, 0, len(source.second))


@helper
def _load_rows(rows: Input, order: Array, tile: Tile, span: Span, element: str) -> None:
    x, per_row, X, weights = tile.x, tile.per_row, rows.first_bytes, rows.weights
    for t in range(span.size):
        row, coming = order[span.start + t], order[min(span.start + t + _AHEAD, len(order) - 1)]
        for j in range(0, len(x), 8):
            prefetch(X, coming, j)
        prefetch(X, coming, len(x) - 1)
        for j in range(len(x)):
            x[j, t] = element_at(X, row, j, element)
        per_row[WEIGHT, t] = weights[row] * rows.weight_scale if len(weights) else 1.0
    for t in range(span.size, span.padded):
        per_row[WEIGHT, t] = 0.0
    for j in range(len(x)):
        for t in range(span.size, span.padded):
            x[j, t] = x[j, span.size - 1]


@helper
def _note_leaders(tile: Tile, span: Span, members: Array, leaders: Array) -> None:
    for t in range(0, span.padded, STRIP * lanes(tile.r)):
        store(tile.per_row, TEMPORARY, t, likeliest(tile.r, t)[0])
    for t in range(span.size):
        leaders[span.start + t] = members[int(tile.per_row[TEMPORARY, t])]


@helper
def _with_length(t: Tile, length: int) -> Tile:
    """Stages take the number of components from the height of ``r``."""
    return Tile(
        t.x, t.z, t.wz, t.r[:length], t.per_row, t.masses, t.lane_first, t.lane_second, t.by_row,
        t.work, t.indices,
    )  # fmt: skip


@task
def sweep_groups(precision: Precision, element: str, pooled: bool) -> Any:
    """Take chunks until none is left, and sum each into its own slot."""
    kind, flush_every = _listed_type(precision), FLUSH_EVERY[precision]

    @helper
    def sum_rows(job: Job, tile: Tile, sums: Sums, lists: Lists, k: int, part: Any) -> None:
        size, strip, members = tile_rows(tile.x), STRIP * lanes(tile.x), lists.members[k]
        first, stop = part
        clear(tile.masses)  # so that the leader sets the bar for pruning
        for start in range(first, stop, size):
            n_rows = min(size, stop - start)
            span = Span(start, 0, n_rows, (n_rows + strip - 1) // strip * strip, 0, len(tile.r), 0)
            _load_rows(job.input, lists.order, tile, span, element)
            run_stages(job.schedule.stages, job, tile, sums, span)
            _note_leaders(tile, span, members, lists.leaders)
            if start + n_rows == stop or ((start - first) // size + 1) % flush_every == 0:
                run_stages(job.schedule.flushes, job, tile, sums, span)

    def run(address: int, thread: int, n_threads: int) -> None:
        work = restored(address, kind)
        whole, lists, schedule = work.whole, work.lists, work.whole.schedule
        model, sums = at(work.models, thread), reference(at(work.sums, thread))
        job = reference(Job(loaded(whole.input), model, loaded(whole.output), loaded(schedule)))
        chunks, bounds, counts = schedule.chunks, lists.bounds, schedule.count_tally
        taken = take_next(schedule.cursor, TAKEN)
        if taken < len(chunks):
            take_next(schedule.cursor, WORKERS)
        while taken < len(chunks):
            start, slot = chunks[taken, START], chunks[taken, SLOT]
            total = at(whole.sums, slot)
            while start < chunks[taken, STOP]:
                k = _group_at(bounds, start)
                stop = min(bounds[k + 1], chunks[taken, STOP])
                members = lists.members[k][: lists.lengths[k]]
                _copy_components(at(whole.models, 0), members, model, pooled)
                tile = reference(_with_length(at(whole.tiles, thread), len(members)))
                sum_rows(job, tile, sums, lists, k, (start, stop))
                masses = lists.masses[k if start == bounds[k] else len(lists.members) + slot]
                for m in range(len(members)):
                    masses[m] = sums.tallies[0, counts + m]
                    _move_component(sums, m, total, members[m], counts, pooled)
                _move_shared(sums, total, counts, pooled)
                start = stop
            taken = take_next(schedule.cursor, TAKEN)

    return run


@task
def merge_groups(precision: Precision, pooled: bool) -> Any:
    """Add the slots to the total, in order, passing over the components that a chunk never met."""
    kind = _listed_type(precision)

    def run(address: int, thread: int, n_threads: int) -> None:
        work = restored(address, kind)
        lists, schedule, K = work.lists, work.whole.schedule, len(work.lists.members)
        total, counts = at(work.whole.sums, schedule.n_slots), schedule.count_tally
        for chunk in range(len(schedule.chunks) if schedule.n_slots else 0):
            start, slot = schedule.chunks[chunk, START], schedule.chunks[chunk, SLOT]
            sums = at(work.whole.sums, slot)
            for k in range(K * thread // n_threads, K * (thread + 1) // n_threads):
                _move_component(sums, k, total, k, counts, pooled)
            if thread == 0:
                _move_shared(sums, total, counts, pooled)
                _move_rows(lists.masses, K + slot, lists.masses, _group_at(lists.bounds, start), 1)

    return run


@entry(lambda precision: types.none(intp, intp, intp, TASKS, _listed_type(precision)))
def enter(precision: Precision) -> Any:
    """The tasks are `sweep_groups`, `merge_groups`, and one on the whole `Work`."""

    def run(driver: int, n_threads: int, n_shared: int, tasks: Tasks, work: ListedWork) -> None:
        listed, whole = erased(reference(work)), erased(reference(work.whole))
        call(driver, tasks, (listed, listed, whole, whole), n_threads, n_shared)

    return run
