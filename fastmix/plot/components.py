"""Components over the data."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ..estimators.validation import Data
from ..kernels import Array
from ..model import Mixture
from ..model.background import WithBackground
from ..model.student import StudentComponents
from .scene import Scene, stage
from .style import Axes, axes_or_new, colours, label, pyplot

_TURN = np.linspace(0, 2 * math.pi, 129)
_DEFAULT_PAIRS = 6
_GREY = 0.6, 0.6, 0.6, 1.0


def _palette(scene: Scene) -> Array:
    """A colour for each component, and last a grey for the label -1."""
    return np.vstack([colours(scene.clusters.max() + 1)[scene.clusters], _GREY])


def _radii(mixture: Mixture, coverage: float) -> Array:
    """The Mahalanobis distance that holds this share of each component's mass in a plane."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, got {coverage!r}.")
    squares = np.full(len(mixture.weights), -2 * math.log1p(-coverage))
    if isinstance(mixture, StudentComponents):
        squares = mixture.degrees_of_freedom * np.expm1(squares / mixture.degrees_of_freedom)
    return np.sqrt(squares)


def _outline(mean: Array, covariance: Array, radius: float) -> Array:
    """Points (m, 2) on an ellipse. Two waves out of phase serve for features in any units."""
    deviations = np.sqrt(covariance.diagonal())
    phase = math.acos(np.clip(covariance[0, 1] / deviations.prod(), -1, 1))
    return mean + radius * deviations * np.cos(_TURN[:, None] + [0, phase])


def _draw_plane(ax: Axes, scene: Scene, columns: list[int], radii: Array) -> None:
    mixture, is_shown = scene.mixture.marginal(columns), scene.in_view(columns)
    palette, points = _palette(scene), scene.X[is_shown][:, columns]
    if len(points):
        size = float(np.clip(3000 / len(points), 2, 18))
        fills = palette[scene.labels[is_shown]]
        ax.scatter(
            points[:, 0], points[:, 1], s=size, c=fills, alpha=0.55, linewidths=0, rasterized=True
        )
    low, high = np.transpose([scene.window(column) for column in columns])
    for k in np.flatnonzero(mixture.weights > 0):
        outline = _outline(mixture.means[k], mixture.covariance_matrices[k], radii[k])
        edge, name = palette[k, :3] * 0.7, f"component {k}"
        ax.add_artist(
            pyplot.Polygon(outline, fill=False, label=name, edgecolor=edge, linewidth=1.5, zorder=3)
        )
        ax.update_datalim(outline.clip(low, high))
        if (low <= mixture.means[k]).all() and (mixture.means[k] <= high).all():
            ax.plot(*mixture.means[k], "+", color=edge)  # shows a tiny ellipse too
    ax.autoscale_view()
    label(ax, *(scene.names[column] for column in columns))


def _draw_histogram(
    ax: Axes, scene: Scene, column: int, bins: ArrayLike | None
) -> tuple[Array, Array]:
    """Returns heights and edges. Areas are shares of all observed values, in view or not."""
    is_shown = scene.in_view([column])
    values = scene.X[is_shown, column]
    if bins is None:
        bins, levels = int(np.clip(4 * len(values) ** (1 / 3), 10, 100)), np.unique(values)
        step = np.diff(levels).min(initial=math.inf)
        if 1 < len(levels) < len(values) / 2 and np.ptp(levels) < 20 * bins * step:
            # Rounded values would beat against any bins that hold unequal numbers of steps.
            width = step * math.ceil(np.ptp(levels) / bins / step)
            bins = np.arange(levels[0] - step / 2, levels[-1] + width, width)
    mass, edges = np.histogram(values, bins, weights=scene.weights[is_shown])
    total = scene.weights[~np.isnan(scene.X[:, column])].sum()
    heights = mass / total / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color="0.85", label="rows")
    return heights, edges


