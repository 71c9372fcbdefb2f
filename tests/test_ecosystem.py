"""The estimators inside code that was written for scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn
import sklearn.mixture
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import compat, patch_sklearn

from . import naive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CLASSES = [
    fastmix.GaussianMixture,
    fastmix.BayesianGaussianMixture,
    compat.GaussianMixture,
    compat.BayesianGaussianMixture,
]
every_class = pytest.mark.parametrize("estimator", CLASSES, ids=lambda cls: cls.__module__)


@parametrize_with_checks([cls() for cls in CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


@every_class
def test_clone_and_pickle(estimator, iris):
    model = estimator(3, covariance_type="diag", random_state=0, n_jobs=1).fit(iris)
    for twin in clone(model).fit(iris), pickle.loads(pickle.dumps(model)):
        assert type(twin) is estimator and twin.get_params() == model.get_params()
        assert np.array_equal(twin.predict_proba(iris), model.predict_proba(iris))


@every_class
def test_parameters_are_validated(estimator, iris):
    for name in "n_components", "tol", "reg_covar", "n_jobs", "covariance_type":
        with pytest.raises(ValueError, match=f"The '{name}' parameter"):
            estimator(**{name: "wrong"}).fit(iris)


def test_grid_search_over_a_pipeline_in_two_workers(iris):
    def scores(mixture, n_jobs):
        pipeline = make_pipeline(StandardScaler(), mixture(random_state=0))
        grid, folds = {"gaussianmixture__n_components": np.arange(1, 4)}, KFold(3)
        search = GridSearchCV(pipeline, grid, cv=folds, n_jobs=n_jobs, error_score="raise")
        return search.fit(np.random.default_rng(0).permutation(iris)).cv_results_["mean_test_score"]

    naive.assert_close(
        scores(compat.GaussianMixture, 2), scores(sklearn.mixture.GaussianMixture, 1)
    )


def test_metadata_routing():
    X, labels = load_iris(return_X_y=True)
    given = {"sample_weight": np.linspace(0.1, 2, 150), "labels": labels}
    direct = fastmix.GaussianMixture(3).fit(X, **given)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fastmix.GaussianMixture(3).set_fit_request(sample_weight=True, labels=True)
        pipeline = make_pipeline(model.set_score_request(sample_weight=True)).fit(X, **given)
        routed = pipeline.score(X, sample_weight=given["sample_weight"])
    assert routed == direct.score(X, sample_weight=given["sample_weight"])


@every_class
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(estimator, library, iris):
    X, frame_of = (iris * 10).round(), pytest.importorskip(library).DataFrame
    columns = {"a": X[:, 0].astype(int), "b": X[:, 1], "c": X[:, 2], "d": X[:, 3]}
    frame = frame_of(columns)
    model, plain = (estimator(2, random_state=0).fit(rows) for rows in (frame, X))
    naive.assert_close(model.score_samples(frame), plain.score_samples(X))
    if not hasattr(StandardScaler().fit(frame), "feature_names_in_"):
        pytest.skip(f"this scikit-learn cannot read column names from this {library}")
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_pyod(iris, fits):
    GMM = pytest.importorskip("pyod.models.gmm").GMM
    stock = GMM(n_components=3, random_state=0).fit(iris)
    with patch_sklearn():
        patched = GMM(n_components=3, random_state=0).fit(iris)
    assert fits() == ["kernels"]
    naive.assert_close(patched.decision_scores_, stock.decision_scores_, 1e-8)
    assert np.array_equal(patched.predict(iris), stock.predict(iris))


@pytest.mark.parametrize("name", ["GMMClassifier", "BayesianGMMClassifier"])
def test_scikit_lego(name, fits):
    classifier = getattr(pytest.importorskip("sklego.mixture"), name)
    X, y = load_iris(return_X_y=True)
    stock = classifier(n_components=2, random_state=0).fit(X, y)
    with patch_sklearn():
        patched = classifier(n_components=2, random_state=0).fit(X, y)
    assert fits() == ["kernels"] * 3
    naive.assert_close(patched.predict_proba(X), stock.predict_proba(X), 1e-8)


def test_scikit_images_fisher_vectors(fits):
    feature = pytest.importorskip("skimage.feature")
    X = naive.problem(300, 3, 3, gap=5)[0]
    options = {"n_modes": 3, "gm_args": {"covariance_type": "diag", "random_state": 0}}
    stock = feature.fisher_vector(X[:40], feature.learn_gmm(X, **options))
    with patch_sklearn():
        patched = feature.fisher_vector(X[:40], feature.learn_gmm(X, **options))
        repeats = np.repeat(X[:2], 20, axis=0)  # which leave a component empty
        assert np.isfinite(
            feature.fisher_vector(repeats, feature.learn_gmm(repeats, **options))
        ).all()
    assert fits() == ["kernels"] * 2
    naive.assert_close(patched, stock, 1e-8)


def through_onnx(model, X, mixture):
    """The labels, probabilities and scores that ONNX Runtime gives."""
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    graph = to_onnx(model, X[:1], options={id(mixture): {"score_samples": True}})
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    return session.run(["label", "probabilities", "score_samples"], {"X": X})


@every_class
@pytest.mark.parametrize("family", naive.FORMS)
def test_a_pipeline_converts_to_onnx_and_agrees_far_from_zero(estimator, family):
    X = (naive.problem(300, 3, 3, gap=5)[0] + 1000).astype(np.float32)
    mixture = estimator(3, covariance_type=family, random_state=0)
    pipeline = make_pipeline(StandardScaler(with_mean=False), mixture).fit(X.astype(float))
    labels, probabilities, scores = through_onnx(pipeline, X, mixture)
    assert scores.dtype == np.float32 and (labels[:, 0] == pipeline.predict(X)).mean() > 0.99
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(X), atol=5e-3)
    np.testing.assert_allclose(scores[:, 0], pipeline.score_samples(X), atol=5e-3)


def test_a_model_fitted_under_the_patch_converts_to_onnx(iris):
    X = iris.astype(np.float32)
    with patch_sklearn():
        model = sklearn.mixture.GaussianMixture(2, random_state=0).fit(iris)
        under = through_onnx(model, X, model)[2]
    assert np.array_equal(under, through_onnx(model, X, model)[2])
    np.testing.assert_allclose(under[:, 0], model.score_samples(X), atol=1e-3)


def test_a_search_converts_to_onnx(iris):
    search = fastmix.MixtureSearch([2], ["VEV"], random_state=0).fit(iris)
    scores = through_onnx(search, iris.astype(np.float32), search)[2]
    np.testing.assert_allclose(scores[:, 0], search.score_samples(iris), atol=1e-3)


@pytest.mark.parametrize(("family", "kind"), [("diag", "diagonal"), ("full", "full")])
def test_hmmlearn_on_fastmixs_pieces_learns_the_same_model(family, kind):
    hmm = pytest.importorskip("hmmlearn.hmm")

    class OnPieces(hmm.GaussianHMM):
        def _compute_log_likelihood(self, X):
            weights = np.full(self.n_components, 1 / self.n_components)
            return fastmix.Mixture(weights, self.means_, self._covars_, family).component_log_prob(
                X
            )

        def _initialize_sufficient_statistics(self):
            return super()._initialize_sufficient_statistics() | {"parts": []}

        def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
            stats["parts"].append(
                fastmix.Statistics.from_responsibilities(X, posteriors, kind=kind)
            )

        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            mixture = fastmix.maximize(sum(stats["parts"]), family)
            self.means_, self.covars_ = mixture.means, mixture.covariances

    X, options = (
        naive.problem(400, 3, 3, gap=4)[0],
        {"n_iter": 5, "tol": -np.inf, "random_state": 0},
    )
    stock = hmm.GaussianHMM(3, family, covars_prior=0, **options).fit(X, [50] * 8)
    ours = OnPieces(3, family, params="st", **options).fit(X, [50] * 8)
    for name in "means_", "covars_", "transmat_":
        naive.assert_close(getattr(ours, name), getattr(stock, name), 1e-8)
