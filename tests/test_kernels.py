"""Every path through the kernels, against the naive twins."""

import contextlib
import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import types
from scipy import special, stats

from fastmix import GaussianMixture, Mixture, Statistics
from fastmix.kernels import Engine, Rows, goals, threads, white_noise
from fastmix.kernels.jit.memory import fetch, lanes, put
from fastmix.kernels.jit.policy import entry
from fastmix.kernels.jit.transcendental import exp, log
from fastmix.kernels.records import array

from . import naive, processes
from .passes import check_moments, check_scores

every_form = pytest.mark.parametrize("form", naive.FORMS)
on_x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="x86")


def mixture_of(model, form):
    return Mixture(model.weights, model.means, model.covariances(form), form)


@every_form
@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 6, 7, 8, 13, 16, 33, 67])
def test_ragged_shapes(form, d):
    # Far clusters leave each component few of a tile's rows, which takes the sparse paths.
    for n, K, gap in [(1, 1, 2), (15, 2, 2), (128, 5, 2), (389, 11, 30)]:
        check_moments(n, d, K, form, gap)
        check_scores(n, d, K, form, gap)


@every_form
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("gap", [0.05, 0.3, 1])
def test_wide_rows_that_components_share(form, precision, gap):
    check_moments(389, 65, 6, form, gap, precision)
    check_scores(389, 65, 6, form, gap, precision)


@given(st.integers(20, 700), st.integers(1, 20), st.integers(1, 19), st.sampled_from(naive.FORMS))
def test_any_shape(n, d, K, form):
    check_moments(n, d, K, form, gap=8)


@every_form
def test_many_chunks(form):
    check_moments(20_001, 5, 6, form)
    check_scores(20_001, 5, 6, form)


@every_form
@pytest.mark.parametrize("d", [1, 13, 65])
def test_float32_arithmetic(form, d):
    for n, K, gap in [(31, 2, 2), (777, 9, 30)]:
        check_moments(n, d, K, form, gap, "float32")
        check_scores(n, d, K, form, gap, "float32")


@every_form
@pytest.mark.parametrize("gap", [2, 1e3, 1e5])
def test_float32_clusters_far_apart_for_their_width(form, gap):
    X, model, _ = naive.problem(20_000, 5, 3, form, gap)
    X = X.astype(np.float32)
    wanted = naive.statistics(X.astype(float), model)
    found = mixture_of(model, form).statistics(X)
    naive.assert_close(found.scatter, wanted.scatter_for(form), 1e-4)


def _unaligned(X):
    packed = np.zeros(X.shape, [("pad", "u1"), ("x", "f8")])
    packed["x"] = X
    return packed["x"]


HOLDERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "unaligned": _unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.masked_array,
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ["u1", "i2", "u8", "i8", "f2", "f4", ">f8", ">i4", "g", "O"]
    },
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_dtype_and_layout_do_not_change_the_bits(holder):
    X, model, _ = naive.problem(301, 9, 3)
    X, mixture = np.abs(X * 2).round(), mixture_of(model, "full")
    held = HOLDERS[holder](X)
    assert np.array_equal(mixture.statistics(held).scatter, mixture.statistics(X).scatter)
    assert np.array_equal(mixture.log_prob(held), mixture.log_prob(X))


@every_form
def test_densities_far_out_and_components_of_weight_zero(form):
    X, model, _ = naive.problem(200, 17, 4, form, gap=1e3)
    model = model._replace(weights=np.array([0, 0.5, 0.5, 0]))
    mixture, (log_prob, resp) = mixture_of(model, form), naive.e_step(X, model)
    wanted = naive.component_log_prob(X, model)
    np.testing.assert_allclose(mixture.component_log_prob(X), wanted, rtol=1e-10)
    np.testing.assert_allclose(mixture.log_prob(X), log_prob, rtol=1e-10)
    naive.assert_close(mixture.responsibilities(X), resp)


@pytest.mark.parametrize("d", [1, 17])
@pytest.mark.parametrize("weight, distance", [(1e-12, 1), (0.5, 11)])
def test_a_small_component_lives_on_small_responsibilities(d, weight, distance):
    X = np.random.default_rng(0).normal(size=(500, d))
    means = np.outer([0, distance], np.eye(d)[0])
    model = naive.Model(np.array([1 - weight, weight]), means, np.array([np.eye(d)] * 2))
    found, wanted = mixture_of(model, "full").statistics(X), naive.statistics(X, model)
    np.testing.assert_allclose(found.counts, wanted.counts, rtol=1e-10)
    naive.assert_close(found.scatter[1], wanted.scatter[1])


def test_sum_of_r_log_r():
    X, model, _ = naive.problem(333, 3, 5)
    weights = np.arange(333.0)
    found = mixture_of(model, "full").statistics(X, weights, r_log_r=True)
    naive.assert_close(found.r_log_r, naive.statistics(X, model, weights).r_log_r)


