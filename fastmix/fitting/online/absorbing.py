"""Adding rows to a sketch.

A row joins its likeliest cell, or starts one if it is far from them all. A cell that has taken
many rows divides. So cells gather where the rows are coming, and merging frees them elsewhere.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...data import Source
from ...kernels import Array, Engine, Gaussians, Layout, Rows, goals
from ...model import Statistics
from ...model.expectation import batch_statistics, checked_pass, per_row
from ...model.grouping import places_in_runs
from ...model.splitting import split_off
from .merging import LEAST_ROWS, reach, reduced, without_small_cells
from .sketch import Sketch, most_cells, rows_for_shape

# A cell is busy once it has taken this share of the rows of an average cell.
_INTAKE_SHARE = 0.2
_MOST_SHELLS = 8
# A new cell is narrower than its parent, so that cells can part rows by scale too: by this share
# of its variance over the root of d, as the spread of squared distances is.
_NARROWING = 0.7
# The most log densities, of rows under cells, that are held at once.
_MOST_TABLE = 1 << 20
_LEAST_PORTION = 256
# A small cell barely stretches another that is within this many times the reach.
_HARMLESS = 3


class _Assignment(NamedTuple):
    density: Gaussians  # of the cells
    homes: Array  # (n,), each row's likeliest cell among those with its label
    distances: Array  # (n,), squared Mahalanobis, and infinite if there is no such cell
    completed: Array  # (n, d), the rows with missing values imputed there


@dataclasses.dataclass(frozen=True)
class Sketcher:
    """Makes sketches that suit a mixture of this size. The sketch of no rows is None."""

    layout: Layout
    n_components: int
    n_features: int
    engine: Engine
    seed: int

    @functools.cached_property
    def _most_cells(self) -> int:
        return most_cells(self.layout, self.n_components, self.n_features)

    @functools.cached_property
    def _shape_rows(self) -> int:
        return rows_for_shape(self.layout, self.n_features)

    def absorb(self, sketch: Sketch | None, source: Source) -> Sketch:
        if source.rows is not None:
            return self._absorb_rows(sketch, source.rows)
        whole = (_Part(self, sketch) + source.reduce(self._part)).sketch
        assert whole is not None
        return whole

    def bounded(self, sketch: Sketch) -> Sketch:
        """Merging waits for a surplus, which gives new cells time to win rows."""
        least = 2 * self.n_components + 2
        n_cells = int(min(max(sketch.sizes.sum() / (2 * LEAST_ROWS), least), self._most_cells))
        return reduced(sketch, n_cells) if len(sketch.sizes) > 1.5 * n_cells else sketch

    def _part(self, rows: Rows) -> "_Part":
        return _Part(self, self._absorb_rows(None, rows) if rows.total_weight else None)

    def _absorb_rows(self, sketch: Sketch | None, rows: Rows) -> Sketch:
        """A long batch goes in random portions that double, so that cells can divide between."""
        left = np.arange(len(rows.X)) if rows.weights is None else np.flatnonzero(rows.weights)
        if len(left) > LEAST_ROWS:
            np.random.default_rng(self.seed).shuffle(left)
        if sketch is None:
            sketch, left = self._first_cells(rows, left)
        size = max(int(self._most_intake(sketch)), _LEAST_PORTION)
        while len(left):
            size = min(size, max(_MOST_TABLE // self._most_cells, _LEAST_PORTION))
            portion, left, size = left[:size], left[size:], 2 * size
            sketch = self._absorb_portion(sketch, rows.take(portion))
        if len(rows.X) < LEAST_ROWS or sketch.sizes.sum() < 2 * LEAST_ROWS * self.n_components:
            return sketch
        # Saving must merge small cells. Where that does no harm, do it now, so both go on alike.
        return without_small_cells(sketch, _HARMLESS * reach(self.n_features))

    def _first_cells(self, rows: Rows, left: Array) -> tuple[Sketch, Array]:
        """A cell for each of the first rows, and the numbers of the rows that are left."""
        chosen, left = _founders(rows, left, self._most_cells)
        founders = rows.take(chosen)
        if founders.has_missing:
            is_seen = ~np.isnan(rows.X)
            means = rows.X.sum(axis=0, where=is_seen) / np.maximum(is_seen.sum(axis=0), 1)
            founders = founders.replace(np.where(is_seen[chosen], founders.X, means))
        return self.bounded(Sketch.of_rows(self.layout, founders)), left

    def _absorb_portion(self, sketch: Sketch, rows: Rows) -> Sketch:
        """Distant rows start cells first, lest a new cluster's other rows stretch an old cell."""
        while True:
            density, homes, distances, completed = self._assign(sketch, rows)
            far = np.flatnonzero(distances > reach(self.n_features))
            if not len(far):
                return self.bounded(self._grown(sketch, density, rows, homes, distances))
            founders, waiting = _founders(rows, far, self._most_cells // 2)
            founded = Sketch.of_rows(self.layout, rows.replace(completed).take(founders))
            others = np.delete(np.arange(len(homes)), founders)
            if len(waiting) or len(founders) >= LEAST_ROWS <= len(others):
                sketch, rows = self.bounded(sketch.join(founded)), rows.take(others)
                continue
            if len(others):
                near = rows.take(others), homes[others], distances[others]
                sketch = self._grown(sketch, density, *near)
            return self.bounded(sketch.join(founded))

    def _log_densities(self, density: Gaussians, rows: Rows) -> Array:
        unlabelled = rows if rows.labels is None else rows.replace(labels=None)
        return checked_pass(self.engine, density, goals.ComponentLogProb(), unlabelled)

    def _assign(self, sketch: Sketch, rows: Rows) -> _Assignment:
        density, completed = sketch.density(), rows.X
        table = self._log_densities(density, rows)
        if rows.labels is not None or sketch.labels.max() >= 0:
            labels = -1 if rows.labels is None else rows.labels[:, None]
            np.copyto(table, -np.inf, where=labels != sketch.labels)
        homes, each = table.argmax(axis=1), np.arange(len(table))
        values = table[each, homes]
        if rows.has_missing:
            completed = per_row(self.engine, density, goals.Imputed(), rows.replace(labels=homes))
            table = self._log_densities(density, Rows(completed))
            values = np.where(values > -np.inf, table[each, homes], values)
        return _Assignment(density, homes, 2 * (density.constants[homes] - values), completed)

    def _added(self, sketch: Sketch, density: Gaussians, rows: Rows, homes: Array) -> Sketch:
        # Missing values need the density, for their moments, even though the cell is given.
        goal = goals.SumMoments("soft" if rows.has_missing else "given")
        cells = sketch.cells + batch_statistics(
            self.engine, density, goal, rows.replace(labels=homes)
        )
        taken = np.bincount(homes, minlength=len(sketch.sizes))
        return Sketch(cells, sketch.sizes + taken, sketch.labels, sketch.intake + taken)

    def _most_intake(self, sketch: Sketch) -> float:
        return max(_INTAKE_SHARE * sketch.sizes.sum() / self._most_cells, 2 * self._shape_rows)

    def _grown(
        self, sketch: Sketch, density: Gaussians, rows: Rows, homes: Array, distances: Array
    ) -> Sketch:
        """The sketch with these rows. Many rows for one busy cell make new cells of their own."""
        taken, most = np.bincount(homes, minlength=len(sketch.sizes)), self._most_intake(sketch)
        is_flooded = (sketch.intake + taken >= most) & (taken >= 2 * self._shape_rows)
        if not is_flooded.any():
            return self._divided(self._added(sketch, density, rows, homes), sketch)
        n_shells = is_flooded * np.clip(taken // most, 2, _MOST_SHELLS).astype(np.intp)
        everyone = np.arange(len(taken))
        parents = np.append(everyone, everyone.repeat(n_shells))
        past = sketch._replace(intake=sketch.intake * ~is_flooded)
        past = past.join(past.select(parents[len(taken) :]).scaled(0.0))
        fields = {
            name: getattr(density, name)[parents] for name in ("constants", "means", "factors")
        }
        trial = self._added(
            past, density.replace(**fields), rows, _shells(homes, distances, n_shells)
        )
        density, homes, _, _ = self._assign(trial, rows)  # one step of hard EM shapes the shells
        grown = self._added(past, density, rows, homes)
        grown, is_used = grown._replace(intake=grown.intake * (past.sizes > 0)), grown.sizes > 0
        return self._divided(grown.select(is_used), past.select(is_used))

    def _divided(self, sketch: Sketch, before: Sketch) -> Sketch:
        """Each busy cell gives a few rows' worth to a new one, on the side to which it is moving.

        Their sum is unchanged. Being light, the new cell soon takes the shape of the rows it wins.
        """
        is_busy = np.minimum(sketch.intake, sketch.sizes) >= self._most_intake(sketch)
        if not is_busy.any():
            return sketch
        cells, sizes, labels, _ = sketch.select(is_busy)
        layout, scales = cells.layout, np.sqrt(sketch.typical_variances())
        gaps = split_off(cells, np.arange(len(sizes)), scales).means[: len(sizes)] - cells.means
        moves = (cells.means - before.cells.means[is_busy]) / scales
        gaps *= np.copysign(1.0, (gaps / scales * moves).sum(axis=1))[:, None]
        small = self._shape_rows / sizes
        large = 1 - small
        within = cells.matrices - layout.outer(cells.counts * small * large, gaps)
        sketch = sketch.select(~is_busy)
        narrow = (1 - _NARROWING / self.n_features**0.5) * small
        for share, offset, spread in (large, -small, 1 - narrow), (small, large, narrow):
            means, scatter = cells.means + offset[:, None] * gaps, within * layout.sizes(spread)
            part = Statistics.of(layout, share * cells.counts, means, scatter)
            sketch = sketch.join(Sketch.of(part, share * sizes, labels))
        return sketch


def _founders(rows: Rows, candidates: Array, most: int) -> tuple[Array, Array]:
    """The rows that start cells now, and the others. Imputed values would misplace a cell."""
    if rows.has_missing:
        n_missing = np.isnan(rows.X[candidates]).sum(axis=1)
        candidates = candidates[np.argsort(n_missing, kind="stable")]
        most = min(most, int(np.count_nonzero(n_missing == n_missing.min())))
    return candidates[:most], candidates[most:]


def _shells(homes: Array, distances: Array, n_shells: Array) -> Array:
    """Reassign the rows of cell m, by distance, to ``n_shells[m]`` cells after the others."""
    taken, order = np.bincount(homes, minlength=len(n_shells)), np.lexsort((distances, homes))
    cell, rank = places_in_runs(taken)
    first = len(n_shells) + n_shells.cumsum() - n_shells
    moved = np.empty_like(homes)
    moved[order] = np.where(
        n_shells[cell], first[cell] + rank * n_shells[cell] // taken[cell], cell
    )
    return moved


@dataclasses.dataclass(frozen=True)
class _Part:
    """The sketch of some batches of a source, which adds to that of others."""

    sketcher: Sketcher
    sketch: Sketch | None

    def __add__(self, other: "_Part") -> "_Part":
        if self.sketch is None or other.sketch is None:
            return other if self.sketch is None else self
        return _Part(self.sketcher, self.sketcher.bounded(self.sketch.join(other.sketch)))
