"""What the benchmarks share. docs/benchmarking.md says how to write one."""

from .checked import Checked, CheckedFit
from .costs import unit
from .datasets import (
    CODES,
    FAMILIES,
    LAYOUTS,
    REAL,
    clusters,
    dataset,
    held_as,
    overlapping,
    patches,
    pixels,
    separated,
    start_for,
    with_missing,
    with_new_rows,
)
from .peers import in_own_process, onedal_iteration, sklearn_iteration, sklearn_phases
from .profiles import PROFILE, by_profile
from .skipping import needs, require
from .sources import as_source, local_cluster
from .sweeping import contest
from .timing import allocated, best_of, measured, per_iteration, plain_em, run_python, timed

__all__ = [
    "CODES",
    "Checked",
    "CheckedFit",
    "FAMILIES",
    "LAYOUTS",
    "PROFILE",
    "REAL",
    "allocated",
    "as_source",
    "best_of",
    "by_profile",
    "clusters",
    "contest",
    "dataset",
    "held_as",
    "in_own_process",
    "local_cluster",
    "measured",
    "needs",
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
    "with_missing",
    "with_new_rows",
]
