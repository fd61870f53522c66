"""`ctbench.fit` and `ctbench.load_model`: fitting one method on all of a user's rows, and loading a saved model."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ctbench.api.default_methods import FIT_METHODS, SETTING_OPTIONS
from ctbench.api.fitted_model import FittedModel
from ctbench.api.overlap import OverlapCheck
from ctbench.api.saving import check_predictions_unchanged, generate_probe_rows
from ctbench.api.user_dataset import log_notes
from ctbench.api.user_table import parse_arrays, parse_table
from ctbench.contracts import DoseSample, Draw, Method, Settings, UsageError
from ctbench.contracts.external import build_or_raise
from ctbench.contracts.parameters import get_parameter_values
from ctbench.problems import find_problem
from ctbench.problems.interface import LoggingPolicy, Problem, Shape
from ctbench.registry import METHOD, SpecLike, resolve_specs
from ctbench.registry.discovery import find_stored_class
from ctbench.runner.requests import DEFAULT_TRIALS, check_tuning
from ctbench.store.model_files import read_model_file
from ctbench.tables.dose_support import SupportedDoses
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import RunKeywords, expand_keywords
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.row_hashes import hash_training_rows
from ctbench.tables.schema import TableSchema
from ctbench.tables.stored_levels import People
from ctbench.tables.study import Study
from ctbench.tuning.fitting import Fitter
from ctbench.tuning.runtime import preserve_global_generators
from ctbench.tuning.search import TuningTask, derive_draw_seed, tune_and_fit

type SourceFiles = str | Path | Iterable[str | Path]

logger = logging.getLogger("ctbench")


class FitError(RuntimeError):
    """The method failed on the user's data."""


@expand_keywords
def fit(
    method: SpecLike | None = None,
    x: Any = None,
    t: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    trials: int = DEFAULT_TRIALS,
    tune_on: str | None = None,
    seed: int = 0,
    extrapolate: bool = False,
    **keywords: Unpack[RunKeywords],
) -> FittedModel:
    """Tune and fit one method on all rows of a table, like `ctbench fit`.

    Pass either `x`, `t` and `y`, or `data` with `treatment`, `outcome`, and `covariates` or `exclude`. Rows are matched
    by position, so pandas objects must have the same index.

    Args:
        method: A spec such as "knn:k=5", a plugin file, a class or an instance. The default, `ensemble`, stacks
            several learners by their cross-validated error, so it needs no choice among them and no tuning. With
            `dose` it is `dose_ridge`, and with `instrument` it is `complier_learner`.
        x: The n × d covariates: a data frame, an array or a sparse matrix.
        t: The n treatment arms, with any labels, or with `dose=True` the n doses.
        y: The n outcomes.
        data: The table: a path, or a data frame of pandas, polars or Arrow.
        trials: The number of tuning trials; 0 uses the default parameters.
        tune_on: The tuning loss. For discrete arms it is "policy" (the default), "cross-entropy", "factual", "r-loss",
            "dr-loss" or "shrunk-dr-loss". A dose and an instrument have losses of their own.
        seed: The random seed of the validation split, the tuner and the method.
        extrapolate: Whether to fit despite a positivity violation that leaves most rows only one possible arm.
        **keywords: The table options.

    Returns:
        The model, which recommends arms and predicts effects for new rows.

    Raises:
        UsageError: If an option or the table is invalid, or the method does not apply to the table.
        RuntimeError: If the method fails to fit or to predict.
    """
    if hasattr(method, "shape") and not isinstance(method, type):
        raise UsageError("The first argument of fit is the method. To use the default, pass data=, or x=, t= and y=.")
    if data is None:
        table, columns = parse_arrays(x, t, y, keywords)
    elif x is None and t is None and y is None:
        table, columns = parse_table(data, keywords), None
    else:
        raise UsageError("Pass x, t and y, or data with treatment and outcome, but not both.")
    study = prepare_study(table.source, table.options, skip_leakage_checks=data is None, seed=seed)
    log_notes(study.notes)
    for warning in list_overlap_warnings(OverlapCheck.from_study(study), extrapolate=extrapolate):
        logger.warning("%s", warning)
    method = FIT_METHODS[study.sample_type] if method is None else method
    return fit_study(method, study, trials, tune_on, seed, columns)


def list_overlap_warnings(overlap: OverlapCheck, *, extrapolate: bool) -> list[str]:
    """Return the warnings of `overlap`, worded for a fitted model.

    Raises:
        UsageError: If most rows could have received only one treatment, unless `extrapolate` is true.
    """
    if overlap.has_no_comparison and not extrapolate:
        raise UsageError(
            f"{overlap.warning} No model was fitted, since its effects would rest on its own assumptions and not "
            "on the data. To accept that, pass --extrapolate."
        )
    warnings = [f"{overlap.warning} For those rows the model can only extrapolate."] if overlap.warning else []
    return [*warnings, *overlap.instrument_warnings]


