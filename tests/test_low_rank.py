"""Low-rank covariances, against the full density of the same matrices and FactorAnalysis."""

import io
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix import GaussianMixture, Mixture, MixtureSearch, Statistics, maximize, plot
from fastmix.data import InMemory
from fastmix.kernels import Engine, Rows
from fastmix.kernels.shortlists import ShortLists
from fastmix.model.expectation import expect

from .naive import assert_close


def low_rank(n_components=3, n_factors=2, **options):
    options = {"covariance_type": "low_rank", "random_state": 0} | options
    return GaussianMixture(n_components, n_factors=n_factors, **options)


def truth(d=12, K=3, q=2, gap=1.0, strength=1.0, seed=0):
    """A model put together by hand."""
    rng, model = np.random.default_rng(seed), low_rank(K, q, random_state=seed)
    model.weights_ = rng.dirichlet(np.full(K, 20.0))
    model.means_ = 5 + gap * rng.normal(size=(K, d))
    model.loadings_ = strength * rng.normal(size=(K, d, q))
    model.noise_variances_ = rng.uniform(0.5, 2, (K, d))
    return model


def draw(model, n, seed=0):
    rng, (K, d, q) = np.random.default_rng(seed), model.loadings_.shape
    y = rng.choice(K, n, p=model.weights_)
    noise = rng.normal(size=(n, d)) * np.sqrt(model.noise_variances_[y])
    factors = np.einsum("ndq,nq->nd", model.loadings_[y], rng.normal(size=(n, q)))
    return model.means_[y] + factors + noise, y


def whole(model):
    loadings, noise = model.loadings_.astype(float), model.noise_variances_
    return loadings @ loadings.transpose(0, 2, 1) + noise[:, None] * np.eye(noise.shape[1])


def weighted_log_densities(model, X):
    parts = zip(model.weights_, model.means_, whole(model))
    return np.array([np.log(w) + multivariate_normal(m, c).logpdf(X[None]) for w, m, c in parts]).T


def naive_step(model, X, weights):
    """EM for the mixture, then EM with expanded parameters on each whole covariance."""
    logs = weighted_log_densities(model, X)
    resp = np.exp(logs - logsumexp(logs, axis=1, keepdims=True)) * weights[:, None]
    covariances = []
    for r, loadings, old in zip(resp.T, model.loadings_, whole(model)):
        S, to_factors = np.cov(X.T, aweights=r, bias=True), np.linalg.solve(old, loadings)
        cross = S @ to_factors
        own = to_factors.T @ cross + np.eye(loadings.shape[1]) - to_factors.T @ loadings
        explained = cross @ np.linalg.solve(own, cross.T)
        covariances.append(explained + np.diag(np.diag(S - explained)))
    return resp.sum(axis=0) / resp.sum(), resp.T @ X / resp.sum(axis=0)[:, None], covariances


X, Y = draw(truth(), 900)


@pytest.fixture(scope="module")
def fitted():
    return low_rank().fit(X)


@given(st.integers(2, 40), st.integers(1, 6), st.integers(1, 13), st.integers(2, 300))
def test_scores_are_those_of_the_whole_covariances(d, K, q, n):
    model = truth(d, K, q, seed=n)
    rows = draw(model, n)[0]
    logs = weighted_log_densities(model, rows).reshape(n, K)
    assert_close(model.mixture_.component_log_prob(rows) + np.log(model.weights_), logs)
    assert_close(model.score_samples(rows), logsumexp(logs, axis=1))
    assert_close(model.predict_proba(rows), np.exp(logs - logsumexp(logs, axis=1)[:, None]))
    assert_array_equal(model.predict(rows), logs.argmax(axis=1))


@pytest.mark.parametrize("d, q, strength", [(5, 1, 1), (16, 4, 1), (37, 9, 0.3), (21, 3, 100)])
def test_a_step_matches_the_naive_one_and_statistics_add(d, q, strength):
    model = truth(d, 3, q, 0.5, strength)
    rows, weights = draw(truth(d, 3, q, 0.6, strength), 701)[0], np.linspace(0.1, 3, 701)
    mixture = model.mixture_
    sums = sum(mixture.statistics(rows[part], weights[part]) for part in np.s_[:300, 300:])
    found = maximize(sums, "low_rank", previous=mixture)
    wanted = naive_step(model, rows, weights)
    for ours, theirs in zip((found.weights, found.means, found.covariances), wanted):
        assert_close(ours, np.array(theirs), 1e-8)


