"""Refuse the table options that do not apply to a dose or to an instrument."""

from ctbench.contracts import UsageError
from ctbench.tables.censoring import NO_EVENT
from ctbench.tables.command_lines import get_changed_options
from ctbench.tables.options import TableOptions
from ctbench.tables.raw_table import normalize_key

INCOMPATIBLE_OPTIONS = {  # by the option that selects a problem setting: the reason why another cannot join it
    "dose": {
        "instrument": "an instrument needs a treatment with two arms",
        "control": "doses are compared along a curve, and none is the control",
        "cost": "a cost belongs to an arm. Subtract each row's cost from its outcome instead",
        "budget": "a budget limits the rows that get an arm other than the control, and doses have no control",
        "propensity": "a propensity score belongs to an arm, and the distribution of the doses is always estimated",
        "truth": "it needs a column for each arm",
        "event": "censoring is modelled within each arm. Group the doses into arms instead",
    },
    "instrument": {
        "truth": "the compliers' effect is not the difference between two columns",
        "event": "the compliers' effect is not estimated for censored times. Pass the instrument as --treatment for "
        "the effect of the offer",
    },
}


def check_setting_options(options: TableOptions) -> None:
    """Raise `UsageError` for an option that does not apply to a dose or to an instrument."""
    given_names = set(get_changed_options(options))
    if normalize_key(options.event) == NO_EVENT:
        given_names.discard("event")
    for setting, reasons in INCOMPATIBLE_OPTIONS.items():
        if setting in given_names and (name := next((name for name in reasons if name in given_names), None)):
            raise UsageError(f"--{name} cannot be used with --{setting}: {reasons[name]}.")
