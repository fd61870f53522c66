"""Building the objects that a graph describes. Without `trust_code`, only those on the allowlist can be built."""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from inspect import isfunction
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ctbench.store.models.graph import GraphMapper, Name, Node

type ClassFinder = Callable[[str], type]  # from one of ctbench's stored names

UFUNC_MODULES = ("numpy", "scipy.special")


class UntrustedCodeError(Exception):
    """The graph needs a class or function that is not on the allowlist. The argument names it."""


@cache
def load_allowlist(role: str) -> frozenset[str]:
    """Return the libraries' names, as `module:attribute`, that a graph may use in `role`: see allowlist.toml."""
    modules = tomllib.loads(files(__package__).joinpath("allowlist.toml").read_text(encoding="utf-8"))[role]
    return frozenset(f"{module}:{name}" for module, names in modules.items() for name in names.split())


def shorten_library_name(text: str) -> str:
    """Return the public name that the allowlist has for `module:attribute`, or `text` if it has none."""
    module, _, attribute = text.partition(":")
    while module:
        candidate = f"{module}:{attribute}"
        if any(candidate in load_allowlist(role) for role in ("instances", "calls", "values")):
            return candidate
        module = module.rpartition(".")[0]
    return text


def restore_objects(graph: Any, find_class: ClassFinder, *, trust_code: bool) -> Any:
    """Return the objects that `graph` describes.

    Args:
        graph: An object graph.
        find_class: From one of ctbench's stored names to its class.
        trust_code: Whether the graph may import and call anything, as a pickle can.

    Raises:
        UntrustedCodeError: If `trust_code` is false and the graph holds anything but data. None of that has run.
    """
    return (_TrustedRestorer if trust_code else _DataRestorer)(find_class).map(graph)


def _build_object_array(items: list[Any], shape: tuple[int, ...]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _build_booster(model_text: str, best_iteration: int) -> Any:
    import lightgbm  # slow to import

    booster = lightgbm.Booster(model_str=model_text)
    booster.best_iteration = int(best_iteration)
    return booster


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "object_array": _build_object_array,
    "masked_array": lambda data, mask: np.ma.masked_array(data, mask),
    "lightgbm_booster": _build_booster,
}


class _TrustedRestorer(GraphMapper):
    """Builds any node, as unpickling would."""

    def __init__(self, find_class: ClassFinder) -> None:
        super().__init__()
        self._find_class = find_class

    def map_name(self, name: Name) -> Any:
        return resolve_name(name.text) if ":" in name.text else self._find_class(name.text)

    def map_node(self, node: Node) -> Any:
        if node.factory_name in CONSTRUCTORS:
            return CONSTRUCTORS[node.factory_name](*self.map(node.arguments))
        factory, arguments = self.resolve_factory(node), self.map(node.arguments)
        instance = self.memoize(node, factory(*arguments) if node.is_call else factory.__new__(factory, *arguments))
        for item in node.items:
            instance.append(self.map(item))
        for key, value in node.pairs.items():
            instance[self.map(key)] = self.map(value)
        if node.state_setter is not None:
            self.map(node.state_setter)(instance, self.map(node.state))
        elif node.state is not None:
            self.set_state(instance, self.map(node.state))
        return instance

    def resolve_factory(self, node: Node) -> Any:
        return self.map(node.factory)

    def set_state(self, instance: Any, state: Any) -> None:
        if hasattr(type(instance), "__setstate__"):
            instance.__setstate__(state)
            return
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(instance).update(attributes)
        for name, value in (slots or {}).items():
            setattr(instance, name, value)


class _DataRestorer(_TrustedRestorer):
    """Refuses each name before it is imported, unless the allowlist has it for the role in which it is used."""

    def map_name(self, name: Name) -> Any:
        if name.text in load_allowlist("values"):
            return super().map_name(name)
        module, _, attribute = name.text.partition(":")
        if module in UFUNC_MODULES and isinstance(function := vars(resolve_name(module)).get(attribute), np.ufunc):
            return function
        raise UntrustedCodeError(name.text)

    def resolve_factory(self, node: Node) -> Any:
        name = node.factory_name
        is_stored_class = bool(name) and ":" not in name and not node.is_call
        is_allowed = is_stored_class or name in load_allowlist("calls" if node.is_call else "instances")
        if not is_allowed or node.state_setter is not None:
            raise UntrustedCodeError(_describe_code(node))
        factory = super().map_name(node.factory)
        if getattr(factory, "requires_trust", False):
            raise UntrustedCodeError(f"the command of {name.rpartition('/')[2]}")
        return factory

    def set_state(self, instance: Any, state: Any) -> None:
        # An attribute such as __array_interface__ would give the file access to the process's memory.
        is_plain = isinstance(state, dict) and all(type(key) is str and not key.startswith("__") for key in state)
        setter = getattr(type(instance), "__setstate__", None)
        has_compiled_setter = setter is not None and not isfunction(setter)
        if not (is_plain or has_compiled_setter):
            raise UntrustedCodeError(f"special attributes of {type(instance).__name__}")
        super().set_state(instance, state)


def _describe_code(node: Node) -> str:
    match node.factory_name.partition(":")[2], node.arguments:
        case "", _ if isinstance(node.factory, Node):
            return _describe_code(node.factory)
        case "_make_skeleton_class", (_, str(class_name), *_):
            return f"the class {class_name}"
        case "_make_function", _:
            return "a Python function"
    return node.factory_name
