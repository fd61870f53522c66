"""Each arm's average treatment effect (ATE), effect on the treated (ATT) and risk ratio, and the best arm."""

from dataclasses import dataclass

import numpy as np

from ctbench.analysis.scores import NO_OVERLAP, TOO_FEW_ROWS, AIPWScores, IntervalEstimate, MaybeEstimate
from ctbench.contracts import Floats, Sample

MIN_OVERLAP_SHARE = 0.1  # of the rows, for the effect on those rows to be reported
MAX_LOG_RISK_RATIO = 20.0


@dataclass(frozen=True)
class TrimmedEffect:
    """The average `effect` on the rows that could have received either arm, which are a `share` of all rows."""

    share: float
    effect: IntervalEstimate


@dataclass(frozen=True)
class ArmEffects:
    """The effects of one arm against the control.

    Attributes:
        arm: The arm.
        ate: The average treatment effect, E[Y(a) − Y(0)], in the target population.
        unadjusted: The difference between the two arms' mean observed outcomes.
        att: The average treatment effect on the treated, E[Y(a) − Y(0) | T = a].
        risk_ratio: E[Y(a)] / E[Y(0)] in the target population, or None unless the outcome is binary.
        trimmed: The effect on the rows with overlap, if that on all rows is withheld for lack of it and enough remain.
    """

    arm: int
    ate: MaybeEstimate
    unadjusted: float
    att: MaybeEstimate
    risk_ratio: MaybeEstimate | None
    trimmed: TrimmedEffect | None


@dataclass(frozen=True)
class BestArm:
    """The `arm` with the best mean outcome net of costs, and its `gains` over each other arm."""

    arm: int
    gains: dict[int, MaybeEstimate]

    @property
    def contenders(self) -> list[int]:
        """The arms not significantly worse. Two-sided tests of the best need no correction (Hung and Fithian 2019)."""
        return [arm for arm, gain in self.gains.items() if not gain.is_significantly_positive]


def estimate_arm_effects(arm: int, aipw: AIPWScores, observed_y: Floats | None = None) -> ArmEffects:
    """Estimate the average effects of one arm against the control.

    Args:
        arm: The arm, from 1 to k − 1.
        aipw: The scores of all n rows, with their target population.
        observed_y: The outcomes (n) for the unadjusted difference, with NaN for missing ones. None means the sample's.

    Returns:
        The ATE, the ATT and, where they apply, the risk ratio and the trimmed effect.
    """
    ate = aipw.estimate_ate(arm)
    return ArmEffects(
        arm,
        ate,
        unadjusted=_compute_mean_difference(arm, aipw.sample, aipw.sample.y if observed_y is None else observed_y),
        att=aipw.with_estimand("att", (arm,)).estimate_ate(arm),
        risk_ratio=_estimate_risk_ratio(arm, aipw, ate) if aipw.sample.has_rate_outcome else None,
        trimmed=_estimate_trimmed_effect(arm, aipw) if ate == NO_OVERLAP and aipw.estimand == "ate" else None,
    )


def find_best_arm(aipw: AIPWScores) -> BestArm | None:
    """Return the best arm for the target population of `aipw`, or None if no two arms can be compared there."""
    arms, one_hot = range(aipw.sample.n_arms), aipw.one_hot
    estimable_arms = [arm for arm in arms if isinstance(aipw.estimate_arm_mean(arm), IntervalEstimate)]
    if len(estimable_arms) < 2:
        return None
    rewards = aipw.compute_rewards(aipw.population_scores)
    best_arm = max(estimable_arms, key=aipw.sample.compute_mean(rewards).__getitem__)
    gains = {
        arm: aipw.estimate_contrast(rewards[:, best_arm] - rewards[:, arm], one_hot[best_arm] - one_hot[arm])
        for arm in arms
        if arm != best_arm
    }
    return BestArm(best_arm, gains) if any(isinstance(gain, IntervalEstimate) for gain in gains.values()) else None


def _compute_mean_difference(arm: int, sample: Sample, y: Floats) -> float:
    masks = [~np.isnan(y) & (sample.t == compared_arm) for compared_arm in (0, arm)]
    control_mean, treated_mean = (np.average(y[mask], weights=sample.relative_weights[mask]) for mask in masks)
    return float(treated_mean - control_mean)


def _estimate_risk_ratio(arm: int, aipw: AIPWScores, ate: MaybeEstimate) -> MaybeEstimate:
    """Estimate E[Y(a)] / E[Y(0)], with a confidence interval by the delta method on its logarithm.

    The p-value tests a ratio of 1. The standard error is the ratio times that of its logarithm.
    """
    if not isinstance(ate, IntervalEstimate):
        return ate
    sample = aipw.sample
    risks = sample.compute_mean(aipw.population_scores)
    if min(risks[0], risks[arm]) <= 0 or not (sample.y[sample.t == 0].any() and sample.y[sample.t == arm].any()):
        return TOO_FEW_ROWS
    gradient = aipw.one_hot[arm] / risks[arm] - aipw.one_hot[0] / risks[0]
    scores = np.log(risks[arm] / risks[0]) + aipw.population_scores @ gradient
    log_ratio = aipw.compute_contrast_interval(scores, gradient).clip(-MAX_LOG_RISK_RATIO, MAX_LOG_RISK_RATIO)
    ratio, low, high = np.exp([log_ratio.estimate, log_ratio.low, log_ratio.high]).tolist()
    assert log_ratio.standard_error is not None
    return IntervalEstimate(ratio, low, high, ratio * log_ratio.standard_error, log_ratio.p_value)


def _estimate_trimmed_effect(arm: int, aipw: AIPWScores) -> TrimmedEffect | None:
    overlap_mask = aipw.get_overlap_mask(arm)
    share = float(aipw.sample.compute_mean(overlap_mask))
    if share < MIN_OVERLAP_SHARE:
        return None
    effect = aipw.take(overlap_mask).estimate_ate(arm)
    return TrimmedEffect(share, effect) if isinstance(effect, IntervalEstimate) else None
