"""Saving and loading models as ``.npz`` files that hold only numbers and text."""

import os
from typing import Any

from .archive import read_archive, write_archive
from .encoding import Decoder, Encoder
from .kinds import kind_of

__all__ = ["load", "save"]

# What a value of the wrong type or shape raises, wherever in a file it is.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to one file. A file that is there already is replaced whole or not at all.

    Parameters
    ----------
    model : Mixture, or any fitted estimator of fastmix
    path : str or path-like
        Used as it is. By convention it ends in ".npz".

    Raises
    ------
    TypeError
        If the model is of another class, or holds something that only pickle could store.
    ValueError
        If the model is not fitted, or its attributes contradict each other.
    """
    kind_of(model)
    encoder = Encoder()
    description = encoder.encode(model, "")
    Decoder(encoder.arrays).decode(description)  # so that no file is written that would not load
    write_archive(path, description, encoder.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing in the file is executed or imported.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Mixture or estimator
        It predicts the same bits as the original, and resumes a fit as the original would.

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, or of a newer format. It says which.
    """
    description, arrays = read_archive(path)
    try:
        model = Decoder(arrays).decode(description)
        kind_of(model)
    except _MALFORMED as error:
        cause = f"{error} is missing or unknown." if isinstance(error, KeyError) else error
        raise ValueError(f"{os.fspath(path)} is inconsistent: {cause}") from error
    return model
