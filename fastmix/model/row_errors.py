"""The checks of an error covariance for each row. A pass finds bad values, and this names them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from ..kernels import Array, transposed
from ..kernels.stages.deconvolution import ERROR_TOLERANCE


def as_errors(values: ArrayLike, X: Array) -> Array:
    """Variances (n, d) or matrices (n, d, d): ``values`` itself, if it is float32 or float64."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    if type(values) is not np.ndarray or values.dtype not in (np.float64, np.float32):
        anything = {"ensure_2d": False, "allow_nd": True, "ensure_all_finite": False}
        try:
            values = check_array(values, dtype=(np.float64, np.float32), **anything)
        except (TypeError, ValueError) as error:
            raise ValueError(f"error_covariances must be an array of numbers. {error}") from None
    errors, (n, d) = np.asarray(values), X.shape
    if errors.shape not in ((n, d), (n, d, d)):
        raise ValueError(
            f"error_covariances has shape {errors.shape}, but X has shape {X.shape}. Give a "
            f"variance for each value, {(n, d)}, or a matrix for each row, {(n, d, d)}."
        )
    return errors


def error_variances(errors: Array) -> Array:
    """The variance of each value, (n, d)."""
    return errors if errors.ndim == 2 else errors.diagonal(0, 1, 2)


def _faults(X: Array, errors: Array) -> Iterator[tuple[str, Array]]:
    """Each kind of fault, with the rows that have it. The error of a missing value is ignored."""
    is_used = ~np.isnan(X)
    if errors.ndim == 3:
        is_used = is_used[:, :, None] & is_used[:, None, :]
    errors = np.where(is_used, errors, 0).astype(np.float64)
    yield "contains NaN or infinity", ~np.isfinite(errors)
    yield "has a negative variance", error_variances(errors) < 0
    if errors.ndim == 3:
        scales = np.sqrt(error_variances(errors)) + 1e-150
        correlations = np.clip(errors / scales[:, :, None] / scales[:, None, :], -2, 2)
        # Half the tolerance of the pass, so that whatever that refuses is found here.
        skew = np.abs(correlations - transposed(correlations))
        yield "is not symmetric", skew > ERROR_TOLERANCE / 2
        yield (
            "is not positive semi-definite",
            np.linalg.eigvalsh(correlations) < -ERROR_TOLERANCE / 2,
        )


def check_errors(X: Array, errors: Array, first_row: int, name: str) -> None:
    """Raise a ValueError that names a row whose error is no covariance, if there is one."""
    with np.errstate(over="ignore"):
        for fault, is_bad in _faults(X, errors):
            if is_bad.any():
                row = first_row + np.argwhere(is_bad)[0, 0]
                raise ValueError(f"error_covariances {fault}, in row {row} of {name}.") from None
