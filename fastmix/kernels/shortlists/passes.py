"""One E-step by given lists: its memory, and its compiled calls."""

import numpy as np

from .. import chunking, driver, workspace
from ..densities import Density
from ..goals import NO_OUTPUT, Goal, Totals
from ..recipe import Recipe
from ..records import Array, Model, Moments, Schedule, Sums, Work
from ..rows import Rows
from ..sweep import centre
from . import workers
from .lists import Lists

#: Responsibilities below this are left out, but for components of less than the mean weight.
LEAST_RESPONSIBILITY = 1e-4
_MOST_SLOT_BYTES = 1 << 24


def _with_cutoffs(whole: Model, shares: Array | None) -> Model:
    if shares is None:
        return whole
    cutoffs = np.log(LEAST_RESPONSIBILITY * np.clip(len(shares) * shares, 1e-15, 1))
    return whole._replace(cutoffs=cutoffs[None].astype(whole.cutoffs.dtype))


def _room_for_lists(whole: Model, longest: Recipe, n_threads: int) -> Model:
    """Room for each thread's copy of one list's components."""
    names = ["constants", "cutoffs", "means", "centres"]
    K, own = whole.constants.shape[1], {}
    for name in names if longest.layout.is_pooled else [*names, "factors"]:
        _, height, *rest = getattr(whole, name).shape
        shape = n_threads, height // K * longest.n_components, *rest
        own[name] = np.empty(shape, longest.precision)
    return whole._replace(**own)


def _whole_shapes(longest: Recipe, pipeline: workspace.Pipeline, K: int) -> list[tuple[int, int]]:
    """The shapes of `Sums` for all K components."""
    (_, p), (height, width) = pipeline.shapes["first"], pipeline.shapes["second"]
    height = height if longest.layout.is_pooled else height // longest.n_components * K
    return [(1, pipeline.count_tally + K), (K, p), (height, width)]


def _schedule(longest: Recipe, pipeline: workspace.Pipeline, chunks: Array, slots: int) -> Schedule:
    """The workers load the rows themselves, so the first stage is left out.

    Emptying lanes after each group would cost more than they save, so moments are row-wise
    wherever they can be.
    """
    stages, inner, flushes = pipeline.addresses
    limit = longest.tile_rows if pipeline.sparse_limit else 0
    addresses = stages[1:], inner, flushes[:0] if limit else flushes
    return Schedule(*addresses, chunks, np.zeros(2, np.intp), slots, pipeline.count_tally, limit)


def sum_by_lists(
    recipe: Recipe, rows: Rows, density: Density, goal: Goal, lists: Lists, max_threads: int
) -> tuple[Totals, Lists]:
    """The sums of the pass, and the lists with the leaders and masses that it found."""
    (K, d), precision, layout = density.means.shape, recipe.precision, recipe.layout
    longest = recipe._replace(n_components=lists.members.shape[1])
    pipeline = workspace.pipeline(longest)
    shapes = _whole_shapes(longest, pipeline, K)
    max_slots = _MOST_SLOT_BYTES // (8 * sum(height * width for height, width in shapes))
    typical = recipe._replace(n_components=int(lists.lengths.mean()))
    calls, n_threads, n_slots, _ = chunking.plan_for_shared_rows(
        1, len(rows.X), typical.cost, recipe.tile_rows, max_threads, max_slots
    )
    sums = Sums._make(np.zeros((n_slots + 1, *shape)) for shape in shapes)
    lists = lists._replace(masses=np.zeros((K + n_slots, longest.n_components), np.float32))
    whole = density.for_kernels(recipe, pipeline.padded_width, goal.centres, None)
    whole, output = _with_cutoffs(whole, density.shares), NO_OUTPUT[precision]
    found = Moments(np.empty(K), np.empty((K, d)), np.empty(layout.scatter.shape(K, d)))
    moments = Moments._make(part[None] for part in found)
    space = workspace.borrow(key := (longest, n_threads, n_threads))
    own = lists, _room_for_lists(whole, longest, n_threads), space.sums
    sweep = workers.sweep_groups(precision, rows.element, layout.is_pooled)
    merge, enter = workers.merge_groups(precision, layout.is_pooled), workers.enter(precision)
    for chunks in calls:
        schedule = _schedule(longest, pipeline, chunks, n_slots)
        work = Work(rows.input, output, schedule, whole, moments, space.tiles, sums)
        tasks = sweep, merge, centre(precision, layout.is_pooled) if chunks is calls[-1] else 0, 0
        driver.run_tasks(
            enter, n_threads, 4, schedule.cursor, tasks, workers.ListedWork(work, *own)
        )
    workspace.give_back(key, space)
    totals = sums.tallies[-1, 0] / rows.input.weight_scale
    tallies = {name: totals[place] for name, place in pipeline.tallies.items()}
    tallies |= density.further_tallies(sums.second[-1], rows.input.weight_scale)
    tallies["counts"] = found.counts
    return Totals(tallies, output, found, layout.scatter, None, precision), lists
