"""Variational Bayes for mixtures (Bishop 2006, section 10.2; Blei and Jordan 2006).

The E-step is the Gaussian one with a constant added to each component, and the update reads the
same statistics, so it runs in the same pass and the same loop as maximum likelihood.
"""

from .learner import Variational
from .posterior import ConjugatePrior, Posterior, heaviest_first

__all__ = ["ConjugatePrior", "Posterior", "Variational", "heaviest_first"]
