"""Fitting many families and component counts to one sample, with the starts shared."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from ...data import InMemory, Source
from ...data.summary import Summary
from ...kernels import FULL, Array
from ...model import Mixture, Statistics, batch
from ...model.expectation import expect
from ...model.families import Family, family_named
from ...model.frozen import count_free_parameters
from ...model.maximization import Maximizer, find_empty
from ...model.splitting import reseed
from ..floor import Columns
from ..loop import restarts
from ..loop.em import Fit
from ..loop.learner import MaximumLikelihood
from ..shrinkage import shrinkage_prior
from ..starts import search
from ..starts.factors import search_with_factors, unexplained
from ..starts.growth import split_at_random
from . import criteria
from .collapse import widened

#: The errors that fail one candidate, and not the selection. LinAlgError is a ValueError.
FAILURES = (ValueError, MemoryError)
# Each start gets this many iterations, and the best then goes on to the end.
_TRIAL_STEPS = 6


@dataclasses.dataclass(eq=False)
class Candidate:
    """One family with one number of components, and its best fit so far."""

    maximizer: Maximizer
    n_components: int
    fit: Fit[Mixture] | None = None
    error: str = ""
    #: The rows that `fit` has seen.
    n_rows: int = 0
    scores: dict[str, Array] = dataclasses.field(default_factory=dict)
    is_collapsed: bool = False
    #: The criterion after any collapsed components have been widened.
    value: float = math.inf

    @property
    def family(self) -> Family:
        return self.maximizer.family

    @property
    def n_parameters(self) -> int:
        d = self.maximizer.safeguards.floor.shape[-1]
        return count_free_parameters(self.family, self.n_components, d, None)

    @property
    def mixture(self) -> Mixture:
        assert self.fit is not None
        return self.fit.model

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self.error = str(error)

    def run(self, source: Source, start: Mixture, options: restarts.Options) -> Fit[Mixture]:
        return restarts.fit(MaximumLikelihood(source, self.maximizer), lambda: start, options)


def first_mixture_of(candidate: Candidate, start: Statistics, columns: Columns) -> Mixture:
    is_empty, pilot = find_empty(start.counts), None
    if is_empty.ndim == 1:  # a batch leaves this to the M-step
        start = reseed(start, is_empty, ~is_empty)
    if candidate.family.layout is FULL:  # spares an iterative M-step from converging
        guards = candidate.maximizer.safeguards._replace(floor=columns.floor)
        pilot = Maximizer(family_named("full"), guards, candidate.maximizer.prior, "reseed")(start)
    return candidate.maximizer(start, pilot)


@dataclasses.dataclass
class Pool:
    """The rows on which all candidates are first fitted, and the sources of their starts."""

    sample: InMemory
    #: How many rows were drawn, besides the low-density rows that were added.
    n_rows: int
    summary: Summary  # of all the rows
    columns: Columns
    options: restarts.Options
    rng: np.random.Generator

    def widened(self, mixture: Mixture) -> Mixture | None:
        summary, floor = self.summary, self.columns.wide_floor
        return widened(mixture, summary.effective_size, summary.variances, floor)

    def shrink(self, candidate: Candidate, clusters: Statistics) -> None:
        shares = clusters.counts / clusters.counts.sum()
        _, prior = shrinkage_prior(
            candidate.family.for_starts,
            self.summary,
            shares,
            lambda: unexplained(clusters),
            lambda: self.columns.floor,
        )
        candidate.maximizer = dataclasses.replace(candidate.maximizer, prior=prior)

    def searched(self, family: Family, n_components: int) -> Iterator[Statistics]:
        """New starts, as GaussianMixture finds them."""
        for _ in range(self.options.n_init):
            if family.has_factors:
                yield search_with_factors(self.sample, family, n_components, self.columns, self.rng)
            else:
                yield search(self.sample, family.layout, n_components, self.columns, self.rng)

    def lent(self, lender: Candidate, family: Family) -> Statistics:
        """A fit's own clusters as a start for any family."""
        gaussians = lender.mixture.density
        if family.layout.kind != gaussians.layout.kind:
            gaussians = gaussians.as_full()
        return expect(self.sample, gaussians, floor=self.columns.floor)

    def grown(self, smaller: Candidate, n_components: int) -> Statistics:
        """A smaller fit with components split in two, drawn by their weights."""
        now = batch.take(self.lent(smaller, smaller.family), None)
        while now.counts.shape[-1] < n_components:
            now = split_at_random(now, 1, self.rng)
        return batch.take(now, 0)

    def _merit(self, candidate: Candidate, fit: Fit[Mixture]) -> float:
        wide = self.widened(fit.model)
        if wide is None:
            return float(fit.objective)
        (totals,) = criteria.totals(self.sample, [wide])
        return float(
            (totals["log_likelihood"] + candidate.maximizer.log_prior(wide)) / totals["weight"]
        )

    def _best_first(self, candidate: Candidate, fits: list[Fit[Mixture]]) -> list[Fit[Mixture]]:
        return fits if len(fits) < 2 else sorted(fits, key=lambda fit: -self._merit(candidate, fit))

    def _trial(self, candidate: Candidate, start: Statistics) -> Fit[Mixture]:
        mixture = first_mixture_of(candidate, start, self.columns)
        brief = self.options._replace(max_iter=min(_TRIAL_STEPS, self.options.max_iter), n_init=1)
        return candidate.run(self.sample, mixture, brief)

    def _finish(self, candidate: Candidate, trial: Fit[Mixture]) -> Fit[Mixture]:
        left = self.options.max_iter - len(trial.objectives)
        # With more parameters than rows, EM only collapses to the floor, which earns nothing.
        is_hopeless = candidate.n_parameters > self.n_rows and self.widened(trial.model)
        if trial.converged or not left or is_hopeless:
            return trial
        rest = self.options._replace(max_iter=left, n_init=1)
        return candidate.run(self.sample, trial.model, rest)

    def improve(self, candidate: Candidate, starts: Iterable[Statistics]) -> None:
        """Try the starts, and keep the fit from the most promising if it is the best yet."""
        trials = []
        for start in starts:
            with candidate.noting_failure():
                trials.append(self._trial(candidate, start))
        fits = [candidate.fit] if candidate.fit else []
        for trial in self._best_first(candidate, trials):
            with candidate.noting_failure():
                fits.append(self._finish(candidate, trial))
                if fits[-1].model.floored.sum() <= trial.model.floored.sum():
                    break  # else it has collapsed since, and the next may do better
        if fits:
            candidate.fit = self._best_first(candidate, fits)[0]
            candidate.n_rows, candidate.error = self.n_rows, ""
