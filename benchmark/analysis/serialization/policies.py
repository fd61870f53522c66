"""The JSON keys that describe effect heterogeneity and policies."""

from ctbench.analysis.decision_rule import DecisionRule
from ctbench.analysis.heterogeneity import GroupEffect
from ctbench.analysis.policy_evaluation import BudgetCurve, Personalization, PolicyValue
from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.scores import MaybeEstimate, WithheldEstimate
from ctbench.analysis.serialization.estimates import JSONObject, encode_estimate, encode_label


def encode_policies(result: AnalysisResult, arms: list[object]) -> JSONObject:
    """Return the keys from `personalising` to `recommendations`, with `arms` as the arms' labels."""
    study, curve = result.study, result.budget_curve
    return {
        "personalising": encode_personalization(result.personalization),
        "fifths": [_encode_group(group, arms) for group in result.gates],
        "groups": [_encode_group(group, arms) for group in result.groups],
        "drivers": [
            {
                "covariate": modifier.covariate,
                "arm": arms[modifier.arm],
                "p_value": modifier.p_value,
                "groups": [_encode_group(group, arms) for group in modifier.groups],
            }
            for modifier in result.effect_modifiers
        ],
        "rule": _encode_rule(result.rule, arms) if result.rule else None,
        "budget": _encode_budget_curve(curve, study.budget, result.personalization.verdict) if curve else None,
        "recommendations": [
            {"name": name, **_encode_value(value, arms)} for name, value in result.recommendations.items()
        ],
    }


def _encode_gain(gain: MaybeEstimate) -> JSONObject:
    return encode_estimate(gain, "gain")


def encode_personalization(personalization: Personalization) -> JSONObject:
    return {
        "verdict": personalization.verdict,
        **_encode_gain(personalization.gain),
        "method": personalization.method,
        "limit": personalization.upper_bound,
        "enough_data": personalization.has_enough_data,
        "over_random": encode_estimate(personalization.over_random),
        "over_practice": encode_estimate(personalization.over_practice),
        "methods": [{"method": method, **_encode_gain(gain)} for method, gain in personalization.method_gains.items()],
    }


def _encode_group(group: GroupEffect, arms: list[object]) -> JSONObject:
    level, arm = encode_label(group.level), None if group.arm is None else arms[group.arm]
    return {"by": group.variable, "level": level, "arm": arm, **encode_estimate(group.effect), "rows": group.row_count}


def _encode_rule(rule: DecisionRule, arms: list[object]) -> JSONObject:
    groups = [
        {
            "condition": leaf.describe(),
            "arm": arms[leaf.arm],
            "rows": leaf.row_count,
            "share": leaf.share,
            "effect": {"arm": arms[leaf.effect_arm], **encode_estimate(leaf.effect)},
        }
        for leaf in rule.leaves
    ]
    verdict = "helps" if rule.is_shown_to_help else "not shown"
    return {"verdict": verdict, "groups": groups, **_encode_value(rule.value, arms)}


def _encode_value(value: PolicyValue | WithheldEstimate, arms: list[object]) -> JSONObject:
    if isinstance(value, WithheldEstimate):
        return _encode_gain(value)
    return {
        "single_arm": arms[value.single_arm],
        **_encode_gain(value.gain),
        "share_treated": value.share_treated,
        "outcome": encode_estimate(value.outcome),
        "over_control": encode_estimate(value.over_control),
        "over_random": encode_estimate(value.over_random),
        "over_practice": encode_estimate(value.over_practice),
    }


def _encode_budget_curve(curve: BudgetCurve, budget: float, verdict: str) -> JSONObject:
    points = [
        {"share": point.share, **_encode_gain(point.gain), "at_random": point.at_random} for point in curve.points
    ]
    return {
        "verdict": verdict,
        "share": budget,
        "share_treated": curve.share_treated,
        **_encode_gain(curve.gain),
        "over_random": encode_estimate(curve.over_random),
        "curve": points,
    }