def test_factors_that_dwarf_the_noise_cost_no_digits():
    model = truth(8, 1, 1)
    model.means_[:], model.noise_variances_[:], model.loadings_[:] = 0, 1, 2.0**20
    residuals = np.outer(np.arange(50) / 8, [1, -1] * 4)
    factors, variance = np.arange(50) / 16 - 1, 1 + 8 * 2.0**40
    distances = np.square(residuals).sum(axis=1) + factors**2 * (1 - 1 / variance)
    wanted = -(distances + np.log(variance) + 8 * np.log(2 * np.pi)) / 2
    found = model.score_samples(residuals + 2.0**20 * factors[:, None])
    assert_allclose(found, wanted, atol=1e-7, rtol=0)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("strength", [1, 30])
def test_one_component_is_factor_analysis(strength, accelerate):
    rows = draw(truth(15, 1, 3, strength=strength), 2000)[0]
    ours = low_rank(1, 3, tol=1e-11, accelerate=accelerate).fit(rows)
    theirs = FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(rows)
    assert ours.score(rows) == pytest.approx(theirs.score(rows), abs=1e-7)
    assert_allclose(ours.noise_variances_[0], theirs.noise_variance_, rtol=2e-3)
    assert_close(np.abs(ours.loadings_[0].T), np.abs(theirs.components_), 2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shrinkage": 40},
        {"penalty": 30.0},
        {"eigenvalue_floor": 1.2},
        {"frozen": {"means": [0], "weights": [1]}},
    ],
)
def test_plain_steps_never_lower_the_objective_and_momentum_finds_the_same(options):
    start = {"means_init": truth().means_ + 0.3, "weights_init": truth().weights_} | options
    plain = low_rank(tol=1e-10, **start).fit(X)
    assert np.diff(plain.lower_bounds_).min() > -1e-12
    assert (plain.noise_variances_ >= plain.eigenvalue_floor_).all()
    fast = low_rank(tol=1e-10, accelerate=True, **start).fit(X)
    assert fast.lower_bound_ == pytest.approx(plain.lower_bound_, abs=1e-6)
    assert fast.n_iter_ < plain.n_iter_


