"""Loading a plugin from a module, a file or a class, in a form that another process or machine can load again."""

import pickle
import pickletools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Self

import cloudpickle

from ctbench.contracts import Dataset, Method, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.registry.sources import Sources, is_installed

type SourceBundle = tuple[tuple[str, str, bytes], ...]  # each file's module name, relative path and content

CLASS_ID = re.compile("[0-9a-f]{32}")  # cloudpickle's random tag for each class, which must not enter a fingerprint
NAME_PATTERN = re.compile(r"[^\s:,=]([^:,=\x00-\x1f]*[^\s:,=])?")


class NoPluginError(UsageError):
    """A file runs, but defines no plugin of the requested kind."""


@dataclass(frozen=True)
class PluginKind:
    """Methods or datasets.

    Attributes:
        label: "method" or "dataset", as messages and records spell it.
        base: The class that every plugin of this kind subclasses.
    """

    label: str
    base: type

    @property
    def package(self) -> str:
        """The package of the built-ins, which is also the entry-point group of installed plugins."""
        return f"ctbench.{self.label}s"


METHOD, DATASET = PluginKind("method", Method), PluginKind("dataset", Dataset)


@dataclass(frozen=True, eq=False)
class Plugin:
    """A picklable reference to a method's or a dataset's class.

    Attributes:
        name: The name in specs and records.
        load: Returns the class, in any process.
        fingerprint: A hash of the plugin's source files and library versions.
        libraries: The version of each library that it imports, by import name.
        is_built_in: Whether it is part of ctbench.
        file_name: The base name of a plugin file, for the command that reproduces a record.
        table_options: The options that select a user's table, for the same command.
    """

    name: str
    load: Callable[[], type[Any]]
    fingerprint: str
    libraries: dict[str, str]
    is_built_in: bool = False
    file_name: str | None = None
    table_options: str | None = None

    @classmethod
    def from_module(cls, name: str, target: str, kind: PluginKind) -> Self:
        """Import the plugin of `kind` called `name` from `target`, which is `module` or `module:Class`."""
        with _report_load_errors(f"the {kind.label} {name!r} from {target}"):
            sources = _collect_module_sources(target)
            import_plugin_class(target, kind)
        load = partial(_import_unchanged_class, target, kind, sources.compute_digest())
        return cls(name, load, sources.compute_digest(), sources.libraries, target.startswith(kind.package))

    @classmethod
    def from_file(cls, path: Path, kind: PluginKind) -> Self:
        """Return the plugin of `kind` that the file at `path` defines.

        It holds its source and that of its helper modules, so that editing them cannot affect a run in progress.
        """
        if not path.is_file():
            raise UsageError(
                f"{path}: no such file. `ctbench new {kind.label} NAME` writes a {kind.label} to start from."
            )
        directory = path.resolve().parent
        with _report_load_errors(str(path)):
            sources = Sources(directory)
            sources.add_file("<plugin>", directory / path.resolve().name)
            load = _build_file_loader(sources, directory, kind)
            if software := getattr(load(), "external", None):
                # The class may be cached from before an edit to its script, so the files are read again.
                sources.files |= {f"<script {i}>": (file, file.read_bytes()) for i, file in enumerate(software.files)}
                load = _build_file_loader(sources, directory, kind)
            name = _get_plugin_name(load(), path.stem)
            return cls(name, load, sources.compute_digest(), sources.libraries, file_name=path.name)

    @classmethod
    def from_class(cls, plugin_class: type) -> Self:
        """Return a plugin that holds `plugin_class` by value. Its fingerprint covers the globals that it uses."""
        with _report_load_errors(f"the class {plugin_class.__name__}"):
            pickled, sources = pickle_by_value(plugin_class)
        opcodes = [(op.name, arg) for op, arg, _ in pickletools.genops(pickled) if not CLASS_ID.fullmatch(str(arg))]
        name = _get_plugin_name(plugin_class, re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", plugin_class.__name__).lower())
        return cls(
            name, partial(pickle.loads, pickled), sources.compute_digest(repr(opcodes).encode()), sources.libraries
        )


def _build_file_loader(sources: Sources, directory: Path, kind: PluginKind) -> Callable[[], type]:
    """Return a picklable loader that bundles the plugin file and the sources inside its `directory`."""
    bundle = tuple(
        (name, str(file.relative_to(directory)), content)
        for name, (file, content) in sources.files.items()
        if name == "<plugin>" or (file.is_relative_to(directory) and name.partition(".")[0] != "ctbench")
    )
    return partial(_load_bundle, directory, bundle, kind, sources.compute_digest())


@contextmanager
def _report_load_errors(description: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        cause = (
            f"SyntaxError: {error.msg} (line {error.lineno})"
            if isinstance(error, SyntaxError)
            else describe_exception(error)
        )
        raise UsageError(f"Could not load {description}: {cause}") from error


def _get_plugin_name(cls: type, default: str) -> str:
    name = vars(cls).get("name", default)
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise UsageError(f"{cls.__name__}: the name {name!r} must be one line of text without ':', ',' or '='.")
    return name


def _find_plugin_class(module: ModuleType, kind: PluginKind) -> type:
    """Return the only plugin that `module` defines, ignoring the base classes of that plugin."""
    classes = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, kind.base) and value.__module__ == module.__name__
    }
    leaves = [cls for cls in classes if not any(issubclass(other, cls) for other in classes - {cls})]
    if len(leaves) != 1:
        names = ", ".join(sorted(cls.__name__ for cls in leaves)) or "none"
        error_type = UsageError if leaves else NoPluginError
        raise error_type(f"{module.__file__} must define one subclass of ctbench.{kind.base.__name__}; found {names}.")
    return leaves[0]


