"""An E-step whose cost barely grows with K: truncated EM (Forster and Lücke 2018), by groups.

Rows are grouped by their leader, the component that was likeliest for them in the last pass. Each
group is scored against a short list of components alone, by the stages of the exact pass. The
log-likelihood that results is a lower bound on the exact one.
"""

from .passes import LEAST_RESPONSIBILITY
from .state import LEAST_COMPONENTS, ShortLists

__all__ = ["LEAST_COMPONENTS", "LEAST_RESPONSIBILITY", "ShortLists"]
