"""Where rows come from, behind one small interface."""

from .groups import Groups
from .opening import is_in_batches, open_source
from .source import InMemory, Source

__all__ = ["Groups", "InMemory", "Source", "is_in_batches", "open_source"]
