"""The result of an analysis with an instrument as JSON, in the user's own labels."""

from ctbench.analysis.instrument import InstrumentResult
from ctbench.analysis.instrument.groups import GroupEffects
from ctbench.analysis.instrument.scores import ComplierEffect, InstrumentEffects
from ctbench.analysis.scores import WithheldEstimate
from ctbench.analysis.serialization.estimates import JSONObject, encode_estimate, encode_label, encode_mean
from ctbench.analysis.serialization.policies import encode_personalization


def serialize_result(result: InstrumentResult, warnings: list[str]) -> JSONObject:
    """Return `result` and its `warnings` as the object that `ctbench analyze --json` prints."""
    study, metadata, estimates = result.study, result.metadata, _encode_effects(result.effects)
    control, treated = map(encode_label, study.arms)
    return {
        "treatment": metadata.treatment,
        "outcome": metadata.outcome,
        "instrument": metadata.instrument,
        "offer": encode_label(metadata.instrument_labels[1]),
        "better": "higher" if study.maximize else "lower",
        "rows": len(study.y),
        "covariates": list(metadata.covariates),
        "estimand": "late",
        "control": control,
        **estimates,
        "unadjusted": result.unadjusted,
        "effects": [{"quantity": name, "arm": treated, **estimate} for name, estimate in estimates.items()],
        "compliance": {
            "one_sided": result.compliance.is_one_sided,
            "always_takers": encode_mean(result.compliance.always_takers),
            "never_takers": encode_mean(result.compliance.never_takers),
        },
        "compliers": [
            {
                "covariate": trait.covariate,
                "level": None if trait.level is None else encode_label(trait.level),
                "everyone": trait.everyone,
                **encode_mean(trait.compliers),
            }
            for trait in result.complier_traits
        ],
        "groups": list(map(_encode_group, result.groups)),
        "fifths": list(map(_encode_group, result.quintiles)),
        "personalising": encode_personalization(result.personalization)
        | {"share_offered": result.offered_share, "offer_to_all": encode_estimate(result.offer_gain)},
        "checks": _encode_checks(result),
        "notes": list(study.notes),
        "warnings": warnings,
    }


def _encode_effects(effects: InstrumentEffects) -> dict[str, JSONObject]:
    return {
        "complier_effect": _encode_complier_effect(effects.complier),
        "offer_effect": encode_estimate(effects.offer),
        "first_stage": encode_estimate(effects.first_stage),
    }


def _encode_complier_effect(effect: ComplierEffect | WithheldEstimate) -> JSONObject:
    """Return `effect` as any estimate. JSON has no infinity, so an unbounded set has null limits and two more keys."""
    if isinstance(effect, WithheldEstimate) or effect.is_bounded:
        return encode_estimate(effect)
    excluded = list(effect.excluded) if effect.excluded else None
    return encode_estimate(effect) | {"low": None, "high": None, "unbounded": True, "excluded": excluded}


def _encode_group(group: GroupEffects) -> JSONObject:
    """Return the compliers' effect in `group` under the keys that a group's effect has with discrete arms."""
    estimates = _encode_effects(group.effects)
    effect = estimates.pop("complier_effect")
    level, row_count = encode_label(group.level), group.effects.row_count
    return {"by": group.variable, "level": level, **effect, "rows": row_count, **estimates}


def _encode_checks(result: InstrumentResult) -> JSONObject:
    return {
        "f_statistic": result.f_statistic,
        "weak": result.is_weak,
        "instrument": [
            {
                "level": encode_label(label),
                "rows": level.row_count,
                "effective_rows": level.effective_size,
                "chances": list(level.propensity_range),
                "lacking": level.violation_share,
            }
            for label, level in zip(result.metadata.instrument_labels, result.diagnostics.arms, strict=True)
        ],
        "balance": [
            {"covariate": balance.covariate, "before": balance.smd_before, "after": balance.smd_after}
            for balance in result.diagnostics.balance
        ],
        "groups_tested": result.monotonicity.group_count,
        "negative_first_stages": [
            {
                "by": group.variable,
                "level": encode_label(group.level),
                **encode_estimate(group.first_stage),
                "adjusted_p_value": group.p_value,
            }
            for group in result.monotonicity.violations
        ],
    }
