"""The result of a dose's analysis as JSON. The manual describes every key."""

from dataclasses import asdict

from ctbench.analysis.dose.curve import DoseCurve
from ctbench.analysis.dose.recommendations import DosePersonalization
from ctbench.analysis.dose.result import DoseResult
from ctbench.analysis.left_out_rows import LeftOutRows
from ctbench.analysis.serialization.estimates import JSONObject, encode_estimate, encode_label, encode_mean


def serialize_dose_result(result: DoseResult, warnings: list[str]) -> JSONObject:
    """Return `result` and its `warnings` as the object that `ctbench analyze --dose --json` prints."""
    study, trimmed = result.study, result.trimmed
    return {
        "treatment": result.metadata.treatment,
        "outcome": result.metadata.outcome,
        "better": "higher" if study.maximize else "lower",
        "rows": len(study.y),
        "covariates": list(result.metadata.covariates),
        "estimand": "ate",
        "average_slope": encode_estimate(result.slope) | {"unadjusted": result.unadjusted_slope},
        **_encode_curve(result.curve),
        "on_overlap": {"left_out": _encode_rows(trimmed.left_out), **_encode_curve(trimmed.curve)} if trimmed else None,
        "groups": [
            {
                "by": group.variable,
                "level": encode_label(group.level),
                **encode_estimate(group.effect),
                "rows": group.row_count,
            }
            for group in result.groups
        ],
        "personalising": encode_personalization(result.personalization),
        "checks": _encode_checks(result),
        "notes": list(study.notes),
        "warnings": warnings,
    }


def _encode_curve(curve: DoseCurve) -> JSONObject:
    points = [
        {
            "dose": point.dose,
            **encode_mean(point.mean),
            "simultaneous_low": point.band[0],
            "simultaneous_high": point.band[1],
            "unadjusted": point.unadjusted,
        }
        for point in curve.points
    ]
    return {
        "dose_response": points,
        "shape": curve.shape,
        "best_dose": curve.best_dose,
        "could_be_best": [point.dose for point in curve.contenders],
    }


def _encode_rows(rows: LeftOutRows) -> JSONObject:
    return {"share": rows.share, "conditions": list(map(str, rows.conditions)), "exact": rows.is_exact}


def encode_personalization(personalization: DosePersonalization) -> JSONObject:
    method_gains = personalization.method_gains.items()
    return {
        "verdict": personalization.verdict,
        **encode_estimate(personalization.gain, "gain"),
        "method": personalization.method,
        "single_dose": personalization.single_dose,
        "over_random": encode_estimate(personalization.over_random),
        "over_practice": encode_estimate(personalization.over_practice),
        "methods": [{"method": method, **encode_estimate(gain, "gain")} for method, gain in method_gains],
    }


def _encode_checks(result: DoseResult) -> JSONObject:
    return {
        "dose_explained": result.explained_share,
        "doses": [
            {
                "dose": entry.dose,
                "effective_rows": entry.effective_size,
                "lacking": entry.violation_share,
                "withheld": entry.withheld.reason if entry.withheld else None,
            }
            for entry in result.curve.support
        ],
        "unsupported_rows": [{"dose": dose, **_encode_rows(rows)} for dose, rows in result.unsupported_rows.items()],
        "balance": [
            {"covariate": entry.covariate, "before": entry.before, "after": entry.after} for entry in result.balance
        ],
        "hidden_confounding": [asdict(result.sensitivity)] if result.sensitivity else [],
    }
