"""How the rows of a pass are cut into chunks, and the chunks into compiled calls.

A problem's chunks depend on nothing but its own size, so neither threads nor other problems can
change the bits of its sums.
"""

import functools
from typing import NamedTuple

import numpy as np

from .layouts import Array

# Work is counted as rows times `Density.row_cost`. A core does some 10**10 of it each second.
_LEAST_CHUNK_WORK, _MOST_CHUNK_WORK = 400_000, 1_000_000_000
# The chunks that each thread may take in one call.
_MOST_EACH = 32


class _Cut(NamedTuple):
    """The chunks of a pass. Where a problem has several, each is summed into a slot of its own."""

    chunks: Array  # the columns of `Schedule.chunks` before SLOT
    needs_slot: Array  # for each chunk
    work: Array  # for each chunk
    n_output_rows: int
    most_threads: int


def _floor_power_of_two(values: Array | float) -> Array:
    return np.intp(1) << (np.frexp(np.maximum(values, 1))[1].astype(np.intp) - 1)


def _count_chunks(sizes: Array, cost: int) -> Array:
    """Powers of two: up to 8 as soon as threads pay, and up to 256 while each has 4,096 rows.

    Emptying a chunk's sums costs about as much as 100 rows, hence the least sizes.
    """
    work = sizes * float(cost)
    wanted = np.maximum(np.minimum(sizes // 512, 8), np.minimum(sizes // 4096, 256))
    wanted = np.minimum(wanted, work // _LEAST_CHUNK_WORK)
    for_interrupts = np.minimum(2 * work // _MOST_CHUNK_WORK, sizes // 512)
    return _floor_power_of_two(np.maximum(wanted, for_interrupts))


def _cut(ranges: Array, cost: int, tile_rows: int) -> _Cut:
    """Cut each problem's range of rows, from ``ranges`` (P, 2), into chunks of whole tiles."""
    sizes = ranges[:, 1] - ranges[:, 0]
    counts, ends = _count_chunks(sizes, cost), sizes.cumsum()
    problem = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(problem)) - (counts.cumsum() - counts)[problem]
    n_tiles, n_chunks, first = (
        (-(-sizes // tile_rows))[problem],
        counts[problem],
        ranges[problem, 0],
    )
    start = n_tiles * place // n_chunks * tile_rows
    stop = np.minimum(n_tiles * (place + 1) // n_chunks * tile_rows, sizes[problem])
    chunks = np.column_stack(
        [problem, first + start, first + stop, (ends - sizes)[problem] + start]
    )
    work = (stop - start) * float(cost)
    most_threads = max(min(len(work), int(work.sum()) // _LEAST_CHUNK_WORK), int(counts.max()))
    return _Cut(chunks, n_chunks > 1, work, int(ends[-1]), most_threads)


def _calls(chunks: _Cut, n_threads: int, n_slots: int) -> list[Array]:
    """`Schedule.chunks` for each call. A call ends when its slots are full, or for Ctrl-C."""
    n_before = chunks.needs_slot.cumsum() - chunks.needs_slot
    slots = np.where(chunks.needs_slot, n_before % max(n_slots, 1), n_slots + chunks.chunks[:, 0])
    table = np.column_stack([chunks.chunks, slots]).astype(np.intp)
    per_thread = 2 * _floor_power_of_two(_MOST_CHUNK_WORK // max(chunks.work.mean(), 1))
    turn = n_before // max(n_slots, 1) + np.arange(len(table)) // (int(per_thread) * n_threads)
    return np.split(table, np.flatnonzero(np.diff(turn)) + 1)


class Plan(NamedTuple):
    calls: list[Array]
    n_threads: int
    n_slots: int
    n_output_rows: int


def _whole_problems(ranges: Array, cost: int, max_threads: int) -> Plan:
    """One call, with one chunk for each problem. It spares small passes most of the planning."""
    table, sizes = np.empty((len(ranges), 5), np.intp), ranges[:, 1] - ranges[:, 0]
    table[:, 0] = table[:, 4] = np.arange(len(ranges))
    table[:, 1:3], table[:, 3] = ranges, sizes.cumsum() - sizes
    n_rows = int(table[-1, 3] + sizes[-1])
    n_threads = min(max_threads, len(ranges), max(n_rows * cost // _LEAST_CHUNK_WORK, 1))
    return Plan([table], n_threads, 0, n_rows)


def plan(ranges: Array, cost: int, tile_rows: int, max_threads: int, max_slots: int) -> Plan:
    """The compiled calls of a pass, with at most ``max_slots`` slots, or one for each thread."""
    work = int((ranges[:, 1] - ranges[:, 0]).max()) * cost
    if work < 2 * _LEAST_CHUNK_WORK and work * len(ranges) < _MOST_CHUNK_WORK:
        return _whole_problems(ranges, cost, max_threads)
    chunks = _cut(ranges, cost, tile_rows)
    n_threads = min(max_threads, chunks.most_threads)
    per_thread = min(max(max_slots // n_threads, 1), _MOST_EACH)
    n_slots = min(int(chunks.needs_slot.sum()), per_thread * n_threads)
    return Plan(_calls(chunks, n_threads, n_slots), n_threads, n_slots, chunks.n_output_rows)


@functools.lru_cache(maxsize=256)
def plan_for_shared_rows(n_problems: int, n_rows: int, *limits: int) -> Plan:
    """`plan`, when every problem reads all of the rows."""
    return plan(np.tile([0, n_rows], (n_problems, 1)), *limits)
