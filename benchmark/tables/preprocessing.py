"""Turn a user's table and options into a study, with notes on what was read and what was excluded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.contracts.errors import MissingOptionsError, build_unknown_name_error
from ctbench.tables.arms import ArmAssignment, parse_arms
from ctbench.tables.censoring import NO_EVENT, check_uncensored, parse_censoring
from ctbench.tables.clusters import (
    cluster_duplicates,
    find_repeated_identifiers,
    has_identifier_name,
    identify_people,
    parse_clusters,
)
from ctbench.tables.column_roles import ColumnRoles
from ctbench.tables.columns import Column, infer_decimal_format
from ctbench.tables.costs import format_cost_note, order_arm_costs, parse_budget
from ctbench.tables.covariates import EXCLUDED, OTHER_OUTCOME, CovariateParser, build_categorical
from ctbench.tables.derived_covariates import add_derived_covariates
from ctbench.tables.design import parse_potential_outcomes, parse_propensities
from ctbench.tables.doses import parse_doses
from ctbench.tables.duplicates import find_original_rows, make_hashable
from ctbench.tables.groups import parse_rule, parse_subgroups
from ctbench.tables.instruments import (
    format_instrument_note,
    list_instrument_attrition_warnings,
    orient_instrument,
    parse_instrument,
)
from ctbench.tables.leakage import build_covariate_prompt, detect_leakage, report_leakage
from ctbench.tables.missing_codes import check_dashes, check_undeclared_codes
from ctbench.tables.number_parsing import DecimalFormat
from ctbench.tables.options import MISSING_OUTCOME_MODES, TableOptions
from ctbench.tables.outcomes import check_blank_outcomes, parse_outcomes
from ctbench.tables.raw_table import normalize_key
from ctbench.tables.reading import read_table
from ctbench.tables.recoding import RecodedTable, recode_table
from ctbench.tables.schema import ColumnSchema, TableSchema, find_display_labels
from ctbench.tables.setting_options import check_setting_options
from ctbench.tables.study import Study, TableMetadata
from ctbench.tables.treatment import Treatment
from ctbench.tables.weights import (
    check_sampling_weights,
    compute_effective_sample_size,
    parse_frequency_weights,
    parse_sampling_weights,
)

MAX_UNFOLLOWED_SHARE = 0.1
MAX_UNOBSERVABLE_SHARE = 0.1


def prepare_study(
    source: Any,
    options: TableOptions,
    *,
    skip_leakage_checks: bool = False,
    seed: int | None = None,
    other_outcomes: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> Study:
    """Read, validate and type a user's table.

    Args:
        source: A path, a data frame or a `RawTable`.
        options: The role of each column, and the other table options.
        skip_leakage_checks: Whether the user has declared that every covariate was measured before treatment.
        seed: If given, the study's row order depends only on this and on the rows' values, not on the table's order.
        other_outcomes: The columns of the same analysis's other outcomes, which must not be covariates.
        labels: By column, the words that a report shows for it.

    Returns:
        The study, whose notes report what was read and end with the warnings.

    Raises:
        UsageError: If the table or an option is invalid. A `MissingOptionsError` holds the options that resolve an
            ambiguity.
    """
    _check_options(options, seed)
    check_setting_options(options)
    recoded = recode_table(read_table(source, options.header_names, options.sheet), options)
    options, roles = recoded.options, ColumnRoles.from_options(recoded.table, recoded.options, other_outcomes)
    recoded, row_indices = _expand_frequencies(recoded, roles)
    arms = _select_rows(recoded, roles)
    if not arms.is_included.all():
        recoded, row_indices = recoded.take(np.flatnonzero(arms.is_included)), row_indices[arms.is_included]
    table, t, notes, warnings = recoded.table, arms.t, [*arms.notes, *recoded.notes], list(arms.warnings)
    columns = {name: Column(table, name) for name in roles.used_columns}
    decimal = infer_decimal_format(columns.values(), options.decimal, table.separator)

    y = parse_outcomes(columns[roles.outcome], decimal, recoded, notes)
    outcomes, censoring = {roles.outcome: y}, None
    if roles.event:
        event = columns[roles.event[0]]
        raw_event = Column(recoded.raw_events or table, event.name)
        censoring, note = parse_censoring(
            columns[roles.outcome], event, decimal, options.horizon, t, arms.labels, raw_event, options.competing_event
        )
        outcomes[event.name] = np.where(np.isnan(y), np.nan, censoring.causes)
        notes.append(note)
    elif options.event is None and not skip_leakage_checks:
        assigned_names = {*roles.reserved_columns, *roles.explicit_covariates} - {*other_outcomes}
        other_names = [name for name in table.unique_names if name not in assigned_names]
        other_columns = (columns.get(name) or Column(table, name) for name in other_names)
        check_uncensored(columns[roles.outcome], y, other_columns, decimal)

    treatment, instrument = Treatment(t, arms.labels, arms.dose), None
    if roles.instrument:
        instrument = parse_instrument(columns[roles.instrument[0]], recoded.instrument_level, arms, ~np.isnan(y))
        treatment = replace(treatment, instrument=instrument.values, instrument_names=instrument.level_names)
    covariates, original_rows, identifiers = _parse_covariates(columns, roles, decimal, treatment, y, notes)
    ranks = _rank_rows(chain((values for _, values in covariates.items()), [treatment.codes], outcomes.values()))
    distinct_rows = np.flatnonzero(original_rows == np.arange(len(y)))
    distinct_rows = distinct_rows[np.argsort(ranks[distinct_rows], kind="stable")]
    if skip_leakage_checks or options.covariates or options.exclude:
        numbers = {name: values.to_numpy() for name, values in covariates.items() if values.dtype == float}
        numbers = {name: values for name, values in numbers.items() if not columns[name].is_date}
        numbers |= {} if arms.dose is None else {roles.treatment: arms.dose}
        warnings += check_undeclared_codes(table.name, outcomes | numbers, recoded.missing_codes)
    if not skip_leakage_checks:
        leaks = detect_leakage(covariates, treatment, outcomes, distinct_rows[~np.isnan(y[distinct_rows])])
        if not (options.covariates or options.exclude):
            raise build_covariate_prompt(table.name, list(covariates), leaks)
        warnings += report_leakage(table.name, leaks, roles.explicit_covariates, treatment.assignment_noun, notes)
    if instrument:
        instrument = orient_instrument(instrument, t, covariates, distinct_rows, warnings)
        notes.insert(len(arms.notes), format_instrument_note(instrument, t, arms.labels))
        warnings += list_instrument_attrition_warnings(instrument, ~np.isnan(y))

    for name in (*roles.cluster, *identifiers):
        columns.setdefault(name, Column(table, name))
        if name not in covariates:
            covariates = covariates.assign(**{name: build_categorical(columns[name].parse_categories())})
    spellings, schemas = {}, {}
    for name, values in covariates.items():
        spellings[name] = find_display_labels(columns[name], values)
        schemas[name] = ColumnSchema.from_column(columns[name], values, recoded.missing_codes[name], spellings[name])
    metadata = TableMetadata(
        table.name,
        roles.treatment,
        _name_indicator(roles.outcome, recoded.positive_label),
        row_indices,
        arms.dropped_counts,
        spellings,
        {name: parse_subgroups(columns[name], decimal, is_categorical=name in roles.categorical) for name in roles.by},
        parse_rule(columns[roles.rule[0]], arms.labels) if roles.rule else None,
        warnings,
        TableSchema(decimal.table_mark, schemas),
        event=_name_indicator(roles.event[0], recoded.event_label) if roles.event else None,
        column_labels=_label_indicators(labels or {}, recoded, roles),
        other_outcomes=other_outcomes,
        instrument=roles.instrument[0] if instrument else None,
        instrument_labels=instrument.labels if instrument else (),
        people=identify_people(columns, roles.cluster, identifiers, original_rows),
    )
    if labels:
        notes.append(f"Labels: {'; '.join(f'{name} is shown as {label}' for name, label in labels.items())}.")
    study = Study(
        covariates,
        t,
        censoring.restricted_times if censoring else y,
        arms.labels,
        maximize=not options.minimize,
        goal=options.goal,
        notes=notes,
        line_numbers=table.frame.index.to_numpy(),
        censoring=censoring,
        costs=order_arm_costs(options.cost, arms.labels),
        budget=parse_budget(options.budget),
        metadata=metadata,
        dose=arms.dose,
        instrument=instrument.values if instrument else None,
    )
    study = _add_design(study, columns, roles, decimal)
    study = replace(study, clusters=cluster_duplicates(study.clusters, original_rows, table.name, notes))
    if seed is not None:
        study = _shuffle_rows(study, ranks, seed)
    study = add_derived_covariates(study, roles, identifiers, options.cluster is None or bool(roles.cluster))
    assert study.metadata is not None
    _check_outcome_positivity(study)
    study.notes.extend(
        filter(None, [format_cost_note(study.costs, study.budget, study.arms), *study.metadata.warnings])
    )
    return study


def _name_indicator(name: str, positive_label: str | None) -> str:
    return f"{name} ({positive_label})" if positive_label else name


def _label_indicators(labels: Mapping[str, str], recoded: RecodedTable, roles: ColumnRoles) -> dict[str, str]:
    """Return `labels`, with entries for the names that `_name_indicator` gives a labelled outcome and event."""
    indicators = [(roles.outcome, recoded.positive_label), *((name, recoded.event_label) for name in roles.event)]
    return dict(labels) | {
        _name_indicator(name, value): _name_indicator(labels[name], value)
        for name, value in indicators
        if name in labels
    }


def _check_options(options: TableOptions, seed: int | None) -> None:
    if options.goal not in ("effects", "policy"):
        raise build_unknown_name_error("goal", options.goal, ("effects", "policy"))
    parse_budget(options.budget)
    has_event = options.event is not None and normalize_key(options.event) != NO_EVENT
    if options.horizon is not None and not has_event:
        raise UsageError("--horizon needs --event COL, the column that distinguishes an event from a censored time.")
    if options.competing_event and not has_event:
        raise UsageError("--competing-event needs --event COL, the column that holds that value.")
    if options.truth and (has_event or options.weights or options.frequency_weights or options.cost or options.budget):
        raise UsageError("--truth cannot be used with --event, --weights, --frequency-weights, --cost or --budget.")
    if options.missing_outcomes not in (None, *MISSING_OUTCOME_MODES):
        raise build_unknown_name_error("--missing-outcomes mode", str(options.missing_outcomes), MISSING_OUTCOME_MODES)
    if options.missing_outcomes == "zero" and has_event:
        raise UsageError("--missing-outcomes zero cannot be used with --event, because a blank time does not mean 0.")
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise UsageError(f"--seed must be a whole number of 0 or more; found {seed!r}.")


def _expand_frequencies(recoded: RecodedTable, roles: ColumnRoles) -> tuple[RecodedTable, Integers]:
    """Repeat each row by its frequency weight. Also return each resulting row's index in the user's table."""
    table, options, row_indices = recoded.table, recoded.options, np.arange(len(recoded.table.frame))
    if roles.weights and options.frequency_weights is None:
        check_sampling_weights(Column(table, roles.weights[0]), DecimalFormat(options.decimal or "."))
    if not roles.frequency_weights:
        return recoded, row_indices
    columns = (Column(table, name) for name in roles.used_columns)
    decimal = infer_decimal_format(columns, options.decimal, table.separator)
    counts = parse_frequency_weights(Column(table, roles.frequency_weights[0]), decimal)
    note = f"Frequency weights: {roles.frequency_weights[0]}. The {len(counts):,} rows stand for {counts.sum():,}."
    row_indices = np.repeat(row_indices, counts)
    return replace(recoded.take(row_indices), notes=[*recoded.notes, note]), row_indices


def _select_rows(recoded: RecodedTable, roles: ColumnRoles) -> ArmAssignment:
    """Return the usable rows and their arms. A row that is dropped for another reason needs no sampling weight."""
    table, options = recoded.table, recoded.options
    outcome = Column(table, roles.outcome)
    check_dashes(outcome)
    has_outcome = outcome.is_filled | (recoded.is_blank_outcome & (options.missing_outcomes == "zero"))
    if options.missing_outcomes is None and not roles.event:
        check_blank_outcomes(outcome, recoded)
    treatment, drop_missing = Column(table, roles.treatment), options.missing_outcomes == "drop"
    if options.dose:
        columns = (Column(table, name) for name in roles.used_columns)
        decimal = infer_decimal_format(columns, options.decimal, table.separator)
        parse_weighted_arms = partial(
            parse_doses, treatment, decimal, has_outcome, recoded.is_blank_arm, drop_missing=drop_missing
        )
    else:
        arguments = options.control, recoded.missing_codes[roles.treatment], has_outcome, recoded.is_blank_arm
        parse_weighted_arms = partial(parse_arms, treatment, *arguments, drop_missing=drop_missing)
    arms = parse_weighted_arms(np.ones(len(table.frame), bool))
    if not roles.weights:
        return arms
    # A survey gives no weight to a row that did not respond.
    has_weight = has_outcome | Column(table, roles.weights[0]).is_filled | ~arms.is_included
    needs_weight = arms.is_included & has_weight
    weights = Column(replace(table, frame=table.frame.loc[needs_weight, roles.weights]), roles.weights[0])
    # Either decimal mark suffices to distinguish 0 from a positive weight.
    has_weight[needs_weight] = parse_sampling_weights(weights, DecimalFormat(options.decimal or ".")) > 0
    return arms if has_weight.all() else parse_weighted_arms(has_weight)


def _parse_covariates(
    columns: Mapping[str, Column],
    roles: ColumnRoles,
    decimal: DecimalFormat,
    treatment: Treatment,
    y: Floats,
    notes: list[str],
) -> tuple[pd.DataFrame, Integers, list[str]]:
    """Return the typed covariates, the index of each row's original, and the names of the repeated identifiers.

    Duplicates are sought twice: in the raw cells, where an identifier can reveal them, and in the typed covariates.
    """
    table, rows, t = columns[roles.outcome].table, np.arange(len(y)), treatment.codes
    original_rows: Integers
    if roles.frequency_weights:  # the user has declared identical rows independent
        original_rows, is_original = rows, ~table.frame.index.duplicated()
    else:
        compared_names = (*roles.cluster, *roles.weights, *roles.propensity, *roles.covariates)
        original_rows = find_original_rows([make_hashable(columns[name].values) for name in compared_names], t, y)
        is_original = original_rows == rows
    assigned_names = {*roles.reserved_columns, *roles.by, *roles.categorical}
    id_names = [name for name in table.unique_names if name not in assigned_names and has_identifier_name(name)]
    id_columns = (columns.get(name) or Column(table, name) for name in id_names)
    identifiers = find_repeated_identifiers(id_columns, treatment.assignment, is_original)

    names = [name for name in roles.covariates if name not in identifiers or name in roles.explicit_covariates]
    categorical_names = [*roles.categorical, *roles.cluster, *identifiers]
    parser = CovariateParser(roles.explicit_covariates, categorical_names, decimal, treatment, y, is_original)
    omissions = {name: EXCLUDED for name in roles.exclude if name not in roles.reserved_columns}
    omissions |= dict.fromkeys(roles.other_outcomes, OTHER_OUTCOME)
    covariates = parser.parse([columns[name] for name in names], omissions, notes)
    if roles.frequency_weights:
        return covariates, original_rows, identifiers
    rows = np.flatnonzero(is_original)
    typed_originals = find_original_rows([values.iloc[rows] for _, values in covariates.items()], t[rows], y[rows])
    return covariates, rows[typed_originals][np.searchsorted(rows, original_rows)], identifiers


def _add_design(study: Study, columns: Mapping[str, Column], roles: ColumnRoles, decimal: DecimalFormat) -> Study:
    """Add the potential outcomes, propensity scores, sampling weights and clusters that the table has."""
    arms: Sequence[object] = study.arms
    t, notes = study.t, study.notes
    truth, propensity, weights = None, None, None
    if roles.truth:
        truth = parse_potential_outcomes([columns[name] for name in roles.truth], decimal, t, study.y, arms)
        pairs = zip(roles.truth, arms, strict=True)
        notes.append(f"Truth: {', '.join(f'{name} under {arm}' for name, arm in pairs)}.")
    if roles.propensity:
        t, arms = study.treatment.assignment, study.treatment.instrument_names or arms
        propensity, interpretation = parse_propensities([columns[name] for name in roles.propensity], decimal, t, arms)
        notes.append(f"Propensity: {', '.join(roles.propensity)}, read as {interpretation}.")
    if roles.weights:
        weights = parse_sampling_weights(columns[roles.weights[0]], decimal)
        effective_size = compute_effective_sample_size(weights)
        notes.append(f"Weights: {roles.weights[0]}. The rows are worth {effective_size:,.0f} unweighted ones.")
    clusters = parse_clusters(columns[roles.cluster[0]], notes) if roles.cluster else None
    return replace(study, truth=truth, propensity=propensity, weights=weights, clusters=clusters)


def _rank_rows(columns: Iterable[Any]) -> Integers:
    """Return each row's dense lexicographic rank. Later columns are read only while some rows are tied."""
    ranks = None
    for column in columns:
        codes = np.asarray(pd.factorize(column, sort=True)[0], dtype=np.int64) + 1  # 0 for a missing value
        ranks = pd.factorize(codes if ranks is None else ranks * (codes.max() + 1) + codes, sort=True)[0]
        if ranks.max() == len(ranks) - 1:
            break
    return np.asarray(ranks, dtype=np.int64)


