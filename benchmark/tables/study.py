"""A study: typed and validated rows of real data, and the samples and folds on which methods are scored."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ctbench.contracts import (
    Booleans,
    Dataset,
    DoseSample,
    Draw,
    Floats,
    Goal,
    InstrumentSample,
    Integers,
    Sample,
    SurvivalSample,
    Truth,
)
from ctbench.contracts.sample import OutcomeKind, infer_outcome_kind
from ctbench.estimation.folds import SequentialFold, assign_folds, rank_units
from ctbench.estimation.missing_outcomes import fit_missing_outcome_model
from ctbench.estimation.propensity import fit_smooth_propensity
from ctbench.tables.censoring import Censoring
from ctbench.tables.dose_grid import format_dose_key
from ctbench.tables.encoding import EncodedColumn, Encoder
from ctbench.tables.missing_outcomes import build_stratified_sample
from ctbench.tables.schema import TableSchema
from ctbench.tables.stored_levels import People
from ctbench.tables.treatment import Treatment

PART_COUNT = 5  # fold i trains on the first i parts and is scored on the next
VALIDATION_STRIDE = 5  # one training unit in this many is used for validation
TEST_FOLDS = (1, 5, 9)  # of 10; they are not adjacent, so that a small arm has both training and test rows
# Arm labels that do not read as names in a sentence, such as 1, B, yes or none.
ARM_CODE_PATTERN = r"[-+]?[\d.,]+|\w|yes|no|true|false|none|nothing|neither|either|both|all|any|other|one|on|off"


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the rows into subgroups.

    Attributes:
        codes: Each row's index into `labels`. Shape (n,).
        labels: The label of each subgroup.
    """

    codes: Integers
    labels: list[object]


@dataclass(frozen=True, eq=False)
class TableMetadata:
    """What reports and model files need to know about the user's table from which a study was prepared.

    Attributes:
        table_name: The table's name in messages.
        treatment: The name of the treatment column.
        outcome: The name of the outcome column, followed by the label that counts as 1 if it was recoded.
        row_indices: The index in the table of each of the study's rows. Shape (n,).
        dropped_counts: The number of each arm's rows that were dropped for a missing outcome. Shape (k,).
        display_labels: For each categorical or binary covariate, the table's spelling of its values.
        subgroups: The subgroups of each `--by` column.
        rule: The arm that the `--rule` column recommends for each row. Shape (n,).
        warnings: Sentences that ask the user to check an inference.
        schema: The format of the covariates, which a model stores to parse new rows.
        covariates: The user's columns that are adjusted for.
        event: The name of the event column, followed by the label that marks the event if it was recoded, or None.
        column_labels: By column, the words that `--label` gives it in a report.
        other_outcomes: The columns of the same analysis's other outcomes.
        instrument: The name of the instrument column, or None.
        instrument_labels: The user's labels of the instrument's 0 and 1, or an empty tuple.
        people: Which rows may belong to one person, or None if that has not been determined.
    """

    table_name: str
    treatment: str
    outcome: str
    row_indices: Integers
    dropped_counts: Integers
    display_labels: Mapping[str, Mapping[object, object]]
    subgroups: Mapping[str, Groups]
    rule: Integers | None
    warnings: list[str]
    schema: TableSchema = field(default_factory=TableSchema)
    covariates: Sequence[str] = ()
    event: str | None = None
    column_labels: Mapping[str, str] = field(default_factory=dict)
    other_outcomes: Sequence[str] = ()
    instrument: str | None = None
    instrument_labels: Sequence[object] = ()
    people: People | None = None

    def get_label(self, name: str) -> str:
        """Return the words that a report shows for `name`: a column, a derived covariate, `outcome` or `event`."""
        if name in self.column_labels:
            return self.column_labels[name]
        source = self.schema.get_source(name)
        return name.replace(source, self.column_labels.get(source, source), 1)

    def take(self, rows: Integers) -> Self:
        """Return the metadata of the rows at the indices `rows`."""
        subgroups = {name: replace(groups, codes=groups.codes[rows]) for name, groups in self.subgroups.items()}
        rule = None if self.rule is None else self.rule[rows]
        people = self.people and self.people.take(rows)
        return replace(self, row_indices=self.row_indices[rows], subgroups=subgroups, rule=rule, people=people)


