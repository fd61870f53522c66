"""The check of positivity (overlap) that precedes `fit` and `run --data`, and the assumptions that it cannot check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import DoseSample, Floats, InstrumentSample, Integers, Sample
from ctbench.estimation.dose_nuisance import DoseNuisanceModels
from ctbench.estimation.overlap import (
    MAX_SINGLE_ARM_SHARE,
    MAX_VIOLATION_SHARE,
    compute_single_arm_share,
    estimate_propensities,
    find_positivity_violations,
)
from ctbench.leaderboard.presentation.notes import UNCONFOUNDEDNESS_NOTE
from ctbench.tables.dose_grid import format_dose
from ctbench.tables.encoding import Encoder
from ctbench.tables.instruments import compute_first_stage_z_score
from ctbench.tables.study import Study

MAX_OVERLAP_ROWS = 20_000
MAX_LISTED_ARMS = 6
MAX_EXPLAINED_DOSE_SHARE = 0.98  # of the variance of the dose's rank, beyond which the covariates determine the dose
MIN_FIRST_STAGE_F = 10.0  # Staiger and Stock's (1997) threshold for a weak instrument
INSTRUMENT_ASSUMPTION = (
    "The estimates are for the compliers: the rows that the instrument moves into the treatment. They assume that, "
    "given the covariates, it is as good as random, discourages nobody, and acts only through the treatment."
)


@dataclass(frozen=True, eq=False)
class Propensities:
    """The propensity scores of n rows, for a figure.

    Attributes:
        names: The names of the k arms, or of the instrument's two values.
        received: The index of the one that each row received (n).
        scores: The n × k propensity scores, without a floor.
    """

    names: list[str]
    received: Integers
    scores: Floats


@dataclass(frozen=True, eq=False)
class OverlapCheck:
    """A check of positivity on a random sample of a table's rows.

    Attributes:
        summary: A sentence that describes the overlap.
        assumption: A sentence with what the estimates assume.
        warning: A warning if too many rows violate positivity, or None.
        has_no_comparison: Whether the covariates all but determine the arm, dose or instrument of most rows.
        propensities: The propensity scores, or None for a dose.
        instrument_warnings: A warning if an instrument is weak.
    """

    summary: str
    assumption: str
    warning: str | None
    has_no_comparison: bool
    propensities: Propensities | None = None
    instrument_warnings: Sequence[str] = ()

    @classmethod
    def from_study(cls, study: Study) -> Self:
        """Estimate the propensity scores of up to `MAX_OVERLAP_ROWS` rows of `study`."""
        rows = np.random.default_rng(0).permutation(len(study.y))[:MAX_OVERLAP_ROWS]
        sample = study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates.iloc[rows]), rows)
        if isinstance(sample, DoseSample):
            return cls._from_doses(sample)
        if not isinstance(sample, InstrumentSample):
            advice = "Keep only the rows that could have got any arm, or leave out an arm."
            return cls._from_arms(sample, list(map(str, study.arms)), study.arm_names, "one of the arms", advice)
        names = list(study.treatment.instrument_names)
        offers = replace(
            sample, t=sample.instrument, propensity=None if study.propensity is None else study.propensity[rows]
        )
        advice = "Keep only the rows that could have got either value."
        check = cls._from_arms(offers, names, names, "one of the instrument's values", advice)
        return replace(check, assumption=INSTRUMENT_ASSUMPTION, instrument_warnings=_list_strength_warnings(sample))

    @classmethod
    def _from_arms(cls, sample: Sample, labels: list[str], names: list[str], subject: str, advice: str) -> Self:
        propensities = estimate_propensities(sample)
        lows, highs = np.quantile(propensities, [0.05, 0.95], axis=0)
        ranges = [f"{low:.1%} to {high:.1%} for {label}" for label, low, high in zip(labels, lows, highs, strict=True)]
        if len(labels) > MAX_LISTED_ARMS:
            ranges = [f"between {lows.min():.1%} and {highs.max():.1%} for each of the {len(labels)} arms"]
        summary = f"Overlap: for the middle 90% of rows, the chance is {', '.join(ranges)}."
        violations, warning = find_positivity_violations(sample, sample.x, propensities), None
        if (share := violations.any(axis=1).mean()) > MAX_VIOLATION_SHARE:
            warning = (
                f"No overlap for {share:.0%} of rows: rows like them hardly ever got {subject}, most often "
                f"{labels[int(violations.mean(axis=0).argmax())]}. {advice}"
            )
        has_no_comparison = compute_single_arm_share(violations) > MAX_SINGLE_ARM_SHARE
        figure_scores = Propensities(names, sample.t, propensities)
        return cls(summary, UNCONFOUNDEDNESS_NOTE, warning, has_no_comparison, figure_scores)

    @classmethod
    def _from_doses(cls, sample: DoseSample) -> Self:
        predictions, sorted_doses = DoseNuisanceModels(sample).predict(sample), np.sort(sample.dose)

        def compute_ranks(doses: Floats) -> Floats:
            return np.searchsorted(sorted_doses, doses)[:, None].astype(float)

        ranks = compute_ranks(sample.dose)
        explained_share = max(
            0.0, float(1 - np.var(ranks - predictions.compute_expectation(compute_ranks)) / ranks.var())
        )
        summary = f"Overlap: the covariates explain {explained_share:.0%} of the variance in the dose's rank."
        if explained_share > MAX_EXPLAINED_DOSE_SHARE:
            warning = (
                "No overlap: the covariates all but determine the dose. Exclude any that was computed from it. "
                "Otherwise the table holds no similar rows with different doses."
            )
            return cls(summary, UNCONFOUNDEDNESS_NOTE, warning, has_no_comparison=True)
        shares = predictions.positivity_violations.mean(axis=0)
        if shares.max() <= MAX_VIOLATION_SHARE:
            return cls(summary, UNCONFOUNDEDNESS_NOTE, None, has_no_comparison=False)
        warning = (
            f"No overlap at {(shares > MAX_VIOLATION_SHARE).sum()} of the {len(shares)} doses, most of all at "
            f"{format_dose(sample.grid[shares.argmax()])}: for {shares.max():.0%} of rows, rows like them hardly ever "
            "got that dose."
        )
        return cls(summary, UNCONFOUNDEDNESS_NOTE, warning, has_no_comparison=False)


def _list_strength_warnings(sample: InstrumentSample) -> list[str]:
    f_statistic = compute_first_stage_z_score(sample.x, sample.instrument, sample.t, sample.clusters) ** 2
    if f_statistic >= MIN_FIRST_STAGE_F:
        return []
    return [
        f"Check that the instrument moves the treatment: its first-stage F statistic is {f_statistic:.1f}, below "
        f"{MIN_FIRST_STAGE_F:g}, so the compliers' effects may be mostly noise."
    ]
