"""The model file: a header on one line of JSON, then the fitted method's compressed object graph."""

import hashlib
import json
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from compression import zstd
from pathlib import Path
from typing import Any

from ctbench.contracts import Model, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.contracts.files import FileKind, open_atomic_writer
from ctbench.store.models.graph import replace_names
from ctbench.store.models.migrations import LAST_PICKLE_FORMAT, migrate_graph
from ctbench.store.models.pickles import parse_pickle
from ctbench.store.models.plugin_code import MissingSourceError, recompile_functions, remove_adapter_classes
from ctbench.store.models.restoring import ClassFinder, UntrustedCodeError, restore_objects, shorten_library_name
from ctbench.store.models.serialization import decode_graph, encode_graph

MAGIC = b'{"format": "ctbench-model"'
FORMAT_VERSION = 4
MODEL_FILE = FileKind.from_header_pattern("a ctbench model", re.escape(MAGIC))
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
MAX_MODEL_BYTES = 2**32  # once decompressed
REQUIRED_HEADER_KEYS = {"ctbench", "libraries", "method", "params", "arms", "columns", "encoder"}


def build_model_graph(pickled: bytes, get_stored_name: Callable[[str, str], str | None]) -> Any:
    """Return the graph of a model that this process has pickled.

    Args:
        pickled: The model, with any plugin's code by value.
        get_stored_name: From a module's and a class's name to the class's stored name, or None if it has none.
    """

    def get_stable_name(text: str) -> str:
        module_name, _, class_name = text.partition(":")
        return get_stored_name(module_name, class_name) or shorten_library_name(text)

    return remove_adapter_classes(replace_names(parse_pickle(pickled), get_stable_name))


def find_code(graph: Any, find_class: ClassFinder) -> str | None:
    """Return a description of the first part of a graph that is code, or None if all of it is data.

    Args:
        graph: The model's object graph.
        find_class: From one of ctbench's stored names to its class.
    """
    try:
        restore_objects(graph, find_class, trust_code=False)
    except UntrustedCodeError as error:
        return str(error)
    return None


def write_model_file(path: Path, header: dict[str, Any], graph: Any) -> None:
    """Write a model file that only its owner can read, since a method may have kept its training rows.

    Args:
        path: The file to write.
        header: JSON values that describe the model, with at least the `REQUIRED_HEADER_KEYS`.
        graph: The model's object graph.
    """
    content = encode_graph(graph)
    if len(content) > MAX_MODEL_BYTES:
        raise UsageError(f"The model has {len(content):,} bytes; the limit is {MAX_MODEL_BYTES:,}. Fit a smaller one.")
    header, payload = {"python": PYTHON_VERSION} | header, zstd.compress(content)
    preamble = {"format": "ctbench-model", "version": FORMAT_VERSION, "sha256": _compute_digest(header, payload)}
    with open_atomic_writer(path, MODEL_FILE, private=True) as file:
        file.write(json.dumps(preamble | header).encode() + b"\n" + payload)


def read_model_file(
    path: Path, find_class: ClassFinder, *, trust_code: bool = False, source_files: Sequence[Path] = ()
) -> tuple[dict[str, Any], Model]:
    """Return the header and the model of a file of any format.

    Args:
        path: The model file.
        find_class: From one of ctbench's stored names to its class.
        trust_code: Whether code that the file holds or names may run.
        source_files: The plugin's source, which is needed if another version of Python compiled its code.

    Raises:
        UsageError: If the file is damaged, holds code without `trust_code`, or cannot be restored here.
    """
    format_version, header, payload = _split_file(path)
    try:
        graph = _read_graph(path, format_version, payload)
        if trust_code and header.get("python") != PYTHON_VERSION:
            graph = recompile_functions(graph, source_files)
        with warnings.catch_warnings():
            # The caller compares predictions, which is a better test than scikit-learn's comparison of versions.
            warnings.filterwarnings("ignore", "Trying to unpickle estimator")
            model = restore_objects(graph, find_class, trust_code=trust_code)
        if not isinstance(model, Model):
            raise TypeError(f"expected a model; found {type(model).__name__}")
    except UsageError:
        raise
    except UntrustedCodeError as error:
        raise UsageError(
            f"{path} holds code as well as data: {str(error)!r}. None of it has run. That code could do anything that "
            "you can, so pass --trust-code (trust_code=True) only if you trust the file's author."
        ) from error
    except MissingSourceError as error:
        compiler = f"Python {header['python']}" if "python" in header else "an unrecorded version of Python"
        raise UsageError(
            f"{path} holds a plugin's code, compiled by {compiler}. To compile it for Python {PYTHON_VERSION}, "
            f"pass --plugin-source FILE (plugin_source=FILE) with the file that defines {str(error)!r}."
        ) from error
    except Exception as error:
        versions = {"ctbench": header["ctbench"]} | header["libraries"]
        requirements = ", ".join(f"{name} {version}" for name, version in versions.items())
        raise UsageError(
            f"{path} cannot be opened here: {describe_exception(error)}. It was fitted with {requirements}. "
            "Install those versions, or fit the model again."
        ) from error
    return header, model


def _split_file(path: Path) -> tuple[int, dict[str, Any], bytes]:
    """Return the format version, the header and the payload, once the checksum has been verified."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file. `ctbench fit` writes a model.")
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise UsageError(f"{path} is not a ctbench model. `ctbench fit` writes one.")
        line, payload = MAGIC + file.readline(), file.read()
    damaged_error = UsageError(f"{path} is damaged. Copy it again, or fit the model again.")
    try:
        header = json.loads(line)
        _, format_version, digest = (header.pop(name) for name in ("format", "version", "sha256"))
        is_newer = format_version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged_error from error
    if is_newer:
        raise UsageError(f"{path} has format version {format_version}, from a newer ctbench. Upgrade ctbench.")
    if digest != _compute_digest(header, payload) or not REQUIRED_HEADER_KEYS.issubset(header):
        raise damaged_error
    return format_version, header, payload


def _read_graph(path: Path, format_version: int, payload: bytes) -> Any:
    """Return the graph in `payload`, migrated to the current format."""
    is_pickle = format_version <= LAST_PICKLE_FORMAT
    content = (zlib.decompressobj() if is_pickle else zstd.ZstdDecompressor()).decompress(payload, MAX_MODEL_BYTES + 1)
    if len(content) > MAX_MODEL_BYTES:
        raise UsageError(f"{path} decompresses to more than the limit of {MAX_MODEL_BYTES:,} bytes.")
    return migrate_graph(parse_pickle(content) if is_pickle else decode_graph(content), format_version)


def _compute_digest(header: dict[str, Any], payload: bytes) -> str:
    return hashlib.sha256(json.dumps(header).encode() + payload).hexdigest()
