"""The steps of an analysis, and the result that holds all their estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctbench.analysis.average_effects import ArmEffects, BestArm, estimate_arm_effects, find_best_arm
from ctbench.analysis.baseline import Characteristic, summarize_baseline
from ctbench.analysis.decision_rule import DecisionRule, learn_decision_rule
from ctbench.analysis.diagnostics import Diagnostics, compute_diagnostics
from ctbench.analysis.heterogeneity import (
    EffectModifier,
    GroupEffect,
    estimate_gates,
    estimate_subgroup_effects,
    find_effect_modifiers,
)
from ctbench.analysis.left_out_rows import LeftOutRows, describe_left_out_rows
from ctbench.analysis.policy_evaluation import (
    BudgetCurve,
    Personalization,
    PolicyValue,
    compute_budget_curve,
    evaluate_personalization,
    evaluate_policy,
)
from ctbench.analysis.row_estimates import cross_fit_effects
from ctbench.analysis.scores import NO_OVERLAP, AIPWScores, Estimand, IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.analysis.steps import show_steps
from ctbench.analysis.study_result import StudyResult
from ctbench.analysis.subgroups import HonestSplit
from ctbench.analysis.survival import SurvivalAnalysis, analyze_survival
from ctbench.analysis.targeting import fit_targeting
from ctbench.analysis.two_part import TwoPartAnalysis, analyze_two_parts, has_zeros_and_long_tail
from ctbench.contracts import Integers
from ctbench.registry import Spec
from ctbench.tables.encoding import Encoder
from ctbench.tables.study import PART_COUNT, Study


@dataclass(frozen=True, eq=False)
class AnalysisResult(StudyResult[Personalization]):
    """Every estimate of an analysis.

    Attributes:
        aipw: The cross-fitted AIPW scores of all rows.
        estimand: The target population of the means, effects, groups, balance and sensitivity.
        means: The mean potential outcome of each arm.
        effects: The average effects of arms 1 to k − 1.
        left_out_rows: By arm, the rows that lack overlap, if the arm's effect on all rows is withheld for that reason.
        best_arm: The best single arm for the target population, or None if no two arms can be compared.
        gates: The effects by quintile of predicted benefit, if a method was fitted and an effect is estimable.
        groups: The effects in the subgroups that the user named.
        effect_modifiers: The covariates with which an effect varies significantly.
        rule: The policy tree, or None if no effect is estimable.
        budget_curve: The gains by share treated, or None without costs or a budget, or if no method was fitted.
        recommendations: The values of the user's own recommendations, by their name.
        diagnostics: Overlap, balance and sensitivity.
        baseline: The covariates in each arm.
        two_part: The effects on zeros and on sizes, or None unless the outcome has zeros and a long tail.
        survival: The curves and the risk differences, or None unless the outcome is censored.
        method_failures: A warning for each method that failed.
    """

    aipw: AIPWScores
    estimand: Estimand
    means: list[MaybeEstimate]
    effects: list[ArmEffects]
    left_out_rows: dict[int, LeftOutRows]
    best_arm: BestArm | None
    gates: list[GroupEffect]
    groups: list[GroupEffect]
    effect_modifiers: list[EffectModifier]
    rule: DecisionRule | None
    budget_curve: BudgetCurve | None
    recommendations: dict[str, PolicyValue | WithheldEstimate]
    diagnostics: Diagnostics
    baseline: list[Characteristic]
    two_part: TwoPartAnalysis | None
    survival: SurvivalAnalysis | None
    method_failures: list[str]

    @property
    def tested_effects(self) -> list[MaybeEstimate]:
        return [effects.ate for effects in self.effects]

    def build_row_frame(self, spec: Spec | None, seed: int) -> pd.DataFrame:
        """Return the arm received, and the columns `score_ARM`, `propensity_ARM` and `effect_ARM`."""
        study = self.study
        effects = cross_fit_effects(study, spec, seed) if spec else np.full((len(study.y), len(study.arms) - 1), np.nan)
        names = [f"{kind}_{arm}" for kind in ("score", "propensity") for arm in study.arms]
        names += [f"effect_{arm}" for arm in study.arms[1:]]
        frame = pd.DataFrame(np.hstack([self.aipw.scores, self.aipw.propensities, effects]), columns=names)
        frame.insert(0, "arm", pd.Series(study.arms).to_numpy()[study.t])
        return frame


def run_analysis(
    study: Study,
    specs: Sequence[Spec],
    policies: Mapping[str, Integers | WithheldEstimate],
    seed: int,
    *,
    progress: bool,
    estimand: Estimand = "ate",
) -> AnalysisResult:
    """Run every step of an analysis.

    Args:
        study: A user's table, with its `metadata`.
        specs: The methods that try to personalize.
        policies: By name, an arm for each row of `study` (n) to evaluate, or the reason not to.
        seed: Seeds the methods.
        progress: Whether to show a progress bar.
        estimand: The target population: all rows ("ate"), the treated ("att") or the overlap population ("overlap").

    Returns:
        All the estimates.
    """
    metadata = study.metadata
    assert metadata is not None
    with show_steps(PART_COUNT + (PART_COUNT - 1) * len(specs) + 1, visible=progress) as start_step:
        rows, encoder = np.arange(len(study.y)), Encoder.from_covariates(study.covariates)
        sample = study.build_scoring_sample(rows, encoder, rows)
        horizon = study.censoring.horizon if study.censoring else None
        aipw = AIPWScores.from_sample(sample, study.parts, horizon, lambda: start_step("Adjusting for the covariates"))
        target = aipw.with_estimand(estimand)  # policies are evaluated on `aipw`, whatever the estimand
        observed_y = np.where(study.is_observed, sample.y, np.nan) if study.censoring else study.y
        effects = [estimate_arm_effects(arm, target, observed_y) for arm in range(1, sample.n_arms)]
        diagnostics = compute_diagnostics(study, sample, encoder, target, effects)
        two_part = analyze_two_parts(study, sample, encoder, target) if has_zeros_and_long_tail(study) else None
        survival = analyze_survival(study, sample, target) if study.censoring else None
        del sample  # frees the encoded covariates before the methods are fitted

        targeting, method_failures = fit_targeting(study, aipw, specs, seed, start_step)
        start_step("Looking for groups")
        estimable_arms = [
            effect.arm for effect in effects if isinstance(effect.ate, IntervalEstimate) or effect.trimmed
        ]
        left_out_rows = {
            effect.arm: describe_left_out_rows(study, aipw.get_overlap_mask(effect.arm))
            for effect in effects
            if effect.ate == NO_OVERLAP and estimand == "ate"
        }
        # Effect modifiers are sought only in a population that the report can name.
        tested_arms = [arm for arm in estimable_arms if arm not in left_out_rows or left_out_rows[arm].is_exact]
        split = HonestSplit.from_study(study, target)
        rule = learn_decision_rule(study, metadata, aipw) if estimable_arms else None
        return AnalysisResult(
            study,
            metadata,
            aipw,
            estimand,
            means=[target.estimate_arm_mean(arm) for arm in range(len(study.arms))],
            effects=effects,
            left_out_rows=left_out_rows,
            best_arm=find_best_arm(target),
            personalization=evaluate_personalization(targeting, has_helpful_rule=bool(rule and rule.is_shown_to_help)),
            gates=estimate_gates(targeting) if targeting and estimable_arms else [],
            groups=estimate_subgroup_effects(metadata.subgroups, target),
            effect_modifiers=find_effect_modifiers(study, metadata, split, tested_arms),
            rule=rule,
            budget_curve=compute_budget_curve(targeting)
            if targeting and aipw.sample.objective.is_constrained
            else None,
            recommendations={
                name: arms if isinstance(arms, WithheldEstimate) else evaluate_policy(arms, aipw, aipw.best_single_arm)
                for name, arms in policies.items()
            },
            diagnostics=diagnostics,
            baseline=summarize_baseline(study, diagnostics.balance),
            two_part=two_part,
            survival=survival,
            method_failures=method_failures,
        )
