"""The serial workers of a pass: sweep chunks, add them up in order, and centre the result.

Chunks do not depend on the number of threads, nor their sums on the thread that takes them, so
the result has the same bits however the work is shared.
"""

from typing import Any

from .jit.memory import lanes, tile_rows
from .jit.pointers import call, clear, reference, restored, take_next
from .jit.policy import helper
from .jit.target import STRIP
from .records import TAKEN, WORKERS, Array, Job, Span, Sums, Tile, job_type, task

# Tiles between flushes: float32 lanes must not take so many terms that they lose digits.
_FLUSH_EVERY = {"float64": 1 << 30, "float32": 16}


@helper
def _run_stages(stages: Array, job: Job, tile: Tile, sums: Sums, span: Span) -> None:
    for i in range(len(stages)):
        call(stages[i], job, tile, sums, span)


@helper
def _sweep_chunk(job: Job, tile: Tile, sums: Sums, chunk: int, flush_every: int) -> None:
    n, size, strip = len(job.input.first_bytes), tile_rows(tile.x), STRIP * lanes(tile.x)
    n_tiles, schedule = (n + size - 1) // size, job.schedule
    begin, end = n_tiles * chunk // schedule.n_chunks, n_tiles * (chunk + 1) // schedule.n_chunks
    for index in range(begin, end):
        rows = min(size, n - index * size)
        span = Span(index * size, rows, (rows + strip - 1) // strip * strip, 0, len(tile.r))
        _run_stages(schedule.stages, job, tile, sums, span)
        if index + 1 == end or (index + 1 - begin) % flush_every == 0:
            _run_stages(schedule.flushes, job, tile, sums, span)


@task
def sweep(precision: str) -> Any:
    """Take chunks until none is left, and sum each into a slot of its own."""
    kind, flush_every = job_type(precision), _FLUSH_EVERY[precision]

    def run(work: int, thread: int, n_threads: int) -> None:
        job = restored(work, kind)
        a, b, schedule, i = job.tiles, job.sums, job.schedule, thread
        tile = reference(
            Tile(
                *(a.x[i], a.z[i], a.wz[i], a.r[i], a.per_row[i], a.masses[i]),
                *(a.lane_first[i], a.lane_second[i], a.spare[i], a.holes[i], a.indices[i]),
            )
        )
        n_chunks = schedule.stop_chunk - schedule.first_chunk
        taken = take_next(schedule.cursor, TAKEN)
        if taken < n_chunks:
            take_next(schedule.cursor, WORKERS)
        while taken < n_chunks:
            sums = reference(Sums(b.tallies[1 + taken], b.first[1 + taken], b.second[1 + taken]))
            _sweep_chunk(job, tile, sums, schedule.first_chunk + taken, flush_every)
            taken = take_next(schedule.cursor, TAKEN)

    return run


@helper
def _add_slots(slots: Array, n_slots: int, thread: int, n_threads: int) -> None:
    """Add this thread's share of slots 1 to ``n_slots`` into slot 0, and empty them."""
    height = slots.shape[1]
    for slot in range(1, n_slots + 1):
        for i in range(height * thread // n_threads, height * (thread + 1) // n_threads):
            source, target = slots[slot, i], slots[0, i]
            for j in range(len(source)):
                target[j] += source[j]
            clear(source)


@task
def merge(precision: str) -> Any:
    kind = job_type(precision)

    def run(work: int, thread: int, n_threads: int) -> None:
        job = restored(work, kind)
        n_slots = job.schedule.stop_chunk - job.schedule.first_chunk
        for slots in (job.sums.tallies, job.sums.first, job.sums.second):
            _add_slots(slots, n_slots, thread, n_threads)

    return run


@helper
def _set_mean(job: Job, k: int) -> None:
    count, first, means = job.sums.tallies[0, 0, k], job.sums.first, job.moments.means
    job.moments.counts[k] = count / job.input.weight_scale
    for j in range(means.shape[1]):
        means[k, j] = job.model.centres[k, j] + (first[0, k, j] / count if count > 0 else 0.0)


@helper
def _set_own_scatter(job: Job, k: int, diagonal: bool) -> None:
    first, second, scatter = job.sums.first, job.sums.second, job.moments.scatter
    count, unit = job.sums.tallies[0, 0, k], 1 / job.input.weight_scale
    for i in range(scatter.shape[2]):
        move = first[0, k, i] / count if count > 0 else 0.0
        if diagonal:
            scatter[k, 0, i] = max(second[0, k, i] - move * first[0, k, i], 0.0) * unit
            continue
        for j in range(i + 1):
            value = second[0, k * first.shape[2] + i, j] - move * first[0, k, j]
            scatter[k, i, j] = scatter[k, j, i] = value * unit


@helper
def _set_pooled_scatter(job: Job) -> None:
    first, scatter, means = job.sums.first, job.moments.scatter, job.moments.means
    origin = job.model.origin
    for i in range(means.shape[1]):
        for j in range(i + 1):
            value = job.sums.second[0, i, j]
            for k in range(len(means)):
                value -= first[0, k, i] * (means[k, j] - origin[0, j])
            scatter[0, i, j] = scatter[0, j, i] = value / job.input.weight_scale


@task
def centre(precision: str, pooled: bool) -> Any:
    """Turn the total sums into counts, means, and scatter about those means."""
    kind = job_type(precision)

    def run(work: int, thread: int, n_threads: int) -> None:
        job = restored(work, kind)
        n_components, scatter = len(job.moments.counts), job.moments.scatter
        if not pooled:
            for k in range(thread, n_components, n_threads):
                _set_mean(job, k)
                _set_own_scatter(job, k, scatter.shape[1] < scatter.shape[2])
        elif thread == 0:
            for k in range(n_components):
                _set_mean(job, k)
            _set_pooled_scatter(job)

    return run
