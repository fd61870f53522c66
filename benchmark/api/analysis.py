"""`ctbench.analyze`: average effects, effect heterogeneity and diagnostics for a user's table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from ctbench.analysis import dose, instrument
from ctbench.analysis.invocation import Invocation, MethodArgument, PluginFile, Variable
from ctbench.analysis.result import run_analysis
from ctbench.analysis.scores import ESTIMANDS, Estimand, WithheldEstimate
from ctbench.analysis.study_result import StudyResult
from ctbench.analysis.targeting import MAX_TRAINING_ROWS, predict_benefits
from ctbench.api.analysis_result import Analysis
from ctbench.api.fitted_model import FittedModel
from ctbench.api.models import SourceFiles, load_model
from ctbench.api.user_dataset import check_cross_validation, log_notes
from ctbench.api.user_table import get_index, list_outcomes, list_value_options, parse_table
from ctbench.contracts import Integers, UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.contracts.files import REPORT_KIND, check_output_path
from ctbench.problems import find_problem
from ctbench.problems.interface import LoggingPolicy, Shape
from ctbench.registry import METHOD, Spec, SpecLike, ensure_list, resolve_specs
from ctbench.runner.requests import check_tuning
from ctbench.tables.censoring import NO_EVENT
from ctbench.tables.columns import make_level_key
from ctbench.tables.labels import parse_labels
from ctbench.tables.options import AnalyzeKeywords, Labels, TableOptions, expand_keywords
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.raw_table import RawTable, normalize_key
from ctbench.tables.reading import read_table
from ctbench.tables.recoding import split_column_option
from ctbench.tables.row_hashes import has_training_rows
from ctbench.tables.study import Study
from ctbench.tuning.runtime import preserve_global_generators

DEFAULT_METHODS = ("ensemble", "ridge", "x_learner")
IN_SAMPLE_REASON = "the model was fitted on rows of this table, which would flatter it. Score it on other rows"


@expand_keywords
def analyze(
    data: Any,
    *,
    estimand: Estimand = "ate",
    label: Labels | None = None,
    methods: SpecLike | Iterable[SpecLike] = (),
    model: FittedModel | str | Path | None = None,
    trust_code: bool = False,
    plugin_source: SourceFiles = (),
    report: str | Path | None = None,
    seed: int = 0,
    progress: bool = True,
    **keywords: Unpack[AnalyzeKeywords],
) -> Analysis:
    """Estimate what works in a table, by how much, and for whom, like `ctbench analyze`.

    Average treatment effects (ATE and ATT) are means of cross-fitted augmented inverse probability weighting (AIPW)
    scores. Unless the arms were randomised, they assume unconfoundedness given the covariates.

    `outcome` may be a list of column names. Each is then analysed with the same options and without the others as
    covariates, and the effects' p-values are adjusted by Holm's method.

    Args:
        data: The table: a path, or a data frame of pandas, polars or Arrow. Pass `covariates` or `exclude` with it.
        estimand: The population that effects, groups, balance and sensitivity describe: all rows ("ate"), the treated
            ("att") or the overlap population ("overlap").
        label: The words and unit to show for columns, as in `{"sbp": "Systolic pressure (mmHg)"}` or "COL=TEXT".
        methods: The methods that try to personalise treatment, untuned. Each is a spec such as "knn:k=5", a plugin
            file, a class or an instance. The default is `ensemble`, `ridge` and `x_learner`.
        model: A fitted model, or its file, whose recommendations are also evaluated. Its score is withheld if it was
            fitted on rows of `data`.
        trust_code: Whether the file `model` may run the plugin code that it holds. See `load_model`.
        plugin_source: The plugin's source file or files, if another version of Python saved the file `model`.
        report: An HTML file to write the report to.
        seed: The random seed of the folds and the methods.
        progress: Whether to show progress on stderr.
        **keywords: The table options.

    Returns:
        The analysis, which can be printed, plotted, converted to data frames or written as a report.

    Raises:
        UsageError: If an option is invalid or unknown, or the table cannot be analysed as described.
    """
    check_report_path(report, [data, model])
    settings = AnalysisSettings(estimand, label, methods, model, trust_code, plugin_source, seed)
    request = AnalysisRequest.from_table(data, keywords, settings)
    log_notes(request.notes)
    analysis = request.run(progress=progress)
    if report is not None:
        analysis.write_report(report)
    return analysis


def check_report_path(path: str | Path | None, inputs: Iterable[object]) -> None:
    """Raise `UsageError` if a report at `path` would overwrite one of `inputs` or a file of another kind."""
    if path is not None:
        check_output_path(Path(path).expanduser(), inputs, REPORT_KIND)


@dataclass(frozen=True, eq=False)
class AnalysisSettings:
    """The arguments of `analyze`, which describes them, other than the table and its options."""

    estimand: Estimand
    label: Labels | None
    methods: SpecLike | Iterable[SpecLike]
    model: FittedModel | str | Path | None
    trust_code: bool
    plugin_source: SourceFiles
    seed: int


@dataclass(frozen=True, eq=False)
class AnalysisRequest:
    """The validated inputs of an analysis.

    Attributes:
        studies: The preprocessed table of each outcome.
        recommendations: For each study, the arm indices of the user's rule and model, by label, or why they are not
            evaluated.
        specs: The methods that try to personalise treatment, by their text.
        estimand: The target population.
        invocation: The arguments as the report prints them, with the seed.
        row_labels: The index of the user's data frame, if it has one.
    """

    studies: list[Study]
    recommendations: list[dict[str, Integers | WithheldEstimate]]
    specs: dict[str, Spec]
    estimand: Estimand
    invocation: Invocation
    row_labels: pd.Index | None

    @classmethod
    @preserve_global_generators()
    def from_table(cls, data: Any, keywords: AnalyzeKeywords, settings: AnalysisSettings) -> Self:
        """Read the table `data` as `keywords` describe it, and check that `settings` apply to each of its outcomes."""
        check_tuning(0, None, settings.seed)
        if settings.estimand not in ESTIMANDS:
            raise build_unknown_name_error("estimand", str(settings.estimand), ESTIMANDS)
        outcomes = list_outcomes(keywords.get("outcome"))
        keywords = keywords | {"outcome": outcomes[0]} if outcomes else keywords
        table = parse_table(data, keywords)
        _check_setting(table.options, settings)
        specs, method_arguments = _resolve_methods(ensure_list(settings.methods) or _get_default_methods(table.options))
        fitted_model = settings.model
        if isinstance(fitted_model, str | Path):
            source_files = settings.plugin_source
            fitted_model = load_model(fitted_model, trust_code=settings.trust_code, plugin_source=source_files)
        cells = read_table(table.source, table.options.header_names, table.options.sheet)
        labels = parse_labels(settings.label, cells)

        studies, outcome_arguments = {}, {}
        for outcome, study in _prepare_studies(cells, table.options, outcomes, labels, settings.seed).items():
            assert study.metadata is not None
            _check_methods(specs.values(), study)
            studies[study.metadata.outcome], outcome_arguments[study.metadata.outcome] = study, outcome
        recommendations = [
            _collect_recommendations(study, cells, table.options, fitted_model, settings.model)
            for study in studies.values()
        ]
        invocation = Invocation(
            Path(data).expanduser() if isinstance(data, str | Path) else Variable("data"),
            table.options,
            list_value_options(keywords),
            outcome_arguments,
            method_arguments,
            int(settings.seed),
            _list_other_keywords(settings, labels),
        )
        return cls(list(studies.values()), recommendations, specs, settings.estimand, invocation, get_index(data))

    @property
    def notes(self) -> list[str]:
        """The distinct sentences that report how the table was read."""
        return list(dict.fromkeys(note for study in self.studies for note in study.notes))

    @preserve_global_generators()
    def run(self, *, progress: bool) -> Analysis:
        """Compute the analysis, showing progress on stderr if `progress` is true."""
        results = [
            self._analyze_study(study, policies, progress)
            for study, policies in zip(self.studies, self.recommendations, strict=True)
        ]
        return Analysis(results, self.invocation, self.specs, self.row_labels)

    def _analyze_study(
        self, study: Study, policies: Mapping[str, Integers | WithheldEstimate], progress: bool
    ) -> StudyResult:
        specs, seed = list(self.specs.values()), self.invocation.seed
        if study.dose is not None:
            return dose.run_dose_analysis(study, specs, seed, progress=progress)
        if study.instrument is not None:
            return instrument.run_instrument_analysis(study, specs, seed, progress=progress)
        return run_analysis(study, specs, policies, seed, progress=progress, estimand=self.estimand)


def _get_default_methods(options: TableOptions) -> Sequence[str]:
    if options.dose:
        return dose.DEFAULT_METHODS
    return instrument.DEFAULT_METHODS if options.instrument else DEFAULT_METHODS


def _check_setting(options: TableOptions, settings: AnalysisSettings) -> None:
    """Raise `UsageError` for an option of `analyze` that needs unconfounded, discrete arms, if the table has none."""
    setting_option = "--dose" if options.dose else "--instrument" if options.instrument else None
    is_given = {"--estimand": settings.estimand != "ate", "--model": settings.model is not None, "--rule": options.rule}
    if setting_option and (option := next(filter(is_given.get, is_given), None)):
        raise UsageError(f"{option} cannot be used with {setting_option}.")


def _prepare_studies(
    cells: RawTable, options: TableOptions, outcomes: Sequence[str], labels: Mapping[str, str], seed: int
) -> dict[str, Study]:
    """Return the study of each of `outcomes`, or else of `options.outcome`. None has another as a covariate."""
    columns = {outcome: split_column_option(cells, outcome)[0] for outcome in outcomes or [options.outcome]}
    has_event = options.event is not None and normalize_key(options.event) != NO_EVENT
    if len(columns) > 1 and (has_event or options.cost):
        option = "--event belongs to one time column" if has_event else "--cost is in the units of one outcome"
        raise UsageError(f"{option}, but --outcome names {len(columns)}. Analyze each in a command of its own.")
    studies = {}
    for outcome, column in columns.items():
        other_outcomes = [name for name in dict.fromkeys(columns.values()) if name != column]
        own_options = replace(options, outcome=outcome)
        studies[outcome] = prepare_study(cells, own_options, seed=seed, other_outcomes=other_outcomes, labels=labels)
        check_cross_validation(studies[outcome], options)
    return studies


def _resolve_methods(methods: Iterable[SpecLike]) -> tuple[dict[str, Spec], dict[str, MethodArgument]]:
    """Return, by their text, the specs that `methods` stand for and their arguments, without the logging policy."""
    specs: dict[str, Spec] = {}
    arguments: dict[str, MethodArgument] = {}
    for choice in methods:
        for spec in resolve_specs(choice, METHOD):
            if spec.plugin.load() is not LoggingPolicy:
                specs[spec.text], arguments[spec.text] = spec, _describe_method(choice, spec)
    if not specs:
        raise UsageError(
            "The method logging cannot be fitted. Choose another: the gain over the observed arms is always reported."
        )
    return specs, arguments


def _describe_method(choice: SpecLike, spec: Spec) -> MethodArgument:
    """Return the argument that selects `spec` alone, which is one of those that `choice` stands for."""
    if not isinstance(choice, str | Path):
        return spec.text if spec.plugin.is_built_in else Variable(spec.plugin.name)
    if file_name := spec.plugin.file_name:
        directory = Path(str(choice).rpartition(file_name)[0]).expanduser()
        return PluginFile(directory / file_name, spec.text.removeprefix(spec.plugin.name))
    return spec.text


def _check_methods(specs: Iterable[Spec], study: Study) -> None:
    row_count = min(len(study.y), MAX_TRAINING_ROWS)
    shape = Shape(row_count, study.covariates.shape[1], len(study.arms), study.outcome_kind)
    for spec in specs:
        if reason := find_problem(study.sample_type).get_skip_reason(spec.plugin.load(), study.goal, [shape]):
            raise UsageError(f"{spec.text} does not apply to this table: {reason}.")


def _list_other_keywords(settings: AnalysisSettings, labels: Mapping[str, str]) -> dict[str, object]:
    """Return the keywords that `Invocation.other_keywords` holds."""
    model, sources = settings.model, settings.plugin_source
    keywords = {
        "estimand": settings.estimand if settings.estimand != "ate" else None,
        "label": labels,
        "model": Path(model) if isinstance(model, str | Path) else model and Variable("model"),
        "trust_code": bool(settings.trust_code),
        "plugin_source": list(map(Path, [sources] if isinstance(sources, str | Path) else sources)),
    }
    return {name: value for name, value in keywords.items() if value}


def _collect_recommendations(
    study: Study, cells: RawTable, options: TableOptions, fitted_model: FittedModel | None, model_argument: object
) -> dict[str, Integers | WithheldEstimate]:
    recommendations: dict[str, Integers | WithheldEstimate] = {}
    if options.rule and study.metadata and study.metadata.rule is not None:
        label = study.metadata.get_label(cells.resolve_name(options.rule))
        recommendations[f"the column {label}"] = study.metadata.rule
    if fitted_model is not None:
        name = Path(model_argument).name if isinstance(model_argument, str | Path) else fitted_model.name
        recommendations[f"the model {name}"] = _recommend_arms(fitted_model, cells, options, study)
    return recommendations


def _recommend_arms(
    fitted_model: FittedModel, source: Any, options: TableOptions, study: Study
) -> Integers | WithheldEstimate:
    """Return the model's choices as indices into `study.arms`. A budget of the study replaces the model's."""
    assert study.metadata is not None
    arm_keys = [make_level_key(arm) for arm in study.arms]
    if unknown_arms := [arm for arm in fitted_model.arms if make_level_key(arm) not in arm_keys]:
        raise UsageError(
            f"The model can recommend {unknown_arms[0]}, which is not among this table's arms: "
            f"{', '.join(map(str, study.arms))}."
        )
    x = fitted_model.encode(source, decimal=options.decimal, sheet=options.sheet, missing=options.missing)
    x = x[study.metadata.row_indices]
    is_hashed_column = ~fitted_model.schema.find_score_columns(fitted_model.encoder)
    if fitted_model.row_hashes and has_training_rows(fitted_model.row_hashes, x[:, is_hashed_column], study.y):
        return WithheldEstimate(IN_SAMPLE_REASON)
    objective = fitted_model.model.objective
    if study.budget < 1:
        objective = replace(objective, budget=study.budget)
    model_arms = objective.choose_arms(predict_benefits(fitted_model.model, x).benefits, study.weights)
    return np.array([arm_keys.index(make_level_key(arm)) for arm in fitted_model.arms])[model_arms]
