"""Whole fits: several starts on a sample of the rows, and the best of them finished on all."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from ...kernels import (
    FULL,
    Array,
    Gaussians,
    quiet_blas,
)
from ...model import Mixture
from ...model.conditional import Conditional, Experts, covariances_of
from ...model.families import family_named
from ...model.maximization import Maximizer, as_safeguards
from ...model.sampling import generator
from ..floor import auto_floor
from ..loop import Fit, Trace, restarts
from ..loop.learner import MaximumLikelihood
from ..starts import Given, first_mixture, first_statistics
from .learner import Iterate, Solver, converge
from .pairs import Pairs
from .passes import Passes, Units, conditioned
from .problem import Penalties, Problem, State

_LEAST_SAMPLE, _ROWS_PER_PARAMETER = 4096, 10
# Starts are compared once they gain less than this in an iteration, or have had this many.
_PILOT_TOL, _PILOT_ITERATIONS = 1e-4, 30
# A component that joint EM left empty gets an amplitude as good as 0, but with a finite log.
_LEAST_LOG_AMPLITUDE = -1e4


class Settings(NamedTuple):
    n_components: int
    solver: Solver
    n_init: int
    tol: float
    max_iter: int
    floor: float  # in standard units
    gate_penalty: float
    expert_penalty: float | None  # None follows the noise


class Result(NamedTuple):
    """A fit, in the units of the rows."""

    model: Conditional
    objectives: list[float]
    converged: bool
    fell: bool


def _sample_size(pairs: Pairs, n_components: int) -> int:
    n_parameters = n_components * (pairs.n_features + 1) * (pairs.n_features + 2) // 2
    return max(_LEAST_SAMPLE, _ROWS_PER_PARAMETER * n_parameters)


def _pilot_passes(pairs: Pairs, n_components: int, rng: np.random.Generator) -> Passes:
    """Passes over a sample, on which starts are tried."""
    sample = pairs.distinct_sample(_sample_size(pairs, n_components), rng)
    return Passes(sample, Units.of(pairs, sample.table))


def _joint_maximizer(passes: Passes, settings: Settings) -> Maximizer:
    scales, engine = passes.units.scales, passes.pairs.engine
    safeguards = as_safeguards(len(scales), settings.floor * scales**2)
    full = family_named("full")
    return Maximizer(full, safeguards, on_empty="reseed", engine=engine)


def _joint_em(
    sample: Pairs, maximizer: Maximizer, n_components: int, n_init: int, rng: Any
) -> Mixture:
    floor = functools.partial(auto_floor, sample, n_components, True)

    def start() -> Mixture:
        statistics = first_statistics("auto", sample, maximizer.family, n_components, floor, rng)
        return first_mixture(statistics, Given(), maximizer)

    return restarts.fit(
        MaximumLikelihood(sample, maximizer), start, restarts.Options(n_init=n_init)
    ).model


def _finite(mixture: Mixture) -> Gaussians:
    constants = mixture.density.constants
    least = constants.max() + _LEAST_LOG_AMPLITUDE
    return mixture.density.replace(constants=np.maximum(constants, least))


def fit_joint(pairs: Pairs, settings: Settings, rng: np.random.RandomState) -> Result:
    """EM for the density of (x, y), conditioned. The objectives are joint log-likelihoods."""
    sample = _pilot_passes(pairs, settings.n_components, generator(rng))
    maximizer = _joint_maximizer(sample, settings)
    start = _joint_em(sample.pairs, maximizer, settings.n_components, settings.n_init, rng)
    options = restarts.Options(settings.tol, settings.max_iter)
    fit = restarts.fit(MaximumLikelihood(pairs, maximizer), lambda: start, options)
    model = conditioned(_finite(fit.model), pairs.inputs.n_features)
    return Result(model, fit.objectives.tolist(), bool(fit.converged), bool(fit.fell))


def _random_start(passes: Passes, n_components: int, rng: np.random.Generator) -> Conditional:
    """Gates and experts as wide as the data, centred on random rows."""
    rows, units = passes.pairs.table, passes.units
    assert rows.weights is not None
    n_rows, width = rows.X.shape
    chances = rows.weights / rows.weights.sum()
    chosen = rng.choice(n_rows, n_components, replace=n_rows < n_components, p=chances)
    means = (rows.X[chosen] - units.shifts) / units.scales
    factors = np.tile(np.eye(width), (n_components, 1, 1))
    joint = Gaussians(FULL, np.zeros(n_components), means, factors)
    return conditioned(joint, passes.pairs.inputs.n_features)


def _penalties(pairs: Pairs, settings: Settings, weights: Array, experts: Experts) -> Penalties:
    """Penalties count in rows, so they shrink with weights that average less than 1.

    The default for the experts is the noise that joint EM found. A random start knows none.
    """
    one_row, on_experts = pairs.one_row, settings.expert_penalty
    if on_experts is None:
        variances = covariances_of(experts.factors).diagonal(0, 1, 2)
        on_experts = weights @ np.minimum(variances, 1.0).mean(axis=1)  # lest outliers set it
    return Penalties(one_row * settings.gate_penalty, one_row * on_experts, one_row * on_experts)


def _best_start(
    passes: Passes, starts: list[Conditional], penalties: Penalties, settings: Settings
) -> tuple[Problem, State]:
    """The best by likelihood alone, since each start has a penalty of its own."""
    tol, max_iter = max(settings.tol, _PILOT_TOL), min(settings.max_iter, _PILOT_ITERATIONS)

    def pilot(start: Conditional) -> tuple[Problem, State]:
        problem = Problem(passes, start.gates, penalties, settings.floor)
        state = problem.evaluate(start)
        if len(starts) > 1:
            state = converge(problem, state, settings.solver, tol, Trace(max_iter)).model.state
        return problem, state

    return max(map(pilot, starts), key=lambda found: found[1].log_likelihood)


def _in_raw_units(fit: Fit[Iterate], units: Units) -> Result:
    d = fit.model.state.model.gates.means.shape[1]
    model = conditioned(units.gaussians_out(fit.model.state.model.joint), d)
    objectives = fit.objectives - np.log(units.scales[d:]).sum()
    return Result(model, objectives.tolist(), bool(fit.converged), bool(fit.fell))


def fit_conditional(pairs: Pairs, settings: Settings, rng: np.random.RandomState) -> Result:
    """CEM from joint EM and from ``n_init - 1`` random starts."""
    n_components, draws = settings.n_components, generator(rng)
    sample = _pilot_passes(pairs, n_components, draws)
    units = sample.units
    mixture = _joint_em(sample.pairs, _joint_maximizer(sample, settings), n_components, 1, rng)
    starts = [conditioned(units.gaussians_in(_finite(mixture)), pairs.inputs.n_features)]
    starts += [_random_start(sample, n_components, draws) for _ in range(settings.n_init - 1)]
    penalties = _penalties(pairs, settings, mixture.weights, starts[0].experts)
    with quiet_blas(pairs.n_features**2 * n_components):
        problem, state = _best_start(sample, starts, penalties, settings)
        if pairs.summary.n_rows > _sample_size(pairs, n_components):
            problem = dataclasses.replace(problem, passes=Passes(pairs, units))
            state = problem.evaluate(state.model)
        fit = converge(problem, state, settings.solver, settings.tol, Trace(settings.max_iter))
    return _in_raw_units(fit, units)
