"""Metrics against the truth, on the test rows of a simulated draw.

Throughout, `effects` are predictions of n × (k − 1), and `true_outcomes` the expected potential outcomes, n × k.
"""

import numpy as np
from scipy.special import digamma

from ctbench.contracts import Floats, Integers, Intervals
from ctbench.contracts.model import compute_effects

ALPHA = 0.05  # the nominal miss rate of a method's intervals
CALIBRATION_BIN_COUNT = 10
ROUNDING_TOLERANCE = 1e-9  # true effects that vary by less than this share of the outcomes are constant


def compute_root_pehe(effects: Floats, true_outcomes: Floats) -> float:
    """Return the root PEHE: the root mean squared error of `effects` against those of `true_outcomes`.

    The mean is over the rows and over the k − 1 comparisons with arm 0.
    """
    return float(np.sqrt(np.mean((effects - compute_effects(true_outcomes)) ** 2)))


def compute_effect_metrics(effects: Floats, true_outcomes: Floats) -> dict[str, float]:
    """Return the root PEHE, ATE error and bias, calibration error and RATE of `effects`, given `true_outcomes`."""
    bias = (effects - compute_effects(true_outcomes)).mean(axis=0)
    return {
        "pehe": compute_root_pehe(effects, true_outcomes),
        "ate_error": float(np.abs(bias).mean()),
        "ate_bias": float(bias.mean()),
        "calibration_error": compute_calibration_error(effects, true_outcomes),
        "rate": compute_rate(effects, true_outcomes),
    }


def compute_calibration_error(effects: Floats, true_outcomes: Floats) -> float:
    """Return the root mean square of the bias against `true_outcomes` within each decile of the predicted `effects`.

    This is the binned l2 calibration error, with the squares averaged over the k − 1 comparisons with arm 0.
    For a constant prediction with two arms, it equals the error of the average effect.
    """
    squared_errors = []
    for predicted, true_effects in zip(effects.T, compute_effects(true_outcomes).T, strict=True):
        bins = assign_calibration_bins(predicted)
        bin_biases = np.bincount(bins, predicted - true_effects) / np.maximum(np.bincount(bins), 1)
        squared_errors.append(np.mean(bin_biases[bins] ** 2))
    return float(np.sqrt(np.mean(squared_errors)))


def compute_rate(effects: Floats, true_outcomes: Floats) -> float:
    """Return the rank-weighted average treatment effect (RATE) of ranking the rows by `effects`, on `true_outcomes`.

    It is the AUTOC of Yadlowsky et al. (2021), averaged over the k − 1 comparisons with arm 0, and is exactly 0 if
    the predicted or the true effects are constant.
    """
    true_effects = compute_effects(true_outcomes)
    is_varying = np.ptp(true_effects, axis=0) > ROUNDING_TOLERANCE * np.abs(true_outcomes).max()
    weights = np.column_stack([compute_autoc_weights(predicted) for predicted in effects.T])
    return float(np.mean(weights * (true_effects - true_effects.mean(axis=0)) * is_varying)) + 0.0


def assign_calibration_bins(predicted: Floats, weights: Floats | None = None) -> Integers:
    """Return each row's decile of `predicted` (n) under sampling `weights`, by midrank, so that ties share a bin."""
    levels, cumulative = _group_ties(predicted, weights)
    midranks = (cumulative[:-1] + cumulative[1:]) / (2 * cumulative[-1])
    return np.asarray((CALIBRATION_BIN_COUNT * midranks).astype(int)[levels])


def compute_autoc_weights(predicted: Floats, weights: Floats | None = None) -> Floats:
    """Return each row's weight in the AUTOC: H(n) − H(j − 1) − 1 for the j-th highest of `predicted` (n).

    H is the harmonic number, and tied rows share the mean of their weights. Sampling `weights` have a mean of 1.
    """
    levels, cumulative = _group_ties(-predicted, weights)
    if len(cumulative) == 2:
        return np.zeros(len(predicted))
    harmonic = digamma(cumulative + 1) + np.euler_gamma
    level_weights = np.maximum(np.diff(cumulative), np.finfo(float).tiny)
    return np.asarray((harmonic[-1] - np.diff(cumulative * harmonic) / level_weights)[levels])


def _group_ties(values: Floats, weights: Floats | None) -> tuple[Integers, Floats]:
    """Return each row's index among the sorted distinct `values`, and their cumulative weights, starting at 0."""
    levels = np.unique(values.astype(np.float32), return_inverse=True)[1]  # so that rounding breaks no ties
    return levels, np.concatenate([[0.0], np.bincount(levels, weights).cumsum()])


def compute_interval_metrics(intervals: Intervals, true_outcomes: Floats) -> dict[str, float]:
    """Return the coverage, width and interval score of `intervals`, for the CATE and the ATE of `true_outcomes`.

    The interval for the ATE is compared with the true average over the same rows.
    """
    effects = compute_effects(true_outcomes)
    average = effects.mean(axis=0)
    return {
        "coverage": float(np.mean((intervals.low <= effects) & (effects <= intervals.high))),
        "width": float(np.mean(intervals.high - intervals.low)),
        "interval_score": _compute_interval_score(intervals.low, intervals.high, effects),
        "ate_covered": float(np.mean((intervals.average_low <= average) & (average <= intervals.average_high))),
        "ate_width": float(np.mean(intervals.average_high - intervals.average_low)),
        "ate_interval_score": _compute_interval_score(intervals.average_low, intervals.average_high, average),
    }


def _compute_interval_score(low: Floats, high: Floats, truth: Floats) -> float:
    """Return the mean width plus 2 / α times the distance by which `truth` lies outside (Gneiting and Raftery 2007).

    The true 2.5% and 97.5% quantiles minimise it, so an interval gains by being neither too wide nor too narrow.
    """
    miss_distance = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return float(np.mean(high - low + 2 / ALPHA * miss_distance))


def compute_policy_metrics(
    policy: Floats, logging_policy: Floats, true_outcomes: Floats, maximize: bool
) -> dict[str, float]:
    """Return a policy's accuracy, true value, regret and kappa coefficient.

    Accuracy counts any arm that ties for best. The kappa coefficient is the share of the logging policy's errors that
    the policy avoids, and is omitted if the logging policy makes none.

    Args:
        policy: The probability of assigning each arm, n × k.
        logging_policy: The same for the dataset's own assignment.
        true_outcomes: The expected potential outcomes, n × k.
        maximize: Whether a higher outcome is better.
    """
    best_outcomes = (np.max if maximize else np.min)(true_outcomes, axis=1, keepdims=True)
    accuracy = float((policy * (true_outcomes == best_outcomes)).sum(axis=1).mean())
    logging_accuracy = float((logging_policy * (true_outcomes == best_outcomes)).sum(axis=1).mean())
    metrics = {
        "accuracy": accuracy,
        "value": float((policy * true_outcomes).sum(axis=1).mean()),
        "regret": float((policy * np.abs(true_outcomes - best_outcomes)).sum(axis=1).mean()),
    }
    if logging_accuracy < 1:
        metrics["kappa_coefficient"] = (accuracy - logging_accuracy) / (1 - logging_accuracy)
    return metrics
