"""Exact EM with a tenth of the values missing."""

import fastmix

from .common import (
    allocated,
    by_profile,
    needs,
    overlapping,
    per_iteration,
    plain_em,
    start_for,
    unit,
    with_missing,
)


def _fit(n, d, family="full", missing=True):
    needs("GaussianMixture.allow_missing")
    X = overlapping(n, d, 8)
    options = {"covariance_type": family, "allow_missing": missing}
    rows = with_missing(X) if missing else X
    return plain_em(fastmix.GaussianMixture, rows, start_for(X, 8, family), **options)


class FewPatterns:
    params, param_names = [by_profile(["full"], ["full", "tied", "diag"])], ["covariance_type"]

    @unit("time ratio")
    def track_time_over_complete(self, family):
        n = by_profile(500, 200_000)
        return per_iteration(_fit(n, 8, family)) / per_iteration(_fit(n, 8, family, missing=False))


class ManyPatterns:
    """At d = 30, most rows have a pattern of their own."""

    n = by_profile(300, 20_000)

    @unit("time ratio")
    def track_time_for_ten_times_the_rows(self):
        few, many = (per_iteration(_fit(n, 30), steps=2) for n in (self.n, 10 * self.n))
        return many / few


class ManyPatternsMemory:
    params, param_names = [by_profile([300], [50_000, 500_000])], ["n"]

    @unit("MB")
    def track_fit_beyond_the_data(self, n):
        fit = _fit(n, 30)
        fit(1)  # compiles
        return allocated(lambda: fit(1))
