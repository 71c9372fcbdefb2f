"""Saving and loading models as ``.npz`` files that hold only numbers and text."""

import copyreg
from collections.abc import Callable
from typing import Any

from ..fitting.online import Stream
from ..kernels import Array
from .archive import PathOrFile, Unreadable, open_archive, write_archive
from .encoding import Decoder, Encoder
from .kinds import kind_of

__all__ = ["load", "save"]

# What a value of the wrong type or shape raises, wherever in a file it is.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: object, path: PathOrFile) -> None:
    """Write a model to one file. A file that is there already is replaced whole or not at all.

    Parameters
    ----------
    model : Mixture, or any fitted estimator of fastmix
    path : str, path-like or binary file object
        A path is used as it is, and by convention ends in ".npz". A file object is left open.

    Raises
    ------
    TypeError
        If the model is of another class, or holds something that only pickle could store.
    ValueError
        If the model is not fitted, or its attributes contradict each other.
    OSError
        If the path names a read-only file, or something other than a regular file.
    """
    kind_of(model)
    encoder = Encoder()
    description = encoder.encode(model, "")
    Decoder(encoder).decode(description)  # so that no file is written that would not load
    write_archive(path, description, encoder.arrays)


def load(path: PathOrFile) -> Any:
    """Read a model that `save` wrote. Nothing in the file is executed or imported.

    Parameters
    ----------
    path : str, path-like or binary file object
        A file object is read from its position to its end.

    Returns
    -------
    Mixture or estimator
        It predicts the same bits as the original, and resumes a fit as the original would.

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, or of a newer format. It says which.
    """
    with open_archive(path) as archive:
        try:
            model = Decoder(archive).decode(archive.description())
            kind_of(model)
        except Unreadable:
            raise
        except _MALFORMED as error:
            cause = f"{error} is missing or unknown." if isinstance(error, KeyError) else error
            raise ValueError(f"{archive.name} is inconsistent: {cause}") from error
    return model


def unpickle(description: object, arrays: dict[str, Array]) -> object:
    """Pickles name this function, so it keeps its name and its place."""
    entries = Encoder()
    entries.arrays = arrays
    return Decoder(entries).decode(description)


def _reduce(part: object) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Pickle a part of an estimator in the saved format, so that none of its names is frozen."""
    encoder = Encoder()
    return unpickle, (encoder.encode(part, ""), encoder.arrays)


copyreg.pickle(Stream, _reduce)  # type: ignore[arg-type]
