"""Parse the `--label` option, which gives columns words and units in a report."""

from collections.abc import Iterable, Mapping

from ctbench.contracts import UsageError
from ctbench.tables.options import Labels
from ctbench.tables.raw_table import RawTable, normalize_text


def parse_labels(option: Labels | None, table: RawTable) -> dict[str, str]:
    """Return the text that `option` gives each column, by the spelling of `table`.

    Args:
        option: A mapping from column to text, or one or more strings such as "sbp=Systolic pressure (mmHg)".
        table: The user's table.

    Raises:
        UsageError: If a column does not exist, a text is empty, or a column gets two texts.
    """
    if isinstance(option, Mapping):
        pairs = list(option.items())
    else:
        entries = option if isinstance(option, Iterable) and not isinstance(option, str) else [option]
        pairs = [_split_entry(str(entry), table) for entry in entries if entry is not None]
    labels: dict[str, str] = {}
    for name, raw_text in pairs:
        column = table.resolve_name(name)
        if not isinstance(raw_text, str) or not (text := normalize_text(raw_text)):
            raise UsageError(f"--label needs text for column {column!r}; found {raw_text!r}.")
        if labels.setdefault(column, text) != text:
            raise UsageError(f"--label gives column {column!r} two texts, {labels[column]!r} and {text!r}. Keep one.")
    if len(set(labels.values())) < len(labels):
        raise UsageError("--label gives two columns the same text, so a report could not tell them apart.")
    return labels


def _split_entry(entry: str, table: RawTable) -> tuple[str, str]:
    """Split `entry` at the first equals sign that follows a column's name, since either side may contain one."""
    indices = [index for index, character in enumerate(entry) if character == "="]
    if not indices:
        raise UsageError(f"--label takes COL=TEXT, such as 'sbp=Systolic pressure (mmHg)', and not {entry!r}.")
    index = next((index for index in indices if table.has_column(entry[:index])), indices[0])
    return entry[:index], entry[index + 1 :]
