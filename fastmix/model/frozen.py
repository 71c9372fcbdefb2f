"""Which parameters the M-step must leave alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import Array
from .families import Family

#: All components or none, or some by number or by mask.
Choice = bool | ArrayLike


class Frozen(NamedTuple):
    """A mask of shape (K,) for each parameter."""

    weights: Array
    means: Array
    covariances: Array

    @property
    def anywhere(self) -> Array:
        return self.weights | self.means | self.covariances


def _mask(name: str, choice: Choice, n_components: int) -> Array:
    if isinstance(choice, bool | np.bool_):
        return np.full(n_components, bool(choice))
    chosen = np.asarray(choice)
    if chosen.dtype == bool and chosen.shape == (n_components,):
        return chosen
    is_list = chosen.ndim == 1 and (chosen.dtype.kind in "iu" or not len(chosen))
    if not is_list or not np.isin(chosen, np.arange(n_components)).all():
        raise ValueError(
            f"frozen[{name!r}] must be True, False or a list of component numbers below "
            f"{n_components}, got {choice!r}."
        )
    return np.isin(np.arange(n_components), chosen)


def as_frozen(
    frozen: Mapping[str, Choice] | None, family: Family, n_components: int
) -> Frozen | None:
    """Parse the ``frozen`` option. None means that nothing is frozen."""
    if frozen is None:
        return None
    if not isinstance(frozen, Mapping) or not set(frozen) <= set(Frozen._fields):
        raise ValueError(f"frozen must be a dict with keys among {Frozen._fields}, got {frozen!r}.")
    masks = Frozen._make(_mask(key, frozen.get(key, False), n_components) for key in Frozen._fields)
    if masks.covariances.any() and not masks.covariances.all() and not family.is_separable:
        raise ValueError(
            f"With covariance_type={family.name!r} the components share parameters, so frozen "
            "must hold all of the covariances or none."
        )
    return masks if masks.anywhere.any() else None


def count_free_parameters(family: Family, n_components: int, d: int, frozen: Frozen | None) -> int:
    weights, means, covariances = (
        [n_components] * 3 if frozen is None else [int((~mask).sum()) for mask in frozen]
    )
    return max(weights - 1, 0) + means * d + (covariances and family.n_parameters(covariances, d))
