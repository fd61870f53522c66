"""Saving a fitted model, and checking on loading that its predictions have not changed.

A model file holds probes: synthetic rows, with the model's predictions for them. Loading predicts them again.
"""

import logging
from collections.abc import Mapping
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Model, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.contracts.external import build_or_raise
from ctbench.registry.discovery import find_stored_class, get_stored_name
from ctbench.registry.plugins import pickle_by_value
from ctbench.registry.sources import Sources
from ctbench.store.model_files import build_model_graph, find_code, write_model_file
from ctbench.tables.encoding import Encoder
from ctbench.tuning.runtime import preserve_global_generators, seed_global_generators

PROBE_ROW_COUNT = 32
PROBE_MISSING_SHARE = 0.2
SCALE_TOLERANCE = 1e-4  # relative to the predictions' range. Another machine's single precision differs by about 1e-6.
RELATIVE_TOLERANCE = 1e-6  # relative to each prediction's magnitude

type ProbeRows = dict[str, list[Any]]  # by covariate, as JSON holds them: None is a missing number

logger = logging.getLogger("ctbench")


def save_model(path: Path, header: dict[str, Any], model: Model, encoder: Encoder, rows: ProbeRows | None) -> None:
    """Write a model file.

    Args:
        path: The file to write.
        header: The model's description. The versions of all software and the probes are added to it.
        model: The fitted method.
        encoder: The encoder of the model's covariates.
        rows: The probe rows, or None to generate them from `encoder`.

    Raises:
        UsageError: If the model cannot be pickled, or `path` cannot be written.
    """
    name = header["method"]
    try:
        pickled, sources = pickle_by_value(model)
    except Exception as error:
        raise UsageError(f"{name} cannot be saved, because it cannot be pickled: {error}") from error
    graph = build_model_graph(pickled, get_stored_name)
    if code := find_code(graph, find_stored_class):
        logger.warning("%s holds code as well as data (%s), so opening it needs --trust-code.", path, code)
    verification = {
        "ctbench": version("ctbench"),
        "libraries": _get_library_versions([*header["libraries"], *sources.libraries]),
        "external": _get_external_versions(model),
        "probes": _record_probes(name, model, encoder, rows or generate_probe_rows(encoder)),
    }
    write_model_file(path, header | verification, graph)


def check_predictions_unchanged(path: Path, header: dict[str, Any], model: Model, encoder: Encoder) -> None:
    """Replay the probes of a model file. A file without probes, as in format 1, is checked by its library versions.

    Args:
        path: The model file, for messages.
        header: The file's header.
        model: The file's fitted method.
        encoder: The encoder of the model's covariates.

    Raises:
        UsageError: If the predictions for the probe rows differ from the saved ones.
    """
    if software := type(model.method).external:
        build_or_raise(software, header["method"])
    probes = header.get("probes")
    if probes is None:
        if changes := _describe_version_changes(header["libraries"], _get_library_versions(list(header["libraries"]))):
            logger.warning("%s was fitted with %s, and has no probe rows to check its predictions.", path, changes)
        return
    try:
        predictions = _predict_probe_rows(model, encoder, probes["rows"])
        differences = list(_describe_differences(probes["predictions"], predictions).values())
    except Exception as error:
        differences = [f"it fails with {describe_exception(error)}"]
    if not differences:
        return
    saved_versions = {"ctbench": header["ctbench"]} | header["libraries"]
    current_versions = {"ctbench": version("ctbench")} | _get_library_versions(list(header["libraries"]))
    library_changes = _describe_version_changes(saved_versions, current_versions)
    external_changes = _describe_version_changes(header.get("external", {}), _get_external_versions(model))
    if changes := ", ".join(filter(None, [library_changes, external_changes])):
        advice = f"It was fitted with {changes}. Install the versions that fitted it, or fit the model again."
    else:
        advice = (
            f"No version differs, so the code of {header['method']}, or a file that it reads, has changed, "
            "or part of it was not saved. Undo the change, or fit the model again."
        )
    raise UsageError(f"{path} no longer predicts what it did when it was saved: {differences[0]}. {advice}")


def generate_probe_rows(encoder: Encoder, covariates: pd.DataFrame | None = None) -> ProbeRows:
    """Return synthetic rows. Each column is drawn independently, so that no row of the user's is disclosed.

    Args:
        encoder: The encoder, which gives the covariates' names, levels and medians.
        covariates: The training covariates, which give the ranges. Without them, numbers lie near the medians.
    """
    rng = np.random.default_rng(0)
    rows: ProbeRows = {}
    for name in encoder.order:
        if name in encoder.levels:
            levels = encoder.levels[name]
            rows[name] = [levels[index] for index in rng.integers(len(levels), size=PROBE_ROW_COUNT)]
            continue
        observed = np.empty(0) if covariates is None else covariates[name].dropna().to_numpy()
        numbers = _draw_similar_numbers(observed, encoder.medians[name], rng).tolist()
        missing_mask = rng.random(PROBE_ROW_COUNT) < (PROBE_MISSING_SHARE if name in encoder.flagged else 0)
        rows[name] = [None if is_missing else number for number, is_missing in zip(numbers, missing_mask, strict=True)]
    return rows


