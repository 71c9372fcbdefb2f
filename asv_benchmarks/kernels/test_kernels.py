"""Single kernels on one thread, without an estimator around them, for pytest-benchmark."""

import numpy as np
import pytest

from fastmix import Mixture
from fastmix.kernels import ONE_THREAD, Rows, Safeguards, goals

N_ROWS, N_COMPONENTS = 20_000, 8


def problem(d, family="full", dtype="float64"):
    rng = np.random.default_rng(0)
    covariances = {
        "full": np.tile(np.eye(d), (N_COMPONENTS, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((N_COMPONENTS, d)),
    }[family]
    means = rng.normal(size=(N_COMPONENTS, d)) / np.sqrt(d)
    mixture = Mixture(np.full(N_COMPONENTS, 1 / N_COMPONENTS), means, covariances, family)
    return Rows(rng.normal(size=(N_ROWS, d)).astype(dtype)), mixture.density


def compiled_then_timed(benchmark, kernel, *args):
    kernel(*args)
    return benchmark(kernel, *args)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize("d", [8, 32])
def test_statistics(benchmark, d, family, dtype):
    arguments = *problem(d, family, dtype), goals.SumMoments()
    totals = compiled_then_timed(benchmark, ONE_THREAD.run, *arguments)
    assert totals.moments.counts.sum() == pytest.approx(N_ROWS, rel=1e-5)


@pytest.mark.parametrize("goal", [goals.LogProb, goals.Responsibilities, goals.Labels])
def test_scores(benchmark, goal):
    values = compiled_then_timed(benchmark, ONE_THREAD.run, *problem(8), goal())
    assert len(values) == N_ROWS and np.isfinite(values).all()


@pytest.mark.parametrize("floor", [0.0, 0.5], ids=["cholesky", "eigendecomposition"])
@pytest.mark.parametrize("d", [8, 64])
def test_covariance_update(benchmark, d, floor):
    scatter = np.tile(np.diag(np.linspace(0.1, 1, d)), (N_COMPONENTS, 1, 1))
    safeguards = Safeguards.none(d)._replace(floor=np.full(d, floor))
    result = compiled_then_timed(
        benchmark, ONE_THREAD.update, np.ones(N_COMPONENTS), scatter, safeguards
    )
    assert result[0][:, 0, 0] == pytest.approx(max(floor, 0.1))
