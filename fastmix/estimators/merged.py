"""The clusterer whose clusters are unions of components."""

from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ..data import Source
from ..fitting.clusters import Clusters, merge_by_entropy
from ..kernels import Array
from ..model import Mixture
from .base import Estimator, FastMixture
from .selection import MixtureSearch
from .validation import AUTO, COUNT, Constraints, Data, all_or_nothing, validating


def _thawed(estimator: BaseEstimator) -> BaseEstimator:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


class MergedMixture(ClusterMixin, Estimator):
    """Clusters of any shape, each of which is a union of a mixture's components.

    It fits the mixture, and then keeps joining the two clusters whose union most lowers the
    entropy of the responsibilities.

    Parameters
    ----------
    estimator : a mixture estimator of fastmix, or a `MixtureSearch`
        It should have more components than there are clusters. A clone of it is fitted. To merge
        one that is fitted already, wrap it in `sklearn.frozen.FrozenEstimator`.
    n_clusters : "auto" or int, default="auto"
        "auto" stops at the elbow of the entropy, or before it would join clusters that lie apart.

    Attributes
    ----------
    estimator_ : estimator
        The fitted mixture.
    component_clusters_ : ndarray of int of shape (K,)
        The cluster of each component. Clusters are numbered from the heaviest.
    n_clusters_ : int
    labels_ : ndarray of int of shape (n,)
        The likeliest cluster of each row. For rows in Dask it is a lazy Dask array.
    entropies_ : ndarray of shape (K,)
        The entropy of the responsibilities with 1, 2, ..., K clusters, summed over the rows.
    """

    _parameter_constraints: ClassVar[Constraints] = {"n_clusters": [AUTO, COUNT]}

    def __init__(
        self, estimator: BaseEstimator, n_clusters: int | Literal["auto"] = "auto"
    ) -> None:
        self.estimator = estimator
        self.n_clusters = n_clusters

    def _check_size(self, n_components: int) -> None:
        if self.n_clusters != "auto" and self.n_clusters > n_components:
            raise ValueError(
                f"n_clusters is {self.n_clusters}, but the mixture has only {n_components} "
                "components to merge."
            )

    def _fitted_estimator(self, X: Data, **per_row: ArrayLike | None) -> BaseEstimator:
        estimator = _thawed(self.estimator)
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        if not isinstance(estimator, FastMixture | MixtureSearch):
            raise TypeError(f"estimator must be one of fastmix's mixtures, not a {kind}.")
        given = {name: values for name, values in per_row.items() if values is not None}
        for name in given:
            if not has_fit_parameter(estimator, name):
                raise ValueError(f"{type(estimator).__name__} does not take {name}.")
        if estimator is not self.estimator:
            check_is_fitted(estimator)
            return estimator
        if isinstance(estimator, FastMixture) and isinstance(estimator.n_components, int):
            self._check_size(estimator.n_components)
        return clone(estimator).fit(X, **given)

    @validating
    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        error_covariances: ArrayLike | None = None,
    ) -> Self:
        """Fit the mixture and merge its components. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d), or chunks
        y : ignored
        sample_weight : array-like of shape (n,), optional
        error_covariances : array-like of shape (n, d) or (n, d, d), optional
            All as in `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        per_row = {"sample_weight": sample_weight, "error_covariances": error_covariances}
        with all_or_nothing(self):
            self.estimator_ = self._fitted_estimator(X, **per_row)
            source, density = self._model._open(X, False, **per_row), self._model._gaussians()
            self._check_size(len(density.means))
            hierarchy = merge_by_entropy(source, density)
            size = hierarchy.natural_size() if self.n_clusters == "auto" else int(self.n_clusters)
            self.n_clusters_, self.component_clusters_ = size, hierarchy.cut(size)
            self.entropies_ = hierarchy.entropies
            self.labels_ = source.map(self._clusters(source).labels)
        return self

    @property
    def _model(self) -> FastMixture:
        check_is_fitted(self)
        return getattr(self.estimator_, "best_estimator_", self.estimator_)

    def _clusters(self, source: Source) -> Clusters:
        owners = np.asarray(self.component_clusters_)
        return Clusters(self._model._gaussians(), owners, source.engine.exact)

    def predict(self, X: Data, error_covariances: ArrayLike | None = None) -> Array:
        """The likeliest cluster of each row of ``X`` (n, d), of shape (n,)."""
        source = self._model._open(X, False, error_covariances=error_covariances)
        return source.map(self._clusters(source).labels)

    def predict_proba(self, X: Data, error_covariances: ArrayLike | None = None) -> Array:
        """The probability of each cluster for each row of ``X`` (n, d), ``(n, n_clusters_)``."""
        source = self._model._open(X, False, error_covariances=error_covariances)
        return source.map(self._clusters(source).responsibilities)

    def score_samples(self, X: Data, **per_row: ArrayLike | None) -> Array:
        """The mixture's log density at each row of ``X`` (n, d), which merging does not change."""
        return self._model.score_samples(X, **per_row)

    def score(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **per_row: ArrayLike | None,
    ) -> float:
        """The mixture's mean log density on ``X`` (n, d)."""
        return self._model.score(X, sample_weight=sample_weight, **per_row)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows (n_samples, d) drawn from the mixture, and their clusters (n_samples,)."""
        X, components = self._model.sample(n_samples)
        return X, np.append(self.component_clusters_, -1)[components]  # a background keeps its -1

    @property
    def mixture_(self) -> Mixture:
        """The parameters of the components."""
        return self._model.mixture_

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in `fit`."""
        return self._model.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features seen in `fit`, if they had any."""
        return self._model.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags
