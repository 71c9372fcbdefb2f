"""The kernel that sizes momentum's pushes, against the same formula in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix.kernels.momentum import WhitenedStep, push_counts


@pytest.mark.parametrize("problems", [(), (5,)])
@pytest.mark.parametrize("shape", [(4, 3, 3), (1, 3, 3), (4, 1, 3)], ids=["full", "tied", "diag"])
@pytest.mark.parametrize("size", [1e-3, 0.2, 10])
def test_a_push_is_bounded_by_the_run_and_the_reach(problems, shape, size):
    rng = np.random.default_rng(0)
    counts, runs = rng.uniform(1, 99, (*problems, 4)), rng.integers(0, 9, problems)
    step = WhitenedStep(*(rng.normal(0, size, problems + s) for s in [(4,), (4, 3), shape]))
    pushes, pushed = push_counts(counts, step, runs)

    squares = step.log_counts**2 + (step.means**2).sum(-1) + (step.covariances**2).sum((-2, -1)) / 2
    t = np.maximum(runs, 1)[..., None]
    assert_allclose(pushes, np.minimum(t / (t + 1.5), 0.5 / np.sqrt(squares)), rtol=1e-13)
    expected = counts * np.exp(pushes * step.log_counts)
    assert_allclose(pushed, expected * (counts.sum(-1) / expected.sum(-1))[..., None], rtol=1e-13)
