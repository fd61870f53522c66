"""The steps of a dose's analysis, and the result that holds all their estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctbench.analysis.dose.curve import DoseCurve, estimate_curve
from ctbench.analysis.dose.diagnostics import (
    DoseBalance,
    SlopeSensitivity,
    check_dose_varies,
    compute_balance,
    compute_explained_share,
    compute_sensitivity,
    find_fixed_rows,
)
from ctbench.analysis.dose.recommendations import (
    DoseChoices,
    DosePersonalization,
    cross_fit_recommendations,
    evaluate_recommendations,
)
from ctbench.analysis.dose.slopes import compute_unadjusted_slope, estimate_group_slopes, estimate_slope
from ctbench.analysis.heterogeneity import GroupEffect
from ctbench.analysis.left_out_rows import LeftOutRows, describe_left_out_rows
from ctbench.analysis.scores import NO_OVERLAP, IntervalEstimate, MaybeEstimate
from ctbench.analysis.steps import show_steps
from ctbench.analysis.study_result import StudyResult
from ctbench.contracts import DoseSample
from ctbench.estimation.averages import OUTCOME_BOUNDS
from ctbench.estimation.dose_nuisance import DosePredictions, cross_fit_doses_from_folds
from ctbench.estimation.dose_remainders import add_remainders
from ctbench.estimation.dose_response import DoseScores
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.registry import Spec
from ctbench.tables.encoding import Encoder
from ctbench.tables.study import PART_COUNT, Study

DEFAULT_METHODS = ("dose_ridge", "dose_boosting")
MIN_CURVE_POINTS = 3  # with fewer, a curve is also estimated for the rows that have overlap
CENTRAL_QUANTILES = (1 / 3, 2 / 3)  # of the doses; those rows support both
MIN_TRIMMED_SHARE = 0.1


@dataclass(frozen=True)
class TrimmedCurve:
    """The `curve` of the rows that support the central doses, with a description of the `left_out` rows."""

    curve: DoseCurve
    left_out: LeftOutRows


@dataclass(frozen=True, eq=False)
class DoseResult(StudyResult[DosePersonalization]):
    """Every estimate of a dose's analysis.

    Attributes:
        nuisance: The cross-fitted predictions of all rows. Their sample has no covariates.
        curve: The average dose-response curve of all rows.
        trimmed: The curve of the rows with overlap, if `curve` has almost no points and that has more.
        unsupported_rows: The rows that lack overlap at the dose nearest to the curve on each side, by that dose.
        fixed_rows: The rows whose covariates fix their dose, so that their slope is extrapolated, or None if few.
        slope: The average slope.
        unadjusted_slope: The least-squares slope on the dose alone.
        groups: The average slopes in the subgroups that the user named.
        explained_share: The held-out R² of the dose on the covariates.
        balance: An entry for each covariate, the least balanced first.
        sensitivity: The slope's robustness to unobserved confounding, or None if it is withheld.
        method_failures: A warning for each method that failed.
    """

    nuisance: DosePredictions
    curve: DoseCurve
    trimmed: TrimmedCurve | None
    unsupported_rows: dict[float, LeftOutRows]
    fixed_rows: LeftOutRows | None
    slope: MaybeEstimate
    unadjusted_slope: float
    groups: list[GroupEffect]
    explained_share: float
    balance: list[DoseBalance]
    sensitivity: SlopeSensitivity | None
    method_failures: list[str]

    @property
    def tested_effects(self) -> list[MaybeEstimate]:
        return [self.slope]

    def build_row_frame(self, spec: Spec | None, seed: int) -> pd.DataFrame:
        """Return each row's dose, its supported range, weight and slope score, and the dose that evidence supports.

        `recommended_dose` is the held-out choice of `spec` if personalizing helps. Otherwise it is the curve's best
        dose, or NaN if no dose is shown to be better than another.
        """
        nuisance, grid = self.nuisance, self.nuisance.sample.grid
        recommended_doses = np.full(len(nuisance.sample), self.curve.best_dose, float)
        if spec and self.personalization.verdict == "helps":
            choices = DoseChoices.from_curve(self.curve, nuisance)
            recommended_doses = grid[cross_fit_recommendations(self.study, choices, spec, seed)]
        supported_doses = pd.DataFrame(np.where(nuisance.positivity_violations, np.nan, grid))
        columns = {
            "dose": nuisance.sample.dose,
            "recommended_dose": recommended_doses,
            "expected_dose": nuisance.compute_expectation(lambda dose: dose[:, None])[:, 0],
            "lowest_supported_dose": supported_doses.min(axis=1),
            "highest_supported_dose": supported_doses.max(axis=1),
            "weight": nuisance.stabilized_weights,
            "expected_outcome": nuisance.received_outcomes,
            "slope_score": DoseScores.from_slope(nuisance).scores[:, 0],
        }
        return pd.DataFrame(columns)


def run_dose_analysis(study: Study, specs: Sequence[Spec], seed: int, *, progress: bool) -> DoseResult:
    """Run every step of a dose's analysis.

    Args:
        study: A user's table with a dose, and its `metadata`.
        specs: The methods that try to personalize.
        seed: Seeds the methods.
        progress: Whether to show a progress bar.

    Returns:
        All the estimates.

    Raises:
        UsageError: If the covariates almost determine the dose.
    """
    metadata = study.metadata
    assert metadata is not None
    with show_steps(PART_COUNT + (PART_COUNT - 1) * len(specs), visible=progress) as start_step:
        rows, encoder = np.arange(len(study.y)), Encoder.from_covariates(study.covariates)
        sample = study.build_scoring_sample(rows, encoder, rows)
        assert isinstance(sample, DoseSample)
        nuisance = cross_fit_doses_from_folds(sample, study.parts, lambda: start_step("Adjusting for the covariates"))
        nuisance = replace(add_remainders(nuisance), sample=replace(sample, x=np.empty((len(sample), 0)), kinds=()))
        curve = estimate_curve(nuisance, OUTCOME_BOUNDS[study.outcome_kind])
        names = [metadata.schema.get_source(column.covariate) for column in encoder.columns]
        balance = compute_balance(sample, names, nuisance, curve.supported_mask)
        del sample  # frees the encoded covariates before the methods are fitted
        explained_share = compute_explained_share(nuisance)
        check_dose_varies(explained_share, balance, metadata)

        slope, is_fixed = estimate_slope(nuisance), find_fixed_rows(nuisance)
        personalization, method_failures = evaluate_recommendations(study, nuisance, curve, specs, seed, start_step)
        return DoseResult(
            study,
            metadata,
            nuisance,
            curve,
            trimmed=_estimate_trimmed_curve(study, nuisance, curve),
            unsupported_rows=_describe_unsupported_rows(study, nuisance, curve),
            fixed_rows=describe_left_out_rows(study, ~is_fixed) if is_fixed.mean() > MAX_VIOLATION_SHARE else None,
            slope=slope,
            unadjusted_slope=compute_unadjusted_slope(nuisance.sample),
            groups=estimate_group_slopes(metadata.subgroups, nuisance),
            personalization=personalization,
            explained_share=explained_share,
            balance=balance,
            sensitivity=compute_sensitivity(slope, nuisance) if isinstance(slope, IntervalEstimate) else None,
            method_failures=method_failures,
        )


def _estimate_trimmed_curve(study: Study, nuisance: DosePredictions, curve: DoseCurve) -> TrimmedCurve | None:
    if len(curve.points) >= MIN_CURVE_POINTS:
        return None
    central_indices = np.quantile(nuisance.sample.t, CENTRAL_QUANTILES, method="nearest").astype(int)
    mask = ~nuisance.positivity_violations[:, central_indices].any(axis=1)
    if mask.mean() < MIN_TRIMMED_SHARE or mask.all():
        return None
    trimmed = estimate_curve(nuisance.take(mask), OUTCOME_BOUNDS[study.outcome_kind])
    return (
        TrimmedCurve(trimmed, describe_left_out_rows(study, mask)) if len(trimmed.points) >= MIN_CURVE_POINTS else None
    )


def _describe_unsupported_rows(study: Study, nuisance: DosePredictions, curve: DoseCurve) -> dict[float, LeftOutRows]:
    """Describe the rows that lack overlap at the nearest dose without it below, and above, the best supported dose."""
    center = int(np.argmin([entry.violation_share for entry in curve.support]))
    indices = [index for index, entry in enumerate(curve.support) if entry.withheld == NO_OVERLAP]
    lower, upper = [index for index in indices if index < center], [index for index in indices if index > center]
    return {
        curve.support[index].dose: describe_left_out_rows(study, ~nuisance.positivity_violations[:, index])
        for index in ([center] if center in indices else lower[-1:] + upper[:1])
    }
