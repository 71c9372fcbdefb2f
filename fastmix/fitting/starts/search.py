"""The default start: a search for the groups, on few rows.

1. k-means in several metrics cuts a sample into too many cells, which are merged down to K.
2. The best of these fits is improved by moves, which add components and merge again. Rows that it
   explains badly join the sample first, so that rare clusters are found.
3. The winner is refined on larger samples, which spares passes over all the rows. Many
   components are instead moved to where they gain most: see `reallocation`.

Each step runs on a whole batch of problems, and what one problem gets depends on no other.
"""

import dataclasses
import itertools
from typing import TypeVar

import numpy as np

from ...data import Groups, InMemory, Source
from ...kernels import DIAGONAL, FULL, SPHERICAL, Array, Layout, quiet_blas
from ...model import Mixture, Statistics, batch
from ...model.families import UNCONSTRAINED
from ..floor import Columns, sorted_and_quantiles
from ..loop.stopping import LittleLeft, auto_tolerance, is_heavy
from ..shrinkage import WEIGHT_ROWS, is_short_column
from . import subspace
from .growth import Depths, grown, split_in_width
from .partitions import Units, partitions
from .reallocation import is_large, reallocated
from .sample import RareRows, Sample, find_rare_rows
from .settings import SETTINGS, Metric, Settings
from .trials import Trial, Trials

T = TypeVar("T")

# In nats per row: a move that gains less has failed, and one that changes less has come back.
_GAIN, _SAME = 1e-3, 1e-4


