"""Converting `ensemble` of format 1, which was linear in its members' predictions, to a linear combination."""

from typing import Any

import numpy as np

from ctbench.contracts import Floats, Method, Model, Scaler
from ctbench.contracts.types import stored_as
from ctbench.store.models.graph import Name, Node

NO_CONSTANTS = np.empty(0)


@stored_as("linear_combination")
class LinearCombination(Method):
    """Outcomes that are linear in the scaled covariates, in other models' outcomes, and in boosted trees' outputs."""

    scaler: Scaler
    intercepts: Floats  # k
    coefficients: Floats  # d × k
    models: list[tuple[Model, Floats]]  # each with k × k weights
    boosters: list[tuple[Any, Floats, Floats]]  # each with constant inputs that follow the covariates, and k weights
    is_probability: bool

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        outcomes = self.intercepts + x @ self.coefficients
        for model, weights in self.models:
            outcomes += np.asarray(model.predict(x).outcomes) @ weights
        for booster, constants, weights in self.boosters:
            inputs = np.hstack([x, np.tile(constants, (len(x), 1))])
            outcomes += np.outer(booster.predict(inputs, num_threads=1), weights)
        return np.asarray(outcomes.clip(0, 1) if self.is_probability else outcomes)


def convert_ensemble(method: Node) -> None:
    """Convert the node `method` in place to a `LinearCombination`.

    Format 1 averaged each member's folds, and blended the members with two CATE models: one linear, and one with trees.
    """
    state = method.state
    center, scale = _get_center_and_scale(state)
    intercepts, weights = _linearize_blend(state["blend"].state)
    combination = {
        "scaler": state["scaler"],
        "intercepts": center + scale * intercepts,
        "coefficients": np.zeros((len(state["scaler"].state["center"]), len(intercepts))),
        "models": [],
        "boosters": [],
        "is_probability": state["binary"],
    }
    for member_weights, models in zip(weights[:-2], state["members"].values(), strict=True):
        for model in models:
            combination["intercepts"] -= center * member_weights.sum(axis=0) / len(models)
            _add_member(combination, model, member_weights / len(models))

    folds = state["effect_models"].state["by_fold"]
    linear_weights, tree_weights = scale * weights[-2:] / len(folds)
    for fold in folds:
        for arm, effect_model in enumerate((model.state for model in fold), start=1):
            total_weights, coefficients = linear_weights[arm] + tree_weights[arm], effect_model["coefficients"]
            combination["intercepts"] += coefficients[0] * total_weights
            combination["coefficients"][effect_model["columns"]] += np.outer(coefficients[1:], total_weights)
            combination["boosters"].append((effect_model["trees"], NO_CONSTANTS, tree_weights[arm]))
    method.factory, method.state = Name("linear_combination"), combination


def _get_center_and_scale(state: dict[str, Any]) -> tuple[Any, Any]:
    scaler = state["outcome_scaler"].state
    return scaler["center"], scaler["scale"]


def _linearize_blend(blend: dict[str, Any]) -> tuple[Floats, Floats]:
    """Return the blend's intercepts (k), and the weight of each predictor's arm in each outcome (m × k × k)."""

    def apply_blend(predictions: Floats) -> Floats:
        effects = blend["averages"] + (predictions - blend["centers"]) @ blend["effect_weights"]
        baseline = (predictions @ blend["outcome_weights"] - effects) @ blend["shares"]
        return np.asarray(effects + baseline[:, None])

    arm_count, predictor_count = len(blend["shares"]), len(blend["effect_weights"])
    intercepts = apply_blend(np.zeros((1, arm_count, predictor_count)))[0]
    unit_inputs = np.eye(arm_count * predictor_count).reshape(-1, arm_count, predictor_count)
    weights = (apply_blend(unit_inputs) - intercepts).reshape(arm_count, predictor_count, arm_count)
    return intercepts, weights.transpose(1, 0, 2)


def _add_member(combination: dict[str, Any], model: Node, weights: Floats) -> None:
    """Add a member's model. A boosted one was an optional linear model, plus shared trees, plus each arm's trees."""
    member = model.state["method"].state
    if "shared" not in member:
        combination["models"].append((model, weights))
        return
    center, scale = _get_center_and_scale(member)
    if member["linear"] is None:
        combination["intercepts"] += center * weights.sum(axis=0)
    else:
        combination["models"].append((Node(model.factory, state=model.state | {"method": member["linear"]}), weights))
    for indicators, arm_trees, arm_weights in zip(member["arms"], member["own"], scale * weights, strict=True):
        combination["boosters"] += [(member["shared"], indicators, arm_weights), (arm_trees, NO_CONSTANTS, arm_weights)]
