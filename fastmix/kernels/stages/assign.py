"""Stages that turn the log densities in ``tile.r`` into responsibilities."""

import math
from typing import Any

from ..jit.grid import Grid, bits, fma, maximum, total, where, zeros
from ..jit.memory import lanes, load, store
from ..jit.policy import helper
from ..jit.target import STRIP
from ..jit.transcendental import exp, log
from ..recipe import Recipe, Scratch, Stage, stage
from ..records import (
    LOG_PROB,
    MASS,
    SCALE,
    UNSUMMED,
    WEIGHT,
    Array,
    Job,
    Precision,
    Span,
    Sums,
    Tile,
)


@stage()
def obey_labels(precision: Precision) -> Any:
    """Leave a labelled row only its own component."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, labels = tile.r, job.input.labels
        for t in range(span.size):
            label = labels[span.start + t]
            if label >= 0:
                own = r[label, t]
                for k in range(len(r)):
                    r[k, t] = -math.inf
                r[label, t] = own

    return run


def _likelihood_tallies(recipe: Recipe) -> Scratch:
    return {"log_likelihood": ()} | ({"r_log_r": ()} if recipe.assignment == "entropy" else {})


@stage(tallies=_likelihood_tallies)
def softmax(precision: Precision, entropy: bool) -> Any:
    """Log-sum-exp. It leaves exp(r - peak), which `weigh` scales, and sums the log-likelihood."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row, cutoffs, n_components = tile.r, tile.per_row, job.model.cutoffs, len(tile.r)
        nothing = zeros(r, 1, STRIP)
        likelihood = r_log_r = nothing
        for t in range(0, span.padded, STRIP * lanes(r)):
            peak = load(r, 0, t, 1, STRIP)
            for k in range(1, n_components):
                peak = maximum(load(r, k, t, 1, STRIP), peak)
            norm = mean_gap = nothing
            for k in range(n_components):
                gap = load(r, k, t, 1, STRIP) - peak
                matters, share = gap > cutoffs[k], nothing
                if bits(matters):
                    share = where(matters, exp(gap), 0.0)
                    norm += share
                    if entropy:
                        mean_gap = fma(share, maximum(gap, cutoffs[k]), mean_gap)
                store(r, k, t, share)
            weight, log_norm = load(per_row, WEIGHT, t, 1, STRIP), log(norm)
            scale, log_prob = weight / norm, peak + log_norm
            store(per_row, SCALE, t, scale)
            store(per_row, LOG_PROB, t, log_prob)
            likelihood = fma(weight, log_prob, likelihood)
            if entropy:
                r_log_r += scale * mean_gap - weight * log_norm
        sums.tallies[0, span.tally] += total(likelihood)
        if entropy:
            sums.tallies[0, span.tally + 1] += total(r_log_r)

    return run


@helper
def likeliest(r: Array, t: int) -> tuple[Grid, Grid]:
    """The first component with the highest value in each row of a strip, and that value."""
    peak, winner = load(r, 0, t, 1, STRIP), zeros(r, 1, STRIP)
    for k in range(1, len(r)):
        value = load(r, k, t, 1, STRIP)
        winner, peak = where(value > peak, k, winner), maximum(value, peak)
    return winner, peak


@stage(tallies=_likelihood_tallies)
def hardmax(precision: Precision) -> Any:
    """In place of `softmax`, give each row wholly to its likeliest component, as k-means does."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row = tile.r, tile.per_row
        likelihood = zeros(r, 1, STRIP)
        for t in range(0, span.padded, STRIP * lanes(r)):
            winner, peak = likeliest(r, t)
            for k in range(len(r)):
                store(r, k, t, where(winner == k, 1.0, 0.0))
            weight = load(per_row, WEIGHT, t, 1, STRIP)
            store(per_row, SCALE, t, weight)
            likelihood = fma(weight, peak, likelihood)
        sums.tallies[0, span.tally] += total(likelihood)

    return run


def assignment_stages(recipe: Recipe) -> list[Stage]:
    stages = [obey_labels(recipe.precision)] if recipe.is_labelled else []
    if recipe.assignment == "hard":
        return [*stages, hardmax(recipe.precision)]
    return [*stages, softmax(recipe.precision, recipe.assignment == "entropy")]


def _count_tallies(recipe: Recipe) -> Scratch:
    background: Scratch = {"background_count": ()} if recipe.density.has_background else {}
    return {"counts": (recipe.n_components,), **background}


@stage(tallies=_count_tallies)
def weigh(precision: Precision) -> Any:
    """Scale ``tile.r`` to weighted responsibilities, and sum them into N_k."""

    def run(job: Job, tile: Tile, sums: Sums, span: Span) -> None:
        r, per_row, masses, tallies = tile.r, tile.per_row, tile.masses, sums.tallies
        for k in range(len(r)):
            running = zeros(r, 1, STRIP)
            for t in range(0, span.padded, STRIP * lanes(r)):
                weighted = load(r, k, t, 1, STRIP) * load(per_row, SCALE, t, 1, STRIP)
                store(r, k, t, weighted)
                running += weighted
            mass = total(running)
            masses[MASS, k] = masses[UNSUMMED, k] = mass
            tallies[0, span.tally + k] += mass

    return run
