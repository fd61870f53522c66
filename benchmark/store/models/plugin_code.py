"""Code that a graph holds by value. Its bytecode runs only on the Python that compiled it."""

import dataclasses
from collections import defaultdict, namedtuple
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from ctbench.contracts import UsageError
from ctbench.store.models.graph import GraphMapper, Name, Node, convert_nodes

BY_VALUE_CLASS = "cloudpickle.cloudpickle:_make_skeleton_class"
BY_VALUE_FUNCTION = "cloudpickle.cloudpickle:_make_function"
ADAPTER_NAMES = ("sklearn_adapter", "econml_adapter", "econml_interval_adapter")
# The positions among CodeType's arguments, since Python 3.11.
NAMES_INDEX, QUALNAME_INDEX, FIRST_LINE_INDEX, FREEVARS_INDEX = 8, 12, 13, 16
GENERATED_PREFIXES = ("__create_fn__.", "_recursive_repr.", "recursive_repr.")  # of the methods that `dataclass` writes
DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "compare", "kw_only")


class MissingSourceError(Exception):
    """A function must be compiled again, and no source file defines it. The argument is its name."""


def get_base_name(node: Node) -> str:
    """Return the name of the class of `node` or, if the class is held by value, that of its nearest named base."""
    match node.factory:
        case Node(factory=Name(text), arguments=(_, _, (base,), *_)) if text == BY_VALUE_CLASS:
            return get_base_name(Node(base))
    return node.factory_name


def remove_adapter_classes(graph: Any) -> Any:
    """Return `graph` with each adapter as an instance of its base class, which is all that prediction needs."""

    def replace_class(node: Node) -> Node:
        match node.factory:
            case Node(state=({"prototypes": _}, _)) if get_base_name(node) in ADAPTER_NAMES:
                node.factory = Name(get_base_name(node))
        return node

    return convert_nodes(graph, replace_class)


def recompile_functions(graph: Any, source_files: Sequence[Path]) -> Any:
    """Return `graph` with bytecode compiled by this Python from `source_files`, or from modules beside them.

    The files are compiled but not executed, so a script that fits the model is not run again.

    Raises:
        MissingSourceError: If they do not define one of the graph's functions.
    """
    return _Recompiler(source_files).map(graph)


class _Recompiler(GraphMapper):
    def __init__(self, source_files: Sequence[Path]) -> None:
        super().__init__()
        self._source_files = source_files
        self._compiled: dict[Path, dict[str, list[CodeType]]] = {}

    def map_node(self, node: Node) -> Any:
        match node.factory:
            case Name(text) if text == BY_VALUE_FUNCTION:
                code_node, module_globals = node.arguments[:2]
                self.memoize(code_node, self._find_code(code_node.arguments, module_globals.get("__name__", "")))
            case Node(arguments=("CodeType",)):  # it belongs to no function
                return self._find_code(node.arguments, "")
            case Name(text) if text == BY_VALUE_CLASS:
                _regenerate_named_tuple(node)
                _regenerate_dataclass(node)
        return super().map_node(node)

    def _find_code(self, arguments: tuple[Any, ...], module_name: str) -> CodeType:
        """Return the function of the same name that is nearest to the stored one's line."""
        name, stem = arguments[QUALNAME_INDEX], module_name.replace(".", "/")
        helpers = [path.parent / f"{stem}{suffix}" for path in self._source_files for suffix in (".py", "/__init__.py")]
        for path in (*filter(Path.is_file, helpers), *self._source_files):
            matches = [code for code in self._compile(path)[name] if code.co_freevars == arguments[FREEVARS_INDEX]]
            if matches:
                line, names = arguments[FIRST_LINE_INDEX], set(arguments[NAMES_INDEX])
                return min(matches, key=lambda code: (abs(code.co_firstlineno - line), len(names ^ {*code.co_names})))
        raise MissingSourceError(name)

    def _compile(self, path: Path) -> dict[str, list[CodeType]]:
        if path not in self._compiled:
            try:
                module = compile(path.read_bytes(), path, "exec", dont_inherit=True)
            except (OSError, SyntaxError) as error:
                raise UsageError(f"Cannot compile the plugin source {path}: {error}") from error
            self._compiled[path] = defaultdict(list)
            for code in _iterate_code(module):
                self._compiled[path][code.co_qualname].append(code)
        return self._compiled[path]


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _iterate_code(constant)


def _regenerate_named_tuple(class_node: Node) -> None:
    """Make a named tuple inherit its generated methods from a new one."""
    namespace = class_node.state[0]
    metaclass, name, _, *other_arguments = class_node.arguments
    if "_field_defaults" in namespace:
        field_names, defaults = namespace["_fields"], list(namespace["_field_defaults"].values())
        base = Node(_build_named_tuple, (name, field_names, defaults), is_call=True)
        class_node.arguments = (metaclass, name, (base,), *other_arguments)
        for generated_name in {"__orig_bases__", *vars(_build_named_tuple(name, field_names, []))} - {"__module__"}:
            namespace.pop(generated_name, None)


def _build_named_tuple(name: str, field_names: tuple[str, ...], defaults: list[Any]) -> type:
    return namedtuple(name, field_names, defaults=defaults, rename=True)


def _regenerate_dataclass(class_node: Node) -> None:
    """Drop a dataclass's generated methods, and have `dataclass` write them again."""
    namespace = class_node.state[0]
    if "__dataclass_params__" not in namespace:
        return
    options = namespace.pop("__dataclass_params__").state[1]
    for name in [name for name, value in namespace.items() if _is_generated_method(value)]:
        del namespace[name]
    field_options = {}
    for name, field_node in namespace.pop("__dataclass_fields__").items():
        slots = field_node.state[1]
        if slots["_field_type"].arguments == ("_FIELD",):
            field_options[name] = {key: slots[key] for key in FIELD_OPTIONS if not _is_missing(slots[key])}
    class_node.state = (class_node.state_setter, class_node.state, field_options)
    class_node.state_setter = partial(_set_dataclass_state, **{name: options[name] for name in DATACLASS_OPTIONS})


def _is_generated_method(value: Any) -> bool:
    is_function = isinstance(value, Node) and value.factory_name == BY_VALUE_FUNCTION
    return is_function and value.arguments[0].arguments[QUALNAME_INDEX].startswith(GENERATED_PREFIXES)


def _is_missing(value: Any) -> bool:
    name = value.factory_name if isinstance(value, Node) else value.text if isinstance(value, Name) else ""
    return name.startswith("dataclasses:") and "MISSING" in name


def _set_dataclass_state(cls: type, state: tuple[Any, Any, dict[str, Any]], **options: bool) -> None:
    set_class_state, class_state, field_options = state
    set_class_state(cls, class_state)
    cls.__annotations__ = dict.fromkeys(field_options, object)
    for name, arguments in field_options.items():
        setattr(cls, name, dataclasses.field(**arguments))
    dataclasses.dataclass(cls, **options)
