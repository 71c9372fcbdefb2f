"""Dask arrays and frames, on threads and on a cluster of two processes."""

import gc
import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import BayesianGaussianMixture, GaussianMixture
from fastmix.data import open_source

from .large_data import assert_same_model, clusters, from_fixed_start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, TRUTH = clusters(3000)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def of_unknown_size(values, height):
    array = da.from_array(values, (height, 2)[: values.ndim])
    return array[da.ones(len(values), dtype=bool, chunks=height)]


COLLECTIONS = {
    "one chunk": lambda: da.from_array(X, -1),
    "many chunks": lambda: da.from_array(X, (170, 3)),
    "split columns": lambda: da.from_array(X, (1000, 1)),
    "empty chunks": lambda: da.from_array(X, ((0, 1, 1999, 0, 1000), (3,))),
    "unknown rows": lambda: of_unknown_size(X, 800),
    "unknown columns": lambda: da.from_array(X, 800)[:, da.ones(3, dtype=bool)],
    "frame": lambda: dd.from_pandas(FRAME, npartitions=4),
    "nullable frame": lambda: dd.from_pandas(FRAME.astype("Float64"), npartitions=2),
}


class Computations(Callback):
    """Counts the round trips to a local scheduler."""

    count = 0

    def _start(self, graph):
        self.count += 1


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", COLLECTIONS)
def test_any_chunking_gives_the_same_model_and_scores(kind):
    collection = COLLECTIONS[kind]()
    model = from_fixed_start().fit(collection)
    assert_same_model(model, from_fixed_start().fit(X))
    assert hasattr(model, "feature_names_in_") == ("frame" in kind)
    assert model.bic(collection) == pytest.approx(model.bic(X), rel=1e-12)
    for method in (model.predict, model.predict_proba, model.score_samples, model.impute):
        lazy, expected = method(collection), method(X)
        assert isinstance(lazy, da.Array) and lazy.dtype == expected.dtype
        assert_allclose(lazy.compute(), expected, rtol=1e-10)


@pytest.mark.parametrize("kind", ["empty chunks", "unknown rows", "frame"])
@pytest.mark.parametrize(
    "hold",
    [
        list,
        lambda values: da.from_array(values, 1100),
        lambda values: of_unknown_size(values, 1300),
        lambda values: dd.from_pandas(pd.Series(values), npartitions=3),
    ],
)
def test_weights_and_labels_are_cut_like_the_rows(kind, hold):
    labels = np.where(np.arange(len(X)) % 50, -1, TRUTH)
    model, expected = from_fixed_start(max_iter=2), from_fixed_start(max_iter=2)
    found = model.fit_predict(COLLECTIONS[kind](), sample_weight=hold(WEIGHTS), labels=hold(labels))
    assert isinstance(found, da.Array)
    assert_array_equal(found, expected.fit_predict(X, sample_weight=WEIGHTS, labels=labels))
    assert_same_model(model, expected)


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_the_default_start(kind):
    rows, _ = clusters(20_000)
    options = {"n_components": 3, "random_state": 0, "tol": 0, "max_iter": 3}
    assert_same_model(kind(**options).fit(da.from_array(rows, 7000)), kind(**options).fit(rows))


def test_a_pass_is_one_round_trip_and_a_prediction_is_none():
    collection, counts = COLLECTIONS["unknown rows"](), []
    for n_passes in (2, 6):
        with Computations() as computations:
            model = from_fixed_start(max_iter=n_passes).fit(collection)
        counts.append(computations.count)
    assert counts[1] - counts[0] == 4
    with Computations() as computations:
        model.predict_proba(collection)
    assert computations.count == 0


def test_a_task_uses_one_thread_unless_told_otherwise():
    assert open_source(da.from_array(X)).engine.n_jobs == 1
    assert open_source(da.from_array(X), n_jobs=2).engine.n_jobs == 2


def test_bad_collections_are_refused():
    bad = X.copy()
    bad[2503, 1] = np.nan
    shifting = da.from_array(X).map_blocks(lambda part: part + np.random.default_rng().random())
    for collection, message in [
        (da.from_array(bad, 500), "chunk 5 contains NaN, in row 3, column 1"),
        (da.from_array(X[:, 0]), "Expected a 2D array"),
        (da.from_array(X[:0]), "no rows"),
        (shifting, "changed between two passes.*persist"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_fixed_start().fit(collection)
    with pytest.raises(ValueError, match="sample_weight has shape"):
        from_fixed_start().fit(da.from_array(X), sample_weight=da.ones(5))


def test_on_a_cluster_that_loses_a_worker(monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # a free port for its HTTP
    with (
        LocalCluster(n_workers=2, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        collection = da.from_array(X, (250, 3)).persist()
        wait(collection)
        undisturbed = from_fixed_start().fit(collection, sample_weight=WEIGHTS)
        assert_same_model(undisturbed, from_fixed_start().fit(X, sample_weight=WEIGHTS))
        assert_array_equal(undisturbed.predict(collection), undisturbed.predict(X))
        frame = dd.from_pandas(FRAME, npartitions=3).persist()
        assert_same_model(from_fixed_start().fit(frame), from_fixed_start().fit(X))
        lazy = undisturbed.predict(da.from_array(X[:99], (50, 3)).persist())  # its only holder
        gc.collect()
        assert_array_equal(lazy, undisturbed.predict(X[:99]))

        holdings = client.has_what()
        victim = max(holdings, key=lambda address: len(holdings[address]))
        pid = client.run(os.getpid)[victim]

        class Trap:
            def __init__(self, *_):
                pass

            begin = end = __init__

            def step(self, objectives):
                if len(objectives) == 2:
                    os.kill(pid, 9)

        monkeypatch.setattr(GaussianMixture, "_progress", Trap)
        disturbed = from_fixed_start(verbose=1).fit(collection, sample_weight=WEIGHTS)
        assert victim not in client.has_what()
    assert_array_equal(disturbed.means_, undisturbed.means_)
    assert_array_equal(disturbed.covariances_, undisturbed.covariances_)


def test_frames_serve_as_batches_and_as_chunks():
    frame = COLLECTIONS["frame"]()
    assert from_fixed_start().partial_fit(frame).partial_fit(frame).n_iter_ == 1
    assert_same_model(from_fixed_start().fit(list(frame.partitions)), from_fixed_start().fit(FRAME))
