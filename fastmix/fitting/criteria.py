"""The criteria by which mixtures are compared. Lower is better."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..data import Source
from ..kernels import Array, Gaussians, Rows
from ..model import Mixture, expectation

INFORMATION_CRITERIA = ("bic", "aic", "icl")
CRITERIA = (*INFORMATION_CRITERIA, "heldout")


def _totals(models: list[Gaussians], n_jobs: int | None, rows: Rows) -> Array:
    return np.array([expectation.totals(g, "certainty", n_jobs, np.float64, rows) for g in models])


def totals(source: Source, mixtures: Sequence[Mixture]) -> Array:
    """Weight, log-likelihood and sum of log max r for each mixture, from one read of the rows."""
    models = [mixture.gaussians for mixture in mixtures]
    return source.reduce(functools.partial(_totals, models, source.n_jobs))


def scores(n_free: int, weight: float, log_likelihood: float, certainty: float) -> dict[str, float]:
    """Every criterion. "heldout" is the one to read if the rows were not used in the fit."""
    deviance = -2 * log_likelihood
    bic = deviance + n_free * math.log(weight)
    return {
        "log_likelihood": log_likelihood,
        "bic": bic,
        "aic": deviance + 2 * n_free,
        "icl": bic - 2 * certainty,
        "heldout": deviance,
    }
