"""The register of calls that ``sweep.py`` times beside scikit-learn."""

from collections.abc import Callable
from typing import NamedTuple


class Contest(NamedTuple):
    #: From a ``contests.Problem`` to two calls without arguments: ours, and scikit-learn's.
    calls: Callable
    #: Roughly scikit-learn's passes over the rows. More than 1 marks a fit, which needs 4 K rows.
    passes: int = 1
    #: How many times faster it should be at a ``contests.Point``.
    goal: Callable = lambda point: 1
    #: scikit-learn lacks the call, so the nearest that it has is timed, and no goal binds.
    has_stand_in: bool = False
    reads_rows: bool = True
    min_width: int = 1


CONTESTS = {}


def contest(**options):
    """Add a function to the sweep, under its name. The options are the fields of `Contest`."""

    def register(calls):
        CONTESTS[calls.__name__] = Contest(calls, **options)
        return calls

    return register
