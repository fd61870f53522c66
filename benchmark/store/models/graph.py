"""The object graph: a description of objects that imports and calls nothing.

A graph consists of Python's scalars and containers, NumPy arrays without objects, `Name`s and `Node`s.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Name:
    """A class or function: one of ctbench's stored names, such as `scaler`, or a library's `module:attribute`."""

    text: str


@dataclass(eq=False, repr=False)
class Node:
    """An object, in the terms of Python's copy protocol.

    It starts as `factory(*arguments)` if `is_call`, and else as `factory.__new__(factory, *arguments)`. It then
    receives its list `items`, its mapping `pairs` and its `state`, the last through `state_setter` if there is one.
    """

    factory: Any
    arguments: tuple[Any, ...] = ()
    is_call: bool = False
    state: Any = None
    state_setter: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def from_attributes(cls, class_name: str, /, **attributes: Any) -> Node:
        """Return a node for an instance with `attributes` of the class that is stored as `class_name`."""
        return cls(Name(class_name), state=attributes)

    @classmethod
    def from_call(cls, function_name: str, *arguments: Any) -> Node:
        """Return a node for the result of calling `function_name` with `arguments`."""
        return cls(Name(function_name), arguments, is_call=True)

    @property
    def factory_name(self) -> str:
        """The factory's name, or an empty string if the factory is itself a node, as a class held by value is."""
        return self.factory.text if isinstance(self.factory, Name) else ""


NODE_FIELDS = tuple(node_field.name for node_field in fields(Node))


class GraphMapper:
    """Copies a graph, and keeps shared and cyclic references. Subclasses override `map_name` and `map_node`."""

    def __init__(self) -> None:
        self._results: dict[int, tuple[Any, Any]] = {}  # each original is kept, so that its id is not reused

    def map(self, value: Any) -> Any:
        """Return the copy of `value`."""
        if id(value) in self._results:
            return self._results[id(value)][1]
        match value:
            case Name():
                return self.map_name(value)
            case Node():
                return self.memoize(value, self.map_node(value))
            case tuple() | set() | frozenset():
                return self.memoize(value, type(value)([self.map(item) for item in value]))
            case list():
                copy = self.memoize(value, [])
                copy.extend(self.map(item) for item in value)
                return copy
            case dict():
                copy = self.memoize(value, {})
                copy.update((self.map(key), self.map(item)) for key, item in value.items())
                return copy
        return value

    def map_name(self, name: Name) -> Any:
        """Return the replacement for `name`."""
        return name

    def map_node(self, node: Node) -> Any:
        """Return the replacement for `node`, which is memoized before its children are mapped, to allow cycles."""
        copy = self.memoize(node, Node(None))
        for name in NODE_FIELDS:
            setattr(copy, name, self.map(getattr(node, name)))
        return copy

    def memoize(self, original: Any, result: Any) -> Any:
        """Record `result` as the copy of `original`, and return it."""
        self._results[id(original)] = original, result
        return result


def convert_nodes(graph: Any, convert: Callable[[Node], Any]) -> Any:
    """Return a copy of `graph` in which `convert` has replaced every node, children first.

    To change a node that may be part of a cycle, `convert` must modify it in place and return it.
    """

    class Converter(GraphMapper):
        def map_node(self, node: Node) -> Any:
            return convert(super().map_node(node))

    return Converter().map(graph)


def replace_names(graph: Any, rename: Callable[[str], str]) -> Any:
    """Return a copy of `graph` in which `rename` has replaced the text of every name."""

    class Renamer(GraphMapper):
        def map_name(self, name: Name) -> Name:
            return Name(rename(name.text))

    return Renamer().map(graph)
