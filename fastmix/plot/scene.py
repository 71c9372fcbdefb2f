"""From a model and rows of any kind to the little that a picture shows."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..data import Source, open_source
from ..estimators.validation import Data
from ..kernels import Array, Engine, Rows, goals
from ..model import Mixture
from ..model.expectation import per_row
from ..model.names import check_names, column_names, names_of


class Scene(NamedTuple):
    mixture: Mixture
    names: list[str]
    #: The cluster of each component, by which it is coloured, (K,).
    clusters: Array
    #: A sample (m, d) of the rows, which may be empty, with weights and likeliest components (m,).
    X: Array
    weights: Array
    labels: Array

    def columns(self, features: Iterable[int | str]) -> list[int]:
        """The numbers of features that were given by number or by name."""
        found, d = [], len(self.names)
        for feature in [features] if isinstance(features, str | Integral) else features:
            if isinstance(feature, str) and feature in self.names:
                found.append(self.names.index(feature))
            elif isinstance(feature, Integral) and -d <= int(feature) < d:
                found.append(int(feature) % d)
            else:
                raise ValueError(f"There is no feature {feature!r}. The model has {self.names}.")
        if not 0 < len(found) == len(set(found)):
            raise ValueError(f"features must name different features, got {features!r}.")
        return found

    def window(self, column: int) -> tuple[float, float]:
        """Where nearly everything is, so that a few outliers cannot squash the picture."""
        values = self.X[:, column]
        if np.isnan(values).all():
            marginal = self.mixture.marginal([column])
            reach = 4 * np.sqrt(marginal.covariance_matrices.ravel()) * [[-1], [1]]
            values = (marginal.means.ravel() + reach)[:, marginal.weights > 0]
            return values.min(), values.max()
        low, high = np.nanquantile(values, [0.005, 0.995])
        margin = (high - low) / 2 or max(abs(low), 1.0) / 2
        return low - margin, high + margin

    def in_view(self, columns: list[int]) -> Array:
        """Which rows lie within the windows of these columns. A missing value does not."""
        low, high = np.transpose([self.window(column) for column in columns])
        return ((self.X[:, columns] >= low) & (self.X[:, columns] <= high)).all(axis=1)


def _sample(source: Source, size: int) -> Rows:
    rng, rows = np.random.default_rng(0), source.rows
    if rows is None or rows.weights is not None:
        return source.sample(size, rng)
    # Rows in memory need not be read to be chosen.
    chosen = rng.choice(len(rows.X), min(size, len(rows.X)), replace=False)
    return Rows(rows.X[chosen], np.ones(len(chosen)), allow_missing=True)


def _names(model: BaseEstimator | Mixture, table: object, d: int) -> list[str]:
    fitted = (
        model.names if isinstance(model, Mixture) else getattr(model, "feature_names_in_", None)
    )
    check_names(names_of(table), fitted, "X")
    labels = (column_names(table) or []) if fitted is None else fitted
    return [str(each) for each in labels] if len(labels) == d else [f"x{j}" for j in range(d)]


def stage(
    model: BaseEstimator | Mixture, X: Data, sample_weight: ArrayLike | None, max_rows: int
) -> Scene:
    if not isinstance(model, Mixture):
        check_is_fitted(model)
        if not hasattr(model, "mixture_"):
            kind = f"{type(model).__module__}.{type(model).__name__}"
            raise TypeError(f"model must be a Mixture or have a mixture_, which {kind} has not.")
    if not (isinstance(max_rows, Integral) and max_rows >= 1):
        raise ValueError(f"max_rows must be a whole number >= 1, got {max_rows!r}.")
    mixture = model if isinstance(model, Mixture) else model.mixture_
    d = mixture.means.shape[1]
    clusters = getattr(model, "component_clusters_", np.arange(len(mixture.weights)))
    if X is None:
        if sample_weight is not None:
            raise ValueError("sample_weight needs X.")
        return Scene(
            mixture, _names(model, X, d), clusters, np.empty((0, d)), np.empty(0), np.empty(0, int)
        )
    source = open_source(X, sample_weight=sample_weight, allow_missing=True)
    rows = _sample(source, max_rows)
    assert rows.weights is not None
    labels = per_row(Engine().exact, mixture.density, goals.Labels(), rows)
    names = _names(model, source.template, d)
    return Scene(mixture, names, clusters, rows.X.astype(np.float64), rows.weights, labels)
