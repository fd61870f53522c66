"""Add covariates derived from the user's: calendar fields of dates, and balancing scores of many-level categories."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.estimation.balancing import (
    compute_balancing_scores,
    compute_dose_balancing_scores,
    has_within_level_variation,
)
from ctbench.estimation.overlap import MIN_EXPECTED_ROWS
from ctbench.tables.clusters import merge_clusters
from ctbench.tables.column_roles import ColumnRoles
from ctbench.tables.dates import WEEKDAYS, compute_calendar_field, factorize_days, select_calendar_fields
from ctbench.tables.dose_grid import assign_dose_strata
from ctbench.tables.encoding import MAX_ENCODED_LEVELS, MISSING_LEVEL, POOLED_LEVEL, Encoder
from ctbench.tables.schema import ColumnSchema, TableSchema
from ctbench.tables.study import Study
from ctbench.tables.treatment import Treatment

MIN_ROWS_PER_LARGE_LEVEL = 100
MIN_SMALL_LEVELS = 20  # with this many, regularized indicators leave residual confounding


def add_derived_covariates(study: Study, roles: ColumnRoles, identifiers: Sequence[str], infer_clusters: bool) -> Study:
    """Return the study with derived covariates and inferred clusters, which its notes describe.

    Args:
        study: A study of a user's table. Its covariates include the cluster column and `identifiers` as categoricals.
        roles: The columns of each role.
        identifiers: The repeated identifiers. Like the cluster column, they only group rows, and get no indicators.
        infer_clusters: Whether identifiers and many-level categories may define clusters.

    Raises:
        UsageError: If an explicit covariate cannot be adjusted for, or no covariate remains.
    """
    builder, grouping_names = _StudyBuilder(study, roles, identifiers, infer_clusters), (*roles.cluster, *identifiers)
    for name in grouping_names:
        builder.add_grouping(name)
    for name, values in study.covariates.items():
        if name in grouping_names:
            continue
        if builder.schemas[name].derivation == "date":
            builder.add_date(name, values.to_numpy())
        elif values.dtype != float:
            builder.add_category(name)
    return builder.build_study()


class _StudyBuilder:
    def __init__(self, study: Study, roles: ColumnRoles, identifiers: Sequence[str], infer_clusters: bool) -> None:
        assert study.metadata is not None
        self.study, self.metadata, self.roles, self.identifiers = study, study.metadata, roles, identifiers
        self.clusters, self.has_clusters, self.infer_clusters = study.clusters, bool(roles.cluster), infer_clusters
        self.columns: dict[str, Any] = dict(study.covariates.items())
        self.schemas, self.display_labels = dict(study.metadata.schema.columns), dict(study.metadata.display_labels)
        self.warnings, self.treatment = list(study.metadata.warnings), study.treatment
        self.assignment, self.noun = self.treatment.assignment, self.treatment.assignment_noun
        self.levels_to_score: dict[str, tuple[Integers, Sequence[str]]] = {}  # by column: row codes and level keys

    def add_grouping(self, name: str) -> None:
        values = self.columns.pop(name)
        codes = values.cat.codes.to_numpy(np.int64)
        if name in self.identifiers and self.infer_clusters:
            self._merge_into_clusters(name, codes - 1, "is a repeated identifier")
        if name in self.roles.exclude:
            return
        if self.study.propensity is not None:  # it adjusts for the levels, and scores would reveal a row's arm
            if name in self.roles.explicit_covariates and name in self.roles.cluster:
                self.columns[name] = values
            return
        if has_within_level_variation(codes, self.assignment):
            self.levels_to_score[name] = codes, values.cat.categories
        elif name in self.roles.explicit_covariates:
            raise self._build_assignment_error(name)
        elif len(np.unique(codes * len(self.study.arms) + self.assignment)) > len(np.unique(codes)):
            note = f"Most levels of {name} have one {self.noun}, so {self.noun}s are compared across its levels."
            self.study.notes.append(note)

    def add_category(self, name: str) -> None:
        values = self.columns[name]
        codes = values.cat.codes.to_numpy(np.int64)
        counts = np.bincount(codes, minlength=len(values.cat.categories))
        has_many_levels = np.count_nonzero(counts) > MAX_ENCODED_LEVELS
        small_level_count = np.count_nonzero((counts > 0) & (counts < MIN_ROWS_PER_LARGE_LEVEL))
        if not has_many_levels and small_level_count < MIN_SMALL_LEVELS:
            return
        if not has_within_level_variation(codes, self.assignment):
            if name in self.roles.explicit_covariates and self.study.propensity is None:
                raise self._build_assignment_error(name)
            reason = f"has one {self.noun} in most levels"
            if self.infer_clusters and self._merge_into_clusters(name, codes - 1, reason):
                del self.columns[name]
                return
        if self.study.propensity is not None:
            return
        self.levels_to_score[name] = codes, values.cat.categories
        if not has_many_levels:
            return
        is_large = counts > max(MIN_ROWS_PER_LARGE_LEVEL - 1, np.sort(counts)[-MAX_ENCODED_LEVELS])
        if self.infer_clusters and not self.has_clusters:
            self._merge_into_clusters(name, np.where(is_large[codes], -1, codes), "has many small levels")
        self._pool_small_levels(name, is_large)

    def add_date(self, name: str, days: Floats) -> None:
        for field in select_calendar_fields(days):
            spellings = {day.lower(): day for day in WEEKDAYS} if field == "weekday" else {}
            schema = ColumnSchema(source=name, derivation=field, spellings=spellings)
            self._add_column(f"{name} ({field})", compute_calendar_field(days, field), schema, spellings)
        codes, day_keys = factorize_days(days)
        strata = self.assignment if self.study.dose is None else assign_dose_strata(self.study.dose)
        has_large_days = len(day_keys) > 2 and np.bincount(strata).min() >= MIN_EXPECTED_ROWS * len(day_keys)
        if has_large_days and self.study.propensity is None and has_within_level_variation(codes + 1, self.assignment):
            self.levels_to_score[name] = codes + 1, [MISSING_LEVEL, *day_keys]

    def build_study(self) -> Study:
        size_names = [self._add_scores(name, codes, keys) for name, (codes, keys) in self.levels_to_score.items()]
        if not self.columns:
            raise UsageError(
                f"{self.metadata.table_name}: no covariate is left besides clusters. Name one in --covariates."
            )
        sources = dict.fromkeys(self.schemas[name].source or name for name in self.columns)
        schemas = {name: self.schemas[name] for name in (*sources, *self.columns)}
        metadata = replace(
            self.metadata,
            covariates=[name for name in self.study.covariates if name in sources and name not in self.identifiers],
            display_labels=self.display_labels,
            warnings=self.warnings,
            schema=TableSchema(self.metadata.schema.decimal, schemas),
        )
        study = replace(self.study, covariates=pd.DataFrame(self.columns, copy=False), clusters=self.clusters)
        return replace(study, metadata=metadata, level_size_covariates=size_names if study.dose is None else ())

    def _add_scores(self, name: str, codes: Integers, keys: Sequence[str]) -> str:
        """Add each level's log size, then its arm shares, then its other scores. Return the first column's name."""
        other_covariates = pd.DataFrame({key: values for key, values in self.columns.items() if key != name})
        x: Floats = np.empty((len(codes), 0))
        if len(other_covariates):
            x = Encoder.from_covariates(other_covariates).encode(other_covariates)
        study, counts = self.study, np.bincount(codes)
        scores = {"log size": np.log(np.maximum(counts, 1))}
        scores |= _compute_named_scores(codes, self.treatment, x, study.weights)
        is_identifier, level_keys = name in self.identifiers, np.asarray(keys, dtype=object)
        assert self.metadata.people is not None
        is_common = self.metadata.people.find_common_levels(codes, len(counts))
        stored_levels = np.flatnonzero(is_common & (not is_identifier))
        is_optional = is_identifier or (name in self.roles.cluster and name not in self.roles.explicit_covariates)
        if name not in self.columns:  # a model file need not name the levels that have no indicator
            self.schemas[name] = replace(self.schemas[name], spellings={}, is_optional=is_optional)
        added_names = []
        for kind, values in scores.items():
            level_scores = dict(zip(level_keys[stored_levels], values[stored_levels].tolist(), strict=True))
            schema = ColumnSchema(source=name, derivation="level", level_scores=level_scores)
            added_names.append(self._add_column(f"{name} ({kind})", values[codes], schema, {}))
        unit = "days" if self.schemas[name].derivation == "date" else "levels"
        subject = f"{self.noun.capitalize()}s"
        study.notes.append(f"{subject} are compared within the {np.count_nonzero(counts):,} {unit} of {name}.")
        return added_names[0]

    def _add_column(self, name: str, values: Any, schema: ColumnSchema, display_labels: Mapping[Any, object]) -> str:
        while name in self.schemas:
            name += "_"
        self.columns[name], self.schemas[name], self.display_labels[name] = values, schema, display_labels
        return name

    def _pool_small_levels(self, name: str, is_large: Booleans) -> None:
        values = self.columns[name]
        if not is_large.any():
            del self.columns[name]
            return
        keys = np.where(is_large, values.cat.categories, POOLED_LEVEL)
        self.columns[name] = pd.Categorical(keys[values.cat.codes])
        spellings = {key: spelling for key, spelling in self.schemas[name].spellings.items() if key in set(keys)}
        self.schemas[name] = replace(self.schemas[name], spellings=spellings)

    def _merge_into_clusters(self, name: str, codes: Integers, reason: str) -> bool:
        """Put the rows of each code in one cluster, and return whether that was possible."""
        clusters = merge_clusters(self.clusters, codes)
        if clusters is None:
            if name in self.identifiers:
                self.warnings.append(
                    f"Check that rows with one {name} in different clusters are independent: it {reason}, but cuts "
                    f"across them. If they are not, pass --cluster {shlex.quote(name)}."
                )
            return False
        if not self.has_clusters or not np.array_equal(clusters, pd.factorize(self.clusters)[0]):
            self.study.notes.append(
                f"Clusters: {clusters.max() + 1:,}, as {name} {reason}. Folds and intervals keep each one together."
            )
        self.clusters, self.has_clusters = clusters, True
        return True

    def _build_assignment_error(self, name: str) -> UsageError:
        return UsageError(
            f"{self.metadata.table_name}: cannot adjust for {name!r}, because most of its levels have only one "
            f"{self.noun}. Remove it from --covariates. If whole levels were assigned one, pass --cluster "
            f"{shlex.quote(name)}."
        )


def _compute_named_scores(
    codes: Integers, treatment: Treatment, x: Floats, weights: Floats | None
) -> dict[str, Floats]:
    """Return each balancing score of the levels `codes` (n), by the name of its covariate, such as "share of drug"."""
    names: Sequence[object]
    if treatment.dose is not None:
        names, scores = ["the dose"], compute_dose_balancing_scores(codes, treatment.dose, x, weights)
    else:
        names = (treatment.instrument_names or treatment.arms)[1:]
        scores = compute_balancing_scores(codes, treatment.assignment, x, weights)
    return {
        f"{kind} of {name}": values
        for kind, matrix in scores.items()
        for name, values in zip(names, matrix.T, strict=True)
    }
