"""The pictures, checked through the geometry of what they draw."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2, norm
from sklearn.exceptions import NotFittedError

from fastmix import BayesianGaussianMixture, GaussianMixture, Mixture, MixtureSearch, plot

from .mclust import DATA, VALUES

X = DATA["iris"]
NAMES = ["cost $ in $", r"$\oops{$", "a_b", "d"]
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(autouse=True)
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def fitted(rows=X, family="full"):
    labels = VALUES["iris"]["labels"]
    return GaussianMixture(3, covariance_type=family, init_params=labels).fit(rows)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "VEV"])
def test_ellipses_are_the_contours_that_hold_the_coverage(family):
    rows = X * ([1e-4, 1, 1e4, 1] if family in ("full", "diag") else 1)
    model, ax = fitted(rows, family), pyplot.subplots()[1]
    assert plot.ellipses(model, rows, (2, 0), coverage=0.8, ax=ax) is ax
    assert len(ax.patches) == 3
    for patch, mean, matrix in zip(ax.patches, model.means_, model.mixture_.covariance_matrices):
        offsets = patch.get_xy() - mean[[2, 0]]
        precision = np.linalg.inv(matrix[np.ix_([2, 0], [2, 0])])
        assert_allclose(((offsets @ precision) * offsets).sum(axis=1), chi2(2).ppf(0.8))


def test_rows_have_the_colour_of_their_component():
    model = fitted()
    (dots,) = plot.ellipses(model, X).collections
    assert sorted(map(tuple, dots.get_offsets().tolist())) == sorted(map(tuple, X[:, :2]))
    counts = np.unique(dots.get_facecolors(), axis=0, return_counts=True)[1]
    assert sorted(counts) == sorted(np.bincount(model.predict(X)))


def test_density_is_the_marginal_over_a_histogram_of_area_one():
    model = fitted()
    ax = plot.density(model, X, 2, sample_weight=np.where(X[:, 2] < 2.5, 4.0, 1.0))
    grid, total = ax.lines[0].get_data()
    deviations = np.sqrt(model.covariances_[:, 2, 2])
    assert_allclose(total, norm(model.means_[:, 2], deviations).pdf(grid[:, None]) @ model.weights_)
    assert_allclose(total, sum(line.get_ydata() for line in ax.lines[1:]))
    heights, edges, _ = ax.patches[0].get_data()
    areas = heights * np.diff(edges)
    assert areas.sum() == pytest.approx(1)
    assert areas[edges[:-1] < 2.5].sum() == pytest.approx(2 / 3)


def test_rounded_values_give_an_even_histogram():
    rows = np.tile(np.arange(130.0), 20)[:, None]
    heights = plot.density(Mixture([1], [[60]], [[[900]]]), rows).patches[0].get_data().values
    assert_allclose(heights[:-1], 1 / 130)


def test_a_narrow_component_is_drawn_to_its_peak():
    ax = plot.density(Mixture([0.5, 0.5], [[0.123], [0]], [1e-12, 1], "spherical"))
    assert ax.lines[1].get_ydata().max() == pytest.approx(0.5 * norm(0, 1e-6).pdf(0))


def test_names_are_plain_text():
    model = fitted(FRAME)
    axes = plot.pairs(model, FRAME)
    assert [ax.get_xlabel() for ax in axes[-1]] == NAMES == [ax.get_ylabel() for ax in axes[:, 0]]
    assert_array_equal(np.sort(axes[3, 1].collections[0].get_offsets(), 0), np.sort(X[:, 1::2], 0))
    axes[0, 0].figure.canvas.draw()  # which would fail on a name read as mathematics
    assert plot.density(model, feature="a_b").get_xlabel() == "a_b"
    assert plot.ellipses(model.mixture_, FRAME, ["d", 0]).get_xlabel() == "d"


def test_pairs_takes_axes():
    given = pyplot.subplots(2, 2)[1]
    assert_array_equal(plot.pairs(fitted(), X, [0, 3], axes=given), given)
    assert plot.pairs(fitted(), X, [1]).shape == (1, 1)


@pytest.mark.parametrize("hold", [lambda rows: rows, lambda rows: np.array_split(rows, 3)])
def test_many_rows_are_sampled_and_wild_ones_left_out(hold):
    model = fitted()
    rows = model.mixture_.sample(100_000, 0)[0]  # in order of component
    rows[::1000, 0], rows[1::10, 1] = 1e6, np.nan
    ax = plot.ellipses(model, hold(rows), max_rows=3000)
    points = ax.collections[0].get_offsets()
    assert 2600 < len(points) < 2800 and ax.get_xlim()[1] < 12
    assert points[:, 0].mean() == pytest.approx(X[:, 0].mean(), abs=0.1)


def test_criterion_has_a_line_for_each_family():
    search = MixtureSearch((1, 2, 3, 200), ["EII", "VVV"], "icl", random_state=0).fit(X)
    ax = plot.criterion(search)
    lines, names = ax.get_legend_handles_labels()
    assert names == ["EII", "VVV"] and ax.get_ylabel().startswith("ICL")
    assert_array_equal(lines[1].get_ydata(), search.results_["criterion"][1::2])
    (ring,) = ax.collections[0].get_offsets()
    assert_allclose(ring, [2, search.best_estimator_.icl(X)])
    assert len(plot.ellipses(search, X).patches) == 2
    assert len(plot.convergence(search).lines[0].get_ydata()) == search.n_iter_


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_convergence_shows_the_lower_bounds(estimator):
    model = estimator(n_components=2, random_state=0).fit(X)
    steps, bounds = plot.convergence(model).lines[0].get_data()
    assert_array_equal(bounds, model.lower_bounds_)
    assert steps[0] == 1 and steps[-1] == model.n_iter_


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m: plot.ellipses(m, X[:, :2]), "2 features"),
        (lambda m: plot.ellipses(m, FRAME.iloc[:, ::-1]), "in that order"),
        (lambda m: plot.ellipses(m, X, (0, 4)), "no feature 4"),
        (lambda m: plot.ellipses(m, X, (1, 1)), "different"),
        (lambda m: plot.ellipses(m, X, (0, 1, 2)), "two features"),
        (lambda m: plot.ellipses(m, coverage=95), "coverage"),
        (lambda m: plot.density(m, X, "e"), "no feature 'e'"),
        (lambda m: plot.density(m, X, max_rows=0), "max_rows"),
        (lambda m: plot.pairs(m, sample_weight=X[:, 0]), "needs X"),
        (lambda m: plot.pairs(m, axes=[None]), "shape"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(fitted(FRAME))
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("draw", [plot.ellipses, plot.criterion, plot.convergence])
def test_an_unfitted_model_is_refused(draw):
    with pytest.raises(NotFittedError):
        draw(MixtureSearch())


def test_a_model_without_a_mixture_is_refused():
    with pytest.raises(TypeError, match="must be a Mixture.*sklearn"):
        plot.ellipses(fitted().to_sklearn(), X)
