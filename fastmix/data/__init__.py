"""Where rows come from, behind one small interface."""

from .opening import is_in_blocks, open_source
from .source import InMemory, Source

__all__ = ["InMemory", "Source", "is_in_blocks", "open_source"]