@pytest.mark.parametrize("d", [1, 6, 33])
def test_given_responsibilities_and_labels(d):
    X, _, labels = naive.problem(333, d, 5)
    X += 1e4
    soft = np.random.default_rng(0).random((333, 5))
    for found, resp in [
        (Statistics.from_responsibilities(X, soft), soft),
        (Statistics.from_responsibilities(X, np.asfortranarray(soft)), soft),
        (Statistics.from_labels(X, labels), np.eye(5)[labels]),
        (Statistics.from_labels(X, labels - 1), np.eye(5)[labels, 1:]),
    ]:
        for mine, theirs in zip((found.counts, found.means, found.scatter), naive.moments(X, resp)):
            naive.assert_close(mine, theirs)


@every_form
@pytest.mark.parametrize("d, dtype", [(2, "f8"), (17, "f8"), (33, "f8"), (13, "f4")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_same_bits_on_any_number_of_threads(form, d, dtype):
    X, model, _ = naive.problem(20_011, d, 5, form, gap=9)
    X, options = X.astype(dtype), model.as_start(form) | {"tol": 0, "max_iter": 3}
    one, *others = (GaussianMixture(**options, n_jobs=n).fit(X) for n in (1, 2, 3, None))
    for other in others:
        assert other.lower_bounds_ == one.lower_bounds_
        assert np.array_equal(other.covariances_, one.covariances_)
        assert other.score(X) == one.score(X)


@entry(lambda _, precision: types.none(array(getattr(types, precision), 2)))
def _in_place(name, precision):
    function = {"exp": exp, "log": log}[name]

    def run(table):
        for t in range(0, table.shape[1], lanes(table)):
            put(table, 0, t, function(fetch(table, 0, t, 1, 1)))

    return run


@pytest.mark.parametrize("precision, least", [("float64", -300), ("float32", -50)])
def test_vector_exp_and_log(precision, least):
    rounding = np.finfo(precision).eps
    x = np.append(-np.geomspace(1e-9, -least, 4095), 0).astype(precision)
    y = np.append(np.geomspace(1e-30, 1e30, 2048), np.linspace(1, 3, 2048)).astype(precision)
    powers, logs = x[None].copy(), y[None].copy()
    _in_place("exp", precision)(powers)
    _in_place("log", precision)(logs)
    # exp magnifies the rounding of its argument by the size of that argument.
    assert (abs(powers[0] / np.exp(x.astype(float)) - 1) <= (4 + abs(x)) * rounding).all()
    assert powers[0, -1] == 1
    np.testing.assert_allclose(logs[0], np.log(y.astype(float)), rtol=4 * rounding)


def test_avx512_geometry_with_every_access_range_checked():
    checked = {"FASTMIX_GEOMETRY": "avx512", "NUMBA_BOUNDSCHECK": "1"}
    output = processes.run("-m", "tests.passes", "every_stage", "overrun_is_caught", **checked)
    assert output.split()[-1] == "avx512"


@pytest.mark.parametrize(
    "name, features, geometries",
    [
        pytest.param("haswell", "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt", ["avx2"], marks=on_x86),
        ("generic", "", ["generic", "neon"]),
    ],
)
def test_other_processors(name, features, geometries):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "FASTMIX_GEOMETRY": ""}
    assert processes.run("-m", "tests.passes", "few_variants", **target).split()[-1] in geometries


@every_form
def test_the_entropy_that_merges_would_remove(form):
    X, model, _ = naive.problem(777, 5, 4, form, 2)
    mixture, weights = mixture_of(model, form), np.random.default_rng(0).random(len(X))
    pairs, r = np.column_stack(np.triu_indices(4, 1)), mixture.responsibilities(X)
    found = Engine().run(
        Rows(X, weights), mixture.density, goals.ClusterEntropies(np.pad(pairs, [(0, 0), (0, 1)]))
    )
    lost = special.entr(r[:, pairs]).sum(axis=2) - special.entr(r[:, pairs].sum(axis=2))
    np.testing.assert_allclose(found["merge_entropies"], weights @ lost, rtol=1e-10, atol=1e-10)


def test_white_noise_is_box_and_mullers_transform():
    radius, turn = np.random.default_rng(0).random((2, 2048))
    expected = np.sqrt(-2 * np.log(1 - radius)) * np.exp(2j * np.pi * (turn - 0.5))
    noise = white_noise(np.random.default_rng(0), (100_001, 3)).ravel()
    np.testing.assert_allclose(noise[:4096], np.r_[expected.real, expected.imag], atol=1e-13)
    assert stats.kstest(noise, "norm").pvalue > 0.01


def test_a_stalled_pool_is_rested_and_then_tried_again(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(threads, "_process", threads._Process(forked=False))
    monkeypatch.setattr(threads, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(threads, "_enter_pool", lambda _: contextlib.nullcontext(True))

    def is_used():
        with threads.pool(2) as entered:
            return entered

    threads.judge_pool(0.008, n_workers=2)
    assert is_used()
    threads.judge_pool(0.008, n_workers=1)
    assert not is_used()
    now[0] += 0.2
    assert is_used()
