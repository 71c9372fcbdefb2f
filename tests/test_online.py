"""partial_fit: stepwise online EM."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal

from fastmix import GaussianMixture, compat, load, save

from .large_data import CENTRES, clusters, from_fixed_start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, TRUTH = clusters(30_000)


def streamed(model, rows, size, **columns):
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        model.partial_fit(rows[part], **{name: values[part] for name, values in columns.items()})
    return model


@pytest.mark.parametrize("forgetting", [None, 0.3])
def test_steps_match_a_naive_twin_on_raw_moments(forgetting):
    model = from_fixed_start(forgetting=forgetting, eigenvalue_floor=0)
    weights, means, covariances = model.weights_init, model.means_init, model.precisions_init
    counts = 48 * weights  # the start is worth 4 (d + 1) rows for each component
    first = counts[:, None] * means
    second = counts[:, None, None] * (covariances + means[:, :, None] * means[:, None])
    fading = (1 - (forgetting or 0)) * np.exp(-200 / 5000)
    for step, batch in enumerate(np.split(X[:2000], 10)):
        densities = [multivariate_normal(*pair).logpdf(batch) for pair in zip(means, covariances)]
        r = softmax(np.log(weights) + np.transpose(densities), axis=1)
        shaping = fading if step else 1 - (forgetting or 0)  # so few rows fade only in weight
        held = shaping * counts + r.sum(axis=0)
        means = (shaping * first + r.T @ batch) / held[:, None]
        squares = (shaping * second + np.einsum("nk,ni,nj->kij", r, batch, batch)).T / held
        covariances = squares.T - means[:, :, None] * means[:, None]
        counts = fading * counts + r.sum(axis=0)
        weights, first, second = (
            counts / counts.sum(),
            counts[:, None] * means,
            (counts * squares).T,
        )
        model.partial_fit(batch)
        for name, value in {
            "weights_": weights,
            "means_": means,
            "covariances_": covariances,
        }.items():
            assert_allclose(getattr(model, name), value, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("size", [5000, 250_000])
def test_one_pass_over_a_million_rows_comes_close_to_batch_em(size):
    rng = np.random.default_rng(3)
    rows, _ = clusters(1_000_000, rng.normal(scale=2, size=(6, 3)))
    start = {
        "weights_init": np.full(6, 1 / 6),
        "means_init": rows[:6],
        "precisions_init": np.tile(np.eye(3) / 5, (6, 1, 1)),
    }
    batch = GaussianMixture(6, **start).fit(rows[:100_000])
    batch.set_params(warm_start=True, max_iter=3).fit(rows)
    assert streamed(GaussianMixture(6, **start), rows, size).score(rows) > batch.score(rows) - 0.02


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "fixed_shape"])
def test_each_family_from_the_default_start(family):
    options = {"covariance_type": family, "random_state": 0}
    options["covariance_shape"] = np.eye(3) if family == "fixed_shape" else None
    expected = GaussianMixture(3, **options).fit(X).score(X)
    assert streamed(GaussianMixture(3, **options), X, 1000).score(X) > expected - 0.01


def test_single_rows_and_empty_batches():
    model = streamed(from_fixed_start().partial_fit(X[:20]), X[20:1200], 1)
    assert model.score(X) > from_fixed_start().fit(X).score(X) - 0.06
    means = model.means_
    assert model.partial_fit(X[:0]).means_ is means


def test_a_sorted_batch_is_as_good_as_a_shuffled_one():
    model = from_fixed_start().partial_fit(X[np.argsort(TRUTH)])
    assert model.score(X) > from_fixed_start().fit(X).score(X) - 0.01


def test_more_forgetting_follows_drift_sooner():
    lags = []
    for forgetting in (None, 0, 0.1, 0.5, 1):
        model = streamed(GaussianMixture(forgetting=forgetting).fit(X), X[:2500] + 1, 500)
        lags.append(np.mean(X.mean(axis=0) + 1 - model.means_))
    assert lags[0] == lags[1] > 0.75 and (np.diff(lags[1:]) < -0.02).all()
    assert abs(lags[4]) < 0.1


def test_full_forgetting_is_an_em_step_on_the_last_batch():
    model = from_fixed_start(forgetting=1, reg_covar=0.01).partial_fit(X[:200])
    expected = from_fixed_start(max_iter=1, reg_covar=0.01).fit(X[:200])
    assert_allclose(model.covariances_, expected.covariances_, rtol=1e-10)
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_)


def test_it_goes_on_from_fit_without_a_jump_and_fit_begins_anew():
    model = from_fixed_start(reg_covar=0.5, max_iter=50, forgetting=0.01).fit(X)
    fitted = copy.deepcopy(model)
    assert_allclose(model.partial_fit(X[:3]).covariances_, fitted.covariances_, atol=2e-3)
    assert_array_equal(model.fit(X).partial_fit(X[:9]).means_, fitted.partial_fit(X[:9]).means_)


def test_a_rare_component_does_not_collapse():
    rows = X.copy()
    rows[::1000] = 30 + np.random.default_rng(0).normal(size=(30, 3))
    start = {"means_init": [*CENTRES, [30] * 3], "precisions_init": [np.eye(3)] * 4}
    model = streamed(GaussianMixture(4, weights_init=[0.25] * 4, **start), rows, 100)
    assert np.linalg.eigvalsh(model.covariances_[3]).min() > 0.2
    assert 2e-4 < model.weights_[3] < 3e-3


@pytest.mark.parametrize("on_empty", ["reseed", "keep", "drop"])
def test_a_component_that_loses_its_rows(on_empty):
    model = from_fixed_start(means_init=[*CENTRES[:2], [1e3] * 3], forgetting=1, on_empty=on_empty)
    streamed(model, X[:3000], 500)
    assert np.count_nonzero(model.weights_) == (3 if on_empty == "reseed" else 2)
    assert len(model.weights_) == (2 if on_empty == "drop" else 3)


def test_weights_of_any_scale_shift_the_mixture():
    weights = np.array([1.0, 3.0, 0.0])[TRUTH]
    models = [streamed(from_fixed_start(), X, 900, sample_weight=weights * s) for s in (1, 1e-9)]
    assert_allclose(models[0].weights_, [0.25, 0.75, 0], atol=0.03)
    assert_allclose(models[0].means_, models[1].means_, atol=1e-8)


def test_labels_frozen_means_and_missing_values():
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = from_fixed_start(means_init=CENTRES, frozen={"means": [0]}, allow_missing=True)
    streamed(model, holed, 5000, labels=np.where(np.arange(len(X)) % 2, TRUTH, -1))
    assert_array_equal(model.means_[0], CENTRES[0])
    assert_allclose(model.covariances_, [np.eye(3)] * 3, atol=0.15)


def test_units_names_and_dtype_come_from_the_first_batch():
    frame = pd.DataFrame(X * 1e-6, columns=["a", "b", "c"], dtype=np.float32)
    model = GaussianMixture(3, random_state=0).partial_fit(frame[:2000])
    floor = model.eigenvalue_floor_.copy()
    model.partial_fit(frame[:1].astype(float)).partial_fit([frame[:500], frame[500:900]])
    assert_array_equal(model.eigenvalue_floor_, floor)
    assert model.means_.dtype == np.float32 and not model.floored_.any()
    with pytest.raises(ValueError, match="feature names should match"):
        model.partial_fit(frame[["b", "a", "c"]])


def test_a_bad_batch_leaves_no_trace():
    model, undisturbed = (compat.GaussianMixture(3, random_state=0) for _ in range(2))
    with pytest.raises(ValueError, match="n_samples >= n_components"):
        model.partial_fit(X[:2])
    assert not hasattr(model, "n_features_in_")
    model.partial_fit(X[:1000])
    bad = X[:5000].copy()
    bad[4321, 1] = np.nan
    for batch, message in ((bad, "NaN, in row 4321"), (X[:9, :2], "has 2 features")):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch)
    undisturbed.partial_fit(X[:1000]).partial_fit(X[:50])
    assert_array_equal(model.partial_fit(X[:50]).means_, undisturbed.means_)


@pytest.mark.parametrize("options", [{"n_init": 2}, {"forgetting": 1.5}])
def test_options_that_a_stream_cannot_honour_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GaussianMixture(3, **options).partial_fit(X)


@pytest.mark.parametrize("when", ["never", "before", "after"])
def test_a_stream_goes_on_from_edited_attributes_whenever_it_is_saved(when, tmp_path):
    def reloaded(model):
        save(model, tmp_path / "model.npz")
        return load(tmp_path / "model.npz")

    model = from_fixed_start().partial_fit(X[:2000])
    model = reloaded(model) if when == "before" else model
    model.means_ += 1
    wanted = model.means_.copy()
    model = reloaded(model) if when == "after" else model
    assert_allclose(model.partial_fit(X[:1]).means_, wanted, atol=0.05)
