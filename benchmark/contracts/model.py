"""The harness's wrapper of a method, which validates its predictions, derives the missing ones and restores arms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ctbench.contracts.method import Fit, Intervals, Method
from ctbench.contracts.objective import Objective
from ctbench.contracts.sample import Goal, Sample
from ctbench.contracts.types import Floats, Integers, stored_as
from ctbench.contracts.weights import resample_by_weight


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's predictions for n rows. Those that its method cannot give are None.

    Attributes:
        policy: The probability of assigning each arm, n × k.
        effects: The conditional average treatment effects (CATE) against arm 0, n × (k − 1).
        outcomes: The expected potential outcomes, n × k.
        intervals: The 95% intervals of `effects`, if they were requested.
    """

    policy: Floats
    effects: Floats | None = None
    outcomes: Floats | None = None
    intervals: Intervals | None = None

    @property
    def recommended_arms(self) -> Integers:
        """Each row's most probable arm (n)."""
        return np.asarray(self.policy.argmax(axis=1))


@stored_as("model")
@dataclass(frozen=True, eq=False)
class Model:
    """A fitted method, with what is needed to turn its predictions into recommendations.

    Attributes:
        method: The method, which sees only `arms`, renumbered from 0.
        arms: The arms that have training rows, ascending.
        n_arms: The number of arms of the sample, k.
        objective: The direction, costs and budget by which arms are recommended.
        goal: The sample's goal.
        interval_scale: The factor on the width of intervals. It exceeds 1 if the method was given resampled copies of
            rows in place of their weights.
    """

    method: Method
    arms: Integers
    n_arms: int
    objective: Objective
    goal: Goal
    interval_scale: float = 1.0

    @classmethod
    def prepare_fit(
        cls, method: Method, train: Sample, validation: Sample | None, seed: int
    ) -> tuple[Self, Fit[Method]]:
        """Return an unfitted model of `method`, and the `Fit` to pass to `fit_many` to complete it.

        The `Fit` holds `seed`, and its own copies of `train` and `validation`.

        Raises:
            ValueError: If fewer than two arms have training rows.
        """
        arms = train.list_learnable_arms()
        if len(arms) < 2:
            raise ValueError(f"Comparing arms needs training rows in at least two; found {len(arms)}.")
        train_copy, interval_scale = _adapt_sample(train, arms, type(method), seed)
        validation_copy = None if validation is None else _adapt_sample(validation, arms, type(method), seed)[0]
        model = cls(method, arms, train.n_arms, train.objective, train.goal, interval_scale)
        return model, Fit(method, train_copy, validation_copy, seed)

    @classmethod
    def fit(cls, method: Method, train: Sample, validation: Sample | None = None, seed: int = 0) -> Self:
        """Fit `method` on `train`, with `validation` and `seed` as in `Method.fit` and no tuning. Return its model."""
        model, fit = cls.prepare_fit(method, train, validation, seed)
        type(method).fit_many([fit])
        return model

    def predict(self, x: Floats, *, intervals: bool = False, weights: Floats | None = None) -> Prediction:
        """Return every prediction that the method implements or that can be derived.

        The order of derivation is draws → outcomes → effects → policy, and an implemented step overrides a derived one.

        Args:
            x: The covariates, n × d. A budget is allocated among these rows.
            intervals: Whether to compute intervals, if the method has them.
            weights: The rows' sampling weights (n), by which they count against a budget.

        Raises:
            ValueError: If a prediction has the wrong shape, is not finite, or is an invalid policy or interval.
        """
        method, n, k = self.method, len(x), len(self.arms)
        implemented = method.offers(self.goal)
        draws = outcomes = effects = bounds = None

        needs_draws = "outcomes" not in implemented or (intervals and "intervals" not in implemented)
        if "draws" in implemented and needs_draws:
            draws = np.asarray(method.sample_outcomes(x.copy()))
            draws = _validate_array("sample_outcomes", draws, (*draws.shape[:1], n, k))
        if "outcomes" in implemented:
            outcomes = _validate_array("predict_outcomes", method.predict_outcomes(x.copy()), (n, k))
        elif draws is not None:
            outcomes = draws.mean(axis=0)

        if "effects" in implemented:
            effects = _validate_array("predict_effects", method.predict_effects(x.copy()), (n, k - 1))
        elif outcomes is not None:
            effects = compute_effects(outcomes)

        objective = self.objective.select_arms(self.arms)
        if "policy" in implemented and (effects is None or not objective.is_constrained):
            policy = _validate_array("predict_policy", method.predict_policy(x.copy()), (n, k))
            if (policy < 0).any() or (np.abs(policy.sum(axis=1) - 1) > 1e-4).any():
                raise ValueError("predict_policy must return probabilities: none negative, each row summing to 1.")
            if objective.budget < 1:
                policy = np.eye(k)[objective.choose_arms(policy - policy[:, :1], weights)]
        elif effects is not None:
            policy = np.eye(k)[objective.recommend_arms(effects, weights)]
        else:
            raise TypeError(f"{type(method).__name__} must implement predict_outcomes, _effects or _policy.")

        if intervals and "intervals" in implemented:
            bounds = _validate_intervals(method.predict_intervals(x.copy()), n, k)
        elif intervals and draws is not None:
            bounds = Intervals.from_draws(compute_effects(draws))
        if bounds and self.interval_scale != 1:
            low, high = _widen_interval(bounds.low, bounds.high, self.interval_scale)
            bounds = Intervals(
                low, high, *_widen_interval(bounds.average_low, bounds.average_high, self.interval_scale)
            )

        prediction = Prediction(policy, effects, outcomes, bounds)
        return prediction if k == self.n_arms else self._expand_to_all_arms(prediction)

    def compute_benefits(self, prediction: Prediction) -> Floats:
        """Return each arm's benefit over the control after costs, n × k, with −inf for arms that had no training rows.

        Args:
            prediction: This model's prediction. If it has no effects, it must have been made with no budget, and an
                arm's benefit is its probability minus the control's.
        """
        policy, effects = prediction.policy, prediction.effects
        benefits = policy - policy[:, :1] if effects is None else self.objective.compute_benefits(effects)
        return np.where(np.isin(np.arange(self.n_arms), self.arms), benefits, -np.inf)

    def _expand_to_all_arms(self, prediction: Prediction) -> Prediction:
        """Add the arms that had no training rows, each predicted as the mean of the others and never recommended.

        Nothing bounds their effects, so the result has no intervals.
        """

        def expand(values: Floats, fill_value: float | None = None) -> Floats:
            fill = values.mean(axis=1, keepdims=True) if fill_value is None else fill_value
            expanded = np.zeros((len(values), self.n_arms)) + fill
            expanded[:, self.arms] = values
            return expanded

        effects, outcomes = prediction.effects, prediction.outcomes
        if effects is not None:
            effects = compute_effects(expand(np.column_stack([np.zeros(len(effects)), effects])))
        return Prediction(expand(prediction.policy, 0.0), effects, None if outcomes is None else expand(outcomes))


