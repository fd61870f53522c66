"""Parameter search with Optuna, one study per draw. A round of trials from all of a block's draws is fitted at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctbench.contracts import Floats, Model, Prediction, Sample, Settings
from ctbench.contracts.errors import describe_exception
from ctbench.estimation.intervals import compute_weighted_scores
from ctbench.estimation.sharing import start_timing_period
from ctbench.problems import LOSSES
from ctbench.tuning.fitting import PLUGIN_ERRORS, Candidate, FitAttempt, Fitter
from ctbench.tuning.runtime import raise_if_gpu_failed, read_clock

TRIALS_PER_ROUND = 6  # the first round is the defaults and random trials; later ones come from TPE


@dataclass(frozen=True, eq=False)
class TuningTask:
    """What the tuner is given of a draw, which is neither the truth nor the test rows.

    Attributes:
        train: The training rows.
        validation: The validation rows.
        get_nuisance: Returns the validation rows' nuisance predictions, which only the loss reads. It is called for
            every trial, so it should cache its result.
        seed: The seed of the search and of every fit.
        all_rows: Both samples in the order to fit them, if that order matters to the user.
        keep_trials: Whether to keep every trial's model.
        keep_defaults: Whether to keep the fit at the default parameters.
    """

    train: Sample
    validation: Sample
    get_nuisance: Callable[[], object]
    seed: int
    all_rows: Sample | None = None
    keep_trials: bool = False
    keep_defaults: bool = False


@dataclass
class TuningResult:
    """The outcome of tuning and fitting on one draw.

    Attributes:
        model: The model to score, or None if every attempt failed.
        error: If there is no model, the cause.
        seconds: The time of all fits and validations.
        fit_count: The number of fits.
        failed_trial_count: The number of trials that could not be fitted or validated.
        trial_models: With `keep_trials`, the model of each trial that was validated, by number.
        default_attempt: With `keep_defaults`, the untuned fit. Its model may be `model`.
    """

    model: Model | None = None
    error: str | None = None
    seconds: float = 0.0
    fit_count: int = 0
    failed_trial_count: int = 0
    trial_models: dict[int, Model] = field(default_factory=dict)
    default_attempt: FitAttempt | None = None

    def add_attempt(self, attempt: FitAttempt) -> None:
        """Count `attempt` and its time, and keep its error if that is the first."""
        self.seconds += attempt.seconds
        self.fit_count += 1
        self.error = self.error or attempt.error


def derive_draw_seed(seed: int, draw: int) -> int:
    """Return the seed that every method gets on draw number `draw` of a run with `seed`. It is below 2³⁰."""
    return int(np.random.SeedSequence([seed, draw]).generate_state(1)[0] >> 2)


def tune_and_fit(
    fitter: Fitter, search_space: Mapping[str, Any], tasks: Sequence[TuningTask], settings: Settings
) -> list[TuningResult]:
    """Tune a method on each draw, and return a result for each.

    A method with early stopping keeps its best trial's model. Any other is refitted on training and validation rows.

    Args:
        fitter: Fits the method.
        search_space: An Optuna distribution for each parameter to tune.
        tasks: The draws.
        settings: The number of trials and the loss. With no trials, the method is fitted once at its defaults.
    """
    start_timing_period()
    results = [TuningResult() for _ in tasks]
    best_params: list[dict[str, Any] | None] = [{} for _ in tasks]
    if settings.trials:
        assert settings.tune_on is not None
        defaults = {name: getattr(fitter.build(), name) for name in search_space}
        searches = [_Search(task, search_space, defaults, settings.tune_on, fitter.device) for task in tasks]
        for start in range(0, settings.trials, TRIALS_PER_ROUND):
            count = min(TRIALS_PER_ROUND, settings.trials - start)
            proposals = [(search, trial, params) for search in searches for trial, params in search.ask_trials(count)]
            candidates = [_build_trial_candidate(fitter, search.task, params) for search, _, params in proposals]
            for (search, trial, params), attempt in zip(proposals, fitter.fit(candidates), strict=True):
                search.report_trial(trial, params, attempt)
        results = [search.result for search in searches]
        if fitter.method.early_stopping:
            return results
        best_params = [{} if search.best_params is defaults else search.best_params for search in searches]

    for index, attempt in _fit_on_all_rows(fitter, tasks, best_params):
        result = results[index]
        result.add_attempt(attempt)
        result.model, result.error = attempt.model, attempt.error
        result.default_attempt = attempt if settings.trials and tasks[index].keep_defaults else None
    start_timing_period()  # an untuned fit would pay for any shared work itself
    default_params: list[dict[str, Any] | None] = [
        {} if params and task.keep_defaults else None for params, task in zip(best_params, tasks, strict=True)
    ]
    for index, attempt in _fit_on_all_rows(fitter, tasks, default_params):
        results[index].default_attempt = attempt
    return results


def _fit_on_all_rows(
    fitter: Fitter, tasks: Sequence[TuningTask], task_params: Sequence[dict[str, Any] | None]
) -> Iterator[tuple[int, FitAttempt]]:
    """Yield the index and the final fit of each task whose entry in `task_params` is not None."""
    candidates = {
        index: fitter.build_final_candidate(params, task.train, task.validation, task.seed, task.all_rows)
        for index, (task, params) in enumerate(zip(tasks, task_params, strict=True))
        if params is not None
    }
    return zip(candidates, fitter.fit(list(candidates.values())), strict=True)


def _build_trial_candidate(fitter: Fitter, task: TuningTask, params: dict[str, Any]) -> Candidate:
    if fitter.method.early_stopping:
        return Candidate(params, task.train, task.validation, task.seed)
    return Candidate(params, task.train, None, task.seed, is_trial=True)


class _Search:
    """The trials on one draw. Trial 0 is the defaults."""

    def __init__(
        self, task: TuningTask, search_space: Mapping[str, Any], defaults: dict[str, Any], loss_name: str, device: str
    ) -> None:
        import optuna  # only a tuned run pays for the import

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.task, self.result = task, TuningResult()
        self.best_params: dict[str, Any] | None = None
        self._space, self._defaults = dict(search_space), defaults
        self._loss, self._device = LOSSES[loss_name], device
        # Optuna's defaults differ between releases, so every option that is not deprecated is explicit.
        sampler = optuna.samplers.TPESampler(
            seed=task.seed,
            n_startup_trials=TRIALS_PER_ROUND - 1,
            n_ei_candidates=24,
            multivariate=True,
            group=False,
            constant_liar=True,
        )
        self._study = optuna.create_study(sampler=sampler, direction="minimize")
        self._best_score = np.inf
        self._default_losses: Floats | None = None
        self._default_prediction: Prediction | None = None

    def ask_trials(self, count: int) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield `count` trials with their parameters. The defaults' trial is None: they may lie outside the space."""
        if self.result.fit_count == 0:
            count -= 1
            yield None, self._defaults
        for _ in range(count):
            trial = self._study.ask(self._space)
            yield trial, trial.params

    def report_trial(self, trial: Any, params: dict[str, Any], attempt: FitAttempt) -> None:
        """Validate the `attempt` at `params`, tell Optuna the loss of `trial`, and keep the model if it is the best."""
        import optuna

        self.result.add_attempt(attempt)
        if trial is None and self.task.keep_defaults:
            self.result.default_attempt = attempt
        losses = None if attempt.model is None else self._validate_model(attempt.model, is_default=trial is None)
        if losses is None:
            self.result.failed_trial_count += 1
            if trial is not None:
                self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            return
        if self.task.keep_trials and attempt.model:
            self.result.trial_models[self.result.fit_count - 1] = attempt.model
        score = float(losses.mean())
        if trial is None:
            self._default_losses = losses
            with suppress(ValueError, TypeError):
                self._study.add_trial(optuna.trial.create_trial(params=params, distributions=self._space, value=score))
        else:
            self._study.tell(trial, score)
            score = self._loss.compute_penalized_mean(losses, self._default_losses, self.task.validation.clusters)
        if score < self._best_score:
            self._best_score, self.best_params, self.result.model = score, params, attempt.model

    def _validate_model(self, model: Model, *, is_default: bool) -> Floats | None:
        """Return the validation rows' weighted losses, or None if they cannot be computed."""
        validation, nuisance, start = self.task.validation, self.task.get_nuisance(), read_clock(self._device)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                prediction = model.predict(validation.x, weights=validation.weights)
                nuisance = self._loss.prepare_nuisance(nuisance, prediction if is_default else self._default_prediction)
                losses = compute_weighted_scores(
                    self._loss.compute_row_losses(prediction, nuisance), validation.weights
                )
                if not np.isfinite(losses.std()):
                    raise ValueError("The validation loss is not finite.")
                if is_default:
                    self._default_prediction = prediction
        except PLUGIN_ERRORS as error:
            raise_if_gpu_failed(error, self._device)
            self.result.error = self.result.error or describe_exception(error)
            return None
        finally:
            self.result.seconds += read_clock(self._device) - start
        return losses
