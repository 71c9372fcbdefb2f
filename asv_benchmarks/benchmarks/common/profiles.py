"""Sizes: "tiny" shows that a benchmark runs, "quick" takes minutes, "full" has every case."""

import os

PROFILE = os.environ.get("FASTMIX_PROFILE", "quick")
if PROFILE not in ("tiny", "quick", "full"):
    raise ValueError(f"FASTMIX_PROFILE must be tiny, quick or full, not {PROFILE!r}.")


def by_profile(tiny, quick, full=None):
    """The value for the current profile. ``full`` is ``quick`` unless it is given."""
    return {"tiny": tiny, "quick": quick, "full": quick if full is None else full}[PROFILE]
