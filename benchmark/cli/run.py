"""`ctbench run`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Option

from ctbench.cli.common import (
    DataOption,
    SeedOption,
    StoreOption,
    TrialsOption,
    TuneOnOption,
    add_table_options,
    print_messages,
    reserve_stdout,
)
from ctbench.cli.views import FormatOption, OutputFormat, PaperTableOption
from ctbench.tables.options import RunKeywords

SPEC_HELP = "name:key=value:key=value, or a plugin file. Commas sweep a value. Repeatable."


@add_table_options
def run_benchmark(
    method: Annotated[
        list[str] | None, Option("--method", "-m", metavar="SPEC", description=f"A method, or `all`, as {SPEC_HELP}")
    ] = None,
    dataset: Annotated[
        list[str] | None, Option("--dataset", "-d", metavar="SPEC", description=f"A dataset, as {SPEC_HELP}")
    ] = None,
    suite: Annotated[
        str | None, Option(description="A built-in suite or a TOML file. -m and -d select a part.")
    ] = None,
    draws: Annotated[
        str | None, Option(metavar="N|A-B", description="Draws 1 to N, or A to B. [default: the dataset's]")
    ] = None,
    trials: TrialsOption = None,
    tune_on: TuneOnOption = None,
    seed: SeedOption = None,
    compare: Annotated[
        bool, Option("--compare", description="Rank among the published results, with their settings.")
    ] = False,
    due: Annotated[
        bool, Option("--due", description="Run only the draws whose published record is missing, failed or outdated.")
    ] = False,
    hindsight: Annotated[
        bool, Option("--hindsight", description="Also show what each tuning loss gave up against the best trial.")
    ] = False,
    output_format: FormatOption = OutputFormat.table,
    paper_table: PaperTableOption = False,
    as_json: Annotated[
        bool, Option("--json", description="Print one JSON record per line instead of the tables.")
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", description="A directory for the tables and any sweep's figures, or a file for --format."
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(description="Also write the results, with figures, to this HTML file.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(description="A .csv or .parquet file for each scored row's predictions. Every draw is run again."),
    ] = None,
    store: StoreOption = None,
    force: Annotated[bool, Option("--force", description="Recompute records that the store already has.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", description="Show the plan and its duration, and change nothing.")
    ] = False,
    timing_budget: Annotated[
        float, Option(metavar="S", description="Seconds that --dry-run may spend on timing methods with no known time.")
    ] = 20,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", description="Worker processes. [default: the usable cores]")
    ] = None,
    device: Annotated[
        str, Option(metavar="auto|cpu|cuda", description="Where methods that can use a GPU run.")
    ] = "auto",
    timeout: Annotated[float, Option(metavar="S", description="Seconds allowed per fit.")] = 3600,
    shard: Annotated[str | None, Option(metavar="I/N", description="Run only shard I of N, counted from 1.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", description="Run on an existing Ray cluster.")] = None,
    data: DataOption = None,
    **keywords: Unpack[RunKeywords],
) -> None:
    """Run methods on datasets or on your own table, and rank them.

    Finished draws are stored, so repeating a command computes only what is missing or failed. The options after --data
    describe your table. The exit status is 1 if a fit fails.
    """
    from rich.console import Console

    from ctbench.api.benchmarking import build_experiment, check_predictions_option, parse_optional_table
    from ctbench.api.suites import RunSettings
    from ctbench.cli.run_output import RunOutput, build_plan_table
    from ctbench.leaderboard.published import get_published_seconds
    from ctbench.reporting.formats import print_tables
    from ctbench.runner.run import DryRun, RunOptions, prepare_run
    from ctbench.store import resolve_store_path

    options = RunOptions(
        resolve_store_path(store), jobs, device, timeout, force, shard, ray, predictions=bool(predictions)
    )
    check_predictions_option(predictions, inputs=[options.store, data, report])
    run_output = RunOutput(output_format, as_json, paper_table, output, report)
    run_output.check_options(inputs=[options.store, data, predictions])
    settings = RunSettings(draws, trials, tune_on, seed, hindsight or None)
    experiment = build_experiment(method or [], dataset or [], suite, parse_optional_table(data, keywords), settings)
    if experiment.user_dataset:
        print_messages(*experiment.user_dataset.notes)
    timing = DryRun(get_published_seconds, timing_budget) if dry_run else None
    experiment = experiment.apply_published_results(compare=compare, due=due, timeout=timeout)
    with reserve_stdout() as stdout, prepare_run(experiment.requests, options, timing) as planned_run:
        plan = planned_run.plan
        notes = experiment.list_notes(plan)
        if dry_run:
            print_tables([build_plan_table(planned_run)], Console(stderr=True) if as_json else Console(file=stdout))
            print_messages(*plan.timing_notes)
            return
        print_messages(
            *notes, f"{len(plan.cached_records)} cached, {sum(len(block.draws) for block in plan.blocks)} to run."
        )
        try:
            records = planned_run.execute()
        except KeyboardInterrupt:
            print_messages("Interrupted. Finished draws are stored: run the same command to continue.")
            raise
        if predictions:
            experiment.write_predictions(records, predictions)
            print_messages(f"Wrote {predictions}.")
        complete_suite = None if shard or due else experiment.suite
        ranked_records = experiment.add_published_records(records)
        run_output.write_results(ranked_records, complete_suite, experiment.user_dataset, stdout)
    if failure_count := sum(record.status != "ok" for record in records):
        print_messages(f"{failure_count} of {len(records)} draws failed. The next run retries them.")
        raise typer.Exit(1)
