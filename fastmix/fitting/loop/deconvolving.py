"""Longer steps for rows with errors, on which EM converges slowly.

Of a component's precision, its rows see only the share M = Sigma mean(inv(Sigma + S)). EM moves the
mean M of the way and the covariance M squared, so a variance that is lost in the errors hardly
moves. Dividing both steps by M once is safe however the errors vary from row to row.
"""

import numpy as np

from ...kernels import Array, transposed
from ...model import Mixture, Statistics
from ...model.maximization import Maximizer

# Every component is taken to have this share of exact rows, so that M can be inverted.
_LEAST_SHARE = 1e-8


def _seen_rows(statistics: Statistics, model: Mixture) -> Array:
    """Each count times M: (K, 1, d) if the pass summed diagonals, and else (K, d, d)."""
    *problems, K, d = model.means.shape
    sums = statistics.tallies["error_precisions"].reshape(*problems, K, -1, d)
    if sums.shape[-2] == 1:
        return np.asarray(model.factored.matrices * sums)
    return np.asarray(model.covariance_matrices @ (sums + transposed(np.tril(sums, -1))))


def _stretch(seen: Array, counts: Array, pseudo_counts: Array) -> Array:
    """inv(M) - I, where the pseudo-rows of a prior count as exact."""
    is_diagonal = seen.shape[-2] == 1
    identity = 1.0 if is_diagonal else np.eye(seen.shape[-1])
    exact = (pseudo_counts + _LEAST_SHARE * counts + 1e-300)[..., None, None]
    shares = (seen + exact * identity) / (counts[..., None, None] + exact)
    return np.asarray((1 / shares if is_diagonal else np.linalg.inv(shares)) - identity)


def _further_means(seen: Array, counts: Array, pseudo_counts: Array, step: Array) -> Array:
    stretch = _stretch(seen, counts, pseudo_counts)
    return stretch[..., 0, :] * step if seen.shape[-2] == 1 else (stretch @ step[..., None])[..., 0]


def _further_scatter(
    statistics: Statistics, seen: Array, pseudo_counts: Array, model: Mixture, step: Array
) -> Array:
    """B C B', with B = I + (inv(M) - I) step inv(Sigma) / 2, which keeps it definite."""
    layout, counts = model.family.layout, statistics.counts
    if layout.is_diagonal:
        seen = seen if seen.shape[-2] == 1 else seen.diagonal(0, -2, -1)[..., None, :]
        seen = seen.mean(axis=-1, keepdims=True) if step.shape[-1] == 1 else seen
    if not model.family.is_separable:  # what the components share, they see together
        seen = seen.mean(axis=-3, keepdims=True)
        counts, pseudo_counts = (a.mean(axis=-1, keepdims=True) for a in (counts, pseudo_counts))
    half = _stretch(seen, counts, pseudo_counts) / 2
    precisions = layout.precisions(model.factored.factors)
    if layout.is_diagonal:
        return layout.whiten_matrices(1 + half * step * precisions, statistics.matrices)
    B = np.eye(step.shape[-1]) + half @ step @ precisions
    scatter = layout.whiten_matrices(B, statistics.matrices)
    return (scatter + transposed(scatter)) / 2


def lengthened(statistics: Statistics, model: Mixture, maximizer: Maximizer) -> Statistics:
    """Statistics for a longer step. It is read from EM's own, so the fixed points are EM's."""
    if np.any(maximizer.will_restructure(statistics)):
        return statistics
    stepped, prior, none = maximizer(statistics, model), maximizer.prior, np.zeros(1)
    for_means, for_scatter = (prior.mean_counts, prior.scatter_counts) if prior else (none, none)
    seen, counts = _seen_rows(statistics, model), statistics.counts
    means = statistics.means + _further_means(seen, counts, for_means, stepped.means - model.means)
    step = stepped.factored.matrices - model.factored.matrices
    scatter = _further_scatter(statistics, seen, for_scatter, model, step)
    return Statistics.of(statistics.layout, counts, means, scatter)
