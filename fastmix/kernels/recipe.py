"""What the choice of stages depends on, and what a stage declares about itself."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from numba import types

from .jit.pointers import Ref
from .jit.policy import addressed
from .jit.target import BLOCK, LINE_BYTES, PITCH_BYTES, TALL, TILE_BYTES, VECTOR_BYTES
from .layouts import Layout
from .records import SPAN, SUMS, Precision, job_type, tile_type

if TYPE_CHECKING:
    from .densities import Density
    from .goals import Goal

#: How rows are shared among components. "entropy" is "soft", and also sums r log r. "given" takes
#: the rows' own labels or responsibilities.
Assignment = Literal["soft", "entropy", "hard", "given"]
#: The shapes that a stage needs for fields of `Tile` and `Sums`.
Scratch = Mapping[str, tuple[int, ...]]

# Beyond this, one thread's lanes would crowd out the cache, and moments are summed row-wise.
_MOST_LANE_BYTES = 1 << 23


def lanes_of(precision: Precision) -> int:
    """The elements in a vector."""
    return VECTOR_BYTES // (8 if precision == "float64" else 4)


class Recipe(NamedTuple):
    """All that the stages of a pass and the size of their scratch space depend on."""

    goal: "type[Goal]"
    assignment: Assignment
    density: "type[Density]"
    layout: Layout  # of the covariances
    precision: Precision
    element: str  # the dtype of the rows
    n_features: int
    n_components: int
    n_queries: int  # the length of the goal's `query`
    is_labelled: bool
    has_outputs: bool  # whether the last columns come from the side array "outputs"
    side_element: str  # the dtype of the side array
    has_missing: bool

    @property
    def itemsize(self) -> int:
        return 8 if self.precision == "float64" else 4

    @property
    def lanes(self) -> int:
        return lanes_of(self.precision)

    @property
    def line(self) -> int:
        """The elements in a cache line."""
        return LINE_BYTES // self.itemsize

    @property
    def tile_rows(self) -> int:
        return TILE_BYTES // self.itemsize

    def panel(self, height: int) -> tuple[int, int]:
        """The shape of scratch space whose rows run along a tile."""
        return height, PITCH_BYTES // self.itemsize

    @property
    def cost(self) -> int:
        return self.density.row_cost(self)

    @property
    def _has_many_components(self) -> bool:
        """Whether each holds few of a tile's rows, and even diagonal lanes would be too large."""
        lane_bytes = 2 * self.n_components * self.n_features * VECTOR_BYTES
        return self.n_components > 2 * self.tile_rows and lane_bytes >= _MOST_LANE_BYTES

    @property
    def sparse_limit(self) -> int:
        """Up to how many of a tile's rows the row-wise moments are the cheaper; 0 for never."""
        d, lanes, is_diagonal = self.n_features, self.lanes, self.layout.is_diagonal
        if not self.goal.sums_moments or self.layout.is_pooled or d < 6:
            return 0
        if is_diagonal and self._has_many_components and not self.density.rewrites_rows:
            return self.tile_rows
        if is_diagonal and self.assignment == "hard" and not self.is_wide:
            return 0  # too brief a use to repay the compiling
        vectors = -(-d // lanes)
        if is_diagonal:
            dense, fixed, per_row = 4 * d, 60 + 10 * vectors, 12 + 8 * vectors
        elif d > 5 * lanes or self.n_components * d * d * VECTOR_BYTES > _MOST_LANE_BYTES:
            return self.tile_rows
        else:
            products = (d + TALL) * (vectors + 1) // 2
            dense, fixed, per_row = d * (d + 7) // 2, 60 + 3 * products, 12 + 8 * vectors + products
        limit = (dense * self.tile_rows // lanes - fixed) // per_row
        return 0 if self.density.rewrites_rows else min(limit, self.tile_rows - 1)

    @property
    def padded_width(self) -> int:
        multiple = max(self.lanes, TALL) if self.sparse_limit else 1
        if self.layout.is_pooled:
            multiple = BLOCK
        return self.n_features + -self.n_features % multiple

    @property
    def is_wide(self) -> bool:
        """Whether a tile outgrows the first cache, so that components should share its reads."""
        return self.n_features >= 64 and self.n_components >= BLOCK

    @property
    def short_block(self) -> int:
        """The height of the one block of columns that may be short."""
        return (self.n_features - 1) % BLOCK + 1


def _nothing(recipe: Recipe) -> dict[str, Any]:
    return {}


class Stage(NamedTuple):
    """One compiled step of a pass, and what it needs."""

    address: int
    scratch: Callable[[Recipe], Scratch] = _nothing
    #: The shapes of its results, which it adds to `Sums.tallies` in order, from `Span.tally`.
    tallies: Callable[[Recipe], Scratch] = _nothing
    #: Whether it runs on each tile, is called by another stage, or empties lanes into the sums.
    role: Literal["tile", "inner", "flush"] = "tile"


def _signature(precision: Precision, *_: Any) -> Any:
    return types.none(Ref(job_type(precision)), Ref(tile_type(precision)), Ref(SUMS), SPAN)


def stage(**declared: Any) -> Callable[[Callable[..., Any]], Callable[..., Stage]]:
    """Decorate ``factory(precision, ...)``, which returns ``run(job, tile, sums, span)``.

    The keywords are fields of `Stage`. Each variant is compiled when it is first asked for.
    """

    def decorate(factory: Callable[..., Any]) -> Callable[..., Stage]:
        address = addressed(_signature)(factory)
        return functools.wraps(factory)(lambda *variant: Stage(address(*variant), **declared))

    return decorate
