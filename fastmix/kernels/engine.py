"""The one way to run a pass or an update, with the threads and the precision that it may use."""

import functools
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from . import chunking, driver, sweep, workspace
from .covariance import Covariances, Safeguards, Update, new_update, update_covariances
from .densities import Density
from .goals import Goal, Totals
from .layouts import Array
from .masks import all_set
from .recipe import Recipe
from .records import Moments, Precision, Schedule, Work
from .rows import Rows
from .shortlists import ShortLists
from .threads import quiet_blas, thread_count

T = TypeVar("T")

_NO_MOMENTS = Moments(np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0, 0, 0)))
# Below this many products, float32 arithmetic would not repay its compilation.
_WORTH_FLOAT32 = 1 << 18
# Below this many multiply-adds, a step is not worth waking threads for.
_WORTH_THREADS = 1 << 18
# Adding an element of a chunk's sums, which is not in cache, costs this many multiply-adds.
_MERGE_COST = 4
# Factoring a matrix has a fixed cost of this many multiply-adds.
_FACTOR_COST = 2000


@functools.cache
def _no_update() -> Update:
    return new_update(np.empty(0), np.empty((0, 1, 1)), Safeguards.none(1), 1)[0]


def _check_shapes(rows: Rows, density: Density) -> None:
    (K, d), outputs = density.means.shape[-2:], rows.side.get("outputs")
    width = rows.X.shape[1] + (0 if outputs is None else outputs.shape[1])
    if width != d:
        raise ValueError(f"{rows.name} has {width} features, but the model has {d}.")
    if rows.top_label >= K:
        raise ValueError(f"labels must be below {K}, but one is {rows.top_label}.")
    assert rows.ranges is None or density.means.shape[:-2] in ((), rows.ranges.shape[:1])


def _new_moments(recipe: Recipe, n_problems: int) -> Moments:
    K, d = recipe.n_components, recipe.n_features
    scatter = np.empty((n_problems, *recipe.layout.scatter.shape(K, d)))
    return Moments(np.empty((n_problems, K)), np.empty((n_problems, K, d)), scatter)