def sample_sizes(source: Source, n_components: int, settings: Settings = SETTINGS) -> Array:
    """Enough rows to tell a good optimum from a bad one; all of them, if that is nearly as many."""
    n_rows, d = np.atleast_1d(source.summary.n_rows), source.n_features
    width = min(d, settings.wide_columns)
    wanted = n_components * (settings.rows_per_component + settings.rows_per_column * width)
    wanted = max(min(wanted, settings.most_values // (d + 4)), 20 * n_components, 5 * d)
    sizes = np.maximum(np.minimum(n_rows * settings.least_share, settings.ample_rows), wanted)
    return np.where(n_rows < 1.5 * sizes, n_rows, sizes).astype(np.intp)


def _replaced(whole: T, n_problems: int, problems: Array, others: T) -> T:
    """With these problems, given in rising order, taken from ``others``."""
    if len(problems) == n_problems:
        return others
    order = np.arange(n_problems)
    order[problems] = len(order) + np.arange(len(problems))
    return batch.take(batch.concatenate([whole, others]), order)


@dataclasses.dataclass(frozen=True)
class _Search:
    source: Source
    n_components: int
    trials: Trials
    seed: int

    @property
    def settings(self) -> Settings:
        return self.trials.settings

    @property
    def n_extra(self) -> int:
        K, settings = self.n_components, self.settings
        has_surplus = 1 < K <= settings.very_many_components and settings.surplus > 0
        return int(K * settings.surplus) + 1 if has_surplus else 0

    @property
    def n_rows(self) -> Array:
        return np.atleast_1d(self.source.summary.n_rows)

    def rng(self, *step: int) -> np.random.Generator:
        """Random numbers for one step, which no other problem's course can use up."""
        return np.random.default_rng([self.seed, *step])

    def _metrics(self, d: int) -> tuple[Metric, ...]:
        metrics = self.settings.metrics
        if d == 1 or not 1 < self.n_components <= self.settings.many_components:
            return metrics[:1]
        has_direction = not self.trials.layout.is_diagonal and d <= self.settings.direction_columns
        return tuple(m for m in metrics if has_direction or m != "flat_direction")

    def cells(self, complete: Sample, units: Units) -> Statistics:
        K, d = self.n_components, complete.floor.shape[-1]
        is_worth_steps = d > 1 and 1 < K <= self.settings.very_many_components
        problem = complete, units, self._metrics(d), self.trials.layout, K + self.n_extra
        return partitions(*problem, is_worth_steps * self.settings.lloyd_steps, self.rng(1))

    def best_of(self, sample: Sample, cells: Statistics) -> tuple[Statistics, Array]:
        """The best fit from these starts and from moves, and whether two starts agreed on it."""
        n_problems, K, settings = len(sample.ranges), self.n_components, self.settings
        n_starts, has_missing = len(cells.counts) // n_problems, sample.rows.has_missing
        if n_starts == 1 and not (self.patience or has_missing):  # there is nothing to compare
            return self.trials.merged(sample, cells, K), np.zeros(n_problems, bool)
        starts = sample.take(np.arange(n_problems).repeat(n_starts))
        # Cells of rows with missing values need more steps to forget how those were filled.
        steps = settings.move_steps if has_missing else settings.start_steps
        raced = self.trials.settle(starts, cells, K, steps, settings.race_steps)
        best = raced.best_of_each(n_starts)
        n_agreeing = (raced.merit.reshape(-1, n_starts) > best.merit[:, None] - _SAME).sum(axis=1)
        is_plain = n_agreeing > 1
        if self.patience and len(doubtful := np.flatnonzero(~is_plain)):
            some, start = sample.take(doubtful), batch.take(best.statistics, doubtful)
            found = self.trials.run(some, start, settings.settling_steps)
            found = self.for_problems(doubtful).improve(some, found, self.patience, 0)
            best = _replaced(best, n_problems, doubtful, found)
        return best.statistics, is_plain

    def on_a_short_column(self, sample: Sample, statistics: Statistics) -> Statistics:
        """One column has one metric, so its second kind of start is a pair about one mean."""
        nested = split_in_width(self.trials.merged(sample, statistics, self.n_components - 1))
        n_problems = len(sample.ranges)
        pairs = np.arange(2 * n_problems).reshape(2, -1).T.ravel()
        starts = batch.take(batch.concatenate([statistics.scaled(1.0), nested]), pairs)
        trials = self.trials._replace(weight_rows=WEIGHT_ROWS)
        found = trials.run(sample.take(pairs % n_problems), starts, self.settings.level_steps)
        return found.best_of_each(2).statistics

    def in_subspace(self, complete: Sample, units: Units, layout: Layout) -> Statistics:
        diagonal = dataclasses.replace(
            self, trials=Trials(DIAGONAL, self.settings._replace(patience=0))
        )
        clusters, _ = diagonal.best_of(complete, diagonal.cells(complete, units))
        narrow = subspace.projected(complete, units, clusters, self.settings.n_axes)
        own = Units.of(sorted_and_quantiles(narrow.rows)[1], narrow)
        # The axes are in units already, which standard units would undo.
        same = np.ones_like(own.scales)
        own = own._replace(scales=same, ranges=same, flatness=own.flatness / own.scales)
        found, _ = self.best_of(narrow, self.cells(narrow, own))
        return subspace.lifted(complete, narrow, self.trials.fitted(narrow, found), layout)

    @property
    def patience(self) -> int:
        return min(self.settings.patience, max(self.n_components - 3, 0)) if self.n_extra else 0

    def improve(self, sample: Sample, best: Trial, patience: Array | int, step: int) -> Trial:
        """Try moves from each problem's best fit, until so many have failed."""
        settings, d = self.settings, sample.floor.shape[-1]
        row_cost = self.trials.layout.row_cost(d, self.n_components)
        rows_left = settings.move_passes * self.n_rows + settings.free_work / row_cost
        chances = patience + np.zeros(len(rows_left), np.intp)
        for turn in itertools.count():
            active = np.flatnonzero((chances > 0) & (rows_left > 0))
            if not len(active):
                break
            some, old = sample.take(active), batch.take(best, active)
            start = grown(some, old.statistics, old.mixture, self.n_extra, self.rng(3, step, turn))
            new = self.trials.settle(
                some, start, self.n_components, settings.move_steps, settings.settling_steps
            )
            gains = new.merit - old.merit
            best = _replaced(best, len(chances), active, batch.where(gains > 0, new, old))
            # Returning to the same optimum is better evidence for it than finding a worse one.
            chances[active] -= (gains < _GAIN) * (1 + (np.abs(gains) < _SAME))
            rows_left[active] -= new.n_passes * some.sizes
        return best

    def for_problems(self, problems: Array) -> "_Search":
        if len(problems) == len(self.n_rows):
            return self
        return dataclasses.replace(self, source=self.source.for_problems(problems))

    def with_rare_clusters(
        self, sample: Sample, statistics: Statistics, mixture: Mixture
    ) -> Statistics:
        """Try components on the outliers of a sample to which the rare rows were added."""
        chosen = np.flatnonzero(Depths.under(mixture, sample).deepest > 0)
        if not len(chosen):
            return statistics
        some, (start, unaware) = sample.take(chosen), batch.take((statistics, mixture), chosen)
        # Outliers are judged by the fit that has not seen them: one more step would hide them.
        old = self.trials.run(some, start, 3)._replace(statistics=start, mixture=unaware)
        new = self.for_problems(chosen).improve(some, old, 1, 1)
        return _replaced(statistics, len(self.n_rows), chosen, new.statistics)

    def _level_sizes(self, first: Array) -> list[Array]:
        """The sizes of the larger samples, smallest first, with 0 for a problem that needs none."""
        settings, d, levels = self.settings, self.source.n_features, []
        sizes = np.minimum(self.n_rows // 3, settings.most_values // (d + 4))
        work = self.n_rows * self.trials.layout.row_cost(d, self.n_components)
        sizes = sizes * (work * 10 > settings.free_work) * (settings.level_steps > 0)
        while (sizes := sizes * (sizes >= 1.5 * first)).any():
            levels.append(sizes)
            sizes = sizes // settings.growth
        return levels[::-1]

    def refined(self, level: Sample, statistics: Statistics, is_first: Array) -> Statistics:
        """Run on a larger sample, to well within the error of its size."""
        layout, K, settings = self.trials.layout, self.n_components, self.settings
        n_parameters = UNCONSTRAINED[layout].n_parameters(K, self.source.n_features)
        n_parameters += K * self.source.n_features
        tol = np.maximum(auto_tolerance(self.source, layout, K), 0.05 * n_parameters / level.sizes)
        best = self.trials.run(level, statistics, settings.level_steps, LittleLeft(tol))
        # Where EM had far to go, the smaller sample may have ranked the optima wrongly.
        is_doubtful = is_first & (best.n_passes > settings.settling_steps)
        return self.improve(level, best, self.patience * is_doubtful, 2).statistics

    def beyond(self, sample: Sample, statistics: Statistics, is_plain: Array) -> Statistics:
        """Go on from a sample of the rows. The statistics are in the source's weights."""
        n_problems, rare = len(self.n_rows), RareRows.empty(self.source.n_features)
        if self.n_extra and self.settings.rare_rows:
            own = sample.from_source_weights(statistics)
            mixture = self.trials.fitted(sample, own)
            rare = find_rare_rows(self.source, sample, mixture.density, self.settings.rare_rows)
            own = self.with_rare_clusters(sample.joined(rare), own, mixture)
            statistics = sample.in_source_weights(own)
        is_first = np.ones(n_problems, bool)
        for sizes in self._level_sizes(np.where(is_plain, self.n_rows, sample.sizes)):
            part = self.for_problems(some := np.flatnonzero(sizes))
            level = Sample.draw(part.source, sizes[some], sample.floor[some], self.rng(4))
            level = level.joined(rare.of_problems(some))
            start = level.from_source_weights(batch.take(statistics, some))
            found = level.in_source_weights(part.refined(level, start, is_first[some]))
            statistics, is_first[some] = _replaced(statistics, n_problems, some, found), False
        return statistics

    def on_sample(self, sample: Sample, units: Units) -> tuple[Statistics, Array]:
        """As `best_of`, by the route that suits the table's width and the layout."""
        layout, K, d = self.trials.layout, self.n_components, self.source.n_features
        complete, scout = sample.filled(units.centres), self
        # Tied and diagonal fits gain more by cutting off a tail than by parting unlike groups.
        if layout is not SPHERICAL and 1 < K <= self.settings.few_components:
            scout = dataclasses.replace(self, trials=Trials(FULL, self.settings))
        if d > self.settings.wide_columns and K > 1 and not scout.trials.layout.is_diagonal:
            return scout.in_subspace(complete, units, layout), np.zeros(len(sample.ranges), bool)
        found, is_plain = scout.best_of(sample, scout.cells(complete, units))
        found, short = (
            found.in_layout(layout),
            np.flatnonzero(is_short_column(sample.weights, K, d)),
        )
        if len(short) and not layout.is_pooled:
            better = self.on_a_short_column(sample.take(short), batch.take(found, short))
            found = _replaced(found, len(is_plain), short, better)
        return found, is_plain

    def run(self, columns: Columns) -> Statistics:
        K, sizes = self.n_components, sample_sizes(self.source, self.n_components, self.settings)
        sample = Sample.draw(self.source, sizes, columns.wide_floor, self.rng(0))
        units = Units.of(columns.quantiles, sample)
        if self.trials.layout is SPHERICAL:  # whose own metric is the raw one
            units = units._replace(ranges=np.maximum(units.ranges, units.ranges.max(-1)[:, None]))
        found, is_plain = self.on_sample(sample, units)
        found, partial = sample.in_source_weights(found), np.flatnonzero(sizes < self.n_rows)
        if K == 1 or not len(partial):
            return found
        more = self.for_problems(partial).beyond(
            sample.take(partial), *batch.take((found, is_plain), partial)
        )
        return _replaced(found, len(sizes), partial, more)


def sample_with_rare_rows(
    source: Source,
    layout: Layout,
    n_components: int,
    columns: Columns,
    size: int,
    rng: np.random.Generator,
) -> InMemory:
    """About ``size`` rows that stand for all, with enough unusual ones to show a rare cluster."""
    sample = Sample.draw(source, np.array([size]), columns.wide_floor, rng)
    if size < source.summary.n_rows:
        hasty = SETTINGS._replace(patience=0)
        found = search(sample.source, layout, n_components, columns, rng, hasty)
        density = Trials(layout, SETTINGS).fitted(sample, batch.take(found, None)).density
        sample = sample.joined(find_rare_rows(source, sample, density, SETTINGS.rare_rows))
    weights = sample.rows.weights_or_ones * sample.row_weights
    return InMemory(sample.rows.replace(sample_weight=weights), source.engine)


def search(
    source: Source,
    layout: Layout,
    n_components: int,
    columns: Columns,
    rng: np.random.Generator,
    settings: Settings = SETTINGS,
) -> Statistics:
    """Statistics from which to start covariances in this layout, for one problem or for `Groups`.

    They add up to the source's weight. Labels are ignored.
    """
    is_grouped = isinstance(source, Groups)
    if not is_grouped and is_heavy(source, layout, n_components):
        source = source.with_engine(source.engine._replace(float32="always"))
    if has_rounds := is_large(source, layout, n_components, settings):
        settings = settings._replace(patience=0, level_steps=0)
    plan = _Search(source, n_components, Trials(layout, settings), int(rng.integers(2**63)))
    with quiet_blas(n_components * source.n_features):
        found = plan.run(columns)
        if has_rounds:
            found = reallocated(source, plan.trials, found, columns.wide_floor, plan.rng(9))
    return found if is_grouped else batch.take(found, 0)
