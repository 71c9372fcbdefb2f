"""The file: a ZIP archive of NumPy arrays, one of which is a header in JSON."""

import contextlib
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..kernels import Array

FORMAT, VERSION = "fastmix", 2
_ZIP_MAGIC = b"PK\x03\x04"
# `save` does not compress. A file that another tool did may unpack to this many times its size.
_MOST_EXPANSION = 100

PathOrFile = str | os.PathLike[str] | IO[bytes]
#: An array's dtype, as NumPy spells it, and its shape.
Form = tuple[str, tuple[int, ...]]


class Unreadable(ValueError):
    """A fault of the archive itself, and not of the model that it describes."""


def _check_replaceable(path: Path) -> None:
    """Renaming a file over ``path`` must not do what writing to it could not."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    if not path.exists():
        return
    if not path.is_file():
        raise OSError(
            f"Cannot save to {path}: it is not a regular file. To write to a pipe or a device, "
            "open it and pass the file object."
        )
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(f"Cannot save to {path}: it is read-only.")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of ``path`` only once all of it is on the disk."""
    _check_replaceable(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _binary(file: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"Expected a path or a file in binary mode, not {type(file).__name__}.")
    return file


def write_archive(target: PathOrFile, model: object, arrays: dict[str, Array]) -> None:
    header = json.dumps({"format": FORMAT, "version": VERSION, "model": model}, allow_nan=False)
    entries: dict[str, Any] = {"header": np.array(header.encode()), **arrays}
    if isinstance(target, str | os.PathLike):
        with _replacing(Path(target).resolve()) as file:  # a link goes on pointing to the model
            np.savez(file, **entries)
    else:  # ZIP seeks backwards, which pipes and compressed streams cannot do
        np.savez(buffer := io.BytesIO(), **entries)
        _binary(target, "write").write(buffer.getvalue())


class Archive:
    """An open file. It reads an entry only on request, and only after checking its size."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        if not _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC))):
            raise Unreadable(f"{name} is not a fastmix model: it is not an .npz file.")
        self._bytes_left = _MOST_EXPANSION * file.seek(0, os.SEEK_END)
        with self._reading():
            self._zip = zipfile.ZipFile(file)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, Unreadable):
            raise
        except Exception as error:  # damage surfaces as a dozen kinds of error, in ZIP and NumPy
            raise Unreadable(f"{self.name} is truncated or corrupt: {error}") from error

    def _member(self, entry: str) -> zipfile.ZipInfo:
        try:
            return self._zip.getinfo(f"{entry}.npy")
        except KeyError:
            raise KeyError(entry) from None

    def form(self, entry: str) -> Form:
        """What an entry holds, from its first bytes."""
        member = self._member(entry)
        with self._reading(), self._zip.open(member) as file:
            is_short = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if dtype.hasobject:
                raise Unreadable(f"{self.name} is not a fastmix model: it holds a pickle.")
            if math.prod(shape) * max(dtype.itemsize, 1) != member.file_size - file.tell():
                raise ValueError(f"{entry} does not hold an array of shape {shape}.")
        return dtype.str, shape

    def read(self, entry: str) -> Array:
        """An entry whose `form` has been checked."""
        member = self._member(entry)
        self._bytes_left -= member.file_size
        with self._reading(), self._zip.open(member) as file:
            if self._bytes_left < 0:
                raise ValueError(f"its entries claim over {_MOST_EXPANSION} times its size.")
            return npy.read_array(file, allow_pickle=False)

    def _header(self) -> dict[str, Any]:
        try:
            self.form("header")
            header = json.loads(self.read("header").item())
            if header["format"] == FORMAT:
                return header
        except Unreadable:
            raise
        except (LookupError, RecursionError, TypeError, ValueError):
            pass
        raise Unreadable(f"{self.name} is not a fastmix model: it has no fastmix header.")

    def description(self) -> object:
        """The header's description of the model."""
        header = self._header()
        version = header.get("version")
        if type(version) is not int or version < 1:
            raise Unreadable(f"{self.name} is inconsistent: its format version is {version!r}.")
        if version > VERSION:
            raise Unreadable(
                f"{self.name} has format version {version}, which is newer than the version "
                f"{VERSION} that this fastmix reads. Upgrade fastmix."
            )
        return header.get("model")


@contextlib.contextmanager
def open_archive(source: PathOrFile) -> Iterator[Archive]:
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield Archive(file if file.seekable() else io.BytesIO(file.read()), os.fspath(source))
    else:
        content = io.BytesIO(_binary(source, "read").read())
        yield Archive(content, str(getattr(source, "name", "The file")))
