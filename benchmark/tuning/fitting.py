"""Calling a method's code: fitting many candidates with each failure isolated, and predicting a chunk of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctbench.contracts import Fit, Floats, Method, Model, Objective, Prediction, Sample
from ctbench.contracts.errors import describe_exception
from ctbench.estimation.sharing import get_reused_seconds
from ctbench.tuning import runtime

PLUGIN_ERRORS = (Exception, SystemExit)
MAX_STACK_VALUES = 20_000_000  # covariate values in one stack, since each fit has its own copy
MAX_ROWS_PER_CALL, MAX_VALUES_PER_CALL = 10_000, 10_000_000  # of encoded covariates, in one prediction


@dataclass(frozen=True, eq=False)
class Candidate:
    """The parameters of one fit, and the arguments of `Method.fit`. `is_trial` becomes `Method.is_trial`."""

    params: dict[str, Any]
    train: Sample
    validation: Sample | None
    seed: int
    is_trial: bool = False


@dataclass(frozen=True, eq=False)
class FitAttempt:
    """The result of one fit.

    Attributes:
        model: The fitted model, or None if the fit failed.
        error: The cause of the failure, or None.
        seconds: The time of the fit. In a stack, it is an equal share of the stack's time.
    """

    model: Model | None
    error: str | None
    seconds: float


@dataclass(frozen=True)
class Fitter:
    """Fits candidates of one method.

    Attributes:
        method: The method's class.
        build: Returns an instance, given a candidate's parameters as keywords.
        device: The torch device on which to fit.
        extend_deadline: Called with the number of fits in a stack, before it starts.
    """

    method: type[Method]
    build: Callable[..., Method]
    device: str = "cpu"
    extend_deadline: Callable[[int], None] = lambda fit_count: None

    def build_final_candidate(
        self, params: dict[str, Any], train: Sample, validation: Sample, seed: int, all_rows: Sample | None = None
    ) -> Candidate:
        """Return the candidate of a final fit. A method without early stopping also learns from the validation rows.

        Args:
            params: The values of the tuned parameters.
            train: The training rows.
            validation: The validation rows.
            seed: The seed of the fit.
            all_rows: Both samples in the order to fit them. By default, the training rows come first.
        """
        if self.method.early_stopping:
            return Candidate(params, train, validation, seed)
        return Candidate(params, all_rows or train.join(validation), None, seed)

    def fit(self, candidates: Sequence[Candidate]) -> Iterator[FitAttempt]:
        """Yield an attempt for each of the `candidates`, in order. Without `fit_many`, they are fitted one at a time.

        Raises:
            GpuError: If the GPU fails, which is no candidate's failure.
        """
        max_size = max((candidate.train.x.size for candidate in candidates), default=1)
        stack_size = max(1, MAX_STACK_VALUES // max(1, max_size)) if self.method.has_fit_many() else 1
        for start in range(0, len(candidates), stack_size):
            yield from self._fit_stack(candidates[start : start + stack_size])

    def _fit_stack(self, stack: Sequence[Candidate]) -> list[FitAttempt]:
        """Fit the candidates together. If that fails, fit each half, until the failing ones are isolated."""
        self.extend_deadline(len(stack))
        start = self._read_clock()
        try:
            runtime.seed_global_generators(stack[0].seed, self.device)
            prepared = [self._prepare_model(candidate) for candidate in stack]
            self.method.fit_many([fit for _, fit in prepared])
            runtime.synchronize_device(self.device)
        except PLUGIN_ERRORS as error:
            runtime.raise_if_gpu_failed(error, self.device, can_split=len(stack) > 1)
            if len(stack) == 1:
                return [FitAttempt(None, describe_exception(error), self._read_clock() - start)]
        else:
            return [FitAttempt(model, None, (self._read_clock() - start) / len(stack)) for model, _ in prepared]
        return [*self._fit_stack(stack[: len(stack) // 2]), *self._fit_stack(stack[len(stack) // 2 :])]

    def _read_clock(self) -> float:
        """Return the clock's reading, in which work reused from another method counts as if it were done again."""
        return runtime.read_clock(self.device) + get_reused_seconds()

    def _prepare_model(self, candidate: Candidate) -> tuple[Model, Fit[Method]]:
        method = self.build(**candidate.params)
        if self.device != "cpu":
            method.device = self.device
        if candidate.is_trial:
            method.is_trial = True
        return Model.prepare_fit(method, candidate.train, candidate.validation, candidate.seed)


def get_max_rows_per_call(column_count: int) -> int:
    """Return the most rows to predict in one call, for `column_count` encoded covariates."""
    return min(MAX_ROWS_PER_CALL, MAX_VALUES_PER_CALL // column_count)


def predict_unconstrained(model: Model, x: Floats, *, intervals: bool = False) -> Prediction:
    """Predict with no costs and no budget, so that a policy is the method's own and no row depends on another.

    Args:
        model: The fitted model. A plugin's runs with the global generators seeded, and then restored.
        x: The covariates, n × d.
        intervals: Whether to compute intervals.
    """
    model = replace(model, objective=Objective(model.objective.maximize))
    if type(model.method).__module__.startswith("ctbench."):  # built-ins use no global generator, so need no lock
        return model.predict(x, intervals=intervals)
    with runtime.preserve_global_generators():
        runtime.seed_global_generators(0)
        return model.predict(x, intervals=intervals)