class Engine(NamedTuple):
    """How passes run. Only short lists change a result by more than its precision's rounding."""

    #: The threads. None is all that the process may use, -2 all but one, and so on.
    n_jobs: int | None = None
    #: When products within a tile are float32, provided that the model is well enough conditioned.
    float32: Literal["never", "for_float32_rows", "always"] = "for_float32_rows"
    #: With these, the E-steps that they serve score each row against a few components alone.
    lists: ShortLists | None = None

    @property
    def exact(self) -> "Engine":
        return Engine(self.n_jobs, "never")

    def _precision(self, rows: Rows, density: Density) -> Precision:
        is_allowed = self.float32 == "always" or (
            self.float32 == "for_float32_rows" and rows.element == "float32"
        )
        # With ranges, the choice would make each problem's result depend on the others.
        if not is_allowed or rows.ranges is not None:
            return "float64"
        is_worth_it = rows.X.size * density.constants.size >= _WORTH_FLOAT32
        return "float32" if is_worth_it and density.is_safe_in_float32() else "float64"

    def run(self, rows: Rows, density: Density, goal: Goal[T]) -> T:
        """Read each row once. Raises FloatingPointError if the sums are not finite.

        If the density or ``rows.ranges`` has an axis of problems, then so do the sums.
        """
        density = density.for_rows(rows)
        _check_shapes(rows, density)
        recipe = Recipe(
            type(goal),
            goal.assignment,
            type(density),
            density.layout,
            self._precision(rows, density),
            rows.element,
            density.means.shape[-1],
            density.means.shape[-2],
            0 if goal.query is None else goal.query.shape[-2],
            rows.labels is not None,
            "outputs" in rows.side,
            rows.side_element,
            rows.has_missing,
        )
        try:
            return goal.result(self._sweep(recipe, rows, density, goal))
        except FloatingPointError:
            if recipe.precision == "float64":
                raise
            return goal.result(
                self._sweep(recipe._replace(precision="float64"), rows, density, goal)
            )

    def _plan(self, pipeline: workspace.Pipeline, rows: Rows, n_problems: int) -> chunking.Plan:
        is_tiny = n_problems * len(rows.X) * pipeline.sizes[0] < _WORTH_THREADS
        limits = *pipeline.sizes, 1 if is_tiny else thread_count(self.n_jobs), pipeline.max_slots
        if rows.ranges is None:
            return chunking.plan_for_shared_rows(n_problems, len(rows.X), *limits)
        return chunking.plan(rows.ranges, *limits)

    def _sweep(self, recipe: Recipe, rows: Rows, density: Density, goal: Goal) -> Totals:
        if self.lists is not None and self.lists.serves(rows, density, goal):
            listed = self.lists.sweep(self, recipe, rows, density, goal)
            _check_finite(listed.tallies["log_likelihood"], listed.moments.scatter)
            return listed
        is_batch = rows.ranges is not None or density.means.ndim > 2
        P = len(density.means if rows.ranges is None else rows.ranges) if is_batch else 1
        pipeline = workspace.pipeline(recipe)
        calls, n_threads, n_slots, n_output_rows = self._plan(pipeline, rows, P)
        # P falls as problems converge. Rounding it to a power of two lets memory be reused.
        key = recipe, n_threads, n_slots + (1 << (P - 1).bit_length())
        space = workspace.borrow(key)
        totals = slice(n_slots, n_slots + P)
        for part in space.sums:
            part[totals] = 0.0
        models = density.for_kernels(recipe, pipeline.padded_width, goal.centres, goal.query)
        output, moments = goal.new_output(recipe, rows.X, n_output_rows), _NO_MOMENTS
        update, covariances, ending = _no_update(), None, (0, 0)
        if goal.sums_moments:
            moments = _new_moments(recipe, P)
            ending = sweep.centre(recipe.precision, recipe.layout.is_pooled), 0
        found = moments if is_batch or not goal.sums_moments else _only_problem(moments)
        may_chain = not (recipe.layout.is_diagonal or density.converts_moments)
        if goal.safeguards is not None and may_chain:
            update, covariances = new_update(
                found.counts, found.scatter, goal.safeguards, n_threads
            )
            ending = ending[0], update_covariances()
        ending_work = (
            _MERGE_COST * space.sums.second.size + moments.scatter.size * recipe.n_features
        )
        n_shared = 4 if ending_work + _FACTOR_COST * (P - 1) > _WORTH_THREADS else 1
        settings = n_slots, pipeline.count_tally, pipeline.sparse_limit
        for chunks in calls:
            schedule = Schedule._make(
                (*pipeline.addresses, chunks, np.zeros(2, np.intp), *settings)
            )
            work = Work(rows.input, output, schedule, models, moments, space.tiles, space.sums)
            tasks = pipeline.tasks + (ending if chunks is calls[-1] else (0, 0))
            driver.run_pass(recipe.precision, n_threads, n_shared, tasks, work, update)
        sums = space.sums.tallies[totals if is_batch else n_slots, 0].T / rows.input.weight_scale
        further = {}
        if goal.sums_moments:
            second = space.sums.second[totals if is_batch else n_slots]
            further = density.further_tallies(second, rows.input.weight_scale)
        workspace.give_back(key, space)
        tallies = {name: sums[place].T for name, place in pipeline.tallies.items()} | further
        _check_finite(tallies.get("log_likelihood", 0.0), moments.scatter)
        if goal.sums_moments and density.converts_moments:
            found = density.converted(found)
        return Totals(tallies, output, found, recipe.layout.scatter, covariances, recipe.precision)

    def update(
        self, counts: Array, scatter: Array, safeguards: Safeguards, has_prior: bool = False
    ) -> Covariances:
        """Estimate, floor and factor full or tied covariances, by the kernel that ends a pass."""
        d = scatter.shape[-1]
        n_matrices = scatter.size // (d * d)
        is_small = n_matrices * (d**3 + _FACTOR_COST) <= _WORTH_THREADS
        n_threads = 1 if is_small else min(n_matrices, thread_count(self.n_jobs))
        counts, scatter = np.asarray(counts, float, "C"), np.asarray(scatter, float, "C")
        update, covariances = new_update(counts, scatter, safeguards, n_threads, has_prior)
        with quiet_blas(d):
            driver.run_update(n_threads, update_covariances(), update)
        return covariances


def _only_problem(moments: Moments) -> Moments:
    return Moments(moments.counts[0], moments.means[0], moments.scatter[0])


def _check_finite(log_likelihood: Array | float, scatter: Array) -> None:
    if not all_set(np.isfinite(scatter)) or not all_set(np.isfinite(log_likelihood)):
        raise FloatingPointError


#: For small jobs, and for those that already run in parallel with others.
ONE_THREAD = Engine(1)
