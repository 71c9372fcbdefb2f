"""The serial workers of a pass: sweep chunks, add them up in order, and centre the result.

Chunks do not depend on the number of threads, nor their sums on the thread that takes them, so
the result has the same bits however the work is shared.
"""

from typing import Any

from .jit.indexing import at, loaded
from .jit.memory import lanes, tile_rows
from .jit.pointers import call, clear, reference, restored, take_next
from .jit.policy import helper
from .jit.target import STRIP
from .records import (
    ADDRESS,
    PROBLEM,
    SLOT,
    START,
    STOP,
    TAKEN,
    TALLY,
    TARGET,
    WORKERS,
    Array,
    Job,
    Model,
    Moments,
    Precision,
    Span,
    Sums,
    Tile,
    task,
    work_type,
)

# Tiles between flushes: float32 lanes must not take so many terms that they lose digits.
FLUSH_EVERY = {"float64": 1 << 30, "float32": 16}


@helper
def run_stages(stages: Array, job: Job, tile: Tile, sums: Sums, span: Span) -> None:
    for i in range(len(stages)):
        own = Span(span.start, span.target, span.size, span.padded, 0, span.stop, stages[i, TALLY])
        call(stages[i, ADDRESS], job, tile, sums, own)


@helper
def _sweep_chunk(job: Job, tile: Tile, sums: Sums, chunk: int, flush_every: int) -> None:
    chunks, size, strip = job.schedule.chunks, tile_rows(tile.x), STRIP * lanes(tile.x)
    first, n_rows = chunks[chunk, START], chunks[chunk, STOP] - chunks[chunk, START]
    for done in range(0, n_rows, size):
        rows, target = min(size, n_rows - done), chunks[chunk, TARGET] + done
        padded = (rows + strip - 1) // strip * strip
        span = Span(first + done, target, rows, padded, 0, len(job.model.constants), 0)
        run_stages(job.schedule.stages, job, tile, sums, span)
        if done + rows == n_rows or (done // size + 1) % flush_every == 0:
            run_stages(job.schedule.flushes, job, tile, sums, span)


@task
def sweep(precision: Precision) -> Any:
    """Take chunks until none is left, and sum each into its own slot."""
    kind, flush_every = work_type(precision), FLUSH_EVERY[precision]

    def run(address: int, thread: int, n_threads: int) -> None:
        work = restored(address, kind)
        tile, chunks = reference(at(work.tiles, thread)), work.schedule.chunks
        taken = take_next(work.schedule.cursor, TAKEN)
        if taken < len(chunks):
            take_next(work.schedule.cursor, WORKERS)
        while taken < len(chunks):
            model = at(work.models, chunks[taken, PROBLEM])
            job = Job(loaded(work.input), model, loaded(work.output), loaded(work.schedule))
            sums = reference(at(work.sums, chunks[taken, SLOT]))
            _sweep_chunk(reference(job), tile, sums, taken, flush_every)
            taken = take_next(work.schedule.cursor, TAKEN)

    return run


@helper
def _move_slot(sums: Array, slot: int, total: int, thread: int, n_threads: int) -> None:
    """Add this thread's share of a slot to a total, and empty it."""
    height = sums.shape[1]
    for i in range(height * thread // n_threads, height * (thread + 1) // n_threads):
        source, target = sums[slot, i], sums[total, i]
        for j in range(len(source)):
            target[j] += source[j]
        clear(source)


@task
def merge(precision: Precision) -> Any:
    """Add each slot to its problem's total. A problem of one chunk was summed there directly."""
    kind = work_type(precision)

    def run(address: int, thread: int, n_threads: int) -> None:
        work = restored(address, kind)
        chunks, n_slots = work.schedule.chunks, work.schedule.n_slots
        for chunk in range(len(chunks)):
            slot, total = chunks[chunk, SLOT], n_slots + chunks[chunk, PROBLEM]
            if slot < n_slots:
                for sums in (work.sums.tallies, work.sums.first, work.sums.second):
                    _move_slot(sums, slot, total, thread, n_threads)

    return run


@helper
def _set_mean(moments: Moments, model: Model, sums: Sums, k: int, count: float) -> None:
    for j in range(moments.means.shape[1]):
        moments.means[k, j] = model.centres[k, j] + (sums.first[k, j] / count if count > 0 else 0.0)


@helper
def _set_own_scatter(scatter: Array, sums: Sums, k: int, count: float, unit: float) -> None:
    first, second = sums.first, sums.second
    for i in range(scatter.shape[2]):
        move = first[k, i] / count if count > 0 else 0.0
        if scatter.shape[1] < scatter.shape[2]:
            scatter[k, 0, i] = max(second[k, i] - move * first[k, i], 0.0) * unit
            continue
        for j in range(i + 1):
            value = second[k * first.shape[1] + i, j] - move * first[k, j]
            scatter[k, i, j] = scatter[k, j, i] = value * unit


@helper
def _set_pooled_scatter(moments: Moments, model: Model, sums: Sums, unit: float) -> None:
    scatter, means = moments.scatter, moments.means
    for i in range(means.shape[1]):
        for j in range(i + 1):
            value = sums.second[i, j]
            for k in range(len(means)):
                value -= sums.first[k, i] * (means[k, j] - model.origin[0, j])
            scatter[0, i, j] = scatter[0, j, i] = value * unit


@task
def centre(precision: Precision, pooled: bool) -> Any:
    """Turn each problem's total sums into counts, means, and scatter about those means."""
    kind = work_type(precision)

    def run(address: int, thread: int, n_threads: int) -> None:
        work = restored(address, kind)
        (n_problems, K), unit = work.moments.counts.shape, 1 / work.input.weight_scale
        n_matrices = 1 if pooled else K
        n_items = n_problems * n_matrices
        for item in range(n_items * thread // n_threads, n_items * (thread + 1) // n_threads):
            problem, m = item // n_matrices, item % n_matrices
            moments, model = at(work.moments, problem), at(work.models, problem)
            sums = at(work.sums, work.schedule.n_slots + problem)
            for k in range(m, K if pooled else m + 1):
                count = sums.tallies[0, work.schedule.count_tally + k]
                moments.counts[k] = count * unit
                _set_mean(moments, model, sums, k, count)
                if not pooled:
                    _set_own_scatter(moments.scatter, sums, k, count, unit)
            if pooled:
                _set_pooled_scatter(moments, model, sums, unit)

    return run
