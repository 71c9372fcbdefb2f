"""From ``init_params`` and any given parameters to the model that EM starts from."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data import InMemory, Source
from ..kernels import (
    Array,
    Covariances,
)
from ..model import Mixture, Statistics
from ..model.families import Family
from ..model.maximization import Maximizer, as_penalty, find_empty
from ..model.sampling import generator
from ..model.splitting import reseed
from ..model.validation import as_labels
from .classic_starts import classic_start, labelled_statistics, matched_to
from .search import search


class Given(NamedTuple):
    """The parameters that the user gave."""

    weights: Array | None = None
    means: Array | None = None
    factored: Covariances | None = None


def _from_label_array(labels: Any, source: Source, family: Family, n_components: int) -> Statistics:
    rows = source.rows
    if rows is None:
        raise ValueError("An array of labels as init_params needs X to be one array in memory.")
    labels = as_labels(labels, len(rows.X), "init_params")
    relabelled = InMemory(rows.replace(labels=labels), source.engine)
    return labelled_statistics(relabelled, n_components, family.layout, source.summary.means)


def first_statistics(
    method: Any,
    source: Source,
    family: Family,
    n_components: int,
    floor: Callable[[], Array],
    rng: np.random.RandomState,
    means: Array | None = None,
) -> Statistics:
    """The statistics of the first M-step. ``floor`` gives the default floor, for "auto"."""
    if not isinstance(method, str):
        return _from_label_array(method, source, family, n_components)
    known = None
    if source.is_labelled:
        known = labelled_statistics(source, n_components, family.layout, source.summary.means)
        if known.counts.sum() >= source.total_weight * (1 - 1e-12):
            return known
    if method != "auto":
        start = classic_start(method, source, n_components, family.layout, rng)
        if known is None or means is not None:
            return start
        return matched_to(
            known, start, np.sqrt(source.summary.variances) + np.finfo(float).tiny ** 0.25
        )
    if means is None and known is not None:
        means = np.where(known.counts[:, None] > 0, known.means, np.nan)
    return search(source, family, n_components, floor(), generator(rng), means)


def _stand_in(statistics: Statistics, maximizer: Maximizer) -> Mixture:
    """A whole mixture, from which components that start empty can keep their parameters."""
    is_empty = find_empty(statistics.counts)
    return maximizer(reseed(statistics, is_empty, ~is_empty))


def first_mixture(statistics: Statistics | None, given: Given, maximizer: Maximizer) -> Mixture:
    """The first M-step, with what the user gave in place of its results."""
    if statistics is not None:
        is_partly_given = any(part is not None for part in given)
        on_empty = "reseed" if is_partly_given else maximizer.on_empty
        free = dataclasses.replace(maximizer, frozen=None, on_empty=on_empty)
        needs_previous = on_empty == "keep" and find_empty(statistics.counts).any()
        if (
            given.factored is not None
        ):  # so that covariances about to be replaced cannot be singular
            free = dataclasses.replace(
                free, prior=as_penalty(free.family, statistics.means.shape[1], 1.0)
            )
        fitted = free(statistics, _stand_in(statistics, free) if needs_previous else None)
        if not is_partly_given:
            return fitted
        found = fitted.weights, fitted.means, fitted.factored
        given = Given._make(
            mine if theirs is None else theirs for mine, theirs in zip(found, given)
        )
    assert given.weights is not None and given.means is not None and given.factored is not None
    return Mixture.of(maximizer.family, given.weights, given.means, given.factored)