def _draw_similar_numbers(observed: Floats, median: float, rng: np.random.Generator) -> Floats:
    """Draw numbers within the range of `observed`, rounded if all of those are integers."""
    values = np.unique(observed)
    if len(values) == 0:
        return median * rng.uniform(0.5, 1.5, PROBE_ROW_COUNT)
    if len(values) <= 2:
        return rng.choice(values, PROBE_ROW_COUNT)
    low, high = np.clip(observed.mean() + np.array([-2, 2]) * observed.std(), values[0], values[-1])
    numbers = rng.uniform(low, high, PROBE_ROW_COUNT)
    return numbers.round() if (values % 1 == 0).all() else numbers


def _record_probes(name: str, model: Model, encoder: Encoder, rows: ProbeRows) -> dict[str, Any] | None:
    """Return the probe rows with those of their predictions that are reproducible, or None if predicting fails."""
    # A copy of an external method repeats its fit, as it will when it is loaded.
    replica = deepcopy(model) if type(model.method).external else model
    try:
        first, second = _predict_probe_rows(model, encoder, rows), _predict_probe_rows(replica, encoder, rows)
    except Exception as error:
        logger.warning("%s fails on made-up rows, so loading cannot check it: %s", name, describe_exception(error))
        return None
    if unstable := _describe_differences(first, second):
        logger.warning("%s gives other %s each time, so loading cannot check them.", name, ", ".join(unstable))
    return {"rows": rows, "predictions": {kind: first[kind].tolist() for kind in first if kind not in unstable}}


@preserve_global_generators()
def _predict_probe_rows(model: Model, encoder: Encoder, rows: ProbeRows) -> dict[str, Floats]:
    """Return each kind of prediction. Benefits stand in for a derived policy, since rounding can flip a tie."""
    typed = {name: pd.Series(rows[name], dtype=float if name in encoder.medians else object) for name in encoder.order}
    seed_global_generators(0)
    prediction = model.predict(encoder.encode(pd.DataFrame(typed)), intervals=True)
    arrays = {"outcomes": prediction.outcomes, "effects": prediction.effects}
    if prediction.intervals is not None:
        arrays["intervals"] = np.hstack([prediction.intervals.low, prediction.intervals.high])
    if "policy" in model.method.offers(model.goal):
        arrays["probabilities"] = prediction.policy
    elif prediction.effects is not None:
        arrays["benefits"] = model.objective.compute_benefits(prediction.effects)
    return {kind: values for kind, values in arrays.items() if values is not None}


def _describe_differences(expected: Mapping[str, Any], actual: Mapping[str, Floats]) -> dict[str, str]:
    """Return a description of each kind of prediction that differs by more than the tolerances."""
    differences = {}
    for kind, values in expected.items():
        tolerance = SCALE_TOLERANCE * (1.0 if kind == "probabilities" else _compute_outcome_scale(expected))
        if kind not in actual or actual[kind].shape != np.shape(values):
            differences[kind] = f"its {kind} are missing or have another shape"
        elif not np.allclose(actual[kind], values, rtol=RELATIVE_TOLERANCE, atol=tolerance):
            differences[kind] = f"its {kind} differ by up to {np.abs(actual[kind] - values).max():.3g}"
    return differences


def _compute_outcome_scale(predictions: Mapping[str, Any]) -> float:
    """Return one scale for outcomes and effects, since effects inherit the rounding errors of the outcomes."""
    outcomes, effects = predictions.get("outcomes", 0), predictions.get("effects", 0)
    return float(max(np.ptp(outcomes), np.abs(effects).max(), RELATIVE_TOLERANCE * np.abs(outcomes).max()))


def _get_external_versions(model: Model) -> dict[str, str]:
    software = type(model.method).external
    return (software and software.get_versions()) or {}


def _get_library_versions(libraries: list[str]) -> dict[str, str]:
    """Return the installed version of each of `libraries`."""
    sources = Sources()
    for name in sorted(libraries):
        sources.add_module(name)
    return sources.libraries


def _describe_version_changes(saved: dict[str, str], current: dict[str, str]) -> str:
    changed_names = [name for name in saved if saved[name] != current.get(name)]
    return ", ".join(f"{name} {saved[name]} (here {current.get(name, 'missing')})" for name in changed_names)
