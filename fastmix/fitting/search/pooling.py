"""Whether a sample is large enough to give each component a covariance of its own.

Where it is not, a search among full covariances picks the components that best fit its noise, and
they starve on more rows. A tied covariance then finds the places, and at less cost.
"""

from ...data import InMemory
from ...kernels import POOLED, Array
from ...model import Statistics
from ...model.expectation import expect
from ...model.families import family_named
from .explorer import cautious
from .pruning import log_dets

#: Bounds on `contrast`: for a k-means partition, whose cuts add some, and for a tied fit.
CUT_CONTRAST, SOFT_CONTRAST = 5.0, 1.5


def contrast(sample: InMemory, statistics: Statistics, typical: Array, floor: Array) -> float:
    """Box's M per degree of freedom: about 1 if the covariances differ only by chance."""
    (n_components, d), counts = statistics.means.shape, statistics.counts
    full, tied = (cautious(family_named(name), sample, typical, floor) for name in ("full", "tied"))
    gains = log_dets(statistics, full) - log_dets(statistics.in_layout(POOLED), tied)
    n_parameters = (n_components - 1) * d * (d + 1) / 2
    return float(2 * len(sample.rows.X) * (counts @ gains) / counts.sum() / n_parameters)


def unpooled(sample: InMemory, statistics: Statistics, typical: Array, floor: Array) -> Statistics:
    """Full statistics, from one pass with the tied model that pooled ones give."""
    model = cautious(family_named("tied"), sample, typical, floor)(statistics)
    return expect(sample, model.density.as_full(), floor=floor)
