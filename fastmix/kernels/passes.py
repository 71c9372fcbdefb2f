"""The kernels as Python calls them: a pass for statistics, a pass for scores, and the update."""

import functools
import math
from typing import NamedTuple

import numpy as np

from . import driver, sweep, workspace
from .covariance import Covariances, Safeguards, Update, new_update, update_covariances
from .inputs import Gaussians, Rows, holes_table, kernel_model, working_precision
from .pipeline import Recipe
from .records import (
    LOG_LIKELIHOOD,
    MERGES,
    R_LOG_R,
    Array,
    Job,
    Moments,
    Output,
    Schedule,
)
from .threads import quiet_blas, thread_count

_NO_MOMENTS = Moments(np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0)))
_NO_OUTPUT = {p: Output(np.empty((0, 0), p), np.empty(0, np.intp)) for p in ("float64", "float32")}
# Below this many multiply-adds, what follows the sweep is not worth waking threads for.
_WORTH_THREADS = 1 << 18
# Merging an element, which is not in cache, takes as long as this many.
_MERGE_COST = 4


class Totals(NamedTuple):
    """What a pass adds up."""

    counts: Array  # (K,)
    log_likelihood: float
    r_log_r: float
    merges: Array  # for that goal, the entropy of each of `Request.pairs`
    moments: Moments
    output: Output
    covariances: Covariances | None
    precision: str


class Request(NamedTuple):
    """What a pass is for. See `Recipe` for goals and assignments."""

    goal: str = "moments"
    assignment: str = "soft"
    n_jobs: int | None = None
    precision: str | None = None  # None follows the rows and the model
    centres: Array | None = None  # (K, d), about which to sum; None for the means
    safeguards: Safeguards | None = None  # to chain the update of full or tied covariances
    table: Array | None = None
    pairs: Array | None = None  # (P, 2), for the goal "merges"
    is_rough: bool = False  # as for `Rows`


@functools.cache
def _idle_update() -> Update:
    return new_update(*_NO_MOMENTS[::2], Safeguards.none(0), 1)


def _new_moments(recipe: Recipe) -> Moments:
    if recipe.goal != "moments":
        return _NO_MOMENTS
    n_components, d = recipe.n_components, recipe.n_features
    shape = 1 if recipe.form == "tied" else n_components, 1 if recipe.diagonal else d, d
    return Moments(np.empty(n_components), np.empty((n_components, d)), np.empty(shape))


def _new_output(recipe: Recipe, X: Array, table: Array | None) -> Output:
    values, labels = _NO_OUTPUT[recipe.precision]
    if recipe.goal == "labels":
        labels = np.empty(len(X), np.intp)
    elif recipe.goal == "log_prob":
        values = np.empty((len(X), 1), recipe.precision)
    elif recipe.goal in ("responsibilities", "component_log_prob"):
        values = np.empty((len(X), recipe.n_components), recipe.precision)
    elif recipe.goal == "regression" and table is not None:
        values = np.empty((len(X), len(table) // recipe.n_components), recipe.precision)
    elif recipe.goal == "imputed":
        values = np.array(X, recipe.precision, order="C")
        np.copyto(values, 0.0, where=np.isnan(values))
    return Output(values, labels)


def _run(recipe: Recipe, rows: Rows, gaussians: Gaussians, request: Request) -> Totals:
    precision, n_components, n_rows = recipe.precision, recipe.n_components, len(rows.X)
    n_chunks, per_thread = workspace.cut(recipe, n_rows)
    n_threads = min(n_chunks, thread_count(request.n_jobs)) if n_chunks > 1 else 1
    key = recipe, n_threads, min(n_chunks, per_thread * n_threads)
    space = workspace.borrow(key)
    table, exact = request.table, recipe.goal == "component_log_prob"
    model = kernel_model(
        gaussians, precision, space.padded_width, request.centres, table, request.pairs, exact
    )
    moments, output = _new_moments(recipe), _new_output(recipe, rows.X, table)
    update, ending = _idle_update(), (0, 0)
    if recipe.goal == "moments":
        ending = sweep.centre(precision, recipe.form == "tied"), 0
        if request.safeguards is not None:
            update = new_update(moments.counts, moments.scatter, request.safeguards, n_threads)
            ending = ending[0], update_covariances()
    ending_work = space.sums.second.size * _MERGE_COST + moments.scatter.size * recipe.n_features
    n_shared = 4 if ending_work > _WORTH_THREADS else 1
    for part in space.totals:
        part.fill(0.0)
    for first in range(0, n_chunks, space.n_slots):
        stop, cursor = min(first + space.n_slots, n_chunks), np.zeros(2, np.intp)
        chunks = cursor, first, stop, n_chunks, space.sparse_limit
        schedule = Schedule._make(space.addresses + chunks)
        job = Job(rows.input, model, output, schedule, space.tiles, space.sums, moments)
        last = ending if stop == n_chunks else (0, 0)
        tasks = sweep.sweep(precision), sweep.merge(precision), *last
        driver.run_pass(precision, n_threads, n_shared, tasks, job, update)
    tallies = space.totals.tallies[0] / rows.input.weight_scale
    workspace.give_back(key, space)
    return Totals(
        tallies[:n_components],
        float(tallies[n_components + LOG_LIKELIHOOD]),
        float(tallies[n_components + R_LOG_R]),
        tallies[n_components + MERGES :],
        moments,
        output,
        update.result if ending[1] else None,
        precision,
    )


def _is_finite(totals: Totals) -> bool:
    scatter = totals.moments.scatter
    return (
        math.isfinite(totals.log_likelihood)
        and np.count_nonzero(np.isfinite(scatter)) == scatter.size
    )


def run_pass(rows: Rows, gaussians: Gaussians, request: Request) -> Totals:
    """Read each row once. Raises FloatingPointError if the sums are not finite.

    Scatter has the form of ``gaussians``, but is not pooled where values are missing.
    """
    if rows.has_holes:
        request = request._replace(table=holes_table(gaussians))
        if gaussians.form != "full":
            gaussians, request = gaussians.for_holes(), request._replace(safeguards=None)
    n_components, d = gaussians.means.shape
    width = rows.X.shape[1]
    if rows.given is not None and request.assignment != "given":
        width += rows.given.shape[1]
    if width != d:
        raise ValueError(f"{rows.name} has {width} features, but the model has {d}.")
    if rows.top_label >= n_components:
        raise ValueError(f"labels must be below {n_components}, but one is {rows.top_label}.")
    recipe = Recipe(
        request.goal,
        request.precision or working_precision(rows, gaussians, request.is_rough),
        rows.element,
        d,
        n_components,
        gaussians.form,
        request.assignment,
        rows.labels is not None,
        rows.has_holes,
        width > rows.X.shape[1],
    )
    totals = _run(recipe, rows, gaussians, request)
    if _is_finite(totals):
        return totals
    if recipe.precision == "float32":
        return run_pass(rows, gaussians, request._replace(precision="float64"))
    raise FloatingPointError


def run_update(
    counts: Array, scatter: Array, safeguards: Safeguards, n_jobs: int | None = 1
) -> Covariances:
    """The update that a pass can chain, on statistics from anywhere."""
    m, d = scatter.shape[0], scatter.shape[2]
    n_threads = min(m, thread_count(n_jobs)) if m * d**3 > _WORTH_THREADS else 1
    update = new_update(
        np.ascontiguousarray(counts, float),
        np.ascontiguousarray(scatter, float),
        safeguards,
        n_threads,
    )
    with quiet_blas(d):
        driver.run_update(n_threads, update_covariances(), update)
    return update.result
