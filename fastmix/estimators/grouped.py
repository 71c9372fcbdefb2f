"""One mixture for each group of rows."""

import collections
import copy
import warnings
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from ..data import InMemory
from ..data.batches import column_names
from ..data.tables import GroupedRows, open_groups
from ..fitting.groups import Failure, Fitted, Scheduler
from ..kernels import Array, Engine
from ..model.grouping import as_keys, numbers_by_label
from .base import Estimator, FastMixture
from .batching import takes_batches
from .group_scores import GroupMethod, RowMethod, Share, score_groups, score_rows
from .progress import progress_bar
from .selection import MixtureSearch
from .stack import COLUMN_ATTRIBUTES, Part, Stack, gathered, shape_key
from .validation import (
    Constraints,
    Data,
    all_or_nothing,
    check_names_in_parameters,
    check_parameters,
    validating,
)

#: A label for each row, the name of the column that holds them, or None for a table for each group.
Labels = ArrayLike | Hashable | None
_MOST_NAMED = 5


def _names(labels: Array) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(map(repr, as_keys(labels[:_MOST_NAMED]))) + more


def _has_criteria(grouped: "GroupedMixture") -> bool:
    return hasattr(grouped.estimator, "bic") or isinstance(grouped.estimator, MixtureSearch)


class GroupedMixture(MetaEstimatorMixin, Estimator):
    """A mixture for each of G groups of rows, all fitted in one call.

    Each group has its own floor, start and stop, and its result depends on no other group.

    Parameters
    ----------
    estimator : GaussianMixture, BayesianGaussianMixture, StudentMixture or MixtureSearch
        Gives the options for every group, and is not changed. Its ``n_jobs`` and ``verbose`` apply
        to the whole call, and every group gets the same seed from its ``random_state``.

    Attributes
    ----------
    groups_ : ndarray of shape (G,)
        The labels, in sorted order, or in the order of the tables. ``model[label]`` is a copy of
        that group's fitted estimator.
    weights_ : ndarray of shape (G, K)
    means_ : ndarray of shape (G, K, d)
    covariances_, converged_, n_iter_, lower_bound_ : ndarray
        These and the estimator's other attributes gain a first axis, and are read-only. A group
        with fewer components than K is filled out with weights of 0 and with NaN.
    best_params_, results_ : dict of ndarray
        For a search, likewise. The other attributes are those of each group's winner.
    group_column_ : label or None
        The column of ``X`` that held the groups, which other methods then read by default.
    """

    _parameter_constraints: ClassVar[Constraints] = {"estimator": [FastMixture, MixtureSearch]}
    _parts: list[Part]

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def fit(
        self,
        X: Data,
        y: object = None,
        groups: Labels = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit each group. If that fails or is interrupted, the estimator stays as it was.

        A group that cannot be fitted is named in a warning and in ``errors_``.

        Parameters
        ----------
        X : array-like of shape (n, d) or (G, n, d), or a list or dict of tables
        y : ignored
        groups : array-like of shape (n,), or the name of a column of ``X``
            The label of each row, if ``X`` is one table. The rows may be in any order.
        sample_weight : array-like of shape (n,), or one for each table, optional
            A weight of m counts as m copies of the row.

        Returns
        -------
        self
        """
        self._fit(X, groups, sample_weight)
        return self

    def fit_predict(
        self,
        X: Data,
        y: object = None,
        groups: Labels = None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        """`fit`, then `predict`."""
        return self.fit(X, y, groups, sample_weight).predict(X, groups)

    @validating
    def _fit(self, X: Data, groups: Labels, weights: ArrayLike | None) -> None:
        check_parameters(self.estimator)
        complaints: dict[tuple[type[Warning], str], list[int]] = collections.defaultdict(list)
        with all_or_nothing(self):
            table = self._open(X, groups, weights, reset=True)
            self.groups_ = table.grouping.labels
            self.group_column_ = groups if np.isscalar(groups) else None
            batched, singles = self._run(table)
            alike: dict[Hashable, dict[int, BaseEstimator]] = collections.defaultdict(dict)
            self._errors: dict[int, str] = {}
            for number, result in singles.items():
                if isinstance(result, Failure):
                    self._errors[number] = str(result.cause)
                    continue
                alike[shape_key(result[0])][number] = result[0]
                for warning in result[1]:
                    complaints[warning.category, str(warning.message)].append(number)
            self._parts = [Part(*fitted) for fitted in batched]
            self._parts += [
                Part(np.array([*each]), Stack.of([*each.values()])) for each in alike.values()
            ]
            if not self._parts:
                raise ValueError(f"No group could be fitted. {self._causes()}")
        self._warn(complaints)

    def _run(self, table: GroupedRows) -> tuple[list[Fitted[Stack]], dict]:
        template, d = clone(self.estimator), table.rows.X.shape[1]
        if not isinstance(template.random_state, int | np.integer):
            template.random_state = check_random_state(self.estimator.random_state).randint(
                2**31 - 1
            )
        template.set_params(verbose=0)
        check_names_in_parameters(template, table.template)

        def fit_single(source: InMemory) -> tuple[BaseEstimator, list[warnings.WarningMessage]]:
            with warnings.catch_warnings(record=True, action="always") as caught:
                return clone(template).fit(source.rows.X, **source.rows.side), caught or []

        K = int(np.max(template.n_components))
        with progress_bar("Groups", len(self.groups_), bool(self.estimator.verbose)) as bar:
            fits = template._fit_batch if takes_batches(template) else None, fit_single
            sizes = 1 if getattr(template, "prior", None) else max(K, 2), K * d * d
            engine = Engine(template.n_jobs)
            return Scheduler(table.rows, table.grouping, engine, *fits, *sizes, bar.update).run()

    @property
    def errors_(self) -> dict[Hashable, str]:
        """The cause, for each group that could not be fitted. Its attributes are NaN."""
        return dict(zip(as_keys(self.groups_[list(self._errors)]), self._errors.values()))

    def _causes(self) -> str:
        causes = [f"Group {label!r}: {cause}" for label, cause in self.errors_.items()]
        return " ".join(causes[:_MOST_NAMED])

    def _warn(self, complaints: dict[tuple[type[Warning], str], list[int]]) -> None:
        """One warning of each kind, for all the groups that it concerns."""
        if self.errors_:
            message = f"{len(self.errors_)} of {len(self.groups_)} groups could not be fitted"
            warnings.warn(f"{message}; errors_ has them all. {self._causes()}", FitFailedWarning, 5)
        is_fitted = self._places[:, 0] >= 0
        if (
            getattr(self.estimator, "max_iter", 0)
            and (is_open := is_fitted & ~self.converged_).any()
        ):
            message = (
                f"The groups {_names(self.groups_[is_open])} did not converge: see converged_."
            )
            warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, 5)
        for (category, text), numbers in complaints.items():
            if category is not ConvergenceWarning:
                warnings.warn(f"In the groups {_names(self.groups_[numbers])}: {text}", category, 5)

    def _open(self, X: Data, groups: Labels, weights: ArrayLike | None, reset: bool) -> GroupedRows:
        if not reset:
            check_is_fitted(self)
            if groups is None and self.group_column_ in (column_names(X) or ()):
                groups = self.group_column_
        table = open_groups(X, groups, weights, getattr(self.estimator, "allow_missing", False))
        validate_data(self, table.template, reset=reset, skip_check_array=True)
        return table

    @property
    def _places(self) -> Array:
        """For each group, the number of its part and its place there, or -1: (G, 2)."""
        places = np.full((len(self.groups_), 2), -1)
        for number, (groups, _) in enumerate(self._parts):
            places[groups, 0], places[groups, 1] = number, np.arange(len(groups))
        return places

    def _numbers(self, labels: Array) -> Array:
        if labels.dtype == self.groups_.dtype and np.array_equal(labels, self.groups_):
            return np.arange(len(labels))
        known = numbers_by_label(self.groups_)
        numbers = np.array([known.get(label, -1) for label in labels])
        if (numbers < 0).any():
            raise ValueError(f"The groups {_names(labels[numbers < 0])} were not seen in fit.")
        return numbers

    def __getitem__(self, group: Hashable) -> BaseEstimator:
        check_is_fitted(self)
        if "_lookup" not in vars(self) or self._lookup[0] is not self.groups_:
            self._lookup: tuple = self.groups_, numbers_by_label(self.groups_), self._places
        _, numbers, places = self._lookup
        if group not in numbers:
            raise KeyError(f"The group {group!r} was not seen in fit.")
        part, place = places[numbers[group]]
        if part < 0:
            cause = self._errors[numbers[group]]
            raise ValueError(f"The group {group!r} could not be fitted: {cause}")
        columns = {
            name: copy.copy(vars(self)[name]) for name in COLUMN_ATTRIBUTES if name in vars(self)
        }
        return self._parts[part].stack.estimator(place, columns)

    __iter__ = None  # or Python would iterate by calling `__getitem__` with 0, 1, 2 and so on

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "_parts" in vars(self):
            found = gathered(self._parts, name, len(self.groups_))
            if found is not None:
                return found
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, object]:
        """The models and the errors go under their keys in the saved format."""
        state = {name: v for name, v in super().__getstate__().items() if name != "_lookup"}
        if "_parts" in state:
            del state["_parts"]
            state["parts"] = [
                {"groups": groups, **stack.as_dict()} for groups, stack in self._parts
            ]
            state["errors"] = state.pop("_errors")
        return state

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(
            {name: v for name, v in state.items() if name not in ("parts", "errors")}
        )
        if "parts" in state:
            self._parts = [Part(part["groups"], Stack.from_dict(part)) for part in state["parts"]]
            self._errors = state["errors"]

    def _shares(self, table: GroupedRows) -> Iterator[Share]:
        """The groups of these rows, by the stack that holds their models."""
        labels, sizes, _ = table.grouping
        parts, places = self._places[self._numbers(labels)].T
        if (is_lost := (parts < 0) & (sizes > 0)).any():
            message = f"The groups {_names(labels[is_lost])} have no model: see errors_."
            warnings.warn(f"{message} Their results are NaN, or the label -1.", FitFailedWarning, 4)
        for part in np.unique(parts[(parts >= 0) & (sizes > 0)]):
            numbers = np.flatnonzero((parts == part) & (sizes > 0))
            yield Share(self._parts[part].stack.innermost.take(places[numbers]), numbers)

    @property
    def _engine(self) -> Engine:
        return Engine(self.estimator.n_jobs).exact

    def _per_row(self, method: RowMethod, table: GroupedRows) -> Array:
        rows, grouping = table.rows.replace(sample_weight=None), table.grouping
        shape = [len(rows.X)]
        if method == "predict_proba":
            has_background = "background_weight_" in self._parts[0].stack.attributes
            shape.append(max(part.stack.size[0] for part in self._parts) + has_background)
        result = np.full(shape, -1 if method == "predict" else np.nan)
        for share in self._shares(table):
            values = score_rows(method, share, rows, grouping, self._engine)
            if values.shape[1:] != result.shape[1:]:
                # The zeros go after the components, so that a background's column stays last.
                gaps = [share.stack.size[0]] * (shape[1] - values.shape[1])
                values = np.insert(values, gaps, 0.0, axis=1)
            result[grouping.rows_of(share.numbers)] = values
        return result

    def _score(self, method: RowMethod, X: Data, groups: Labels) -> Array:
        table = self._open(X, groups, None, reset=False)
        return table.like_input(self._per_row(method, table))  # type: ignore[return-value]

    def predict(self, X: Data, groups: Labels = None) -> Array:
        """The likeliest component of each row, in the model of its group.

        Parameters
        ----------
        X, groups
            As in `fit`. A group that was not seen there is an error.

        Returns
        -------
        ndarray of int of shape (n,)
            Or (G, n) for a 3-D array, or an array for each table in a list or dict.
        """
        return self._score("predict", X, groups)

    def predict_proba(self, X: Data, groups: Labels = None) -> Array:
        """The probability of each component of each row's model, (n, K). See `predict`."""
        return self._score("predict_proba", X, groups)

    def score_samples(self, X: Data, groups: Labels = None) -> Array:
        """The log density of each row under the model of its group, (n,). See `predict`."""
        return self._score("score_samples", X, groups)

    def score(
        self,
        X: Data,
        y: object = None,
        groups: Labels = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The mean of `score_samples` over all the rows."""
        table = self._open(X, groups, sample_weight, reset=False)
        scores, weights = self._per_row("score_samples", table), table.rows.weights_or_ones
        counts = weights > 0  # the others may be NaN
        return float(np.average(scores[counts], weights=weights[counts]))

    def _criterion(
        self, name: GroupMethod, X: Data, groups: Labels, weights: ArrayLike | None
    ) -> Array:
        table = self._open(X, groups, weights, reset=False)
        result, numbers = np.full(len(self.groups_), np.nan), self._numbers(table.grouping.labels)
        for share in self._shares(table):
            values = score_groups(name, share, table.rows, table.grouping, self._engine)
            result[numbers[share.numbers]] = values
        return result

    @available_if(_has_criteria)
    def bic(self, X: Data, groups: Labels = None, sample_weight: ArrayLike | None = None) -> Array:
        """Each group's BIC, (G,), in the order of ``groups_``, or NaN if ``X`` lacks it."""
        return self._criterion("bic", X, groups, sample_weight)

    @available_if(_has_criteria)
    def aic(self, X: Data, groups: Labels = None, sample_weight: ArrayLike | None = None) -> Array:
        """Each group's AIC, (G,). See `bic`."""
        return self._criterion("aic", X, groups, sample_weight)

    @available_if(_has_criteria)
    def icl(self, X: Data, groups: Labels = None, sample_weight: ArrayLike | None = None) -> Array:
        """Each group's ICL, (G,). See `bic`."""
        return self._criterion("icl", X, groups, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags
