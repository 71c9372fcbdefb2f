"""How a search or a fit went."""

import itertools

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .style import Axes, axes_or_new, colours, label

_NAMES = {"bic": "BIC", "aic": "AIC", "icl": "ICL", "heldout": "held-out deviance"}


def _ring(ax: Axes, x: float, y: float) -> None:
    ax.scatter(x, y, s=160, facecolors="none", edgecolors="black", zorder=3)


def criterion(search: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The criterion against the number of components, with a line for each family.

    The winner is ringed. A collapsed candidate is hollow, at the value by which it was ranked,
    and one that failed leaves a gap.

    Parameters
    ----------
    search : fitted MixtureSearch
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(search, "criterion"):
        raise TypeError(f"criterion draws a MixtureSearch, not a {type(search).__name__}.")
    check_is_fitted(search)
    families, counts, values, is_collapsed = (
        np.asarray(search.results_[name])
        for name in ("covariance_type", "n_components", "criterion", "collapsed")
    )
    if "n_factors" in search.results_:
        ranks = zip(families, search.results_["n_factors"])
        families = np.array([f"{name}, {q}" if q else name for name, q in ranks])
    ax, names = axes_or_new(ax), list(dict.fromkeys(families))
    for name, colour, marker in zip(names, colours(len(names)), itertools.cycle("osD^v<>")):
        mine, style = families == name, {"color": colour, "marker": marker, "markersize": 4}
        ax.plot(counts[mine], values[mine], linewidth=1, label=name, **style)
        if (hollow := mine & is_collapsed).any():
            ax.plot(counts[hollow], values[hollow], linestyle="", markerfacecolor="white", **style)
    _ring(ax, counts[search.best_index_], values[search.best_index_])
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", frameon=False)
    label(ax, "components", f"{_NAMES[search.criterion]} (lower is better)")
    return ax


def entropy(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The entropy of the responsibilities against the number of clusters. The choice is ringed.

    Parameters
    ----------
    model : fitted MergedMixture
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(model, "n_clusters"):
        raise TypeError(f"entropy draws a MergedMixture, not a {type(model).__name__}.")
    check_is_fitted(model)
    ax, values = axes_or_new(ax), model.entropies_
    ax.plot(np.arange(len(values)) + 1, values, marker=".")
    _ring(ax, model.n_clusters_, values[model.n_clusters_ - 1])
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    label(ax, "clusters", "entropy")
    return ax


def convergence(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The objective at each iteration over all the rows.

    Parameters
    ----------
    model : fitted estimator with ``lower_bounds_``
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    model = getattr(model, "estimator_", model)
    bounds = getattr(model, "best_estimator_", model).lower_bounds_
    ax = axes_or_new(ax)
    ax.plot(np.arange(len(bounds)) + 1, bounds, marker="." if len(bounds) <= 100 else "")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    label(ax, "iteration", "lower bound")
    return ax
