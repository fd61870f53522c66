"""Options written out as a command line, for the commands that reports print."""

import shlex
from collections.abc import Mapping
from typing import Any

from ctbench.tables.options import OPTION_SPECS, TableOptions
from ctbench.tables.raw_table import normalize_text


def get_changed_options(options: TableOptions) -> dict[str, Any]:
    """Return the value of each of `options` that differs from its default, by keyword."""
    return {name: value for name, value in vars(options).items() if value != OPTION_SPECS[name].default}


def format_option_values(name: str, value: object) -> list[str]:
    """Return the command-line values that give the option `name` its `value`. A flag that is set has none."""
    if value is True and name != "control":
        return []
    if isinstance(value, Mapping):
        return [f"{normalize_text(key)}={entry}" for key, entry in value.items()]
    return [normalize_text(entry) for entry in (value if isinstance(value, list | tuple) else [value])]


def format_arguments(keywords: Mapping[str, object], *, verbatim: tuple[str, ...] = ("data",)) -> str:
    """Return `keywords` as command-line options, quoted for a POSIX shell.

    Args:
        keywords: The options' values. A sequence or a mapping repeats its option.
        verbatim: The options that hold paths, whose spaces and Unicode form must be kept.
    """
    tokens = []
    for name, value in keywords.items():
        flag, values = f"--{name.replace('_', '-')}", format_option_values(name, value)
        if name in verbatim:
            values = list(map(str, value if isinstance(value, list) else [value]))
        tokens += [token for entry in values for token in (flag, entry)] or [flag]
    return shlex.join(tokens)
