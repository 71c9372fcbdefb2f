"""Where rows come from, behind one small interface."""

from .opening import open_source
from .source import InMemory, Source

__all__ = ["InMemory", "Source", "open_source"]
