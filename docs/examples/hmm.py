"""Baum-Welch for a hidden Markov model, with fastmix as its emission step."""

import numpy as np

from fastmix import GaussianMixture, Statistics, maximize


def forward_backward(log_emissions, transitions):
    """State posteriors (n, K), expected transitions (K, K) and the log-likelihood."""
    peaks = log_emissions.max(axis=1, keepdims=True)
    emissions, (n, n_states) = np.exp(log_emissions - peaks), log_emissions.shape
    forward, backward, norms = np.empty((n, n_states)), np.ones((n, n_states)), np.empty(n)
    belief = np.full(n_states, 1 / n_states)
    for t in range(n):
        norms[t] = belief @ emissions[t]
        forward[t] = belief * emissions[t] / norms[t]
        belief = forward[t] @ transitions
    emissions /= norms[:, None]
    for t in reversed(range(n - 1)):
        backward[t] = transitions @ (emissions[t + 1] * backward[t + 1])
    moves = transitions * (forward[:-1].T @ (emissions * backward)[1:])
    return forward * backward, moves, np.log(norms).sum() + peaks.sum()


def baum_welch(X, n_states, n_steps=10):
    gaussians = GaussianMixture(n_states, random_state=0).fit(X).mixture_
    transitions, history = np.full((n_states, n_states), 1 / n_states), []
    for _ in range(n_steps):
        log_emissions = gaussians.component_log_prob(X)
        posteriors, moves, log_likelihood = forward_backward(log_emissions, transitions)
        statistics = Statistics.from_responsibilities(X, posteriors)
        gaussians = maximize(statistics, eigenvalue_floor=1e-6)
        transitions = moves / moves.sum(axis=1, keepdims=True)
        history.append(log_likelihood)
    return gaussians, transitions, history


# Two overlapping states, each of which lasts another step with probability 0.95.
rng = np.random.default_rng(0)
states = np.cumsum(rng.random(2000) < 0.05) % 2
X = rng.normal(size=(2000, 2)) + 2 * states[:, None]

gaussians, transitions, history = baum_welch(X, 2)
print(transitions.round(2))
assert np.diff(history).min() > -1e-8
assert np.allclose(transitions.diagonal(), 0.95, atol=0.02)
assert np.allclose(np.sort(gaussians.means, axis=0), [[0, 0], [2, 2]], atol=0.15)
