"""The search over component counts and families."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from ..data import Groups, Source
from ..fitting.groups import Fitted
from ..fitting.selection.candidates import Candidate
from ..fitting.selection.criteria import CRITERIA, INFORMATION_CRITERIA, Criterion
from ..fitting.selection.groups import ranks, select_for_each
from ..fitting.selection.selector import Selection, hold_out, ranked
from ..fitting.starts import in_stable_order
from ..kernels import Array, Engine, quiet_blas
from ..model import Mixture
from ..model.families import CODES, FAMILIES, Family, LowRank
from ..model.maximization import Maximizer, as_penalty
from ..model.sampling import Seed, generator
from ..model.validation import check_weights_are_counts
from .attributes import write_mixture
from .base import Estimator
from .export import ConvertsToOnnx
from .gaussian import GaussianMixture
from .loadings import check_low_rank
from .options import ColumnMeasures, DefaultFloor, loop_options, safeguards, shrinkage_strength
from .progress import progress_bar
from .sklearn_private import Interval, StrOptions
from .stack import Stack, Stacked
from .validation import COUNT, Constraints, Data, check_size, open_rows, validating

_PASSED_ON = (
    *("eigenvalue_floor", "penalty", "reg_covar", "tol", "accelerate", "max_iter", "n_init"),
    *("allow_missing", "n_jobs", "random_state"),
)
_SEARCHABLE = [name for name in FAMILIES if name != "fixed_shape"]


def _as_counts(given: int | Iterable[int], name: str = "n_components") -> list[int]:
    counts = list(given) if isinstance(given, Iterable) else [given]
    if not counts or not all(isinstance(K, Integral) and int(K) >= 1 for K in counts):
        raise ValueError(f"{name} must hold whole numbers >= 1, got {given!r}.")
    return sorted(set(map(int, counts)))


def _as_names(covariance_types: str | Iterable[str] | None, n_features: int) -> list[str]:
    if covariance_types is None:
        return [family.name for family in CODES[: 2 if n_features == 1 else None]]
    names = [covariance_types] if isinstance(covariance_types, str) else list(covariance_types)
    if not names or not all(isinstance(name, str) and name in _SEARCHABLE for name in names):
        raise ValueError(f"covariance_types must be among {_SEARCHABLE}, got {covariance_types!r}.")
    return list(dict.fromkeys(map(str, names)))


def _as_families(names: list[str], n_factors: int | Iterable[int] | None, d: int) -> list[Family]:
    """The named families, with "low_rank" once for each number of factors."""
    if n_factors is not None and "low_rank" not in names:
        raise ValueError("n_factors needs 'low_rank' among the covariance_types.")
    sizes: list[int | None] = [None] if n_factors is None else [*_as_counts(n_factors, "n_factors")]
    return [
        FAMILIES[name].configured(1, d, n_factors=rank)
        for name in names
        for rank in (sizes if FAMILIES[name].has_factors else [None])
    ]


def _parameters(candidate: Candidate) -> dict[str, Any]:
    """The arguments of `GaussianMixture` that tell a candidate from the others."""
    family = candidate.family
    own = {"n_factors": family.layout.n_factors} if isinstance(family, LowRank) else {}
    return {"n_components": candidate.n_components, "covariance_type": family.name, **own}


def _show(bar: tqdm, stage: str, candidate: Candidate) -> None:
    bar.set_postfix_str(f"{stage} {candidate.family.name}, K={candidate.n_components}", False)
    if stage == "fitting":
        bar.update()
    else:
        bar.refresh()


def _table(
    candidates: list[Candidate], places: Array, criterion: Criterion
) -> dict[str, ArrayLike]:
    """``results_``. For a batch, the columns that differ by group have a first axis of groups."""

    def column(value_of: Callable[[Candidate], ArrayLike]) -> Array:
        return np.array([value_of(candidate) for candidate in candidates]).T

    def score(name: str) -> Array:
        return column(lambda c: c.scores.get(name, math.nan))

    scores = ("log_likelihood", *(["heldout"] if criterion == "heldout" else INFORMATION_CRITERIA))
    n_factors = column(lambda c: _parameters(c).get("n_factors", 0))
    return {
        "covariance_type": [c.family.name for c in candidates],
        "n_components": column(lambda c: c.n_components),
        **({"n_factors": n_factors} if n_factors.any() else {}),
        "rank": places,
        "criterion": column(lambda c: c.value if c.fit else math.nan),
        **{name: score(name) for name in scores},
        "n_parameters": column(lambda c: c.n_parameters),
        "collapsed": column(lambda c: c.is_collapsed),
        "converged": column(lambda c: c.fit.converged if c.fit else False),
        "n_rows_fitted": column(lambda c: c.n_rows if c.fit else 0),
        "error": ["" if c.fit else c.error for c in candidates],
    }


def _warn_if_largest(winner: Candidate, candidates: list[Candidate]) -> None:
    if candidates[0].n_components < winner.n_components == candidates[-1].n_components:
        warnings.warn(
            f"The best number of components, {winner.n_components}, is the largest that was tried. "
            "Add larger ones to n_components.",
            stacklevel=4,
        )


class MixtureSearch(ConvertsToOnnx, DensityMixin, Estimator):
    """Choose the number of components and the family of covariances.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, ..., 9)
        The numbers of components to try.
    covariance_types : str or sequence of str, optional
        The families to try: any ``covariance_type`` of `GaussianMixture` but "fixed_shape". By
        default mclust's 14, or with one feature the two that differ, "EII" and "VII".
    criterion : {"bic", "aic", "icl", "heldout"}, default="bic"
        Lower is better. "heldout" is -2 times the log-likelihood of rows left out of the fits.
    n_factors : int or sequence of int, optional
        For "low_rank", the numbers of factors to try.
    validation_fraction : float, optional
        For "heldout", the share of the rows to leave out, by default 0.25.
    eigenvalue_floor, penalty, reg_covar, tol, accelerate, max_iter, allow_missing, n_jobs
        As in `GaussianMixture`, for every candidate.
    n_init : int, default=1
        How many new starts to make each time. Candidates also start from each other's fits.
    random_state : int or RandomState, optional
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        The winner, fitted to all the rows.
    best_params_ : dict
        Its ``n_components`` and ``covariance_type``, and for "low_rank" its ``n_factors``.
    best_index_ : int
        Its place in ``results_``.
    results_ : dict of sequences, each with an entry for every candidate
        Ready for ``pandas.DataFrame``. "criterion" decides "rank", and equals the chosen criterion
        unless the candidate is "collapsed". One that failed has NaN scores and an "error". On
        large data, one that is far behind is scored on all the rows but fitted only to a sample
        of "n_rows_fitted".
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **{name: GaussianMixture._parameter_constraints[name] for name in _PASSED_ON},
        "max_iter": [COUNT],
        "n_components": [Integral, "array-like"],
        "n_factors": [Integral, "array-like", None],
        "covariance_types": [str, "array-like", None],
        "criterion": [StrOptions(set(CRITERIA))],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | Iterable[int] = tuple(range(1, 10)),
        covariance_types: str | Iterable[str] | None = None,
        criterion: Criterion = "bic",
        *,
        n_factors: int | Iterable[int] | None = None,
        validation_fraction: float | None = None,
        eigenvalue_floor: ArrayLike | Literal["auto"] = "auto",
        penalty: float | None = None,
        reg_covar: float | None = None,
        tol: float | Literal["auto"] = "auto",
        accelerate: bool | Literal["auto"] = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        allow_missing: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_types = covariance_types
        self.criterion = criterion
        self.n_factors = n_factors
        self.validation_fraction = validation_fraction
        self.eigenvalue_floor = eigenvalue_floor
        self.penalty = penalty
        self.reg_covar = reg_covar
        self.tol = tol
        self.accelerate = accelerate
        self.max_iter = max_iter
        self.n_init = n_init
        self.allow_missing = allow_missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _maximizer(self, family: Family, d: int, default_floor: DefaultFloor) -> Maximizer:
        penalty = as_penalty(family, d, self.penalty or 0.0)
        guards = safeguards(self, d, default_floor)
        return Maximizer(family, guards, penalty, "reseed", engine=Engine(self.n_jobs))

    def _candidates(self, source: Source, columns: ColumnMeasures) -> list[Candidate]:
        counts, d = _as_counts(self.n_components), source.n_features
        families = _as_families(_as_names(self.covariance_types, d), self.n_factors, d)
        if any(family.has_factors for family in families):
            check_low_rank(self, source)
        maximizers = [
            self._maximizer(family, d, functools.partial(columns.default_floor, family.name))
            for family in families
        ]
        return [Candidate(maximizer, K) for K in counts for maximizer in maximizers]

    def _selection(self, source: Source, report: Callable[[str, Candidate], None]) -> Selection:
        columns = ColumnMeasures(self, source)
        candidates = self._candidates(source, columns)
        rng, training, judge = generator(check_random_state(self.random_state)), source, source
        if self.criterion == "heldout":
            training, judge = hold_out(source, self.validation_fraction or 0.25, rng)
        shrinks = self.criterion == "heldout" and shrinkage_strength(self) is None
        measured, options = columns.for_search(candidates[-1].n_components), loop_options(self)
        problem = candidates, self.criterion, training, judge
        return Selection(*problem, measured, shrinks, options, rng, report)

    def _winner_parameters(self, winner: Candidate) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _PASSED_ON}
        return (
            _parameters(winner)
            | options
            | {"shrinkage": "auto" if self.criterion == "heldout" else 0}
        )

    def _fit_batch(self, groups: Groups) -> Iterator[Fitted[Stack]]:
        """Choose for each of many small groups, all of which have rows enough for any candidate."""
        check_weights_are_counts(groups.problem_weights, groups.sizes, self.criterion)
        columns = ColumnMeasures(self, groups)
        candidates = self._candidates(groups, columns)
        measured, options = columns.for_search(candidates[-1].n_components), loop_options(self)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        found = list(select_for_each(groups, candidates, self.criterion, measured, options, seed))
        table = {
            name: np.broadcast_to(column, (len(groups.sizes), len(candidates)))
            for name, column in _table(candidates, ranks(candidates), self.criterion).items()
        }
        for places, index, maximizer, fit in found:
            winner = candidates[index]
            attributes: Stacked = {
                "best_estimator_": GaussianMixture._stack_of(
                    fit, maximizer, **self._winner_parameters(winner)
                ),
                "best_index_": np.full(len(places), index),
                "best_params_": {
                    name: np.full(len(places), v) for name, v in _parameters(winner).items()
                },
                "results_": {name: column[places] for name, column in table.items()},
            }
            yield Fitted(places, Stack(self, attributes))

    def _refit(
        self, winner: Candidate, start: Mixture, X: Data, sample_weight: ArrayLike | None
    ) -> GaussianMixture:
        """An estimator that has resumed from the winner, and whose options are the plain ones."""
        estimator = GaussianMixture(**self._winner_parameters(winner))
        plain = estimator.get_params()
        write_mixture(estimator, start, np.float64)
        estimator.converged_, estimator.lower_bound_ = False, -math.inf
        estimator.set_params(warm_start=True)
        return estimator.fit(X, sample_weight=sample_weight).set_params(**plain)

    @validating
    def fit(self, X: Data, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every candidate. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            A weight of m counts as m copies of the row.

        Returns
        -------
        self
        """
        if self.validation_fraction is not None and self.criterion != "heldout":
            raise ValueError(
                f"validation_fraction needs criterion='heldout', not {self.criterion!r}."
            )
        source = open_rows(self, X, sample_weight=sample_weight)
        check_size(source, 1, "spherical")
        if self.criterion in INFORMATION_CRITERIA:
            check_weights_are_counts(source.total_weight, source.summary.n_rows, self.criterion)
        with (
            quiet_blas(source.n_features),
            progress_bar("Candidates", is_shown=bool(self.verbose)) as bar,
        ):
            selection = self._selection(source, functools.partial(_show, bar))
            bar.total = len(selection.feasible)
            winner = selection.run()
        candidates, order = selection.candidates, ranked(selection.candidates)
        places = np.array([order.index(c) + 1 if c.fit else len(order) + 1 for c in candidates])
        assert winner.fit is not None
        start = in_stable_order(winner.fit, source.summary, selection.columns.floor).model
        best = self._refit(winner, start, X, sample_weight)
        if self.criterion != "heldout":  # so that the table agrees with the estimator
            selection.rescore(winner, best.mixture_)
        self.best_estimator_, self.best_index_ = best, candidates.index(winner)
        self.best_params_ = _parameters(winner)
        self.results_ = _table(candidates, places, self.criterion)
        _warn_if_largest(winner, candidates)
        return self

    @property
    def _best(self) -> GaussianMixture:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in `fit`."""
        return self._best.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features seen in `fit`, if they had any."""
        return self._best.feature_names_in_

    @property
    def n_iter_(self) -> int:
        """The iterations in the last fit of the winner."""
        return self._best.n_iter_

    @property
    def mixture_(self) -> Mixture:
        """The winner's parameters."""
        return self._best.mixture_

    def fit_predict(
        self, X: Data, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> Array:
        """The winner's likeliest component for each row of ``X`` (n, d), of shape (n,)."""
        return self._best.predict(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The winner's responsibilities for ``X`` (n, d), of shape (n, K)."""
        return self._best.predict_proba(X)

    def score_samples(self, X: ArrayLike) -> Array:
        """The winner's log density at each row of ``X`` (n, d), of shape (n,)."""
        return self._best.score_samples(X)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The winner's mean log density on ``X`` (n, d)."""
        return self._best.score(X, sample_weight=sample_weight)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows (n_samples, d) drawn from the winner, and their components (n_samples,)."""
        return self._best.sample(n_samples)

    def impute(self, X: ArrayLike) -> Array:
        """A copy of ``X`` (n, d) with each NaN replaced by the winner's conditional mean."""
        return self._best.impute(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        return tags
