"""Rows and comparisons for the tests of sources, streams and storage."""

import numpy as np
from numpy.testing import assert_allclose

from fastmix import GaussianMixture

CENTRES = np.array([[0.0, 0.0, 0.0], [4.0, 1.0, 0.0], [0.0, 5.0, 3.0]])


def clusters(n_rows, centres=CENTRES, seed=0):
    """Shuffled rows from unit Gaussians, and the cluster of each."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(len(centres), size=n_rows)
    return centres[truth] + rng.normal(size=(n_rows, centres.shape[1])), truth


def from_fixed_start(**options):
    """Five plain EM steps from near `CENTRES`."""
    start = {
        "weights_init": np.full(3, 1 / 3),
        "means_init": CENTRES + 0.5,
        "precisions_init": np.tile(np.eye(3), (3, 1, 1)),
    }
    return GaussianMixture(3, **{"tol": 0, "max_iter": 5, **start, **options})


def assert_same_model(found, expected):
    for name in ("weights_", "means_", "covariances_", "lower_bound_", "eigenvalue_floor_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-8)
