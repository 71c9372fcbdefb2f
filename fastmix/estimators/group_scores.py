"""Scoring the rows of many groups, each under its own model, in one pass for each stack."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ..data.batches import naming
from ..fitting.selection import criteria
from ..fitting.variational import Posterior
from ..kernels import Array, Covariances, Density, Engine, Rows, goals, transposed
from ..model import Mixture, expectation
from ..model.families import family_named
from ..model.frozen import count_free_parameters
from ..model.grouping import Grouping
from ..model.validation import check_weights_are_counts
from .batching import takes_batches
from .stack import Stack

RowMethod = Literal["predict", "predict_proba", "score_samples"]
GroupMethod = Literal["bic", "aic", "icl"]
_GOALS = {
    "predict": goals.Labels(),
    "predict_proba": goals.Responsibilities(),
    "score_samples": goals.LogProb(),
}


class Share(NamedTuple):
    """The groups of some rows that one stack holds."""

    stack: Stack  # of their mixtures, in the same order
    numbers: Array  # in the rows' grouping


def _mixtures(stack: Stack) -> Mixture:
    family = family_named(stack.template.covariance_type)
    names = "weights_", "means_", "precisions_cholesky_"
    weights, means, roots = (np.array(stack.attributes[name], float) for name in names)
    factors = family.from_public(roots)
    factors = np.ascontiguousarray(factors if family.layout.is_diagonal else transposed(factors))
    log_dets = family.triangular(factors, means.shape[-1])[1]
    unread = np.empty(0)
    return Mixture.of(family, weights, means, Covariances(unread, factors, log_dets, unread))


def _density(stack: Stack, method: RowMethod) -> Density:
    mixtures, arrays = _mixtures(stack), stack.attributes
    if "weight_concentration_" not in arrays or method == "score_samples":
        return mixtures.density
    names = "weight_concentration_", "mean_precision_", "degrees_of_freedom_"
    concentration, mean_precision, freedom = (np.asarray(arrays[name]) for name in names)
    pair = (concentration[:, 0], concentration[:, 1]) if concentration.ndim == 3 else None
    freedom = freedom.reshape(len(freedom), -1)
    return Posterior(mixtures, pair or concentration, mean_precision, freedom).density


def _one_by_one(
    method: RowMethod | GroupMethod, share: Share, rows: Rows, grouping: Grouping
) -> Iterator[Array]:
    for place, number in enumerate(share.numbers):
        own = rows.take(grouping.rows_of(share.numbers[place : place + 1]))
        with naming(f"group {grouping.labels[number]!s}"):
            yield getattr(share.stack.estimator(place, {}), method)(own.X, **own.side)


def _scores_in_a_batch(stack: Stack) -> bool:
    return takes_batches(stack.template, to_fit=False)


def score_rows(
    method: RowMethod, share: Share, rows: Rows, grouping: Grouping, engine: Engine
) -> Array:
    """A result for each row of the share, one group after another."""
    if _scores_in_a_batch(share.stack):
        own = grouping.take(rows, share.numbers)
        try:
            return expectation.per_row(engine, _density(share.stack, method), _GOALS[method], own)
        except ValueError:
            pass  # one by one, the error will name the group
    return np.concatenate(list(_one_by_one(method, share, rows, grouping)))


def score_groups(
    method: GroupMethod, share: Share, rows: Rows, grouping: Grouping, engine: Engine
) -> Array:
    """A criterion for each group of the share."""
    if _scores_in_a_batch(share.stack) and share.stack.template.frozen is None:
        own, mixtures = grouping.take(rows, share.numbers), _mixtures(share.stack)
        n_components, d = share.stack.size
        n_free = count_free_parameters(mixtures.family, n_components, d, None)
        try:
            check_weights_are_counts(own.problem_weights, grouping.sizes[share.numbers], method)
            totals = expectation.totals(engine, mixtures.density, goals.Certainty(), own)
            return criteria.scores(n_free, totals)[method]
        except ValueError:
            pass  # one by one, the error will name the group
    return np.array(list(_one_by_one(method, share, rows, grouping)))
