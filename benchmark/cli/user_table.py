"""The commands for a user's table: `analyze`, `example`, `fit` and `predict`."""

import json
import shlex
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Unpack

import typer
from typer import Argument, Option

from ctbench.cli.common import (
    TABLE_FORMATS,
    DataOption,
    SeedOption,
    TrialsOption,
    TuneOnOption,
    add_table_options,
    print_messages,
    reserve_stdout,
)
from ctbench.tables.options import AnalyzeKeywords, FitKeywords, NewRowKeywords

ANALYSIS_METHOD_HELP = "A method to personalise with. Repeatable. [default: ensemble, ridge and x_learner]"
FIT_METHOD_HELP = (
    "A method, as name:key=value, or a plugin file. [default: ensemble; dose_ridge with --dose; complier_learner with "
    "--instrument]"
)

TrustCodeOption = Annotated[
    bool, Option("--trust-code", description="Allow the model file to run the plugin code that it holds.")
]
PluginSourceOption = Annotated[
    list[Path] | None,
    Option(metavar="FILE", description="The plugin's source, if another Python version saved the model. Repeatable."),
]


@partial(add_table_options, repeatable=["outcome"])
def analyze_table(
    data: DataOption = None,
    estimand: Annotated[
        Literal["ate", "att", "overlap"],
        Option(
            metavar="ate|att|overlap",
            description="The population that effects, groups, balance and sensitivity describe: all rows, the treated, "
            "or the overlap population.",
        ),
    ] = "ate",
    label: Annotated[
        list[str] | None, Option(metavar="COL=TEXT", description="The words and unit to show for a column. Repeatable.")
    ] = None,
    report: Annotated[
        Path | None, Option(description="Also write the analysis, with figures, to this HTML file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", description="Print one JSON object instead of the text.")] = False,
    model: Annotated[Path | None, Option(description="Also evaluate this model from `ctbench fit`.")] = None,
    trust_code: TrustCodeOption = False,
    plugin_source: PluginSourceOption = None,
    method: Annotated[
        list[str] | None, Option("--method", "-m", metavar="SPEC", description=ANALYSIS_METHOD_HELP)
    ] = None,
    seed: SeedOption = None,
    **keywords: Unpack[AnalyzeKeywords],
) -> None:
    """Estimate what works in your table, by how much, and for whom.

    Reports average treatment effects (ATE and ATT) with 95% confidence intervals, effect heterogeneity, the gain from
    personalising, and diagnostics. Needs --data, --treatment, --outcome, and either --covariates or --exclude. With
    several outcomes, the effects' p-values are adjusted by Holm's method.
    """
    from rich.console import Console

    from ctbench.analysis.report.document import print_report
    from ctbench.api.analysis import AnalysisRequest, AnalysisSettings, check_report_path
    from ctbench.contracts import UsageError

    if data is None:
        raise UsageError("Name your table with --data FILE. `ctbench example` writes one to try.")
    check_report_path(report, [data, model])
    settings = AnalysisSettings(estimand, label, method or [], model, trust_code, plugin_source or (), seed or 0)
    with reserve_stdout() as stdout:
        request = AnalysisRequest.from_table(data, keywords, settings)
        print_messages(*request.notes, "")
        analysis = request.run(progress=True)
        if as_json:
            stdout.write(json.dumps(analysis.to_dict(), indent=2, allow_nan=False) + "\n")
        else:
            print_report(Console(file=stdout), *analysis.results, invocation=analysis.invocation)
    if report:
        analysis.write_report(report)
        print_messages(f"Wrote {report}.")


def write_example(file: Annotated[Path, Argument(description="The CSV file to write.")] = Path("example.csv")) -> None:
    """Write a simulated table of patients, to try `analyze` on."""
    from ctbench.analysis.example import EXAMPLE_OPTIONS, generate_example_table
    from ctbench.contracts.files import FileKind, open_atomic_writer

    content = generate_example_table().to_csv(index=False).encode()
    with open_atomic_writer(file, FileKind("the example table", lambda path: path.read_bytes() == content)) as stream:
        stream.write(content)
    print_messages(
        f"Wrote {file}, a table of simulated patients. Next:",
        f"  ctbench analyze --data {shlex.quote(str(file))} {EXAMPLE_OPTIONS}",
    )


