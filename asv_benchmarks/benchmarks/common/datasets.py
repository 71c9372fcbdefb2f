"""Seeded float64 rows, and starts that every contender can share."""

import functools
import importlib

import numpy as np

#: The names that `dataset` takes for real rows, of widths 3, 12, 27 and 48.
REAL = ("pixels", "patches2", "patches3", "patches4")
FAMILIES = ("full", "tied", "diag", "spherical")
CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE")
CODES += ("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
LAYOUTS = ("C", "Fortran", "strided", "float32", "uint8", "pandas", "polars")


def clusters(name, n, n_components=8, seed=0):
    """The rows of "overlapping<d>" or "separated<d>", in random order, and the group of each."""
    kind = name.rstrip("0123456789")
    d = int(name.removeprefix(kind))
    spread, shear = {
        "overlapping": (2 / np.sqrt(d), 0.5 / d),
        "separated": (10 * n_components ** (1 / d) / np.sqrt(d), 0.3 / np.sqrt(d)),
    }[kind]
    rng = np.random.default_rng(seed)
    centres = rng.normal(scale=spread, size=(n_components, d))
    shears = np.eye(d) + rng.normal(scale=shear, size=(n_components, d, d))
    X, groups = rng.standard_normal((n, d)), np.empty(n, int)
    for k, rows in enumerate(np.array_split(rng.permutation(n), n_components)):
        X[rows], groups[rows] = X[rows] @ shears[k] + centres[k], k
    return X, groups


def overlapping(n, d, n_components, seed=0):
    """Clusters about three widths apart at any d, so that no responsibility is negligible."""
    return clusters(f"overlapping{d}", n, n_components, seed)[0]


def separated(n, d, n_components, seed=0):
    """Tilted clusters, nearly all of them many widths apart."""
    return clusters(f"separated{d}", n, n_components, seed)[0]


@functools.cache
def _photograph():
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg")


def patches(n=None, side=3, seed=0):
    """``n`` square patches (all by default) of scikit-learn's photograph, of width 3 side².

    Levels run from 0 to 255 and are jittered by half a level, or ties would decide likelihoods.
    """
    rng = np.random.default_rng(seed)
    windows = np.lib.stride_tricks.sliding_window_view(_photograph(), (side, side), axis=(0, 1))
    height, width = windows.shape[:2]
    chosen = np.sort(rng.permutation(height * width)[:n])
    X = windows[chosen // width, chosen % width].reshape(len(chosen), -1)
    return X + rng.uniform(-0.5, 0.5, X.shape)


def pixels(n=None, seed=0):
    """``n`` jittered pixels of the photograph, of 273,280 in all."""
    return patches(n, 1, seed)


def dataset(name, n, n_components=8, seed=0):
    """Rows by name: "pixels", "patches<side>", "overlapping<d>" or "separated<d>"."""
    if name == "pixels":
        return pixels(n, seed)
    if name.startswith("patches"):
        return patches(n, int(name.removeprefix("patches")), seed)
    return clusters(name, n, n_components, seed)[0]


def with_new_rows(name, n, n_components=8, seed=0):
    """``n`` rows of a `dataset` to fit, and up to 20,000 others to score."""
    X = dataset(name, n + min(n, 20_000), n_components, seed)
    is_new = np.random.default_rng(seed).permutation(len(X)) >= n
    return X[~is_new], X[is_new]


def held_as(layout, X):
    """``X`` in one of `LAYOUTS`. "uint8" rescales the values to fit."""
    if layout in ("pandas", "polars"):
        columns = {f"x{j}": column.copy() for j, column in enumerate(X.T)}
        return importlib.import_module(layout).DataFrame(columns)
    return {
        "C": lambda: X,
        "Fortran": lambda: np.asfortranarray(X),
        "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
        "float32": lambda: X.astype(np.float32),
        "uint8": lambda: np.clip(128 + 20 * X, 0, 255).astype(np.uint8),
    }[layout]()


def with_missing(X, share=0.1, seed=0):
    """A copy of ``X`` in which that share of the values is NaN."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def start_for(X, n_components, covariance_type="full", seed=0):
    """The three ``*_init`` arguments: broad components, part of the way to random rows.

    Families that scikit-learn lacks get full matrices.
    """
    rng, d = np.random.default_rng(seed), X.shape[1]
    sample = np.asarray(X[rng.permutation(len(X))[: max(2000, n_components)]], float)
    centre, precision = np.nanmean(sample, axis=0), 1 / np.nanvar(sample, axis=0).mean()
    offsets = np.nan_to_num(sample[:n_components] - centre)
    precisions = {
        "tied": np.eye(d),
        "diag": np.ones((n_components, d)),
        "spherical": np.ones(n_components),
    }.get(covariance_type, np.tile(np.eye(d), (n_components, 1, 1)))
    return {
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": centre + offsets * min(1, 2 / np.sqrt(d)),
        "precisions_init": precision * precisions,
    }
