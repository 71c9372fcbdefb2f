"""Which stages a pass runs, for its goal and the shape of its model."""

from typing import NamedTuple

from .jit.target import BLOCK, TALL, TILE_BYTES, VECTOR_BYTES
from .stages import assign, density, emit, gates, load, missing, missing_axes, moments, rowwise

# Beyond this, one thread's lanes would crowd out the cache, and moments are summed row-wise.
_MOST_LANE_BYTES = 1 << 23


def row_cost(form: str, d: int, n_components: int) -> int:
    """Roughly the arithmetic that a pass spends on a row."""
    if form == "full":
        return n_components * (d * d + 5 * d + 24)
    return n_components * (6 * d + 24) + (d * d if form == "tied" else 0)


class Recipe(NamedTuple):
    """All that the choice of stages and the size of their scratch space depend on."""

    goal: str  # "moments", or a key of `_FINISHES`
    precision: str
    element: str  # the dtype of the rows
    n_features: int
    n_components: int
    form: str  # of the Gaussians
    assignment: str = "soft"  # or "entropy" (soft, with sum r log r), "hard" or "given"
    labelled: bool = False
    holes: bool = False
    paired: bool = False  # whether the last columns come from `Rows.given`

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // (8 if self.precision == "float64" else 4)

    @property
    def tile_rows(self) -> int:
        return self.lanes * TILE_BYTES // VECTOR_BYTES

    @property
    def diagonal(self) -> bool:
        return self.form in ("diag", "spherical")

    @property
    def solves(self) -> bool:
        """Whether rows with holes each need a linear system solved."""
        return self.holes and not self.diagonal

    @property
    def cost(self) -> int:
        return row_cost(self.form, self.n_features, self.n_components)

    @property
    def sparse_limit(self) -> int:
        """Up to how many of a tile's rows the row-wise moments are the cheaper; 0 for never."""
        d, lanes = self.n_features, self.lanes
        if self.goal != "moments" or self.form == "tied" or d < 6:
            return 0
        if self.diagonal and self.assignment == "hard":  # too brief a use to repay the compiling
            return 0
        vectors = -(-d // lanes)
        if self.diagonal:
            dense, fixed, per_row = 4 * d, 60 + 10 * vectors, 12 + 8 * vectors
        elif d > 5 * lanes or self.n_components * d * d * VECTOR_BYTES > _MOST_LANE_BYTES:
            return self.tile_rows
        else:
            products = (d + TALL) * (vectors + 1) // 2
            dense, fixed, per_row = d * (d + 7) // 2, 60 + 3 * products, 12 + 8 * vectors + products
        limit = (dense * self.tile_rows // lanes - fixed) // per_row
        return 0 if self.holes else min(limit, self.tile_rows - 1)

    @property
    def uses_lanes(self) -> bool:
        return self.goal == "moments" and self.sparse_limit < self.tile_rows

    @property
    def padded_width(self) -> int:
        multiple = max(self.lanes, TALL) if self.sparse_limit else 1
        if self.form == "tied":
            multiple = BLOCK
        return self.n_features + -self.n_features % multiple

    @property
    def odd_block(self) -> int:
        """The height of the one block of columns that may be short."""
        return (self.n_features - 1) % BLOCK + 1


class Pipeline(NamedTuple):
    """Addresses of stages, as in `Schedule`."""

    stages: list[int]
    inner: list[int]
    flushes: list[int]


def _density(recipe: Recipe) -> list[int]:
    precision, d = recipe.precision, recipe.n_features
    if recipe.form == "tied":
        return [
            density.whiten(precision, recipe.odd_block),
            density.axis_density(precision, "tied"),
        ]
    if recipe.diagonal and recipe.holes:
        return [missing_axes.masked_density(precision)]
    if recipe.diagonal:
        return [density.axis_density(precision, recipe.form)]
    if d <= BLOCK:
        return [density.narrow_density(precision, d)]
    prune = d > 3 * BLOCK and recipe.goal != "curvature"
    return [density.full_density(precision, recipe.odd_block, prune)]


def _moments(recipe: Recipe) -> list[int]:
    precision = recipe.precision
    if recipe.form == "tied":
        return [moments.pooled_moments(precision)]
    if recipe.diagonal and recipe.holes:
        return [missing_axes.masked_moments(precision)]
    stages = [rowwise.rowwise_moments(precision, recipe.diagonal)] if recipe.sparse_limit else []
    if recipe.diagonal:
        stages.append(moments.diagonal_moments(precision, recipe.odd_block))
    elif recipe.uses_lanes:
        stages.append(moments.full_moments(precision, recipe.odd_block, recipe.n_features > BLOCK))
    return stages


def _assignment(recipe: Recipe) -> list[int]:
    stages = [assign.obey_labels(recipe.precision)] if recipe.labelled else []
    if recipe.assignment == "hard":
        return [*stages, assign.hardmax(recipe.precision)]
    return [*stages, assign.softmax(recipe.precision, recipe.assignment == "entropy")]


# For each goal but "moments": whether it needs the softmax, and the stages that end it.
_FINISHES = {
    "log_likelihood": (True, []),
    "log_prob": (True, [emit.emit_log_prob]),
    "responsibilities": (True, [assign.weigh, emit.emit_table]),
    "imputed": (True, [assign.weigh]),
    "component_log_prob": (False, [emit.find_likeliest, emit.emit_table]),
    "labels": (False, [emit.find_likeliest]),
    "certainty": (True, [emit.tally_certainty]),
    "merges": (True, [emit.tally_merges]),
    "regression": (True, [gates.emit_regression]),
    "curvature": (True, [gates.tally_curvature]),
}


def pipeline(recipe: Recipe) -> Pipeline:
    """The stages for a recipe, compiled or loaded from the cache as they are first needed."""
    precision = recipe.precision
    stages, inner, flushes = [load.load_rows(precision, recipe.element)], [], []
    stages += [load.load_last_columns(precision)] if recipe.paired else []
    is_soft, finish = _FINISHES.get(recipe.goal, (True, [assign.weigh]))
    if recipe.assignment == "given":
        stages.append(load.load_responsibilities(precision))
    else:
        inner = _density(recipe)
        wrappers = (missing.find_holes, missing.marginal_density) if recipe.solves else ()
        stages += [wrapper(precision) for wrapper in wrappers] or inner
        stages += _assignment(recipe) if is_soft else []
    stages += [step(precision) for step in finish]
    if recipe.goal == "imputed":
        fill = missing.emit_imputed if recipe.solves else missing_axes.emit_blended_means
        stages.append(fill(precision))
    if recipe.goal == "moments":
        if recipe.solves:
            inner = inner + _moments(recipe)
            stages.append(missing.expected_moments(precision))
            flushes.append(missing.flush_holes(precision))
        else:
            stages += _moments(recipe)
        if recipe.uses_lanes:
            flushes.append(moments.flush_lanes(precision, not recipe.diagonal))
    return Pipeline(stages, inner, flushes)
