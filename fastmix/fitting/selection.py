"""Choosing the family and the number of components.

Every candidate is fitted to a sample, which is all of the rows if they are few, and scored on all
the rows. Those that might then win are fitted to all the rows.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..data import InMemory, Source
from ..kernels import Array, Rows
from ..model import Mixture, Statistics
from ..model.families import family_named
from ..model.frozen import count_free_parameters
from ..model.validation import check_model_size
from . import criteria, restarts
from .candidates import Candidate, Pool

# The sample has this many rows for each parameter of the largest candidate, within these bounds.
_ROWS_PER_PARAMETER, _LEAST_SAMPLE, _MOST_SAMPLE = 20, 4096, 65536
_MOST_HELDOUT_ROWS = 1 << 17
# How many of the leaders get a second round of starts.
_FINALISTS = 6
# Criteria this close are a tie, which goes to the simpler candidate or the earlier.
_TIE = 1e-9


def hold_out(source: Source, fraction: float, rng: np.random.Generator) -> tuple[Source, Source]:
    """A random split of the rows, or of a sample if they are many, for fitting and for scoring."""
    rows = source.sample(_MOST_HELDOUT_ROWS, rng)
    assert rows.weights is not None
    n_held = min(math.ceil(fraction * len(rows.X)), len(rows.X) - 1)
    is_held = rng.permutation(len(rows.X)) < n_held
    training, held = (
        InMemory(Rows(rows.X[part], rows.weights[part], None, None, rows.allow_missing))
        for part in (~is_held, is_held)
    )
    training.n_jobs = held.n_jobs = source.n_jobs
    return training, held


def n_parameters(candidate: Candidate) -> int:
    d = len(candidate.maximizer.safeguards.floor)
    return count_free_parameters(candidate.family, candidate.n_components, d, None)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that were fitted, best first."""
    fitted = sorted((c for c in candidates if c.fit), key=lambda c: c.value)
    for better, worse in itertools.pairwise(fitted):
        if math.isclose(better.value, worse.value, rel_tol=_TIE):
            worse.value = better.value
    return sorted((c for c in candidates if c.fit), key=lambda c: (c.value, n_parameters(c)))


def _sample_of(
    source: Source, candidates: Sequence[Candidate], rng: np.random.Generator
) -> InMemory:
    wanted = _ROWS_PER_PARAMETER * max(map(n_parameters, candidates))
    size = min(max(wanted, _LEAST_SAMPLE), _MOST_SAMPLE)
    size = size if source.survey.n_rows > 2 * size else 2 * size  # a half is not worth it
    return InMemory(source.sample(size, rng), n_jobs=source.n_jobs)


@dataclasses.dataclass
class Selection:
    """One search. ``run`` leaves its results in the candidates."""

    candidates: list[Candidate]  # in order of their number of components
    criterion: str
    source: Source
    #: The rows on which to score: `source` again, or held-out rows.
    judge: Source
    floor: Array
    options: restarts.Options
    rng: np.random.Generator
    #: Called with the name of the stage and a candidate, when that has been worked on.
    report: Callable[[str, Candidate], None]

    def __post_init__(self) -> None:
        sample = _sample_of(self.source, self.candidates, self.rng)
        self.pool = Pool(sample, self.floor, self.options, self.rng)

    def run(self) -> Candidate:
        """Returns the winner."""
        for _, level in itertools.groupby(self.candidates, lambda c: c.n_components):
            self._fit_level([c for c in level if self._is_feasible(c)])
        for candidate in ranked(self.candidates)[:_FINALISTS]:
            self._fit_again(candidate)
        fitted = ranked(self.candidates)
        if not fitted:
            raise ValueError(f"No candidate could be fitted. The first: {self.candidates[0].error}")
        on_sample = np.array([candidate.value for candidate in fitted])
        self.score(fitted, self.judge)
        if self.pool.sample.survey.n_rows < self.source.survey.n_rows:
            self._refine(fitted, np.array([c.value for c in fitted]) - on_sample)
        return ranked(self.candidates)[0]

    def score(self, candidates: Sequence[Candidate], source: Source) -> None:
        """Set the scores of these fitted candidates, from one read of the rows."""
        wide = {c: mixture for c in candidates if (mixture := self.pool.widened(c, c.mixture))}
        found = criteria.totals(source, [c.mixture for c in candidates] + list(wide.values()))
        handicapped = dict(zip(wide, found[len(candidates) :]))
        for candidate, totals in zip(candidates, found):
            n_free = n_parameters(candidate)
            candidate.scores = criteria.scores(n_free, *totals.tolist())
            fair = criteria.scores(n_free, *handicapped.get(candidate, totals).tolist())
            candidate.value = max(fair[self.criterion], candidate.scores[self.criterion])
            candidate.is_collapsed = candidate in wide

    def rescore(self, candidate: Candidate, mixture: Mixture) -> None:
        """Score a later state of a candidate's fit."""
        assert candidate.fit is not None
        candidate.fit = candidate.fit._replace(model=mixture)
        self.score([candidate], self.judge)

    def _is_feasible(self, candidate: Candidate) -> bool:
        K, d, n_rows = candidate.n_components, self.source.n_features, self.source.survey.n_rows
        with candidate.noting_failure():
            if n_rows < K:
                raise ValueError(f"{K} components need as many rows, but there are {n_rows}.")
            check_model_size(K, d, math.prod(candidate.family.block_shape(K, d)))
        if candidate.error:
            self.report("fitting", candidate)
        return not candidate.error

    def _improve(self, candidate: Candidate, starts: Iterator[Statistics], stage: str) -> None:
        with candidate.noting_failure():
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
        if not level:
            return
        K, is_diagonal = level[0].n_components, all(c.family.is_diagonal for c in level)
        shared = list(self.pool.searched(family_named("diag" if is_diagonal else "full"), K))
        for candidate in level:
            starts = itertools.chain(shared, self._borrowed(candidate, 1 if K > 1 else 0))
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
        ratio = self.judge.total_weight / self.pool.sample.survey.n_rows
        unusual = np.maximum(surprises - np.median(surprises), 0)
        hopes = {c: c.value - 2 * ratio * n_parameters(c) - u for c, u in zip(fitted, unusual)}
        best, options = math.inf, self.options._replace(n_init=1)
        for candidate in ranked(fitted):
            if hopes[candidate] > best:
                continue
            with candidate.noting_failure():
                candidate.fit = candidate.run(self.source, candidate.mixture, options)
                candidate.n_rows = self.source.survey.n_rows
                self.score([candidate], self.judge)
            if candidate.error:
                candidate.fit, candidate.scores, candidate.value = None, {}, math.inf
            best = min(best, candidate.value)
            self.report("refining", candidate)
        if best == math.inf:
            raise ValueError(f"No candidate could be fitted to all the rows: {fitted[0].error}")
