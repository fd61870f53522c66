"""An analysis for a program: the JSON of one or more outcomes, and its tables as data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctbench.analysis.invocation import Invocation
from ctbench.analysis.multiplicity import Multiplicity
from ctbench.analysis.report.interface import Report
from ctbench.analysis.report.methods import describe_methods, get_versions
from ctbench.analysis.report.settings import build_report
from ctbench.analysis.serialization.estimates import JSONObject
from ctbench.analysis.study_result import StudyResult
from ctbench.estimation.intervals import ALPHA


def serialize_outcomes(results: Sequence[StudyResult], invocation: Invocation) -> list[JSONObject]:
    """Return the JSON of each of `results`, with its methods paragraph. Several have adjusted p-values too."""
    reports = list(map(build_report, results))
    objects = [report.serialize() for report in reports]
    for report, content in zip(reports, objects, strict=True):
        content["methods"] = _encode_methods(report, content["estimand"], invocation)
    if len(results) > 1:
        adjusted_p_values = Multiplicity.from_results(results).adjusted_p_values
        for index, (report, content) in enumerate(zip(reports, objects, strict=True)):
            for effect_index, entry in enumerate(report.list_test_entries(content)):
                entry["adjusted_p_value"] = adjusted_p_values.get((index, effect_index))
    return objects


def serialize_analysis(results: Sequence[StudyResult], invocation: Invocation) -> JSONObject:
    """Return the object that `ctbench analyze --json` prints for `results`, one for each outcome of `invocation`."""
    objects = serialize_outcomes(results, invocation)
    if len(objects) == 1:
        return objects[0]
    test_count = len(Multiplicity.from_results(results).adjusted_p_values)
    return {"multiplicity": {"method": "holm", "tests": test_count, "level": ALPHA}, "outcomes": objects}


def _encode_methods(report: Report, estimand: str, invocation: Invocation) -> JSONObject:
    return {
        "text": describe_methods(report, invocation),
        "estimator": report.estimator,
        "estimand": estimand,
        "seed": invocation.seed,
        "versions": dict(get_versions()),
        "command": invocation.format_analyze_command(),
    }


def build_frame(content: JSONObject, path: Sequence[str]) -> pd.DataFrame:
    """Return the table at the keys `path` of one outcome's JSON `content`, or an empty frame if it has no such rows.

    Nested keys are joined by underscores, a list of objects gives a row for each, and a null number becomes NaN.
    """
    entries: Any = content
    for key in path:
        entries = entries and entries.get(key)
    entries = [entries] if isinstance(entries, dict) else entries
    frame = pd.DataFrame([row for entry in entries or () for row in _flatten_entry(entry)])
    for name, column in list(frame.items()):
        if column.isna().all():
            is_object = any(str(other).startswith(f"{name}_") for other in frame.columns)
            frame = frame.drop(columns=name) if is_object else frame.assign(**{str(name): np.nan})
    return frame


def _flatten_entry(entry: JSONObject, prefix: str = "") -> list[JSONObject]:
    rows: list[JSONObject] = [{}]
    for key, value in entry.items():
        name = prefix + key
        if isinstance(value, dict):
            parts = _flatten_entry(value, f"{name}_")
        elif not isinstance(value, list):
            parts = [{name: value}]
        elif all(isinstance(item, str) for item in value) and value:
            parts = [{name: "; ".join(value)}]
        elif all(isinstance(item, dict) for item in value):
            parts = [part for item in value for part in _flatten_entry(item, prefix)] or [{}]
        else:  # a range
            parts = [dict(zip((f"{name}_low", f"{name}_high"), value, strict=True))]
        rows = [row | part for row in rows for part in parts]
    return rows
