"""What every density provides, and its translation for the kernels."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from ..layouts import FULL, Array, Layout
from ..recipe import Recipe, Stage
from ..records import Model, Moments, Precision
from ..rows import Rows

_NO_TABLE = np.empty((1, 0, 0))
_NO_ORIGIN = {name: np.empty((1, 0, 0), name) for name in ("float64", "float32")}
# The smallest responsibility kept when nothing may be skipped: its products stay normal numbers.
LEAST_LOG = {"float64": -300.0, "float32": -50.0}
_ROUNDING = {name: float(np.finfo(name).eps) / 2 for name in LEAST_LOG}


@dataclasses.dataclass(frozen=True)
class Density(abc.ABC):
    """K weighted components in float64. Every array may have one leading axis of P problems."""

    layout: Layout
    constants: Array  # (K,), each log density at its own mean, plus the log weight
    means: Array  # (K, d)
    factors: Array  # in the layout: lower triangles L, with L'L the precision, or inverse sds
    shares: Array | None = None  # (K,), N_k / n, which sets the cutoffs; None skips no row

    #: Whether its stages change the tile's rows from one component to the next.
    rewrites_rows: ClassVar[bool] = False
    #: Whether its stages sum something else, from which `converted` finds the rows' moments.
    converts_moments: ClassVar[bool] = False
    #: Whether ``tile.r`` has a last row that is no component's.
    has_background: ClassVar[bool] = False

    @classmethod
    def row_cost(cls, recipe: Recipe) -> int:
        """Roughly the arithmetic that a pass spends on a row."""
        return recipe.layout.row_cost(recipe.n_features, recipe.n_components)

    @classmethod
    @abc.abstractmethod
    def density_stages(cls, recipe: Recipe) -> list[Stage]:
        """The stages that fill ``tile.r`` with weighted log densities."""

    @classmethod
    @abc.abstractmethod
    def moment_stages(cls, recipe: Recipe) -> list[Stage]:
        """The stages that follow the softmax to sum counts and moments."""

    @classmethod
    def imputing_stages(cls, recipe: Recipe) -> list[Stage]:
        """The stages that add, to a copy of the rows, the mean of what was not observed."""
        return []

    def for_rows(self, rows: Rows) -> "Density":
        """The density that serves these rows, as when they have missing values."""
        return self

    def converted(self, sums: Moments) -> Moments:
        return sums

    def further_tallies(self, second: Array, weight_scale: float) -> dict[str, Array]:
        """What its stages sum for each component in `Sums.second`, besides the scatter."""
        return {}

    @property
    def table(self) -> Array | None:
        """What its stages read from `Model.table`: float64, of two dimensions for each problem."""
        return None

    def is_safe_in_float32(self) -> bool:
        return False

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))

    def as_full(self) -> Self:
        factors = self.layout.to_full(self.factors, *self.means.shape[-2:])
        return self.replace(layout=FULL, factors=np.ascontiguousarray(factors))

    def _cutoffs(self, precision: Precision) -> Array:
        """A row is skipped when all such rows together would be lost in the rounding of N_k."""
        least = LEAST_LOG[precision]
        if self.shares is None:
            return np.full(self.means.shape[-2], least)
        return np.log(self.shares * _ROUNDING[precision] + math.exp(least))

    def for_kernels(
        self, recipe: Recipe, padded_width: int, centres: Array | None, query: Array | None
    ) -> Model:
        """The parameters as `Work.models`, in which a leading axis of length 1 is shared."""
        precision, (K, d), table = recipe.precision, self.means.shape[-2:], self.table
        means, factors, origin = self.means, self.factors, _NO_ORIGIN[precision]
        padded = means if centres is None else centres
        if self.layout.is_pooled:
            heaviest = self.constants.argmax(axis=-1)[..., None, None]
            origin = np.take_along_axis(padded, heaviest, axis=-2).astype(precision)
            means = self.layout.whiten(factors, means - origin)
        if padded_width > d:
            padded, unpadded = np.zeros((*padded.shape[:-1], padded_width)), padded
            padded[..., :d] = unpadded
        cutoffs = self._cutoffs(precision) if recipe.goal.skips else np.full(K, -np.inf)
        M, h, w = factors.shape[-3:]
        constants, factors = self.constants, factors.reshape(-1, M * h, w)
        return Model(
            np.asarray(constants if constants.ndim == 2 else constants[None], precision, "C"),
            np.asarray(cutoffs if cutoffs.ndim == 2 else cutoffs[None], precision, "C"),
            np.asarray(means if means.ndim == 3 else means[None], precision, "C"),
            np.asarray(factors, precision, "C"),
            origin if origin.ndim == 3 else origin[None],
            np.asarray(padded if padded.ndim == 3 else padded[None], precision, "C"),
            _NO_TABLE if table is None else _with_problem_axis(table),
            _NO_TABLE if query is None else _with_problem_axis(query),
        )


def _with_problem_axis(table: Array) -> Array:
    return np.asarray(table if table.ndim == 3 else table[None], np.float64, "C")
