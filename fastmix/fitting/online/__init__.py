"""Learning from rows that are seen only once. Pickles of 0.1.0 name `Stream` in this module."""

from .refitting import Refitter, stand_ins
from .sketch import Sketch
from .stream import Stream, Update, add_statistics, advance, resumed, rows_like, step

__all__ = [
    "Refitter",
    "Sketch",
    "Stream",
    "Update",
    "add_statistics",
    "advance",
    "resumed",
    "rows_like",
    "stand_ins",
    "step",
]
