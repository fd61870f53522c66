"""Out-of-fold predictions of the members of `ensemble`, and the stacking weights that are fitted to them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from ctbench.contracts import Booleans, Floats, Method, Model, Sample
from ctbench.estimation.boosting import boost_propensity_model
from ctbench.estimation.folds import assign_folds, get_unit_indices
from ctbench.estimation.propensity import compute_arm_shares, fit_smooth_propensity

MAX_TRAINING_ROWS = 8000  # for the models of one fold
CHUNK_ROWS = 1024  # rows that are predicted together
WEIGHT_PENALTY = 2.0  # the inverse prior standard deviation of a weight; the prior mean is 1 for the first member
MIN_WEIGHT = 0.02  # a member with less is not refitted
PRECISION_POWER = 0.75  # less than 1, since the rows' noise variances are estimates


def build_fold_masks(sample: Sample, fold_count: int, seed: int) -> list[Booleans]:
    """Return the held-out mask (n) of each non-empty fold of `sample`, for `fold_count` folds assigned by `seed`.

    Every arm keeps a training row: a cluster or row that holds the last rows of an arm is never held out.
    """
    folds = assign_folds(sample.t, fold_count, np.random.default_rng(seed), sample.clusters)
    units, masks = get_unit_indices(len(sample), sample.clusters), []
    for fold in range(fold_count):
        is_held_out = folds == fold
        required_units = units[~np.isin(sample.t, sample.t[~is_held_out])]
        masks.append(is_held_out & ~np.isin(units, required_units))
    return [mask for mask in masks if mask.any()]


def subsample_by_arm(sample: Sample, max_rows: int, seed: int) -> Sample:
    """Return about `max_rows` rows of `sample` at most, drawn by `seed`. Each arm's share is rounded up."""
    if len(sample) <= max_rows:
        return sample
    rng = np.random.default_rng(seed)
    arm_rows = (rng.permutation(np.flatnonzero(sample.t == arm)) for arm in range(sample.n_arms))
    return sample.take(np.concatenate([rows[: math.ceil(len(rows) * max_rows / len(sample))] for rows in arm_rows]))


def split_into_chunks(x: Floats) -> list[Floats]:
    """Return `x` (n × d) in chunks of up to `CHUNK_ROWS` rows. An empty `x` is one empty chunk."""
    return np.split(x, range(CHUNK_ROWS, len(x), CHUNK_ROWS))


def predict_in_chunks(model: Model, x: Floats, *, is_binary: bool) -> Floats:
    """Return the outcomes (n × k) of `model` at `x` (n × d) in bounded memory, clipped to [0, 1] if `is_binary`."""
    outcomes = np.concatenate([np.asarray(model.predict(chunk).outcomes) for chunk in split_into_chunks(x)])
    return outcomes.clip(0, 1) if is_binary else outcomes


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """Predictions for the training rows, from models that were trained on neither those rows nor their clusters.

    Attributes:
        mask: Which rows were held out (n). All are, unless an arm has too few.
        y: The outcomes of those m rows (m).
        outcomes: Each member's predicted potential outcomes (m × k × members).
        factual: Each member's prediction for the observed arm (m × members).
        propensity: The known or cross-fitted propensity scores of all rows (n × k).
    """

    mask: Booleans
    y: Floats
    outcomes: Floats
    factual: Floats
    propensity: Floats

    @classmethod
    def cross_fit(cls, factories: Sequence[Callable[[], Method]], sample: Sample, fold_count: int, seed: int) -> Self:
        """Fit each member on each fold's training rows, and predict its held-out rows.

        Args:
            factories: For each member, a function that returns a new unfitted method.
            sample: The rows to split.
            fold_count: The number of folds.
            seed: The seed of the folds, from which the models' seeds follow.
        """
        masks, is_binary = build_fold_masks(sample, fold_count, seed), sample.outcome_kind == "binary"
        trains = [subsample_by_arm(sample.take(~mask), MAX_TRAINING_ROWS, seed) for mask in masks]
        outcomes = np.full((len(sample), sample.n_arms, len(factories)), np.nan)
        for index, build_method in enumerate(factories):
            pairs = [
                Model.prepare_fit(build_method(), train, None, seed + 1 + fold) for fold, train in enumerate(trains)
            ]
            if fits := [fit for _, fit in pairs]:
                type(fits[0].method).fit_many(fits)
            for mask, (model, _) in zip(masks, pairs, strict=True):
                outcomes[mask, :, index] = predict_in_chunks(model, sample.x[mask], is_binary=is_binary)

        propensity = sample.propensity
        if propensity is None:
            propensity = np.tile(compute_arm_shares(sample), (len(sample), 1))
            for mask, train in zip(masks, trains, strict=True):
                propensity[mask] = boost_propensity_model(fit_smooth_propensity(train), train)(sample.x[mask])
        mask = ~np.isnan(outcomes[:, 0, 0])
        return cls(mask, sample.y[mask], outcomes[mask], outcomes[mask, sample.t[mask]], propensity)


def select_member_weights(predictions: Floats, y: Floats, min_weights: Floats) -> Floats:
    """Return the stacking weights, refitted without the members whose weight is below their minimum.

    Args:
        predictions: The members' out-of-fold predictions (n × members).
        y: The outcomes (n).
        min_weights: Each member's minimum weight (members).
    """
    weights = fit_stacking_weights(predictions, y)
    is_selected = weights >= min_weights
    weights[is_selected], weights[~is_selected] = fit_stacking_weights(predictions[:, is_selected], y), 0
    return weights


def fit_stacking_weights(predictions: Floats, y: Floats) -> Floats:
    """Return the convex weights w that minimise ‖`y` − `predictions` w‖² / σ² + `WEIGHT_PENALTY`² ‖w − (1, 0, …)‖².

    `predictions` is n × members, and rows are weighted by their noise precision. The first member always keeps some
    weight, since the intervals may need its posterior.
    """
    identity = np.eye(predictions.shape[1])
    errors = (predictions - y[:, None]) / (np.ptp(y) or 1.0) if len(y) else predictions
    if not errors.any():
        return np.asarray(identity[0])
    errors *= np.sqrt(_estimate_precisions(np.median(predictions, axis=1), np.median(errors, axis=1)))[:, None]
    sigma = np.sqrt(np.mean((errors @ solve_convex_weights(errors)) ** 2))
    weights = solve_convex_weights(np.vstack([errors, WEIGHT_PENALTY * sigma * (identity - identity[:, :1])]))
    weights[weights < MIN_WEIGHT] = 0
    weights[0] = max(weights[0], MIN_WEIGHT)
    return np.asarray(weights / weights.sum())


def solve_convex_weights(errors: Floats) -> Floats:
    """Return the w on the simplex that minimises ‖`errors` w‖². Non-negative least squares gives it up to a scale."""
    errors = errors / (np.linalg.norm(errors, axis=0).min() + 1e-6)
    weights = nnls(np.vstack([errors, np.ones(errors.shape[1])]), np.append(np.zeros(len(errors)), 1))[0]
    return np.asarray(weights / weights.sum())


def _estimate_precisions(predictions: Floats, errors: Floats) -> Floats:
    """Return row weights for heteroscedastic noise, from the errors in up to eight quantile bins of `predictions`."""
    variances = np.empty(len(errors))
    for rows in np.array_split(np.argsort(predictions, kind="stable"), np.clip(len(errors) // 100, 1, 8)):
        variances[rows] = np.mean(errors[rows] ** 2)
    precisions = (variances + 0.02 * variances.mean() + 1e-12) ** -PRECISION_POWER
    return np.asarray(precisions / precisions.mean())
