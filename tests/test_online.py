"""partial_fit."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastmix import GaussianMixture, compat, load, save

from .large_data import CENTRES, clusters, from_fixed_start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, TRUTH = clusters(12_000)
BY_GROUP = np.argsort(TRUTH, kind="stable")
ORDERS = {"shuffled": np.arange(len(X)), "by group": BY_GROUP, "by column": X[:, 0].argsort()}


def streamed(model, rows, size, **columns):
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        model.partial_fit(rows[part], **{name: values[part] for name, values in columns.items()})
    return model


def default(n_components=3, **options):
    return GaussianMixture(n_components, random_state=0, **options)


def saved(model):
    save(model, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("forgetting", [None, 0.3, 1])
def test_one_component_has_the_moments_of_the_rows_as_they_are_weighed(forgetting):
    rows, weights = X[BY_GROUP[::6]], np.random.default_rng(0).random(2000)
    model = streamed(default(1, forgetting=forgetting), rows, 200, sample_weight=weights)
    weights = weights * (1 - (forgetting or 0)) ** np.arange(10)[::-1].repeat(200)
    assert_allclose(model.means_[0], np.average(rows, 0, weights), atol=1e-10)
    assert_allclose(model.covariances_[0], np.cov(rows.T, aweights=weights, bias=True), atol=1e-10)


@pytest.mark.parametrize("size", [300, 12_000])
@pytest.mark.parametrize("order", ORDERS)
def test_any_order_comes_close_to_the_batch_fit(order, size):
    model = streamed(default(), X[ORDERS[order]], size)
    assert model.score(X) > default().fit(X).score(X) - 0.01
    assert_allclose(model.weights_, 1 / 3, atol=0.02)


@pytest.mark.parametrize(("gap", "order"), [(2, "shuffled"), (2, "by group"), (1000, "by group")])
def test_single_rows_from_the_first(gap, order):
    kept = ORDERS[order][::20]
    rows = X[kept] + (gap - 1) * np.asarray(CENTRES)[TRUTH[kept]]
    model = streamed(default(), rows, 1)
    assert model.score(rows) > default().fit(rows).score(rows) - 0.05
    means = model.means_
    assert model.partial_fit(X[:0]).means_ is means


@pytest.mark.parametrize("family", ["tied", "diag", "spherical", "fixed_shape", "VEV"])
def test_each_family_on_sorted_rows(family):
    options = {"covariance_shape": np.eye(3)} if family == "fixed_shape" else {}
    model = default(covariance_type=family, **options)
    expected = copy.copy(model).fit(X).score(X)
    assert streamed(model, X[BY_GROUP], 2000).score(X) > expected - 0.01


def test_wide_rows_sorted_by_group():
    rows, groups = clusters(6000, 5 * np.eye(24)[:3])
    model = streamed(default(), rows[np.argsort(groups, kind="stable")], 500)
    assert model.score(rows) > default().fit(rows).score(rows) - 0.05


def test_a_late_small_cluster_gets_a_component():
    late = 40 + np.random.default_rng(0).normal(size=(100, 3))
    model = streamed(default(4), X, 4000).partial_fit(late)
    assert cdist(model.means_, [[40] * 3]).min() < 0.5


def test_components_keep_their_numbers():
    model = default().partial_fit(X[:500])
    first = model.predict(X)
    assert (streamed(model, X[500:], 500).predict(X) == first).mean() > 0.97


def test_an_earlier_fit_counts_for_its_rows_and_fit_begins_anew():
    model = default().fit(X).partial_fit(X[TRUTH == 0])
    assert_allclose(np.sort(model.weights_), [0.25, 0.25, 0.5], atol=0.02)
    assert_array_equal(*(m.fit(X).partial_fit(X[:9]).means_ for m in (model, default())))


def test_it_goes_on_from_fit_without_a_jump():
    model = from_fixed_start(reg_covar=0.5, max_iter=50, forgetting=0.01).fit(X)
    before = model.covariances_
    assert_allclose(model.partial_fit(X[:3]).covariances_, before, atol=5e-3)


@pytest.mark.parametrize("size", [1, 100])
def test_the_floor_follows_all_the_rows_and_their_grid(size):
    rows = np.column_stack([np.round(X[:300, 0]), X[:300, 1:] * 1e-6])
    rows[:100, 1] = 0
    floor = streamed(default(), rows, size).eigenvalue_floor_
    assert floor[0] == pytest.approx(default().fit(rows).eigenvalue_floor_[0])
    assert 0 < floor[1] < rows[:, 1].var()  # which has a pile of zeros
    assert floor[2:].max() < 1e-14


def test_a_short_stream_is_shrunk_as_a_short_table_is():
    assert streamed(default(), X[:45], 15).shrinkage_ > 0
    assert streamed(default(), X[:3000], 1000).shrinkage_ == 0


def test_more_forgetting_follows_drift_sooner():
    lags = []
    for forgetting in (None, 0, 0.1, 0.5, 1):
        model = streamed(GaussianMixture(forgetting=forgetting).fit(X), X[:2500] + 1, 500)
        lags.append(np.mean(X.mean(axis=0) + 1 - model.means_))
    assert lags[0] == lags[1] > 0.75 and (np.diff(lags[1:]) < -0.02).all()
    assert abs(lags[4]) < 0.1


def test_a_rare_component_does_not_collapse_as_its_rows_fade():
    rows = X.copy()
    rows[::300] = 30 + np.random.default_rng(0).normal(size=(40, 3))
    model = streamed(default(4, forgetting=0.2, shrinkage=0).fit(rows), rows[:2800], 100)
    assert np.linalg.eigvalsh(model.covariances_[model.means_[:, 0].argmax()]).min() > 0.05


@pytest.mark.parametrize("on_empty", ["reseed", "keep", "drop"])
def test_a_component_that_has_no_rows(on_empty):
    model = from_fixed_start(means_init=[*CENTRES[:2], [1e3] * 3], forgetting=1, on_empty=on_empty)
    streamed(model, X[:3000], 500)
    assert np.count_nonzero(model.weights_) == (3 if on_empty == "reseed" else 2)
    assert len(model.weights_) == (2 if on_empty == "drop" else 3)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_weights_of_any_scale_shift_the_mixture(scale):
    weights = np.array([1.0, 3.0, 0.0])[TRUTH] * scale
    model = streamed(default(2), X, 900, sample_weight=weights)
    assert_allclose(np.sort(model.weights_), [0.25, 0.75], atol=0.03)


def test_labels_number_the_components_of_a_sorted_stream():
    labels = np.where(np.arange(len(X)) % 10, -1, 2 - TRUTH)
    model = streamed(default(), X[BY_GROUP], 2000, labels=labels[BY_GROUP])
    assert_allclose(model.means_, CENTRES[::-1], atol=0.15)


def test_labels_frozen_means_and_missing_values():
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = from_fixed_start(means_init=CENTRES, frozen={"means": [0]}, allow_missing=True)
    streamed(model, incomplete, 2000, labels=np.where(np.arange(len(X)) % 2, TRUTH, -1))
    assert_array_equal(model.means_[0], CENTRES[0])
    assert_allclose(model.covariances_, [np.eye(3)] * 3, atol=0.15)


@pytest.mark.parametrize("options", [{"n_init": 2}, {"init_params": TRUTH[:1000]}])
def test_other_starts(options):
    assert streamed(default(**options), X[:4000], 1000).score(X) > default().fit(X).score(X) - 0.02


def test_units_names_and_dtype_come_from_the_first_batch():
    frame = pd.DataFrame(X * 1e-6, columns=["a", "b", "c"], dtype=np.float32)
    model = default().partial_fit(frame[:2000])
    model.partial_fit(frame[:1].astype(float)).partial_fit([frame[:500], frame[500:900]])
    assert model.means_.dtype == np.float32 and not model.floored_.any()
    with pytest.raises(ValueError, match="feature names should match"):
        model.partial_fit(frame[["b", "a", "c"]])


def test_a_bad_batch_leaves_no_trace():
    model, undisturbed = (compat.GaussianMixture(3, random_state=0) for _ in range(2))
    bad = X[:5000].copy()
    bad[4321, 1] = np.nan
    with pytest.raises(ValueError, match="NaN, in row 4321"):
        model.partial_fit(bad)
    assert not hasattr(model, "n_features_in_")
    model.partial_fit(X[:1000])
    for batch, message in ((bad, "NaN, in row 4321"), (X[:9, :2], "has 2 features")):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch)
    undisturbed.partial_fit(X[:1000]).partial_fit(X[:500])
    assert_array_equal(model.partial_fit(X[:500]).means_, undisturbed.means_)


@pytest.mark.parametrize("when", ["never", "before", "after"])
def test_a_stream_goes_on_from_edited_attributes_whenever_it_is_saved(when):
    model = from_fixed_start().partial_fit(X[:2000])
    model = load(saved(model)) if when == "before" else model
    model.means_ += 1
    wanted = model.means_.copy()
    model = load(saved(model)) if when == "after" else model
    assert_allclose(model.partial_fit(X[:1]).means_, wanted, atol=0.05)


def test_a_mixture_that_was_only_assigned_is_a_start():
    model = GaussianMixture(3)
    model.weights_, model.means_ = np.full(3, 1 / 3), np.array(CENTRES, float)
    model.covariances_ = np.tile(np.eye(3), (3, 1, 1))
    assert_allclose(streamed(model.partial_fit(X[:1]), X, 4000).means_, CENTRES, atol=0.1)


@pytest.mark.parametrize(
    "copied", [lambda m: load(saved(m)), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_saved_stream_resumes_to_the_same_bits(copied):
    model = streamed(default(), X[BY_GROUP[:6000]], 1000)
    both = (streamed(each, X[BY_GROUP[6000:]], 1000) for each in (copied(model), model))
    assert_array_equal(*(each.covariances_ for each in both))


@pytest.mark.parametrize(("n", "size"), [(40, 1), (3000, 500)])
def test_a_saved_stream_holds_none_of_its_rows(n, size):
    rows = X[:n].copy()
    rows[[-1, -9]] += [[0, 0, 14], [0, -14, 0]]
    model = streamed(default(), rows, size)
    with np.load(saved(model)) as file:
        assert file["stream/sketch/sizes"].min() >= 4
        assert file["stream/sketch/cells/counts"].sum() == pytest.approx(n)
        assert cdist(file["stream/sketch/cells/means"], rows).min() > 1e-6
    pickled = pickle.dumps(model)
    assert not any(row.tobytes() in pickled for row in rows)


def test_the_summary_does_not_grow_with_the_rows():
    model, sizes = default(), []
    for seed in range(8):
        model.partial_fit(X + np.random.default_rng(seed).normal(size=3))
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 70_000
