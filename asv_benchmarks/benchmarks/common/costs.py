"""The units of ``track_`` benchmarks. Each is a cost, since asv reads a rise as a regression."""

from typing import NamedTuple


class Allowance(NamedTuple):
    """How far a cost may rise from one version to the next."""

    relative: float
    absolute: float

    def is_exceeded(self, before, after):
        return not after <= before + self.relative * abs(before) + self.absolute  # NaN exceeds


#: Each unit, with its allowance in the regression check. One reading of a clock has none.
UNITS = {
    "seconds": None,
    "time ratio": None,  # ours over the peer's, or the dearer way's over the plain one's
    "serial share": None,
    "MB": Allowance(0.25, 1),
    "bytes": Allowance(0.25, 0),
    "passes": Allowance(0.25, 1),
    "nats lost per row": Allowance(0, 0.01),  # a negative log-likelihood, or ours less the peer's
    "1 - ARI": Allowance(0, 0.02),
    "error": Allowance(0.1, 1e-6),  # a distance from the truth, or a rate of mistakes
}


def unit(name):
    """Give a ``track_`` benchmark one of `UNITS`."""
    if name not in UNITS:
        raise ValueError(f"Track a cost, in one of {list(UNITS)}, not in {name!r}.")

    def decorate(method):
        method.unit = name
        return method

    return decorate
