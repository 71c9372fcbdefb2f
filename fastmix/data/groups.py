"""Many problems, each with its own run of the rows of one array."""

import functools

import numpy as np

from ..kernels import Array, Engine, Rows
from ..model import batch
from ..model.grouping import consecutive_ranges, places_in_runs
from .source import InMemory
from .summary import Summary, complete_columns


class Groups(InMemory):
    """Rows with `Rows.ranges`, of positive weight and with no missing value.

    Passes, `summary` and `problem_weights` have a leading axis of problems. Nothing about one
    problem depends on the others.
    """

    def __init__(self, rows: Rows, engine: Engine) -> None:
        assert rows.ranges is not None
        super().__init__(rows, engine)
        self.ranges, self.sizes = rows.ranges, rows.ranges[:, 1] - rows.ranges[:, 0]

    @property
    def problem_weights(self) -> Array:
        return self.rows.problem_weights

    @functools.cached_property
    def summary(self) -> Summary:
        """Its sizes and weights are arrays of shape (P,)."""
        rows, totals, squares = self.rows, self.problem_weights, self.sizes
        if rows.weights is not None:
            squares = rows.replace(sample_weight=np.square(rows.weights)).problem_weights
        columns = complete_columns(self.engine.exact, rows, self.ranges[:, 0])
        fields = self.sizes, {0: totals}, np.sqrt(squares)
        return Summary(*fields, columns, rows.top_label)  # type: ignore[arg-type]

    def for_problems(self, problems: Array) -> "Groups":
        """Some problems, by mask or by number. Numbers may repeat, as for several starts."""
        ranges, weights = batch.take((self.ranges, self.problem_weights), problems)
        return Groups(self.rows.in_ranges(ranges, weights), self.engine)

    def sample(self, size: int | Array, rng: np.random.Generator) -> Rows:
        """A stratified sample of each group, of one size or a size for each, in ranges of its own.

        The groups share their random numbers, of which exactly one is drawn from ``rng``.
        """
        rows, sizes, totals = self.rows, np.minimum(self.sizes, size), self.problem_weights
        offsets = np.random.default_rng(rng.integers(2**63)).random(sizes.max())
        ranges, (group, place) = consecutive_ranges(sizes), places_in_runs(sizes)
        # The product keeps the last position below the number of rows, whatever the rounding.
        positions = (np.arange(len(offsets)) + offsets * (1 - 1e-9)).take(place)
        first, weights = self.ranges[:, 0].repeat(sizes), (totals / sizes).repeat(sizes)
        if rows.weights is None:
            drawn = first + (positions * (self.sizes / sizes).repeat(sizes)).astype(np.intp)
        else:
            is_whole = (sizes == self.sizes).repeat(sizes)
            drawn = np.where(
                is_whole, first + place, self._by_weight(group, positions / sizes[group])
            )
            weights = np.where(is_whole, rows.weights[drawn], weights)
        return rows.take(drawn).replace(sample_weight=weights).in_ranges(ranges, totals)

    def _by_weight(self, group: Array, fractions: Array) -> Array:
        """The rows at these fractions of their groups' running weights."""
        owner, within = places_in_runs(self.sizes)
        every = self.ranges[owner, 0] + within
        running = np.cumsum(self.rows.weights_or_ones[every] / self.problem_weights[owner])
        found = np.searchsorted(running[:-1], group + fractions, side="right")
        return np.asarray(np.clip(every[found], self.ranges[group, 0], self.ranges[group, 1] - 1))
