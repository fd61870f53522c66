"""The key under which a store may reuse a record: a hash of the code, libraries and input files that made it."""

import hashlib
from functools import cache
from pathlib import Path

from ctbench.contracts import UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.contracts.external import ExternalSoftware
from ctbench.registry import Spec
from ctbench.registry.sources import Sources

BASE_LIBRARIES = ("numpy", "scipy", "sklearn")  # other libraries compute with them, even if no plugin imports them


@cache
def get_harness_sources() -> Sources:
    """Return the code that tunes, fits and scores, as it was at this process's first call."""
    sources = Sources()
    for module in ("ctbench.runner.compute", *BASE_LIBRARIES):
        sources.add_module(module)
    return sources


def compute_fingerprint(method: Spec, dataset: Spec, data_digest: str) -> str:
    """Return the fingerprint of the records of `method` on `dataset`, whose profile has `data_digest`.

    Raises:
        UsageError: If the method's `input_files` fails, or names a path that does not exist.
    """
    parts = [get_harness_sources().compute_digest(), method.plugin.fingerprint, dataset.plugin.fingerprint, data_digest]
    parts += map(_hash_file, _list_input_files(method))
    if software := method.plugin.load().external:
        parts.append(identify_software(software))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def identify_software(software: ExternalSoftware) -> str:
    """Return text that changes with the script of `software`, its requirements and their installed versions."""
    return f"{software.digest} {software.get_versions()}"


def _list_input_files(method: Spec) -> list[Path]:
    try:
        names = method.build().input_files()
        paths = [Path(names)] if isinstance(names, str | Path) else [Path(name) for name in names]
    except Exception as error:
        raise UsageError(f"{method.text}: input_files() failed: {describe_exception(error)}") from error
    files = []
    for path in map(Path.expanduser, paths):
        if not path.exists():
            raise UsageError(f"{method.text} reads {path}, which does not exist.")
        files += sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return files


def _hash_file(path: Path) -> str:
    status = path.stat()
    return path.name + _hash_content(path.resolve(), status.st_ctime_ns, status.st_size)


@cache
def _hash_content(path: Path, change_time_ns: int, size: int) -> str:
    """Return the file's SHA-256. The time and size only key the cache, so that a large checkpoint is read once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
