"""Tables as hosts hold them: names of columns, times, masks and Parquet files."""

import datetime
import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix import BayesianGaussianMixture, ConditionalMixture, GaussianMixture, Mixture, plot
from fastmix.data import disk

from .large_data import clusters

X = clusters(300)[0]
FRAME = pd.DataFrame(X, columns=list("abc"))
TURNED = FRAME[list("cab")]
every_table = pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch], ids=lambda f: f.__name__
)


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, random_state=0).fit(FRAME)


def reloaded(model):
    fastmix.save(model, file := io.BytesIO())
    return fastmix.load(io.BytesIO(file.getvalue()))


@every_table
@pytest.mark.parametrize(
    "method", ["log_prob", "component_log_prob", "responsibilities", "predict", "statistics"]
)
def test_a_mixture_checks_the_names_of_its_rows(model, table, method):
    call = getattr(model.mixture_, method)
    call(X), call(table(FRAME.to_dict("list")))
    with pytest.raises(ValueError, match="in that order"):
        call(table(TURNED.to_dict("list")))


def test_the_names_outlast_saving_pickling_and_an_m_step(model):
    mixture = model.mixture_
    stepped = fastmix.maximize(mixture.statistics(FRAME), previous=mixture)
    by_hand = Mixture(mixture.weights, FRAME[:3], mixture.covariances)
    for each in reloaded(mixture), pickle.loads(pickle.dumps(mixture)), stepped, by_hand:
        with pytest.raises(ValueError, match="in that order"):
            each.log_prob(TURNED)


@pytest.mark.parametrize("family", ["full", "diag"])
def test_names_choose_columns(family):
    mixture = GaussianMixture(3, covariance_type=family, random_state=0).fit(FRAME).mixture_
    marginal = mixture.marginal(["c", "a"])
    assert_array_equal(
        marginal.log_prob(FRAME[["c", "a"]]), mixture.marginal([2, 0]).log_prob(X[:, [2, 0]])
    )
    given = mixture.condition("b", [1.0])
    assert_array_equal(
        given.log_prob(FRAME[["a", "c"]]), mixture.condition([1], [1.0]).log_prob(X[:, ::2])
    )
    assert_array_equal(given.marginal("c").means, given.means[:, 1:])
    for refused, message in [
        (lambda: given.log_prob(FRAME[["c", "a"]]), "in that order"),
        (lambda: mixture.condition(["a", "b"], FRAME.loc[0, ["b", "a"]]), "in that order"),
        (lambda: mixture.marginal(["a", "z"]), "no column 'z'"),
        (lambda: Mixture([1], [[0]], [[[1]]]).marginal("a"), "no names"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()


@pytest.mark.parametrize(
    ("cls", "name", "of"),
    [
        (GaussianMixture, "means_init", lambda frame: frame[:1]),
        (GaussianMixture, "eigenvalue_floor", lambda frame: frame.var() / 100),
        (BayesianGaussianMixture, "mean_prior", pd.DataFrame.mean),
        (BayesianGaussianMixture, "covariance_prior", pd.DataFrame.cov),
    ],
)
def test_the_names_in_a_parameter_are_checked(cls, name, of):
    cls(**{name: of(FRAME)}).fit(FRAME)
    with pytest.raises(ValueError, match=f"{name} has the columns .* in that order"):
        cls(**{name: of(TURNED)}).fit(FRAME)


def test_a_warm_start_checks_the_names():
    with pytest.raises(ValueError, match="in that order"):
        GaussianMixture(warm_start=True).fit(FRAME).fit(TURNED)


def test_the_names_of_several_outputs_are_checked():
    model = ConditionalMixture().fit(FRAME[["a"]], FRAME[["b", "c"]])
    for each in model, reloaded(model):
        each.log_prob(FRAME[["a"]], FRAME[["b", "c"]])
        with pytest.raises(ValueError, match="in that order"):
            each.log_prob(FRAME[["a"]], FRAME[["c", "b"]])
    model.fit(FRAME[["a"]], X[:, 1:]).log_prob(FRAME[["a"]], FRAME[["c", "b"]])


@every_table
def test_plots_read_the_names_of_any_table(model, table):
    for each in model, model.mixture_, GaussianMixture().fit(X):
        assert plot.ellipses(each, table(FRAME.to_dict("list"))).get_xlabel() == "a"
    with pytest.raises(ValueError, match="in that order"):
        plot.ellipses(model.mixture_, table(TURNED.to_dict("list")))
    pytest.importorskip("matplotlib.pyplot").close("all")


@every_table
@pytest.mark.parametrize(
    "time", [datetime.datetime(2020, 1, 1), datetime.date(2020, 1, 1), datetime.timedelta(1)]
)
def test_times_are_refused_by_name(table, time):
    with pytest.raises(ValueError, match=r"\['when'\] of X do not hold numbers"):
        GaussianMixture().fit(table({"x": [0.0, 1.0, 3.0], "when": [time] * 3}))


class MaskedStore:
    """Like a variable of netCDF: its slices are masked arrays, with a filler under the mask."""

    def __init__(self, values):
        self._values = np.ma.masked_equal(np.nan_to_num(values, nan=-9999).astype("i4"), -9999)
        self.shape, self.dtype = values.shape, self._values.dtype

    def __getitem__(self, index):
        return self._values[index]


@pytest.mark.parametrize("batch_values", [300, 10**6])
def test_the_masked_values_of_a_store_are_missing(batch_values, monkeypatch):
    monkeypatch.setattr(disk, "BATCH_VALUES", batch_values)
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, (9 * X).round())
    model = GaussianMixture(allow_missing=True, tol=1e-12)
    expected = model.fit(rows).means_
    for store in MaskedStore(rows), [MaskedStore(rows[:99]), MaskedStore(rows[99:])]:
        assert_allclose(model.fit(store).means_, expected, rtol=1e-6, strict=True)
        with pytest.raises(ValueError, match="NaN"):
            GaussianMixture().fit(store)
    with pytest.raises(ValueError, match="masked"):
        model.fit(MaskedStore(rows), sample_weight=np.ma.masked_less(np.arange(300), 5))


def test_columns_and_weights_from_one_parquet_file(tmp_path):
    frame = FRAME.assign(w=np.linspace(0.5, 2, 300), unused=0.0)
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    lazy, expected = dd.read_parquet(tmp_path), np.average(X, axis=0, weights=frame.w)
    for weights in lazy.w, frame.w:
        model = GaussianMixture().fit(lazy[list("abc")], sample_weight=weights)
        assert_allclose(model.means_[0], expected)
    assert_allclose(model.score_samples(lazy[list("abc")]).compute(), model.score_samples(FRAME))
