"""How an analysis was requested, written out as the commands that repeat it and that fit a model from it."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctbench.tables.command_lines import format_arguments, get_changed_options
from ctbench.tables.options import ALL_COLUMNS, ReadKeywords, TableOptions
from ctbench.tables.study import TableMetadata

PATH_OPTIONS = ("data", "method", "model", "plugin_source")


@dataclass(frozen=True)
class Variable:
    """An argument that was a Python object, such as a data frame. A printed call refers to it by `name`."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PluginFile:
    """A method that was given as a file at `path`, followed by `parameters` such as ":k=5"."""

    path: Path
    parameters: str


type MethodArgument = str | PluginFile | Variable


@dataclass(frozen=True)
class Invocation:
    """The arguments of one call of `analyze`. They are written for a shell, unless one was a Python object.

    Attributes:
        data: The table's file, or the variable that stands for a data frame.
        options: The table options.
        value_options: The table options that were given as a value for each row.
        outcomes: By `TableMetadata.outcome`, the argument that selected each outcome.
        methods: By its spec, the argument that selected each method.
        seed: The random seed.
        other_keywords: The remaining keywords of `analyze` that differ from their defaults. Files are `Path`s.
    """

    data: Path | Variable
    options: TableOptions
    value_options: Collection[str]
    outcomes: Mapping[str, str]
    methods: Mapping[str, MethodArgument]
    seed: int
    other_keywords: Mapping[str, object]

    @property
    def is_python(self) -> bool:
        """Whether the call cannot be written as a shell command."""
        arguments = [self.data, *self.methods.values(), *self.other_keywords.values()]
        return bool(self.value_options) or any(isinstance(argument, Variable) for argument in arguments)

    def format_analyze_command(self) -> str:
        """Return the command that repeats the analysis. It names files without their directories."""
        outcomes = list(self.outcomes.values())
        keywords = self._get_table_keywords(outcomes if len(outcomes) > 1 else outcomes[0])
        keywords["methods" if self.is_python else "method"] = list(self.methods.values())
        return self._format_call("analyze", keywords | {**self.other_keywords, "seed": self.seed}, False)

    def format_model_commands(self, metadata: TableMetadata, method: str, *, with_directories: bool) -> tuple[str, str]:
        """Return the commands that fit a method as the analysis read its table, and that apply the model to that table.

        Args:
            metadata: The description of the table, for one of the outcomes.
            method: The spec of one of `methods`.
            with_directories: Whether files keep the directories with which they were given.
        """
        keywords = self._get_table_keywords(self.outcomes[metadata.outcome])
        # `fit` has no --by, --rule or second outcome, so their columns must be included or excluded by name.
        subgroups, rule = keywords.pop("by", ()), keywords.pop("rule", None)
        if self.options.covariates and ALL_COLUMNS not in self.options.covariates and "by" not in self.value_options:
            keywords["covariates"] = tuple(dict.fromkeys((*self.options.covariates, *subgroups)))
        is_rule_excluded = isinstance(rule, str) and rule not in metadata.covariates
        if exclusions := (*self.options.exclude, *metadata.other_outcomes, *([rule] if is_rule_excluded else [])):
            keywords["exclude"] = exclusions
        keywords |= {"method": self.methods[method]} | ({"seed": self.seed} if self.seed else {})
        fit_command = self._format_call("fit", keywords, with_directories)

        reading = {name: value for name, value in keywords.items() if name in ReadKeywords.__annotations__}
        if self.is_python:
            arguments = [repr(_to_literal(self.data, with_directories)), *_format_keywords(reading)]
            return f"model = {fit_command}", f"model.predict({', '.join(arguments)})"
        stem = "-".join(re.findall(r"\w+", metadata.outcome))[:40] or "outcome"
        model_file = shlex.quote(f"{stem}-{method.partition(':')[0]}.model")
        reading |= {"trust_code": True} if isinstance(self.methods[method], PluginFile) else {}
        reading |= {"output": f"{stem}-recommendations.csv"}
        predict_command = self._format_call(f"predict {model_file}", {"data": self.data, **reading}, with_directories)
        return f"{fit_command} --output {model_file}", predict_command

    def _get_table_keywords(self, outcome: str | Sequence[str]) -> dict[str, Any]:
        keywords = {"data": self.data, **get_changed_options(self.options), "outcome": outcome}
        return keywords | {name: Variable(name) for name in self.value_options}

    def _format_call(self, command: str, keywords: Mapping[str, object], with_directories: bool) -> str:
        keywords = {name: _to_literal(value, with_directories) for name, value in keywords.items()}
        if self.is_python:
            return f"ctbench.{command}({', '.join(_format_keywords(keywords))})"
        return f"ctbench {command} {format_arguments(keywords, verbatim=PATH_OPTIONS)}"


def _format_keywords(keywords: Mapping[str, object]) -> list[str]:
    return [f"{name}={value!r}" for name, value in keywords.items()]


def _to_literal(value: object, with_directories: bool) -> object:
    """Return `value` with each file as text, and each NumPy scalar as a plain one."""
    match value:
        case list() | tuple():
            return [_to_literal(entry, with_directories) for entry in value]
        case Mapping():
            return {_to_literal(key, with_directories): entry for key, entry in value.items()}
        case PluginFile(path, parameters):
            return f"{path if with_directories and len(path.parts) > 1 else './' + path.name}{parameters}"
        case Path():
            return str(value) if with_directories else value.name
    return value.item() if isinstance(value, np.generic) else value
