"""The criteria by which mixtures are compared. Lower is better."""

import functools
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np

from ...data import Source
from ...kernels import Array, Density, Engine, Rows
from ...kernels.goals import Certainty
from ...model import Mixture, expectation
from ...model.expectation import Totals

InformationCriterion = Literal["bic", "aic", "icl"]
Criterion = Literal[InformationCriterion, "heldout"]
INFORMATION_CRITERIA, CRITERIA = get_args(InformationCriterion), get_args(Criterion)


def _totals(engine: Engine, densities: list[Density], rows: Rows) -> Totals:
    each = [expectation.totals(engine, density, Certainty(), rows) for density in densities]
    return Totals({name: np.array([totals[name] for totals in each]) for name in each[0]})


def totals(source: Source, mixtures: Sequence[Mixture]) -> list[dict[str, Array]]:
    """Each mixture's "weight", "log_likelihood" and "certainty", from one read of the rows."""
    densities: list[Density] = [mixture.density for mixture in mixtures]
    found = source.reduce(functools.partial(_totals, source.engine.exact, densities))
    return [dict(zip(found, values)) for values in zip(*found.values())]


def scores(n_free: int, totals: Mapping[str, Array]) -> dict[str, Array]:
    """Every criterion that the totals allow. "heldout" is for rows that the fit did not use."""
    deviance = -2 * totals["log_likelihood"]
    bic = deviance + n_free * np.log(totals["weight"])
    icl = {"icl": bic - 2 * totals["certainty"]} if "certainty" in totals else {}
    others = {"bic": bic, "aic": deviance + 2 * n_free, "heldout": deviance}
    return {"log_likelihood": totals["log_likelihood"], **others, **icl}
