"""The options and the output streams that several commands share."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from copy import copy
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Option
from typer.core import TyperCommand

from ctbench.tables.options import OPTION_SPECS, split_parameters

TABLE_FORMATS = "CSV, Parquet, Excel, Stata, SPSS, SAS or R"

DataOption = Annotated[Path | None, Option("--data", metavar="FILE", description=f"Your table: {TABLE_FORMATS}.")]
StoreOption = Annotated[
    Path | None, Option("--store", description="The results database. [default: $CTBENCH_STORE, or ctbench.db]")
]
TrialsOption = Annotated[
    int | None,
    Option("--trials", description="The number of tuning trials; 0 uses the default parameters. [default: 12]"),
]
TuneOnOption = Annotated[
    str | None,
    Option(
        "--tune-on",
        metavar="LOSS",
        description="The tuning loss: policy, cross-entropy, factual, r-loss, dr-loss or shrunk-dr-loss. "
        "[default: shrunk-dr-loss on a dataset that ranks effects, otherwise policy]",
    ),
]
SeedOption = Annotated[
    int | None,
    Option("--seed", description="The random seed of the methods, the tuner and a table's folds. [default: 0]"),
]


class TableCommand(TyperCommand):
    """A command that refuses different values for a single-valued table option, of which the parser keeps the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        probe, single_valued = copy(self), {}
        probe.params = list(map(copy, self.params))
        for parameter in probe.params:
            is_table_option = parameter.name in (*OPTION_SPECS, "data", "estimand")
            if is_table_option and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                parameter.multiple, single_valued[parameter.name] = True, parameter.opts[0]
        parsed_values = probe.make_parser(ctx).parse_args(list(args))[0]
        for name, flag in single_valued.items():
            if len(values := dict.fromkeys(parsed_values.get(name) or ())) > 1:
                from ctbench.contracts import UsageError

                advice = "Only `ctbench analyze` takes several outcomes." if name == "outcome" else "Keep one."
                raise UsageError(f"{flag} takes one value; found {' and '.join(map(repr, values))}. {advice}")
        return super().parse_args(ctx, args)


def add_table_options[Command: Callable[..., None]](command: Command, repeatable: Collection[str] = ()) -> Command:
    """Give `command` an option, listed after `--data`, for each keyword of its `**keywords: Unpack[...]`.

    An omitted option is passed as None, which selects its default. The options in `repeatable` are passed as lists,
    although one table has only one value for them.
    """
    parameters, keywords = split_parameters(command)
    position = [parameter.name for parameter in parameters].index("data") + 1
    parameters[position:position] = [_build_table_option(keyword, keyword.name in repeatable) for keyword in keywords]
    vars(command)["__signature__"] = inspect.Signature(
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    return command


def _build_table_option(keyword: inspect.Parameter, is_repeatable: bool) -> inspect.Parameter:
    """Return the typer declaration of a table keyword."""
    spec = OPTION_SPECS[keyword.name]
    value_type: Any = float if keyword.annotation == float | None else str
    help_text = spec.description
    if isinstance(spec.default, bool):
        value_type = bool
    elif is_repeatable or isinstance(spec.default, tuple | dict):
        value_type, help_text = list[str], f"{help_text} Repeatable."
    elif isinstance(spec.default, str):
        help_text += f" [default: {spec.default}]"
    option = Option(f"--{keyword.name.replace('_', '-')}", metavar=spec.metavar, description=help_text)
    return keyword.replace(default=None, annotation=Annotated[value_type | None, option])


def print_messages(*messages: object) -> None:
    """Print each message as a line on stderr, without control characters, which a file or a plugin could inject."""
    for message in messages:
        print(re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(message)), file=sys.stderr)


@contextmanager
def reserve_stdout() -> Iterator[TextIO]:
    """Yield the real stdout, for results. All other output from then on, even from native code, goes to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as stream:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield stream
