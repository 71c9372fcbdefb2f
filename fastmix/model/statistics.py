"""Sufficient statistics, which add."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar

from ..kernels import Array, Covariances, Gaussians, Request, Rows, Totals, run_pass
from .validation import as_parameter, as_rows, explain_non_finite

#: The kind of scatter that each form of covariance needs.
KINDS = {"full": "full", "tied": "pooled", "diag": "diagonal", "spherical": "diagonal"}


def checked_pass(rows: Rows, gaussians: Gaussians, request: Request) -> Totals:
    """`run_pass`, with an error that names the cause when the rows are not finite."""
    try:
        return run_pass(rows, gaussians, request)
    except FloatingPointError:
        barred = np.flatnonzero(gaussians.constants == -np.inf)
        if rows.labels is not None and np.isin(barred, rows.labels).any():
            raise ValueError(
                f"labels puts rows in components of weight 0, among {barred.tolist()}."
            ) from None
        explain_non_finite(rows)


def outer_sums(kind: str, weights: Array, vectors: Array) -> Array:
    """``weights[k] * outer(vectors[k], vectors[k])``, laid out as scatter of this kind."""
    scaled = vectors * np.sqrt(weights)[:, None]
    if kind == "pooled":
        return (scaled.T @ scaled)[None]
    return scaled[:, None, :] * (scaled[:, :, None] if kind == "full" else scaled[:, None, :])


class Statistics:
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

    Attributes
    ----------
    log_likelihood : float or None
        The weighted total over rows, when a mixture gave the responsibilities.
    r_log_r : float or None
        The weighted sum of r log r over rows and components, when it was asked for.
    """

    counts: Array
    means: Array
    kind: str
    log_likelihood: float | None = None
    r_log_r: float | None = None
    #: The scatter as the kernels lay it out: (K, d, d), (K, 1, d) or (1, d, d).
    blocks: Array
    #: The covariances, when the pass that gave these statistics went on to update them.
    solved: Covariances | None = None
    #: The least precision in which any of the products were taken.
    precision: str = "float64"

    def __init__(
        self, counts: ArrayLike, means: ArrayLike, scatter: ArrayLike, kind: str = "full"
    ) -> None:
        self.means = check_array(means, dtype=np.float64, copy=True, input_name="means")
        K, d = self.means.shape
        shapes = {"full": (K, d, d), "diagonal": (K, d), "pooled": (d, d)}
        if kind not in shapes:
            raise ValueError(f"kind must be one of {list(shapes)}, got {kind!r}.")
        self.kind, self.counts = kind, as_parameter(counts, (K,), "counts")
        if self.counts.min() < 0:
            raise ValueError("counts must not be negative.")
        scatter = as_parameter(scatter, shapes[kind], "scatter")
        self.blocks = scatter.reshape(1 if kind == "pooled" else K, -1, d)
        if kind != "diagonal":
            skew = np.abs(self.blocks - self.blocks.transpose(0, 2, 1)).max(axis=(1, 2))
            if (skew > 1e-5 * np.abs(self.blocks).max(axis=(1, 2))).any():
                raise ValueError("scatter must be symmetric.")
        self._seal()

    def _seal(self) -> None:
        for values in (self.counts, self.means, self.blocks):
            values.setflags(write=False)

    @classmethod
    def of(cls, kind: str, counts: Array, means: Array, blocks: Array, **extras: Any) -> Self:
        """Wrap trusted arrays without checking or copying them.

        :meta private:
        """
        self = object.__new__(cls)
        vars(self).update(kind=kind, counts=counts, means=means, blocks=blocks, **extras)
        self._seal()
        return self

    @classmethod
    def from_responsibilities(
        cls, X: ArrayLike, resp: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "Statistics":
        """Full statistics from any soft assignment.

        Parameters
        ----------
        X : array-like of shape (n, d)
        resp : array-like of shape (n, K)
            Not negative. The rows need not sum to 1.
        sample_weight : array-like of shape (n,), optional
        """
        rows = as_rows(X, sample_weight)
        given = check_array(resp, dtype=np.float64, ensure_non_negative=True, input_name="resp")
        if len(given) != len(rows.X):
            raise ValueError(f"resp has {len(given)} rows, but X has {len(rows.X)}.")
        return assigned(Rows(rows.X, rows.weights, given=given), given.shape[1], "full")

    @classmethod
    def from_labels(
        cls,
        X: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        n_components: int | None = None,
    ) -> "Statistics":
        """Full statistics from a hard assignment.

        Parameters
        ----------
        X : array-like of shape (n, d)
        labels : array-like of shape (n,)
            Component numbers from 0. Rows labelled -1 are left out.
        sample_weight : array-like of shape (n,), optional
        n_components : int, optional
            By default the largest label plus 1.
        """
        rows = as_rows(X, sample_weight, labels)
        if rows.top_label < 0:
            raise ValueError("labels has no known label.")
        if n_components is None:
            n_components = rows.top_label + 1
        check_scalar(n_components, "n_components", Integral, min_val=1)
        return assigned(rows, n_components, "full")

    @property
    def scatter(self) -> Array:
        """C_k about the means: ndarray of shape (K, d, d), (K, d) or (d, d), by ``kind``."""
        if self.kind == "full":
            return self.blocks
        return self.blocks[0] if self.kind == "pooled" else self.blocks[:, 0]

    @property
    def within(self) -> Array:
        """The sum of the C_k: ndarray of shape (d, d), or (d,) for diagonal scatter."""
        return self.scatter if self.kind == "pooled" else self.scatter.sum(axis=0)

    @property
    def between(self) -> Array:
        """The scatter of the means about the grand mean, shaped like `within`."""
        offsets = self.means - self.means[self.counts.argmax()]
        offsets -= self.counts @ offsets / (self.counts.sum() or 1)
        if self.kind == "diagonal":
            return self.counts @ offsets**2
        return outer_sums("pooled", self.counts, offsets)[0]

    @property
    def diagonals(self) -> Array:
        """The diagonal of each block of scatter: (K, d), or (1, d) if pooled.

        :meta private:
        """
        return self.blocks[:, 0] if self.kind == "diagonal" else self.blocks.diagonal(0, 1, 2)

    def as_kind(self, kind: str) -> "Statistics":
        """These statistics with less of the scatter.

        :meta private:
        """
        if kind == self.kind:
            return self
        if self.kind != "full":
            raise ValueError(f"This needs {kind} scatter, but the statistics hold {self.kind}.")
        blocks = self.within[None] if kind == "pooled" else self.diagonals[:, None].copy()
        extras = {"log_likelihood": self.log_likelihood, "r_log_r": self.r_log_r}
        return Statistics.of(kind, self.counts, self.means, blocks, **extras)

    def select(self, components: Array) -> "Statistics":
        """The chosen components, by mask or by number. Pooled scatter stays whole.

        :meta private:
        """
        blocks = self.blocks if self.kind == "pooled" else self.blocks[components]
        return Statistics.of(self.kind, self.counts[components], self.means[components], blocks)

    def scaled(self, factor: float) -> "Statistics":
        """The statistics of the same rows with their weights multiplied by ``factor``.

        :meta private:
        """
        return Statistics.of(self.kind, self.counts * factor, self.means, self.blocks * factor)

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if other.kind != self.kind or other.means.shape != self.means.shape:
            raise ValueError(f"Cannot add {self!r} and {other!r}.")
        counts = self.counts + other.counts
        share = np.divide(other.counts, counts, out=np.zeros_like(counts), where=counts > 0)
        gap = other.means - self.means
        # Step from the heavier mean, so that the place of an empty component costs no digits.
        ahead = share[:, None]
        means = np.where(ahead > 0.5, other.means - (1 - ahead) * gap, self.means + ahead * gap)
        blocks = self.blocks + other.blocks + outer_sums(self.kind, self.counts * share, gap)
        extras = {
            name: getattr(self, name) + getattr(other, name)
            for name in ("log_likelihood", "r_log_r")
            if getattr(self, name) is not None and getattr(other, name) is not None
        }
        precision = min(self.precision, other.precision)
        return Statistics.of(self.kind, counts, means, blocks, precision=precision, **extras)

    def __radd__(self, other: object) -> "Statistics":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __repr__(self) -> str:
        K, d = self.means.shape
        return f"<Statistics of {K} components and {d} features, with {self.kind} scatter>"


def block_statistics(gaussians: Gaussians, request: Request, rows: Rows) -> Statistics:
    """One pass over one block of rows."""
    totals = checked_pass(rows, gaussians, request)
    kind = KINDS[gaussians.form]
    return Statistics.of(
        "full" if rows.has_holes and kind == "pooled" else kind,
        *totals.moments,
        log_likelihood=None if request.assignment == "given" else totals.log_likelihood,
        r_log_r=totals.r_log_r if request.assignment == "entropy" else None,
        solved=totals.covariances,
        precision=totals.precision,
    ).as_kind(kind)


def unit_gaussians(form: str, means: Array) -> Gaussians:
    """Gaussians of unit variance and no weights, for passes that need only their places."""
    K, d = means.shape
    factors = {"full": (K, 0, d), "tied": (1, d, d), "diag": (K, 1, d), "spherical": (K, 1, 1)}
    return Gaussians(form, np.zeros(K), means, np.ones(factors[form]))


def assigned(rows: Rows, n_components: int, form: str, n_jobs: int | None = None) -> Statistics:
    """Statistics from the rows' own labels or responsibilities: means first, then scatter."""
    request = Request(assignment="given", n_jobs=n_jobs, precision="float64")
    means = np.zeros((n_components, rows.X.shape[1]))
    for _ in range(2):  # the second round takes out the rounding of the first
        rough = block_statistics(unit_gaussians("diag", means), request, rows)
        means, before = rough.means, means
        if (rough.counts[:, None] * (means - before) ** 2 <= 1e12 * rough.diagonals).all():
            break
    constants = np.where(rough.counts > 0, 0.0, -np.inf)  # a tied origin must be within the data
    return block_statistics(
        unit_gaussians(form, means)._replace(constants=constants), request, rows
    )