def compute_effects(outcomes: Floats) -> Floats:
    """Return the effects against arm 0 (... × (k − 1)) of the potential `outcomes` (... × k)."""
    return outcomes[..., 1:] - outcomes[..., :1]


def _adapt_sample(sample: Sample, arms: Integers, method: type[Method], seed: int) -> tuple[Sample, float]:
    """Return the rows to give `method`, and the factor by which resampling makes its standard errors too small."""
    sample = sample.select_arms(arms)
    if "effects" not in method.get_prediction_kinds(
        sample.goal
    ):  # a policy learner can respond to costs only through the outcome
        sample = sample.apply_costs()
    return (sample, 1.0) if method.takes_weights else resample_by_weight(sample, seed)


def _widen_interval(low: Floats, high: Floats, factor: float) -> tuple[Floats, Floats]:
    margin = (factor - 1) * (high - low) / 2
    return low - margin, high + margin


def _validate_array(hook: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, dtype=float)
    if array.shape != shape:
        raise ValueError(f"{hook} must return shape {shape}; it returned {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{hook} returned NaN or infinite values.")
    return array


def _validate_intervals(intervals: Intervals, n: int, k: int) -> Intervals:
    hook = "predict_intervals"
    low, high = (_validate_array(hook, bound, (n, k - 1)) for bound in (intervals.low, intervals.high))
    averages = [_validate_array(hook, bound, (k - 1,)) for bound in (intervals.average_low, intervals.average_high)]
    if (low > high).any() or (averages[0] > averages[1]).any():
        raise ValueError("predict_intervals returned a lower bound above its upper bound.")
    return Intervals(low, high, *averages)
