"""A fitted mixture as a prior, for adapting it to new rows (Reynolds, Quatieri and Dunn 2000)."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from ..kernels import Array, Layout, Safeguards
from .families import Family, Update
from .mixture import LOG_2PI, Mixture
from .prior import Prior


def check_prior(prior: Mixture, strength: float, n_components: int, d: int) -> None:
    if type(prior) is not Mixture:
        raise TypeError(
            "prior must be a Mixture of Gaussians without a background, such as a fitted "
            f"GaussianMixture's mixture_, but it is a {type(prior).__name__}."
        )
    if prior.family.has_factors:
        raise ValueError("A mixture with low-rank covariances cannot be a prior.")
    if prior.means.shape != (n_components, d):
        raise ValueError(
            f"prior has {len(prior.means)} components and {prior.means.shape[1]} features, but "
            f"this model has {n_components} and {d}."
        )
    if not (isinstance(strength, Real) and 0 <= float(strength) < math.inf):
        raise ValueError(f"prior_strength must be a finite number >= 0, got {strength!r}.")


def _covariances_for(layout: Layout, prior: Mixture) -> Array:
    """The prior's covariances, diagonal or full as scatter in this layout is."""
    own, matrices = prior.family.layout, prior.factored.matrices
    if layout.is_diagonal:
        return layout.from_diagonals(own.diagonals(matrices) * np.ones(prior.means.shape[1]))
    return prior.covariance_matrices if own.is_diagonal else matrices


def pseudo_rows(prior: Mixture, family: Family, strength: Array | float) -> Prior | None:
    """For each component, ``strength`` rows with its mean and covariance. It may have shape (P,).

    The weights gain as many rows in all, shared as the prior shares them.
    """
    if not np.all(strength):
        return None
    (K, d), counts = prior.means.shape, np.asarray(strength, float)[..., None]
    scatter = counts[..., None, None] * _covariances_for(family.layout, prior)
    constants = -d / 2 * LOG_2PI * counts
    return Prior(scatter, counts, constants, prior.means, counts, counts * K * prior.weights)


def in_family(prior: Mixture, family: Family) -> Mixture:
    """The prior, with the covariances of this family that are nearest to its own."""
    factored, layout = prior.factored, family.layout
    if family is not prior.family:
        counts, d = prior.weights + 1e-12, prior.means.shape[1]
        scatter = counts[:, None, None] * _covariances_for(layout, prior)
        scatter = scatter.sum(axis=0, keepdims=True) if layout.is_pooled else scatter
        factored = family.estimate(Update(counts, scatter, Safeguards.none(d), has_prior=True))
    return Mixture.of(family, prior.weights, prior.means, factored).named(prior.names)


def floor_within(prior: Mixture, family: Family, floor: Callable[[], Array]) -> Array:
    """The floor, lowered until the prior meets it: a few rows can look coarser than they are."""
    layout = prior.family.layout
    precisions = layout.diagonals(layout.precisions(prior.factored.factors)).max(axis=0)
    d = prior.means.shape[1]
    least = 1 / precisions / (1 if layout.is_diagonal else d)
    return np.minimum(floor(), least if family.is_scale_free else least.min())
