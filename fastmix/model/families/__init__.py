"""One class for each family of covariances, behind a registry of their names."""

from .base import Family, Update, check_definite
from .basic import UNCONSTRAINED
from .codes import CODES
from .fixed_shape import FixedShape
from .low_rank import LowRank

FAMILIES: dict[str, Family] = {
    family.name: family for family in (*UNCONSTRAINED.values(), FixedShape(), LowRank(), *CODES)
}


def family_named(name: str) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"covariance_type must be one of {list(FAMILIES)}, got {name!r}.")
    return FAMILIES[name]


__all__ = [
    "CODES",
    "FAMILIES",
    "UNCONSTRAINED",
    "Family",
    "LowRank",
    "Update",
    "check_definite",
    "family_named",
]
