"""The rows that the search works on, and the units in which it measures them."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...data import InMemory, Source
from ...kernels import (
    FULL,
    Array,
    Engine,
    Gaussians,
    Layout,
    Rows,
    goals,
)
from ...model.expectation import per_row
from ...model.validation import slices
from ..floor import quantiles

# The tail is this share of the rows, and is stood for by this many.
_TAIL_SHARE, _TAIL_ROWS = 0.002, 256


def sample_size(n_rows: int, n_components: int, d: int, layout: Layout) -> int:
    """Enough rows to tell a good optimum from a bad one; all of them, if that is nearly as many."""
    size = max(n_components * (100 + 12 * (d if layout is FULL else min(d, 32))), 2048, 10 * d)
    return n_rows if n_rows < 1.5 * size else size


class Units(NamedTuple):
    """A centre and a scale for each column, which outliers do not move."""

    centres: Array
    scales: Array

    @classmethod
    def of(cls, rows: Rows, floor: Array, is_scale_free: bool) -> "Units":
        ladder = quantiles(rows, np.linspace(0.01, 0.99, 50))
        ladder = np.nan_to_num(ladder)
        variances = ladder.var(axis=0)
        # Where nearly all rows are tied, the floor still knows the column's units.
        variances = np.where(variances > floor, variances, 1e6 * floor)
        if not is_scale_free:
            variances[:] = variances.mean()
        return cls(ladder[len(ladder) // 2], np.sqrt(variances))

    def standardise(self, X: Array) -> Array:
        """float64 rows in these units, with a missing value at the centre."""
        Z = X - self.centres
        Z /= self.scales
        np.copyto(Z, 0.0, where=np.isnan(Z))
        return Z


def weights_of(rows: Rows) -> Array:
    return np.ones(len(rows.X)) if rows.weights is None else rows.weights


def log_densities(gaussians: Gaussians, rows: Rows, engine: Engine) -> Array:
    return per_row(engine.exact, gaussians, goals.LogProb(), rows)


def distinct(rows: Rows, units: Units) -> Rows:
    """Rows in an order of their own, with repeats folded into weights.

    The search then cannot tell weights from repeats, or one order of rows from another.
    """
    marked = units.standardise(rows.X) + np.pi * np.isnan(rows.X)
    order = np.argsort((marked * np.sqrt(np.arange(marked.shape[1]) + np.e)).sum(axis=1))
    marked = marked[order]
    firsts = np.flatnonzero(np.append(True, (marked[1:] != marked[:-1]).any(axis=1)))
    weights = np.add.reduceat(weights_of(rows)[order], firsts)
    X = rows.X[order[firsts]].astype(np.float64, copy=False)
    return Rows(X, weights, allow_missing=rows.allow_missing)


def tail_edge(log_density: Array, weights: Array) -> float:
    """The log density below which a row is in the tail."""
    return float(quantiles(Rows(log_density[:, None], weights), np.array([_TAIL_SHARE]))[0, 0])


@dataclasses.dataclass(frozen=True)
class _Draw:
    """A priority sample (Duffield, Lund and Thorup 2007), which adds across blocks of rows."""

    X: Array
    weights: Array
    priorities: Array
    appeals: Array  # by which each row's chance was multiplied

    def best(self) -> "_Draw":
        kept = np.argsort(-self.priorities)[: _TAIL_ROWS + 1]
        return _Draw(*(column[kept] for column in vars(self).values()))

    def __add__(self, other: "_Draw") -> "_Draw":
        return _Draw(*map(np.concatenate, zip(vars(self).values(), vars(other).values()))).best()


def _draw_tail(gaussians: Gaussians, edge: float, seed: int, engine: Engine, rows: Rows) -> _Draw:
    rng, draws = np.random.default_rng([seed, rows.index]), []
    for part in slices(rows.X):
        X = rows.X[part]
        block = Rows(X, allow_missing=rows.allow_missing)
        depths = edge - log_densities(gaussians, block, engine)
        chosen = np.flatnonzero(depths > 0)
        weights = np.ones(len(chosen)) if rows.weights is None else rows.weights[part][chosen]
        # Steep at first, so that a distant cluster outweighs the many rows of an ordinary tail;
        # then gentle, so that the most distant cluster does not crowd out the others.
        depths = 1 + depths[chosen]
        appeals = np.minimum(depths**2, 1e4 * (depths / 100) ** 0.25)
        priorities = weights * appeals / (1 - rng.random(len(chosen)))
        draws.append(_Draw(X[chosen], weights, priorities, appeals).best())
    return sum(draws[1:], draws[0])


class Tail(NamedTuple):
    """The rows that a first fit explains worst, of which a uniform sample would hold too few."""

    gaussians: Gaussians
    edge: float
    X: Array
    weights: Array

    @classmethod
    def find(cls, source: Source, sample: Rows, gaussians: Gaussians, seed: int) -> "Tail":
        edge = tail_edge(log_densities(gaussians, sample, source.engine), weights_of(sample))
        draw = source.reduce(functools.partial(_draw_tail, gaussians, edge, seed, source.engine))
        threshold = draw.priorities[_TAIL_ROWS:].sum()
        stands_for = np.minimum(threshold / draw.appeals, weights_of(sample).min())
        weights = np.maximum(draw.weights, stands_for * (draw.weights > 0))
        return cls(gaussians, edge, draw.X[:_TAIL_ROWS], weights[:_TAIL_ROWS])

    def mixed_into(self, sample: Rows, engine: Engine) -> InMemory:
        """A uniform sample, with these rows in the place of its own tail."""
        is_body = log_densities(self.gaussians, sample, engine) >= self.edge
        X = np.concatenate([sample.X, self.X])
        weights = np.concatenate([weights_of(sample) * is_body, self.weights])
        return InMemory(Rows(X, weights, allow_missing=sample.allow_missing), engine)
