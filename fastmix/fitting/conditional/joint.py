"""Covariances of (x, y) whose floor acts on the gate and on the expert's noise apart."""

import dataclasses

import numpy as np

from ...kernels import FULL, Array, Covariances, Layout, Safeguards, transposed
from ...model.families import Update
from ...model.families.basic import Unconstrained
from .experts import divided


@dataclasses.dataclass(frozen=True, eq=False)
class GateAndExpert(Unconstrained):
    """A floor on the whole covariance would count the grid of an input as noise in it, and so
    flatten the slopes. The likelihood is p(x) p(y | x), so this M-step is exact too.
    """

    name: str = "full"
    layout: Layout = FULL
    is_scale_free: bool = True
    has_own_axes: bool = True
    n_inputs: int = 1

    def estimate(self, update: Update) -> Covariances:
        d, floor, (K, width, _) = self.n_inputs, update.safeguards.floor, update.scatter.shape

        def floored(scatter: Array, least: Array) -> Covariances:
            guards = Safeguards(np.zeros(len(least)), least)
            return update.engine.update(update.counts, (scatter + transposed(scatter)) / 2, guards)

        inputs, cross = update.scatter[:, :d, :d], update.scatter[:, d:, :d]
        scales = np.sqrt(np.maximum(inputs.diagonal(0, 1, 2), update.counts[:, None] * floor[:d]))
        scales = scales[:, None]
        slopes = divided(cross / scales, inputs / scales / transposed(scales), 1e-12) / scales
        unmix = np.tile(np.eye(width), (K, 1, 1))
        unmix[:, d:, :d] = -slopes
        gate = floored(inputs, floor[:d])
        noise = floored(unmix[:, d:] @ update.scatter @ transposed(unmix[:, d:]), floor[d:])
        matrices, factors = np.zeros((2, K, width, width))
        matrices[:, :d, :d], matrices[:, d:, d:] = gate.matrices, noise.matrices
        factors[:, :d, :d], factors[:, d:, d:] = gate.factors, noise.factors
        mix, status = 2 * np.eye(width) - unmix, np.maximum(gate.status, noise.status)
        log_dets = gate.log_dets + noise.log_dets
        return Covariances(mix @ matrices @ transposed(mix), factors @ unmix, log_dets, status)

    estimate_one = estimate
