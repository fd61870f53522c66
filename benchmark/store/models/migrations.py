"""Migrations of the object graphs in model files of earlier formats."""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from ctbench.contracts.sample import infer_outcome_kind
from ctbench.store.models.format1_ensemble import convert_ensemble
from ctbench.store.models.format1_forests import convert_bart, convert_bcf
from ctbench.store.models.graph import Name, Node, convert_nodes, replace_names
from ctbench.store.models.plugin_code import get_base_name, remove_adapter_classes
from ctbench.store.models.restoring import shorten_library_name

LAST_PICKLE_FORMAT = 2  # formats 1 and 2 were pickles, which named classes by their module paths


def migrate_graph(graph: Any, format_version: int) -> Any:
    """Return `graph`, which was read from a file of `format_version`, in the current format.

    Each step takes the result of the steps before it, so a new format adds one step at the end.
    """
    if format_version <= LAST_PICKLE_FORMAT:
        released_names = _load_table("released_names.toml")
        graph = replace_names(graph, lambda text: released_names.get(text) or shorten_library_name(text))
        if format_version == 1:
            graph = convert_nodes(graph, _migrate_format1_node)
        graph = remove_adapter_classes(graph)
    if format_version <= 3:
        graph = convert_nodes(graph, _migrate_format3_node)
    return graph


@cache
def _load_table(file_name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(file_name).read_text(encoding="utf-8"))


def _migrate_format3_node(node: Node) -> Node:
    """Rename the attributes of a stored class, or of a plugin's subclass of one."""
    class_name = get_base_name(node)
    if isinstance(node.state, dict) and (new_names := _load_table("renamed_attributes.toml").get(class_name)):
        node.state = {new_names.get(name, name): value for name, value in node.state.items()}
        if class_name == "method/causal_forest" and "bin_widths" in node.state:
            parts = {name: node.state.pop(name) for name in ("rank_transform", "bin_widths")}
            node.state["rank_transform"] = Node.from_attributes("binned_ranks", **parts)
    return node


def _migrate_format1_node(node: Node) -> Node:
    if migrate := FORMAT1_MIGRATIONS.get(get_base_name(node)):
        migrate(node)
    return node


def _add_objective(model: Node) -> None:
    maximize = model.state.pop("maximize")
    model.state["objective"] = Node.from_attributes("objective", maximize=maximize, costs=(), budget=1.0)


def _add_outcome_kind(sample: Node) -> None:
    sample.state["outcome_kind"] = infer_outcome_kind(sample.state["y"])


def _add_identity_ranks(learner: Node) -> None:
    """Add a transform that changes nothing, since the trees of format 1 split the raw covariates."""
    learner.state["ranks"] = Node.from_attributes("scaler", center=np.zeros(1), scale=np.ones(1))


def _convert_x_learner(method: Node) -> None:
    """Extract each arm's CATE and propensity models from the EconML learner that format 1 stored."""
    _add_identity_ranks(method)
    learner = method.state.pop("learner").state
    parts = zip(*(learner[f"{role}_models"] for role in ("cate_controls", "cate_treated", "propensity")), strict=True)
    method.state["models"] = [
        Node.from_attributes("x_learner_blend", among_controls=control, among_treated=treated, chance=propensity)
        for control, treated, propensity in parts
    ]


def _convert_causal_forest(method: Node) -> None:
    """Convert to the adapter of an EconML forest, which also has one forest for all arms."""
    method.factory = Name("econml_interval_adapter")
    method.state = {"model": method.state["forest"]}


FORMAT1_MIGRATIONS: dict[str, Callable[[Node], None]] = {
    "model": _add_objective,
    "sample": _add_outcome_kind,
    **{f"method/{name}_learner": _add_identity_ranks for name in ("dr", "r", "s", "t")},
    "method/x_learner": _convert_x_learner,
    "method/causal_forest": _convert_causal_forest,
    "method/bart": convert_bart,
    "method/bcf": convert_bcf,
    "method/ensemble": convert_ensemble,
}
