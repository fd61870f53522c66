"""numba decorators with an optional disk cache, and the types and primitives that the kernels share."""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

type Array = NDArray[Any]
type Record = Any  # an element of a structured array; numba exposes its fields as attributes
to_int64 = cast(Callable[[Any], int], np.int64)  # in numba, int() would keep the width of a narrower integer


def compile_strict[F: Callable[..., object]](function: F) -> F:
    """Compile `function` as a kernel with strict floating-point arithmetic, even if a fastmath kernel calls it."""
    return _compile_kernel(function, fastmath=False, no_cfunc_wrapper=True)


def compile_fastmath[F: Callable[..., object]](function: F) -> F:
    """Compile `function` as a kernel whose floating-point operations may be reordered and fused."""
    return _compile_kernel(function, fastmath={"reassoc", "contract", "arcp"})


def compile_inline[F: Callable[..., object]](function: F) -> F:
    """Inline `function` into the kernels that call it. It must not allocate, since reference counting is disabled."""
    return cast(F, register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function))


@compile_inline
def draw_index(count: int, rng: np.random.Generator) -> int:
    """Draw an integer uniformly from 0 to `count` − 1, using one uniform variate of `rng`."""
    return int(rng.random() * count)


def _compile_kernel[F: Callable[..., object]](function: F, **options: Any) -> F:
    """Return `numba.njit(function, **options)`, cached on disk if any cache directory is writable.

    numba invalidates its cache only when the function's file changes, although it also compiles in helpers and
    constants from other files. Cache files are named after `__qualname__`, so a hash of those files is appended to it.
    """
    function.__qualname__ += f"_{_hash_sources(function.__module__)}"
    try:
        return cast(F, numba.njit(cache=True, error_model="numpy", **options)(function))
    except RuntimeError:  # numba found no writable cache directory
        return cast(F, numba.njit(error_model="numpy", **options)(function))


@cache
def _hash_sources(module_name: str) -> str:
    """Hash the source of a loaded module and of its transitive imports from the same top-level package."""
    top_level_package = module_name.partition(".")[0]
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name not in sources and name.partition(".")[0] == top_level_package:
            sources[name] = Path(path).read_bytes()
            pending += _list_imports(sources[name], name if Path(path).stem == "__init__" else name.rpartition(".")[0])
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


@cache
def _list_imports(source: bytes, package: str) -> list[str]:
    """Return the absolute name of everything that `source` imports at module level."""
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in statement.names)]
    return names
