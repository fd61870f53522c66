"""Gradient-boosted trees on top of the smooth nuisance models, for the thresholds and interactions that those miss.

The trees start from the smooth model's predictions, stop early on validation rows from other clusters, and are kept
only if they significantly reduce the loss on those rows. Trees that start from a constant compete with them, since on
a sparse problem the smooth model adds noise that trees cannot remove.
"""

from functools import partial
from typing import Any

import numpy as np

from ctbench.contracts import Floats, Sample
from ctbench.estimation.folds import ValidationSplit, split_for_validation
from ctbench.estimation.intervals import MeanEstimate, compute_unit_scores, compute_weighted_scores
from ctbench.estimation.propensity import compute_arm_shares
from ctbench.estimation.regression import Predictor, compute_softmax

MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 200, 5
# One-sided significance levels for keeping trees. Wrong propensities do far more harm than wrong outcomes.
OUTCOME_ALPHA, PROPENSITY_ALPHA = 0.1, 0.01
BLEND_ALPHA = 0.01  # the blend is selected and tested on the same rows
MIN_TREE_WEIGHT = 0.3  # a smaller one changes too little to justify the time of its predictions
LIGHTGBM_PARAMETERS = {
    "num_leaves": 8,
    "learning_rate": 0.2,
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    "max_bin": 127,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def boost_outcome_model(smooth_model: Predictor, train: Sample, optimism: float) -> Predictor:
    """Continue an outcome model with trees, and blend it with trees alone, each only if the validation error falls.

    Args:
        smooth_model: An outcome model that was fitted on all of `train`.
        train: The training rows.
        optimism: The ratio of the model's squared error on new rows to that on `train`.

    Returns:
        A function from covariates (n × d) to expected outcomes (n × k). It is `smooth_model` itself if no trees help.
    """
    if (split := split_for_validation(train)) is None:
        return smooth_model
    validation, y_scale = split[1], float(train.y.std()) or 1.0
    boosted_model, smooth_residuals, residuals = _fit_outcome_trees(smooth_model, split, y_scale)
    model, model_residuals = smooth_model, smooth_residuals
    if _is_significant(smooth_residuals**2 - residuals**2, validation, OUTCOME_ALPHA):
        model, model_residuals = boosted_model, residuals

    mean_model = partial(_predict_constant, np.full(train.n_arms, train.compute_mean(train.y)))
    tree_model, _, tree_residuals = _fit_outcome_trees(mean_model, split, y_scale)
    model_residuals = np.sqrt(optimism) * model_residuals
    weight, residuals = compute_stacking_weight(model_residuals, tree_residuals, validation)
    if weight < MIN_TREE_WEIGHT or not _is_significant(model_residuals**2 - residuals**2, validation, BLEND_ALPHA):
        return model
    return lambda x: (1 - weight) * model(x) + weight * tree_model(x)


def boost_propensity_model(smooth_model: Predictor, train: Sample, *, try_trees_alone: bool = False) -> Predictor:
    """Continue a propensity score model with trees, if they raise the validation likelihood.

    Args:
        smooth_model: A propensity score model that was fitted on all of `train`.
        train: The training rows.
        try_trees_alone: Whether, if trees help, trees that start from the arms' shares may replace the model.

    Returns:
        A function from covariates (n × d) to propensity scores (n × k).
    """
    if (split := split_for_validation(train)) is None:
        return smooth_model
    boosted_model, smooth_log_likelihoods, log_likelihoods = _fit_propensity_trees(smooth_model, split)
    if not _is_significant(log_likelihoods - smooth_log_likelihoods, split[1], PROPENSITY_ALPHA):
        return smooth_model
    if not try_trees_alone:
        return boosted_model
    share_model = partial(_predict_constant, compute_arm_shares(train))
    tree_model, _, tree_log_likelihoods = _fit_propensity_trees(share_model, split)
    return tree_model if split[1].compute_mean(tree_log_likelihoods - log_likelihoods) > 0 else boosted_model


def compute_stacking_weight(residuals: Floats, other_residuals: Floats, rows: Sample) -> tuple[float, Floats]:
    """Find the convex combination of two models that has the least squared error.

    Args:
        residuals: The first model's residuals (n).
        other_residuals: The second model's residuals (n).
        rows: The rows, for their sampling weights.

    Returns:
        The second model's weight, from 0 to 1, and the combination's residuals (n).
    """
    differences = residuals - other_residuals
    weight = float(
        np.clip(rows.compute_mean(residuals * differences) / (rows.compute_mean(differences**2) or 1.0), 0, 1)
    )
    return weight, residuals - weight * differences


def _fit_outcome_trees(base: Predictor, split: ValidationSplit, y_scale: float) -> tuple[Predictor, Floats, Floats]:
    """Return the boosted model, and the validation residuals before and after boosting, divided by `y_scale`."""
    inputs = [np.hstack([rows.x, np.eye(rows.n_arms)[rows.t]]) for rows in split]
    residuals = [(rows.y - base(rows.x)[np.arange(len(rows)), rows.t]) / y_scale for rows in split]
    trees = _train_trees({"objective": "regression"}, split, inputs, residuals, [np.zeros(len(rows)) for rows in split])

    def predict_outcomes(x: Floats) -> Floats:
        outcomes = base(x)
        for arm, indicators in enumerate(np.eye(outcomes.shape[1])):
            outcomes[:, arm] += y_scale * trees.predict(np.hstack([x, np.tile(indicators, (len(x), 1))]), num_threads=1)
        return outcomes

    return predict_outcomes, residuals[1], residuals[1] - trees.predict(inputs[1], num_threads=1)


def _fit_propensity_trees(base: Predictor, split: ValidationSplit) -> tuple[Predictor, Floats, Floats]:
    """Return the boosted model, and the validation rows' log likelihoods before and after boosting."""
    logits, validation = [_to_logits(base(rows.x)) for rows in split], split[1]
    if validation.n_arms == 2:
        objective: dict[str, Any] = {"objective": "binary"}
        offsets = [np.diff(arm_logits)[:, 0] for arm_logits in logits]
    else:
        objective = {"objective": "multiclass", "num_class": validation.n_arms}
        offsets = logits
    trees = _train_trees(objective, split, [rows.x for rows in split], [rows.t for rows in split], offsets)

    def predict_propensities(x: Floats) -> Floats:
        new_logits = _to_logits(base(x))
        corrections = trees.predict(x, raw_score=True, num_threads=1).reshape(len(x), -1)
        new_logits[:, -corrections.shape[1] :] += corrections  # of two arms, only the second has trees
        return compute_softmax(new_logits)

    index = np.arange(len(validation)), validation.t
    return predict_propensities, logits[1][index], _to_logits(predict_propensities(validation.x))[index]


def _predict_constant(values: Floats, x: Floats) -> Floats:
    return np.tile(values, (len(x), 1))


def _to_logits(propensities: Floats) -> Floats:
    return np.log(np.maximum(propensities, 1e-12))


def _train_trees(
    objective: dict[str, Any], split: ValidationSplit, inputs: list[Floats], targets: list[Any], offsets: list[Floats]
) -> Any:
    """Return a LightGBM booster. Each list holds the training rows' values, and then the validation rows'."""
    import lightgbm  # slow to import, and not needed on simulated data

    train, validation = (
        lightgbm.Dataset(x, y, weight=None if rows.weights is None else rows.relative_weights, init_score=offset)
        for rows, x, y, offset in zip(split, inputs, targets, offsets, strict=True)
    )
    callbacks: list[Any] = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
    return lightgbm.train(LIGHTGBM_PARAMETERS | objective, train, MAX_ROUNDS, [validation], callbacks=callbacks)


def _is_significant(gains: Floats, validation: Sample, alpha: float) -> bool:
    """Return whether the mean of the rows' `gains` is above 0 in a one-sided t test at level `alpha`."""
    scores = compute_unit_scores(compute_weighted_scores(gains, validation.weights), validation.clusters)
    if len(scores) < 2:
        return False
    gain = MeanEstimate.from_scores(scores)
    return gain.value > gain.compute_margin(2 * alpha)
