"""Arrays on disk and chunks give the model that one array in memory gives."""

import copy
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from fastmix import BayesianGaussianMixture, GaussianMixture, compat
from fastmix.data import chunks, disk, open_source
from fastmix.fitting.starts import search
from fastmix.fitting.starts.settings import SETTINGS

from .large_data import CENTRES, assert_same_model, clusters, from_fixed_start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, TRUTH = clusters(3000)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)) * (np.arange(len(X)) >= 700)
NAMES = ["a", "b", "c"]
CUTS = [0, 1, 1, 40, 700, 701, 730, 2000]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Let a few thousand rows make several blocks."""
    monkeypatch.setattr(disk, "BATCH_VALUES", 2000)
    monkeypatch.setattr(chunks, "_SMALL_CHUNK", 300)


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:

        def put(values, name="X"):
            shape = (250, 2)[: values.ndim]
            if request.param == "hdf5":
                return file.create_dataset(name, data=values, chunks=shape)
            if request.param == "zarr":
                return zarr.array(values, store=str(tmp_path / name), chunks=shape)
            np.save(tmp_path / f"{name}.npy", values)
            return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

        yield put


def as_frames(kind, parts):
    return [kind(dict(zip(NAMES, part.T))) for part in parts]


def in_one_buffer():
    buffer = np.empty((50, 3))
    for part in np.split(X, 60):
        buffer[:] = part
        yield buffer


CHUNKED = {
    "list": np.split(X, CUTS),
    "tuple": tuple(np.split(X, CUTS)),
    "function": lambda: iter(np.split(X, CUTS)),
    "nested lists": lambda: (part.tolist() for part in np.split(X, CUTS)),
    "pandas": as_frames(pd.DataFrame, np.split(X, CUTS)),
    "polars": lambda: as_frames(pl.DataFrame, np.split(X, CUTS)),
    "one buffer": in_one_buffer,
}


def assert_same_scores(model, source, rows):
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "icl", "impute"):
        assert_allclose(getattr(model, method)(source), getattr(model, method)(rows), rtol=1e-10)


def _reads_polars_names():
    return hasattr(StandardScaler().fit(pl.DataFrame({"a": [0.0, 1.0]})), "feature_names_in_")


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", CHUNKED)
def test_chunks_give_the_same_model_and_scores(kind):
    model = from_fixed_start().fit(CHUNKED[kind])
    assert_same_model(model, from_fixed_start().fit(X))
    assert_same_scores(model, CHUNKED[kind], X)
    has_names = kind == "pandas" or (kind == "polars" and _reads_polars_names())
    assert list(getattr(model, "feature_names_in_", [])) == NAMES * has_names


def test_arrays_on_disk_give_the_same_model_and_scores(store):
    on_disk = store(X)
    assert open_source(on_disk).rows is None
    model = from_fixed_start().fit(on_disk)
    assert_same_model(model, from_fixed_start().fit(X))
    assert_same_scores(model, on_disk, X)


def test_weights_and_labels_on_disk(store):
    labels = np.where(np.arange(len(X)) > 2900, TRUTH, -1)
    model, expected = GaussianMixture(3, random_state=0), GaussianMixture(3, random_state=0)
    found = model.fit_predict(
        store(X), sample_weight=store(WEIGHTS, "w"), labels=store(labels, "y")
    )
    assert_array_equal(found, expected.fit_predict(X, sample_weight=WEIGHTS, labels=labels))
    assert_same_model(model, expected)


def test_a_list_of_arrays_on_disk(store):
    parts = [(store(X[:1700], "p"), WEIGHTS[:1700]), (store(X[1700:], "q"), WEIGHTS[1700:])]
    expected = from_fixed_start().fit(X, sample_weight=WEIGHTS)
    assert_same_model(from_fixed_start().fit(parts), expected)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_pairs_act_as_sample_weight_from_the_default_start(kind, family):
    pairs = list(zip(np.split(X, CUTS), np.split(WEIGHTS, CUTS)))
    options = {"covariance_type": family, "random_state": 0, "tol": 0, "max_iter": 5}
    expected = kind(3, **options).fit(X, sample_weight=WEIGHTS)
    assert_same_model(kind(3, **options).fit(pairs), expected)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, len(X)), max_size=12), st.sampled_from([0.0, 1e6]))
def test_any_cut_gives_the_same_model(cuts, offset):
    model = from_fixed_start(means_init=CENTRES + offset + 0.5)
    expected = copy.deepcopy(model).fit(X + offset)
    assert_same_model(model.fit(np.split(X + offset, sorted(cuts))), expected)


def test_missing_values_in_some_chunks():
    incomplete = X.copy()
    incomplete[40:700, 1] = incomplete[2500::7, 0] = np.nan
    expected = from_fixed_start(allow_missing=True).fit(incomplete)
    assert_same_model(
        from_fixed_start(allow_missing=True).fit(np.split(incomplete, CUTS)), expected
    )


def test_parquet_batches(tmp_path):
    pq.write_table(pa.table(dict(zip(NAMES, X.T))), tmp_path / "rows.parquet")
    model = from_fixed_start().fit(
        lambda: pq.ParquetFile(tmp_path / "rows.parquet").iter_batches(700)
    )
    assert_same_model(model, from_fixed_start().fit(X))
    assert list(model.feature_names_in_) == NAMES


def test_a_list_of_rows_is_still_rows():
    for rows in (list(X), X.tolist(), [tuple(row) for row in X[:, :2]]):
        assert_array_equal(open_source(rows).rows.X, np.array(rows))


@pytest.mark.parametrize("dtype", [np.float16, ">f8", np.int16])
def test_other_types_on_disk(dtype, tmp_path):
    np.save(tmp_path / "X.npy", X.astype(dtype))
    model = from_fixed_start().fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert_same_model(model, from_fixed_start().fit(X.astype(dtype).astype(float)))


def test_the_model_is_float32_only_if_every_chunk_is():
    single = np.split(X.astype(np.float32), 3)
    assert from_fixed_start().fit(single).means_.dtype == np.float32
    assert from_fixed_start().fit([*single, X]).means_.dtype == np.float64


@pytest.mark.parametrize("start", ["auto", "kmeans"])
def test_sorted_chunks_start_as_well_as_shuffled_rows(start):
    rows, truth = clusters(30_000, centres=12 * np.eye(8))
    model = GaussianMixture(8, init_params=start, random_state=0)
    shuffled = model.fit(rows).score(rows)
    assert model.fit([rows[truth == k] for k in range(8)]).score(rows) > shuffled - 1e-3


def test_a_small_memory_map_gives_compat_the_model_of_an_array(store, monkeypatch):
    monkeypatch.undo()
    expected = compat.GaussianMixture(3, random_state=0).fit(X)
    assert_array_equal(
        compat.GaussianMixture(3, random_state=0).fit(store(X)).means_, expected.means_
    )


@pytest.mark.parametrize("start", ["auto", "k-means++"])
def test_a_memory_map_is_never_copied(start, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "BATCH_VALUES", 1 << 16)
    monkeypatch.setattr("fastmix.fitting.starts.classic._SAMPLE_ELEMENTS", 1 << 14)
    monkeypatch.setattr(search, "__defaults__", (SETTINGS._replace(most_values=1 << 16),))
    np.save(tmp_path / "X.npy", np.tile(X, (400, 1)))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = GaussianMixture(3, init_params=start, max_iter=2, random_state=0)
    model.fit(mapped).score(mapped)  # compile first
    tracemalloc.start()
    try:
        model.fit(mapped).score(mapped)
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 4
    finally:
        tracemalloc.stop()


def spoiled(index, change):
    parts = np.split(X.copy(), CUTS)
    parts[index] = change(parts[index])
    return parts


def with_nan(part):
    part[5, 2] = np.nan
    return part


def interrupted():
    passes = []

    def read():
        passes.append(None)
        yield X[:1000]
        if len(passes) == 4:
            raise KeyboardInterrupt
        yield X[1000:]

    return read


def once():
    iterator = iter(np.split(X, 3))
    return lambda: iterator


def growing():
    parts = []
    return lambda: parts.append(X) or parts


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (spoiled(8, with_nan), ValueError, "chunk 8 contains NaN, in row 5, column 2"),
        (spoiled(6, with_nan), ValueError, "chunk 6 contains NaN, in row 5, column 2"),
        (spoiled(7, lambda part: part[:, :2]), ValueError, "chunk 7 has 2 features"),
        (spoiled(7, lambda part: part[:, 0]), ValueError, "chunk 7: Expected 2D"),
        (spoiled(7, lambda part: (part, [1, 2])), ValueError, "chunk 7: sample_weight has shape"),
        (spoiled(7, lambda part: (part, -(part[:, 0] ** 2))), ValueError, "chunk 7: .* negative"),
        ([pd.DataFrame(X, columns=c) for c in (NAMES, NAMES[::-1])], ValueError, "chunk 1 has the"),
        ([(X, np.zeros(len(X)))], ValueError, "all zero"),
        ([X[:0], X[:0]], ValueError, "no rows"),
        (iter([X]), ValueError, "function that returns a fresh one"),
        (lambda: X, TypeError, "must return an iterator of chunks"),
        (once(), ValueError, "changed between two passes.*fresh iterator"),
        (growing(), ValueError, "changed between two passes"),
        (lambda: [np.random.default_rng().normal(size=(99, 3))], ValueError, "changed between"),
        (interrupted(), KeyboardInterrupt, None),
    ],
)
def test_a_bad_source_is_named_and_leaves_the_model_as_it_was(source, error, message):
    model = from_fixed_start().fit(X)
    before = copy.deepcopy(vars(model))
    with pytest.raises(error, match=message):
        model.fit(source)
    np.testing.assert_equal(vars(model), before)


def test_scoring_reads_every_chunk_of_an_iterator_that_is_handed_over_once():
    model = from_fixed_start().fit(X)
    assert_array_equal(model.predict(once()), model.predict(X))


def test_scoring_chunks_of_no_weight_is_refused():
    with pytest.raises(ValueError, match="all zero"):
        from_fixed_start().fit(X).score([(X, np.zeros(len(X)))])


def test_bad_input_on_disk_is_placed(store):
    bad = X.copy()
    bad[-1, 1] = np.inf
    with pytest.raises(ValueError, match=r"X\[\d+:3000\] contains infinity"):
        from_fixed_start().fit(store(bad))
    with pytest.raises(ValueError, match=r"has shape \(3001,\), but there are 3000 rows"):
        from_fixed_start().fit(store(X, "good"), sample_weight=np.ones(3001))
    with pytest.raises(ValueError, match="Expected 2D"):
        from_fixed_start().fit(store(X.ravel(), "flat"))


@pytest.mark.parametrize("name", ["sample_weight", "labels"])
def test_weights_and_labels_are_refused_beside_chunks(name):
    with pytest.raises(ValueError, match=f"{name} cannot be given beside chunks"):
        from_fixed_start().fit([X], **{name: TRUTH})


def test_no_optional_package_is_imported():
    code = (
        "import sys, numpy, fastmix.data; fastmix.data.open_source([numpy.eye(2)]);"
        "assert not {'dask', 'h5py', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("nothing", [[], np.array([])])
def test_a_list_may_begin_with_a_flat_empty_chunk(nothing):
    assert_same_model(from_fixed_start().fit([nothing, X]), from_fixed_start().fit(X))


def test_a_float32_compat_score_counts_the_weights_in_pairs():
    rows = X.astype(np.float32)
    model = compat.GaussianMixture(3, random_state=0).fit(rows)
    assert_allclose(model.score([(rows, WEIGHTS)]), model.score(rows, sample_weight=WEIGHTS))


@pytest.mark.parametrize("value", ["text", pd.Timestamp("2020-01-01")])
def test_columns_that_are_not_numbers_are_named(value):
    with pytest.raises(ValueError, match=r"columns \['note'\] of X do not hold numbers"):
        GaussianMixture().fit(pd.DataFrame(X, columns=NAMES).assign(note=value))


def test_a_long_nullable_frame_does_not_become_python_objects():
    rows = np.tile(X, (20, 1))
    frame = pd.DataFrame(rows).astype("Float64")
    tracemalloc.start()
    source = open_source(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(source.rows.X, rows)
    assert peak < 4 * rows.nbytes  # which is what the objects alone would take


def test_masked_weights_are_refused():
    with pytest.raises(ValueError, match="sample_weight has masked values"):
        GaussianMixture().fit(X, sample_weight=np.ma.masked_equal(WEIGHTS, 3))