@add_table_options
def fit_model(
    output: Annotated[Path, Option("--output", "-o", description="The model file to write.")],
    method: Annotated[str | None, Option("--method", "-m", metavar="SPEC", description=FIT_METHOD_HELP)] = None,
    data: DataOption = None,
    trials: TrialsOption = None,
    tune_on: TuneOnOption = None,
    seed: SeedOption = None,
    extrapolate: Annotated[
        bool,
        Option("--extrapolate", description="Fit despite a positivity violation that leaves most rows only one arm."),
    ] = False,
    **keywords: Unpack[FitKeywords],
) -> None:
    """Tune and fit one method on your whole table, and save the model.

    Prints the decision rule of a method that has one, such as policy_tree. Needs --data, --treatment, --outcome, and
    either --covariates or --exclude.
    """
    from ctbench.api.default_methods import FIT_METHODS
    from ctbench.api.models import FitError, fit_study, list_overlap_warnings
    from ctbench.api.overlap import OverlapCheck
    from ctbench.api.user_table import parse_table
    from ctbench.contracts import UsageError
    from ctbench.contracts.files import check_output_path
    from ctbench.runner.requests import DEFAULT_TRIALS
    from ctbench.store.model_files import MODEL_FILE
    from ctbench.tables.preprocessing import prepare_study

    if data is None:
        raise UsageError("Name your table with --data FILE.")
    check_output_path(output, [data, Path(method.partition(":")[0]) if method else None], MODEL_FILE)
    table = parse_table(data, keywords)
    with reserve_stdout() as stdout:
        study = prepare_study(table.source, table.options, seed=seed or 0)
        print_messages(*study.notes)
        overlap = OverlapCheck.from_study(study)
        print_messages(*list_overlap_warnings(overlap, extrapolate=extrapolate), overlap.assumption)
        method = FIT_METHODS[study.sample_type] if method is None else method
        try:
            model = fit_study(method, study, DEFAULT_TRIALS if trials is None else trials, tune_on, seed or 0)
        except FitError as error:
            print_messages(f"Error: {error}")
            raise typer.Exit(1) from error
        model.save(output)
        if model.rule:
            stdout.write(f"{model.rule}\n")
    print_messages(f"Wrote {output}. Next: ctbench predict {shlex.quote(str(output))} --data NEW.csv -o OUT.csv")


@add_table_options
def predict_rows(
    model: Annotated[Path, Argument(description="A model file from `ctbench fit`.")],
    data: Annotated[Path, Option(metavar="FILE", description=f"The rows to recommend an arm for: {TABLE_FORMATS}.")],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", description="A .parquet file, or a .csv or .tsv file, such as .csv.gz. [default: stdout]"
        ),
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(
            metavar="ARM=AMOUNT", description="Costs in the outcome's units, which replace the model's. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        float | None,
        Option(metavar="SHARE", description="The largest share of rows to treat, which replaces the model's budget."),
    ] = None,
    doses: Annotated[
        list[str] | None,
        Option(metavar="DOSES", description="For a model of a dose, the doses to predict at and choose among."),
    ] = None,
    trust_code: TrustCodeOption = False,
    plugin_source: PluginSourceOption = None,
    **keywords: Unpack[NewRowKeywords],
) -> None:
    """Add a recommended arm or dose, and predictions, to each row of a table.

    The predictions are those that the method offers: potential outcomes, conditional average treatment effects (CATE)
    with their 95% intervals, and a policy's probabilities. After --instrument, the effects are the compliers'.
    """
    from ctbench.api.models import load_model
    from ctbench.api.prediction_files import check_predictions_path, encode_delimited, write_predictions

    if output:
        check_predictions_path(output, inputs=[data, model])
    with reserve_stdout() as stdout:
        fitted_model = load_model(model, trust_code=trust_code, plugin_source=plugin_source or ())
        chunks = fitted_model.predict_chunks(data, cost=cost or None, budget=budget, doses=doses or None, **keywords)
        if output is None:
            stdout.writelines(lines.decode() for lines in encode_delimited(chunks))
            return
        first_chunk = next(chunks)  # this predicts all rows, while a plugin's output still goes to stderr
    row_count = write_predictions(chain([first_chunk], chunks), output)
    print_messages(f"Wrote {row_count:,} rows to {output}.")
