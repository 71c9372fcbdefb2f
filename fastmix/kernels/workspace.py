"""How a pass is cut into chunks, and the memory in which it runs."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .jit.target import LINE_BYTES, PITCH_BYTES, TILE_BYTES
from .pipeline import Recipe, pipeline
from .records import PAIRS_EACH, PER_ROW, Array, Sums, Tile
from .stages import missing

# Work is counted as rows times `Recipe.cost`. A core does some 10**10 of it each second.
_LEAST_CHUNK_WORK, _MOST_CHUNK_WORK = 400_000, 1_000_000_000
# Each chunk of a call needs a slot for its sums.
_MOST_EACH, _MOST_SLOT_BYTES = 32, 1 << 24
# Idle workspaces are kept up to the first size together, or the second for one alone.
_MOST_IDLE_BYTES, _MOST_KEPT_BYTES = 1 << 23, 1 << 25


def _count_chunks(n_rows: int, cost: int) -> int:
    """A power of two: up to 8 as soon as threads pay, and up to 256 while each has 4,096 rows.

    Emptying a chunk's sums costs about as much as 100 rows, hence the least sizes.
    """
    work = n_rows * cost
    wanted = max(min(n_rows // 512, 8), min(n_rows // 4096, 256))
    wanted = min(wanted, work // _LEAST_CHUNK_WORK)
    wanted = max(wanted, min(2 * work // _MOST_CHUNK_WORK, n_rows // 512), 1)
    return 1 << (wanted.bit_length() - 1)


@functools.lru_cache(maxsize=256)
def cut(recipe: Recipe, n_rows: int) -> tuple[int, int]:
    """The number of chunks, and how many a thread may take in one call before Ctrl-C is heard."""
    n_chunks = _count_chunks(n_rows, recipe.cost)
    chunk_work = max(n_rows * recipe.cost // n_chunks, 1)
    return n_chunks, min(1 << max(_MOST_CHUNK_WORK // chunk_work, 1).bit_length(), _MOST_EACH)


def _aligned(shape: tuple[int, ...], dtype: str) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % LINE_BYTES
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _sums_shapes(recipe: Recipe) -> list[tuple[int, int]]:
    n_components, p = recipe.n_components, recipe.padded_width
    n_pairs = PAIRS_EACH * n_components if recipe.goal == "merges" else 0
    tallies = 1, n_components + n_pairs + 16  # the padding keeps two threads off one cache line
    if recipe.goal != "moments":
        return [tallies, (0, p), (0, p)]
    height = {"full": n_components * p, "tied": p}.get(recipe.form, n_components)
    return [tallies, (n_components, p), (height, p)]


def _tiles(recipe: Recipe, n_threads: int) -> Tile:
    d, n_components, p = recipe.n_features, recipe.n_components, recipe.padded_width
    lanes, rows = recipe.lanes, recipe.tile_rows
    line = LINE_BYTES * rows // TILE_BYTES
    pitch = PITCH_BYTES * rows // TILE_BYTES
    n_holes, n_indices = 0, rows
    if recipe.solves:
        n_holes, n_indices = missing.scratch_sizes(d, -(-n_components // lanes))
    shapes = [
        *[(height, pitch) for height in (d, p, p, n_components, PER_ROW)],
        (2, n_components + line),
        *[(height * recipe.uses_lanes, p * lanes) for height, _ in _sums_shapes(recipe)[1:]],
        (2 * rows * bool(recipe.sparse_limit), (-(-p // line) | 1) * line),  # odd, for the cache
        (n_holes, lanes),
    ]
    reals = [_aligned((n_threads, *shape), recipe.precision) for shape in shapes]
    return Tile._make([*reals, np.zeros((n_threads, n_indices + line), np.intp)])


class Workspace(NamedTuple):
    """The stages and memory of a pass. A pass leaves it ready for the next."""

    addresses: tuple[Array, ...]
    tiles: Tile
    sums: Sums
    totals: Sums  # the first slot of `sums`
    n_slots: int  # chunks in one compiled call
    sparse_limit: int
    padded_width: int
    n_bytes: int


def _build(recipe: Recipe, n_threads: int, n_slots: int) -> Workspace:
    shapes = _sums_shapes(recipe)
    slot_bytes = 8 * sum(map(math.prod, shapes))
    n_slots = max(n_threads, min(n_slots, _MOST_SLOT_BYTES // slot_bytes // n_threads * n_threads))
    tiles = _tiles(recipe, n_threads)
    sums = Sums._make(_aligned((1 + n_slots, *shape), "float64") for shape in shapes)
    totals = Sums._make(part[0] for part in sums)
    addresses = tuple(np.array(group, np.intp) for group in pipeline(recipe))
    n_bytes = sum(part.nbytes for part in (*tiles, *sums))
    return Workspace(
        addresses, tiles, sums, totals, n_slots, recipe.sparse_limit, recipe.padded_width, n_bytes
    )


#: The recipe, the threads, and the chunks in one call.
Key = tuple[Recipe, int, int]
_idle: dict[Key, Workspace] = {}


def borrow(key: Key) -> Workspace:
    """A workspace for the caller alone, reused if possible: fresh memory is slow to touch."""
    if (workspace := _idle.pop(key, None)) is None:
        workspace, others = _build(*key), list(_idle.values())
        if len(others) > 63 or sum(w.n_bytes for w in (*others, workspace)) > _MOST_IDLE_BYTES:
            _idle.clear()
    return workspace


def give_back(key: Key, workspace: Workspace) -> None:
    if workspace.n_bytes <= _MOST_KEPT_BYTES:
        _idle[key] = workspace
