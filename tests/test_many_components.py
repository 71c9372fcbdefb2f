"""The default start with many components: its rounds of splits and merges."""

import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from sklearn.metrics import adjusted_rand_score

from fastmix import GaussianMixture
from fastmix.fitting.starts import reallocation

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def distinct_groups(n, n_components, seed=0):
    rng = np.random.default_rng(seed)
    side = int(np.ceil(n_components ** (1 / 3)))
    grid = np.stack(np.unravel_index(np.arange(n_components), [side] * 3), axis=1)
    labels = rng.integers(n_components, size=n)
    return (10 * grid + rng.normal(size=grid.shape))[labels] + rng.normal(size=(n, 3)), labels


def fitted(X, n_components=200, sample_weight=None, **options):
    model = GaussianMixture(n_components, covariance_type="diag", random_state=0, **options)
    return model.fit(X, sample_weight=sample_weight)


@pytest.fixture
def n_rounds(monkeypatch):
    calls, run = [], reallocation._run
    monkeypatch.setattr(reallocation, "_run", lambda *a: calls.append(1) or run(*a))
    return calls


@pytest.mark.parametrize("held_as", [np.asarray, np.float32, lambda X: np.array_split(X, 3)])
def test_distinct_groups_are_found(held_as, n_rounds):
    X, labels = distinct_groups(40_000, 200)
    assert adjusted_rand_score(labels, fitted(held_as(X)).predict(X)) > 0.99
    assert n_rounds


def test_merges_within_regions_find_them_too(monkeypatch):
    monkeypatch.setattr(reallocation, "_REGION", 100)
    X, labels = distinct_groups(40_000, 201)
    model = fitted(X, 201)
    assert len(model.weights_) == 201
    assert adjusted_rand_score(labels, model.predict(X)) > 0.95


def test_rounds_predict_new_pixels_better(monkeypatch):
    pixels = np.random.default_rng(0).permutation(load_sample_image("china.jpg").reshape(-1, 3))
    X, new = pixels[:60_000], pixels[-60_000:]
    score = fitted(X, 600).score(new)
    monkeypatch.setattr(reallocation, "LEAST_COMPONENTS", np.inf)
    assert score > fitted(X, 600).score(new)


def test_the_result_depends_on_neither_threads_nor_the_scale_of_weights(n_rounds):
    X, _ = distinct_groups(40_000, 200)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, len(X)) / 1024
    one = fitted(X, sample_weight=weights, n_jobs=1)
    np.testing.assert_array_equal(one.means_, fitted(X, sample_weight=weights, n_jobs=2).means_)
    np.testing.assert_allclose(one.means_, fitted(X, sample_weight=weights / 64).means_, atol=1e-4)
    assert n_rounds


def test_memory_is_linear_in_the_components():
    def peak(n_components):
        X = np.random.default_rng(0).normal(size=(50 * n_components, 3))
        tracemalloc.start()
        try:
            fitted(X, n_components, max_iter=3, n_jobs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(600)  # compiles
    assert peak(4096) < 2.2 * peak(2048) < 120e6
