"""How the search spends its budget: first on a small sample, then on larger and larger ones."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...data import InMemory, Source
from ...kernels import Array, row_cost
from ...model import Statistics
from ...model.families import Family, family_named
from ...model.maximization import Maximizer
from .. import em
from ..learner import MaximumLikelihood
from ..stopping import LittleLeft, auto_tolerance
from .explorer import OVERHEAD, Candidate, Explorer, cautious, typical_variances
from .kmeans import partition
from .sample import Tail, Units, distinct, sample_size

# The tries on the first sample may cost this many passes over all rows, plus this many overheads.
_TRY_PASSES, _TRY_OVERHEADS = 10, 30
# Each later sample may cost this many passes over all rows, and is this many times the last.
_LEVEL_PASSES, _GROWTH = 8, 4
# Samples are copies, so this bounds the memory that the search needs.
_MOST_SAMPLE_VALUES = 1_500_000
# From this much work in a pass, float32 on the samples repays the compiling of its kernels.
_HEAVY_WORK = 5e8


def _improve(
    explorer: Explorer, maximizer: Maximizer, best: Candidate, budget: float, patience: float
) -> Candidate:
    """Try moves from the best optimum, and now and then a new start, while they pay."""
    failures = 0.0
    for turn in itertools.count(1):
        if explorer.spent > budget or failures >= patience:
            break
        start = explorer.grown(best) if turn % 3 else explorer.afresh()
        found = explorer.settle(maximizer, start)
        gain = found.merit - best.merit
        # Coming back to the very same optimum says more than landing on a worse one.
        failures = 0 if gain > 1e-3 else failures + (2 if abs(gain) < 1e-4 else 1)
        best = found if gain > 0 else best
    return best


def _level_sizes(first: int, n_rows: int, d: int) -> Iterator[int]:
    sizes = (
        min(n_rows // 3, _MOST_SAMPLE_VALUES // (d + 4)) // _GROWTH**level
        for level in itertools.count()
    )
    return reversed(list(itertools.takewhile(lambda size: size >= 1.5 * first, sizes)))


def _refine(
    level: InMemory, maximizer: Maximizer, statistics: Statistics, n_rows: int
) -> Statistics:
    """Run on a larger sample, to well within the error of its size."""
    family, (n_components, d), size = maximizer.family, statistics.means.shape, len(level.rows.X)
    n_parameters = family.n_parameters(n_components, d) + n_components * d
    tol = max(auto_tolerance(level, family.form, n_components), 0.05 * n_parameters / size)
    most = min(_LEVEL_PASSES * n_rows // size, 300)
    fit = em.run(
        MaximumLikelihood(maximizer), level, maximizer(statistics), LittleLeft(tol), most, True
    )
    assert fit.statistics is not None
    return fit.statistics


def search(
    source: Source,
    family: Family,
    n_components: int,
    floor: Array,
    rng: np.random.Generator,
    anchors: Array | None = None,
    effort: float = 1.0,
) -> Statistics:
    """Statistics from which to start, of the kind that the family needs.

    ``anchors`` (K, d) gives the places of the components that are known, and NaN for the others.
    ``effort`` multiplies the budget, which is counted in arithmetic and so is the same anywhere.
    """
    n_rows, d, n_jobs = source.survey.n_rows, source.n_features, source.n_jobs
    form = family_named(family.form)  # the freest family that runs on the same kernel
    size = sample_size(n_rows, n_components, d, form.name)
    rows = source.sample(size, rng)
    units = Units.of(rows, floor, family.is_scale_free)
    if anchors is not None or n_components == 1:
        anchors = units.centres[None] if anchors is None else anchors
        return partition(InMemory(rows, n_jobs=n_jobs), form.name, units, anchors, rng)

    is_heavy = n_rows * row_cost(form.name, d, n_components) > _HEAVY_WORK
    rows = distinct(rows, units, is_heavy)
    explorer = Explorer(InMemory(rows, n_jobs=n_jobs), units, form.name, n_components, rng)
    first = explorer.afresh()
    typical = typical_variances(first, floor)
    maximizer = cautious(form, explorer.sample, typical, floor)
    best = explorer.settle(maximizer, first)

    work = (n_rows if size < n_rows else len(rows.X)) * row_cost(form.name, d, n_components)
    budget = effort * (_TRY_PASSES * work + _TRY_OVERHEADS * OVERHEAD) - explorer.spent / 2
    if size < n_rows:
        tail = Tail.find(source, rows, best.model.gaussians, int(rng.integers(2**31)))
        explorer.sample = tail.mixed_into(rows, n_jobs, is_heavy)
        # Strays are judged by the fit that has not seen them: one more step would hide them.
        found = explorer.settle(maximizer, explorer.grown(best))
        best = max(found, explorer.run(maximizer, best.statistics, 2), key=lambda c: c.merit)
    statistics = _improve(explorer, maximizer, best, budget, 3 * effort).statistics

    for larger in _level_sizes(size, n_rows, d):
        level = tail.mixed_into(source.sample(larger, rng), n_jobs, is_heavy)
        statistics = _refine(level, cautious(form, level, typical, floor), statistics, n_rows)
    return statistics
