"""Specs: a plugin with some parameters fixed, written `name:key=value:key=value`."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ctbench.contracts import Dataset, Method, UsageError
from ctbench.contracts.errors import build_unknown_name_error, describe_exception
from ctbench.contracts.parameters import ParameterValue, format_spec_value, get_parameter_values, get_parameters
from ctbench.registry.discovery import find_plugin, list_built_in_files, list_plugins
from ctbench.registry.plugins import DATASET, METHOD, NoPluginError, Plugin, PluginKind

MAX_SPECS = 1000  # the limit on methods, and on datasets, in one run


@dataclass(frozen=True, eq=False)
class Spec:
    """A plugin with some of its parameters fixed.

    Attributes:
        plugin: The method or dataset.
        fixed_params: The values that differ from the defaults, or that take a parameter out of the search space.
    """

    plugin: Plugin
    fixed_params: dict[str, ParameterValue] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        """The canonical form, which records and leaderboards use."""
        return ":".join(
            [
                self.plugin.name,
                *(f"{key}={format_spec_value(value)}" for key, value in sorted(self.fixed_params.items())),
            ]
        )

    def format_arguments(self, flag: str) -> list[str]:
        """Return the command-line arguments that select this spec, where `flag` is the option that takes it."""
        if self.plugin.table_options:
            return shlex.split(self.plugin.table_options)
        name = f"./{self.plugin.file_name}" if self.plugin.file_name else self.plugin.name
        return [flag, name + self.text.removeprefix(self.plugin.name)]

    def build(self, **params: Any) -> Any:
        """Return an instance of the plugin with the fixed parameters and `params`."""
        return self.plugin.load()(**self.fixed_params, **params)

    def get_search_space(self) -> dict[str, Any]:
        """Return the method's search space without the fixed parameters."""
        return {key: values for key, values in self.plugin.load().search_space.items() if key not in self.fixed_params}


type SpecLike = str | Path | Spec | Method | Dataset | type[Method] | type[Dataset]


def ensure_list(choices: SpecLike | Iterable[SpecLike]) -> list[SpecLike]:
    """Return `choices` as a list, whether it is one method or dataset or an iterable of them."""
    return list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else [choices]


def resolve_specs(choice: SpecLike, kind: PluginKind) -> list[Spec]:
    """Return the specs that `choice` denotes.

    Args:
        choice: A name or a file, optionally followed by `:key=value`; or a class, an instance or a spec.
        kind: Whether it is a method or a dataset.

    Returns:
        One spec or, if commas sweep parameters, one for each combination of their values.

    Raises:
        UsageError: If the plugin cannot be loaded, or a parameter is invalid.
    """
    if isinstance(choice, Spec):
        return [choice]
    if isinstance(choice, str | Path):
        return _parse_specs(str(choice), kind)
    cls = choice if isinstance(choice, type) else type(choice)
    if not issubclass(cls, kind.base):
        raise UsageError(
            f"Expected a {kind.label}'s name or file, or a ctbench.{kind.base.__name__}; found {choice!r}."
        )
    plugin = _find_class_plugin(cls, kind)
    if isinstance(choice, type):
        return [_build_spec(plugin, {})]
    params = {key: getattr(choice, key) for key, p in get_parameters(cls).items() if getattr(choice, key) != p.default}
    if non_scalar_keys := [key for key, value in params.items() if get_parameter_values(choice)[key] != value]:
        raise UsageError(
            f"{plugin.name}: {non_scalar_keys[0]} must be a number, text, true, false or none. Set it in a subclass."
        )
    return [_build_spec(plugin, params)]


def resolve_any_kind(text: str, other_names: Iterable[str] = ()) -> list[Spec]:
    """Return the specs of `text`, which may denote a method or a dataset.

    Args:
        text: A name or a file, optionally followed by `:key=value`.
        other_names: Further names to suggest if the name is unknown.
    """
    name = text.partition(":")[0]
    if not name.endswith(".py"):
        for kind in (METHOD, DATASET):
            if name in list_plugins(kind):
                return resolve_specs(text, kind)
        raise build_unknown_name_error("name", name, [*list_plugins(METHOD), *list_plugins(DATASET), *other_names])
    try:
        return resolve_specs(text, METHOD)
    except NoPluginError:
        return resolve_specs(text, DATASET)


def _parse_specs(text: str, kind: PluginKind) -> list[Spec]:
    name, *assignments = re.split(r":(?=\s*\w+\s*=)", text.strip())
    plugin = _load_named_plugin(name, kind)
    pairs = [[part.strip() for part in assignment.split("=", 1)] for assignment in assignments]
    if len(sweeps := {key: values.split(",") for key, values in pairs}) < len(pairs):
        raise UsageError(f"{text}: a parameter is given twice. To sweep it, write key=1,2,3.")
    if (spec_count := prod(map(len, sweeps.values()))) > MAX_SPECS:
        raise UsageError(
            f"{plugin.name}: the sweep expands to {spec_count:,} {kind.label}s; a run takes at most {MAX_SPECS:,}. "
            "Sweep fewer values, or split it over several runs."
        )
    return [_build_spec(plugin, dict(zip(sweeps, values, strict=True))) for values in product(*sweeps.values())]


def _find_class_plugin(cls: type, kind: PluginKind) -> Plugin:
    """Return the built-in or installed plugin whose class is `cls`, or else a new plugin that holds `cls` by value."""
    class_targets = cls.__module__, f"{cls.__module__}:{cls.__name__}"
    name = next((name for name, targets in list_plugins(kind).items() if targets[0] in class_targets), None)
    if name and (plugin := find_plugin(name, kind)).load() is cls:
        return plugin
    return _check_name_is_free(Plugin.from_class(cls), kind, f"The class {cls.__name__}")


def _load_named_plugin(name: str, kind: PluginKind) -> Plugin:
    if not name.endswith(".py"):
        if ":" in name:
            raise UsageError(f"Cannot parse the spec {name!r}. Write it as name:key=value:key=value.")
        return find_plugin(name, kind)
    path = Path(name).expanduser()
    if path.resolve() == list_built_in_files(kind).get(path.stem, Path()).resolve():
        return find_plugin(path.stem, kind)
    return _check_name_is_free(Plugin.from_file(path, kind), kind, name)


def _check_name_is_free(plugin: Plugin, kind: PluginKind, origin: str) -> Plugin:
    if plugin.name == "all" or plugin.name in list_plugins(kind):
        raise UsageError(
            f"{origin}: the name {plugin.name!r} clashes with an existing {kind.label}. Set another `name`."
        )
    return plugin


def _build_spec(plugin: Plugin, params: dict[str, Any]) -> Spec:
    """Return the spec of `plugin` with `params`, after validating them and instantiating it once."""
    cls = plugin.load()
    parameters, search_space = get_parameters(cls), getattr(cls, "search_space", {})
    if unknown_fields := sorted(set(search_space) - set(parameters)):
        raise UsageError(f"{plugin.name}: search_space key {unknown_fields[0]!r} is not a field. Is it a @dataclass?")
    try:
        if unknown_keys := [key for key in params if key not in parameters]:
            raise build_unknown_name_error("parameter", unknown_keys[0], parameters)
        values = {key: parameters[key].parse_value(value) for key, value in params.items()}
        # A default value is omitted, unless fixing it takes the parameter out of the search space.
        spec = Spec(plugin, {k: v for k, v in values.items() if k in search_space or v != parameters[k].default})
        spec.build()
    except Exception as error:
        raise UsageError(
            f"{plugin.name}: {error if isinstance(error, ValueError) else describe_exception(error)}"
        ) from error
    return spec
