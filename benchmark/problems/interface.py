"""What the runner, tuner, ranking and conformance suite need of a problem setting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ctbench.contracts import Draw, Floats, Goal, Integers, Method, Model, Prediction, Sample, UsageError
from ctbench.contracts.method import PredictionKind
from ctbench.contracts.sample import OutcomeKind
from ctbench.estimation.intervals import compute_unit_scores

PredictionColumns = dict[str, NDArray[Any]]

DEFAULT_MARGIN = 1.0  # standard errors by which a trial must beat the defaults


@dataclass(frozen=True)
class Metric:
    """The description of a metric that records can hold.

    Attributes:
        title: Its name in reports.
        required_prediction: The kind of prediction from which it is computed.
        direction: "lower" or "higher" is better; "outcome" follows the dataset's `maximize`; a number is a target.
        is_proportion: Whether it is shown as a percentage.
        minimum: The lowest possible value.
        maximum: The highest possible value.
        setting_ranking: The overall ranking that it joins, such as "doses", or None for that of its kind of prediction.
    """

    title: str
    required_prediction: PredictionKind
    direction: Literal["lower", "higher", "outcome"] | float
    is_proportion: bool = False
    minimum: float = -inf
    maximum: float = inf
    setting_ranking: str | None = None

    @property
    def perfect_score(self) -> float | None:
        """The best possible score, or None if it is unbounded. The distance from it is an error whose minimum is 0."""
        bound = {"lower": self.minimum, "higher": self.maximum}.get(str(self.direction), inf)
        return None if abs(bound) == inf else bound

    def clip_interval(self, interval: tuple[float, float]) -> tuple[float, float]:
        """Return `interval` clipped to the metric's range. The true mean lies in the range, so coverage is kept."""
        low, high = (min(max(bound, self.minimum), self.maximum) for bound in interval)
        return low, high

    def clip_difference_interval(self, interval: tuple[float, float]) -> tuple[float, float]:
        """Return `interval`, of a difference between two scores, clipped to the possible differences."""
        max_difference = self.maximum - self.minimum
        return max(interval[0], -max_difference), min(interval[1], max_difference)

    def to_loss(self, value: Any, maximize: bool) -> Any:
        """Return `value`, a score or an array, on a scale where lower is better. `maximize` is the dataset's."""
        if not isinstance(self.direction, str):
            return abs(value - self.direction)
        return -value if self.direction == "higher" or (self.direction == "outcome" and maximize) else value

    def describe_direction(self, maximize: bool) -> str:
        """Return which scores are better, such as "lower is better". `maximize` is the dataset's."""
        if not isinstance(self.direction, str):
            return f"nearer {self.direction:{'.0%' if self.is_proportion else 'g'}} is better"
        return f"{'higher' if self.to_loss(1, maximize) < 0 else 'lower'} is better"


@dataclass(frozen=True)
class Loss[N]:
    """A tuning loss, computed from observed validation rows and their nuisance predictions, of the setting's type `N`.

    Attributes:
        compute_row_losses: Returns each row's loss (n) from a prediction and the nuisance predictions. Lower is better.
        required_prediction: The kind of prediction that it scores.
        accepts_derived: Whether that prediction may be derived from another, as a policy is from effects.
        margin: The number of standard errors by which a trial must beat the defaults.
        prepare_nuisance: Returns the nuisance predictions against which every trial is scored, from the original ones
            and the prediction at the method's defaults, which is None if that fit failed.
    """

    compute_row_losses: Callable[[Prediction, N], Floats]
    required_prediction: PredictionKind
    accepts_derived: bool = True
    margin: float = DEFAULT_MARGIN
    prepare_nuisance: Callable[[N, Prediction | None], N] = lambda nuisance, default_prediction: nuisance

    def compute_penalized_mean(self, losses: Floats, default_losses: Floats | None, clusters: Integers | None) -> float:
        """Return the mean of `losses` (n) plus `margin` standard errors of their difference from `default_losses`.

        The standard error allows for the rows' `clusters`. With no `default_losses` there is no penalty.
        """
        if default_losses is None:
            return float(losses.mean())
        differences = compute_unit_scores(losses - default_losses, clusters)
        return float(losses.mean() + self.margin * differences.std() / np.sqrt(len(differences)))

    def get_skip_reason(self, method: type[Method], goal: Goal) -> str | None:
        """Return why this loss cannot score `method` under `goal`, or None if it can."""
        if self.required_prediction in (
            method.get_prediction_kinds(goal) if self.accepts_derived else method.offers(goal)
        ):
            return None
        return f"it predicts no {'probabilities' if self.required_prediction == 'policy' else self.required_prediction}"


@dataclass(frozen=True)
class Shape:
    """The size and the kind of outcome of a draw's training and validation rows together."""

    n_rows: int
    n_covariates: int
    n_arms: int
    outcome_kind: OutcomeKind