def _draw_density(ax: Axes, scene: Scene, column: int, bins: ArrayLike | None = None) -> None:
    mixture, (low, high) = scene.mixture.marginal([column]), scene.window(column)
    ceiling = math.inf
    if scene.in_view([column]).any():
        heights, edges = _draw_histogram(ax, scene, column, bins)
        low, high = edges[0] - np.ptp(edges) / 20, edges[-1] + np.ptp(edges) / 20
        ceiling = 3 * heights.max() or ceiling  # or one spike would flatten all the rest
    # Each component brings its own points, so that none is too narrow to be drawn.
    own = mixture.means + np.sqrt(mixture.covariance_matrices[:, 0]) * np.linspace(-4, 4, 41)
    grid = np.union1d(np.linspace(low, high, 400), own[(own > low) & (own < high)])
    parts = mixture.weights * np.exp(mixture.component_log_prob(grid[:, None]))
    whole = np.exp(mixture.log_prob(grid[:, None]))
    ax.plot(grid, whole, color="black", linewidth=2, label="mixture")
    palette = _palette(scene)
    for k in np.flatnonzero(mixture.weights > 0):
        ax.plot(grid, parts[:, k], color=palette[k], linewidth=1.2, label=f"component {k}")
    if isinstance(mixture, WithBackground):
        ax.plot(grid, whole - parts.sum(axis=1), color=_GREY, linewidth=1.2, label="background")
    ax.set_ylim(bottom=0, auto=None)
    if ax.get_ylim()[1] > ceiling:
        ax.set_ylim(top=ceiling)
    label(ax, scene.names[column], "density")


def ellipses(
    model: BaseEstimator | Mixture,
    X: Data = None,
    features: Sequence[int | str] = (0, 1),
    *,
    coverage: float = 0.95,
    sample_weight: ArrayLike | None = None,
    max_rows: int = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Each component as an ellipse, over the rows coloured by their likeliest component.

    Parameters
    ----------
    model : fitted estimator or Mixture
    X : array-like of shape (n, d), optional
        Anything that ``fit`` takes, with all of the model's features.
    features : pair of int or str, default=(0, 1)
    coverage : float, default=0.95
        The share of a component's mass, in this plane, that its ellipse holds.
    sample_weight : array-like of shape (n,), optional
        Heavier rows are likelier to be in the sample.
    max_rows : int, default=10000
        The size of the random sample that is drawn.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scene = stage(model, X, sample_weight, max_rows)
    radii = _radii(scene.mixture, coverage)
    if len(scene.names) < 2 or len(columns := scene.columns(features)) != 2:
        raise ValueError("ellipses needs two features. Use density for one, and pairs for more.")
    ax = axes_or_new(ax)
    _draw_plane(ax, scene, columns, radii)
    return ax


def density(
    model: BaseEstimator | Mixture,
    X: Data = None,
    feature: int | str = 0,
    *,
    bins: int | ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    max_rows: int = 200_000,
    ax: Axes | None = None,
) -> Axes:
    """The density of one feature, and each component's part of it, over a histogram.

    Parameters
    ----------
    model, X, sample_weight, max_rows, ax
        As in `ellipses`.
    feature : int or str, default=0
    bins : int or array-like of shape (n_bins + 1,), optional
        The number of bins, or their edges.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scene = stage(model, X, sample_weight, max_rows)
    (column,) = scene.columns([feature])
    ax = axes_or_new(ax)
    _draw_density(ax, scene, column, bins)
    return ax


def pairs(
    model: BaseEstimator | Mixture,
    X: Data = None,
    features: Sequence[int | str] | None = None,
    *,
    coverage: float = 0.95,
    sample_weight: ArrayLike | None = None,
    max_rows: int = 3_000,
    axes: ArrayLike | None = None,
) -> Array:
    """A grid of `ellipses` for every pair of features, with each `density` on the diagonal.

    Parameters
    ----------
    model, X, coverage, sample_weight, max_rows
        As in `ellipses`.
    features : sequence of m int or str, optional
        By default the first six.
    axes : array-like of matplotlib.axes.Axes of shape (m, m), optional
        By default those of a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (m, m)
    """
    scene = stage(model, X, sample_weight, max_rows)
    radii = _radii(scene.mixture, coverage)
    first = range(len(scene.names))[:_DEFAULT_PAIRS]
    columns = scene.columns(first if features is None else features)
    m = len(columns)
    if axes is None:
        size = (1 + 1.6 * m,) * 2
        axes = pyplot.figure(figsize=size, layout="constrained").subplots(m, m, sharex="col")
    grid = np.atleast_2d(axes)
    if grid.shape != (m, m):
        raise ValueError(f"axes must have the shape {(m, m)} for {m} features, got {grid.shape}.")
    for i, j in itertools.product(range(m), repeat=2):
        ax = grid[i, j]
        if i == j:
            _draw_density(ax, scene, columns[i])
            ax.set_yticks([])
        else:
            _draw_plane(ax, scene, [columns[j], columns[i]], radii)
        x, y = scene.names[columns[j]], scene.names[columns[i]]
        label(ax, x if i == m - 1 else "", y if j == 0 else "")
        ax.tick_params(labelbottom=i == m - 1, labelleft=j == 0 or (i, j) == (0, 1))
    return grid
