"""Pictures of fitted mixtures. They need matplotlib, which the extra ``plot`` installs."""

from .components import density, ellipses, pairs
from .fits import convergence, criterion, entropy

__all__ = ["convergence", "criterion", "density", "ellipses", "entropy", "pairs"]