@dataclass(frozen=True, eq=False)
class PseudoOutcomes:
    """Outcomes in which censored and missing values are replaced by pseudo-outcomes or imputations.

    Attributes:
        scoring: The outcomes for estimates and scores. Shape (n,).
        training: The outcomes for fitting methods, which keep the original outcome kind. Shape (n,).
        unfollowed_share: The estimated proportion of rows that survive past the follow-up of similar rows.
        unobservable_share: The proportion of rows whose outcome has almost no probability of being observed.
        observation_weights: The inverse probabilities of being observed, or None if no outcome is missing. Shape (n,).
    """

    scoring: Floats
    training: Floats
    unfollowed_share: float = 0.0
    unobservable_share: float = 0.0
    observation_weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class Study:
    """The rows of a trial or an observational study. Samples get pseudo-outcomes for censored and missing outcomes.

    Attributes:
        covariates: n rows of float columns and of categorical columns that hold level keys.
        t: The arm of each row, with the control as 0. Shape (n,).
        y: The outcomes, with NaN for a missing one. With `censoring`, times truncated at its horizon. Shape (n,).
        arms: The label of each of the k arms.
        maximize: Whether a higher outcome is better.
        goal: Whether methods are tuned for effects or for a policy.
        propensity: The known propensity scores, with NaN where only the received arm's is known. Shape (n, k).
            With `instrument`, the probabilities that the instrument is 0 and 1.
        clusters: Each row's cluster of dependent rows, which includes its duplicates. Shape (n,).
        notes: Sentences that report how the table was read.
        line_numbers: Each row's line or row number in the user's file. Shape (n,).
        truth: The potential outcomes, if they are known. Shape (n, k).
        weights: The sampling weights. Shape (n,).
        censoring: The censoring of a time-to-event outcome.
        costs: The cost of each arm in the outcome's units, or an empty tuple.
        budget: The largest proportion of the rows that may get an arm other than the control.
        metadata: The description of the user's table, or None for a built-in dataset.
        level_size_covariates: The covariates that hold the log size of a level. They become `Sample.level_columns`.
            With `instrument`, the shares that follow them are the instrument's.
        dose: Each row's continuous dose, or None. `arms` are then the grid doses, and `t` the nearest. Shape (n,).
        instrument: Each row's instrument, 1 where it encourages arm 1 and otherwise 0, or None. Shape (n,).
    """

    covariates: pd.DataFrame
    t: Integers
    y: Floats
    arms: list[object]
    maximize: bool = True
    goal: Goal = "effects"
    propensity: Floats | None = None
    clusters: Integers | None = None
    notes: list[str] = field(default_factory=list)
    line_numbers: Integers | None = None
    truth: Floats | None = None
    weights: Floats | None = None
    censoring: Censoring | None = None
    costs: tuple[float, ...] = ()
    budget: float = 1.0
    metadata: TableMetadata | None = None
    level_size_covariates: Sequence[str] = ()
    dose: Floats | None = None
    instrument: Integers | None = None

    @property
    def sample_type(self) -> type[Sample]:
        """The class of its samples, which names its problem setting."""
        if self.dose is not None:
            return DoseSample
        if self.instrument is not None:
            return InstrumentSample
        return SurvivalSample if self.censoring and not self.censoring.competing_labels else Sample

    @property
    def treatment(self) -> Treatment:
        """Its arms, with any dose or instrument."""
        metadata = self.metadata
        names = [f"{metadata.instrument} = {label}" for label in metadata.instrument_labels] if metadata else []
        return Treatment(self.t, self.arms, self.dose, self.instrument, names)

    @cached_property
    def ids(self) -> Integers:
        """The number that identifies each row. The rows expanded from one frequency-weighted line share theirs."""
        return np.arange(1, len(self.y) + 1) if self.line_numbers is None else self.line_numbers

    @cached_property
    def arm_names(self) -> list[str]:
        """Each arm's name in a sentence: its label, preceded by the treatment's if the label is a code."""
        labels = [str(arm) if self.dose is None else format_dose_key(float(str(arm))) for arm in self.arms]
        if self.metadata is None:
            return labels
        prefix = f"{self.metadata.get_label(self.metadata.treatment)} = "
        return [prefix + label if re.fullmatch(ARM_CODE_PATTERN, label, re.IGNORECASE) else label for label in labels]

    @cached_property
    def is_observed(self) -> Booleans:
        """Mask of the rows whose outcome is not missing."""
        return ~np.isnan(self.y)

    @cached_property
    def outcome_kind(self) -> OutcomeKind:
        """The kind of the observed outcomes. Censored times are continuous."""
        return "continuous" if self.censoring else infer_outcome_kind(self.y[self.is_observed])

    @cached_property
    def _unit_ranks(self) -> Integers:
        """Each row's rank in a round-robin assignment, stratified by arm and instrument, that splits no cluster."""
        strata = self.t if self.instrument is None else 2 * self.instrument + self.t
        return rank_units(
            strata, self.clusters, lambda unit_count: np.random.default_rng(0).random(unit_count).argsort()
        )

    @property
    def parts(self) -> Integers:
        """Each row's part of the sequential split, from 0 to `PART_COUNT` − 1. Shape (n,)."""
        return self._unit_ranks % PART_COUNT

    @cached_property
    def pseudo_outcomes(self) -> PseudoOutcomes:
        """The outcomes of all rows, completed by models that are fitted to all rows."""
        return self._compute_pseudo_outcomes(np.arange(len(self.y)))

    def take(self, rows: Integers) -> Self:
        """Return a study of the rows at the indices `rows`, with clusters renumbered by first appearance."""
        names = ("t", "y", "propensity", "line_numbers", "truth", "weights", "dose", "instrument")
        arrays = {name: getattr(self, name) for name in names}
        changes: dict[str, Any] = {name: values[rows] for name, values in arrays.items() if values is not None}
        return replace(
            self,
            covariates=self.covariates.iloc[rows].reset_index(drop=True),
            clusters=None if self.clusters is None else pd.factorize(self.clusters[rows])[0],
            censoring=self.censoring and self.censoring.take(rows),
            metadata=self.metadata and self.metadata.take(rows),
            **changes,
        )

    def compute_digest(self) -> str:
        """Return 16 hexadecimal digits of a hash of the rows and of the settings that affect scores."""
        row_hashes = pd.util.hash_pandas_object(self.covariates, index=False).to_numpy()
        is_censored = self.censoring.is_censored if self.censoring else None
        arrays = (row_hashes, self.t, self.y, self.propensity, self.clusters, self.truth, self.weights, is_censored)
        content = b"".join(
            np.asarray(values).tobytes() for values in (*arrays, self.dose, self.instrument) if values is not None
        )
        settings = (self.maximize, self.goal, self.propensity is None, self.clusters is None, self.costs, self.budget)
        return hashlib.sha256(content + repr(settings).encode()).hexdigest()[:16]

    def build_scoring_sample(self, rows: Integers, encoder: Encoder, training_rows: Integers) -> Sample:
        """Return a sample for estimation or scoring.

        Args:
            rows: The indices of the sample's rows.
            encoder: Encodes the covariates.
            training_rows: The indices of the rows from which any unknown propensity scores are estimated.
        """
        sample = self._encode_rows(rows, encoder, self.pseudo_outcomes.scoring[rows])
        if self.outcome_kind == "binary" and not self.is_observed.all():
            sample = replace(sample, has_binary_pseudo_outcomes=True)
        return self._add_propensity(sample, rows, encoder, training_rows)

    def build_training_sample(self, rows: Integers, encoder: Encoder) -> Sample:
        """Return `rows`, encoded by `encoder`, for fitting a method. No other row affects their completed outcomes."""
        has_all_rows = len(rows) == len(self.y)
        y = self.pseudo_outcomes.training[rows] if has_all_rows else self._compute_pseudo_outcomes(rows).training
        return self._add_propensity(self._encode_rows(rows, encoder, y), rows, encoder, rows)

    def split_training_rows(self, rows: Integers) -> tuple[Encoder, Sample, Sample]:
        """Return an encoder fitted to `rows`, and the training and validation samples into which they are split."""
        is_validation = np.unique(self._unit_ranks[rows], return_inverse=True)[1] % VALIDATION_STRIDE == 1
        encoder = Encoder.from_covariates(self.covariates.iloc[rows])
        sample = self.build_training_sample(rows, encoder)
        return encoder, sample.take(~is_validation), sample.take(is_validation)

    def build_samples(self, is_held_out: Booleans) -> tuple[Sample, Sample, Sample]:
        """Return training and validation samples, and a sample for scoring of the rows in the mask `is_held_out`."""
        training_rows = np.flatnonzero(~is_held_out)
        encoder, train, validation = self.split_training_rows(training_rows)
        held_out = self.build_scoring_sample(np.flatnonzero(is_held_out), encoder, training_rows)
        return train, validation, replace(held_out, kinds=train.kinds)

    def build_fold(self, number: int) -> Draw:
        """Return sequential fold `number`, from 1 to `PART_COUNT` − 1, which tests on the part of that index."""
        is_held_out = self.parts >= number
        train, validation, held_out = self.build_samples(is_held_out)
        is_test = self.parts[is_held_out] == number
        return SequentialFold(train, validation, held_out.take(is_test), later_rows=held_out.take(~is_test))

    def _compute_pseudo_outcomes(self, rows: Integers) -> PseudoOutcomes:
        is_observed, y, unfollowed_share = self.is_observed[rows], np.nan_to_num(self.y[rows]), 0.0
        if self.censoring is None and is_observed.all():
            return PseudoOutcomes(y, y)
        sample = self._encode_rows(rows, Encoder.from_covariates(self.covariates.iloc[rows]), y.copy())
        if self.censoring is not None:
            rmst = self.censoring.take(rows[is_observed]).compute_pseudo_outcomes(sample.take(is_observed))
            y[is_observed], unfollowed_share = rmst.outcomes, float(rmst.late_survival.mean())
        if is_observed.all():
            return PseudoOutcomes(y, y, unfollowed_share)
        sample = build_stratified_sample(replace(sample, y=y), is_observed)
        model = fit_missing_outcome_model(sample, is_observed, boosted=len(rows) == len(self.y))
        # Pseudo-outcomes are unbounded, and some methods need outcomes that are binary or non-negative.
        training_y = model.pseudo_outcomes if self.outcome_kind == "continuous" else model.impute_outcomes()
        return PseudoOutcomes(
            model.pseudo_outcomes, training_y, unfollowed_share, model.unobservable_share, model.weights
        )

    def _add_propensity(self, sample: Sample, rows: Integers, encoder: Encoder, training_rows: Integers) -> Sample:
        if self.propensity is None:
            return sample
        propensity = self.propensity[rows]
        if isinstance(sample, InstrumentSample):
            return replace(sample, instrument_propensity=propensity[:, 1])
        if (is_unknown := np.isnan(propensity)).any():  # a regression divides the remainder among the other arms
            predict = fit_smooth_propensity(self._encode_rows(training_rows, encoder, np.zeros(len(training_rows))))
            estimates = is_unknown * (1e-6 + predict(sample.x))
            remainder = 1 - np.nansum(propensity, axis=1, keepdims=True)
            propensity = np.where(is_unknown, remainder * estimates / estimates.sum(axis=1, keepdims=True), propensity)
        return replace(sample, propensity=propensity)

    def _encode_rows(self, rows: Integers, encoder: Encoder, y: Floats) -> Sample:
        level_columns = tuple(encoder.columns.index(EncodedColumn(name, None)) for name in self.level_size_covariates)
        sample = Sample(
            encoder.encode(self.covariates.iloc[rows]),
            self.t[rows],
            y,
            len(self.arms),
            self.maximize,
            goal=self.goal,
            clusters=None if self.clusters is None else self.clusters[rows],
            ids=self.ids[rows],
            outcome_kind=self.outcome_kind,
            weights=None if self.weights is None else self.weights[rows],
            costs=self.costs,
            budget=self.budget,
            level_columns=level_columns,
        )
        if self.dose is not None:
            return DoseSample(**vars(sample), dose=self.dose[rows], grid=np.array(self.arms, dtype=float))
        if self.instrument is not None:
            return InstrumentSample(**vars(sample), instrument=self.instrument[rows])
        return sample if self.censoring is None else self.censoring.take(rows).add_times(sample)


class StudyDataset(Dataset):
    """A dataset whose draws are all splits of one study."""

    def load_study(self) -> Study:
        """Return the study."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        return self.load_study().compute_digest()


class RealData(StudyDataset):
    """A dataset with unknown potential outcomes. Its draws are the sequential folds of one study."""

    default_draws: ClassVar[int] = PART_COUNT - 1
    max_draws: ClassVar[int] = PART_COUNT - 1

    def draw(self, number: int) -> Draw:
        return self.load_study().build_fold(number)


class TableWithTruth(StudyDataset):
    """A dataset with known potential outcomes. Each draw is a random 70/30 split that divides no cluster."""

    def draw(self, number: int) -> Draw:
        study = self.load_study()
        assert study.truth is not None
        folds = assign_folds(study.t, 10, np.random.default_rng(number), study.clusters)
        samples, row_ids = study.build_samples(np.isin(folds, TEST_FOLDS)), pd.Index(study.ids)
        return Draw(*samples, Truth(*(study.truth[row_ids.get_indexer(sample.ids)] for sample in samples)))
