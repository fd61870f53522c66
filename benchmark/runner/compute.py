"""What a worker does with a block: generate each draw, then tune, fit, predict and score."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ctbench.contracts import Draw, Model, Record, Sample, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.contracts.parameters import get_parameter_values
from ctbench.contracts.record import HINDSIGHT_PREFIX, UntunedFields
from ctbench.problems import find_problem
from ctbench.problems.interface import DrawScorer, LoggingPolicy, Shape
from ctbench.registry import Spec
from ctbench.runner.blocks import Block, Job, Profile
from ctbench.runner.fingerprints import get_harness_sources
from ctbench.tuning.fitting import PLUGIN_ERRORS, Fitter
from ctbench.tuning.runtime import read_clock
from ctbench.tuning.search import TuningResult, TuningTask, derive_draw_seed, tune_and_fit

# extend_deadline(fit_count, grace_seconds): the next step may take `fit_count` timeouts plus `grace_seconds`.
type ExtendDeadline = Callable[[int, float], None]

IMPORT_GRACE_SECONDS, DRAW_GRACE_SECONDS = 120.0, 10.0
MAX_CACHED_VALUES = 20_000_000  # covariate values in the draws that a worker keeps for other methods

_scorers: dict[tuple[str, str, int], DrawScorer] = {}


def make_draw(dataset: Spec, number: int) -> Draw:
    """Return draw `number` of `dataset`, after checking that it is a `Draw` with rows in all three parts."""
    draw = dataset.build().draw(number)
    if not isinstance(draw, Draw):
        raise TypeError(f"draw() must return a ctbench.Draw; it returned {type(draw).__name__}.")
    if not (len(draw.train) and len(draw.validation) and len(draw.test)):
        raise ValueError("A draw needs training, validation and test rows.")
    return draw


def build_profile(dataset: Spec, first_draw: int, extend_deadline: ExtendDeadline = lambda *_: None) -> Profile:
    """Return the profile of `dataset`, from one draw of each design starting at `first_draw`.

    `extend_deadline` is called before each step.
    """
    extend_deadline(1, IMPORT_GRACE_SECONDS)
    instance = dataset.build()
    shapes, checksums = [], []
    for number in range(first_draw, first_draw + instance.designs_in_turn()):
        extend_deadline(1, DRAW_GRACE_SECONDS)
        draw = make_draw(dataset, number)
        rows = draw.train.join(draw.validation)
        shapes.append(Shape(len(rows), rows.x.shape[1], rows.n_arms, rows.outcome_kind))
        checksums.append(draw.compute_checksum())
    problem = find_problem(type(draw.train))
    return Profile(
        problem,
        get_parameter_values(instance),
        rows.goal,
        instance.ranked_by() or problem.get_default_metric(draw),
        bool(rows.maximize),
        tuple(shapes),
        instance.default_draws,
        "".join(checksums) + instance.fingerprint(),
    )


def compute_block(block: Block, device: str, extend_deadline: ExtendDeadline) -> list[Record]:
    """Return a record for each draw of a block, in order. An exception in a plugin gives a failed record.

    Args:
        block: The job and its draws.
        device: The torch device on which to fit.
        extend_deadline: Called before each step, with the time to allow for it.

    Raises:
        UsageError: If this process's harness differs from the one that planned the job.
        GpuError: If the GPU fails.
    """
    job = block.job
    if job.harness_digest != get_harness_sources().compute_digest():
        raise UsageError("ctbench or one of its libraries differs here from the one that the run started with.")
    extend_deadline(1, IMPORT_GRACE_SECONDS)
    method = job.method.plugin.load()
    job.dataset.plugin.load()

    records, scorers = [], {}
    for number in block.draws:
        extend_deadline(1, DRAW_GRACE_SECONDS)
        try:
            scorers[number] = _get_scorer(job, number)
        except PLUGIN_ERRORS as error:
            records.append(
                job.build_record(number, "failed", "cpu", error=f"The dataset failed: {describe_exception(error)}")
            )

    if method is LoggingPolicy:
        results = [TuningResult() for _ in scorers]
    else:
        tasks = [_build_tuning_task(job, number, scorer) for number, scorer in scorers.items()]
        fitter = Fitter(method, job.method.build, device, lambda fit_count: extend_deadline(fit_count, 0.0))
        results = tune_and_fit(fitter, job.method.get_search_space(), tasks, job.settings)

    device_name = device if device == "cpu" else _get_gpu_name(device)
    for (number, scorer), result in zip(scorers.items(), results, strict=True):
        extend_deadline(1, 0.0)
        records.append(_score_result(job, number, scorer, result, device_name))
    return sorted(records, key=lambda record: record.draw)


def _get_scorer(job: Job, number: int) -> DrawScorer:
    """Return the draw's cached scorer, with its nuisance models fitted so that no method is charged for their time."""
    key = (job.dataset.text, job.dataset.plugin.fingerprint + job.profile.data_digest, number)
    if key not in _scorers:
        while _count_cached_values() > MAX_CACHED_VALUES:
            del _scorers[next(iter(_scorers))]
        _scorers[key] = job.profile.problem.build_scorer(make_draw(job.dataset, number), job.profile.ranked_by)
    scorer = _scorers[key]
    _ = scorer.test_nuisance
    if job.settings.trials:
        import optuna  # noqa: F401  (nor is a method charged for this import)

        _ = scorer.validation_nuisance
    return scorer


