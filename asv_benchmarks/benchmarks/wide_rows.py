"""Low-rank covariances on wide rows, beside diagonal and full ones and beside VAMM."""

import fastmix

from .common import (
    CheckedFit,
    allocated,
    by_profile,
    in_own_process,
    measured,
    needs,
    require,
    timed,
    unit,
    with_new_rows,
)

# The rows, their number, K and the factors.
NAME, N_ROWS, K, N_FACTORS = by_profile(
    ("patches2", 1000, 3, 2), ("patches6", 10_000, 16, 8), ("patches9", 40_000, 64, 8)
)


def _model(covariance_type="low_rank", n_components=K, n_factors=N_FACTORS):
    needs("GaussianMixture.n_factors")
    options = {"n_factors": n_factors} if covariance_type == "low_rank" else {}
    return fastmix.GaussianMixture(
        n_components, covariance_type=covariance_type, random_state=0, **options
    )


@measured
def ours(covariance_type):
    """The seconds, the negative log-likelihood of new rows, and the passes."""
    (X, new_rows), model = with_new_rows(NAME, N_ROWS), _model(covariance_type)
    timed(lambda: model.fit(X))  # compiles
    return timed(lambda: model.fit(X))[0], -model.score(new_rows), model.n_iter_


def _fit_vamm():
    import vamm

    X, new_rows = with_new_rows(NAME, N_ROWS)
    model = vamm.Gaussian(C=K, D=X.shape[1], covariance_type="mfa", H=N_FACTORS)
    return timed(lambda: model.fit(X, rng=0))[0], -model.ll(new_rows) / len(new_rows)


@measured
def theirs():
    return in_own_process(_fit_vamm)


class LowRank(CheckedFit):
    def estimator(self):
        return _model(n_components=self.K, n_factors=2)


class DefaultFit:
    timeout = 900

    def setup(self):
        needs("GaussianMixture.n_factors")

    @unit("seconds")
    def track_fit(self):
        return ours("low_rank")[0]

    @unit("nats lost per row")
    def track_nll(self):
        return ours("low_rank")[1]

    @unit("passes")
    def track_passes(self):
        return ours("low_rank")[2]

    @unit("MB")
    def track_allocated(self):
        X, model = with_new_rows(NAME, N_ROWS)[0], _model()
        timed(lambda: model.fit(X))  # compiles
        return allocated(lambda: model.fit(X))

    @unit("time ratio")
    def track_time_over_full(self):
        return ours("low_rank")[0] / ours("full")[0]

    @unit("nats lost per row")
    def track_nll_less_diag(self):
        return ours("low_rank")[1] - ours("diag")[1]


class BesideVamm:
    """VAMM is on no package index, so it is skipped unless it is built and on the path."""

    timeout = 900

    def setup(self):
        needs("GaussianMixture.n_factors")
        require("vamm")

    @unit("time ratio")
    def track_time_over_vamm(self):
        return ours("low_rank")[0] / theirs()[0]

    @unit("nats lost per row")
    def track_nll_less_vamm(self):
        return ours("low_rank")[1] - theirs()[1]
