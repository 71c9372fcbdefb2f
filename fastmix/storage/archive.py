"""The file: a ZIP archive of NumPy arrays, one of which is a header in JSON."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..kernels import Array

FORMAT, VERSION = "fastmix", 1
_ZIP_MAGIC = b"PK\x03\x04"


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of ``path`` only once all of it is on the disk."""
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


def write_archive(path: str | os.PathLike[str], model: Any, arrays: dict[str, Array]) -> None:
    header = json.dumps({"format": FORMAT, "version": VERSION, "model": model}, allow_nan=False)
    entries: dict[str, Any] = {"header": np.array(header.encode()), **arrays}
    target = Path(path).resolve()  # so that a link goes on pointing to the model
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: its folder does not exist.")
    with _replacing(target) as file:
        np.savez(file, **entries)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damage surfaces as a dozen kinds of error, in ZIP and in NumPy
        if "allow_pickle" in str(error):
            raise ValueError(f"{name} is not a fastmix model: it holds a pickle.") from None
        raise ValueError(f"{name} is truncated or corrupt: {error}") from error


def _described_model(name: str, entry: Any) -> Any:
    try:
        header = json.loads(entry.item())
        is_ours = header["format"] == FORMAT
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        is_ours = False
    if not is_ours:
        raise ValueError(f"{name} is not a fastmix model: it has no fastmix header.")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{name} is inconsistent: its format version is {version!r}.")
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than the version {VERSION} "
            "that this fastmix reads. Upgrade fastmix."
        )
    return header.get("model")


def read_archive(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Array]]:
    """The header's description of the model, and the arrays to which it refers."""
    name = os.fspath(path)
    with open(name, "rb") as file:
        if not _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC))):
            raise ValueError(f"{name} is not a fastmix model: it is not an .npz file.")
        file.seek(0)
        with _reading(name):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = archive.get("header")
        model = _described_model(name, header)
        with _reading(name):
            return model, {key: archive[key] for key in archive.files}
