"""Finding things by name: built-in plugins, the entry points of installed packages, and the classes in model files."""

import ast
import logging
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.contracts.types import STORED_CLASSES
from ctbench.registry.plugins import METHOD, Plugin, PluginKind, import_plugin_class

REFERENCE_METHODS = {
    "logging": "ctbench.problems.interface:LoggingPolicy"
}  # methods that appear on boards only for reference
STORED_METHOD_PREFIX = "method/"

log = logging.getLogger("ctbench")


def list_built_in_files(kind: PluginKind) -> dict[str, Path]:
    """Return the source file of each built-in plugin of `kind`, by name."""
    directory = Path(import_module(kind.package).__path__[0])
    return {path.stem: path for path in sorted(directory.glob("[!_.]*.py"), key=str)}  # comparing paths is slow


def list_plugins(kind: PluginKind) -> dict[str, list[str]]:
    """Return the names of the built-in and installed plugins of `kind`, without importing any of them.

    Returns:
        For each name, the targets (`module` or `module:Class`) that claim it. A built-in comes first.
    """
    targets = {name: [f"{kind.package}.{name}"] for name in list_built_in_files(kind)}
    if kind == METHOD:
        targets |= {name: [target] for name, target in REFERENCE_METHODS.items()}
    search_path = tuple((entry, path.stat().st_mtime_ns) for entry in sys.path if (path := Path(entry)).exists())
    for entry_point in _find_entry_points(kind.package, search_path):
        targets.setdefault(entry_point.name, []).append(entry_point.value)
    return dict(sorted(targets.items()))


@cache
def _find_entry_points(group: str, search_path: tuple[tuple[str, int], ...]) -> EntryPoints:
    """Scan the installed packages. `search_path` only keys the cache: an installation changes its directory's time."""
    return entry_points(group=group)


def find_plugin(name: str, kind: PluginKind) -> Plugin:
    """Import and return the built-in or installed plugin of `kind` that is called `name`.

    Raises:
        UsageError: If there is none, if two installed packages claim `name`, or if the import fails.
    """
    targets = list_plugins(kind)
    if name not in targets:
        raise build_unknown_name_error(kind.label, name, targets)
    target, *other_targets = targets[name]
    if other_targets:
        conflict = f"The {kind.label} name {name!r} clashes: it is registered by {' and '.join(targets[name])}."
        if not target.startswith("ctbench."):
            raise UsageError(f"{conflict} Uninstall or rename one of them.")
        log.warning("%s Using the built-in one; rename the other to run it.", conflict)
    return Plugin.from_module(name, target, kind)


@cache
def get_revision(name: str, kind: PluginKind) -> int | None:
    """Return the `revision` of the built-in of `kind` that is called `name`, or None for any other plugin."""
    if kind == METHOD and name in REFERENCE_METHODS:
        return 1
    if (path := list_built_in_files(kind).get(name)) is None:
        return None
    class_node = _parse_plugin_class(path)
    return int(_get_constants(class_node).get("revision", 1)) if class_node else 1


def get_summary(name: str, kind: PluginKind) -> str:
    """Return the first line of the docstring of the plugin of `kind` that is called `name`."""
    is_built_in = list_plugins(kind).get(name) == [f"{kind.package}.{name}"]
    class_node = _parse_plugin_class(list_built_in_files(kind)[name]) if is_built_in else None
    docstring = ast.get_docstring(class_node) if class_node else find_plugin(name, kind).load().__doc__
    return (docstring or "").strip().partition("\n")[0]


def _parse_plugin_class(path: Path) -> ast.ClassDef | None:
    """Return the class in `path` whose `name` is the file's stem. Importing it could take seconds, as torch does."""
    with suppress(SyntaxError):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and _get_constants(node).get("name") == path.stem:
                return node
    return None


def _get_constants(class_node: ast.ClassDef) -> dict[str, Any]:
    """Return the class attributes that are assigned a literal."""
    return {
        ast.unparse(node.targets[0]): node.value.value
        for node in class_node.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }


def get_stored_name(module_name: str, class_name: str) -> str | None:
    """Return the name that model files have for `class_name` of the imported `module_name`, or None if it has none."""
    cls = getattr(sys.modules.get(module_name), class_name, None)
    for name, stored_class in STORED_CLASSES.items():
        if stored_class is cls:
            return name
    package, _, method_name = module_name.rpartition(".")
    if package == METHOD.package and method_name in list_built_in_files(METHOD) and _import_method(method_name) is cls:
        return STORED_METHOD_PREFIX + method_name
    return None


def find_stored_class(name: str) -> type:
    """Return the class that model files call `name`. Only ctbench's own modules are imported.

    Raises:
        LookupError: If no class has that name.
    """
    if name in STORED_CLASSES:  # the usual case for a method's parts, which its module has registered
        return STORED_CLASSES[name]
    method_names = list_built_in_files(METHOD)
    if name.startswith(STORED_METHOD_PREFIX) and name.removeprefix(STORED_METHOD_PREFIX) in method_names:
        return _import_method(name.removeprefix(STORED_METHOD_PREFIX))
    for module_name in ("adapters", *method_names):
        import_module(f"{METHOD.package}.{module_name}")
        if name in STORED_CLASSES:
            return STORED_CLASSES[name]
    raise LookupError(f"this version of ctbench has no class that is stored as {name!r}")


@cache
def _import_method(name: str) -> type:
    return import_plugin_class(f"{METHOD.package}.{name}", METHOD)
