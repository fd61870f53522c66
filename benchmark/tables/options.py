"""The options that describe a user's table, declared once for the Python API and the command line.

To add an option, add a field to `TableOptions`, and list the types that callers may pass in the `TypedDict` of the
functions that accept it. Signatures, docstrings and command-line options are generated from those two declarations.

`ctbench --help` imports this module, so it must not import numpy.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ctbench.contracts import Goal

ALL_COLUMNS = "all"  # in `covariates`, it stands for every usable column that has no other role
NO_COLUMN = "none"  # for `cluster` and `frequency_weights`, it declares that the table has no such column
MISSING_OUTCOME_MODES = ("adjust", "zero", "drop")

type ColumnNames = str | Iterable[str]
type ColumnOrValues = str | ArrayLike
type Costs = Mapping[Any, Any] | str | Iterable[str]
type Labels = Mapping[str, str] | str | Iterable[str]
type MissingCodes = str | float | Iterable[str | float] | Mapping[str, Any]


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option.

    Attributes:
        default: The value that applies if the option is omitted, or `dataclasses.MISSING` if it is required.
        metavar: The placeholder for its value in `--help`, or None for a flag.
        description: Its documentation, worded to suit both `--help` and a docstring.
        accepts_values: Whether Python callers may pass a value for each row instead of a column name.
    """

    default: object
    metavar: str | None
    description: str
    accepts_values: bool = False

    @property
    def is_list(self) -> bool:
        """Whether the option holds a sequence, for which a single entry may stand."""
        return self.default == ()

    @property
    def keyword_default(self) -> object:
        """The default that a Python signature shows."""
        return None if self.default in (MISSING, {}) else self.default


