"""The default start: a search for a good optimum, on few rows."""

from .plan import search

__all__ = ["search"]
