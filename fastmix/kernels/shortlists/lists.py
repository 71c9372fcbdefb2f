"""The groups of rows and their lists, and how both are renewed after each pass."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..jit.policy import entry, helper
from ..records import Array, array, f8, intp, record

# The start of each list, its leader and those that were nearest, stays whatever its mass.
_PERMANENT = 6
# A list tries this many newcomers, and one more for every so many components that it keeps.
_LEAST_TRIES, _KEPT_PER_TRY = 4, 3
# A member stays if it has this share of the group's mass, or this share of its own is there.
_LEAST_SHARE = 1e-4

NO_MASSES = np.empty((0, 0), np.float32)


class Lists(NamedTuple):
    """Group k holds the rows that component k leads. Lists have room for W components."""

    order: Array  # (n,), the rows, group by group
    bounds: Array  # (K + 1,), where each group starts in that order
    leaders: Array  # (n,), what the last pass found for each row, in that order
    members: Array  # (K, W), each group's list, which starts with its leader
    lengths: Array  # (K,)
    #: (K + slots, W), each member's summed responsibility in the group. The last rows are for the
    #: chunks that start within a group.
    masses: Array


_INDICES = array(types.int32, 1)
LISTS = record(
    Lists, _INDICES, array(intp, 1), _INDICES, array(types.int32, 2), array(intp, 1),
    array(types.float32, 2),
)  # fmt: skip


@entry(lambda: types.none(LISTS, _INDICES))
def _sort_by_counting() -> Any:
    def run(lists: Lists, old_order: Array) -> None:
        bounds, leaders, start = lists.bounds, lists.leaders, 0
        for i in range(len(leaders)):
            bounds[leaders[i] + 1] += 1
        for k in range(1, len(bounds)):
            bounds[k], start = start, start + bounds[k]
        for i in range(len(leaders)):
            lists.order[bounds[leaders[i] + 1]] = old_order[i]
            bounds[leaders[i] + 1] += 1

    return run


def regrouped(lists: Lists) -> Lists:
    """With the rows sorted by the leaders that the last pass found."""
    new = lists._replace(order=np.empty_like(lists.order), bounds=np.zeros_like(lists.bounds))
    _sort_by_counting()(new, lists.order)
    return new


@helper
def _prune(lists: Lists, k: int, counts: Array, least_share: float) -> int:
    """Move the members that stay to the front, and return their number."""
    members, masses, n_kept = lists.members[k], lists.masses[k], 0
    group_mass = 0.0
    for m in range(lists.lengths[k]):
        group_mass += masses[m]
    for m in range(lists.lengths[k]):
        if m < _PERMANENT or masses[m] > least_share * min(group_mass, counts[members[m]]):
            members[n_kept] = members[m]
            n_kept += 1
    return n_kept


@helper
def _explore(lists: Lists, k: int, n_kept: Array, listed_by: Array, draws: Array) -> int:
    """Add neighbours of neighbours at random, so that those with many in common come often."""
    members, length = lists.members, n_kept[k]
    for m in range(length):
        listed_by[members[k, m]] = k
    most = min(length + _LEAST_TRIES + length // _KEPT_PER_TRY, members.shape[1])
    for turn in range(k, k + 8 * (most - length), 2):
        neighbour = members[k, int(draws[turn] * n_kept[k])]
        newcomer = members[neighbour, int(draws[turn + 1] * n_kept[neighbour])]
        if listed_by[newcomer] != k and length < most:
            listed_by[newcomer], members[k, length] = k, newcomer
            length += 1
    return length


@entry(lambda: types.none(LISTS, f8, array(f8, 1), array(f8, 1), array(intp, 2)))
def _prune_and_explore() -> Any:
    def run(lists: Lists, least_share: float, draws: Array, counts: Array, work: Array) -> None:
        n_kept, listed_by = work[0], work[1]
        for k in range(len(counts)):
            for m in range(lists.lengths[k]):
                counts[lists.members[k, m]] += lists.masses[k, m]
        for k in range(len(counts)):
            n_kept[k] = _prune(lists, k, counts, least_share)
        for k in range(len(counts)):
            lists.lengths[k] = _explore(lists, k, n_kept, listed_by, draws)

    return run


def renewed(lists: Lists, rng: np.random.Generator) -> Lists:
    """The lists without members of negligible responsibility, and with new candidates."""
    (K, width), lengths = lists.members.shape, lists.lengths.copy()
    new = lists._replace(members=lists.members.copy(), lengths=lengths)
    draws, work = rng.random(K + 8 * width), np.full((2, K), -1, np.intp)
    _prune_and_explore()(new, _LEAST_SHARE, draws, np.zeros(K), work)
    return new._replace(masses=NO_MASSES)
