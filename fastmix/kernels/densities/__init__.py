"""One class for each kind of component. It holds the parameters and chooses its own stages."""

from .base import Density
from .gaussian import Gaussians

__all__ = ["Density", "Gaussians"]