def _declare(default: object, metavar: str | None, description: str, *, accepts_values: bool = False) -> Any:
    """Return a dataclass field that carries its `OptionSpec`."""
    metadata = {"spec": OptionSpec(default, metavar, description, accepts_values)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class TableOptions:
    """The table options of `analyze`, `run --data` and `fit`, with every column given by name.

    The order of the fields is part of the dataset name in stored records, so add new fields at the end.
    """

    treatment: str = _declare(MISSING, "COL", "The column of treatment arms. A table needs it.", accepts_values=True)
    outcome: str = _declare(
        MISSING,
        "COL",
        "The column of outcomes: numbers, two labels, or `COL=VALUE` to count one value as 1. A table needs it.",
        accepts_values=True,
    )
    covariates: Sequence[str] = _declare((), "COLS", "The columns measured before treatment, or `all`.")
    exclude: Sequence[str] = _declare((), "COLS", "The columns measured after treatment. All others are covariates.")
    categorical: Sequence[str] = _declare((), "COLS", "Numeric columns whose values are category codes.")
    control: object = _declare(None, "ARM", "The arm that effects are measured against, if its name does not show it.")
    minimize: bool = _declare(False, None, "Treat a lower outcome as better.")
    propensity: Sequence[str] = _declare(
        (), "COLS", "Known propensity scores: columns, or numbers that hold for all rows.", accepts_values=True
    )
    cluster: str | None = _declare(
        None, "COL", "The column that groups dependent rows, such as a school, or `none`.", accepts_values=True
    )
    goal: Goal = _declare("effects", "effects|policy", "Whether Deep-Treat and PONET train outcome or policy heads.")
    missing: Sequence[str] = _declare((), "CODE", "Codes for a missing value, such as -99, or `COL=CODE`.")
    decimal: str | None = _declare(None, "MARK", "The decimal mark, `.` or `,`, if a number like 1,234 is ambiguous.")
    sheet: str | None = _declare(None, "NAME", "The sheet to read, if a workbook has several.")
    truth: Sequence[str] = _declare(
        (), "COLS", "Columns of known potential outcomes, one per arm, to score against.", accepts_values=True
    )
    weights: str | None = _declare(None, "COL", "The column of sampling weights.", accepts_values=True)
    event: str | None = _declare(
        None, "COL", "The event indicator of a time-to-event outcome: 0 or no where censored.", accepts_values=True
    )
    horizon: float | None = _declare(
        None, "T", "With an event indicator, effects are on the restricted mean survival time (RMST) up to this time."
    )
    cost: Mapping[object, float] = _declare({}, "ARM=AMOUNT", "The costs of the arms, in the outcome's units.")
    budget: float | None = _declare(None, "SHARE", "The largest share of rows that may get an arm other than control.")
    by: Sequence[str] = _declare((), "COLS", "Also report effects in these columns' subgroups.", accepts_values=True)
    rule: str | None = _declare(None, "COL", "Also evaluate this column of recommended arms.", accepts_values=True)
    missing_outcomes: str | None = _declare(
        None,
        "|".join(MISSING_OUTCOME_MODES),
        "`adjust` models which outcomes are missing, `zero` reads blanks as 0, and `drop` uses complete rows only. "
        "The default adjusts, but stops if blanks may mean 0.",
    )
    frequency_weights: str | None = _declare(
        None, "COL", "The column that counts the identical rows that each row stands for.", accepts_values=True
    )
    instrument: str | None = _declare(
        None,
        "COL",
        "A two-valued instrument, such as the randomised offer. `COL=VALUE` names the value that encourages.",
        accepts_values=True,
    )
    dose: bool = _declare(False, None, "Treat the treatment column as a continuous dose or price.")
    competing_event: Sequence[str] = _declare((), "VALUE", "A value of the event column that rules the event out.")

    @property
    def header_names(self) -> list[str]:
        """The column names that identify a file's header line. The outcome may be given as `COL=VALUE`."""
        return [self.treatment, self.outcome, str(self.outcome).partition("=")[0]]


OPTION_SPECS: dict[str, OptionSpec] = {option.name: option.metadata["spec"] for option in fields(TableOptions)} | {
    "extrapolate": OptionSpec(False, None, "Predict even if a column is empty or far outside its training range.")
}


class ReadKeywords(TypedDict, total=False):
    """The keywords that control how cells are read. Here and in the subclasses, None selects the default."""

    missing: MissingCodes | None
    decimal: str | None
    sheet: str | None


class NewRowKeywords(ReadKeywords, total=False):
    """The keywords of `ctbench predict` and of every `FittedModel` method that takes rows."""

    extrapolate: bool


class TableKeywords(ReadKeywords, total=False):
    """The keywords that `analyze`, `run` and `fit` share."""

    treatment: ColumnOrValues | None
    outcome: ColumnOrValues | None
    covariates: ColumnNames | None
    exclude: ColumnNames | None
    categorical: ColumnNames | None
    control: object
    minimize: bool | None
    propensity: ColumnOrValues | None
    cluster: ColumnOrValues | None
    weights: ColumnOrValues | None
    event: ColumnOrValues | None
    horizon: float | None
    cost: Costs | None
    budget: float | None
    missing_outcomes: Literal["adjust", "zero", "drop"] | None
    frequency_weights: ColumnOrValues | None
    instrument: ColumnOrValues | None
    dose: bool | None


class AnalyzeKeywords(TableKeywords, total=False):
    """The table keywords of `analyze`."""

    by: ColumnOrValues | None
    rule: ColumnOrValues | None
    competing_event: object


class FitKeywords(TableKeywords, total=False):
    """The table keywords of the command `ctbench fit`."""

    goal: Literal["effects", "policy"] | None


class RunKeywords(FitKeywords, total=False):
    """The table keywords of `run`, and of `fit` in Python."""

    truth: ColumnOrValues | None


def split_parameters(function: Callable[..., object]) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """Return the named parameters of `function`, and one for each keyword of its `**keywords: Unpack[...]`."""
    *parameters, variadic = inspect.signature(function).parameters.values()
    types = get_args(variadic.annotation)[0].__annotations__
    return parameters, [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=spec.keyword_default, annotation=types[name])
        for name, spec in OPTION_SPECS.items()
        if name in types
    ]


def expand_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function that takes `**keywords: Unpack[...]`, so that `help()` lists each keyword.

    Args:
        function: The function. The `**keywords` line of its docstring is replaced by the keywords' descriptions.

    Returns:
        A function with the expanded signature, which raises `UsageError` for an unknown keyword.
    """
    parameters, keywords = split_parameters(function)
    signature = inspect.signature(function).replace(parameters=[*parameters, *keywords])

    @wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if unknown_names := [name for name in kwargs if name not in signature.parameters]:
            from ctbench.contracts.errors import build_unknown_name_error

            raise build_unknown_name_error("option", unknown_names[0], signature.parameters.keys() - {"self"})
        return function(*args, **kwargs)

    descriptions = "\n".join(_document_keyword(keyword.name) for keyword in keywords)
    call_checked.__doc__ = re.sub(r"(?m)^ +\*\*\w+: .*$", descriptions, inspect.getdoc(function) or "")
    vars(call_checked)["__signature__"] = signature
    return call_checked


def _document_keyword(name: str) -> str:
    """Return the option's entry in the `Args:` section of a docstring."""
    spec = OPTION_SPECS[name]
    text = f"{name}: {spec.description}" + (" Also accepts the values, one per row." if spec.accepts_values else "")
    return textwrap.fill(text, 112, initial_indent=" " * 4, subsequent_indent=" " * 8)
