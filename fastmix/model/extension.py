"""The base of mixtures that add parameters of their own to those of Gaussians."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from ..kernels import Array
from .mixture import Mixture
from .names import choose_columns
from .statistics import Statistics
from .univariate import Univariate

_GAUSSIAN_FIELDS = *Mixture._per_problem, *Mixture._shared, "names"


class Extension(Mixture, abc.ABC):
    """A subclass gives its `density`, and the M-step of its own parameters in `updated`."""

    #: Its own fields, which are also their keys in the saved format.
    _own: ClassVar[tuple[str, ...]]
    #: What it has that plain Gaussians lack, for messages.
    extension: ClassVar[str]
    #: The name of a positive tally that determines its own parameters. Momentum extrapolates it.
    pushed_tally: ClassVar[str]

    @classmethod
    def around(cls, gaussians: Mixture, **own: object) -> Self:
        """Add trusted values to the weights, means and covariances of a mixture."""
        fields = {name: getattr(gaussians, name) for name in _GAUSSIAN_FIELDS}
        return cls._from_fields(**fields, **own)

    @classmethod
    @abc.abstractmethod
    def checked(cls, gaussians: Mixture, *own: Any) -> Self:
        """Like `around`, for values from a user or a file, in the order of `_own`."""

    @abc.abstractmethod
    def updated(self, gaussians: Mixture, statistics: Statistics | None = None) -> Self:
        """These Gaussians, with own parameters from the tallies if there are any, or else kept."""

    def preconditioned(
        self, statistics: Statistics, maximize: Callable[[Statistics, Mixture], Mixture]
    ) -> Statistics:
        """Statistics for a longer step than EM's, with the `pushed_tally`."""
        return statistics

    def _like(self, gaussians: Mixture, **changes: object) -> Self:
        return self.around(gaussians, **{name: getattr(self, name) for name in self._own} | changes)

    @property
    def gaussians(self) -> Mixture:
        """The plain mixture with the same weights, means and matrices."""
        return Mixture._from_fields(**{name: getattr(self, name) for name in _GAUSSIAN_FIELDS})

    def _columns(self) -> list[Univariate]:
        raise ValueError(f"cdf and quantile do not combine with {self.extension}.")

    def _numbers(self, columns: ArrayLike) -> Array:
        return choose_columns(columns, self.means.shape[1], self.names)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in self._own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).update(vars(self.checked(self, *(state[name] for name in self._own))))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, with {self.extension}>"


def extended_like(previous: Mixture | None, gaussians: Mixture, statistics: Statistics) -> Mixture:
    """The result of an M-step, from its weights, means and covariances."""
    return previous.updated(gaussians, statistics) if isinstance(previous, Extension) else gaussians
