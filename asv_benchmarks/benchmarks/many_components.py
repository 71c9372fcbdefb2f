"""Default fits with hundreds or thousands of components, alone and beside VAMM."""

import numpy as np

import fastmix

from .common import (
    allocated,
    by_profile,
    in_own_process,
    measured,
    per_iteration,
    require,
    timed,
    unit,
    with_new_rows,
)

# The rows, their number, K, and the covariance type.
QUICK = [("pixels", 100_000, 256, "full"), ("patches3", 100_000, 512, "diag")]
FULL = [
    ("pixels", 250_000, 256, "full"),
    ("patches4", 200_000, 100, "full"),
    ("patches4", 250_000, 1024, "diag"),
]


def _rows(name, n, covariance_type):
    """Diagonal models get principal axes, as descriptors do in practice."""
    X, new_rows = with_new_rows(name, n)
    if covariance_type != "diag":
        return X, new_rows
    axes = np.linalg.eigh(np.cov(X.T))[1]
    return X @ axes, new_rows @ axes


def _model(n_components, covariance_type="diag", **options):
    return fastmix.GaussianMixture(
        n_components, covariance_type=covariance_type, random_state=0, **options
    )


@measured
def ours(name, n, n_components, covariance_type):
    """The seconds, the negative log-likelihood of new rows, and the passes."""
    (X, new_rows), model = _rows(name, n, covariance_type), _model(n_components, covariance_type)
    timed(lambda: model.fit(X))  # compiles
    return timed(lambda: model.fit(X))[0], -model.score(new_rows), model.n_iter_


def _fit_vamm(name, n, n_components, covariance_type):
    import vamm

    X, new_rows = _rows(name, n, covariance_type)
    kind = {"diag": "diagonal", "full": "full"}[covariance_type]
    model = vamm.Gaussian(C=n_components, D=X.shape[1], covariance_type=kind)
    return timed(lambda: model.fit(X, rng=0))[0], -model.ll(new_rows) / len(new_rows)


@measured
def theirs(*case):
    return in_own_process(_fit_vamm, *case)


class _Cases:
    param_names = ["case"]
    params = [by_profile([("pixels", 1000, 8, "full")], QUICK, FULL)]
    timeout = 900


class DefaultFit(_Cases):
    @unit("seconds")
    def track_fit(self, case):
        return ours(*case)[0]

    @unit("nats lost per row")
    def track_nll(self, case):
        return ours(*case)[1]

    @unit("passes")
    def track_passes(self, case):
        return ours(*case)[2]


class BesideVamm(_Cases):
    """VAMM is on no package index, so it is skipped unless it is built and on the path."""

    def setup(self, case):
        require("vamm")

    @unit("time ratio")
    def track_time_over_vamm(self, case):
        return ours(*case)[0] / theirs(*case)[0]

    @unit("nats lost per row")
    def track_nll_less_vamm(self, case):
        return ours(*case)[1] - theirs(*case)[1]


class FourTimesTheComponents:
    """Each time is that of 4 K components over that of K, on the same rows."""

    K, timeout = by_profile(2, 128, 256), 900

    def setup(self):
        self.X = _rows(*by_profile(("pixels", 1000), ("patches3", 200_000)), "diag")[0]

    def _iteration(self, n_components):
        start = _model(n_components, max_iter=5).fit(self.X)
        given = {f"{p}_init": getattr(start, f"{p}_") for p in ("weights", "means", "precisions")}

        def fit(steps):  # after three steps, so that both fits have the first and the exact last
            options = {"tol": 1e-12, "accelerate": True, "max_iter": 3 + steps, **given}
            return _model(n_components, **options).fit(self.X)

        return per_iteration(fit, steps=by_profile(2, 20))

    @unit("time ratio")
    def track_iteration(self):
        return self._iteration(4 * self.K) / self._iteration(self.K)

    @unit("time ratio")
    def track_start_and_one_step(self):
        few, many = (_model(K, max_iter=1) for K in (self.K, 4 * self.K))
        timed(lambda: (few.fit(self.X), many.fit(self.X)))  # compiles
        return timed(lambda: many.fit(self.X))[0] / timed(lambda: few.fit(self.X))[0]


class Memory:
    """What a default diagonal fit holds beyond its rows."""

    param_names = ["rows, columns, K"]
    params = [by_profile([(1000, 3, 8)], [(200_000, 32, 2048)], [(2_000_000, 32, 16_384)])]
    timeout = 1800

    @unit("MB")
    def track_allocated(self, shape):
        (n, d, n_components), rng = shape, np.random.default_rng(0)
        X = rng.normal(size=(n_components, d))[rng.integers(n_components, size=n)]
        X += rng.normal(scale=0.5, size=X.shape)
        timed(lambda: _model(min(n_components, 256)).fit(X[:20_000]))  # compiles
        return allocated(lambda: _model(n_components).fit(X))
