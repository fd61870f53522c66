"""Converting `bart` and `bcf` of format 1, which held stochtree's JSON, to ctbench's own forests."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctbench.contracts import Floats, Method
from ctbench.contracts.types import stored_as
from ctbench.store.models.graph import Name, Node

type Json = dict[str, Any]

ROUNDING_MARGIN = 1e-12  # a training row's propensity is a threshold itself, and is now computed by other code
# The layout of `forest_draws`, with floating-point steps and no limit on the number of cuts.
SPLIT_DTYPE = np.dtype([("step", "f8"), ("column", "i4"), ("cut", "f8"), ("level", "u1"), ("is_root", "?")], align=True)


@stored_as("offset_draws")
class OffsetDraws(Method):
    """Another method's posterior draws, plus an offset for each draw and arm."""

    method: Method
    offsets: Floats  # draws × k

    def sample_outcomes(self, x: Floats) -> Floats:
        return self.method.sample_outcomes(x) + self.offsets[:, None]


@dataclass
class _ForestDraws:
    """One forest of `arm`, or of all arms. Until they are binned, the cuts of its splits are thresholds."""

    arm: int | None
    constants: Floats  # one for each draw
    splits: list[Any]  # an array of SPLIT_DTYPE for each draw

    @classmethod
    def from_json(cls, arm: int | None, forest: Json, scale: float, offset: Any, output: int = 0) -> _ForestDraws:
        """Convert stochtree's JSON. Where the leaves hold vectors, `output` is the index of the entry to take."""
        constants, splits = [], []
        for draw in range(forest["num_samples"]):
            trees = [forest[f"forest_{draw}"][f"tree_{index}"] for index in range(forest["num_trees"])]
            splits.append(np.array([split for tree in trees for split in _iterate_splits(tree, output)], SPLIT_DTYPE))
            splits[-1]["step"] *= scale
            constants.append(sum(_get_leftmost_value(tree, 0, output) for tree in trees))
        return cls(arm, offset + scale * np.array(constants), splits)


def convert_bart(method: Node) -> None:
    """Convert the node `method` in place.

    Format 1 had a forest for each arm or, for an arm with too little data, draws of the mean outcome.
    """
    arms, is_binary = method.state.pop("arms"), method.state.pop("binary")
    forests, offsets = [], np.zeros((method.state["samples"], len(arms)))
    for arm, arm_model in enumerate(arms):
        if isinstance(arm_model, Node):
            model = json.loads(arm_model.arguments[1])
            scale, mean = model["outcome_scale"], model["outcome_mean"]
            forests.append(_ForestDraws.from_json(arm, model["forests"]["forest_0"], scale, mean))
        else:  # these draws bypass the link, so the forest contributes an outcome of 0
            offsets[:, arm] = arm_model
            constants = np.full(len(arm_model), -np.inf if is_binary else 0.0)
            forests.append(_ForestDraws(arm, constants, [np.empty(0, SPLIT_DTYPE)] * len(arm_model)))
    method.state["posterior"] = _build_posterior(forests, len(arms), probit=is_binary)
    if offsets.any():
        method.state = {"method": Node(method.factory, state=method.state), "offsets": offsets}
        method.factory = Name("offset_draws")


def convert_bcf(method: Node) -> None:
    """Convert the node `method` in place.

    Format 1 had a prognostic forest, a forest with an output for each treated arm, and scikit-learn's propensity model.
    """
    model, regression = json.loads(method.state.pop("fitted").arguments[1]), method.state.pop("assignment").state
    arm_count, scale = int(model["treatment_dim"]) + 1, model["outcome_scale"]
    forests = [_ForestDraws.from_json(None, model["forests"]["forest_0"], scale, model["outcome_mean"])]
    for output, offset in enumerate(np.reshape(model["parameters"]["tau_0_samples"], (arm_count - 1, -1))):
        forests.append(_ForestDraws.from_json(output + 1, model["forests"]["forest_1"], scale, offset, output))
    coefficients, intercepts = regression["coef_"].T, regression["intercept_"]
    for splits in (splits for forest in forests for splits in forest.splits):
        is_propensity = splits["column"] >= len(coefficients)
        splits["column"] += is_propensity  # the control's propensity now precedes the others'
        splits["cut"] += ROUNDING_MARGIN * is_propensity
    if arm_count == 2:  # scikit-learn omits the control's coefficients
        coefficients, intercepts = np.pad(coefficients, ((0, 0), (1, 0))), np.pad(intercepts, (1, 0))
    method.state["posterior"] = _build_posterior(forests, arm_count, probit=False)
    method.state["propensity"] = Node.from_attributes(
        "logistic_propensity",
        scaler=method.state.pop("scaler"),
        arms=np.arange(arm_count),
        n_arms=arm_count,
        slopes=coefficients,
        intercepts=intercepts,
    )


def _build_posterior(forests: list[_ForestDraws], arm_count: int, *, probit: bool) -> Node:
    """Return the posterior, with each column binned at the forests' thresholds so that every row keeps its path."""
    forest_splits = [np.concatenate(forest.splits, dtype=SPLIT_DTYPE) for forest in forests]
    all_splits = np.concatenate(forest_splits)
    column_count = all_splits["column"].max(initial=0) + 1
    cuts = [np.unique(all_splits["cut"][all_splits["column"] == column]) for column in range(column_count)]
    trees = []
    for forest, splits in zip(forests, forest_splits, strict=True):
        for column, thresholds in enumerate(cuts):
            uses_column = splits["column"] == column
            splits["cut"][uses_column] = np.searchsorted(thresholds, splits["cut"][uses_column])
        offsets = np.cumsum([0, *map(len, forest.splits)])
        bounds = np.column_stack([offsets[:-1], offsets[1:]])
        trees.append(Node.from_attributes("forest_draws", splits=splits, bounds=bounds, constants=forest.constants))
    draw_count = len(forests[0].constants)
    return Node.from_attributes(
        "forest_posterior",
        forests=[Node.from_attributes("forest_prior", arm=forest.arm, sees_arm=False) for forest in forests],
        trees=trees,
        bins=Node.from_attributes("forest_bins", cuts=cuts),
        link=Node.from_attributes("forest_link", center=0.0, unit=1.0, probit=probit),
        n_arms=arm_count,
        # The chains were not recorded. With one draw in each, no convergence diagnostic is reported.
        schedule=Node.from_attributes("mcmc_schedule", chains=draw_count, burn_in=0, samples=draw_count, thin=1),
        monitored=np.zeros((1, column_count)),
    )


def _iterate_splits(tree: Json, output: int, node: int = 0, level: int = 0) -> Iterator[tuple[Any, ...]]:
    left, right = tree["left"][node], tree["right"][node]
    if left >= 0:
        step = _get_leftmost_value(tree, right, output) - _get_leftmost_value(tree, left, output)
        yield step, tree["split_index"][node], tree["threshold"][node], level, node == 0
        yield from _iterate_splits(tree, output, right, level + 1)
        yield from _iterate_splits(tree, output, left, level)


def _get_leftmost_value(tree: Json, node: int, output: int) -> float:
    if tree["left"][node] >= 0:
        return _get_leftmost_value(tree, tree["left"][node], output)
    if tree["output_dimension"] > 1:
        return float(tree["leaf_vector"][tree["leaf_vector_begin"][node] + output])
    return float(tree["leaf_value"][node])
