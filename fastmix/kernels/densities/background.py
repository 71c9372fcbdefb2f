"""Gaussians over a background, which is a last row of ``tile.r`` and sums no moments."""

import dataclasses
from typing import Any

import numpy as np

from ..jit.grid import fma, zeros
from ..jit.memory import lanes, load, store
from ..jit.target import STRIP
from ..layouts import Array
from ..recipe import Recipe, Stage, stage
from ..records import Job, Precision, Span, Sums, Tile
from ..rows import Rows
from .base import LEAST_LOG, Density
from .gaussian import Gaussians


@stage(scratch=lambda recipe: {"r": recipe.panel(recipe.n_components + 1)})
def background_density(precision: Precision) -> Any:
    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        x, r = tile.x, tile.r
        for t in range(0, span.padded, STRIP * lanes(r)):
            level = zeros(r, 1, STRIP) + job.model.table[0, 0]
            for j in range(len(x)):  # an infinite value must be reported, not taken for an outlier
                level = fma(load(x, j, t, 1, STRIP), 0.0, level)
            store(r, span.stop, t, level)

    return run


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverBackground(Gaussians):
    """The stages that assign responsibilities treat the background as one more component."""

    level: Array  # (1,), its log density plus its log weight
    has_background = True

    @classmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        return [*Gaussians.density_stages(recipe), background_density(recipe.precision)]

    def for_rows(self, rows: Rows) -> Density:
        rows.check_exact("a background")
        return self

    @property
    def table(self) -> Array:
        return self.level[..., None]

    def _cutoffs(self, precision: Precision) -> Array:
        """Its share may start near 0 and grow many times over, so none of it is skipped."""
        own = super()._cutoffs(precision)
        least = np.full((*own.shape[:-1], 1), LEAST_LOG[precision])
        return np.concatenate([own, least], axis=-1)
