"""Turning what users hold into `Rows`, and naming the cause when that cannot be done."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from ..kernels import Array, Rows, readable
from .row_errors import as_errors, check_errors

# A fit holds about this many arrays the size of the covariances at once.
_MODEL_COPIES = 8
_SCAN_ELEMENTS = 1 << 20
_LONG_FRAME = 10_000
# Weights that sum to less than this, over more rows than that, are shares and not counts.
_LEAST_COUNT = 2


def as_table(X: Any, min_rows: int = 1) -> Array:
    """A 2-D array that the kernels can read: ``X`` itself if possible. NaN is not looked for."""
    if hasattr(type(X), "columns"):
        X = _from_frame(X)
    if type(X) is not np.ndarray or X.ndim != 2 or len(X) < min_rows or not X.shape[1]:
        if isinstance(X, np.ma.MaskedArray):
            X = _unmasked(X)
        X = check_array(X, ensure_all_finite=False, ensure_min_samples=min_rows, input_name="X")
    if not readable(X.dtype):
        _refuse_times(X.dtype)
        is_float32 = X.dtype.char == "f"  # in the other byte order
        X = check_array(X, ensure_all_finite=False, ensure_min_samples=min_rows, input_name="X")
        X = X.astype(np.float32 if is_float32 else np.float64)
    return X


def _unmasked(X: np.ma.MaskedArray) -> Array:
    """The values, with NaN for the masked ones."""
    _refuse_times(X.dtype)
    if not np.ma.is_masked(X):
        return X.data
    return np.ma.filled(X.astype(np.float32 if X.dtype.char == "f" else np.float64), np.nan)


def _time_columns(frame: Any) -> list[str]:
    """The columns of times in polars or Arrow, which both would turn into counts of ticks."""
    library = type(frame).__module__.partition(".")[0]
    if library == "polars":
        return [name for name, dtype in frame.schema.items() if dtype.is_temporal()]
    if library == "pyarrow":
        is_temporal = sys.modules["pyarrow"].types.is_temporal
        return [field.name for field in frame.schema if is_temporal(field.type)]
    return []


def _not_numbers(names: list[str]) -> ValueError:
    return ValueError(f"The columns {names} of X do not hold numbers. Convert or remove them.")


def _from_frame(frame: Any) -> Any:
    """The values of a frame. check_array goes by columns, which is slow for plain numbers."""
    if times := _time_columns(frame):
        raise _not_numbers(times)
    is_pandas = type(frame).__module__.startswith("pandas")
    try:
        # Nullable columns would become Python objects, and one row is enough to show that.
        is_long = is_pandas and len(frame) > _LONG_FRAME
        is_plain = not is_long or readable(np.asarray(frame.head(1)).dtype)
        if is_plain and readable((values := np.asarray(frame)).dtype):
            return values
        return check_array(frame, ensure_all_finite=False, input_name="X")
    except (TypeError, ValueError) as error:
        if is_pandas and (names := [name for name, x in frame.items() if not _is_numbers(x)]):
            raise _not_numbers(names) from error
        raise


def _is_numbers(column: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        column.astype(np.float64)
        return column.dtype.kind not in "mM"
    return False


def _refuse_times(dtype: np.dtype) -> None:
    if dtype.kind in "mM":
        raise ValueError(f"X has dtype {dtype}. Convert times to numbers in a unit of your choice.")


def check_length(values: Any, n_rows: int, name: str, may_be_table: bool = False) -> None:
    if values.shape[:1] != (n_rows,) or (values.ndim > 1 and not may_be_table):
        raise ValueError(f"{name} has shape {values.shape}, but there are {n_rows} rows.")


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether an array can do without scikit-learn's check, which costs more than a small pass."""
    is_numbers = type(values) is np.ndarray and values.ndim == ndim and readable(values.dtype)
    return bool(is_numbers and values.size and np.isfinite(values).all())


def _one_per_row(values: Any, n_rows: int, name: str) -> Array:
    if _is_plain(values, 1) and len(values) == n_rows:
        return np.asarray(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill them in first.")
    try:
        values = check_array(values, ensure_2d=False, ensure_min_samples=0, input_name=name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold one finite number for each row. {error}") from None
    check_length(values, n_rows, name)
    return values


def as_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _one_per_row(sample_weight, n_rows, "sample_weight").astype(np.float64, copy=False)
    if weights.min(initial=0) < 0:
        raise ValueError("sample_weight has negative values.")
    return weights


def as_labels(labels: Any, n_rows: int, name: str = "labels") -> Array | None:
    if labels is None:
        return None
    values = _one_per_row(labels, n_rows, name)
    whole = values.astype(np.intp, copy=False)
    if whole.min(initial=0) < -1 or (whole is not values and (whole != values).any()):
        raise ValueError(f"{name} must be component numbers from 0, or -1 where unknown.")
    return whole


def check_total_weight(total: float) -> None:
    if total == 0:
        raise ValueError("sample_weight is all zero. At least one weight must be positive.")
    if not np.isfinite(total):
        raise ValueError("The sum of sample_weight overflows. Rescale the weights.")


def check_weights_are_counts(total: Array | float, n_rows: Array | int, user: str) -> None:
    """Refuse normalised weights wherever their sum stands for the number of rows."""
    if np.any(total < np.minimum(n_rows, _LEAST_COUNT)):
        raise ValueError(
            f"sample_weight sums to {np.min(total):.3g}, which {user} takes for the number of "
            "rows. Scale the weights so that their sum is that number."
        )


def as_responsibilities(resp: ArrayLike, n_rows: int) -> Array:
    # scikit-learn's check costs more than a pass over a few rows, so plain arrays get a quick one.
    is_plain = type(resp) is np.ndarray and resp.ndim == 2 and resp.dtype == np.float64
    given: Array = resp  # type: ignore[assignment]
    if not (is_plain and given.size and given.min() >= 0 and given.max() < np.inf):
        given = check_array(resp, dtype=np.float64, ensure_non_negative=True, input_name="resp")
    if len(given) != n_rows:
        raise ValueError(f"resp has {len(given)} rows, but X has {n_rows}.")
    return given


#: The arrays that a user may give beside X, each with its check ``(values, X) -> array``.
SIDE_ARRAYS: dict[str, Callable[[Any, Array], Array | None]] = {
    "sample_weight": lambda values, X: as_weights(values, len(X)),
    "labels": lambda values, X: as_labels(values, len(X)),
    "error_covariances": as_errors,
}


def as_side(X: Array, side: Mapping[str, Any]) -> dict[str, Any]:
    """The side arrays that were given, checked against the table that they go with."""
    return {
        name: SIDE_ARRAYS[name](values, X) for name, values in side.items() if values is not None
    }


def as_rows(X: Any, *, allow_missing: bool = False, **side: Any) -> Rows:
    X = as_table(X)
    rows = Rows(X, allow_missing=allow_missing, **as_side(X, side))
    check_total_weight(rows.total_weight)
    return rows


def slices(X: Array) -> list[slice]:
    """Runs of rows so short that a temporary array for one costs little memory."""
    step = max(_SCAN_ELEMENTS // math.prod(X.shape[1:]), 1)
    return [slice(start, start + step) for start in range(0, len(X), step)]


def explain_non_finite(rows: Rows) -> NoReturn:
    """Say why a pass over these rows did not come out finite."""
    for part in slices(rows.X):
        values = rows.X[part]
        is_bad = np.isinf(values) if rows.allow_missing else ~np.isfinite(values)
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            place = f"in row {part.start + row}, column {column}"
            if np.isinf(values[row, column]):
                raise ValueError(f"Input {rows.name} contains infinity, {place}.") from None
            raise ValueError(
                f"Input {rows.name} contains NaN, {place}. To treat NaN as a missing value, "
                "use GaussianMixture(allow_missing=True)."
            ) from None
    if rows.errors is not None:
        for part in slices(rows.errors):
            check_errors(rows.X[part], rows.errors[part], part.start, rows.name)
    raise ValueError(
        f"Input {rows.name} has values too large for this model: their squared distances "
        "overflow float64. Rescale the data or remove those rows."
    ) from None


def check_model_size(n_components: int, n_features: int, n_values: int) -> None:
    """Refuse at once a model whose ``n_values`` covariance entries cannot fit in memory."""
    if not hasattr(os, "sysconf"):
        return
    needed = 8 * _MODEL_COPIES * n_values
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > available:
        raise MemoryError(
            f"A model of {n_components} components and {n_features} features is too large: it "
            f"needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{available / 1e9:,.0f} GB. Use fewer of either, or covariance_type='diag'."
        )


def as_means(means: ArrayLike) -> Array:
    """A finite float64 copy, of shape (K, d)."""
    if not _is_plain(means, 2):
        means = check_array(means, dtype=np.float64, input_name="means")
    return np.array(means, np.float64, order="C")


def as_parameter(values: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    """A finite float64 copy of ``values``, which must have this shape."""
    values = np.array(values, np.float64)
    if values.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {values.shape}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return values


def as_mixing_weights(weights: ArrayLike, n_components: int) -> Array:
    values = as_parameter(weights, (n_components,), "weights")
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            "The parameter 'weights' should be in the range [0, 1], but got max value "
            f"{values.max():.5f}, min value {values.min():.5f}"
        )
    if abs(values.sum() - 1) > 1e-6:
        raise ValueError(
            f"The parameter 'weights' should be normalized, but got sum(weights) = "
            f"{values.sum():.5f}"
        )
    return values
