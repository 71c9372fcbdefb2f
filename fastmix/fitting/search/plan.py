"""How the search spends its budget."""

import dataclasses
import math

import numpy as np

from ...data import InMemory, Source
from ...kernels import Array, Safeguards, row_cost
from ...model import Mixture, Statistics
from ...model.families import Family, family_named
from ...model.maximization import Maximizer
from .. import em
from ..learner import Learner, M, MaximumLikelihood
from ..stopping import LittleLeft, auto_tolerance
from . import moves
from .kmeans import partition
from .sample import Tail, Units, distinct
import os
P=dict(share=10,least=30,rows=100,wide=6,extra=.5,grown=6,settle=12,pen=.1,growth=4,level=8,lt=.05,fresh=3)
P.update(eval(os.environ.get('P','{}')))

# The fixed cost of a pass and its M-step, in the units of `row_cost`.
_OVERHEAD = 2e6


def _sample_size(n_rows: int, n_components: int, d: int, form: str) -> int:
    per_component = P['rows'] + (P['wide'] * d if form == "full" else 0)
    size = max(n_components * per_component, 2048, 10 * d)
    return n_rows if n_rows < 1.5 * size else size


@dataclasses.dataclass
class _Explorer:
    """Short runs of EM on one sample, and what they have cost."""

    sample: InMemory
    units: Units
    maximizer: Maximizer
    n_components: int
    rng: np.random.Generator
    spent: float = 0.0

    @property
    def extra(self) -> int:
        return min(math.ceil(P['extra'] * self.n_components) + 1, max(len(self.sample.rows.X) - self.n_components, 0))

    def charge(self, n_passes: float, n_components: int) -> None:
        n_rows, d = self.sample.rows.X.shape
        self.spent += n_passes * (n_rows * row_cost(self.maximizer.family.form, d, n_components) + _OVERHEAD)

    def run(self, statistics: Statistics, n_steps: int) -> em.Fit[Mixture]:
        learner, rule = MaximumLikelihood(self.maximizer), LittleLeft(1e-3, 5)
        fit = em.run(learner, self.sample, self.maximizer(statistics), rule, n_steps, True)
        self.charge(len(fit.objectives), len(statistics.counts))
        return fit

    def prune(self, statistics: Statistics) -> em.Fit[Mixture]:
        """Run with too many components, merge down to the right number, and run again."""
        fit = self.run(statistics, P['grown'])
        statistics = fit.statistics
        while (excess := len(statistics.counts) - self.n_components) > 0:
            model = self.maximizer(statistics)
            statistics = MaximumLikelihood(self.maximizer).step(self.sample, model).statistics
            first, second, _ = moves.merge_losses(self.sample, statistics, model, self.maximizer, self.units)
            self.charge(4, len(statistics.counts))
            statistics = moves.merge_cheapest(statistics, first, second, excess)
        return self.run(statistics, P['settle'])

    def merit(self, fit: em.Fit[Mixture]) -> float:
        excess = moves.optimism(fit.model.weights * self.sample.total_weight, self.sample, self.maximizer.family.form)
        return fit.objective - excess.sum() / self.sample.total_weight

    def afresh(self) -> Statistics:
        unknown = np.full((self.n_components + self.extra, self.sample.n_features), np.nan)
        self.charge(4, len(unknown))
        return partition(self.sample, self.maximizer.family.form, self.units, unknown, self.rng)

    def grown(self, fit: em.Fit[Mixture]) -> Statistics:
        self.charge(2, self.n_components)
        return moves.grow(self.sample, fit.statistics, fit.model, self.units, self.extra, self.rng)


def _shrinkage(statistics: Statistics, floor: Array, n_rows: int) -> Safeguards:
    """A slight pull toward the typical width, so that a handful of rows cannot pass for a cluster."""
    counts = statistics.counts
    sizes = counts.sum() if statistics.kind == "pooled" else counts[:, None] + 1e-300
    typical = np.median(statistics.diagonals / sizes, axis=0) + floor
    return Safeguards(P['pen'] * typical * counts.sum() / n_rows, np.zeros_like(floor), floor)


def search(
    source: Source,
    family: Family,
    n_components: int,
    floor: Array,
    rng: np.random.Generator,
    anchors: Array | None = None,
    effort: float = 1.0,
) -> Statistics:
    n_rows, d, form = source.survey.n_rows, source.n_features, family.form
    size = _sample_size(n_rows, n_components, d, form)
    rows = source.sample(size, rng)
    units = Units.of(rows, floor, family.is_scale_free)
    if anchors is not None or n_components == 1:
        anchors = units.centres[None] if anchors is None else anchors
        return partition(InMemory(rows, n_jobs=source.n_jobs), form, units, anchors, rng)
    rows = distinct(rows, units)
    maximizer = Maximizer(family_named(form), Safeguards.none(d), on_empty="reseed", n_jobs=source.n_jobs)
    explorer = _Explorer(InMemory(rows, n_jobs=source.n_jobs), units, maximizer, n_components, rng)
    first = explorer.afresh()
    explorer.maximizer = dataclasses.replace(maximizer, safeguards=_shrinkage(first, floor, len(rows.X)))
    best, tail = explorer.prune(first), None
    work = (n_rows if size < n_rows else len(rows.X)) * row_cost(form, d, n_components)
    budget, round_cost, failures = effort * (P['share'] * work + P['least'] * _OVERHEAD), explorer.spent, 0
    must = False
    if size < n_rows:
        tail = Tail.find(source, rows, best.model.gaussians, int(rng.integers(2**31)))
        explorer.sample = tail.mixed_into(rows, source.n_jobs)
        best = explorer.run(best.statistics, 2)
    turn = 0
    while (explorer.spent + round_cost / 2 < budget or turn == 0 and tail) and failures < 3 * effort:
        turn += 1
        fit = explorer.prune(explorer.afresh() if turn % P['fresh'] == 0 else explorer.grown(best))
        failures = 0 if explorer.merit(fit) > explorer.merit(best) + 1e-3 else failures + 1
        best = max(best, fit, key=explorer.merit)
    statistics = best.statistics
    P['log']=[size,turn,round(explorer.spent/work,1)]
    sizes=[];m=n_rows//3
    while m>=1.5*size: sizes.append(m);m//=P['growth']
    for m in sizes[::-1]:
        level = tail.mixed_into(source.sample(m, rng), source.n_jobs)
        mx = dataclasses.replace(maximizer, safeguards=_shrinkage(first, floor, m))
        p = family.n_parameters(n_components,d)+n_components*d
        fit = em.run(MaximumLikelihood(mx), level, mx(statistics), LittleLeft(max(auto_tolerance(level,form,n_components),P['lt']*p/m),30), int(P['level']*n_rows/m), True)
        statistics = fit.statistics
        P['log'].append((m,len(fit.objectives)))
    return statistics
