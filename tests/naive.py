"""Plain NumPy twins of the kernels, and small problems on which to compare them.

The twins share no code with the library. They take whole (K, d, d) matrices, and NaN as missing.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, xlogy

FORMS = ["full", "tied", "diag", "spherical"]


class Model(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    matrices: np.ndarray

    def covariances(self, form):
        return compact(self.matrices, form)

    def as_start(self, form):
        """Arguments that make either library start from this model."""
        return {
            "n_components": len(self.weights),
            "covariance_type": form,
            "weights_init": self.weights,
            "means_init": self.means,
            "precisions_init": compact(np.linalg.inv(self.matrices), form),
        }


class Sums(NamedTuple):
    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray
    log_likelihood: float = 0.0
    r_log_r: float = 0.0

    def scatter_for(self, form):
        if form == "tied":
            return self.scatter.sum(axis=0)
        return self.scatter if form == "full" else self.scatter.diagonal(0, 1, 2)


def compact(matrices, form):
    """Whole matrices in the shape of ``covariances_``."""
    shaped = matrices, matrices[0], matrices.diagonal(0, 1, 2), matrices[:, 0, 0]
    return shaped[FORMS.index(form)].copy()


def problem(n, d, n_components, form="full", gap=2.0, seed=0):
    """Rows from a random model, whose means are about ``gap`` standard deviations apart."""
    rng = np.random.default_rng(seed)
    roots = np.eye(d) * rng.uniform(0.7, 1.3, (n_components, 1, 1 if form == "spherical" else d))
    if form in ("full", "tied"):
        roots += rng.normal(size=roots.shape) * 0.2 / np.sqrt(d)
    if form == "tied":
        roots[:] = roots[0]
    means = 3 + rng.normal(size=(n_components, d)) * gap / np.sqrt(2 * d)
    weights = rng.dirichlet(np.full(n_components, 10.0))
    labels = rng.permutation(np.arange(n) % n_components)
    X = rng.normal(size=(n, d))
    for k in range(n_components):
        X[labels == k] = means[k] + X[labels == k] @ roots[k].T
    return X, Model(weights, means, roots @ roots.transpose(0, 2, 1)), labels


def with_missing(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def _patterns(X):
    is_seen = ~np.isnan(X)
    for seen in np.unique(is_seen, axis=0):
        yield np.flatnonzero((is_seen == seen).all(axis=1)), seen


def component_log_prob(X, model):
    result = np.zeros((len(X), len(model.means)))
    for rows, seen in _patterns(X):
        matrices = model.matrices[:, seen][:, :, seen]
        gaps = (X[rows][:, seen] - model.means[:, None, seen]).transpose(0, 2, 1)
        distances = (gaps * np.linalg.solve(matrices, gaps)).sum(axis=1)
        result[rows] = -(distances.T + np.linalg.slogdet(2 * np.pi * matrices)[1]) / 2
    return result


def e_step(X, model, labels=None):
    """The log density (n,) and the responsibilities (n, K)."""
    with np.errstate(divide="ignore"):
        joint = component_log_prob(X, model) + np.log(model.weights)
    if labels is not None:
        joint[(labels[:, None] >= 0) & (labels[:, None] != np.arange(joint.shape[1]))] = -np.inf
    log_prob = logsumexp(joint, axis=1)
    return log_prob, np.exp(joint - log_prob[:, None])


def _completed(X, model, resp):
    """The rows as each component fills them in, (K, n, d), and the covariance that this hides."""
    filled = np.repeat(X[None].astype(float), len(model.means), axis=0)
    hidden = np.zeros_like(model.matrices)
    for rows, seen in _patterns(X):
        if seen.all():
            continue
        for k, (mean, matrix) in enumerate(zip(model.means, model.matrices)):
            cross = matrix[np.ix_(seen, ~seen)]
            slope = np.linalg.solve(matrix[np.ix_(seen, seen)], cross)
            filled[k][np.ix_(rows, ~seen)] = mean[~seen] + (X[rows][:, seen] - mean[seen]) @ slope
            left = matrix[np.ix_(~seen, ~seen)] - cross.T @ slope
            hidden[k][np.ix_(~seen, ~seen)] += resp[rows, k].sum() * left
    return filled, hidden


def moments(X, resp):
    """Sums for given responsibilities. ``X`` is (n, d), or (K, n, d) with rows per component."""
    counts = resp.sum(axis=0)
    means = (resp.T[:, :, None] * X).sum(axis=1) / counts[:, None]
    gaps = X - means[:, None]
    return Sums(counts, means, (resp.T[:, :, None] * gaps).transpose(0, 2, 1) @ gaps)


def statistics(X, model, weights=None, labels=None):
    weights = np.ones(len(X)) if weights is None else weights
    log_prob, resp = e_step(X, model, labels)
    filled, hidden = _completed(X, model, resp * weights[:, None])
    counts, means, scatter, *_ = moments(filled, resp * weights[:, None])
    r_log_r = weights @ xlogy(resp, resp).sum(axis=1)
    return Sums(counts, means, scatter + hidden, weights @ log_prob, r_log_r)


def impute(X, model):
    _, resp = e_step(X, model)
    return np.einsum("nk,knd->nd", resp, _completed(X, model, resp)[0])


def m_step(sums, form):
    counts, means, scatter, *_ = sums
    matrices, d = scatter / counts[:, None, None], means.shape[1]
    if form == "tied":
        matrices[:] = scatter.sum(axis=0) / counts.sum()
    elif form == "diag":
        matrices *= np.eye(d)
    elif form == "spherical":
        matrices = np.eye(d) * np.trace(matrices, axis1=1, axis2=2)[:, None, None] / d
    return Model(counts / counts.sum(), means, matrices)


def em(X, model, form, n_steps, weights=None, labels=None):
    for _ in range(n_steps):
        model = m_step(statistics(X, model, weights, labels), form)
    return model


def assert_close(found, wanted, tolerance=1e-10):
    """Equal to within ``tolerance`` of the largest value wanted, and of the same shape."""
    assert np.shape(found) == np.shape(wanted)
    bound = tolerance * np.abs(wanted).max()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=bound, equal_nan=False)


def assert_fitted(estimator, model, tolerance=1e-10):
    assert_close(estimator.weights_, model.weights, tolerance)
    assert_close(estimator.means_, model.means, tolerance)
    assert_close(estimator.covariances_, model.covariances(estimator.covariance_type), tolerance)
