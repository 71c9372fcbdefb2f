"""Choosing the family and the number of components.

Every candidate is fitted to a sample, which is all of the rows if they are few, and scored on all
the rows. Those that might then win are fitted to all the rows.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...data import InMemory, Source
from ...kernels import Array
from ...model import Mixture, Statistics
from ...model.families import Family, family_named
from ...model.validation import check_model_size
from ..floor import Columns
from ..loop import restarts
from ..loop.stopping import auto_tolerance
from ..starts.search import sample_with_rare_rows
from . import criteria
from .candidates import Candidate, Pool

# The sample has this many rows for each parameter of the largest candidate, within these bounds.
_ROWS_PER_PARAMETER, _LEAST_SAMPLE, _MOST_SAMPLE = 20, 4096, 65536
_MOST_HELDOUT_ROWS = 1 << 17
# How many of the leaders get a second round of starts.
_FINALISTS = 6
# How many leaders of a close contest on all the rows go on, and for how many iterations.
_CLOSEST, _SETTLING_STEPS = 3, 50
# Criteria this close are a tie, which goes to the simpler candidate or the earlier.
TIE = 1e-9
# A fit has not collapsed if widening it changes its criterion by less than this.
_LEAST_HANDICAP = 1.0


def hold_out(source: Source, fraction: float, rng: np.random.Generator) -> tuple[Source, Source]:
    """A random split of the rows, or of a sample if they are many, for fitting and for scoring."""
    rows = source.sample(_MOST_HELDOUT_ROWS, rng)
    assert rows.weights is not None
    n_held = min(math.ceil(fraction * len(rows.X)), len(rows.X) - 1)
    is_held = rng.permutation(len(rows.X)) < n_held
    training, held = (InMemory(rows.take(part), source.engine) for part in (~is_held, is_held))
    return training, held


def handicapped(plain: Array, widened: Array) -> tuple[Any, Any]:
    """The criterion without the gain from collapsed components, and whether there are any."""
    is_collapsed = widened > plain + _LEAST_HANDICAP
    return np.where(is_collapsed, widened, plain)[()], is_collapsed


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that were fitted, best first."""
    fitted = sorted((c for c in candidates if c.fit), key=lambda c: c.value)
    for better, worse in itertools.pairwise(fitted):
        if math.isclose(better.value, worse.value, rel_tol=TIE):
            worse.value = better.value
    return sorted((c for c in candidates if c.fit), key=lambda c: (c.value, c.n_parameters))


def freest_family(candidates: Sequence[Candidate]) -> Family:
    """The cheapest family whose statistics can start all of these."""
    is_diagonal = all(c.family.layout.kind == "diagonal" for c in candidates)
    return family_named("diag" if is_diagonal else "full")


def _sample_size(source: Source, candidates: Sequence[Candidate]) -> int:
    wanted = _ROWS_PER_PARAMETER * max(c.n_parameters for c in candidates)
    size, n_rows = min(max(wanted, _LEAST_SAMPLE), _MOST_SAMPLE), source.summary.n_rows
    return n_rows if n_rows <= 2 * size else size


def _is_past_the_turn(candidate: Candidate, refined: list[Candidate]) -> bool:
    """Whether its family's criterion has already turned upward at fewer components."""
    own = [c for c in refined if c.family is candidate.family]
    less = sorted((c.n_components, c.value) for c in own if c.n_components < candidate.n_components)
    return len(less) > 1 and less[-1][1] > less[-2][1]


