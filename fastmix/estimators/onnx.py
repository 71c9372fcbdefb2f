"""The converter that skl2onnx calls. Only this module imports skl2onnx.

Its own converter expands (x - mean)^2 for diagonal covariances, which in float32 loses the
scores of rows that lie far from 0. This one subtracts first.
"""

from typing import Any

import numpy as np
from skl2onnx import update_registered_converter
from skl2onnx.algebra import onnx_ops as op
from skl2onnx.common.data_types import Int64TensorType, guess_numpy_type, guess_tensor_type
from sklearn.base import BaseEstimator

from ..kernels import Array, Density
from ..model.families import UNCONSTRAINED
from .export import scorer_of

# skl2onnx's scopes, operators and variables have no public types.
Node = Any


def _squared_distances(X: Node, density: Density, dtype: type, version: int) -> Node:
    """The squared Mahalanobis distances, of shape (n, K)."""
    if density.layout not in UNCONSTRAINED:
        density = density.as_full()
    factors: Array = density.factors.astype(dtype)
    centred = op.OnnxSub(X, density.means[:, None].astype(dtype), op_version=version)  # (K, n, d)
    if density.layout.is_diagonal:
        white = op.OnnxMul(centred, factors, op_version=version)
    else:
        white = op.OnnxMatMul(centred, factors.transpose(0, 2, 1).copy(), op_version=version)
    squares = op.OnnxReduceSumSquareApi18(white, axes=[2], keepdims=0, op_version=version)
    return op.OnnxTranspose(squares, perm=[1, 0], op_version=version)


def convert(scope: Node, operator: Node, container: Node) -> None:
    """Add the nodes that give the labels, the probabilities and, if asked for, the scores."""
    (X,), version = operator.inputs, container.target_opset
    estimator = scorer_of(operator.raw_operator)
    dtype = np.float64 if guess_numpy_type(X.type) == np.float64 else np.float32
    assigning, scoring = estimator._gaussians(), estimator._scored_density()
    distances = _squared_distances(X, assigning, dtype, version)
    halves = op.OnnxMul(distances, np.array([0.5], dtype), op_version=version)
    joint, scored = (
        op.OnnxSub(density.constants.astype(dtype), halves, op_version=version)
        for density in (assigning, scoring)
    )
    labels, probabilities, *scores = operator.outputs
    results = [
        op.OnnxArgMax(joint, axis=1, op_version=version, output_names=[labels]),
        op.OnnxSoftmax(joint, axis=1, op_version=version, output_names=[probabilities]),
    ]
    if scores:
        total = op.OnnxReduceLogSumExpApi18
        results.append(total(scored, axes=[1], op_version=version, output_names=scores))
    for result in results:
        result.add_to(scope, container)


def set_shapes(operator: Node) -> None:
    (X,), (K, d) = operator.inputs, np.shape(scorer_of(operator.raw_operator).means_)
    if len(X.type.shape) != 2 or X.type.shape[1] not in (d, None):
        raise ValueError(f"The input has shape {X.type.shape}, but the model has {d} features.")
    for output, width in zip(operator.outputs, (1, K, 1)):
        output.type.shape = [X.get_first_dimension(), width]


def declare_outputs(estimator: BaseEstimator, scope: Node, inputs: list[Node]) -> list[Node]:
    """The outputs that scikit-learn's mixtures have, under the same names and option."""
    cls, options = type(estimator), {"score_samples": [True, False]}
    # skl2onnx accepts options only for a class that it knows.
    update_registered_converter(cls, "FastmixMixture", set_shapes, convert, options=options)
    wants_scores = scope.get_options(estimator, {"score_samples": False})["score_samples"]
    names = ["probabilities", "score_samples"] if wants_scores else ["probabilities"]
    kinds = {"label": Int64TensorType()} | {n: guess_tensor_type(inputs[0].type) for n in names}
    return [scope.declare_local_variable(name, kind) for name, kind in kinds.items()]
