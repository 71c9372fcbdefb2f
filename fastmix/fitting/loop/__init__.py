"""The one EM loop, with its history, momentum and stopping rules."""

from .em import Fit, run
from .learner import Expectation, Learner, MaximumLikelihood
from .stopping import LastChange, LittleLeft
from .trace import Trace

__all__ = [
    "Expectation",
    "Fit",
    "LastChange",
    "Learner",
    "LittleLeft",
    "MaximumLikelihood",
    "Trace",
    "run",
]
