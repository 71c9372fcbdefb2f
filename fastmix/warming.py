"""Compiling the kernels ahead of time.

Which stages a fit needs depends on its rows, so every Gaussian pass is compiled from its recipe.
Small fits then compile the kernels around the passes.
"""

import itertools
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from . import compat
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.conditional import ConditionalMixture
from .estimators.fallback import SKLEARN_FAMILIES
from .estimators.gaussian import GaussianMixture
from .estimators.merged import MergedMixture
from .estimators.selection import MixtureSearch
from .estimators.student import StudentMixture
from .fitting.loop.stopping import HEAVY_WORK
from .kernels import (
    DIAGONAL,
    FULL,
    POOLED,
    SPHERICAL,
    Array,
    Engine,
    Gaussians,
    Layout,
    Rows,
    goals,
    workspace,
)
from .kernels.momentum import WhitenedStep, push_counts
from .kernels.recipe import Assignment, Recipe
from .kernels.records import Precision
from .kernels.shortlists import LEAST_COMPONENTS, ShortLists
from .model.families import family_named

# Any other width runs on the machine code of one of these.
_WIDTHS = (*range(1, 9), *range(13, 17), *range(82, 90, 2))
_N_COMPONENTS = 4
# Enough values that a pass takes threads and, for float32 rows, float32 arithmetic.
_N_VALUES = 100_000
# Any other number of components runs on the stages of one of these.
_COUNTS = 1, 4, 4096
_SCORES = (
    goals.LogLikelihood,
    goals.Certainty,
    goals.LogProb,
    goals.Responsibilities,
    goals.ComponentLogProb,
    goals.Labels,
)
_GOALS: list[tuple[type[goals.Goal], Assignment]] = [
    *((goals.SumMoments, assignment) for assignment in get_args(Assignment)),
    *((goal, "soft") for goal in _SCORES),
]


def _compile_passes(layout: Layout, d: int, dtype: DTypeLike) -> None:
    elements = {np.dtype(dtype).name, "float64"}  # a start works on a float64 copy of some rows
    for (goal, assignment), precision, element, K, is_labelled in itertools.product(
        _GOALS, get_args(Precision), elements, _COUNTS, (False, True)
    ):
        model = Gaussians, layout, precision, element, d, K
        workspace.pipeline(
            Recipe(goal, assignment, *model, 0, is_labelled, False, "float64", False)
        )


def _compile_short_lists(layout: Layout, X: Array) -> None:
    K, d = LEAST_COMPONENTS, X.shape[1]
    factors = layout.from_diagonals(np.full((1 if layout.is_pooled else K, d), 0.25))
    density = Gaussians(layout, np.zeros(K), X[:K].astype(np.float64), factors, np.full(K, 1 / K))
    for engine in Engine(2, "never"), Engine(2, "always"):
        lists = ShortLists()
        engine._replace(lists=lists).run(Rows(X), density, goals.SumMoments())
        lists.advance()


def _compile_momentum() -> None:
    """The small fits here end before their first extrapolation."""
    step = WhitenedStep(np.zeros(1), np.zeros((1, 1)), np.zeros((1, 1, 1)))
    push_counts(np.ones(1), step, np.ones(()))


