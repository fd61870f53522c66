"""Resolve the column names in the user's options, and check that their roles do not conflict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ctbench.contracts import UsageError
from ctbench.tables.censoring import NO_EVENT
from ctbench.tables.options import ALL_COLUMNS, NO_COLUMN, TableOptions
from ctbench.tables.raw_table import RawTable, normalize_key


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of each role, as the table spells them. A role that takes one optional column is a list of 0 or 1.

    Attributes:
        explicit_covariates: The covariates that `--covariates` lists by name, and not through "all".
        covariates: All candidate covariates, in the table's order.
        other_outcomes: The other outcomes of the same analysis, which were measured after treatment too.

    Every other field holds the columns of the option of the same name.
    """

    treatment: str
    outcome: str
    cluster: list[str]
    weights: list[str]
    frequency_weights: list[str]
    event: list[str]
    instrument: list[str]
    rule: list[str]
    propensity: list[str]
    truth: list[str]
    by: list[str]
    categorical: list[str]
    exclude: list[str]
    explicit_covariates: list[str]
    covariates: list[str]
    other_outcomes: list[str]

    @classmethod
    def from_options(cls, table: RawTable, options: TableOptions, other_outcomes: Sequence[str] = ()) -> Self:
        """Return the columns of `table` that `options` and `other_outcomes` name.

        Raises:
            UsageError: If a column does not exist, or has conflicting roles.
        """
        event = None if normalize_key(options.event) == NO_EVENT else options.event
        single_columns = {
            "weights": options.weights,
            "event": event,
            "instrument": options.instrument,
            "rule": options.rule,
        }
        for role, name in (("cluster", options.cluster), ("frequency_weights", options.frequency_weights)):
            single_columns[role] = None if normalize_key(name) == NO_COLUMN and not table.has_column(name) else name
        fields = {role: [table.resolve_name(name)] if name else [] for role, name in single_columns.items()}
        for role in ("propensity", "truth", "by", "categorical", "exclude"):
            fields[role] = _resolve_names(table, getattr(options, role))
        fields["other_outcomes"] = list(other_outcomes)
        entries = _split_entries(table, options.covariates)
        explicit_names = _resolve_names(table, [entry for entry in entries if normalize_key(entry) != ALL_COLUMNS])
        treatment, outcome = table.resolve_name(options.treatment), table.resolve_name(options.outcome)
        roles = cls(treatment, outcome, explicit_covariates=explicit_names, covariates=[], **fields)
        roles._check_conflicts(table.name)

        uses_all = not entries or ALL_COLUMNS in map(normalize_key, entries)
        implicit_names = set(table.frame.columns) - set(roles.reserved_columns) if uses_all else set()
        names = {*explicit_names, *roles.by, *implicit_names} - set(roles.exclude)
        return replace(roles, covariates=[table.resolve_name(name) for name in table.frame.columns if name in names])

    @property
    def reserved_columns(self) -> list[str]:
        """The columns whose role excludes them from `--covariates all`."""
        single_columns = [*self.cluster, *self.weights, *self.frequency_weights, *self.event, *self.rule]
        single_columns += self.instrument
        return [self.treatment, self.outcome, *self.other_outcomes, *single_columns, *self.propensity, *self.truth]

    @property
    def used_columns(self) -> list[str]:
        """The columns that have any role."""
        return [*self.reserved_columns, *self.covariates, *self.by]

    def _check_conflicts(self, table_name: str) -> None:
        if self.treatment in self.instrument:
            raise UsageError(
                f"{table_name}: {self.treatment!r} is both the treatment and the instrument. Pass the offer as "
                "--instrument and what was received as --treatment. For the effect of the offer, omit --instrument."
            )
        if conflicts := [name for name, count in Counter(self.reserved_columns).items() if count > 1]:
            raise UsageError(f"{table_name}: column {conflicts[0]!r} has two roles. Give each role its own column.")
        primary_names = [self.treatment, self.outcome, *self.other_outcomes, *self.event]
        for option, names, forbidden_names, description in (
            ("--covariates", self.explicit_covariates, primary_names, "the treatment or the outcome"),
            ("--by", self.by, primary_names, "the treatment or the outcome"),
            ("--covariates", self.explicit_covariates, self.instrument, "the instrument, which is never a covariate"),
            ("--by", self.by, self.instrument, "the instrument"),
            ("--covariates", self.explicit_covariates, self.frequency_weights, "the frequency weight"),
            ("--covariates", self.explicit_covariates, self.truth, "the truth, which no method may see"),
        ):
            if conflicts := [name for name in names if name in forbidden_names]:
                raise UsageError(f"{table_name}: {conflicts[0]!r} is {description}. Remove it from {option}.")


def _split_entries(table: RawTable, arguments: Sequence[str]) -> list[str]:
    """Split each argument at commas, unless it is a column's name."""
    known_keys = set(map(normalize_key, table.frame.columns))
    groups = ([text] if normalize_key(text) in known_keys else str(text).split(",") for text in arguments)
    return [entry for group in groups for entry in group if normalize_key(entry)]


def _resolve_names(table: RawTable, arguments: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(table.resolve_name, _split_entries(table, arguments))))
