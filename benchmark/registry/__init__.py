"""Resolving a name, a file or a class to a plugin and its parameters."""

from ctbench.registry.discovery import find_plugin, list_plugins
from ctbench.registry.plugins import DATASET, METHOD, Plugin, PluginKind
from ctbench.registry.specs import Spec, SpecLike, ensure_list, resolve_specs

__all__ = [
    "DATASET",
    "METHOD",
    "Plugin",
    "PluginKind",
    "Spec",
    "SpecLike",
    "ensure_list",
    "find_plugin",
    "list_plugins",
    "resolve_specs",
]
