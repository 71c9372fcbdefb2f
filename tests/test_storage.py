"""save and load."""

import copy
import functools
import gzip
import io
import json
import os
import pickle
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmix import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    Statistics,
    load,
    maximize,
    save,
)
from fastmix.model.families import FAMILIES
from fastmix.storage.kinds import KINDS

from .large_data import CENTRES
from .stored_models import BUILDERS, FRAME, X, predictions

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

VERSION_1 = Path(__file__).parent / "data" / "format_1"
IN_FIRST_RELEASE = sorted({file.stem for file in VERSION_1.glob("*.npz")} - {"predictions"})
STORED = sorted(f for f in VERSION_1.parent.glob("format_*/*.npz") if f.stem != "predictions")
ESTIMATORS = [name for name, kind in KINDS.items() if not issubclass(kind.cls, Mixture)]
PICKLES = VERSION_1.with_name("pickles_0.1.0")
needs_numpy_2 = pytest.mark.skipif(
    np.__version__.startswith("1."), reason="NumPy 1 cannot read a RandomState that NumPy 2 pickled"
)


@functools.cache
def _built(name):
    return BUILDERS[name]()


def built(name):
    return copy.deepcopy(_built(name))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def round_trip(model, path):
    save(model, path)
    return load(path)


def assert_identical(found, expected):
    """Equal in type and value, all the way down."""
    assert type(found) is type(expected)
    if isinstance(expected, BaseEstimator):
        assert_identical(found.__getstate__(), expected.__getstate__())
    elif isinstance(expected, Statistics):
        assert_identical(*([s.counts, s.means, s.matrices] for s in (found, expected)))
    elif isinstance(expected, Mixture):
        assert_identical(*([m.weights, m.means, m.factored, m.empty] for m in (found, expected)))
    elif isinstance(expected, np.random.RandomState):
        assert_identical(found.get_state(legacy=False), expected.get_state(legacy=False))
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_identical([found[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    else:
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", KINDS)
def test_a_loaded_model_is_the_same_and_predicts_the_same_bits(name, path):
    model = built(name)
    loaded = round_trip(model, path)
    assert_identical(loaded, model)
    assert_array_equal(predictions(loaded), predictions(model), strict=True)


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_files_of_every_version_still_load(file):
    model, name = load(file), file.stem
    assert type(model) is KINDS[name].cls
    with np.load(file.with_name("predictions.npz")) as expected:
        assert_allclose(predictions(model), expected[name], rtol=1e-10)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "low_rank"])
def test_every_family_resumes_as_the_original_does(family, path):
    options = {"covariance_shape": np.diag([1.0, 2, 3])} if family == "fixed_shape" else {}
    start = {"init_params": "random_from_data", "random_state": 0, "tol": 0, "max_iter": 2}
    model = GaussianMixture(3, covariance_type=family, warm_start=True, **start, **options).fit(X)
    for resume in ("partial_fit", "partial_fit", "fit"):
        loaded = round_trip(model, path)
        assert_identical(getattr(loaded, resume)(X[:99]), getattr(model, resume)(X[:99]))
    statistics = model.mixture_.statistics(X)
    mixture = maximize(statistics, family, **options)
    both = mixture, round_trip(mixture, path)
    assert_identical(*(maximize(statistics, family, previous=m) for m in both))


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
def test_a_bayesian_model_resumes(family, path):
    model = BayesianGaussianMixture(3, covariance_type=family, warm_start=True, max_iter=2).fit(X)
    assert_identical(round_trip(model, path).fit(X), model.fit(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nearly_singular_model_in_any_units_is_not_taken_for_inconsistent(dtype, path):
    rows = (np.c_[X, X[:, 0] - X[:, 1], np.ones(len(X))] * [1e-8, 1, 1e8, 1, 1]).astype(dtype)
    model = GaussianMixture(3, random_state=0).fit(rows)
    assert_identical(round_trip(model, path), model)
    assert_identical(round_trip(model.mixture_, path), model.mixture_)


def test_unusual_parameters_and_models(path):
    rng = np.random.RandomState(np.random.PCG64(1))
    model = GaussianMixture(3, means_init=pd.DataFrame(CENTRES), max_iter=0, random_state=rng).fit(
        X
    )
    loaded = round_trip(model, str(path))
    assert loaded.lower_bound_ == -np.inf and loaded.random_state.rand() == rng.rand()
    assert_array_equal(loaded.means_init, CENTRES)
    by_hand = GaussianMixture(3, covariance_type="spherical")
    by_hand.weights_, by_hand.means_, by_hand.covariances_ = np.ones(3) / 3, CENTRES, np.ones(3)
    assert_array_equal(predictions(round_trip(by_hand, path)), predictions(by_hand))


def test_what_cannot_be_saved_is_named(path):
    class Mine(GaussianMixture):
        pass

    edited, odd = built("compat.GaussianMixture"), built("GaussianMixture")
    edited.covariances_ = 2 * edited.covariances_
    odd.note_ = object()
    for model, error, message in [
        (GaussianMixture(), NotFittedError, "not fitted"),
        (Mine().fit(X), TypeError, "not a .*Mine"),
        (edited, ValueError, "do not match"),
        (odd, TypeError, "note_, which is of type object"),
    ]:
        with pytest.raises(error, match=message):
            save(model, path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        save(built("Mixture"), path / "below")
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("failure", [OSError("No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, path, monkeypatch):
    save(built("Mixture"), path)
    before = path.read_bytes()

    def fail(file, **arrays):
        file.write(b"half a file")
        raise failure

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(failure)):
        save(built("GaussianMixture"), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_keeps_the_name_the_mode_and_links(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.touch(mode=0o600)
    link.symlink_to(target)
    save(built("Mixture"), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert isinstance(load(target), Mixture)


def test_a_truncated_file_says_so(path):
    whole = (VERSION_1 / "Mixture.npz").read_bytes()
    for size in range(0, len(whole), 41):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            load(path)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_damaged_byte_is_found_or_harmless(tmp_path_factory, place, change):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    content = bytearray((VERSION_1 / "Mixture.npz").read_bytes())
    content[int(place * len(content))] ^= change
    path.write_bytes(content)
    try:
        model = load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert_identical(model, load(VERSION_1 / "Mixture.npz"))


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: pickle.dump([1], file),
        lambda file: np.save(file, X),
        lambda file: np.savez(file, X=X),
        lambda file: np.savez(file, header=X),
        lambda file: np.savez(file, header=b'{"format": "other"}'),
        lambda file: np.savez(file, header=np.array([{}])),
    ],
)
def test_a_foreign_file_says_so(write, path):
    with open(path, "wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a fastmix model"):
        load(path)


def rewritten(name, path, text=("", ""), **arrays):
    """A fixture with one replacement in its header, and other arrays, of which None is none."""
    with np.load(VERSION_1 / f"{name}.npz") as file:
        entries = dict(file)
    header = entries["header"].item().decode()
    assert text[0] in header
    entries["header"] = header.replace(*text, 1).encode()
    entries |= {key: change and change(entries[key]) for key, change in arrays.items()}
    np.savez(path, **{key: value for key, value in entries.items() if value is not None})
    return path


def test_a_newer_file_says_so(path):
    with pytest.raises(ValueError, match="version 3, which is newer"):
        load(rewritten("Mixture", path, ('"version": 1', '"version": 3')))


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("Mixture", {"text": ('"version": 1', '"version": "1"')}, "format version"),
        ("Mixture", {"means": None}, "'means' is missing"),
        ("Mixture", {"means": lambda a: a[:2]}, "header gives"),
        ("Mixture", {"means": lambda a: a * np.nan}, "NaN"),
        ("Mixture", {"weights": lambda a: a / 2}, "normalized"),
        ("Mixture", {"matrices": np.negative}, "do not match"),
        ("Mixture", {"log_dets": lambda a: a + 1}, "log_dets"),
        ("Mixture", {"text": ('"full"', '"diag"')}, "shape"),
        ("GaussianMixture", {"text": ('"full"', '"tied"')}, "shape"),
        ("GaussianMixture", {"text": ('"a", ', "")}, "3 names"),
        ("GaussianMixture", {"text": ('"n_features_in_": 3', '"n_features_in_": 4')}, "is 4"),
        ("GaussianMixture", {"text": ('"n_jobs"', '"predict"')}, "unexpected keyword"),
        ("GaussianMixture", {"text": ('"max_iter": 1000', '"max_iter": -1')}, "max_iter"),
        ("GaussianMixture", {"text": ('"means_"', '"modes_"')}, "not fitted"),
        ("GaussianMixture", {"text": ('"n_rows": ', '"n_rows": -')}, "stream"),
        ("GaussianMixture", {"text": ('"pos", ', '"pos", 9999')}, "random_state"),
        ("GaussianMixture", {"precisions_cholesky_": lambda a: 2 * a}, "do not match"),
        ("BayesianGaussianMixture", {"mean_precision_": np.negative}, "below 0"),
        ("ConditionalMixture", {"gate_precisions_cholesky_": np.negative}, "triangles"),
        ("MixtureSearch", {"text": ('"best_index_": ', '"best_index_": 9')}, "best_index_"),
    ],
)
def test_an_inconsistent_file_says_so(name, changes, cause, path):
    with pytest.raises(ValueError, match=f"(?s)is inconsistent: .*{cause}"):
        load(rewritten(name, path, **changes))


def test_a_file_cannot_name_a_module_or_hold_a_pickle(path):
    with pytest.raises(ValueError, match="'this.s' is missing or unknown"):
        load(rewritten("Mixture", path, ('"Mixture"', '"this.s"')))
    assert "this" not in sys.modules
    with pytest.raises(ValueError, match="holds a pickle"):
        load(rewritten("Mixture", path, means=lambda a: a.astype(object)))


def test_numpy_alone_reads_a_file(path):
    save(model := built("GaussianMixture"), path)
    with np.load(path, allow_pickle=False) as file:
        assert_array_equal(file["means_"], model.means_)
        state = json.loads(file["header"].item())["model"]["GaussianMixture"]
    assert state["feature_names_in_"] == {"objects": list(FRAME)}


def test_file_objects_are_written_and_read_where_they_stand(path):
    model = built("Mixture")
    with gzip.open(path, "wb") as file:
        file.write(b"prefix")
        save(model, file)
    with gzip.open(path, "rb") as file:
        assert file.read(6) == b"prefix"
        assert_identical(load(file), model)
        assert not file.closed
    with pytest.raises(TypeError, match="binary mode"):
        save(model, io.StringIO())


@pytest.mark.skipif(os.name != "posix", reason="needs modes and pipes")
def test_a_read_only_file_and_a_pipe_are_not_replaced(path, tmp_path):
    path.touch(mode=0o444)
    with pytest.raises(PermissionError, match="read-only"):
        save(built("Mixture"), path)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        save(built("Mixture"), pipe)
    assert path.read_bytes() == b"" and pipe.is_fifo() and len(list(tmp_path.iterdir())) == 2


def with_entry(path, name, shape, content):
    """Add an entry of float64 that claims this shape."""
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive,
        archive.open(f"{name}.npy", "w") as entry,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(entry, header)
        entry.write(content)
    return path


def test_an_entry_that_the_model_does_not_name_is_not_read(path):
    assert isinstance(load(with_entry(rewritten("Mixture", path), "x", (10**12,), b"")), Mixture)


@pytest.mark.parametrize(
    ("claimed", "held", "message"),
    [(3, 10**6, "header gives"), (10**6, 0, "does not hold"), (10**6, 10**6, "times its size")],
)
def test_sizes_are_checked_before_memory_is_taken(claimed, held, message, path):
    rewritten("Mixture", path, ('"shape": [3]', f'"shape": [{claimed}]'), weights=None)
    with_entry(path, "weights", (10**6,), bytes(8 * held))
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_a_lack_of_memory_is_not_called_corruption(monkeypatch):
    def fail(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(np.lib.format, "read_array", fail)
    with pytest.raises(MemoryError):
        load(VERSION_1 / "Mixture.npz")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("file", sorted(PICKLES.glob("*.pkl")), ids=lambda file: file.stem)
@needs_numpy_2
def test_pickles_of_the_first_release_still_load(file, path):
    model = pickle.loads(file.read_bytes())
    assert type(model) is KINDS[file.stem].cls
    with np.load(PICKLES / "predictions.npz") as expected:
        assert_allclose(predictions(model), expected[file.stem], rtol=1e-10)
    assert_array_equal(predictions(round_trip(model, path)), predictions(model))
    assert model.get_params().keys() == type(model)().get_params().keys()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@needs_numpy_2
def test_a_stream_pickled_by_the_first_release_remembers_its_rows():
    model = pickle.loads((PICKLES / "GaussianMixture.pkl").read_bytes())
    before = model.means_
    assert_allclose(model.partial_fit(FRAME[50:51]).means_, before, atol=0.2)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_names_only_estimators_and_the_storage(name):
    model, modules = built(name), set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    assert_identical(Recorder(io.BytesIO(pickle.dumps(model))).load(), model)
    allowed = {
        "fastmix.storage",
        *(KINDS[name].cls.__module__ for name in ESTIMATORS),
    }
    assert {module for module in modules if module.startswith("fastmix")} <= allowed
