"""Metrics estimated from held-out rows with no truth. They are kept row by row, since intervals come from the rows.

Throughout, `nuisance` holds the n rows, with outcomes and propensity scores from models that were not trained on them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, log10
from typing import SupportsFloat

import numpy as np

from ctbench.contracts import Booleans, Floats, Sample
from ctbench.contracts.model import compute_effects
from ctbench.estimation.folds import assign_folds, get_unit_indices
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.problems.discrete_arms.metrics import assign_calibration_bins, compute_autoc_weights

MAX_BATCHES = 250


@dataclass(frozen=True, eq=False)
class RowScores:
    """The row-level scores of one metric, whose mean is its estimate.

    Attributes:
        values: Each row's score (n).
        contrast_weights: The coefficient of each arm's AIPW score in it, n × k.
    """

    values: Floats
    contrast_weights: Floats

    def compute_unsupported_share(self, is_unsupported: Booleans, weights: Floats | None) -> float:
        """Return the share of rows whose score depends on an arm that violates positivity for them.

        Args:
            is_unsupported: Whether each arm violates positivity for each row, n × k.
            weights: The sampling weights (n), or None.
        """
        return float(
            np.average(np.minimum((np.abs(self.contrast_weights) * is_unsupported).sum(axis=1), 1), weights=weights)
        )


def find_best_single_arm(sample: Sample, rewards: Floats) -> int:
    """Return the arm with the highest mean of `rewards` (n × k), among those that have rows in `sample`."""
    has_rows = np.bincount(sample.t, minlength=sample.n_arms) > 0
    return int(np.where(has_rows, sample.compute_mean(rewards), -np.inf).argmax())


def build_single_arm_policy(arm: int, sample: Sample) -> Floats:
    """Return the k probabilities of assigning `arm` to everyone or, at random, to the budget's share of `sample`."""
    one_hot = np.eye(sample.n_arms)
    return np.asarray(sample.budget * one_hot[arm] + (1 - sample.budget) * one_hot[0])


def estimate_policy_values(policy: Floats, nuisance: NuisancePredictions) -> dict[str, float]:
    """Return the off-policy estimates of the value of `policy` (n × k) after costs, on the rows of `nuisance`.

    They are the direct, inverse-propensity, self-normalised and doubly robust (AIPW) values, with the effective sample
    size. The self-normalised value is omitted if no row received an arm that the policy would assign to it.
    """
    nuisance = nuisance.net_of_costs
    sample = nuisance.sample
    weights = (policy * nuisance.arm_indicators).sum(axis=1) / nuisance.received_propensity * sample.relative_weights
    total_weight, weighted_sum = weights.sum(), weights @ sample.y
    estimates: dict[str, SupportsFloat] = {
        "value_direct": sample.compute_mean((policy * nuisance.outcomes).sum(axis=1)),
        "value_ips": weighted_sum / len(weights),
        "value_dr": sample.compute_mean((policy * nuisance.aipw_scores).sum(axis=1)),
        "ess": 0.0,
    }
    if total_weight > 0:
        estimates |= {"value_snips": weighted_sum / total_weight, "ess": total_weight**2 / (weights @ weights)}
    return {key: float(value) for key, value in estimates.items()}


def compute_policy_rows(policy: Floats | None, nuisance: NuisancePredictions, best_arm: int) -> dict[str, RowScores]:
    """Return the row scores of a policy's AIPW value and of its gains, all after costs.

    The gains are over one arm for everyone, over the logged arms, and over the same shares of arms assigned at random.

    Args:
        policy: The probability of assigning each arm, n × k, or None to score the logged arms themselves.
        nuisance: The rows and their nuisance predictions.
        best_arm: The single arm to compare with, chosen on other rows.
    """
    sample, sign, scores = (
        nuisance.net_of_costs.sample,
        nuisance.sample.objective.sign,
        nuisance.net_of_costs.aipw_scores,
    )
    single_arm = build_single_arm_policy(best_arm, sample)
    if policy is None:
        value = RowScores(sample.y, np.zeros_like(scores))
    else:
        value = RowScores((policy * scores).sum(axis=1), policy)
    row_scores = {
        "value_dr": value,
        "gain": RowScores(sign * (value.values - scores @ single_arm), value.contrast_weights - single_arm),
        "gain_over_practice": RowScores(sign * (value.values - sample.y), value.contrast_weights),
    }
    if policy is not None:
        centred_policy = policy - sample.compute_mean(policy)
        gains = sign * (centred_policy * (scores - sample.compute_mean(scores))).sum(axis=1)
        row_scores["gain_over_random"] = RowScores(gains, centred_policy)
    return row_scores


