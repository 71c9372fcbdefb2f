"""What a stream remembers, and the incremental EM step (Neal and Hinton 1998) of most calls.

That step adds a batch's statistics to the earlier ones, whose rows stay with the components that
first took them. So now and then the mixture is fitted again, to a sketch of all the rows.
"""

import dataclasses
import math
import operator
from typing import NamedTuple, Self

import numpy as np

from ...data import InMemory, Source
from ...data.summary import Summary
from ...kernels import DIAGONAL, Array, Layout, Rows
from ...model import Mixture, Statistics
from ...model.expectation import expect
from ...model.maximization import Maximizer, find_empty
from ..floor import RELATIVE_FLOOR, grid_steps
from ..shrinkage import shrinkage_prior
from .absorbing import Sketcher
from .merging import without_small_cells
from .sketch import Sketch, cell_layout, rows_for_shape

# A refit is due when the stream has grown by this factor,
_GROWTH = 1.25
# or when new rows have moved the mean log-likelihood of all of them by this much.
_MOST_SURPRISE = 0.05
_ROWS_FOR_STEPS = 1024


class Stream(NamedTuple):
    """What is remembered of the rows that a model has seen."""

    n_rows: int = 0
    weight: float = 0.0  # less what `forgetting` took
    statistics: Statistics | None = None  # from which the mixture came
    #: None after `fit`, or an assignment, when the mixture itself stands for the rows.
    sketch: Sketch | None = None
    steps: Array | None = None  # (d,), of each column's grid, or NaN while that is unknown
    seed: int = 0
    #: At the last refit: the number of rows, and their mean log-likelihood.
    n_refitted: int = 0
    baseline: float = 0.0
    #: The log-likelihood of the rows since, less the baseline's, with a mean row weighing 1.
    surprise: float = 0.0

    @property
    def size(self) -> float:
        """The rows that are remembered."""
        return float(self.n_rows if self.sketch is None else self.sketch.sizes.sum())

    @property
    def needs_refit(self) -> bool:
        if self.statistics is None or self.n_rows >= _GROWTH * self.n_refitted:
            return True
        n_new = min(self.n_rows - self.n_refitted, self.size)
        noise = 3 * math.sqrt(self.statistics.means.shape[1] * n_new)
        return abs(self.surprise) > _MOST_SURPRISE * self.size + noise

    def is_too_short(self, n_rows: int, n_components: int) -> bool:
        """Whether so many rows are too few for what is fitted to them to be worth keeping."""
        assert self.sketch is not None
        cells = self.sketch.cells
        return n_rows < n_components * rows_for_shape(cells.layout, cells.means.shape[1])

    def random_state(self) -> np.random.RandomState:
        return np.random.RandomState([self.seed, *divmod(self.n_rows, 2**32)])

    def suits(self, mixture: Mixture) -> bool:
        """Whether a stream that was read from a file, with a sketch, can go on with this model."""
        assert self.sketch is not None
        (cells, sizes, labels, intake), (K, d) = self.sketch, mixture.means.shape
        numbers = np.hstack([sizes, intake, self.baseline, self.surprise])
        return bool(
            cells.layout is cell_layout(mixture.family.layout)
            and cells.means.shape[1] == d
            and np.asarray(self.steps).shape == (d,)
            and sizes.shape == labels.shape == intake.shape == cells.counts.shape
            and np.isfinite(numbers).all()
            and min(sizes.min(), cells.counts.min()) > 0
            and labels.dtype.kind == "i"
            and -1 <= labels.min() <= labels.max() < K
            and 0 <= operator.index(self.seed) < 2**32
            and 0 <= self.n_refitted <= self.n_rows
        )

    def without_rows(self) -> "Stream":
        """The stream as it may be saved: with no cell so small that it discloses its rows."""
        return self._replace(sketch=self.sketch and without_small_cells(self.sketch))


class Update(NamedTuple):
    """What a call leaves."""

    stream: Stream
    mixture: Mixture
    maximizer: Maximizer
    shrinkage: float

    @classmethod
    def of(cls, stream: Stream, mixture: Mixture, maximizer: Maximizer, shrinkage: float) -> Self:
        """The statistics follow an M-step that reseeded or dropped components."""
        assert stream.statistics is not None
        if len(mixture.empty) < len(stream.statistics.counts) or mixture.weights @ mixture.empty:
            statistics = _statistics_of(mixture, stream.weight, maximizer.safeguards.ridge)
            stream = stream._replace(statistics=statistics)
        return cls(stream, mixture, maximizer, shrinkage)


def _statistics_of(mixture: Mixture, weight: float, ridge: Array) -> Statistics:
    """The statistics of rows of this total weight that the mixture fits exactly."""
    layout, shares = mixture.family.layout.scatter, mixture.weights / mixture.weights.sum()
    covariances = mixture.factored.matrices * np.ones(len(ridge))
    # A covariance that was assigned by hand need not hold the ridge.
    ridges = np.minimum(ridge, layout.diagonals(covariances))
    scatter = (covariances - layout.from_diagonals(ridges)) * layout.sizes(weight * shares)
    return Statistics.of(layout, weight * shares, mixture.means, scatter)


def resumed(stream: Stream, source: Source, mixture: Mixture, ridge: Array) -> Stream:
    """A stream with no sketch takes the mixture's components for its cells.

    A mixture that was never fitted counts for a few rows, as heavy as those of ``source``.
    """
    if stream.sketch is not None and stream.statistics is not None:
        return stream
    n_rows, weight = stream.n_rows, stream.weight
    if not n_rows or not weight:
        n_rows = len(mixture.weights) * rows_for_shape(mixture.family.layout, source.n_features)
        weight = n_rows * source.total_weight / _count(source)
    statistics = _statistics_of(mixture, weight, ridge)
    sketch = Sketch.of_components(statistics, n_rows)
    entropies = source.n_features / 2 - mixture.density.constants  # if no components overlap
    baseline = -float(mixture.weights @ np.where(mixture.weights > 0, entropies, 0.0))
    return Stream(n_rows, weight, statistics, sketch, stream.steps, stream.seed, n_rows, baseline)