def _count_cached_values() -> int:
    parts = (part for scorer in _scorers.values() for part in vars(scorer.draw).values())
    return sum(part.x.size for part in parts if isinstance(part, Sample))


def _build_tuning_task(job: Job, number: int, scorer: DrawScorer) -> TuningTask:
    train, validation, seed = scorer.draw.train, scorer.draw.validation, derive_draw_seed(job.settings.seed, number)
    return TuningTask(
        train, validation, lambda: scorer.validation_nuisance, seed, keep_trials=job.has_hindsight, keep_defaults=True
    )


def _score_result(job: Job, number: int, scorer: DrawScorer, result: TuningResult, device: str) -> Record:
    design, checksum, traits, model = scorer.draw.design, scorer.checksum, scorer.compute_traits(), result.model
    build_record = partial(
        job.build_record, number, device=device, design=design, data=checksum, traits=traits, fits=result.fit_count
    )
    if model is None and result.error:
        return build_record("failed", error=result.error, seconds=result.seconds)
    try:
        fields = _score_model(job, scorer, model, device)
        if result.trial_models:
            hindsight = scorer.compute_hindsight(result.trial_models)
            fields["diagnostics"] |= {HINDSIGHT_PREFIX + name: score for name, score in hindsight.items()}
        predictions = scorer.collect_predictions(model) if model and job.keeps_predictions else None
    except PLUGIN_ERRORS as error:
        params = {} if model is None else get_parameter_values(model.method)
        return build_record("failed", error=describe_exception(error), params=params, seconds=result.seconds)
    if result.failed_trial_count:
        fields["diagnostics"]["failed_trials"] = result.failed_trial_count

    at_defaults = UntunedFields()
    if (untuned := result.default_attempt) and untuned.model:
        with suppress(*PLUGIN_ERRORS):  # the tuned model's record stands even if the defaults cannot be scored
            if untuned.model is model:
                at_defaults = UntunedFields(seconds=fields["seconds"])
            else:
                at_defaults = _score_model(job, scorer, untuned.model, device)
            at_defaults["seconds"] += untuned.seconds
    fields["seconds"] += result.seconds
    return build_record("ok", **fields, at_defaults=at_defaults, predictions=predictions)


def _score_model(job: Job, scorer: DrawScorer, model: Model | None, device: str) -> UntunedFields:
    """Return the fields that depend on `model`, with the seconds that scoring took. None is the logging policy."""
    start = read_clock(device)
    scores = scorer.score_logging_policy() if model is None else scorer.score(model)
    if non_finite := [name for name, value in scores.metrics.items() if not math.isfinite(value)]:
        raise ValueError(f"The predictions are so large that {non_finite[0]} is not finite.")
    if job.profile.ranked_by not in scores.metrics:
        raise ValueError(f"The dataset ranks by {job.profile.ranked_by!r}, which is not among the metrics.")
    method_diagnostics = {} if model is None else model.method.diagnostics()
    diagnostics = {str(name): float(value) for name, value in method_diagnostics.items() if math.isfinite(value)}
    return UntunedFields(
        metrics=scores.metrics,
        rows=scores.rows,
        params={} if model is None else get_parameter_values(model.method),
        diagnostics=diagnostics | scores.diagnostics,
        seconds=read_clock(device) - start,
    )


def _get_gpu_name(device: str) -> str:
    torch = sys.modules.get("torch")
    return f"cuda: {torch.cuda.get_device_name(device)}" if torch and torch.cuda.is_available() else "cuda"