def test_the_default_fit_finds_the_groups_in_any_units(fitted):
    assert (
        adjusted_rand_score(Y, fitted.predict(X))
        > adjusted_rand_score(Y, truth().predict(X)) - 0.03
    )
    units = np.logspace(-6, 6, 12)
    rescaled = low_rank().fit(X * units)
    assert adjusted_rand_score(fitted.predict(X), rescaled.predict(X * units)) > 0.99
    assert rescaled.score(X * units) == pytest.approx(fitted.score(X), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("d, K, gap", [(60, 5, 0.0), (60, 12, 0.5)])
def test_it_finds_wide_groups_that_differ_mostly_in_their_factors(d, K, gap, seed):
    model = truth(d, K, 3, gap, seed=seed)
    rows, y = draw(model, 600 * K, seed)
    fit = low_rank(K, 3).fit(rows[::2])
    ours, best = (adjusted_rand_score(y[1::2], m.predict(rows[1::2])) for m in (fit, model))
    assert ours > best - 0.03


def test_shrinkage_pools_the_noise_and_leaves_the_factors():
    free, pooled = (
        low_rank(shrinkage=strength, tol=1e-7).fit(X, labels=Y) for strength in (0, 1e6)
    )
    assert np.ptp(pooled.noise_variances_, axis=0).max() < 1e-2
    assert_allclose(pooled.noise_variances_.mean(), free.noise_variances_.mean(), rtol=0.1)
    assert_allclose(np.square(pooled.loadings_).sum(), np.square(free.loadings_).sum(), rtol=0.1)


def test_a_pass_by_short_lists_sums_what_the_exact_one_does():
    model = truth(12, 60, 2, gap=30, strength=8)
    rows, density = Rows(draw(model, 6000)[0], np.linspace(1, 9, 6000)), model.mixture_.density
    listed = InMemory(rows, Engine(lists=ShortLists()))
    for _ in range(3):
        listed.engine.lists.advance()
        found = expect(listed, density)
    wanted = expect(InMemory(rows, Engine()), density)
    assert listed.engine.lists._batches[0].lists.lengths.max() < 30
    assert_close(found.scatter, wanted.scatter, 1e-8)
    assert_close(found.tallies["sketch"], wanted.tallies["sketch"], 1e-8)


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_classic_start_finds_the_factors(method):
    rows = X[Y == 0]
    found = low_rank(1, init_params=method, shrinkage=0).fit(rows)
    assert found.score(rows) == pytest.approx(FactorAnalysis(2).fit(rows).score(rows), abs=0.01)


def test_constant_and_repeated_columns_and_fewer_rows_than_columns():
    rows, y = draw(truth(60, 2, 2, gap=3), 50)
    rows[:, 0], rows[:, 1] = 7, rows[:, 2]
    model = low_rank(2, 3).fit(rows)
    assert adjusted_rand_score(y, model.predict(rows)) == 1 and model.converged_


@pytest.mark.parametrize("on_empty", ["reseed", "keep", "drop"])
def test_a_component_that_loses_its_rows(on_empty):
    model = truth(K=4).set_params(warm_start=True, on_empty=on_empty, shrinkage=0)
    model.means_[:3], model.means_[3] = truth().means_, 1e3
    model.converged_, model.lower_bound_ = False, -np.inf
    model.fit(X)
    assert np.count_nonzero(model.weights_) == (4 if on_empty == "reseed" else 3)
    assert model.score(X) > truth().score(X)


FIXED = {"tol": 0, "max_iter": 6, "warm_start": True, "eigenvalue_floor": 1e-6}


def resumed(rows, **arguments):
    model = truth().set_params(**FIXED)
    model.converged_, model.lower_bound_ = False, -np.inf
    with pytest.warns(match="did not converge"):
        return model.fit(rows, **arguments)


def test_weights_are_copies_and_every_source_gives_the_same_model(tmp_path):
    copies = np.arange(len(X)) % 3
    rows = X.repeat(copies, axis=0)
    wanted = resumed(rows)
    np.save(tmp_path / "rows.npy", rows)
    sources = np.array_split(rows, 4), da.from_array(rows, chunks=(250, -1))
    others = [resumed(each) for each in (*sources, np.load(tmp_path / "rows.npy", mmap_mode="r"))]
    for model in resumed(X, sample_weight=copies), *others:
        assert_close(model.loadings_, wanted.loadings_, 1e-9)
        assert_close(model.noise_variances_, wanted.noise_variances_, 1e-9)


def test_known_labels_are_obeyed():
    model = low_rank(tol=1e-9, shrinkage=0).fit(X, labels=Y)
    alone = FactorAnalysis(2, tol=1e-9, svd_method="lapack").fit(X[Y == 1])
    assert_close(model.covariances_[1], alone.get_covariance(), 1e-3)


def test_float32_rows_and_threads():
    rows = draw(truth(strength=10), 20_000)[0].astype(np.float32)
    narrow, wide = resumed(rows), resumed(rows.astype(float))
    assert narrow.loadings_.dtype == narrow.score_samples(rows).dtype == np.float32
    assert narrow.mixture_.statistics(rows).precision == "float32"
    assert_allclose(narrow.noise_variances_, wide.noise_variances_, rtol=2e-3)
    exact = logsumexp(weighted_log_densities(narrow, rows), axis=1)
    assert_allclose(narrow.score_samples(rows), exact, atol=1e-3)
    one, two = (low_rank(n_jobs=n_jobs).fit(rows) for n_jobs in (1, 2))
    assert_array_equal(one.loadings_, two.loadings_)


def test_nothing_of_the_size_of_a_covariance_is_made():
    d = 5000
    rows = draw(truth(d, 2, 2), 60)[0]
    low_rank(2).fit(rows[:, :100]).sample(5)  # so that the compiler's memory is not counted
    tracemalloc.start()
    model = low_rank(2).fit(rows)
    model.sample(5), model.bic(rows), model.mixture_.condition([0], [5.0]), pickle.dumps(model)
    fastmix.save(model, io.BytesIO())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d / 2


def test_attributes_and_criteria(fitted):
    assert fitted.loadings_.shape == (3, 12, 2) and fitted.noise_variances_.shape == (3, 12)
    assert_close(fitted.covariances_, whole(fitted))
    assert_close(fitted.precisions_, np.linalg.inv(whole(fitted)))
    roots = fitted.precisions_cholesky_
    assert_close(roots @ roots.transpose(0, 2, 1), fitted.precisions_)
    assert not fitted.covariances_.flags.writeable and "covariances_" not in vars(fitted)
    n_parameters = 2 + 3 * (12 + 12 + 24 - 1)
    assert_close(fitted.bic(X), n_parameters * np.log(900) - 2 * 900 * fitted.score(X))
    assert_close(fitted.to_sklearn().score_samples(X), fitted.score_samples(X))


def test_a_refit_leaves_no_attributes_of_another_family():
    model = low_rank().fit(X).set_params(covariance_type="diag", n_factors=None).fit(X)
    assert not hasattr(model, "loadings_") and model.covariances_.shape == (3, 12)
    model.set_params(covariance_type="low_rank", n_factors=1).fit(X)
    assert_close(model.covariances_, whole(model))


def test_edits_in_place_are_followed():
    model = truth()
    model.score(X)
    model.noise_variances_ *= 2
    assert_close(model.score_samples(X), logsumexp(weighted_log_densities(model, X), axis=1))


def test_samples_have_the_moments_of_the_model():
    model = truth()
    rows, labels = model.sample(150_000)
    for k in range(3):
        assert_allclose(rows[labels == k].mean(axis=0), model.means_[k], atol=0.05)
        assert_close(np.cov(rows[labels == k].T), whole(model)[k], 0.03)


def test_marginals_and_conditionals_are_those_of_the_whole_covariances(fitted):
    ours, full = fitted.mixture_, Mixture(fitted.weights_, fitted.means_, whole(fitted))
    for view in lambda m: m.marginal([3]), lambda m: m.condition([7, 1, 2], X[0, [7, 1, 2]]):
        found, wanted = view(ours), view(full)
        assert_close(found.covariance_matrices, wanted.covariances)
        assert_close(found.log_prob(wanted.means), wanted.log_prob(wanted.means))
    assert_close(ours.quantile(0.2), full.quantile(0.2))


def test_saving_and_pickling_keep_the_bits(fitted, tmp_path):
    for model, method in (fitted, "score_samples"), (fitted.mixture_, "log_prob"):
        fastmix.save(model, tmp_path / "model.npz")
        for copy in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_the_search_finds_the_components_and_the_factors(criterion):
    families = ["diag", "low_rank", "full"]
    search = MixtureSearch((2, 3, 5), families, criterion, n_factors=(1, 2), random_state=0).fit(X)
    assert search.best_params_ == {"n_components": 3, "covariance_type": "low_rank", "n_factors": 2}
    assert search.results_["n_factors"].tolist() == [0, 1, 2, 0] * 3
    assert not any(search.results_["error"])
    assert len(plot.criterion(search).get_legend().get_texts()) == 4
    pyplot.close("all")


def test_the_plots_draw_it(fitted):
    assert len(plot.ellipses(fitted, X).get_children())
    plot.density(fitted, X), plot.pairs(fitted, X, features=[0, 1, 2])
    pyplot.close("all")


@pytest.mark.parametrize(
    "options, named",
    [
        ({"n_factors": None}, "needs n_factors"),
        ({"n_factors": 12}, "n_factors must be at least 1 and below"),
        ({"covariance_type": "diag"}, "does not take n_factors"),
        ({"allow_missing": True}, "allow_missing"),
        ({"background": True}, "background"),
        ({"precisions_init": np.ones((3, 12))}, "precisions_init"),
        ({"min_scale": 1.0}, "min_scale"),
    ],
)
def test_options_that_do_not_combine_are_named(options, named):
    with pytest.raises(ValueError, match=named):
        low_rank(**options).fit(X)


def test_calls_that_do_not_combine_are_named(fitted):
    gapped, errors, assigned = np.where(X > 9, np.nan, X), np.ones_like(X), truth()
    assigned.covariances_ = whole(assigned)
    labelled, more = Statistics.from_labels(X, Y), low_rank(warm_start=True).fit(X)
    calls = {
        "missing values": lambda: fitted.impute(gapped),
        "combine with error_covariances": lambda: low_rank().fit(X, error_covariances=errors),
        "take error_covariances": lambda: fitted.score_samples(X, error_covariances=errors),
        "partial_fit does not combine with n_factors": lambda: fitted.partial_fit(X),
        "covariances_ was assigned": lambda: assigned.score(X),
        "needs previous": lambda: maximize(labelled, "low_rank", previous=fitted.mixture_),
        "does not have n_factors=3": lambda: more.set_params(n_factors=3).fit(X),
        "does not take covariances": lambda: Mixture([1], [[0, 0]], [np.eye(2)], "low_rank"),
        "Got 'low_rank'": lambda: fastmix.StudentMixture(covariance_type="low_rank").fit(X),
        "n_factors needs 'low_rank'": lambda: MixtureSearch(n_factors=2).fit(X),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
