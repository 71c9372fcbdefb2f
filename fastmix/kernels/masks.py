"""Tests of small boolean arrays, at a fraction of the fixed cost of ``any`` and ``all``."""

import numpy as np

from .layouts import Array


def any_set(mask: Array | np.bool_) -> bool:
    return 1 in mask.tobytes()


def all_set(mask: Array | np.bool_) -> bool:
    return 0 not in mask.tobytes()