@dataclass(frozen=True)
class Scores:
    """The fields of a `Record` that a scorer fills. `rows` is empty unless the draw is real data."""

    metrics: dict[str, float]
    rows: dict[str, list[float]] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass
class LoggingPolicy(Method):
    """The dataset's own assignment of arms: a reference row that is scored, never fitted.

    It is scored as a distribution where the dataset knows it, and otherwise by the arms that the test rows received.
    """

    name = "logging"
    cost = 0.0

    @classmethod
    def offers(cls, goal: Goal) -> frozenset[PredictionKind]:
        return frozenset({"policy"})


@dataclass(eq=False)
class DrawScorer(ABC):
    """The only holder of a draw's truth and test outcomes. Its nuisance models are shared by all methods.

    Attributes:
        draw: The draw.
        ranked_by: The key of the dataset's ranking metric.
    """

    draw: Draw
    ranked_by: str = "value_dr"

    @cached_property
    def checksum(self) -> str:
        """The draw's checksum."""
        return self.draw.compute_checksum()

    @property
    @abstractmethod
    def validation_nuisance(self) -> object:
        """The validation rows' nuisance predictions, for the setting's losses. They are computed on first use."""

    @property
    @abstractmethod
    def test_nuisance(self) -> object:
        """The test rows' nuisance predictions. They are computed on first use."""

    @abstractmethod
    def score(self, model: Model) -> Scores:
        """Return the scores of `model` on the test rows."""

    @abstractmethod
    def score_logging_policy(self) -> Scores:
        """Return the scores of the dataset's own assignment of treatments."""

    @abstractmethod
    def compute_traits(self) -> dict[str, float]:
        """Return the draw's sizes and unit-free properties, by which leaderboards are sliced."""

    @abstractmethod
    def compute_hindsight(self, models: Mapping[int, Model]) -> dict[str, float]:
        """Return the true score of the "best" trial, of the "defaults", and of the trial that each loss would select.

        Args:
            models: The tuning trials that could be validated, by number. Trial 0 is the defaults.
        """

    @abstractmethod
    def collect_predictions(self, model: Model) -> dict[str, PredictionColumns]:
        """Return the row-level predictions of `model` beside their targets, for each part of the draw that is scored.

        A column of n × k has one entry for each arm, and a column of n × (k − 1) one for each arm but the control.
        """


class Problem(ABC):
    """A problem setting. It has no state, and it imports its scorer and its checks only when they are needed.

    Attributes:
        sample_type: The class of its draws' samples.
        other_method_types: The `sample_type` of other settings' methods that also apply to its draws.
        metrics: The metrics that its records can hold, by key.
        hindsight_metrics: The ranking metrics that `DrawScorer.compute_hindsight` supports.
        losses: Its tuning losses, by name.
        default_losses: The name of the default loss, by the kind of prediction that the ranking metric requires.
        method_checks: Its `Checks` class for methods, as "module:Class". An import statement would put the checks in
            the harness's fingerprint, so that editing one would invalidate every stored record.
        dataset_checks: Its `Checks` class for datasets, in the same form.
    """

    sample_type: ClassVar[type[Sample]]
    other_method_types: ClassVar[tuple[type[Sample], ...]] = ()
    metrics: ClassVar[Mapping[str, Metric]]
    hindsight_metrics: ClassVar[tuple[str, ...]]
    losses: ClassVar[Mapping[str, Loss[Any]]]
    default_losses: ClassVar[Mapping[PredictionKind, str]]
    method_checks: ClassVar[str]
    dataset_checks: ClassVar[str]

    @property
    def name(self) -> str:
        """Its name in messages."""
        return self.sample_type.SETTING

    def accepts_method(self, method: type[Method]) -> bool:
        """Return whether `method` was written for this setting, or for one whose methods apply to it."""
        return method.sample_type in (self.sample_type, *self.other_method_types)

    @abstractmethod
    def get_default_metric(self, draw: Draw) -> str:
        """Return the key of the metric that ranks methods on `draw`, unless its dataset names another."""

    @abstractmethod
    def build_scorer(self, draw: Draw, ranked_by: str) -> DrawScorer:
        """Return the scorer of `draw`, whose dataset ranks by the metric `ranked_by`."""

    def get_skip_reason(self, method: type[Method], goal: Goal, shapes: Sequence[Shape]) -> str | None:
        """Return why `method` does not apply to a dataset with this `goal` and these `shapes`, or None if it does.

        Raises:
            UsageError: If the method implements no prediction at all.
        """
        if "policy" not in method.get_prediction_kinds(goal):
            raise UsageError(f"{method.__name__} must implement predict_outcomes, predict_effects or predict_policy.")
        if not self.accepts_method(method):
            return f"it is a method for {method.sample_type.SETTING}, not for {self.name}"
        reasons = (method.limits.get_skip_reason(shape.n_arms, shape.n_rows, shape.outcome_kind) for shape in shapes)
        return next(filter(None, reasons), None)
