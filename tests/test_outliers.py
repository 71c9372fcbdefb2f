"""`GaussianMixture(background=...)` and `StudentMixture`, as users meet them."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import GaussianMixture, StudentMixture, compat

from .test_background_density import MCLUST, faithful_with_debris
from .test_student_density import naive_step, students

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CENTRES = np.array([[0, 0, 0], [8, 0, 1], [0, 9, -1], [9, 8, 0]], float)


def with_background(n_components=4, **options):
    return GaussianMixture(n_components, **{"background": True, "random_state": 0, **options})


def with_tails(n_components=4, **options):
    return StudentMixture(n_components, random_state=0, **options)


both = pytest.mark.parametrize("make", [with_background, with_tails])


def groups(n, dof=None, debris=0.0, seed=0):
    """Four groups, of which one has 3% of the rows, and their labels, with -1 for debris."""
    rng = np.random.default_rng(seed)
    labels, noise = rng.choice(4, n, p=[0.5, 0.3, 0.17, 0.03]), rng.normal(size=(n, 3))
    X = CENTRES[labels] + noise / (np.sqrt(rng.chisquare(dof, (n, 1)) / dof) if dof else 1)
    is_debris = rng.random(n) < debris
    X[is_debris] = rng.uniform(-10, 20, (is_debris.sum(), 3))
    return X, np.where(is_debris, -1, labels)


def worst_centre(model):
    return np.linalg.norm(CENTRES[:, None] - model.means_, axis=2).min(axis=1).max()


@parametrize_with_checks([GaussianMixture(background=True), StudentMixture()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "VEV"])
@pytest.mark.parametrize("debris", [0, 0.1, 0.5])
def test_a_small_group_is_found_among_debris(family, debris):
    X, labels = groups(10_000, debris=debris)
    model = with_background(covariance_type=family).fit(X)
    assert model.background_weight_ == pytest.approx((labels < 0).mean(), abs=0.01)
    assert model.weights_.sum() + model.background_weight_ == pytest.approx(1)
    assert worst_centre(model) < 0.4 and adjusted_rand_score(labels, model.predict(X)) > 0.9
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X) % 5)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "VEV"])
@pytest.mark.parametrize("dof", [1, 4])
def test_heavy_tails_are_measured_in_few_passes(family, dof):
    model = with_tails(covariance_type=family).fit(groups(10_000, dof)[0])
    assert worst_centre(model) < 0.4 and model.n_iter_ < 30
    assert model.degrees_of_freedom_[model.weights_.argmax()] == pytest.approx(dof, rel=0.15)


def test_bic_is_least_at_the_true_number_of_t_components():
    X = groups(5000, 3)[0]
    assert np.argmin([with_tails(k).fit(X).bic(X) for k in range(1, 8)]) == 3


@pytest.mark.parametrize("spread", [0.1, 30])
def test_faults_in_training_take_no_spare_component(spread):
    X, rng = groups(40_000)[0], np.random.default_rng(0)
    is_fault = np.arange(len(X)) % 1000 == 0
    X[is_fault] = 30 + spread * rng.normal(size=(40, 3))
    scores = with_background(6).fit(X[:20_000]).score_samples(X[20_000:])
    assert roc_auc_score(is_fault[20_000:], -scores) > 0.999


@both
@pytest.mark.parametrize("options", [{}, {"means_init": CENTRES}])
def test_wild_rows_change_little(make, options):
    X = groups(3000, debris=0.05)[0]
    wild = np.vstack([X, [[1e9, 0, 0], [0, -1e7, 1e8], [1e6] * 3]])
    clean, model = make(**options).fit(X), make(**options).fit(wild)
    assert_allclose(np.sort(model.means_, 0), np.sort(clean.means_, 0), atol=0.1)
    if make is with_background:
        assert_allclose(model.background_box_, clean.background_box_, rtol=1e-3)
        assert_array_equal(model.predict(wild[-3:]), -1)


@both
@pytest.mark.parametrize("seed", range(4))
def test_given_means_keep_a_small_group(make, seed):
    assert worst_centre(make(means_init=CENTRES).fit(groups(3000, None, 0.02, seed)[0])) < 0.4


@both
def test_units_do_not_matter(make):
    X, units = groups(3000, debris=0.1)[0], np.array([1e-8, 1, 1e5])
    plain, scaled = make().fit(X), make().fit(X * units + 100 * units)
    assert_allclose(scaled.means_ / units - 100, plain.means_, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"reg_covar": 1e-3}])
def test_a_constant_column_leaves_the_background_as_it_is(options):
    X = groups(3000, debris=0.1)[0]
    narrow, wide = X[:, :2], np.column_stack([X[:, :2], np.full(len(X), 7.5)])
    models = (with_background(shrinkage=0, **options).fit(rows) for rows in (narrow, wide))
    assert_allclose(*(model.background_weight_ for model in models), atol=1e-3)


@both
def test_components_do_not_shrink_onto_a_pile_of_zeros(make):
    (X, labels), rng = groups(4000), np.random.default_rng(1)
    X[:, 2] = np.where(rng.random(len(X)) < 0.7, 0, rng.exponential(size=len(X)))
    assert adjusted_rand_score(labels, make().fit(X).predict(X)) > 0.85


def test_spare_components_stay_out_of_the_debris():
    X, labels = groups(5000, debris=0.1)
    assert with_background(8).fit(X).background_weight_ == pytest.approx(
        (labels < 0).mean(), abs=0.003
    )


@pytest.mark.parametrize("code", ["VVV", "EEE", "VVI", "VEV"])
def test_a_default_start_reaches_mclusts_optimum(code):
    X, expected = faithful_with_debris()[0], MCLUST[code]
    density = 1 / np.ptp(X, axis=0).prod()
    model = with_background(2, covariance_type=code, background=density, shrinkage=0, tol=1e-10)
    assert model.fit(X).score(X) * len(X) == pytest.approx(expected["loglik"], abs=1e-4)
    # mclust counts the volume as a parameter even when it is given.
    assert model.bic(X) + np.log(len(X)) == pytest.approx(-expected["bic"], abs=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dof", ["auto", [2, 4, 9]])
def test_a_plain_step_from_given_parameters(dof):
    start = students(dof=[4] * 3 if dof == "auto" else dof)
    X, given = students().sample(500, 0)[0], {"weights_init": start.weights, "tol": 0}
    given |= {"means_init": start.means, "precisions_init": np.linalg.inv(start.covariances)}
    model = with_tails(3, degrees_of_freedom=dof, max_iter=1, **given).fit(X)
    counts, _, scatter, fitted = naive_step(start, X, np.ones(len(X)))
    assert_allclose(model.scales_, scatter / counts[:, None, None], atol=1e-10)
    assert_allclose(model.degrees_of_freedom_, fitted if dof == "auto" else dof)
    assert (model.aic(X) + 2 * model.score(X) * len(X)) / 2 == pytest.approx(
        29 + 3 * (dof == "auto")
    )


def test_the_optimum_is_studenttmixtures():
    peer = pytest.importorskip("studenttmixture")
    X = students(dof=(3, 5), spread=5).sample(1000, 0)[0]
    options = {"tol": 1e-10, "reg_covar": 1e-12, "max_iter": 5000}
    theirs = peer.EMStudentMixture(2, fixed_df=False, **options)
    theirs.fit(X)
    ours = with_tails(2, **options).fit(X)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-3)
    assert_allclose(np.sort(ours.degrees_of_freedom_), np.sort(theirs.df_), rtol=1e-3)


@both
def test_every_source_gives_the_same_model(make, tmp_path):
    da = pytest.importorskip("dask.array")
    X = groups(9000, 5, 0.05)[0]
    np.save(tmp_path / "X.npy", X)
    expected = make().fit(X)
    disk, frame = np.load(tmp_path / "X.npy", mmap_mode="r"), pd.DataFrame(X, columns=list("abc"))
    for rows in (np.array_split(X, 7), da.from_array(X, (2000, 3)), disk, frame):
        model = make().fit(rows)
        assert_allclose(model.means_, expected.means_, atol=1e-6)
        assert model.icl(rows) == pytest.approx(expected.icl(X))


@both
def test_weights_are_repeats(make):
    X, counts = groups(600, 5, 0.05)[0], np.random.default_rng(0).integers(0, 4, 600)
    weighted, repeated = make().fit(X, sample_weight=counts), make().fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), atol=0.02)


@both
def test_float32(make):
    X = groups(30_000, 5, 0.05)[0]
    X[0] = 1e15
    single, double = make().fit(X.astype(np.float32)), make().fit(X)
    scores = single.score_samples(X.astype(np.float32))
    assert single.means_.dtype == scores.dtype == np.float32
    assert_allclose(scores, double.score_samples(X), rtol=0.01)


@both
def test_labels_name_the_components(make):
    X, labels = groups(3000, debris=0.05)
    known = np.where(np.arange(len(X)) % 10 == 0, labels, -1)
    assert_allclose(make().fit(X, labels=known).means_, CENTRES, atol=0.4)


@both
@pytest.mark.parametrize("on_empty", ["reseed", "keep", "drop"])
def test_an_empty_component(make, on_empty):
    start = {"weights_init": [0.25] * 4 + [0], "precisions_init": [np.eye(3)] * 5}
    model = make(5, on_empty=on_empty, means_init=[*CENTRES, [1e3] * 3], **start)
    model.fit(X := groups(2000, 5, 0.05)[0])
    assert np.count_nonzero(model.weights_) == 4 + (on_empty == "reseed")
    assert len(model.weights_) == 5 - (on_empty == "drop") and np.isfinite(model.score(X))


@both
def test_saved_and_pickled_models_score_and_draw_alike(make):
    model = make().fit(X := groups(1000, 5, 0.1)[0])

    def reloaded(value):
        fastmix.save(value, file := io.BytesIO())
        return fastmix.load(io.BytesIO(file.getvalue()))

    for copy in (reloaded(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.score_samples(X), model.score_samples(X))
        assert_array_equal(copy.sample(50)[0], model.sample(50)[0])
    assert_array_equal(reloaded(model.mixture_).log_prob(X), model.score_samples(X))


@both
def test_a_warm_start_resumes(make):
    model = make(warm_start=True).fit(X := groups(2000, 5, 0.1)[0])
    score = model.score(X)
    assert model.fit(X).lower_bounds_[0] == pytest.approx(score, abs=0.01) and model.n_iter_ < 10


def test_the_background_can_be_switched_off_and_on():
    model = with_background(warm_start=True).fit(X := groups(2000, debris=0.01)[0])
    assert model.set_params(background=False).fit(X).predict_proba(X).shape == (2000, 4)
    assert not hasattr(model, "background_weight_")
    assert model.set_params(background=True).fit(X).predict_proba(X).shape == (2000, 5)


@both
def test_plots_show_the_models_own_density(make):
    plot = pytest.importorskip("fastmix.plot")
    model = make().fit(X := groups(2000, 4, 0.1)[0])
    lines = {line.get_label(): line.get_data() for line in plot.density(model, X).lines}
    grid, heights = lines.pop("mixture")
    assert_allclose(heights, sum(part for _, part in lines.values()))
    assert_allclose(np.log(heights), model.mixture_.marginal([0]).log_prob(grid[:, None]))
    (rows, labels), ax = model.sample(20_000), plot.ellipses(model, X, coverage=0.9)
    for k, ellipse in enumerate(ax.patches):
        inside = ellipse.get_path().contains_points(rows[labels == k, :2])
        assert inside.mean() == pytest.approx(0.9, abs=0.04)
    assert len(ax.patches) == 4
    plot.style.pyplot.close("all")


@both
def test_components_merge_into_clusters(make):
    X, labels = groups(5000, debris=0.1 * (make is with_background))
    merged = fastmix.MergedMixture(make(6), n_clusters=4).fit(X)
    assert adjusted_rand_score(labels, merged.labels_) > 0.9


def test_compat_draws_from_its_background():
    model = compat.GaussianMixture(4, background=True, random_state=0)
    labels = model.fit(groups(2000, debris=0.3)[0]).sample(5000)[1]
    assert (labels < 0).mean() == pytest.approx(model.background_weight_, abs=0.03)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda X: with_background(background=-1.0).fit(X), "background"),
        (lambda X: with_background(allow_missing=True).fit(X), "background.*allow_missing"),
        (lambda X: with_background().partial_fit(X), "partial_fit.*background"),
        (lambda X: with_background().fit(X).impute(X * np.nan), "background.*missing"),
        (lambda X: with_background().fit(X).to_sklearn(), "background"),
        (
            lambda X: with_background(1, frozen={"weights": True}, weights_init=[1]).fit(X),
            "background.*frozen",
        ),
        (lambda X: with_background(covariance_type="low_rank", n_factors=1).fit(X), "background"),
        (lambda X: with_tails(covariance_type="low_rank").fit(X), "low_rank"),
        (lambda X: with_background().fit(X, error_covariances=X**2), "background.*error_cov"),
        (lambda X: with_tails().fit(X).to_sklearn(), "StudentMixture"),
        (lambda X: with_tails(degrees_of_freedom=0).fit(X), "degrees_of_freedom"),
        (lambda X: with_tails(degrees_of_freedom=[3, 4]).fit(X), "degrees_of_freedom"),
    ],
)
def test_refusals_name_their_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call(groups(300)[0])


def test_the_floor_on_a_pile_stays_near_the_columns_own_variance():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [8, 0], [0, 8]])[rng.integers(3, size=6000)]
    rows = centres + rng.normal(size=(6000, 2))
    pile = (rng.random(6000) < 0.3) * rng.lognormal(size=6000)
    model = StudentMixture(3, random_state=0).fit(np.c_[rows, pile])
    assert model.converged_
    assert model.eigenvalue_floor_[2] < 3 * pile.var()