@preserve_global_generators()
def fit_study(
    method: SpecLike, study: Study, trials: int, tune_on: str | None, seed: int, columns: list[str] | None = None
) -> FittedModel:
    """Tune and fit `method` on a preprocessed table.

    Args:
        method: The method, with one value for each parameter.
        study: The preprocessed table.
        trials: The number of tuning trials.
        tune_on: The tuning loss, or None for the default of the study's setting.
        seed: The random seed.
        columns: The column order of arrays of new rows. The default is the columns that the model needs.

    Raises:
        UsageError: If the settings are invalid, or the method does not apply.
        FitError: If the method fails to fit or to predict.
    """
    check_tuning(trials, tune_on, seed)
    spec, *other_specs = resolve_specs(method, METHOD)
    method_class = spec.plugin.load()
    if other_specs or method_class is LoggingPolicy:
        raise UsageError(f"Expected one method that can be fitted, with one value per parameter; found {method}.")
    rows = np.arange(len(study.y))
    encoder, train, validation = study.split_training_rows(rows)
    full_sample = study.build_training_sample(rows, encoder)
    problem, draw = find_problem(study.sample_type), Draw(train, validation, validation)
    shape = Shape(len(rows), train.x.shape[1], train.n_arms, full_sample.outcome_kind)
    if skip_reason := problem.get_skip_reason(method_class, study.goal, [shape]):
        advice = "" if problem.accepts_method(method_class) else f" {_suggest_setting(method_class, study)}"
        raise UsageError(f"{spec.text} does not apply to this table: {skip_reason}.{advice}")
    settings = Settings(seed)
    if trials and spec.get_search_space():
        settings = Settings(seed, trials, _choose_loss(spec.text, method_class, problem, draw, tune_on))
    if method_class.external:
        build_or_raise(method_class.external, spec.text)

    scorer = problem.build_scorer(draw, problem.get_default_metric(draw))
    task = TuningTask(train, validation, lambda: scorer.validation_nuisance, derive_draw_seed(seed, 0), full_sample)
    (result,) = tune_and_fit(Fitter(method_class, spec.build), spec.get_search_space(), [task], settings)
    if result.model is None:
        raise FitError(f"{spec.text} failed: {result.error}")
    try:
        result.model.predict(train.x[:2])
    except Exception as error:
        raise FitError(f"{spec.text} was fitted but cannot predict: {error}") from error
    encoder = encoder.anonymize_rare_levels(
        study.covariates, (study.metadata and study.metadata.people) or People(rows)
    )
    schema = study.metadata.schema.drop_unused_levels(encoder) if study.metadata else TableSchema()
    return FittedModel(
        name=spec.text,
        arms=study.arms,
        columns=columns or schema.list_required_columns(encoder),
        encoder=encoder,
        model=result.model,
        params=get_parameter_values(result.model.method),
        libraries=spec.plugin.libraries,
        probe_rows=generate_probe_rows(encoder, study.covariates),
        row_hashes=hash_training_rows(
            encoder.encode(study.covariates)[:, ~schema.find_score_columns(encoder)], study.y
        ),
        schema=schema,
        dose_support=SupportedDoses.from_sample(full_sample) if isinstance(full_sample, DoseSample) else None,
    )


def _suggest_setting(method: type[Method], study: Study) -> str:
    """Return a sentence on how to pair `method` with `study`, whose settings differ."""
    if option := SETTING_OPTIONS.get(method.sample_type):
        return f"It needs {option}."
    return f"Omit the method to use {FIT_METHODS[study.sample_type]}."


def _choose_loss(name: str, method: type[Method], problem: Problem, draw: Draw, tune_on: str | None) -> str:
    """Return `tune_on`, or else the loss that `run --data` would use, or raise `UsageError` if it does not apply."""
    prediction_kind = problem.metrics[problem.get_default_metric(draw)].required_prediction
    if prediction_kind not in method.get_prediction_kinds(draw.train.goal):
        prediction_kind = "policy"
    loss_name = tune_on or problem.default_losses[prediction_kind]
    if loss_name not in problem.losses:
        raise UsageError(
            f"The {loss_name} loss does not apply to {problem.name}. Choices: {', '.join(problem.losses)}."
        )
    if skip_reason := problem.losses[loss_name].get_skip_reason(method, draw.train.goal):
        raise UsageError(f"{name} does not apply to this table: {skip_reason}.")
    return loss_name


@preserve_global_generators()
def load_model(path: str | Path, *, trust_code: bool = False, plugin_source: SourceFiles = ()) -> FittedModel:
    """Load a saved model, and check that it still predicts what it did when it was saved.

    Args:
        path: A file from `ctbench fit` or `FittedModel.save`.
        trust_code: Whether the file may run the plugin code that it holds, or an external method's command. If
            false, such a file is refused.
        plugin_source: The plugin's source file or files, for a model that another version of Python saved.

    Returns:
        The model.

    Raises:
        UsageError: If the file is missing or damaged, holds code that is not trusted, or predicts other numbers with
            the installed libraries.
    """
    raw_paths = [plugin_source] if isinstance(plugin_source, str | Path) else plugin_source
    source_files = [Path(raw_path).expanduser() for raw_path in raw_paths]
    header, model = read_model_file(Path(path), find_stored_class, trust_code=trust_code, source_files=source_files)
    encoder = Encoder.from_dict(header["encoder"])
    check_predictions_unchanged(Path(path), header, model, encoder)
    return FittedModel(
        name=header["method"],
        arms=header["arms"],
        columns=header["columns"],
        encoder=encoder,
        model=model,
        params=header["params"],
        libraries=header["libraries"],
        probe_rows=header["probes"]["rows"] if header.get("probes") else None,
        row_hashes=header.get("marks"),
        schema=TableSchema.from_dict(header.get("habits", {})),
        dose_support=SupportedDoses(**header["dose_support"]) if "dose_support" in header else None,
    )
