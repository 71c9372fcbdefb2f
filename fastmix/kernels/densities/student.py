"""Student's t components, whose density is another function of the same distances."""

import dataclasses
from typing import Any

import numpy as np

from ..jit.grid import fma, fnma, total, zeros
from ..jit.memory import lanes, load, store
from ..jit.target import STRIP
from ..jit.transcendental import log
from ..layouts import Array
from ..recipe import Recipe, Scratch, Stage, stage
from ..records import MASS, SCALE, UNSUMMED, Job, Model, Precision, Span, Sums, Tile
from ..rows import Rows
from .base import Density
from .gaussian import Gaussians, distance_stages, scatter_stages

# The columns of `Model.table`.
_CONSTANT, _SLOPE, _POWER = range(3)


def _two_rows_each(recipe: Recipe) -> Scratch:
    return {"work": recipe.panel(2 * recipe.n_components)}


@stage(scratch=_two_rows_each)
def student_density(precision: Precision) -> Any:
    """Turn -distance^2 / 2 into log densities. Below, x is distance^2 / dof.

    For the moments it leaves 1 / (1 + x) and the "excess", log(1 + x) - x / (1 + x). That is of
    second order in x, so a difference of sums would lose it when dof is large.
    """

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, work, table = tile.r, tile.work, job.model.table
        for k in range(span.first, span.stop):
            constant, slope, power = table[k, _CONSTANT], table[k, _SLOPE], table[k, _POWER]
            for t in range(0, span.padded, STRIP * lanes(r)):
                x = load(r, k, t, 1, STRIP) * slope
                rounded = x + 1.0
                inverse = 1.0 / rounded
                excess = fnma(rounded - 1.0, inverse, log(rounded))
                # This sum restores what adding 1 rounded away, and carries any NaN.
                log1p = fma(x, inverse, excess)
                store(r, k, t, fma(log1p, power, constant))
                store(work, 2 * k, t, inverse)
                store(work, 2 * k + 1, t, excess)

    return run


def _tallies(recipe: Recipe) -> Scratch:
    return dict.fromkeys(("counts", "mean_counts", "excess"), (recipe.n_components,))


@stage(tallies=_tallies)
def weigh_by_distance(precision: Precision) -> Any:
    """Like `weigh`, but leave r u for the moments, with u = (dof + d) / (dof + distance^2)."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, work, table, tallies = tile.r, tile.work, job.model.table, sums.tallies
        for k in range(span.first, span.stop):
            at_centre = table[k, _SLOPE] * table[k, _POWER]
            count = mean_count = excess = zeros(r, 1, STRIP)
            for t in range(0, span.padded, STRIP * lanes(r)):
                share = load(r, k, t, 1, STRIP) * load(tile.per_row, SCALE, t, 1, STRIP)
                weight = share * load(work, 2 * k, t, 1, STRIP) * at_centre
                store(r, k, t, weight)
                count += share
                mean_count += weight
                excess = fma(share, load(work, 2 * k + 1, t, 1, STRIP), excess)
            mass = total(mean_count)
            tile.masses[MASS, k] = tile.masses[UNSUMMED, k] = mass
            tallies[0, span.tally + k] += total(count)
            tallies[0, span.tally + len(table) + k] += mass
            tallies[0, span.tally + 2 * len(table) + k] += total(excess)

    return run


@dataclasses.dataclass(frozen=True, kw_only=True)
class Students(Density):
    """log density = constant - (dof + d) / 2 * log(1 + |factor (x - mean)|^2 / dof)."""

    degrees_of_freedom: Array  # (K,)

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        return [*distance_stages(recipe, may_prune=False), student_density(recipe.precision)]

    @classmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        return [weigh_by_distance(recipe.precision), *scatter_stages(recipe)]

    def for_rows(self, rows: Rows) -> Density:
        rows.check_exact("Student's t components")
        return self

    @property
    def table(self) -> Array:
        dof, d = self.degrees_of_freedom, self.means.shape[-1]
        return np.stack([self.constants, -2 / dof, (dof + d) / -2], axis=-1)

    def is_safe_in_float32(self) -> bool:
        return Gaussians(self.layout, self.constants, self.means, self.factors).is_safe_in_float32()

    def for_kernels(self, *arguments: Any) -> Model:
        """The distance stages add no constant, since the distance itself is needed."""
        model = super().for_kernels(*arguments)
        return model._replace(constants=np.zeros_like(model.constants))
