"""How the search spends its budget: first on a small sample, then on larger and larger ones."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ...data import InMemory, Source
from ...kernels import (
    FULL,
    POOLED,
    Array,
    Engine,
    Layout,
    Rows,
    quiet_blas,
)
from ...model import Statistics
from ...model.families import Family, family_named
from ...model.maximization import Maximizer
from ..loop.stopping import LittleLeft, auto_tolerance, is_heavy
from . import pooling
from .explorer import OVERHEAD, Candidate, Explorer, cautious, typical_variances
from .kmeans import partition
from .sample import Tail, Units, distinct, sample_size

# The tries on the first sample may cost this many passes over all rows, plus this many overheads.
_TRY_PASSES, _TRY_OVERHEADS = 10, 30
# Each later sample may cost this many passes over all rows, and is this many times the last.
_LEVEL_PASSES, _GROWTH = 8, 4
_SLOW_STEPS = 8
# Samples are copies, so this bounds the memory that the search needs.
_MOST_SAMPLE_VALUES = 1_500_000


def _improve(
    explorer: Explorer, maximizer: Maximizer, best: Candidate, budget: float, patience: float
) -> Candidate:
    """Try moves from the best optimum, and now and then a new start, while they pay."""
    failures = 0.0
    for turn in itertools.count(1):
        if explorer.spent > budget or failures >= patience:
            break
        start = explorer.grown(best, explorer.strays(best)) if turn % 3 else explorer.afresh()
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
    explorer: Explorer, maximizer: Maximizer, statistics: Statistics, n_rows: int
) -> Candidate:
    """Run on a larger sample, to well within the error of its size."""
    family, (n_components, d) = maximizer.family, statistics.means.shape
    level, size = explorer.sample, len(explorer.sample.rows.X)
    n_parameters = family.n_parameters(n_components, d) + n_components * d
    tol = max(auto_tolerance(level, family.layout, n_components), 0.05 * n_parameters / size)
    most = min(_LEVEL_PASSES * n_rows // size, 300)
    return explorer.run(maximizer, statistics, most, LittleLeft(tol))


@dataclasses.dataclass
class _Search:
    source: Source
    layout: Layout  # of the statistics that are wanted
    n_components: int
    floor: Array
    units: Units
    rng: np.random.Generator
    effort: float
    typical: Array = dataclasses.field(init=False)  # a variance for each column

    @property
    def _engine(self) -> Engine:
        heavy = is_heavy(self.source, self.layout, self.n_components)
        return self.source.engine._replace(float32="always") if heavy else self.source.engine

    def _maximizer(self, layout: Layout, sample: InMemory) -> Maximizer:
        return cautious(family_named(layout.covariance_type), sample, self.typical, self.floor)

    def _begin(self, rows: Rows) -> tuple[Explorer, Statistics]:
        sample = InMemory(distinct(rows, self.units), self._engine)
        explorer = Explorer(sample, self.units, self.layout, self.n_components, self.rng)
        first = explorer.afresh()
        self.typical = typical_variances(first, self.floor)
        return explorer, first

    def _draw(self, size: int) -> InMemory:
        return InMemory(self.source.sample(size, self.rng), self._engine)

    def _budget(self, explorer: Explorer, n_rows: int) -> float:
        work = n_rows * explorer.layout.row_cost(self.source.n_features, self.n_components)
        return self.effort * (_TRY_PASSES * work + _TRY_OVERHEADS * OVERHEAD) - explorer.spent / 2

    def on_all(self, rows: Rows) -> Statistics:
        explorer, first = self._begin(rows)
        maximizer = self._maximizer(self.layout, explorer.sample)
        best = explorer.settle(maximizer, first)
        budget = self._budget(explorer, len(explorer.sample.rows.X))
        return _improve(explorer, maximizer, best, budget, 3 * self.effort).statistics

    def on_samples(self, rows: Rows) -> Statistics:
        source, size, n_rows = self.source, len(rows.X), self.source.summary.n_rows
        explorer, first = self._begin(rows)
        if self.layout is FULL and self._contrast(explorer.sample, first) < pooling.CUT_CONTRAST:
            size = max(size, min(2 * size, n_rows // 3))
            explorer.sample, explorer.layout = self._draw(size), POOLED
            first = first.in_layout(POOLED)
        rows, maximizer = explorer.sample.rows, self._maximizer(explorer.layout, explorer.sample)
        best = explorer.settle(maximizer, first)
        budget, is_done = self._budget(explorer, n_rows), explorer.is_clear_cut(best)
        tail = Tail.find(source, rows, best.model.density, int(self.rng.integers(2**31)))
        explorer.sample = tail.mixed_into(rows, self._engine)
        # Strays are judged by the fit that has not seen them: one more step would hide them.
        strays = explorer.strays(best)
        if is_done and not len(strays):
            return self._as_wanted(explorer.sample, best.statistics)
        found = explorer.settle(maximizer, explorer.grown(best, strays))
        best = max(found, explorer.run(maximizer, best.statistics, 2), key=lambda c: c.merit)
        best = _improve(explorer, maximizer, best, budget, 3 * self.effort)
        return self._on_levels(explorer, best.statistics, tail, size)

    def _on_levels(
        self, explorer: Explorer, statistics: Statistics, tail: Tail, size: int
    ) -> Statistics:
        source, n_rows, has_looked = self.source, self.source.summary.n_rows, False
        for larger in _level_sizes(size, n_rows, source.n_features):
            level = tail.mixed_into(source.sample(larger, self.rng), self._engine)
            explorer.sample = level
            if explorer.layout != self.layout:
                own = self._as_wanted(level, statistics)
                if self._contrast(level, own) > pooling.SOFT_CONTRAST:
                    explorer.layout, statistics = self.layout, own
            maximizer = self._maximizer(explorer.layout, level)
            best = _refine(explorer, maximizer, statistics, n_rows)
            # Where EM had far to go, the smaller sample may have ranked the optima wrongly.
            if explorer.layout == self.layout and best.n_steps > _SLOW_STEPS and not has_looked:
                explorer.spent, has_looked = 0.0, True
                budget = self._budget(explorer, n_rows)
                best = _improve(explorer, maximizer, best, budget, 3 * self.effort)
            statistics = best.statistics
        return self._as_wanted(explorer.sample, statistics)

    def _contrast(self, sample: InMemory, statistics: Statistics) -> float:
        return pooling.contrast(sample, statistics, self.typical, self.floor)

    def _as_wanted(self, sample: InMemory, statistics: Statistics) -> Statistics:
        if statistics.layout.is_pooled and self.layout is FULL:
            return pooling.unpooled(sample, statistics, self.typical, self.floor)
        return statistics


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
    n_rows, layout = source.summary.n_rows, family.layout
    size = sample_size(n_rows, n_components, source.n_features, layout)
    rows = source.sample(size, rng)
    units = Units.of(rows, floor, family.is_scale_free)
    with quiet_blas():
        if anchors is not None or n_components == 1:
            anchors = units.centres[None] if anchors is None else anchors
            return partition(InMemory(rows, engine=source.engine), layout, units, anchors, rng)
        plan = _Search(source, layout, n_components, floor, units, rng, effort)
        return plan.on_samples(rows) if size < n_rows else plan.on_all(rows)
