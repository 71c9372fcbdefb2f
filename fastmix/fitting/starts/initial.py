"""From ``init_params`` and any given parameters to the model that EM starts from."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...data import InMemory, Source
from ...data.summary import Summary
from ...kernels import Array, Covariances
from ...model import Mixture, Statistics
from ...model.families import Family
from ...model.maximization import Maximizer, as_penalty, find_empty
from ...model.sampling import generator
from ...model.splitting import reseed
from ...model.validation import as_labels
from ..floor import Columns
from ..loop import Fit
from . import guided
from .classic import classic_start, labelled_statistics
from .search import search

# These starts place the components without looking for clusters.
_BLIND_STARTS = ("k-means++", "random", "random_from_data")


class Given(NamedTuple):
    """The parameters that the user gave."""

    weights: Array | None = None
    means: Array | None = None
    factored: Covariances | None = None


@dataclasses.dataclass
class Starter:
    """The statistics of each start's first M-step, for one problem or for `Groups`."""

    source: Source
    family: Family
    n_components: int
    method: str | ArrayLike  # ``init_params``
    #: Called only if the columns need measuring, which costs a pass.
    columns: Callable[[], Columns]
    rng: np.random.RandomState
    means: Array | None = None  # if the user gave them
    _ready: list[Statistics] = dataclasses.field(default_factory=list)

    def statistics(self) -> Statistics:
        """The statistics of the next start."""
        return self._ready.pop() if self._ready else self._draw()

    @functools.cached_property
    def first(self) -> Statistics:
        """The statistics of the first start, drawn early and kept for it."""
        self._ready.append(self._draw())
        return self._ready[0]

    def preview(self, start: Mixture | None = None) -> tuple[Array, Callable[[], Statistics]]:
        """The components' likely weights, and a way to get the statistics of a sound partition.

        A prior that all the starts share is based on these. ``start`` replaces the starts.
        """
        if start is not None:
            return start.weights, lambda: guided.settled(self.source, start, self.columns())
        if isinstance(self.method, str) and self.method in _BLIND_STARTS:
            even = np.full(self.n_components, 1 / self.n_components)
            return even, lambda: self.searched(np.random.default_rng(0))
        shares = self.first.counts / self.first.counts.sum(axis=-1, keepdims=True)
        is_default = isinstance(self.method, str) and self.method == "auto" and self.means is None
        if is_default or self.source.is_labelled or shares.ndim > 1:
            return shares, lambda: self.first
        return shares, lambda: guided.pilot(
            self.source, self.family.layout, [self.first], self.columns()
        )

    def searched(self, rng: np.random.Generator) -> Statistics:
        return search(self.source, self.family.layout, self.n_components, self.columns(), rng)

    def around_means(self, means: Array) -> Statistics:
        return guided.around_means(self.source, self.family.layout, means, self.columns())

    def completed(self, gaussians: Mixture) -> Mixture:
        """The start, with any parameters that the model has beyond these."""
        return gaussians

    def _of_labels(self, source: Source) -> Statistics:
        means = self.source.summary.means
        return labelled_statistics(source, self.n_components, self.family.layout, means)

    def _from_label_array(self) -> Statistics:
        rows = self.source.rows
        if rows is None:
            raise ValueError("An array of labels as init_params needs X to be one array in memory.")
        labels = as_labels(self.method, len(rows.X), "init_params")
        return self._of_labels(InMemory(rows.replace(labels=labels), self.source.engine))

    def _draw(self) -> Statistics:
        source, layout = self.source, self.family.layout
        if not isinstance(self.method, str):
            return self._from_label_array()
        known = self._of_labels(source) if source.is_labelled else None
        if known is not None and known.counts.sum() >= source.total_weight * (1 - 1e-12):
            return known
        if self.method != "auto":
            start = classic_start(self.method, source, self.n_components, layout, self.rng)
            if known is None or self.means is not None:
                return start
            scales = np.sqrt(source.summary.variances) + np.finfo(float).tiny ** 0.25
            return guided.matched_to(known, start, scales)
        if self.means is not None:
            return self.around_means(self.means)
        found = self.searched(generator(self.rng))
        if known is None:
            return found
        return guided.with_labels(source, layout, known, found, self.columns())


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


def in_stable_order(fit: Fit[Mixture], summary: Summary, floor: Array) -> Fit[Mixture]:
    """Number the components along a fixed direction in standard units, so that like fits agree.

    The direction is oblique to every column, so groups that share a coordinate do not tie.
    """
    model, scales = fit.model, np.sqrt(summary.variances + floor) + 1e-300
    direction = 1 / np.sqrt(np.arange(scales.shape[-1]) + np.pi / 8) / scales
    heights = ((model.means - summary.means[..., None, :]) * direction[..., None, :]).sum(axis=-1)
    order = heights.argsort(axis=-1, kind="stable")
    statistics = fit.statistics and fit.statistics.select(order)
    empty = np.take_along_axis(fit.empty, order, axis=-1)
    return fit._replace(model=model.select(order), empty=empty, statistics=statistics)
