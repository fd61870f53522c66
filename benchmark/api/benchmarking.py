"""`ctbench.run` and `ctbench.load`. pandas is imported only for a user's table or a file of predictions."""

import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ctbench.api.comparison import Comparison, find_due_requests, merge_with_published
from ctbench.api.default_methods import RUN_METHODS
from ctbench.api.results import Results
from ctbench.api.suites import RunSettings, Suite, read_suite
from ctbench.contracts import Draw, Record, UsageError
from ctbench.registry import DATASET, SpecLike, ensure_list, resolve_specs
from ctbench.runner.compute import make_draw
from ctbench.runner.plan import Plan
from ctbench.runner.requests import DEFAULT_TIMEOUT, Request, check_integer
from ctbench.runner.run import RunOptions, prepare_run
from ctbench.store import resolve_store_path
from ctbench.tables.options import RunKeywords, expand_keywords
from ctbench.tuning.runtime import preserve_global_generators

if TYPE_CHECKING:
    from ctbench.api.user_dataset import UserDataset
    from ctbench.api.user_table import UserTable

logger = logging.getLogger("ctbench")


@expand_keywords
def run(
    methods: SpecLike | Iterable[SpecLike] = (),
    datasets: SpecLike | Iterable[SpecLike] = (),
    *,
    draws: int | str | range | None = None,
    trials: int | None = None,
    tune_on: str | None = None,
    seed: int | None = None,
    suite: str | Path | None = None,
    store: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    timeout: float = DEFAULT_TIMEOUT,
    force: bool = False,
    shard: str | None = None,
    ray: str | None = None,
    compare: bool = False,
    due: bool = False,
    hindsight: bool = False,
    predictions: str | Path | None = None,
    progress: bool = True,
    data: Any = None,
    **keywords: Unpack[RunKeywords],
) -> Results:
    """Run every method on every dataset, like `ctbench run`, reusing the records that the store holds.

    Args:
        methods: One method or several. Each is a spec such as "knn:k=5", a plugin file, a class or an instance, and
            "all" stands for every method. With `data`, the default is `average`, `ridge`, `t_learner`, `mlp` and
            `poem`, or a few quick methods of the table's setting.
        datasets: One dataset or several, given in the same ways.
        draws: A count N for draws 1 to N, or a range such as "5-7". The default is each dataset's own count.
        trials: The number of tuning trials per draw; 0 uses the default parameters. The default is 12.
        tune_on: The tuning loss: "policy", "cross-entropy", "factual", "r-loss", "dr-loss" or "shrunk-dr-loss". The
            default is "policy" for a dataset that ranks policies, and otherwise "shrunk-dr-loss". A dose and an
            instrument have losses of their own.
        seed: The random seed of the methods, the tuner and the folds of `data`. The default is 0.
        suite: The name of a built-in suite, or a TOML file. `methods` and `datasets` select a part of it, and `draws`,
            `trials`, `tune_on`, `seed` and `hindsight` override its settings.
        store: The results database. The default is `$CTBENCH_STORE`, or else `ctbench.db`.
        jobs: The number of worker processes. The default is the number of usable cores.
        device: "auto", "cpu" or "cuda".
        timeout: The seconds allowed per fit.
        force: Whether to recompute records that the store already has.
        shard: "I/N", to run only shard I of N, counted from 1.
        ray: The address of an existing Ray cluster to run on.
        compare: Whether to rank among the published results. Their draws and tuning settings become the defaults.
        due: Whether to run only the draws whose published record is missing, failed or outdated.
        hindsight: Whether to record what each tuning loss gave up against the best trial.
        predictions: A CSV or Parquet file for the predictions of each scored row. Every draw is then run again.
        progress: Whether to show progress, and notes on `data`, on stderr.
        data: A table to use as a dataset: a path, or a data frame of pandas, polars or Arrow. The remaining
            arguments describe it.
        **keywords: The table options.

    Returns:
        One record per method, dataset and draw. A fit that fails becomes a record with its error.

    Raises:
        UsageError: If an option, a spec or the table is invalid, or the store cannot be used.
    """
    options = RunOptions(
        resolve_store_path(store), jobs, device, timeout, force, shard, ray, progress, predictions is not None
    )
    predictions_path = None if predictions is None else Path(predictions).expanduser()
    check_predictions_option(predictions_path, [options.store, data])
    settings = RunSettings(draws, trials, tune_on, seed, hindsight or None)
    experiment = build_experiment(methods, datasets, suite, parse_optional_table(data, keywords), settings)
    experiment = experiment.apply_published_results(compare=compare, due=due, timeout=timeout)
    if experiment.user_dataset and progress:
        print(*experiment.user_dataset.notes, sep="\n", file=sys.stderr)
    with prepare_run(experiment.requests, options) as planned_run:
        for note in experiment.list_notes(planned_run.plan):
            logger.warning("%s", note)
        records = planned_run.execute()
    if predictions_path:
        experiment.write_predictions(records, predictions_path)
    return Results(experiment.add_published_records(records), planned_run.plan.skips)


