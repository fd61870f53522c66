"""The steps of an analysis with an instrument, and the result that holds all their estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from ctbench.analysis.diagnostics import Diagnostics, compute_diagnostics
from ctbench.analysis.instrument.compliers import (
    ComplianceTypes,
    ComplierTrait,
    describe_compliers,
    estimate_compliance_types,
)
from ctbench.analysis.instrument.groups import (
    GroupEffects,
    MonotonicityCheck,
    check_monotonicity,
    estimate_group_effects,
    estimate_quintile_effects,
)
from ctbench.analysis.instrument.scores import InstrumentEffects, InstrumentScores, cross_fit_scores, replace_outcome
from ctbench.analysis.policy_evaluation import Personalization, evaluate_personalization
from ctbench.analysis.row_estimates import cross_fit_effects
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate
from ctbench.analysis.steps import show_steps
from ctbench.analysis.study_result import StudyResult
from ctbench.analysis.targeting import EvaluationFold, Targeting, fit_targeting
from ctbench.contracts import InstrumentSample
from ctbench.estimation.instrument import InstrumentNuisance, build_offer_sample
from ctbench.registry import Spec
from ctbench.tables.encoding import Encoder
from ctbench.tables.study import PART_COUNT, Study

MIN_STRONG_F_STATISTIC = 10.0  # Staiger and Stock's rule of thumb


@dataclass(frozen=True, eq=False)
class InstrumentResult(StudyResult[Personalization]):
    """Every estimate of an analysis with an instrument. An offer is the instrument's encouraging level.

    Attributes:
        scores: The cross-fitted scores of all rows.
        effects: The effect of the offer, the first stage and the compliers' effect.
        unadjusted: The difference in mean observed outcome between the rows that took the treatment and the others.
        compliance: The shares of always-takers and never-takers.
        complier_traits: The compliers' covariates beside everyone's.
        groups: The effects in the subgroups that the user named.
        quintiles: The effects by quintile of held-out predicted benefit, if a method was fitted.
        offer_gain: The gain, after costs, from offering to every row over offering to none.
        offered_share: The share of the held-out rows that this policy makes an offer to, or None without a method.
        diagnostics: The overlap and balance of the instrument's two levels.
        monotonicity: The groups whose first stage is negative.
        method_failures: A warning for each method that failed.
    """

    scores: InstrumentScores
    effects: InstrumentEffects
    unadjusted: float
    compliance: ComplianceTypes
    complier_traits: list[ComplierTrait]
    groups: list[GroupEffects]
    quintiles: list[GroupEffects]
    offer_gain: MaybeEstimate
    offered_share: float | None
    diagnostics: Diagnostics
    monotonicity: MonotonicityCheck
    method_failures: list[str]

    @property
    def tested_effects(self) -> list[MaybeEstimate]:
        return [self.effects.complier]

    @property
    def f_statistic(self) -> float | None:
        """The squared t statistic of the first stage, or None if that is withheld."""
        first_stage = self.effects.first_stage
        if isinstance(first_stage, IntervalEstimate) and first_stage.standard_error:
            return (first_stage.estimate / first_stage.standard_error) ** 2
        return None

    @property
    def is_weak(self) -> bool:
        """Whether the instrument is weak, by the F statistic of its first stage."""
        return self.f_statistic is not None and self.f_statistic < MIN_STRONG_F_STATISTIC

    def build_row_frame(self, spec: Spec | None, seed: int) -> pd.DataFrame:
        """Return each row's arm and instrument, its nuisance predictions and scores, and its `effect_ARM`."""
        study, scores = self.study, self.scores
        columns = {
            "arm": pd.Series(study.arms).to_numpy()[study.t],
            "instrument": pd.Series(self.metadata.instrument_labels).to_numpy()[scores.offer.sample.t],
            "instrument_propensity": scores.offer.propensities[:, 1],
            "first_stage": np.diff(scores.uptake.nuisance.outcomes)[:, 0],
            "offer_score": scores.offer_scores,
            "first_stage_score": scores.first_stage_scores,
            f"effect_{study.arms[1]}": cross_fit_effects(study, spec, seed)[:, 0] if spec else np.nan,
        }
        return pd.DataFrame(columns)


