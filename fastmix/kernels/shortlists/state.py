"""What passes by short lists remember from one to the next, and when they are used."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..densities import Density, Gaussians
from ..densities.low_rank import FactorAnalysers
from ..goals import ComponentLogProb, Goal, Labels, SumMoments, Totals
from ..recipe import Recipe
from ..records import Array
from ..rows import Rows
from ..threads import thread_count
from .lists import NO_MASSES, Lists, regrouped, renewed
from .passes import sum_by_lists

if TYPE_CHECKING:
    from ..engine import Engine

#: Lists save time from this many components, if each is likeliest for this many rows on average.
LEAST_COMPONENTS, _LEAST_GROUP = 48, 32
_LONGEST_LIST = 128
# A weight that grows by this factor in one step has been reseeded, far from its old neighbours.
_RESEED_GROWTH = 100
# The batches of a source get lists until this many rows have them.
_MOST_ROWS = 1 << 21
# The densities at the means are found this many at a time.
_TABLE_SIZE = 1 << 20


def _list_width(n_rows: int, n_components: int) -> int:
    """Rows take 12 bytes each, and so does a place in a list. Together they may take 32 a row."""
    return min(n_components, _LONGEST_LIST, (32 - 12) * n_rows // (12 * n_components))


def _nearest(engine: "Engine", density: Density, width: int) -> Array:
    """Each component, then the others that are likeliest at its mean, (K, width)."""
    K = len(density.means)
    members, height = np.empty((K, width), np.int32), max(_TABLE_SIZE // K, 1)
    for start in range(0, K, height):
        means = Rows(density.means[start : start + height])
        costs = -engine.run(means, density, ComponentLogProb())
        np.fill_diagonal(costs[:, start:], -np.inf)
        chosen = costs.argpartition(width - 1)[:, :width]
        ranks = np.take_along_axis(costs, chosen, 1).argsort(kind="stable")
        members[start : start + height] = np.take_along_axis(chosen, ranks, 1)
    return members


def _with_nearest(engine: "Engine", density: Density, lists: Lists) -> Lists:
    """The same groups with new lists of full length, which the next pass prunes."""
    K = len(density.means)
    width = _list_width(len(lists.order), K)
    members, lengths = _nearest(engine, density, width), np.full(K, width, np.intp)
    return lists._replace(members=members, lengths=lengths)


def _first_lists(engine: "Engine", rows: Rows, density: Density) -> Lists:
    """The leaders come from a pass over all the components."""
    leaders = engine.run(rows, density, Labels()).astype(np.int32)
    order = np.arange(len(leaders), dtype=np.int32)
    bounds = np.empty(len(density.means) + 1, np.intp)
    unlisted = Lists(order, bounds, leaders, np.empty(0), np.empty(0), NO_MASSES)
    return regrouped(_with_nearest(engine, density, unlisted))


class _Batch(NamedTuple):
    lists: Lists  # for the next pass
    kept: Lists  # those of the last pass that was kept
    shares: Array  # the components' weights in the last pass


class ShortLists:
    """The lists of one run of EM, for each batch of its rows. An `Engine` may hold them.

    After each E-step the loop calls `advance` or `retreat`. A plain step by the same lists as the
    step before cannot lower the bound, so the loop always has a safe step to go back to.
    """

    def __init__(self) -> None:
        self._batches: dict[int, _Batch] = {}  # by `Rows.index`
        self._rng = np.random.default_rng(0)

    def serves(self, rows: Rows, density: Density, goal: Goal) -> bool:
        """Whether this is an E-step of one Gaussian mixture, on plain rows that lists repay."""
        K = density.means.shape[-2]
        return (
            K >= LEAST_COMPONENTS
            and type(goal) is SumMoments
            and goal.assignment in ("soft", "entropy")
            and type(density) in (Gaussians, FactorAnalysers)
            and density.means.ndim == 2
            and rows.ranges is None
            and rows.side.keys() <= {"sample_weight"}
            and _LEAST_GROUP * K <= len(rows.X) < 2**31
            and (rows.index in self._batches or self._n_rows < _MOST_ROWS)
        )

    @property
    def _n_rows(self) -> int:
        return sum(len(batch.lists.order) for batch in self._batches.values())

    def sweep(
        self, engine: "Engine", recipe: Recipe, rows: Rows, density: Density, goal: Goal
    ) -> Totals:
        batch, shares = self._batches.pop(rows.index, None), density.shares
        if shares is None:  # as when a pass is repeated without short cuts
            shares = np.ones(recipe.n_components) if batch is None else batch.shares
        if batch is None or len(batch.shares) != len(shares):
            first = _first_lists(engine, rows, density)
            batch = _Batch(first, first, shares)
        elif (shares > _RESEED_GROWTH * batch.shares).any():
            first = _with_nearest(engine, density, batch.lists)
            batch = _Batch(first, first, shares)
        n_threads = thread_count(engine.n_jobs)
        totals, lists = sum_by_lists(recipe, rows, density, goal, batch.lists, n_threads)
        self._batches[rows.index] = _Batch(lists, batch.kept, shares)
        return totals

    def advance(self) -> None:
        """The last pass is kept: rows follow their new leaders, and the lists are renewed."""
        for index, (lists, _, shares) in self._batches.items():
            if len(lists.masses):
                new = regrouped(renewed(lists, self._rng))
                self._batches[index] = _Batch(new, lists._replace(masses=NO_MASSES), shares)

    def retreat(self) -> None:
        """The last pass is rejected: the next has the lists of the one before it."""
        for index, (_, kept, shares) in self._batches.items():
            self._batches[index] = _Batch(kept, kept, shares)
