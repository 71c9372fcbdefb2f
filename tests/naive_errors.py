"""A plain twin of extreme deconvolution, a row and a component at a time."""

import numpy as np
from scipy.special import logsumexp

from . import naive


def noisy(X, shape, size=1.0, seed=0):
    """The rows with noise added, and its covariances: "diagonal" (n, d) or "full" (n, d, d)."""
    rng, (n, d) = np.random.default_rng(seed), X.shape
    roots = np.eye(d) * rng.uniform(0.2, 1, (n, 1, d))
    if shape == "full":
        roots += rng.normal(size=(n, d, d)) * 0.3 / np.sqrt(d)
    errors = size**2 * roots @ roots.transpose(0, 2, 1)
    observed = X + size * (roots @ rng.normal(size=(n, d, 1)))[..., 0]
    return observed, errors if shape == "full" else errors.diagonal(0, 1, 2).copy()


def posteriors(X, errors, model):
    """Log densities (n,), responsibilities (n, K), and each true row's means and covariances."""
    (n, d), K = X.shape, len(model.weights)
    joint, means, spreads = np.empty((n, K)), np.empty((K, n, d)), np.empty((K, n, d, d))
    for i, (x, error) in enumerate(zip(X.astype(float), errors.astype(float))):
        seen, error = ~np.isnan(x), error if error.ndim == 2 else np.diag(error)
        cross = model.matrices[:, seen]
        observed = cross[:, :, seen] + error[np.ix_(seen, seen)]
        gaps, slopes = (x - model.means)[:, None, seen], np.linalg.solve(observed, cross)
        distances = (gaps @ np.linalg.solve(observed, gaps.transpose(0, 2, 1))).ravel()
        log_dets = np.linalg.slogdet(2 * np.pi * observed)[1]
        joint[i] = np.log(model.weights) - (distances + log_dets) / 2
        means[:, i] = model.means + (gaps @ slopes)[:, 0]
        spreads[:, i] = model.matrices - cross.transpose(0, 2, 1) @ slopes
    log_prob = logsumexp(joint, axis=1)
    return log_prob, np.exp(joint - log_prob[:, None]), means, spreads


def statistics(X, errors, model, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    log_prob, resp, means, spreads = posteriors(X, errors, model)
    sums = naive.moments(means, resp * weights[:, None])
    hidden = np.einsum("n,nk,knij->kij", weights, resp, spreads)
    return sums._replace(scatter=sums.scatter + hidden, log_likelihood=weights @ log_prob)