def compute_effect_rows(effects: Floats, nuisance: NuisancePredictions) -> dict[str, RowScores]:
    """Return the row scores of Q, R-loss, Qini, RATE and calibration loss, for `effects` (n × (k − 1)) on `nuisance`.

    The Qini coefficient (Yadlowsky et al. 2021) is the covariance between a row's rank by predicted benefit and its
    AIPW benefit. With several arms, a row's benefit is that of the arm with the best predicted effect.
    """
    sample = nuisance.sample
    sign, one_hot = sample.objective.sign, np.eye(sample.n_arms)
    contrast = sign * (one_hot[1 + (sign * effects).argmax(axis=1)] - one_hot[0])
    benefit = (contrast * nuisance.aipw_scores).sum(axis=1)
    predicted = (sign * effects).max(axis=1).astype(np.float32)  # so that rounding breaks no ties
    levels = np.unique(predicted, return_inverse=True)[1]
    counts = np.bincount(levels, sample.relative_weights)
    centred_rank = (counts.cumsum() - counts / 2)[levels] / len(effects) - 0.5
    return {
        "q": compute_q_rows(effects, nuisance),
        "r_loss": RowScores(nuisance.compute_r_loss(effects), np.zeros_like(contrast)),
        "qini": RowScores(centred_rank * (benefit - sample.compute_mean(benefit)), centred_rank[:, None] * contrast),
        "rate": compute_rate_rows(effects, nuisance),
        "calibration_loss": compute_calibration_rows(effects, nuisance),
    }


def compute_q_rows(effects: Floats, nuisance: NuisancePredictions) -> RowScores:
    """Return (f² − 2 f G) / var(y), for `effects` f (n × (k − 1)) and AIPW scores G of `nuisance` (Yu and Sun 2025).

    Its expectation is the squared error less τ², which is the same for every method. Arms are averaged, as in PEHE.
    """
    weights = effects / (effects.shape[1] * (nuisance.sample.y.var() or 1.0))
    values = (weights * (effects - 2 * compute_effects(nuisance.aipw_scores))).sum(axis=1)
    return RowScores(values, 2 * np.column_stack([weights.sum(axis=1), -weights]))


def compute_rate_rows(effects: Floats, nuisance: NuisancePredictions) -> RowScores:
    """Return the row scores of `metrics.compute_rate` for `effects`, with the AIPW scores of `nuisance` as truth."""
    sample, scores = nuisance.sample, compute_effects(nuisance.aipw_scores)
    weights = np.column_stack([compute_autoc_weights(predicted, sample.relative_weights) for predicted in effects.T])
    weights /= effects.shape[1]
    values = (weights * (scores - sample.compute_mean(scores))).sum(axis=1)
    return RowScores(values, np.column_stack([-weights.sum(axis=1), weights]))


def compute_calibration_rows(effects: Floats, nuisance: NuisancePredictions) -> RowScores:
    """Return the row scores of the squared calibration error of `effects` on `nuisance`, over var(y).

    A row's residual, its AIPW score less its predicted effect, is multiplied by the mean residual of the other
    independent units in its decile, so that the scores' noise adds no bias. The estimate can be negative.
    """
    sample = nuisance.sample
    residuals = compute_effects(nuisance.aipw_scores) - effects
    arms = zip(residuals.T, effects.T, strict=True)
    weights = np.column_stack([_average_other_units(residual, predicted, sample) for residual, predicted in arms])
    weights /= effects.shape[1] * (sample.y.var() or 1.0)
    products = (weights * residuals).sum(axis=1)
    # Each row is also in the other rows' means, so its influence is twice its own product's deviation.
    return RowScores(2 * products - sample.compute_mean(products), 2 * np.column_stack([-weights.sum(axis=1), weights]))


def _average_other_units(values: Floats, predicted: Floats, sample: Sample) -> Floats:
    """Return the weighted mean of `values` in each row's decile of `predicted`, outside its cluster, or else 0."""
    bins = assign_calibration_bins(predicted, sample.relative_weights)
    cells = bins * len(sample) + get_unit_indices(len(sample), sample.clusters)
    weighted_sum, total_weight = (
        np.bincount(bins, addends)[bins] - np.bincount(cells, addends)[cells]
        for addends in (sample.relative_weights * values, sample.relative_weights)
    )
    return np.asarray(weighted_sum / np.where(total_weight > 0, total_weight, np.inf))


def compute_batch_means(scores: Mapping[str, Floats], sample: Sample) -> dict[str, list[float]]:
    """Compress row scores to batch means, which are all that intervals and paired tests need.

    A batch is one independent unit or, if there are more than `MAX_BATCHES`, several at random. All methods get the
    same batches.

    Args:
        scores: Each metric's row scores (n), by key.
        sample: The rows, whose clusters are never divided.

    Returns:
        Each metric's mean in every batch and, under "size", the batches' row counts.
    """
    batches = assign_folds(np.zeros(len(sample), int), MAX_BATCHES, np.random.default_rng(0), sample.clusters)
    sizes = np.bincount(batches)
    means = {metric: _round_scores(np.bincount(batches, values) / sizes) for metric, values in scores.items()}
    return {**means, "size": [*sizes.tolist()]}


def _round_scores(scores: Floats) -> list[float]:
    """Round to a thousandth of the standard deviation, or finer."""
    standard_deviation = scores.std()
    if not 1e-12 * np.abs(scores).max() < standard_deviation < np.inf:
        return list(scores.tolist())
    return [round(score, 3 - floor(log10(standard_deviation))) for score in scores.tolist()]
