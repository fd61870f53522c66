"""Turn a model's predictions for batches of new rows into recommendations and the columns of `predict`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ctbench.api.batches import ArmAllocator
from ctbench.contracts import Floats, Integers, Model, UsageError
from ctbench.tables.costs import order_arm_costs, parse_budget, parse_costs
from ctbench.tables.dose_grid import format_dose_key
from ctbench.tables.dose_support import SupportedDoses
from ctbench.tables.options import Costs
from ctbench.tuning.fitting import predict_unconstrained

type Doses = str | float | Iterable[str | float]
type Columns = dict[str, Any]


class Recommender(Protocol):
    """Collects batches of encoded rows, and then recommends a treatment for each row."""

    def add_batch(self, x: Floats, *, intervals: bool = False) -> Columns:
        """Predict the rows `x` (n × d), with `intervals` if they are shown. Return their columns but `recommended`."""

    def recommend(self) -> Any:
        """Return the recommended arm or dose of every row that was added."""


class ArmRecommender:
    """Recommends one of the discrete arms, under costs and a budget.

    Args:
        name: The method's spec, for messages.
        model: The fitted model.
        arms: The k arms in the user's labels.
        cost: The costs that replace those of the fit, or None.
        budget: The budget that replaces that of the fit, or None.

    Raises:
        UsageError: If `cost` differs from that of the fit, and the method predicts no effects.
    """

    def __init__(self, name: str, model: Model, arms: Sequence[Any], cost: Costs | None, budget: float | None) -> None:
        objective, fitted_costs = model.objective, model.objective.costs
        if budget is not None:
            objective = replace(objective, budget=parse_budget(budget))
        if cost is not None:
            objective = replace(objective, costs=order_arm_costs(parse_costs(cost), arms))
        if objective.costs != fitted_costs and "effects" not in model.method.get_prediction_kinds(model.goal):
            costs = ", ".join(f"{arm}={amount:g}" for arm, amount in zip(arms, fitted_costs, strict=False))
            raise UsageError(
                f"{name} predicts no effects to weigh costs against: it learnt its policy with the costs of its "
                f"fit ({costs or 'none'}). Fit it again with the new costs, or use a method that predicts effects."
            )
        self._model, self._arms, self._allocator = model, arms, ArmAllocator(replace(model, objective=objective))
        self._has_priority = objective.is_constrained or cost is not None or budget is not None

    def add_batch(self, x: Floats, *, intervals: bool = False) -> Columns:
        prediction = predict_unconstrained(self._model, x, intervals=intervals)
        self._allocator.add_batch(prediction)
        arrays = {"outcome_{}": prediction.outcomes, "effect_{}": prediction.effects}
        if prediction.intervals:
            arrays |= {"effect_{}_low": prediction.intervals.low, "effect_{}_high": prediction.intervals.high}
        if "policy" in self._model.method.offers(self._model.goal):
            arrays["probability_{}"] = prediction.policy
        columns: Columns = {"priority": self._allocator.compute_priorities(prediction)} if self._has_priority else {}
        for pattern, values in arrays.items():
            if values is not None:
                columns |= dict(zip(map(pattern.format, self._arms[-values.shape[1] :]), values.T, strict=True))
        return columns

    def recommend(self) -> Any:
        return build_label_array(self._arms)[self._allocator.assign_arms()]


class DoseRecommender:
    """Recommends the best of the doses that training rows with similar covariates received.

    Args:
        name: The method's spec, for messages.
        model: The fitted model, which predicts at the grid of `support`.
        support: The doses that the training rows support.
        doses: The doses to predict at and choose among, or None for the grid.

    Raises:
        UsageError: If `doses` are invalid or unsupported, or the method predicts no curve to interpolate.
    """

    def __init__(self, name: str, model: Model, support: SupportedDoses, doses: Doses | None) -> None:
        if doses is not None and "effects" not in model.method.get_prediction_kinds(model.goal):
            raise UsageError(f"{name} chooses among the doses of its grid and predicts no curve, so omit --doses.")
        self._model, self._support = model, support
        self._doses = np.array(support.grid) if doses is None else np.unique(parse_supported_doses(doses, support))
        self._recommendations: list[Floats] = []

    def add_batch(self, x: Floats, *, intervals: bool = False) -> Columns:
        prediction = predict_unconstrained(self._model, x)
        if prediction.outcomes is not None:
            kind, curves = "outcome", prediction.outcomes
        elif prediction.effects is not None:
            kind, curves = "effect", np.column_stack([np.zeros(len(x)), prediction.effects])
        else:
            kind, curves = "probability", prediction.policy
        curves = interpolate_curves(curves, self._support.grid, self._doses)
        rewards = self._model.objective.sign * curves
        if "policy" in self._model.method.offers(self._model.goal):
            rewards = interpolate_curves(prediction.policy, self._support.grid, self._doses)
        self._recommendations.append(self._choose_doses(rewards, *self._support.find_ranges(x, self._doses)))
        all_doses = np.union1d(self._support.grid, self._doses)
        lowest, highest = self._support.find_ranges(x, all_doses)
        columns: Columns = {
            "lowest_supported_dose": all_doses[lowest],
            "highest_supported_dose": all_doses[highest],
        }
        return columns | dict(zip((f"{kind}_{format_dose_key(dose)}" for dose in self._doses), curves.T, strict=True))

    def recommend(self) -> Any:
        return np.concatenate(self._recommendations)

    def _choose_doses(self, rewards: Floats, lowest: Integers, highest: Integers) -> Floats:
        """Return each row's best dose between two indices. Of equal ones, it is the nearest to the best of all."""
        indices = np.arange(len(self._doses))
        supported_rewards = np.where((indices >= lowest[:, None]) & (indices <= highest[:, None]), rewards, -np.inf)
        is_best = supported_rewards == supported_rewards.max(axis=1, keepdims=True)
        distances = np.abs(indices - rewards.argmax(axis=1, keepdims=True))
        return np.asarray(self._doses[np.where(is_best, distances, len(indices)).argmin(axis=1)])


def parse_supported_doses(doses: Doses, support: SupportedDoses) -> Floats:
    """Return `doses`, which are numbers or text with commas between them, or raise `UsageError` if one is invalid."""
    entries = [doses] if isinstance(doses, str) or not isinstance(doses, Iterable) else list(doses)
    try:
        values = np.array([float(text) for entry in entries for text in str(entry).split(",")])
    except ValueError:
        values = np.empty(0)
    if len(values) == 0:
        raise UsageError(f"--doses needs one or more numbers, such as 2.5,5,10; found {doses!r}.")
    support.check_doses(values)
    return values


def interpolate_curves(curves: Floats, grid: Sequence[float], doses: Floats) -> Floats:
    """Return the `curves` (n × k) on the `grid` at m `doses` (n × m), by linear interpolation."""
    return np.asarray(curves @ np.array([np.interp(doses, grid, unit) for unit in np.eye(len(grid))]))


def build_label_array(arms: Sequence[Any]) -> Any:
    """Return the labels `arms` as an array, of objects if their types differ."""
    return np.array(arms, dtype=None if len({type(arm) for arm in arms}) == 1 else object)
