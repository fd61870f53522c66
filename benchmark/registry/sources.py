"""The source files and library versions that a plugin or the harness depends on, found without running any of it.

A stored record is reused only while their digest is unchanged. Each plugin's import statements are followed, because
one digest of the whole package would let an edit to one method invalidate every other method's records, and
`sys.modules` lacks the imports inside functions that have not run yet. The standard library's `modulefinder` would
also descend into libraries and into `if TYPE_CHECKING` blocks.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata, resources
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

# Each has its own top-level directory in a clone of the repository.
ROOT_PACKAGES = ("ctbench.methods", "ctbench.datasets", "ctbench.leaderboard", "ctbench")
BUILDING_BLOCK_PACKAGES = ("ctbench.methods.", "ctbench.estimation.")  # whose exports a plugin may compute with
DISTRIBUTION_NAMES = {"sklearn": "scikit-learn"}  # avoids a slow search of every installed distribution


@dataclass
class Sources:
    """The transitive dependencies of some modules.

    Attributes:
        directory: A plugin file's directory, which is searched before `sys.path`.
        package: A top-level package whose files count as source, although it is installed like a library.
        files: The path and content of each source file, by module name.
        libraries: The version of each installed library, by import name.
    """

    directory: Path | None = None
    package: str | None = None
    files: dict[str, tuple[Path, bytes]] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    _visited_names: set[str] = field(default_factory=set, init=False)

    def compute_digest(self, extra: bytes = b"") -> str:
        """Return a hash of the files, the library versions and `extra`. Line endings do not affect it."""
        files = sorted((name, content.replace(b"\r\n", b"\n")) for name, (_, content) in self.files.items())
        return hashlib.sha256(repr((files, sorted(self.libraries.items()), extra)).encode()).hexdigest()[:16]

    def add_file(self, name: str, path: Path) -> None:
        """Add the file at `path` as the module `name`, with everything that it imports."""
        if name not in self.files:
            self.files[name] = path, path.read_bytes()
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            for imported_name in _list_imports(self.files[name][1], package):
                self.add_module(imported_name)

    def add_module(self, name: str) -> None:
        """Add the module `name`, with its parent packages and everything that they import."""
        top_level = name.partition(".")[0]
        is_ignored = top_level == "__main__" or top_level in sys.stdlib_module_names
        if is_ignored or top_level in self.libraries or name in self._visited_names:
            return
        self._visited_names.add(name)
        root = next((package for package in ROOT_PACKAGES if f"{name}.".startswith(f"{package}.")), top_level)
        spec = self._find_spec(root)
        if spec is None:
            return
        location = next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        if top_level not in ("ctbench", self.package) and is_installed(location):
            self.libraries[top_level] = _get_library_version(top_level)
            return
        stem = Path(location) if spec.submodule_search_locations else Path(location).with_name(top_level)
        parts = name.split(".")[root.count(".") + 1 :]
        for depth in range(len(parts) + 1):
            if (module_name := ".".join([root, *parts[:depth]])) not in self.files:
                path = stem.joinpath(*parts[:depth])
                if file := next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None):
                    self.add_file(module_name, file)

    def _find_spec(self, name: str) -> ModuleSpec | None:
        local_spec = PathFinder.find_spec(name, [str(self.directory)]) if self.directory and "." not in name else None
        if local_spec and local_spec.origin:
            return local_spec
        with suppress(ImportError, ValueError):
            return find_spec(name) or local_spec
        return local_spec


def is_installed(path: str) -> bool:
    """Return whether `path` is inside a directory of installed packages."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


@cache
def _list_imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return the dotted names that a module of `package` imports. Those that are not modules match no file."""
    names = list(_iterate_imports(ast.parse(source), package))
    if "ctbench" in names:
        names += [module for name, module in _find_lazy_exports().items() if name.encode() in source]
    return tuple(names)


def _iterate_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the imports at any depth below `node`, except those that only a type checker reads."""
    match node:
        case ast.Import():
            for alias in node.names:
                yield from (alias.name.partition(".")[0], alias.name)  # `import a.b` binds `a`
        case ast.ImportFrom() if package or not node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
    is_typing_block = isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"
    for block in ("orelse",) if is_typing_block else ("body", "orelse", "finalbody", "handlers", "cases"):
        for statement in getattr(node, block, ()):
            yield from _iterate_imports(statement, package)


@cache
def _find_lazy_exports() -> dict[str, str]:
    """Return the module of each building block for plugins, such as `from_sklearn`, that `ctbench` exports.

    `ctbench` imports them on first use, so only its declarations for type checkers name them.
    """
    tree = ast.parse(resources.files("ctbench").joinpath("__init__.py").read_bytes())
    return {
        alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(BUILDING_BLOCK_PACKAGES)
        for alias in node.names
    }


@cache
def _get_library_version(module: str) -> str:
    """Return the version without a build tag such as `+cpu`, since records name their device separately."""
    try:
        return metadata.version(DISTRIBUTION_NAMES.get(module, module)).partition("+")[0]
    except metadata.PackageNotFoundError:
        return ",".join(sorted(map(metadata.version, metadata.packages_distributions().get(module, []))))
