"""Whole fits: several starts on a sample of the rows, and the best of them finished on all."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ...kernels import FULL, Array, Gaussians, quiet_blas
from ...model import Mixture
from ...model.conditional import Conditional, Experts, covariances_of
from ...model.maximization import Maximizer, as_safeguards
from ...model.sampling import generator
from ..floor import Columns, measure_columns
from ..loop import Fit, Trace, restarts
from ..loop.learner import MaximumLikelihood
from ..starts import Given, Starter, first_mixture
from .joint import GateAndExpert
from .learner import Iterate, Solver, converge
from .pairs import Pairs
from .passes import Passes, Units, conditioned
from .problem import Penalties, Problem, State

_LEAST_SAMPLE, _ROWS_PER_PARAMETER = 4096, 10
# Starts are compared once they gain less than this in an iteration, or have had this many.
_PILOT_TOL, _PILOT_ITERATIONS = 1e-4, 30
_LEAST_FLOOR = 1e-6  # in standard units
# A component that joint EM left empty gets an amplitude as good as 0, but with a finite log.
_LEAST_LOG_AMPLITUDE = -1e4


class Settings(NamedTuple):
    n_components: int
    solver: Solver
    n_init: int
    tol: float
    max_iter: int
    floor: float | None  # in standard units; None follows the resolution of each column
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


class _Pilot(NamedTuple):
    """A sample on which starts are tried, and what a fit learns of the columns."""

    passes: Passes
    columns: Columns
    floor: Array  # in standard units

    @classmethod
    def of(cls, pairs: Pairs, settings: Settings, rng: np.random.Generator) -> "_Pilot":
        sample = pairs.distinct_sample(_sample_size(pairs, settings.n_components), rng)
        columns = measure_columns(pairs)
        units = Units.of(pairs, columns)
        floor = np.full(pairs.n_features, settings.floor or _LEAST_FLOOR)
        if settings.floor is None:
            floor = np.maximum(floor, np.where(columns.is_dead, 0, columns.floor / units.scales**2))
        return cls(Passes(sample, units), columns.at_least(floor * units.scales**2), floor)

    @property
    def maximizer(self) -> Maximizer:
        pairs, scales = self.passes.pairs, self.passes.units.scales
        family = GateAndExpert(n_inputs=pairs.inputs.n_features)
        safeguards = as_safeguards(len(scales), self.floor * scales**2)
        return Maximizer(family, safeguards, on_empty="reseed", engine=pairs.engine)

    def joint_em(self, n_components: int, n_init: int, rng: np.random.RandomState) -> Mixture:
        sample, maximizer = self.passes.pairs, self.maximizer
        starter = Starter(sample, maximizer.family, n_components, "auto", lambda: self.columns, rng)

        def start() -> Mixture:
            return first_mixture(starter.statistics(), Given(), maximizer)

        options = restarts.Options(n_init=n_init)
        return restarts.fit(MaximumLikelihood(sample, maximizer), start, options).model


def _finite(mixture: Mixture) -> Gaussians:
    constants = mixture.density.constants
    least = constants.max() + _LEAST_LOG_AMPLITUDE
    return mixture.density.replace(constants=np.maximum(constants, least))


def fit_joint(pairs: Pairs, settings: Settings, rng: np.random.RandomState) -> Result:
    """EM for the density of (x, y), conditioned. The objectives are joint log-likelihoods."""
    pilot = _Pilot.of(pairs, settings, generator(rng))
    start = pilot.joint_em(settings.n_components, settings.n_init, rng)
    options = restarts.Options(settings.tol, settings.max_iter)
    fit = restarts.fit(MaximumLikelihood(pairs, pilot.maximizer), lambda: start, options)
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
    pilot: _Pilot, starts: list[Conditional], penalties: Penalties, settings: Settings
) -> tuple[Problem, State]:
    """The best by likelihood alone, since each start has a penalty of its own."""
    tol, max_iter = max(settings.tol, _PILOT_TOL), min(settings.max_iter, _PILOT_ITERATIONS)

    def attempt(start: Conditional) -> tuple[Problem, State]:
        problem = Problem(pilot.passes, start.gates, penalties, pilot.floor)
        state = problem.evaluate(start)
        if len(starts) > 1:
            state = converge(problem, state, settings.solver, tol, Trace(max_iter)).model.state
        return problem, state

    return max(map(attempt, starts), key=lambda found: found[1].log_likelihood)


def _in_raw_units(fit: Fit[Iterate], units: Units) -> Result:
    d = fit.model.state.model.gates.means.shape[1]
    model = conditioned(units.gaussians_out(fit.model.state.model.joint), d)
    objectives = fit.objectives - np.log(units.scales[d:]).sum()
    return Result(model, objectives.tolist(), bool(fit.converged), bool(fit.fell))


def fit_conditional(pairs: Pairs, settings: Settings, rng: np.random.RandomState) -> Result:
    """CEM from joint EM and from ``n_init - 1`` random starts."""
    n_components, draws = settings.n_components, generator(rng)
    pilot = _Pilot.of(pairs, settings, draws)
    sample, units, mixture = pilot.passes, pilot.passes.units, pilot.joint_em(n_components, 1, rng)
    starts = [conditioned(units.gaussians_in(_finite(mixture)), pairs.inputs.n_features)]
    starts += [_random_start(sample, n_components, draws) for _ in range(settings.n_init - 1)]
    penalties = _penalties(pairs, settings, mixture.weights, starts[0].experts)
    with quiet_blas(pairs.n_features**2 * n_components):
        problem, state = _best_start(pilot, starts, penalties, settings)
        if pairs.summary.n_rows > _sample_size(pairs, n_components):
            problem = dataclasses.replace(problem, passes=Passes(pairs, units))
            state = problem.evaluate(state.model)
        fit = converge(problem, state, settings.solver, settings.tol, Trace(settings.max_iter))
    return _in_raw_units(fit, units)