def run_instrument_analysis(study: Study, specs: Sequence[Spec], seed: int, *, progress: bool) -> InstrumentResult:
    """Run every step of an analysis with an instrument.

    Args:
        study: A user's table, with its `metadata` and `instrument`.
        specs: The methods that predict the compliers' effect for each row.
        seed: Seeds the methods.
        progress: Whether to show a progress bar.

    Returns:
        All the estimates.
    """
    metadata = study.metadata
    assert metadata is not None
    with show_steps(PART_COUNT + (PART_COUNT - 1) * len(specs) + 1, visible=progress) as start_step:
        rows, encoder = np.arange(len(study.y)), Encoder.from_covariates(study.covariates)
        sample = cast(InstrumentSample, study.build_scoring_sample(rows, encoder, rows))
        scores, nuisance = cross_fit_scores(sample, study.parts, lambda: start_step("Adjusting for the covariates"))
        offer_study = replace(study, t=sample.instrument)
        diagnostics = compute_diagnostics(offer_study, build_offer_sample(sample), encoder, scores.offer, [])
        del sample  # frees the encoded covariates before the methods are fitted

        net_offer = replace_outcome(scores.offer, nuisance.offer_net_of_costs, (-np.inf, np.inf))
        targeting, method_failures = fit_targeting(study, net_offer, specs, seed, start_step)
        targeting = targeting and _select_by_complier_loss(targeting, nuisance)
        start_step("Describing the compliers")
        effects = scores.estimate_effects()
        is_estimable = isinstance(effects.offer, IntervalEstimate)
        return InstrumentResult(
            study,
            metadata,
            scores,
            effects,
            unadjusted=_compute_as_treated_difference(study),
            compliance=estimate_compliance_types(scores),
            complier_traits=describe_compliers(study, scores) if is_estimable else [],
            groups=estimate_group_effects(metadata.subgroups, scores),
            quintiles=estimate_quintile_effects(targeting, scores) if targeting and is_estimable else [],
            offer_gain=net_offer.estimate_gain(net_offer.one_hot[1], net_offer.one_hot[0]),
            personalization=evaluate_personalization(targeting),
            offered_share=_compute_offered_share(targeting) if targeting else None,
            diagnostics=diagnostics,
            monotonicity=check_monotonicity(study, scores),
            method_failures=method_failures,
        )


def _select_by_complier_loss(targeting: Targeting, nuisance: InstrumentNuisance) -> Targeting:
    """Return `targeting` with each fold following the method whose complier loss was lowest on the earlier folds.

    `fit_targeting` selects by the R-loss of the offer, which would favour effects that are shrunk by the first stage.
    If a method predicts no effects, it selects by policy value, and `targeting` is returned unchanged.
    """
    methods = [method for method in targeting.folds[0].predictions if method in targeting.methods]
    total_losses, folds, start = dict.fromkeys(methods, 0.0), [], 0
    for fold in targeting.folds:
        folds.append(replace(fold, method=min(methods, key=total_losses.__getitem__)))
        rows = targeting.rows[start : start + len(fold.aipw.sample)]
        start += len(rows)
        for method in methods:
            if (fold_effects := fold.predictions[method].effects) is None:
                return targeting
            effects = np.zeros(len(nuisance.sample))  # whose loss is 0 outside the fold
            effects[rows] = fold_effects[:, 0]
            total_losses[method] += float(nuisance.sample.compute_mean(nuisance.compute_complier_loss(effects)))
    return replace(targeting, folds=folds, methods=sorted(methods, key=total_losses.__getitem__))


def _compute_offered_share(targeting: Targeting) -> float:
    return float(targeting.aipw.sample.compute_mean(targeting.concatenate(EvaluationFold.compute_policy))[1])


def _compute_as_treated_difference(study: Study) -> float:
    weights = np.ones(len(study.y)) if study.weights is None else study.weights
    masks = [study.is_observed & (study.t == arm) for arm in (0, 1)]
    untreated_mean, treated_mean = (np.average(study.y[mask], weights=weights[mask]) for mask in masks)
    return float(treated_mean - untreated_mean)