def _shuffle_rows(study: Study, ranks: Integers, seed: int) -> Study:
    """Sort the rows by `ranks` and then by their other values, and apply a random permutation.

    Every fold and subsample is drawn by row index, so all of them depend on `seed` and not on the table's row order.
    """
    arrays: list[Any] = [ranks, study.weights, study.propensity, study.truth]
    if study.metadata is not None:
        arrays += [study.metadata.rule, *(groups.codes for groups in study.metadata.subgroups.values())]
    if study.clusters is not None:
        arrays += [np.bincount(study.clusters)[study.clusters], study.clusters]
    columns = (column for array in arrays if array is not None for column in np.atleast_2d(array.T))
    order = np.argsort(_rank_rows(columns), kind="stable")
    return study.take(order[np.random.default_rng(seed).permutation(len(ranks))])


def _check_outcome_positivity(study: Study) -> None:
    """Raise an error if too many rows have almost no probability of an observed or uncensored outcome."""
    if (share := study.pseudo_outcomes.unobservable_share) > MAX_UNOBSERVABLE_SHARE:
        message = (
            f"For {share:.0%} of an arm's rows, rows with similar covariates almost never have an outcome, so effects "
            "on all rows cannot be estimated. Exclude any covariate that was recorded with the outcome, such as a "
            "dropout indicator. For a complete-case analysis, use:"
        )
        raise MissingOptionsError([message], {"missing_outcomes": "drop"})
    if study.censoring and (share := study.pseudo_outcomes.unfollowed_share) > MAX_UNFOLLOWED_SHARE:
        raise UsageError(
            f"About {share:.0%} of rows would survive past the follow-up of rows with similar covariates, so their "
            f"mean survival time up to {study.censoring.horizon:g} cannot be estimated. Choose an earlier --horizon."
        )
