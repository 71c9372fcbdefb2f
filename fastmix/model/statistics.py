"""Sufficient statistics, which add."""

import math
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from ..kernels import DIAGONAL, FULL, POOLED, Array, Covariances, Engine, Layout, Rows, transposed
from ..kernels.layouts import SCATTER_LAYOUTS, Kind
from ..kernels.records import Precision
from .batch import Value, cached
from .validation import as_means, as_parameter, as_responsibilities, as_rows, as_table

# Up to this many products, NumPy has the sums before a pass is even set up.
_TINY = 1 << 14

EMPTY_SHARE = float(np.finfo(np.float64).eps)


def shares_of(counts: Array) -> Array:
    """Counts over their total, or 0 if that is 0."""
    return counts / np.add.reduce(counts, -1, keepdims=True, initial=5e-324)


def _layout_of(kind: Kind) -> Layout:
    if not isinstance(kind, str) or kind not in SCATTER_LAYOUTS:
        raise ValueError(f"kind must be one of {list(SCATTER_LAYOUTS)}, got {kind!r}.")
    return SCATTER_LAYOUTS[kind]


class Statistics(Value):
    """The counts, means and scatter of K components. ``a + b`` gives those of both sets of rows.

    Parameters
    ----------
    counts : array-like of shape (K,)
        N_k, the summed responsibilities.
    means : array-like of shape (K, d)
    scatter : array-like of shape (K, d, d), (K, d) or (d, d)
        C_k about those means: whole, its diagonal, or summed over components.
    kind : {"full", "diagonal", "pooled"}, default="full"
        Which of the three ``scatter`` is.
    """

    counts: Array
    means: Array
    layout: Layout
    #: The scatter, as the layout stores it.
    matrices: Array
    #: Whatever else the pass summed over the rows, by name.
    tallies: dict[str, Array]
    #: The least precision in which any of the products were taken.
    precision: Precision
    #: The covariances, when the pass that gave these statistics went on to update them.
    solved: Covariances | None = None

    _per_problem = "counts", "means", "matrices", "tallies"
    _shared = "layout", "precision"

    def __init__(
        self, counts: ArrayLike, means: ArrayLike, scatter: ArrayLike, kind: Kind = "full"
    ) -> None:
        places = as_means(means)
        layout, (K, d) = _layout_of(kind), places.shape
        sizes = as_parameter(counts, (K,), "counts")
        if sizes.min() < 0:
            raise ValueError("counts must not be negative.")
        matrices = as_parameter(scatter, layout.compact_shape(K, d), "scatter")
        matrices = matrices.reshape(layout.shape(K, d))
        if not layout.is_diagonal:
            skew = np.abs(matrices - transposed(matrices)).max(axis=(1, 2))
            if (skew > 1e-5 * np.abs(matrices).max(axis=(1, 2))).any():
                raise ValueError("scatter must be symmetric.")
        vars(self).update(vars(self.of(layout, sizes, places, matrices)))

    @classmethod
    def of(
        cls,
        layout: Layout,
        counts: Array,
        means: Array,
        matrices: Array,
        tallies: dict[str, Array] | None = None,
        precision: Precision = "float64",
        solved: Covariances | None = None,
    ) -> Self:
        """Wrap trusted arrays without checking or copying them.

        :meta private:
        """
        for values in (counts, means, matrices):
            values.setflags(write=False)
        return cls._from_fields(
            layout=layout,
            counts=counts,
            means=means,
            matrices=matrices,
            tallies=tallies or {},
            precision=precision,
            solved=solved,
        )

    def __getstate__(self) -> dict[str, object]:
        """The keys of the saved format, and what a pass on another machine adds to them."""
        names = "counts", "means", "scatter", "kind", "tallies", "precision"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict) -> None:
        layout, means = SCATTER_LAYOUTS[state["kind"]], state["means"]
        scatter = state["scatter"] if "scatter" in state else state["blocks"]  # as 0.1.0 has it
        matrices = scatter.reshape(*means.shape[:-2], *layout.shape(*means.shape[-2:]))
        extras = state.get("tallies"), state.get("precision", "float64")
        vars(self).update(vars(self.of(layout, state["counts"], means, matrices, *extras)))

    @classmethod
    def from_responsibilities(
        cls,
        X: ArrayLike,
        resp: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        kind: Kind = "full",
    ) -> "Statistics":
        """Statistics from any soft assignment.

        Parameters
        ----------
        X : array-like of shape (n, d)
        resp : array-like of shape (n, K)
            Not negative. The rows need not sum to 1.
        sample_weight : array-like of shape (n,), optional
        kind : {"full", "diagonal", "pooled"}, default="full"
            The scatter to sum. The last two cost less, and serve diagonal and tied covariances.
        """
        table = as_table(X)
        given = as_responsibilities(resp, len(table))
        is_tiny = table.size * given.shape[1] <= _TINY and sample_weight is None
        if is_tiny and _layout_of(kind).is_diagonal and (found := _of_few_rows(table, given)):
            return found
        rows = as_rows(table, sample_weight=sample_weight)
        return _assigned(rows.replace(responsibilities=given), given.shape[1], kind)

    @classmethod
    def from_labels(
        cls,
        X: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        n_components: int | None = None,
        *,
        kind: Kind = "full",
    ) -> "Statistics":
        """Statistics from a hard assignment.

        Parameters
        ----------
        X : array-like of shape (n, d)
        labels : array-like of shape (n,)
            Component numbers from 0. Rows labelled -1 are left out.
        sample_weight : array-like of shape (n,), optional
        n_components : int, optional
            By default the largest label plus 1.
        kind : {"full", "diagonal", "pooled"}, default="full"
            The scatter to sum.
        """
        rows = as_rows(X, sample_weight=sample_weight, labels=labels)
        if rows.top_label < 0:
            raise ValueError("labels has no known label.")
        if n_components is None:
            n_components = rows.top_label + 1
        else:
            check_scalar(n_components, "n_components", Integral, min_val=1)
        return _assigned(rows, n_components, kind)

    @property
    def kind(self) -> Kind:
        """Which scatter these are: "full", "diagonal" or "pooled"."""
        return self.layout.kind

    @property
    def log_likelihood(self) -> float | None:
        """The weighted total over rows, when a mixture gave the responsibilities."""
        return self._tally("log_likelihood")

    @property
    def r_log_r(self) -> float | None:
        """The weighted sum of r log r over rows and components, when it was asked for."""
        return self._tally("r_log_r")

    def _tally(self, name: str) -> float | None:
        return self.tallies[name].tolist() if name in self.tallies else None

    @property
    def scatter(self) -> Array:
        """C_k about the means: ndarray of shape (K, d, d), (K, d) or (d, d), by ``kind``."""
        *problems, K, d = self.means.shape
        return self.matrices.reshape(*problems, *self.layout.compact_shape(K, d))

    @property
    def within(self) -> Array:
        """The sum of the C_k: ndarray of shape (d, d), or (d,) for diagonal scatter."""
        return self._summed(self.matrices)

    @property
    def between(self) -> Array:
        """The scatter of the means about the grand mean, shaped like `within`."""
        heaviest = self.counts.argmax(axis=-1)[..., None, None]
        offsets = self.means - np.take_along_axis(self.means, heaviest, axis=-2)
        total = self.counts.sum(axis=-1)[..., None, None]
        offsets -= self.counts[..., None, :] @ offsets / np.where(total > 0, total, 1)
        layout = self.layout if self.layout.is_diagonal else POOLED
        return self._summed(layout.outer(self.counts, offsets))

    def _summed(self, matrices: Array) -> Array:
        total = matrices.sum(axis=-3)
        return total[..., 0, :] if self.layout.is_diagonal else total

    @property
    def mean_counts(self) -> Array:
        """The weight behind each mean, which is its count unless distant rows weigh less, (K,).

        :meta private:
        """
        return self.tallies.get("mean_counts", self.counts)

    @cached
    def shares(self) -> Array:
        """Each count over their total, (K,).

        :meta private:
        """
        return shares_of(self.counts)

    @cached
    def empty(self) -> Array:
        """The components whose count is lost in the rounding of the total, (K,).

        :meta private:
        """
        return self.shares <= EMPTY_SHARE

    @property
    def diagonals(self) -> Array:
        """The diagonal of each scatter matrix: (K, d), or (1, d) if pooled.

        :meta private:
        """
        return self.layout.diagonals(self.matrices)

    @property
    def covariances(self) -> Array:
        """Scatter over count, in the layout, with 0 for an empty component.

        :meta private:
        """
        return self.matrices / (self.layout.sizes(self.counts) + 1e-300)

    def in_layout(self, layout: Layout) -> "Statistics":
        """These statistics with only the scatter that covariances in this layout need.

        :meta private:
        """
        if layout.kind == self.layout.kind:
            return self
        if self.layout is not FULL:
            raise ValueError(
                f"This needs {layout.kind} scatter, but the statistics hold {self.kind}."
            )
        less = self.within[..., None, :, :] if layout.is_pooled else self.diagonals[..., None, :]
        fields = self.counts, self.means, less.copy(), self.tallies, self.precision
        return Statistics.of(layout.scatter, *fields)

    def select(self, components: Array) -> "Statistics":
        """The chosen components, by mask or by number. Pooled scatter stays whole.

        In a batch, numbers of shape (P, K') choose for each problem apart.

        :meta private:
        """
        index: tuple = (..., components)
        if components.ndim == 2:
            index = np.arange(len(components))[:, None], components
        everything = slice(None)
        matrices = self.matrices
        if not self.layout.is_pooled:
            matrices = matrices[*index, everything, everything]
        return Statistics.of(
            self.layout, self.counts[index], self.means[*index, everything], matrices
        )

    def scaled(self, factor: Array | float) -> "Statistics":
        """The statistics of the same rows with their weights multiplied by ``factor``.

        :meta private:
        """
        each = np.asarray(factor)[..., None]  # one, or one for each problem
        scatter = self.matrices * each[..., None, None]
        return Statistics.of(self.layout, self.counts * each, self.means, scatter)

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if other.layout is not self.layout or other.means.shape != self.means.shape:
            raise ValueError(f"Cannot add {self!r} and {other!r}.")
        counts, own = self.counts + other.counts, self.mean_counts
        both = own + other.mean_counts
        share = np.divide(other.mean_counts, both, out=np.zeros_like(both), where=both > 0)
        gap = other.means - self.means
        # Step from the heavier mean, so that the place of an empty component costs no digits.
        ahead = share[..., None]
        means = np.where(ahead > 0.5, other.means - (1 - ahead) * gap, self.means + ahead * gap)
        matrices = self.matrices + other.matrices + self.layout.outer(own * share, gap)
        tallies = {
            n: value + other.tallies[n] for n, value in self.tallies.items() if n in other.tallies
        }
        precision = min(self.precision, other.precision)
        return Statistics.of(self.layout, counts, means, matrices, tallies, precision)

    def __radd__(self, other: object) -> "Statistics":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __repr__(self) -> str:
        K, d = self.means.shape[-2:]
        return f"<Statistics of {K} components and {d} features, with {self.kind} scatter>"


@np.errstate(all="ignore")
def _of_few_rows(X: Array, resp: Array) -> Statistics | None:
    """Diagonal statistics, or None if they are not finite and a pass must name the cause."""
    counts, origin = np.add.reduce(resp, 0), X[0].astype(np.float64)
    means = origin + resp.T @ (X - origin) / (counts[:, None] + 1e-300)
    scatter = resp.T[:, None] @ np.square(X - means[:, None])
    is_finite = math.isfinite(np.add.reduce(scatter, None))
    return Statistics.of(DIAGONAL, counts, means, scatter) if is_finite else None


def _assigned(rows: Rows, n_components: int, kind: Kind) -> Statistics:
    from .expectation import assigned  # which imports this module

    return assigned(rows, n_components, _layout_of(kind), Engine())