def _clusters(d: int, dtype: DTypeLike) -> Array:
    n = max(_N_VALUES // d, 4096)
    noise = np.random.default_rng(0).normal(size=(n, d))
    return (20 + 4 * noise + 20 * (np.arange(n) % _N_COMPONENTS)[:, None]).astype(dtype)


def _fit(model: BaseEstimator, X: Array) -> None:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(n_components=_N_COMPONENTS, max_iter=2, random_state=0, n_jobs=2).fit(X)


def _exercise(model: BaseEstimator, X: Array) -> None:
    _fit(model, X)
    for method in "predict", "predict_proba", "score_samples", "score", "icl", "impute":
        if hasattr(model, method):
            getattr(model, method)(X)
    model.sample(len(X))


def _heavy(X: Array, family: str) -> Array:
    """Enough copies of the rows that a default fit turns to float32."""
    work = len(X) * family_named(family).layout.row_cost(X.shape[1], _N_COMPONENTS)
    return np.tile(X, (1 + int(HEAVY_WORK // work), 1))


def _warm_low_rank(d: int, dtype: DTypeLike) -> None:
    """Any other number of factors runs on the machine code of one of these."""
    X = _clusters(max(d, 9), dtype)
    for n_factors in 4, 8:
        model = GaussianMixture(covariance_type="low_rank", n_factors=n_factors)
        _exercise(model, X)
        _exercise(model, X[:100])
        _fit(model, _heavy(X, "low_rank"))


def _warm_family(d: int, dtype: DTypeLike, family: str, allow_missing: bool) -> None:
    X, layout = _clusters(d, dtype), family_named(family).layout
    # The default start tries simpler layouts too.
    for each in DIAGONAL, SPHERICAL, *(() if layout.is_diagonal else (FULL, POOLED)):
        _compile_passes(each, d, dtype)
        _compile_short_lists(each, X)
    estimators: list[type] = [GaussianMixture, compat.GaussianMixture]
    if family in SKLEARN_FAMILIES:
        estimators += [BayesianGaussianMixture, compat.BayesianGaussianMixture]
    for estimator in estimators:
        for rows in X, X[:100]:  # a few float32 rows run in float64
            _exercise(estimator(covariance_type=family), rows)
    for estimator in estimators[::2]:
        _fit(estimator(covariance_type=family), _heavy(X, family))
    if allow_missing and X.dtype.kind == "f":
        X[::7, 0] = np.nan
        _exercise(GaussianMixture(covariance_type=family, allow_missing=True), X)


def _warm_other_estimators(dtype: DTypeLike) -> None:
    """Their own kernels serve every width."""
    X = _clusters(3, dtype)
    for rows in X, X[:300]:
        _exercise(StudentMixture(), rows)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            options: dict[str, Any] = {"max_iter": 2, "random_state": 0, "n_jobs": 2}
            MixtureSearch([2], **options).fit(rows)
            merged = MergedMixture(GaussianMixture(_N_COMPONENTS, **options)).fit(rows)
            merged.predict(rows), merged.predict_proba(rows)
            regressor = ConditionalMixture(2, n_init=1, **options).fit(rows[:, 1:], rows[:, 0])
        regressor.predict(rows[:, 1:], return_std=True), regressor.predict(rows[:, 1:])
        regressor.log_prob(rows[:, 1:], rows[:, 0]), regressor.sample(rows[:, 1:])


def warmup(
    n_features: int | Iterable[int] = _WIDTHS,
    covariance_types: str | Iterable[str] | None = None,
    dtypes: Iterable[DTypeLike] = ("float64", "float32"),
    allow_missing: bool = False,
) -> None:
    """Fill Numba's disk cache, so that later processes fit and score without compiling.

    The cache serves only the kind of processor for which it was filled. To build it on one machine
    and use it on another, set ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` alike on both.

    Parameters
    ----------
    n_features : int or iterable of int, optional
        The widths of the data. The default covers every width.
    covariance_types : str or iterable of str, optional
        The default is scikit-learn's four, and what the other estimators need under their defaults.
    dtypes : iterable of dtype, default=("float64", "float32")
        The dtypes of the data.
    allow_missing : bool, default=False
        Whether to compile the kernels for missing values as well.
    """
    widths: Any = [n_features] if isinstance(n_features, Integral) else n_features
    families = SKLEARN_FAMILIES if covariance_types is None else covariance_types
    dtypes = list(dtypes)
    _compile_momentum()
    for d, dtype, family in itertools.product(
        widths, dtypes, [families] if isinstance(families, str) else families
    ):
        if family_named(family).has_factors:
            _warm_low_rank(d, dtype)
        else:
            _warm_family(d, dtype, family, allow_missing)
    if covariance_types is None:
        for dtype in dtypes:
            _warm_other_estimators(dtype)
