"""Between Python values and JSON with arrays beside it.

JSON's own null, booleans, numbers, strings and lists stand for themselves. Anything else is an
object with one key, which is a tag from a fixed table.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..kernels import Array
from .archive import Form
from .kinds import KINDS, PARTS

_PLAIN_DTYPES = "biufUSmM"
_NAMED = KINDS | PARTS
_NAMES = {kind.cls: name for name, kind in _NAMED.items()}


class Entries(Protocol):
    """Arrays by name."""

    def form(self, entry: str) -> Form: ...

    def read(self, entry: str) -> Array: ...


class Encoder:
    """Describes values, and collects their arrays under the path at which each was found."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def form(self, entry: str) -> Form:
        return self.arrays[entry].dtype.str, self.arrays[entry].shape

    def read(self, entry: str) -> Array:
        """A copy, so that the model that `save` checks shares nothing with the user's."""
        return self.arrays[entry].copy("K")

    def encode(self, value: Any, path: str) -> Any:
        if type(value) in _NAMES:
            name = _NAMES[type(value)]
            state = _NAMED[name].state(value)
            return {name: {key: self.encode(part, f"{path}/{key}") for key, part in state.items()}}
        if isinstance(value, np.generic):
            return {"scalar": self._entry(np.asarray(value), path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, datetime.date):
            kind = datetime.datetime if isinstance(value, datetime.datetime) else datetime.date
            if kind.fromisoformat(text := value.isoformat()) == value:  # not with nanoseconds
                return {kind.__name__: text}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(x, f"{path}/{k}") for x in (k, value[k])] for k in value]}
        if isinstance(value, Sequence):
            items = [self.encode(item, f"{path}/{i}") for i, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        if not hasattr(value, "__array__"):
            raise TypeError(f"Cannot save {path[1:]}, which is of type {type(value).__name__}.")
        array = np.asarray(value)
        if array.dtype == object:  # as feature names are
            return {"objects": self.encode(array.tolist(), path)}
        return {"array": self._entry(array, path)}

    def _entry(self, array: Array, path: str) -> dict[str, Any]:
        if array.dtype.kind not in _PLAIN_DTYPES:
            raise TypeError(f"Cannot save {path[1:]}, which has dtype {array.dtype}.")
        name = path[1:]
        if name in self.arrays:
            name = f"{name}/{len(self.arrays)}"
        self.arrays[name] = array
        return {"name": name, "dtype": array.dtype.str, "shape": list(array.shape)}


class Decoder:
    """Rebuilds values from their descriptions."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._tags: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "bytes": bytes.fromhex,
            "date": datetime.date.fromisoformat,
            "datetime": datetime.datetime.fromisoformat,
            "range": lambda bounds: range(*bounds),
            "tuple": lambda items: tuple(self.decode(items)),
            "dict": lambda pairs: dict(self.decode(pairs)),
            "objects": lambda items: np.array(self.decode(items), object),
            "array": self._entry,
            "scalar": lambda entry: self._entry(entry)[()],
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in self._tags:
            return self._tags[tag](content)
        return _NAMED[tag].restore({key: self.decode(part) for key, part in content.items()})

    def _entry(self, entry: dict[str, Any]) -> Array:
        name, declared = entry["name"], (entry["dtype"], tuple(entry["shape"]))
        found = self._entries.form(name)
        if found != declared or np.dtype(found[0]).kind not in _PLAIN_DTYPES:
            raise ValueError(
                f"{name} has dtype and shape {found}, but the header gives {declared}."
            )
        array = self._entries.read(name)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
