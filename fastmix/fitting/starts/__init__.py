"""Where EM starts: the default search, scikit-learn's starts, labels and given parameters."""

from .classic import CLASSIC_STARTS
from .deconvolved import DeconvolvingStarter
from .factors import FactorStarter
from .initial import Given, Starter, first_mixture, in_stable_order
from .robust import Extend, RobustStarter
from .search import search

__all__ = [
    "CLASSIC_STARTS",
    "DeconvolvingStarter",
    "Extend",
    "FactorStarter",
    "Given",
    "RobustStarter",
    "Starter",
    "first_mixture",
    "in_stable_order",
    "search",
]
