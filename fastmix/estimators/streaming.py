"""`partial_fit`, for the maximum-likelihood estimator."""

import functools
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data import Source
from ..data.batches import is_empty
from ..fitting import online
from ..kernels import Array, quiet_blas
from .attributes import checksum, read_mixture
from .base import FastMixture
from .fallback import reason_to_fall_back, refusal
from .options import ColumnMeasures
from .validation import Data, all_or_nothing, validating


class Streaming(FastMixture):
    """Learning from one batch at a time."""

    #: The stream, and the checksum of the attributes that its statistics gave.
    _memory: tuple[online.Stream, int | None] = online.Stream(), None

    @property
    def _stream(self) -> online.Stream:
        """Its statistics are forgotten once an attribute is changed, which they would undo."""
        stream, written = self._memory
        is_current = written is None or written == checksum(self)
        return stream if is_current else stream._replace(statistics=None)

    @_stream.setter
    def _stream(self, stream: online.Stream) -> None:
        self._memory = stream, None if stream.statistics is None else checksum(self)

    def __getstate__(self) -> dict[str, object]:
        """The stream goes under its key in the saved format."""
        state = super().__getstate__()
        return state | {"stream": self._stream} if state.pop("_memory", None) else state

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if "stream" in state:
            self._stream = self.__dict__.pop("stream")

    @validating
    def partial_fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Update the mixture with one batch of a stream, by stepwise online EM.

        The first batch gives the start and the default floor, so it should be a fair sample. Later
        ones may have any size. A fitted model goes on from where it is, and `fit` begins anew.
        If the update fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
        labels : array-like of shape (n,), optional
            The component of each row, or -1 where it is unknown.

        Returns
        -------
        self
        """
        if reason := reason_to_fall_back(self, X):
            raise refusal("partial_fit", reason)
        is_first = not hasattr(self, "means_")
        if is_first or not is_empty(X):
            with all_or_nothing(self):
                source = self._open(X, is_first, sample_weight=sample_weight, labels=labels)
                self._update(source, is_first)
        return self

    def _stream_floor(self, columns: ColumnMeasures) -> Array:
        """The floor that the model has had so far, since one batch may be a single row."""
        floor = getattr(self, "eigenvalue_floor_", None)
        return floor if floor is not None and floor.all() else columns.default_floor()

    def _update(self, source: Source, is_first: bool) -> None:
        if is_first and self.n_init > 1:
            raise ValueError(
                "partial_fit follows one start, so it cannot begin with n_init > 1. Give the first "
                "batch to fit, and the others to partial_fit."
            )
        if is_first:
            self._check(source)
        columns = ColumnMeasures(self, source)
        floor = functools.partial(self._stream_floor, columns)
        n_components = int(self.n_components) if is_first else len(self.weights_)
        maximizer = self._maximizer(floor, n_components, source.n_features)
        if is_first:
            starter = self._starter(
                source, maximizer, columns, check_random_state(self.random_state)
            )
            mixture = self._start(starter, maximizer)
        else:
            mixture = read_mixture(self, need_covariances=True)
        with quiet_blas(source.n_features):
            fit, stream = online.update(
                maximizer, source, mixture, self._stream, self.forgetting or 0.0
            )
        is_float32 = source.is_float32 if is_first else self._dtype is np.float32
        self._write(fit.model, maximizer, is_float32)
        self._record(fit)
        self._stream = stream
