"""The result of an analysis as JSON, in the user's own labels. The manual describes every key."""

from collections.abc import Iterator

from ctbench.analysis.average_effects import ArmEffects
from ctbench.analysis.baseline import Characteristic
from ctbench.analysis.diagnostics import Diagnostics
from ctbench.analysis.left_out_rows import LeftOutRows
from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.serialization.estimates import JSONObject, encode_estimate, encode_label, encode_mean
from ctbench.analysis.serialization.policies import encode_policies
from ctbench.analysis.serialization.survival import encode_curves, encode_risk_differences, encode_risks
from ctbench.analysis.two_part import TwoPartAnalysis
from ctbench.analysis.warning_messages import collect_warnings


def serialize_result(result: AnalysisResult) -> JSONObject:
    """Return `result` as the object that `ctbench analyze --json` prints."""
    study, best_arm = result.study, result.best_arm
    arms = [encode_label(arm) for arm in study.arms]
    return {
        "treatment": result.metadata.treatment,
        "outcome": result.metadata.outcome,
        "better": "higher" if study.maximize else "lower",
        "horizon": study.censoring.horizon if study.censoring else None,
        "rows": len(study.y),
        "covariates": list(result.metadata.covariates),
        "estimand": result.estimand,
        "control": arms[0],
        "best_arm": arms[best_arm.arm] if best_arm else None,
        "surely_best": not best_arm.contenders if best_arm else None,
        "means": [
            {"arm": arms[arm], **encode_mean(mean), **encode_risks(result, arm)}
            for arm, mean in enumerate(result.means)
        ],
        "effects": [
            _encode_effects(effects, result.left_out_rows.get(effects.arm), arms)
            | encode_risk_differences(result, effects.arm)
            for effects in result.effects
        ],
        "two_part": _encode_two_parts(result.two_part, arms) if result.two_part else None,
        **encode_curves(result, arms),
        **encode_policies(result, arms),
        "baseline": [row for entry in result.baseline for row in _encode_characteristic(entry, arms)],
        "checks": _encode_diagnostics(result.diagnostics, arms),
        "notes": list(study.notes),
        "warnings": collect_warnings(result),
    }


def _encode_effects(effects: ArmEffects, left_out: LeftOutRows | None, arms: list[object]) -> JSONObject:
    trimmed = effects.trimmed
    return {
        "arm": arms[effects.arm],
        **encode_estimate(effects.ate),
        "unadjusted": effects.unadjusted,
        "on_treated": encode_estimate(effects.att),
        "risk_ratio": encode_estimate(effects.risk_ratio) if effects.risk_ratio else None,
        "on_overlap": {"share": trimmed.share, **encode_estimate(trimmed.effect)} if trimmed else None,
        "left_out": _encode_left_out_rows(left_out) if left_out else None,
    }


def _encode_left_out_rows(rows: LeftOutRows) -> JSONObject:
    return {
        "share": rows.share,
        "conditions": list(map(str, rows.conditions)),
        "exact": rows.is_exact,
        "sensitivity": rows.sensitivity,
        "specificity": rows.specificity,
    }


def _encode_two_parts(analysis: TwoPartAnalysis, arms: list[object]) -> JSONObject:
    means = zip(arms, analysis.any_rates, analysis.mean_sizes, strict=True)
    return {
        "means": [{"arm": arm, "any": encode_mean(rate), "size": encode_mean(size)} for arm, rate, size in means],
        "effects": [
            {
                "arm": arms[effects.arm],
                "any": encode_estimate(effects.any_effect),
                "size": encode_estimate(effects.size_difference),
            }
            for effects in analysis.effects
        ],
        "check": {
            "fits": analysis.model_fits,
            "rows": analysis.checked_row_count,
            "statistics": [
                {
                    "statistic": entry.name,
                    "quantile": entry.quantile,
                    "observed": entry.observed,
                    "predicted": entry.predicted,
                    "low": entry.low,
                    "high": entry.high,
                }
                for entry in analysis.statistics
            ],
        },
    }


def _encode_characteristic(entry: Characteristic, arms: list[object]) -> Iterator[JSONObject]:
    """Yield a flat row for each arm of a number, or for each level and arm of a category."""
    cells: list[tuple[int, JSONObject]] = [
        (arm, {"mean": summary.mean, "standard_deviation": summary.standard_deviation})
        for arm, summary in enumerate(entry.numbers)
    ]
    for level, summaries in entry.levels.items():
        cells += [
            (arm, {"level": encode_label(level), "count": summary.count, "share": summary.share})
            for arm, summary in enumerate(summaries)
        ]
    for arm, cell in cells:
        yield {
            "covariate": entry.balance.covariate,
            "level": None,
            "arm": arms[arm],
            **dict.fromkeys(["mean", "standard_deviation", "count", "share"]),
            **cell,
            "missing": entry.missing_counts[arm],
            "smd_before": entry.balance.smd_before,
            "smd_after": entry.balance.smd_after,
        }


def _encode_diagnostics(diagnostics: Diagnostics, arms: list[object]) -> JSONObject:
    return {
        "arms": [
            {
                "arm": label,
                "rows": arm.row_count,
                "dropped": arm.dropped_count,
                "missing_outcomes": arm.missing_count,
                "effective_rows": arm.effective_size,
                "chances": list(arm.propensity_range),
                "lacking": arm.violation_share,
            }
            for label, arm in zip(arms, diagnostics.arms, strict=True)
        ],
        "balance": [
            {"covariate": balance.covariate, "before": balance.smd_before, "after": balance.smd_after}
            for balance in diagnostics.balance
        ],
        "hidden_confounding": [
            {
                "arm": arms[sensitivity.arm],
                "for_estimate": sensitivity.robustness_value,
                "for_interval": sensitivity.interval_robustness_value,
                "strongest": sensitivity.benchmark.covariate,
                "of_outcome": sensitivity.benchmark.outcome_share,
                "of_arm": sensitivity.benchmark.weight_share,
                "e_value": sensitivity.e_value,
            }
            for sensitivity in diagnostics.sensitivity
        ],
    }
