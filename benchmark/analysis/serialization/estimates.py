"""Labels and estimates as JSON values."""

from typing import Any

from ctbench.analysis.scores import MaybeEstimate, WithheldEstimate

type JSONObject = dict[str, Any]


def encode_label(label: object) -> object:
    return label if isinstance(label, bool | int | float | str) else str(label)


def encode_estimate(estimate: MaybeEstimate, key: str = "estimate") -> JSONObject:
    """Return the point estimate under `key` with its limits, standard error and any p-value, or nulls and a reason."""
    if isinstance(estimate, WithheldEstimate):
        return dict.fromkeys([key, "low", "high", "standard_error", "p_value"]) | {"withheld": estimate.reason}
    fields = {key: estimate.estimate, "low": estimate.low, "high": estimate.high}
    test = {} if estimate.p_value is None else {"p_value": estimate.p_value}
    return {**fields, "standard_error": estimate.standard_error, **test}


def encode_mean(mean: MaybeEstimate) -> JSONObject:
    """Return the mean outcome `mean` as `encode_estimate` does. It has no p-value, even if it is withheld."""
    return {key: value for key, value in encode_estimate(mean).items() if key != "p_value"}
