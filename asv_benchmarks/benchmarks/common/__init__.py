"""What the benchmarks share: profiles, seeded data, timing and peers.

A benchmark that compares with a peer looks like this::

    @measured
    def compare(d):
        X = overlapping(by_profile(tiny=500, quick=100_000, full=1_000_000), d, 8)
        start = start_for(X, 8)
        ours = per_iteration(plain_em(fastmix.GaussianMixture, X, start))
        return {"ours": ours, "theirs": sklearn_iteration(X, start)}

    class Example:
        params, param_names = [by_profile(tiny=[2], quick=[2, 16])], ["d"]

        @unit("times faster")
        def track_speedup(self, d):
            return compare(d)["theirs"] / compare(d)["ours"]
"""

from .datasets import (
    FAMILIES,
    LAYOUTS,
    REAL,
    dataset,
    held_as,
    overlapping,
    patches,
    pixels,
    separated,
    start_for,
    with_holes,
)
from .peers import in_own_process, onedal_iteration, require, sklearn_iteration, sklearn_phases
from .profiles import PROFILE, by_profile
from .timing import allocated, best_of, measured, per_iteration, plain_em, run_python, timed, unit

__all__ = [
    "FAMILIES",
    "LAYOUTS",
    "PROFILE",
    "REAL",
    "allocated",
    "best_of",
    "by_profile",
    "dataset",
    "held_as",
    "in_own_process",
    "measured",
    "onedal_iteration",
    "overlapping",
    "patches",
    "per_iteration",
    "pixels",
    "plain_em",
    "require",
    "run_python",
    "separated",
    "sklearn_iteration",
    "sklearn_phases",
    "start_for",
    "timed",
    "unit",
    "with_holes",
]
