"""The curves and risks of a censored outcome as JSON."""

from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.serialization.estimates import JSONObject, encode_estimate, encode_label, encode_mean
from ctbench.analysis.survival import subtract_from


def encode_risks(result: AnalysisResult, arm: int) -> JSONObject:
    """Return the keys that the entry of `arm` in `means` gains if the outcome of `result` is censored."""
    analysis = result.survival
    if analysis is None:
        return {}
    content = {"risk": encode_mean(analysis.event.risks[arm])}
    if analysis.competing_event:
        content["competing_risk"] = encode_mean(analysis.competing_event.risks[arm])
        content["time_lost"] = encode_mean(subtract_from(analysis.horizon, result.means[arm]))
    return content


def encode_risk_differences(result: AnalysisResult, arm: int) -> JSONObject:
    """Return the keys on risks of the entry of `arm` in `effects`."""
    analysis = result.survival
    if analysis is None:
        return {"risk_difference": None}
    content = {"risk_difference": encode_estimate(analysis.event.differences[arm - 1])}
    if analysis.competing_event:
        content["competing_risk_difference"] = encode_estimate(analysis.competing_event.differences[arm - 1])
        content["time_lost"] = encode_estimate(subtract_from(0, result.effects[arm - 1].ate))
    return content


def encode_curves(result: AnalysisResult, arms: list[object]) -> JSONObject:
    """Return the top-level keys on the curves of `result`, whose arms have the labels `arms`."""
    analysis, censoring = result.survival, result.study.censoring
    if analysis is None or censoring is None:
        return dict.fromkeys(["competing_events", "survival", "cumulative_incidence"])
    incidences = {"event": analysis.event, "competing": analysis.competing_event}
    return {
        "competing_events": list(map(encode_label, censoring.competing_labels)),
        "survival": [
            {"arm": arm, "time": time, **encode_mean(point)}
            for arm, curve in zip(arms, analysis.survival, strict=True)
            for time, point in zip(analysis.times.tolist(), curve, strict=True)
        ],
        "cumulative_incidence": [
            {"cause": cause, "arm": arm, "time": time, **encode_mean(point)}
            for cause, incidence in incidences.items()
            if incidence
            for arm, curve in zip(arms, incidence.curves, strict=True)
            for time, point in zip(analysis.times.tolist(), curve, strict=True)
        ],
    }
