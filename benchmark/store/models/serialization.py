"""An object graph as bytes: one line of JSON, followed by its arrays in NumPy's .npy format."""

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ctbench.store.models.graph import NODE_FIELDS, Name, Node

IMMUTABLE_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}
# How each kind of value that is stored as an array is restored from it.
ARRAY_DECODERS: dict[str, Callable[[Any], Any]] = {
    "array": lambda array: array,
    "scalar": lambda array: array[()],
    "dtype": lambda array: array.dtype,
    "bytes": bytes,
    "bytearray": bytearray,
}


def encode_graph(graph: Any) -> bytes:
    """Return the bytes of `graph`.

    In the JSON, a scalar stands for itself, and `[i]` for `entries[i]`, which holds a kind and then its contents.
    """
    entries: list[list[Any]] = []
    indexes: dict[int, int] = {}
    arrays = io.BytesIO()

    def encode_value(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in indexes:
            indexes[id(value)] = index = len(entries)
            entries.append([])
            entries[index] = encode_entry(value)
        return [indexes[id(value)]]

    def encode_entry(value: Any) -> list[Any]:
        match value:
            case Name():
                return ["name", value.text]
            case Node():
                return ["object", *(encode_value(getattr(value, name)) for name in NODE_FIELDS)]
            case dict():
                return ["dict", *(encode_value(part) for pair in value.items() for part in pair)]
            case list() | tuple() | set() | frozenset():
                return [type(value).__name__, *map(encode_value, value)]
            case np.ndarray():
                kind, array = "array", value
            case np.generic():
                kind, array = "scalar", np.asarray(value)
            case np.dtype():
                kind, array = "dtype", np.empty(0, value)
            case _:
                kind, array = type(value).__name__, np.frombuffer(value, np.uint8)
        offset = arrays.tell()
        np.save(arrays, array, allow_pickle=False)
        return [kind, offset]

    root = encode_value(graph)
    return json.dumps({"root": root, "entries": entries}, separators=(",", ":")).encode() + b"\n" + arrays.getvalue()


def decode_graph(content: bytes) -> Any:
    """Return the graph that `encode_graph` wrote as `content`."""
    stream = io.BytesIO(content)
    document = json.loads(stream.readline())
    arrays_start = stream.tell()
    values: dict[int, Any] = {}

    def decode_value(value: Any) -> Any:
        if not isinstance(value, list | dict):
            return value
        (index,) = value
        if index not in values:
            decode_entry(index, *document["entries"][index])
        return values[index]

    def decode_entry(index: int, kind: str, *contents: Any) -> None:
        # A mutable value is registered before its contents are decoded, since they may refer back to it.
        if kind == "name":
            values[index] = Name(str(*contents))
        elif kind == "object":
            values[index] = Node(None)
            for name, value in zip(NODE_FIELDS, contents, strict=True):
                setattr(values[index], name, decode_value(value))
        elif kind == "dict":
            values[index] = {}
            for key, value in zip(contents[::2], contents[1::2], strict=True):
                values[index][decode_value(key)] = decode_value(value)
        elif kind == "list":
            values[index] = []
            values[index].extend(map(decode_value, contents))
        elif kind in IMMUTABLE_CONTAINERS:
            values[index] = IMMUTABLE_CONTAINERS[kind](map(decode_value, contents))
        else:
            stream.seek(arrays_start + contents[0])
            values[index] = ARRAY_DECODERS[kind](np.lib.format.read_array(stream, allow_pickle=False))

    return decode_value(document["root"])
