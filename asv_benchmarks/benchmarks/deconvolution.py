"""An error covariance for each row, beside astroML and pygmmis."""

import numpy as np

import fastmix

from .common import (
    CheckedFit,
    allocated,
    best_of,
    by_profile,
    needs,
    overlapping,
    per_iteration,
    require,
    start_for,
    unit,
)

K = 16


def _noisy(X, low=0.2, high=1.0):
    """The rows with noise whose standard deviations lie in this range, and its variances."""
    needs("GaussianMixture.fit.error_covariances")
    rng = np.random.default_rng(1)
    widths = rng.uniform(low, high, X.shape)
    return X + widths * rng.standard_normal(X.shape), widths**2


def _plain_em(X, errors, start):
    def fit(steps):
        model = fastmix.GaussianMixture(K, tol=0, max_iter=steps, **start)
        return model.fit(X, error_covariances=errors)

    return fit


def _astroml_step(X, errors, start):
    from astroML.density_estimation import XDGMM

    model = XDGMM(K)
    model.alpha, model.mu = start["weights_init"].copy(), start["means_init"].copy()
    model.V = np.linalg.inv(start["precisions_init"])
    return best_of(lambda: model._EMstep(X, errors), repeats=1, warm=False)


def _pygmmis_step(X, errors, start):
    import pygmmis

    def fit(steps):
        model = pygmmis.GMM(K, X.shape[1])
        model.amp[:], model.mean[:] = start["weights_init"], start["means_init"]
        model.covar[:] = np.linalg.inv(start["precisions_init"])
        pygmmis.fit(model, X, covar=errors, init_method="none", miniter=steps, maxiter=steps, tol=0)

    return per_iteration(fit, steps=2, repeats=1, warm=False)


class Deconvolved(CheckedFit):
    def estimator(self):
        needs("GaussianMixture.fit.error_covariances")
        return fastmix.GaussianMixture(self.K, random_state=0)

    def fit(self):
        if not hasattr(self, "noisy"):
            self.noisy = _noisy(self.X)
        self.model.fit(self.noisy[0], error_covariances=self.noisy[1])


class BesidePeers:
    """One iteration with full errors, for each row. The peers get fewer rows."""

    params, param_names = [by_profile([3], [2, 5, 10])], ["d"]

    def setup(self, d):
        require("astroML", "pygmmis")
        self.X, variances = _noisy(overlapping(by_profile(300, 65_536), d, K))
        self.errors, self.start = variances[:, :, None] * np.eye(d), start_for(self.X, K)

    def _per_row(self, step, n):
        return step(self.X[:n], self.errors[:n], self.start) / len(self.X[:n])

    @unit("time ratio")
    def track_iteration_over_the_faster_peer(self, d):
        ours = per_iteration(_plain_em(self.X, self.errors, self.start)) / len(self.X)
        return ours / min(self._per_row(_astroml_step, 4096), self._per_row(_pygmmis_step, 16_384))


class Memory:
    params, param_names = [by_profile([500], [100_000, 1_000_000])], ["n"]

    @unit("MB")
    def track_fit_beyond_the_data(self, n):
        X, variances = _noisy(overlapping(n, 3, K))
        fit = _plain_em(X, variances[:, :, None] * np.eye(3), start_for(X, K))
        fit(1)  # compiles
        return allocated(lambda: fit(2))


class Recovery:
    """Three clusters of variance 0.1, under errors about this many times as wide."""

    params, param_names = [by_profile([1], [1, 2, 4])], ["error_width"]

    @unit("error")
    def track_worst_relative_error_of_a_variance(self, width):
        rng, n, sd = np.random.default_rng(0), by_profile(500, 1_000_000), 0.1**0.5
        centres = 5 * width * sd * np.eye(3)[rng.integers(3, size=n)]
        X, errors = _noisy(rng.normal(centres, sd), 0.7 * width * sd, 1.3 * width * sd)
        model = fastmix.GaussianMixture(3, random_state=0).fit(X, error_covariances=errors)
        return np.abs(model.covariances_.diagonal(0, 1, 2) / sd**2 - 1).max()