@dataclasses.dataclass
class Selection:
    """One selection. ``run`` leaves its results in the candidates."""

    candidates: list[Candidate]  # in order of their number of components
    criterion: criteria.Criterion
    source: Source
    #: The rows on which to score: `source` again, or held-out rows.
    judge: Source
    columns: Columns
    #: Whether covariances are shrunk as far as the data call for.
    shrinks: bool
    options: restarts.Options
    rng: np.random.Generator
    #: Called with the name of the stage and a candidate, when that has been worked on.
    report: Callable[[str, Candidate], None]

    def __post_init__(self) -> None:
        self.feasible = list(filter(self._is_feasible, self.candidates))
        self._check_any(self.feasible)
        n_rows, largest = _sample_size(self.source, self.feasible), self.feasible[-1].n_components
        problem = self.source, freest_family(self.feasible).layout, largest
        sample = sample_with_rare_rows(*problem, self.columns, n_rows, self.rng)
        self.pool = Pool(sample, n_rows, self.source.summary, self.columns, self.options, self.rng)

    def run(self) -> Candidate:
        """Returns the winner."""
        for _, level in itertools.groupby(self.feasible, lambda c: c.n_components):
            self._fit_level(list(level))
        for candidate in ranked(self.candidates)[:_FINALISTS]:
            self._fit_again(candidate)
        fitted = ranked(self.candidates)
        self._check_any(fitted)
        on_sample = np.array([candidate.value for candidate in fitted])
        self.score(fitted, self.judge)
        if self.pool.n_rows < self.source.summary.n_rows:
            self._refine(fitted, np.array([c.value for c in fitted]) - on_sample)
        return ranked(self.candidates)[0]

    def score(self, candidates: Sequence[Candidate], source: Source) -> None:
        """Set the scores of these fitted candidates, from one read of the rows."""
        wide = {c: mixture for c in candidates if (mixture := self.pool.widened(c.mixture))}
        found = criteria.totals(source, [c.mixture for c in candidates] + list(wide.values()))
        of_widened = dict(zip(wide, found[len(candidates) :]))
        for candidate, totals in zip(candidates, found):
            n_free = candidate.n_parameters
            candidate.scores = criteria.scores(n_free, totals)
            fair = criteria.scores(n_free, of_widened.get(candidate, totals))
            plain = candidate.scores[self.criterion]
            candidate.value, candidate.is_collapsed = handicapped(plain, fair[self.criterion])

    def rescore(self, candidate: Candidate, mixture: Mixture) -> None:
        """Score a later state of a candidate's fit."""
        assert candidate.fit is not None
        candidate.fit = candidate.fit._replace(model=mixture)
        self.score([candidate], self.judge)

    def _check_any(self, survivors: list[Candidate]) -> None:
        if not survivors:
            cause = next(c.error for c in self.candidates if c.error)
            raise ValueError(f"No candidate could be fitted. The first failed thus: {cause}")

    def _is_feasible(self, candidate: Candidate) -> bool:
        K, d, n_rows = candidate.n_components, self.source.n_features, self.source.summary.n_rows
        with candidate.noting_failure():
            if n_rows < K:
                raise ValueError(f"{K} components need as many rows, but there are {n_rows}.")
            check_model_size(K, d, math.prod(candidate.family.layout.shape(K, d)))
        return not candidate.error

    def _improve(self, candidate: Candidate, starts: Iterator[Statistics], stage: str) -> None:
        self.pool.improve(candidate, starts)
        if candidate.fit:
            self.score([candidate], self.pool.sample if self.judge is self.source else self.judge)
        self.report(stage, candidate)

    def _borrowed(self, candidate: Candidate, n_lenders: int) -> Iterator[Statistics]:
        """Starts from the best other families of its size, and from its own with one split."""
        K, fitted = candidate.n_components, [c for c in self.candidates if c.fit]
        peers = [c for c in fitted if c.n_components == K and c is not candidate]
        for peer in sorted(peers, key=lambda c: c.value)[:n_lenders]:
            yield self.pool.lent(peer, candidate.family)
        smaller = [c for c in fitted if c.n_components < K and c.family is candidate.family]
        for _ in range(n_lenders if smaller else 0):
            yield self.pool.grown(smaller[-1], K)

    def _fit_level(self, level: list[Candidate]) -> None:
        K = level[0].n_components
        shared = list(self.pool.searched(freest_family(level), K))
        for candidate in level:
            family = candidate.family
            own = list(self.pool.searched(family, K)) if family.has_factors else shared
            if self.shrinks:
                self.pool.shrink(candidate, own[0])
            starts = itertools.chain(own, self._borrowed(candidate, 1 if K > 1 else 0))
            self._improve(candidate, starts, "fitting")

    def _fit_again(self, candidate: Candidate) -> None:
        if candidate.n_components > 1:
            own = self.pool.searched(candidate.family, candidate.n_components)
            self._improve(candidate, itertools.chain(own, self._borrowed(candidate, 3)), "checking")

    def _refine(self, fitted: list[Candidate], surprises: Array) -> None:
        """Fit to all the rows each candidate that this might bring to the top.

        A fit to one row in r costs about r in deviance for each parameter. One that did unusually
        badly outside the sample, as when that missed outliers, may have that to gain as well.
        """
        ratio = self.judge.total_weight / self.pool.n_rows
        unusual = np.maximum(surprises - np.median(surprises), 0)
        hopes = {c: c.value - 2 * ratio * c.n_parameters - u for c, u in zip(fitted, unusual)}
        best, refined = math.inf, list[Candidate]()
        for candidate in ranked(fitted):
            is_beaten = candidate.value > best and _is_past_the_turn(candidate, refined)
            if hopes[candidate] <= best and not is_beaten:
                self._run_on_all_rows(candidate, self.options._replace(n_init=1))
                best = min(best, candidate.value)
                refined.append(candidate)
        self._check_any(ranked(refined))
        if self.options.tol is None:
            self._settle(ranked(refined)[:_CLOSEST])

    def _settle(self, leaders: list[Candidate]) -> None:
        """Go on with leaders that are closer than what the default stop may have left to gain."""
        first, weight = leaders[0], self.judge.total_weight
        doubt = 2 * weight * auto_tolerance(self.source, first.family.layout, first.n_components)
        close = [c for c in leaders if c.value < first.value + doubt]
        steps = min(self.options.max_iter, _SETTLING_STEPS)
        for candidate in close if len(close) > 1 else ():
            was_converged = candidate.fit is not None and candidate.fit.converged
            options = self.options._replace(tol=0.01 / weight, max_iter=steps, n_init=1)
            self._run_on_all_rows(candidate, options)
            if candidate.fit and was_converged:
                candidate.fit = candidate.fit._replace(converged=np.array(True))

    def _run_on_all_rows(self, candidate: Candidate, options: restarts.Options) -> None:
        with candidate.noting_failure():
            candidate.fit = candidate.run(self.source, candidate.mixture, options)
            candidate.n_rows = self.source.summary.n_rows
            self.score([candidate], self.judge)
        if candidate.error:
            candidate.fit, candidate.scores, candidate.value = None, {}, math.inf
        self.report("refining", candidate)
