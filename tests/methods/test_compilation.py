"""The disk cache of compiled kernels."""

import ast
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import numba
import pytest

from ctbench.methods.compilation import jit
from support import ROOT

MODULES = {
    "constants": "OFFSET = 1\n",
    "helpers": """\
from ctbench.methods.compilation.jit import compile_inline
from .constants import OFFSET

@compile_inline
def add_offset(x):
    return x + OFFSET
""",
    "kernels": """\
from ctbench.methods.compilation.jit import compile_strict
from example.helpers import add_offset

@compile_strict
def transform(x):
    return add_offset(x)
""",
    "unrelated": "",
}


@pytest.fixture(autouse=True)
def _example_package(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("example").mkdir()
    for name, source in MODULES.items():
        Path(f"example/{name}.py").write_text(source)


def run_kernel():
    """Import the example package afresh, and return `transform(10)` and its number of disk cache hits."""
    invalidate_caches()
    jit._hash_sources.cache_clear()
    try:
        transform = import_module("example.kernels").transform
        return transform(10), transform.stats.cache_hits.total()
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "example"]:
            del sys.modules[name]


def run_kernel_in_subprocess():
    script = "from example.kernels import transform; print(transform(10), transform.stats.cache_hits.total())"
    return tuple(map(int, subprocess.check_output([sys.executable, "-B", "-c", script], text=True).split()))


@pytest.mark.slow
def test_kernel_is_recompiled_only_when_an_imported_module_changes():
    assert run_kernel() == (11, 0)
    Path("example/unrelated.py").write_text("OFFSET = 3\n")
    assert run_kernel_in_subprocess() == (11, 1)
    Path("example/helpers.py").write_text(MODULES["helpers"].replace("x + OFFSET", "x - OFFSET"))
    assert run_kernel() == (9, 0)
    Path("example/constants.py").write_text("OFFSET = 2\n")
    assert run_kernel() == (8, 0)
    assert run_kernel() == (8, 1)


@pytest.mark.slow
def test_kernel_runs_without_a_writable_cache_directory(monkeypatch):
    """Regular files block the cache directories, since permissions would not block root."""
    for path in ("example/__pycache__", "home"):
        Path(path).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(Path("home").resolve()))
    assert [run_kernel(), run_kernel()] == [(11, 0), (11, 0)]


def test_only_the_shared_decorators_call_numba():
    callers = [path for path in (ROOT / "methods").rglob("*.py") if "njit" in path.read_text()]
    assert callers == [ROOT / "methods/compilation/jit.py"]


def test_fastmath_kernels_do_not_use_the_power_operator():
    """numba shares one compiled integer power between all kernels, so results would depend on the compilation order."""
    modules = [ast.parse(path.read_text()) for path in (ROOT / "methods").glob("*/kernels.py")]
    functions = [node for module in modules for node in module.body if isinstance(node, ast.FunctionDef)]
    kernels = [function for function in functions if "compile_fastmath" in map(ast.unparse, function.decorator_list)]
    assert kernels
    assert [kernel.name for kernel in kernels if any(isinstance(node, ast.Pow) for node in ast.walk(kernel))] == []