@preserve_global_generators()
def load(dataset: SpecLike, draw: int = 1) -> Draw:
    """Return one draw of a dataset, as the benchmark gives it to methods.

    Args:
        dataset: A spec such as "ihdp" or "synthetic:n=500", a plugin file, a class or an instance.
        draw: The number of the draw, from 1.

    Returns:
        The draw, with its `train`, `validation` and `test` samples, and the `truth` that scores them.

    Raises:
        UsageError: If `dataset` is unknown or stands for several datasets, or `draw` is out of range.
    """
    spec, *other_specs = resolve_specs(dataset, DATASET)
    if other_specs:
        raise UsageError(f"{dataset} stands for {1 + len(other_specs)} datasets; load one at a time.")
    check_integer("draw", draw, 1, spec.build().max_draws)
    return make_draw(spec, int(draw))


@dataclass(frozen=True)
class Experiment:
    """What one call of `run` computes.

    Attributes:
        requests: The methods, datasets and settings to run.
        settings: The settings that the user gave.
        suite: The suite that the requests come from, if any.
        user_dataset: The user's table, if any.
        comparison: The published results to rank among, with `--compare`.
    """

    requests: list[Request]
    settings: RunSettings
    suite: Suite | None = None
    user_dataset: UserDataset | None = None
    comparison: Comparison | None = None

    @preserve_global_generators()
    def apply_published_results(self, *, compare: bool, due: bool, timeout: float) -> Experiment:
        """Return the experiment with the published settings if `compare`, or only its unpublished draws if `due`.

        `timeout`, in seconds per fit, is needed to plan the due draws.
        """
        if compare and due:
            raise UsageError("--compare and --due cannot be used together.")
        if due:
            return replace(self, requests=find_due_requests(self.requests, timeout))
        if not compare:
            return self
        comparison = Comparison.from_requests(self.requests, self.settings.to_dict(), is_suite=self.suite is not None)
        return replace(self, requests=comparison.requests, comparison=comparison)

    def list_notes(self, plan: Plan) -> list[str]:
        """Return the messages to show before `plan` starts. Raise `UsageError` if its comparison would be unfair."""
        notes = [str(skip) for skip in plan.skips]
        return notes + self.comparison.list_notes(plan) if self.comparison else notes

    def write_predictions(self, records: list[Record], path: Path) -> None:
        """Write the predictions that `records` hold to `path`, with a row for each method, draw and scored row."""
        from ctbench.api.prediction_files import build_predictions_frame, write_predictions

        studies = {self.user_dataset.spec.text: self.user_dataset.study} if self.user_dataset else {}
        write_predictions([build_predictions_frame(records, studies)], path)

    def add_published_records(self, records: list[Record]) -> list[Record]:
        """Return `records` with any published ones that they are compared with."""
        return merge_with_published(records, self.comparison.records) if self.comparison else records


def build_experiment(
    methods: SpecLike | Iterable[SpecLike],
    datasets: SpecLike | Iterable[SpecLike],
    suite_name: str | Path | None,
    table: UserTable | None,
    settings: RunSettings,
) -> Experiment:
    """Combine the arguments of `run` into an experiment.

    Args:
        methods: The methods to run, or to select from the suite.
        datasets: The datasets to run on, or to select from the suite.
        suite_name: The name or file of a suite, if any.
        table: The user's table, if any.
        settings: The settings that the user gave, which override a suite's.
    """
    methods, datasets = ensure_list(methods), ensure_list(datasets)
    if suite_name is not None:
        if table is not None:
            raise UsageError("--suite names its own datasets, so it cannot be used with --data.")
        suite = read_suite(suite_name)
        return Experiment(suite.select_requests(methods, datasets, settings), settings, suite)
    if table is None:
        return Experiment([Request(methods, datasets, **settings.to_dict())], settings)

    from ctbench.api.user_dataset import UserDataset

    user_dataset = UserDataset.from_table(table, seed=0 if settings.seed is None else settings.seed)
    methods = methods or list(RUN_METHODS[user_dataset.study.sample_type])
    request = Request(methods, [user_dataset.spec, *datasets], **settings.to_dict())
    return Experiment([request], settings, user_dataset=user_dataset)


def parse_optional_table(data: Any, keywords: RunKeywords) -> UserTable | None:
    """Return the table that `keywords` describe, or None if `data` is None and no table option is set."""
    if data is not None:
        from ctbench.api.user_table import parse_table

        return parse_table(data, keywords)
    if names := [name for name, value in keywords.items() if value is not None]:
        raise UsageError(f"The option {names[0]!r} describes a table, so it needs --data.")
    return None


def check_predictions_option(path: Path | None, inputs: Iterable[object]) -> None:
    """Raise `UsageError` if `path` is given and predictions cannot be written to it, or it is one of `inputs`."""
    if path is not None:
        from ctbench.api.prediction_files import check_predictions_path

        check_predictions_path(path, inputs)
