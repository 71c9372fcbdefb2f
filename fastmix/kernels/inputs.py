"""What a caller hands to a pass: rows and Gaussians, and their translation for the kernels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .jit.target import VECTOR_BYTES
from .records import PAIRS_EACH, Array, Input, Model

_NO_WEIGHTS, _NO_LABELS = np.empty(0), np.empty(0, np.intp)
_NO_BYTES, _NO_TABLE = np.empty((0, 0), np.uint8), np.empty((0, 0))
_NO_PAIRS = np.empty((0, 2), np.intp)
_NO_ORIGIN = {name: np.empty((0, 0), name) for name in ("float64", "float32")}

# Below this many products, float32 arithmetic would not repay its compilation.
_WORTH_FLOAT32 = 1 << 18
# The smallest responsibility kept when nothing may be skipped: its products stay normal numbers.
_LEAST_LOG = {"float64": -300.0, "float32": -50.0}
_ROUNDING = {name: float(np.finfo(name).eps) / 2 for name in _LEAST_LOG}


def readable(dtype: np.dtype) -> bool:
    """Whether the kernels read this dtype in place."""
    return dtype.isnative and (dtype.kind in "iu" or dtype.char in "fd")


@functools.cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out slowly, each time


def _first_bytes(table: Array) -> Array:
    return table[..., None].view(np.uint8)[..., 0]


class Rows:
    """A block of rows of any `readable` dtype and any layout. Nothing is copied.

    Parameters
    ----------
    X : ndarray of shape (n, d)
    weights : float64 ndarray of shape (n,), optional
    labels : intp ndarray of shape (n,), optional
        The component of each row, or -1.
    given : float64 ndarray of shape (n, K), optional
        Responsibilities, for a pass without a model. For any other pass, further columns of ``X``.
    allow_missing : bool
        Whether NaN marks a missing value.
    name : str
        What an error calls these rows.
    index : int
        The block's place among those of its source.
    is_rough : bool
        Whether float32 arithmetic will do, whatever the dtype.
    """

    def __init__(
        self,
        X: Array,
        weights: Array | None = None,
        labels: Array | None = None,
        given: Array | None = None,
        allow_missing: bool = False,
        name: str = "X",
        index: int = 0,
        is_rough: bool = False,
    ) -> None:
        self.X, self.weights, self.labels, self.given = X, weights, labels, given
        self.allow_missing, self.name, self.element = allow_missing, name, _name(X.dtype)
        self.index, self.may_be_single = index, is_rough or X.dtype.char == "f"
        self.top_label = -1 if labels is None else int(labels.max(initial=-1))
        self.total_weight = float(len(X) if weights is None else weights.sum())
        self.input = Input(
            _first_bytes(X),
            _NO_WEIGHTS if weights is None else np.ascontiguousarray(weights, np.float64),
            2.0 ** -math.frexp(self.total_weight / max(len(X), 1))[1] * 2,
            _NO_LABELS if labels is None else np.ascontiguousarray(labels, np.intp),
            _NO_BYTES if given is None else _first_bytes(given),
        )

    @functools.cached_property
    def has_holes(self) -> bool:
        return self.allow_missing and self.X.size > 0 and math.isnan(self.X.min())


class Gaussians(NamedTuple):
    """K weighted Gaussians in float64: log density = constant - |factor (x - mean)|^2 / 2."""

    form: str  # "full", "tied", "diag" or "spherical"
    constants: Array  # (K,)
    means: Array  # (K, d)
    factors: Array  # (K, d, d) or (1, d, d) lower triangles, or (K, 1, d) or (K, 1, 1) scales
    shares: Array | None = None  # (K,), the N_k / n to judge skipping by; None skips nothing

    def as_full(self) -> "Gaussians":
        n_components, d = self.means.shape
        factors = self.factors * np.eye(d) if self.form in ("diag", "spherical") else self.factors
        factors = np.ascontiguousarray(np.broadcast_to(factors, (n_components, d, d)))
        return self._replace(form="full", factors=factors)

    def for_holes(self) -> "Gaussians":
        """As one of the two forms that can have missing values."""
        if self.form == "spherical":
            return self._replace(form="diag", factors=self.factors * np.ones(self.means.shape[1]))
        return self.as_full() if self.form == "tied" else self


def working_precision(rows: Rows, gaussians: Gaussians, is_rough: bool) -> str:
    """float32 for many float32 rows, unless this model would lose too many digits in it."""
    X, means, factors = rows.X, gaussians.means, gaussians.factors
    if (
        not (is_rough or rows.may_be_single)
        or X.size * len(means) < _WORTH_FLOAT32
        or rows.has_holes
    ):
        return "float64"
    sharpness = np.sqrt(np.einsum("kij,kij->kj", factors, factors))
    own = factors[:, 0] if factors.shape[1] == 1 else np.einsum("kii->ki", factors)
    is_safe = (
        1e-9 < sharpness.min() <= sharpness.max() < 1e9  # squares stay within range
        and (np.abs(means) * sharpness).max() < 2048  # the means can be rounded
        and (sharpness / own).max() < 200  # no column is nearly a sum of others
    )
    return "float32" if is_safe else "float64"


def _cutoffs(gaussians: Gaussians, precision: str) -> Array:
    """A row is skipped when all such rows together would be lost in the rounding of N_k."""
    least = _LEAST_LOG[precision]
    if gaussians.shares is None:
        return np.full(len(gaussians.means), least)
    return np.log(gaussians.shares * _ROUNDING[precision] + math.exp(least))


def holes_table(gaussians: Gaussians) -> Array:
    """What the stages for missing values read from `Model.table`."""
    if gaussians.form in ("diag", "spherical"):
        scales = gaussians.for_holes().factors[:, 0]
        return np.vstack([2 * np.log(scales) - math.log(2 * math.pi), scales**-2.0])
    (n_components, d), factors = gaussians.means.shape, gaussians.factors
    table = np.zeros((d + d * d, n_components + -n_components % (VECTOR_BYTES // 8)))
    table[:d, :n_components] = gaussians.means.T
    table[d:, :n_components] = (factors.transpose(0, 2, 1) @ factors).reshape(len(factors), -1).T
    table[:, n_components:] = table[:, :1]
    return table


def kernel_model(
    gaussians: Gaussians,
    precision: str,
    padded_width: int,
    centres: Array | None = None,
    table: Array | None = None,
    pairs: Array | None = None,
    exact: bool = False,
) -> Model:
    """``gaussians`` as the stages read them. With ``exact``, every density is worked out."""
    means, factors, origin = gaussians.means, gaussians.factors, _NO_ORIGIN[precision]
    padded = means if centres is None else centres
    if padded_width > means.shape[1]:
        padded, unpadded = np.zeros((len(means), padded_width)), padded
        padded[:, : means.shape[1]] = unpadded
    if gaussians.form == "tied":
        origin = padded[None, gaussians.constants.argmax(), : means.shape[1]].astype(precision)
        means = (means - origin) @ factors[0].T
    cutoffs = np.full(len(means), -np.inf) if exact else _cutoffs(gaussians, precision)
    factors = factors.reshape(-1, factors.shape[2])
    arrays = gaussians.constants, cutoffs, means, factors, origin, padded
    real = [np.ascontiguousarray(values, precision) for values in arrays]
    pairs = _NO_PAIRS if pairs is None else np.ascontiguousarray(pairs, np.intp)
    assert len(pairs) <= PAIRS_EACH * len(means)
    return Model._make([*real, _NO_TABLE if table is None else table, pairs])
