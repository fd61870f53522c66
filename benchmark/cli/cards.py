"""Cards: the descriptions of plugins in `ctbench show` and on the site, read from each plugin's class."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ctbench.contracts import Method, Sample, UsageError
from ctbench.contracts.parameters import format_spec_value, get_parameters
from ctbench.leaderboard.labels import describe_labels
from ctbench.registry import Plugin, PluginKind, find_plugin
from ctbench.reporting.tables import EMPTY_CELL, PluginCard, Table


def build_installed_cards(specs: Iterable[str], kind: PluginKind) -> dict[str, PluginCard]:
    """Return the cards, by name, of the plugins of `kind` that `specs` name and that are installed."""
    cards = {}
    for name in {spec.partition(":")[0] for spec in specs}:
        with suppress(UsageError):
            cards[name] = build_card(find_plugin(name, kind))
    return cards


def build_card(plugin: Plugin) -> PluginCard:
    """Return the docstring, facts and parameters of `plugin`, which is imported."""
    cls = plugin.load()
    facts = {"Citation": cls.citation}
    if issubclass(cls, Method):
        facts |= _describe_method(cls)
    else:
        facts["Draws"] = f"{cls.default_draws} by default, up to {cls.max_draws:,}"
    facts["On the boards"] = describe_labels(plugin.name, "methods" if issubclass(cls, Method) else "datasets")
    facts["Libraries"] = ", ".join(sorted(plugin.libraries))
    paragraphs = [" ".join(paragraph.split()) for paragraph in inspect.cleandoc(cls.__doc__ or "").split("\n\n")]
    return PluginCard(
        plugin.name, paragraphs, {key: text for key, text in facts.items() if text}, _build_parameter_table(cls)
    )


def _build_parameter_table(cls: type) -> Table | None:
    search_space = getattr(cls, "search_space", {})
    header = ["Parameter", "Default", "Allowed", *(["Searched"] if search_space else []), "Meaning"]
    rows = []
    for name, parameter in get_parameters(cls).items():
        searched = [_format_distribution(search_space.get(name))] if search_space else []
        rows.append(
            [name, format_spec_value(parameter.default), parameter.allowed_values, *searched, parameter.description]
        )
    return Table("Parameters", header, rows, text_columns=tuple(range(len(header))), wraps_text=True) if rows else None


def _describe_method(cls: type[Method]) -> dict[str, str]:
    limits, kinds = cls.limits, ("outcomes", "effects", "policy", "intervals")
    predictions = ", ".join(kind for kind in kinds if kind in cls.get_prediction_kinds("effects"))
    policy_predictions = ", ".join(kind for kind in kinds if kind in cls.get_prediction_kinds("policy"))
    if policy_predictions != predictions:
        predictions += f" (on policy datasets: {policy_predictions})"
    maxima = {"arms": limits.max_arms, "rows": limits.max_rows}
    restrictions = [f"at most {maximum:,} {noun}" for noun, maximum in maxima.items() if maximum]
    if limits.outcomes != Method.limits.outcomes:
        restrictions.append(f"{' or '.join(limits.outcomes)} outcomes")
    traits = {
        "stops early on validation rows": cls.early_stopping,
        "fits many at once": cls.has_fit_many(),
        "can use a GPU": cls.uses_gpu,
    }
    return {
        "Setting": cls.sample_type.SETTING if cls.sample_type is not Sample else "",
        "Predicts": predictions,
        "Limits": "; ".join(restrictions),
        "Training": "; ".join(trait for trait, has_trait in traits.items() if has_trait),
        "External software": cls.external.description if cls.external else "",
        "Cannot run here": (cls.external and cls.external.get_skip_reason()) or "",
    }


def _format_distribution(distribution: Any) -> str:
    """Describe an Optuna distribution, which is None for a parameter that is not tuned."""
    if distribution is None:
        return EMPTY_CELL
    if hasattr(distribution, "choices"):
        return ", ".join(map(format_spec_value, distribution.choices))
    bounds = f"{format_spec_value(distribution.low)} to {format_spec_value(distribution.high)}"
    return f"{bounds}, log scale" if distribution.log else bounds
