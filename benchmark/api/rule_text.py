"""A fitted method's decision rule as if-else text, in the user's column names and labels."""

from collections.abc import Iterator, Sequence

from ctbench.contracts.rules import Rule, Split
from ctbench.reporting.tables import to_single_line
from ctbench.tables.dates import format_date
from ctbench.tables.encoding import MISSING_LEVEL, Encoder
from ctbench.tables.schema import TableSchema


def format_rule(rule: Rule, arms: Sequence[object], encoder: Encoder, schema: TableSchema) -> str:
    """Return `rule` as indented lines.

    Args:
        rule: A rule over the columns of `encoder`, whose leaves are indices into `arms`.
        arms: The labels of the arms that the method saw.
        encoder: The encoder of the covariates.
        schema: The format of the training columns.
    """

    def format_lines(node: Rule, indent: str) -> Iterator[str]:
        if not isinstance(node, Split):
            yield f"{indent}give {arms[node]}"
            return
        yield f"{indent}if {_format_condition(node, encoder, schema)}:"
        yield from format_lines(node.above, indent + "    ")
        yield f"{indent}else:"
        yield from format_lines(node.below, indent + "    ")

    return "\n".join(map(to_single_line, format_lines(rule, "")))


def _format_condition(split: Split, encoder: Encoder, schema: TableSchema) -> str:
    """Return the condition of the rows that follow `split.above`."""
    name, level = encoder.columns[split.column]
    if level == MISSING_LEVEL:
        return f"{name} is missing"
    column = schema.get_column(name)
    if level is not None:
        return f'{name} is "{column.spellings.get(level, level)}"'
    if column.derivation == "date":
        condition = f"{name} is after {format_date(split.threshold)}"
    elif "1" in column.spellings and 0 <= split.threshold < 1:
        condition = f'{name} is "{column.spellings["1"]}"'
    else:
        condition = f"{name} is above {split.threshold:.15g}"
    includes_missing = name in encoder.flagged and encoder.medians[name] > split.threshold
    return f"{condition} or missing" if includes_missing else condition
