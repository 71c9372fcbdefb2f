"""Conditional EM (CEM), which maximises the likelihood of y given x.

After Jebara and Pentland, "Maximum Conditional Likelihood via Bound Maximization and the CEM
Algorithm" (NIPS 1998). docs/conditional.md gives the notation. Inside this package every model
and statistic is in standard units; `passes.Passes` translates at the rows.
"""

from .fit import Settings, fit_conditional, fit_joint
from .pairs import Pairs

__all__ = ["Pairs", "Settings", "fit_conditional", "fit_joint"]
