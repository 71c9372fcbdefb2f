"""Checks of whole passes against their twins. As a script, it runs named sets of them."""

import sys

import numpy as np

from fastmix import Mixture
from fastmix.kernels import Engine, Rows, goals
from fastmix.kernels.jit import target
from fastmix.model.expectation import batch_statistics

from . import naive

TOLERANCE = {"float64": 1e-10, "float32": 3e-5}


class _InPrecision(Engine):
    """One thread, and the given precision however small the job."""

    def __new__(cls, precision):
        return super().__new__(cls, 1, "always" if precision == "float32" else "never")

    def _precision(self, rows, density):
        return "float32" if self.float32 == "always" else "float64"


def _case(n, d, K, form, gap, missing):
    X, model, labels = naive.problem(n, d, K, form, gap, seed=n + d)
    X = naive.with_missing(X, missing)
    mixture = Mixture(model.weights, model.means, model.covariances(form), form)
    return X, model, labels, mixture.density


def check_moments(n, d, K, form, gap=2.0, precision="float64", missing=0.0, labelled=False):
    X, model, labels, gaussians = _case(n, d, K, form, gap, missing)
    X, rng = X.astype(precision), np.random.default_rng(n)
    weights = rng.uniform(0.1, 5, n) * (np.arange(n) % 7 != 6) if n % 2 else None
    labels = np.where(rng.random(n) < 0.3, rng.permutation(labels), -1) if labelled else None
    wanted = naive.statistics(X.astype(float), model, weights, labels)
    rows = Rows(X, weights, labels, allow_missing=missing > 0)
    for _ in range(2):  # the second pass reuses the memory of the first
        found = batch_statistics(_InPrecision(precision), gaussians, goals.SumMoments(), rows)
        assert found.precision == precision
        naive.assert_close(found.counts, wanted.counts, TOLERANCE[precision])
        naive.assert_close(found.means, wanted.means, TOLERANCE[precision])
        if n > 1:
            naive.assert_close(found.scatter, wanted.scatter_for(form), TOLERANCE[precision])
        naive.assert_close(found.log_likelihood, wanted.log_likelihood, TOLERANCE[precision])


def check_scores(n, d, K, form, gap=2.0, precision="float64", missing=0.0):
    X, model, _, gaussians = _case(n, d, K, form, gap, missing)
    X, tolerance = X.astype(precision), TOLERANCE[precision]
    log_prob, resp = naive.e_step(X.astype(float), model)

    def output(goal):
        return _InPrecision(precision).run(Rows(X, allow_missing=missing > 0), gaussians, goal)

    naive.assert_close(output(goals.LogProb()), log_prob, tolerance)
    naive.assert_close(output(goals.Responsibilities()), resp, tolerance)
    naive.assert_close(resp[np.arange(n), output(goals.Labels())], resp.max(axis=1), tolerance)
    if missing:
        naive.assert_close(output(goals.Imputed()), naive.impute(X, model), tolerance)


def few_variants():
    """The blocked, pruned, sparse and wide paths, on widths that share their machine code."""
    for n, d, K, gap in [(131, 13, 3, 2), (700, 17, 9, 30), (257, 65, 2, 2)]:
        check_moments(n, d, K, "full", gap)


def every_stage():
    few_variants()
    for n, K in [(1, 1), (33, 2), (128, 9), (1031, 17)]:
        for gap in (2, 30):
            for form in naive.FORMS:
                for d in (1, 13, 21):
                    check_moments(n, d, K, form, gap)
                    check_scores(n, d, K, form, gap)
            for form in ("full", "diag"):
                check_moments(n, 13, K, form, gap, "float32")
    for precision in TOLERANCE:  # wide tiles, with dense and sparse components side by side
        check_moments(389, 101, 6, "diag", 0.3, precision)
    check_scores(389, 101, 6, "diag", 0.3)
    check_moments(131, 45, 2, "full", 0.3)
    check_moments(300, 129, 2, "full", precision="float32")
    check_moments(301, 13, 9, "full", missing=0.3, labelled=True)
    check_scores(301, 13, 9, "full", missing=0.3)


def overrun_is_caught():
    """The range checks are on: a pass that is short of one factor must fail."""
    X, _, _, gaussians = _case(100, 1, 2, "full", 2.0, 0.0)
    short = gaussians.replace(factors=gaussians.factors[:1])
    np.testing.assert_raises_regex(
        IndexError, "vector access", Engine(1).run, Rows(X), short, goals.SumMoments()
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    print(target.GEOMETRY)
