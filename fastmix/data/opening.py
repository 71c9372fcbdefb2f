"""Choosing the source for what a user passed."""

from typing import Any

from ..model.validation import as_rows
from .source import InMemory, Source


def open_source(
    X: Any,
    sample_weight: Any = None,
    labels: Any = None,
    allow_missing: bool = False,
    n_jobs: int | None = None,
) -> Source:
    """Wrap ``X`` without reading more of it than is needed to learn its width."""
    return InMemory(as_rows(X, sample_weight, labels, allow_missing), X, n_jobs)
