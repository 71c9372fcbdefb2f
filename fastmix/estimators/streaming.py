"""`partial_fit`, for the maximum-likelihood estimator."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data import Source
from ..data.batches import is_empty
from ..fitting import online
from ..fitting.loop import Fit
from ..fitting.starts import Starter, first_mixture
from ..kernels import Array, quiet_blas
from ..model import Mixture
from ..model.families import family_named
from ..model.maximization import Maximizer
from .attributes import checksum, read_mixture
from .base import FastMixture
from .fallback import reason_to_fall_back, refusal
from .options import ColumnMeasures, shrinkage_strength
from .validation import Data, all_or_nothing, check_size, validating


class Streaming(FastMixture):
    """Learning from one batch at a time."""

    #: The stream, and the checksum of the attributes that its statistics gave.
    _memory: tuple[online.Stream, int | None] = online.Stream(), None

    @property
    def _stream(self) -> online.Stream:
        """Its sums are forgotten once an attribute is changed, which they would undo."""
        stream, written = self._memory
        is_current = written is None or written == checksum(self)
        return stream if is_current else stream._replace(statistics=None, sketch=None)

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
        """Update the mixture with one batch of a stream.

        Batches may have any size and come in any order. Unless ``forgetting`` is set, every row so
        far counts alike, those of an earlier `fit` included. `fit` itself begins anew.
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
                with quiet_blas(source.n_features):
                    self._update(source, is_first)
        return self

    def _update(self, source: Source, is_first: bool) -> None:
        kept, mixture, objective = 1 - (self.forgetting or 0.0), None, None
        if is_first:
            stream = self._new_stream(source)
        else:
            mixture = read_mixture(self, need_covariances=True)
            maximizer = self._last_maximizer(source, len(mixture.weights))
            stream = online.resumed(self._stream, source, mixture, maximizer.safeguards.ridge)
            stream, objective = online.add_statistics(stream, source, mixture, kept)
        n_components = int(self.n_components) if mixture is None else len(mixture.weights)
        layout = family_named(self.covariance_type).layout
        stream = online.advance(stream, source, layout, n_components, kept)
        if mixture is None or stream.needs_refit:
            update = self._refit(stream, source, mixture, n_components)
        else:
            update = online.step(stream, maximizer, mixture, shrinkage_strength(self))
        is_float32 = source.is_float32 if is_first else self._dtype is np.float32
        self._write(update.mixture, update.maximizer, is_float32)
        self._stream, self.shrinkage_ = update.stream, update.shrinkage
        no, last = (
            np.array(False),
            np.array([update.stream.baseline if objective is None else objective]),
        )
        self._record(Fit(update.mixture, last[0], no, no, update.mixture.empty, None, last))

    def _new_stream(self, source: Source) -> online.Stream:
        check_size(source, int(self.n_components), self.covariance_type, expects_more_rows=True)
        return online.Stream(seed=int(check_random_state(self.random_state).randint(2**31 - 1)))

    def _last_maximizer(self, source: Source, n_components: int) -> Maximizer:
        """With the floor that the model has had so far, since a batch may be a single row."""

        def default_floor() -> Array:
            floor = getattr(self, "eigenvalue_floor_", None)
            if floor is not None and floor.all():
                return floor
            return ColumnMeasures(self, online.rows_like(self.mixture_, source)).default_floor()

        return self._maximizer(default_floor, n_components, source.n_features)

    def _refit(
        self, stream: online.Stream, batch: Source, previous: Mixture | None, n_components: int
    ) -> online.Update:
        source = online.stand_ins(stream, batch, n_components)
        source.is_float32 = batch.is_float32 if previous is None else self._dtype is np.float32
        columns, d = ColumnMeasures(self, source, stream.steps), source.n_features
        maximizer = self._maximizer(columns.default_floor, n_components, d)
        if stream.is_too_short(stream.n_rows, n_components) and self.on_empty != "keep":
            maximizer = dataclasses.replace(maximizer, on_empty="reseed")
        # An array of labels starts the first batch alone, and no start undoes a drop.
        is_named, starts = isinstance(self.init_params, str), []
        if previous is None or (is_named and n_components == self.n_components):
            starts = self._starts(source if is_named else batch, maximizer, columns, stream)
        has_free_order = not (self._numbers_components or source.is_labelled)
        refitter = online.Refitter(source, columns.for_search, has_free_order)
        return refitter.refit(stream, maximizer, previous, starts, shrinkage_strength(self))

    def _starts(
        self, source: Source, maximizer: Maximizer, columns: ColumnMeasures, stream: online.Stream
    ) -> list[Mixture]:
        given = self._given(maximizer, source.n_features)
        if all(part is not None for part in given):
            return [first_mixture(None, given, maximizer)]
        problem, rng = (source, maximizer.family, int(self.n_components)), stream.random_state()
        # scikit-learn's starts cannot place more components than there are rows.
        method = self.init_params if stream.n_rows >= self.n_components else "auto"
        starter = Starter(*problem, method, columns.for_search, rng, given.means)
        return [first_mixture(starter.statistics(), given, maximizer) for _ in range(self.n_init)]