def _collect_module_sources(target: str) -> Sources:
    module = target.partition(":")[0]
    sources = Sources(package=module.partition(".")[0])
    sources.add_module(module)
    return sources


def import_plugin_class(target: str, kind: PluginKind) -> type:
    """Import and return the class of `kind` at `target`, which is `module` or `module:Class`."""
    name, _, attribute = target.partition(":")
    module = import_module(name)
    cls = getattr(module, attribute) if attribute else _find_plugin_class(module, kind)
    if not (isinstance(cls, type) and issubclass(cls, kind.base)):
        raise UsageError(f"{target} must be a subclass of ctbench.{kind.base.__name__}.")
    return cls


@cache
def _import_unchanged_class(target: str, kind: PluginKind, fingerprint: str) -> type:
    if _collect_module_sources(target).compute_digest() != fingerprint:
        raise UsageError(f"{target} or one of its libraries has changed since the run started. Start the run again.")
    return import_plugin_class(target, kind)


_temporary_directories: list[TemporaryDirectory[str]] = []  # referenced so that they last until the process ends
# The class, source directory and helper modules of each plugin file, by its path and version.
_executed_files: dict[tuple[Path, str], tuple[type, Path, dict[str, ModuleType]]] = {}


def _load_bundle(directory: Path, bundle: SourceBundle, kind: PluginKind, fingerprint: str) -> type:
    """Execute the plugin file once. Every call reinstates its helpers, whose names another plugin's may share."""
    _, plugin_file, plugin_source = bundle[0]
    key = directory / plugin_file, kind.label + fingerprint
    helper_names = [name for name, _, _ in bundle if not name.startswith("<")]
    helper_packages = {name.partition(".")[0] for name in helper_names}
    for name in [name for name in sys.modules if name.partition(".")[0] in helper_packages]:
        del sys.modules[name]

    source_directory = _executed_files[key][1] if key in _executed_files else _locate_bundle(directory, bundle)
    if helper_names:
        sys.path[:] = [str(source_directory), *(entry for entry in sys.path if entry != str(source_directory))]
        invalidate_caches()
    if key not in _executed_files:
        module = _execute_module(f"ctbench_plugin_{fingerprint}", source_directory / plugin_file, plugin_source)
        helpers = {name: sys.modules[name] for name in helper_names if name in sys.modules}
        _executed_files[key] = _find_plugin_class(module, kind), source_directory, helpers
    cls, _, helpers = _executed_files[key]
    sys.modules.update(helpers)
    return cls


def _locate_bundle(directory: Path, bundle: SourceBundle) -> Path:
    """Return `directory` if it still holds the bundle's files unchanged, and else a temporary copy of them."""
    if all((directory / file).is_file() and (directory / file).read_bytes() == content for _, file, content in bundle):
        return directory
    _temporary_directories.append(TemporaryDirectory(prefix="ctbench-"))
    copy_directory = Path(_temporary_directories[-1].name)
    for _, file, content in bundle:
        (copy_directory / file).parent.mkdir(parents=True, exist_ok=True)
        (copy_directory / file).write_bytes(content)
    return copy_directory


def _execute_module(name: str, path: Path, source: bytes) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Cached bytecode is matched by size and whole seconds, so it can miss a quick edit to a helper.
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    finally:
        sys.dont_write_bytecode = previous_setting
    return module


@contextmanager
def _register_by_value(modules: list[ModuleType]) -> Iterator[None]:
    """Make cloudpickle copy the classes and functions of `modules`, so that a reader need not import them."""
    unregistered = [module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in unregistered:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in unregistered:
            cloudpickle.unregister_pickle_by_value(module)


def pickle_by_value(value: object) -> tuple[bytes, Sources]:
    """Pickle `value`, with the classes and functions of the user's own modules by value.

    Returns:
        The pickle, and the libraries and source files that it still refers to by name.
    """
    by_value_modules: dict[str, ModuleType] = {}
    while True:
        with _register_by_value(list(by_value_modules.values())):
            pickled = cloudpickle.dumps(value)
        module_names = {arg for _, arg, _ in pickletools.genops(pickled) if isinstance(arg, str) and arg in sys.modules}
        user_modules = {name: sys.modules[name] for name in module_names if _is_user_module(name)}
        if user_modules.keys() <= by_value_modules.keys():
            break
        by_value_modules |= user_modules
    sources = Sources()
    for name in sorted(module_names - by_value_modules.keys()):
        sources.add_module(name)
    return pickled, sources


def _is_user_module(name: str) -> bool:
    module = sys.modules[name]
    top_level, file = name.partition(".")[0], getattr(module, "__file__", None) or ""
    is_excluded = top_level in ("ctbench", "__main__") or top_level in sys.stdlib_module_names or is_installed(file)
    return file.endswith(".py") and module.__name__ == name and not is_excluded