def rows_like(mixture: Mixture, source: Source) -> Source:
    """Rows by which to measure the columns of a mixture that was never fitted."""
    return InMemory(Rows(mixture.sample(_ROWS_FOR_STEPS, 0)[0]), source.engine)


def _recounted(statistics: Statistics, counts: Array) -> Statistics:
    """The same means and covariances, as if from other numbers of rows."""
    scatter = statistics.covariances * statistics.layout.sizes(counts)
    return Statistics.of(statistics.layout, counts, statistics.means, scatter)


def _faded_sum(past: Statistics, new: Statistics, kept: float, least: float) -> Statistics:
    """The sum, but each component's place and shape resist as if it had a count of ``least``.

    Or else a rare component would collapse onto the few of its rows that have not faded.
    """
    is_rare = (past.counts < least) & ~find_empty(past.counts)
    past = past.scaled(kept)
    if not is_rare.any() or past.layout.is_pooled:
        return past + new
    steadied = _recounted(past, np.where(is_rare, kept * least, past.counts))
    return _recounted(steadied + new, past.counts + new.counts)


def _finer_steps(steps: Array | None, source: Source) -> Array:
    """The finest grid that any batch has shown, which the statistics of cells could not."""
    rows = source.rows or source.sample(_ROWS_FOR_STEPS, np.random.default_rng(0))
    X = rows.X if rows.weights is None else rows.X[rows.weights > 0]
    columns = np.array(X[:: math.ceil(len(X) / _ROWS_FOR_STEPS)].T, np.float64, order="C")
    if len(X) > 1:
        found = grid_steps(np.sort(columns))[0]
    else:  # one row shows no gap, but it shows which columns are not whole numbers
        found = np.where(np.isnan(columns), np.nan, np.round(columns) == columns)[:, 0]
    return found if steps is None else np.fmin(steps, found)


def _count(source: Source) -> int:
    """The rows that have any weight, if possible without a pass."""
    rows = source.rows
    if rows is None:
        return source.summary.n_rows
    return len(rows.X) if rows.weights is None else int(np.count_nonzero(rows.weights))


def advance(
    stream: Stream, source: Source, layout: Layout, n_components: int, kept: float
) -> Stream:
    """Sketch a batch, after the past has been left with the share ``kept`` of its weight."""
    past = stream.sketch if kept else None
    if past is not None and kept < 1:
        past = past.scaled(kept).without_faint_cells()
    engine, seed = source.engine.exact, stream.seed + stream.n_rows
    sketcher = Sketcher(cell_layout(layout), n_components, source.n_features, engine, seed)
    return stream._replace(
        n_rows=stream.n_rows + _count(source),
        weight=kept * stream.weight + source.total_weight,
        sketch=sketcher.absorb(past, source),
        steps=_finer_steps(stream.steps, source),
    )


def add_statistics(
    stream: Stream, source: Source, mixture: Mixture, kept: float
) -> tuple[Stream, float]:
    """The E-step on a batch, and the batch's mean log-likelihood."""
    # These sums join others, so they need no digits far below the components' own variances.
    narrowest = mixture.family.layout.diagonals(mixture.factored.matrices).min(axis=0)
    new = expect(source, mixture.density.replace(shares=None), floor=narrowest)
    past = stream.statistics
    assert past is not None and new.log_likelihood is not None
    row_weight = stream.weight / stream.size
    least = rows_for_shape(past.layout, source.n_features) * row_weight
    statistics = past + new if kept == 1 else _faded_sum(past, new, kept, least)
    surprise = (new.log_likelihood - stream.baseline * source.total_weight) / row_weight
    stream = stream._replace(statistics=statistics, surprise=kept * stream.surprise + surprise)
    return stream, new.log_likelihood / source.total_weight


def shrunk(
    stream: Stream, maximizer: Maximizer, statistics: Statistics, strength: float | None
) -> tuple[float, Maximizer]:
    """The strength of shrinkage for all the rows so far, and the M-step with it."""
    sketch, size, d = stream.sketch, stream.size, statistics.means.shape[1]
    assert sketch is not None
    no_moments = Statistics.of(DIAGONAL, np.zeros(d), np.zeros((d, 1)), np.zeros((d, 1, 1)))
    sizes = Summary(math.ceil(size), {0: stream.weight}, stream.weight / size**0.5, no_moments)

    def floor() -> Array:
        return np.maximum(maximizer.safeguards.floor, RELATIVE_FLOOR * sketch.typical_variances())

    shares = statistics.counts / stream.weight
    used, prior = shrinkage_prior(
        maximizer.family, sizes, shares, lambda: statistics, floor, strength
    )
    if prior is None:
        return 0.0, maximizer
    return float(used), dataclasses.replace(maximizer, prior=prior.plus(maximizer.prior))


def step(stream: Stream, maximizer: Maximizer, mixture: Mixture, strength: float | None) -> Update:
    """The M-step on all that is remembered. ``strength`` is that of shrinkage, or None."""
    assert stream.statistics is not None
    used, maximizer = shrunk(stream, maximizer, stream.statistics, strength)
    return Update.of(stream, maximizer(stream.statistics, mixture), maximizer, used)
