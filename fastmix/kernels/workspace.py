"""The stages of a pass, and the memory that they declare."""

import functools
import math
from typing import NamedTuple

import numpy as np

from . import sweep
from .jit.target import LINE_BYTES
from .layouts import Array
from .recipe import Recipe, Stage
from .records import PER_ROW, Sums, Tile
from .stages import assign, load

_MOST_SLOT_BYTES = 1 << 24
# Idle workspaces are kept up to the first size together, or the second for one alone.
_MOST_IDLE_BYTES, _MOST_KEPT_BYTES = 1 << 23, 1 << 25
_MOST_IDLE = 64
# Spare tallies keep two threads off one cache line.
_TALLY_PADDING = 16


def _stages(recipe: Recipe) -> list[Stage]:
    """Load the rows, find densities, assign responsibilities, and finish as the goal says."""
    precision = recipe.precision
    stages = [load.load_rows(precision, recipe.element)]
    if recipe.has_outputs:
        stages.append(load.load_outputs(precision))
    if recipe.assignment == "given":
        return [*stages, load.load_responsibilities(precision), *recipe.goal.stages(recipe)]
    stages += recipe.density.density_stages(recipe)
    if recipe.goal.normalizes:
        stages += assign.assignment_stages(recipe)
    return stages + recipe.goal.stages(recipe)


class Pipeline(NamedTuple):
    """A recipe's compiled stages, and all that follows from their declarations."""

    addresses: tuple[Array, ...]  # the first fields of `Schedule`
    shapes: dict[str, tuple[int, ...]]  # of the fields of `Tile` and `Sums`
    tallies: dict[str, int | slice]  # where each named result is
    count_tally: int
    sparse_limit: int
    padded_width: int
    #: `chunking.plan`'s ``cost`` and ``tile_rows``.
    sizes: tuple[int, int]
    max_slots: int
    #: The tasks that sweep the chunks and add their sums.
    tasks: tuple[int, int]


def _shapes(recipe: Recipe, stages: list[Stage], n_tallies: int) -> dict[str, tuple[int, ...]]:
    """The largest shape that any stage declares for each array."""
    K = recipe.n_components
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(Tile._fields + Sums._fields, (0, 0))
    shapes |= {
        "x": recipe.panel(recipe.n_features),
        "r": recipe.panel(K),
        "per_row": recipe.panel(PER_ROW),
        "masses": (2, K + recipe.line),
        "indices": (0,),
        "tallies": (1, n_tallies + _TALLY_PADDING),
    }
    for stage in stages:
        for name, shape in stage.scratch(recipe).items():
            shapes[name] = tuple(map(max, shapes[name], shape))
    return shapes


@functools.lru_cache(maxsize=512)
def pipeline(recipe: Recipe) -> Pipeline:
    """Compiles the stages, or loads them from the cache, as they are first needed."""
    stages, n_tallies = _stages(recipe), 0
    tables: dict[str, list[tuple[int, int]]] = {"tile": [], "inner": [], "flush": []}
    places: dict[str, int | slice] = {}
    for stage in stages:
        tables[stage.role].append((stage.address, n_tallies))
        for name, shape in stage.tallies(recipe).items():
            first, n_tallies = n_tallies, n_tallies + math.prod(shape)
            places[name] = slice(first, n_tallies) if shape else first
    shapes = _shapes(recipe, stages, n_tallies)
    counts = places.get("mean_counts", places.get("counts"))  # by which moments are centred
    return Pipeline(
        tuple(np.array(table, np.intp).reshape(-1, 2) for table in tables.values()),
        shapes,
        places,
        counts.start if isinstance(counts, slice) else 0,
        recipe.sparse_limit,
        recipe.padded_width,
        (recipe.cost, recipe.tile_rows),
        _MOST_SLOT_BYTES // (8 * sum(math.prod(shapes[name]) for name in Sums._fields)),
        (sweep.sweep(recipe.precision), sweep.merge(recipe.precision)),
    )


def _aligned(shape: tuple[int, ...], dtype: str) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % LINE_BYTES
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Workspace(NamedTuple):
    """The memory of a pass, which leaves its lanes and slots at 0 for the next."""

    tiles: Tile
    sums: Sums
    n_bytes: int


def _build(recipe: Recipe, n_threads: int, n_sums: int) -> Workspace:
    shapes, dtypes = pipeline(recipe).shapes, {"indices": "intp"}
    tiles = Tile._make(
        _aligned((n_threads, *shapes[name]), dtypes.get(name, recipe.precision))
        for name in Tile._fields
    )
    sums = Sums._make(_aligned((n_sums, *shapes[name]), "float64") for name in Sums._fields)
    return Workspace(tiles, sums, sum(part.nbytes for part in (*tiles, *sums)))


#: The recipe, the threads, and the length of `Work.sums`.
Key = tuple[Recipe, int, int]
_idle: dict[Key, Workspace] = {}


def borrow(key: Key) -> Workspace:
    """A workspace for the caller alone, reused if possible: fresh memory is slow to touch."""
    if (workspace := _idle.pop(key, None)) is None:
        workspace, others = _build(*key), list(_idle.values())
        n_bytes = sum(each.n_bytes for each in (*others, workspace))
        if len(others) >= _MOST_IDLE or n_bytes > _MOST_IDLE_BYTES:
            _idle.clear()
    return workspace


def give_back(key: Key, workspace: Workspace) -> None:
    if workspace.n_bytes <= _MOST_KEPT_BYTES:
        _idle[key] = workspace
