"""Off-policy evaluation by AIPW: the gain from personalizing, the gain within a budget, and any policy's value.

A policy π (n × k) has the value E[Σₐ πₐ(x) Γₐ], where Γ are the AIPW scores. A gain is the difference between two
values, per row of the table, net of costs, and signed so that higher is better.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ctbench.analysis.average_effects import find_best_arm
from ctbench.analysis.scores import (
    NO_OVERLAP,
    TOO_FEW_ROWS,
    AIPWScores,
    IntervalEstimate,
    MaybeEstimate,
    WithheldEstimate,
)
from ctbench.analysis.targeting import EvaluationFold, Targeting
from ctbench.contracts import Floats, Integers
from ctbench.contracts.objective import SHARE_TOLERANCE, compute_cumulative_shares
from ctbench.problems.discrete_arms.held_out import RowScores, build_single_arm_policy, compute_policy_rows

SWITCHED_SHARES = (0.1, 0.3, 0.5, 0.7)
NEGLIGIBLE_GAIN_FRACTION = 0.2  # of what the best single arm is shown to gain over the second, within the budget
CURVE_POINT_COUNT = 20


@dataclass(frozen=True)
class Personalization:
    """The held-out gains from choosing an arm for each row.

    Attributes:
        method: The best method over all folds, or None if the gain is withheld.
        gain: The gain over the best single arm, from following each fold's selected method.
        over_random: The gain over giving the same shares of the arms at random.
        over_practice: The gain over the arms that the rows received.
        method_gains: Each method's own gain over the best single arm.
        over_control: The gain over treating nobody, or None without costs or a budget.
        upper_bound: If the verdict is "not shown", the largest gain that is compatible with the data.
        has_enough_data: If the verdict is "not shown", whether `upper_bound` is negligible.
    """

    method: str | None
    gain: MaybeEstimate
    over_random: MaybeEstimate
    over_practice: MaybeEstimate
    method_gains: dict[str, MaybeEstimate]
    over_control: MaybeEstimate | None = None
    upper_bound: float | None = None
    has_enough_data: bool | None = None

    @property
    def verdict(self) -> Literal["helps", "not shown", "withheld"]:
        """Whether personalizing helps. The test of `over_random` guards against a wrong choice of the single arm.

        With costs or a budget, this is also the verdict on the policy of the `BudgetCurve`.
        """
        if isinstance(self.gain, WithheldEstimate):
            return "withheld"
        gains = [gain for gain in (self.gain, self.over_random, self.over_control) if gain is not None]
        return "helps" if all(gain.is_significantly_positive for gain in gains) else "not shown"


@dataclass(frozen=True)
class CurvePoint:
    """The gains over treating nobody, if a fixed share of the rows is treated.

    Attributes:
        share: The share treated.
        gain: The gain if the rows of highest predicted benefit get their best treatment.
        at_random: The gain if random rows get the best single treatment, or None if no treatment's is estimable.
    """

    share: float
    gain: MaybeEstimate
    at_random: float | None


@dataclass(frozen=True)
class BudgetCurve:
    """The gains from treating the rows whose predicted benefit exceeds their cost, as far as the budget allows.

    Attributes:
        share_treated: The share of the rows that this policy treats.
        gain: Its gain over treating nobody.
        over_random: Its gain over treating as many rows at random.
        points: The Qini curve: the gain at each share treated, whatever the budget.
    """

    share_treated: float
    gain: MaybeEstimate
    over_random: MaybeEstimate
    points: list[CurvePoint]


@dataclass(frozen=True)
class PolicyValue:
    """The value of given recommendations, on rows that had no part in making them.

    Attributes:
        share_treated: The share of the rows that are recommended an arm other than the control.
        outcome: The mean outcome under the recommendations, before costs.
        single_arm: The arm against which `gain` is measured.
        gain: The gain over giving `single_arm` to every row or, under a budget, to that share of the rows at random.
        over_control: The gain over giving every row the control.
        over_random: The gain over giving the same shares of the arms at random.
        over_practice: The gain over the arms that the rows received.
    """

    share_treated: float
    outcome: MaybeEstimate
    single_arm: int
    gain: MaybeEstimate
    over_control: MaybeEstimate
    over_random: MaybeEstimate
    over_practice: MaybeEstimate


def evaluate_policy(recommended_arms: Integers, aipw: AIPWScores, single_arm: int) -> PolicyValue:
    """Estimate the value of `recommended_arms` (n) from the scores `aipw`, and its gain over `single_arm`."""
    return estimate_policy_value(aipw.one_hot[recommended_arms], aipw, single_arm)


def estimate_policy_value(policy: Floats, aipw: AIPWScores, single_arm: int) -> PolicyValue:
    """Estimate the value of `policy` (n × k, or k for all rows alike) from `aipw`, and its gain over `single_arm`."""
    sample, row_policy = aipw.sample, np.broadcast_to(policy, aipw.rewards.shape)
    gains_over_practice = (policy * aipw.rewards).sum(axis=1) - sample.apply_costs().reward
    arm_shares = policy if policy.ndim == 1 else sample.compute_mean(policy)
    centered_policy, centered_rewards = row_policy - arm_shares, aipw.rewards - sample.compute_mean(aipw.rewards)
    return PolicyValue(
        share_treated=float(arm_shares[1:].sum()),
        outcome=aipw.estimate_outcome(policy),
        single_arm=single_arm,
        gain=aipw.estimate_gain(policy, build_single_arm_policy(single_arm, sample)),
        over_control=aipw.estimate_gain(policy, aipw.one_hot[0]),
        over_random=aipw.estimate_mean(RowScores((centered_policy * centered_rewards).sum(axis=1), centered_policy)),
        over_practice=aipw.estimate_mean(RowScores(gains_over_practice, policy)),
    )


def evaluate_personalization(targeting: Targeting | None, *, has_helpful_rule: bool = False) -> Personalization:
    """Estimate the gains of the methods' held-out policies.

    Args:
        targeting: Their predictions, or None if no method could be fitted.
        has_helpful_rule: Whether the short rule is shown to help, in which case no upper bound is claimed.

    Returns:
        The gains, which are withheld if no single arm is known to be best.
    """
    if targeting is None:
        withheld = WithheldEstimate("no method could be fitted")
        return Personalization(None, withheld, withheld, withheld, {})
    aipw = targeting.full_aipw
    best_arm = find_best_arm(aipw)
    if best_arm is None:
        withheld = NO_OVERLAP if NO_OVERLAP in map(aipw.estimate_outcome, aipw.one_hot) else TOO_FEW_ROWS
        return Personalization(None, withheld, withheld, withheld, dict.fromkeys(targeting.methods, withheld))
    result = Personalization(
        method=targeting.methods[0],
        gain=_estimate_held_out_gain(targeting, "gain"),
        over_random=_estimate_held_out_gain(targeting, "gain_over_random"),
        over_practice=_estimate_held_out_gain(targeting, "gain_over_practice"),
        method_gains={method: _estimate_held_out_gain(targeting, "gain", method) for method in targeting.methods},
    )
    if aipw.sample.objective.is_constrained:
        result = replace(result, over_control=_estimate_gain_over_control(targeting, EvaluationFold.compute_policy))
    if isinstance(result.gain, WithheldEstimate):
        return replace(result, method=None)
    if result.verdict == "helps":
        return result
    upper_bound = None if has_helpful_rule else _compute_upper_bound(targeting, result.gain)
    lead = min(gain.low for gain in best_arm.gains.values() if isinstance(gain, IntervalEstimate))
    has_enough_data = upper_bound is not None and upper_bound < NEGLIGIBLE_GAIN_FRACTION * aipw.sample.budget * lead
    return replace(result, upper_bound=upper_bound, has_enough_data=has_enough_data)


def compute_budget_curve(targeting: Targeting) -> BudgetCurve:
    """Estimate the gain of the held-out policy in `targeting` within its budget, and the gain at each share treated."""
    aipw = targeting.full_aipw
    arm_gains = [aipw.estimate_gain(arm_policy, aipw.one_hot[0]) for arm_policy in aipw.one_hot[1:]]
    best_arm_gain = max((gain.estimate for gain in arm_gains if isinstance(gain, IntervalEstimate)), default=None)

    points = []
    for share in np.linspace(0, 1, CURVE_POINT_COUNT + 1)[1:].round(6).tolist():
        gain = _estimate_gain_over_control(targeting, partial(_build_top_share_policy, share))
        points.append(CurvePoint(share, gain, None if best_arm_gain is None else share * best_arm_gain))

    policy = targeting.concatenate(EvaluationFold.compute_policy)
    return BudgetCurve(
        share_treated=float(targeting.aipw.sample.compute_mean(1 - policy[:, 0])),
        gain=_estimate_gain_over_control(targeting, EvaluationFold.compute_policy),
        over_random=_estimate_held_out_gain(targeting, "gain_over_random"),
        points=points,
    )


def _estimate_gain_over_control(
    targeting: Targeting, build_policy: Callable[[EvaluationFold], Floats]
) -> MaybeEstimate:
    """Estimate the gain over treating nobody of the held-out policy that `build_policy` gives each fold.

    The gain has two parts. That of giving the same shares of the arms at random needs no model, and is estimated on all
    rows. That of targeting is estimated on the held-out rows. So treating everyone gains exactly the ATE, less costs.
    """
    aipw, policy = targeting.full_aipw, targeting.concatenate(build_policy)
    if (policy == policy[0]).all():
        return aipw.estimate_gain(policy[0], aipw.one_hot[0])
    arm_shares, weights = targeting.aipw.sample.compute_mean(policy), aipw.sample.relative_weights
    contrast_weights = np.tile(arm_shares, (len(weights), 1))
    contrast_weights[targeting.rows] += (policy - arm_shares) * weights.sum() / weights[targeting.rows].sum()
    return aipw.estimate_gain(contrast_weights, aipw.one_hot[0])


def _estimate_held_out_gain(targeting: Targeting, metric: str, method: str | None = None) -> MaybeEstimate:
    """Estimate `metric` for `method` in every fold or, if that is None, for each fold's selected method."""
    scores = [_compute_fold_scores(fold, metric, method) for fold in targeting.folds]
    values = np.concatenate([fold_scores.values for fold_scores in scores])
    contrast_weights = np.concatenate([fold_scores.contrast_weights for fold_scores in scores])
    return targeting.aipw.estimate_mean(RowScores(values, contrast_weights))


def _compute_fold_scores(fold: EvaluationFold, metric: str, method: str | None) -> RowScores:
    """Return the row scores of `metric`. If a policy spends the budget on the single arm, its two gains are one."""
    policy, sample = fold.compute_policy(method), fold.aipw.sample
    if metric == "gain" and sample.budget < 1 and fold.single_arm:
        differences = sample.compute_mean(policy) - build_single_arm_policy(fold.single_arm, sample)
        if np.abs(differences).max() < sample.relative_weights.max() / len(sample):
            metric = "gain_over_random"
    return compute_policy_rows(policy, fold.aipw.nuisance, fold.single_arm)[metric]


def _compute_upper_bound(targeting: Targeting, gain: IntervalEstimate) -> float | None:
    """Return the largest gain from personalizing that is compatible with the data, or None if none is estimable.

    An underfitted policy gives all rows one arm, and its gain is then exactly 0, which bounds nothing. So this also
    evaluates policies that switch the rows most likely to benefit, and takes the highest upper confidence limit. The
    bound is at least the margin of error of the smallest such switch.
    """
    baseline = targeting.concatenate(_build_single_arm_policy)
    policies = (targeting.concatenate(partial(_build_switched_policy, share)) for share in SWITCHED_SHARES)
    switch_gains = [targeting.aipw.estimate_gain(policy, baseline) for policy in policies]
    estimates = [estimate for estimate in switch_gains if isinstance(estimate, IntervalEstimate)]
    return max(gain.high, estimates[0].margin, *(estimate.high for estimate in estimates)) if estimates else None


def _build_single_arm_policy(fold: EvaluationFold) -> Floats:
    return np.tile(build_single_arm_policy(fold.single_arm, fold.aipw.sample), (len(fold.aipw.sample), 1))


def _build_switched_policy(share: float, fold: EvaluationFold) -> Floats:
    """Return the single-arm policy, except for the `share` of rows with the best predicted alternative to that arm."""
    sample, one_hot = fold.aipw.sample, fold.aipw.one_hot
    advantages = fold.benefits - fold.benefits[:, [fold.single_arm]]
    advantages[:, fold.single_arm] = -np.inf
    is_switched = compute_cumulative_shares(advantages.max(axis=1), sample.weights) <= share
    policy = one_hot[np.where(is_switched, advantages.argmax(axis=1), fold.single_arm)]
    return np.asarray(sample.budget * policy + (1 - sample.budget) * one_hot[0])


def _build_top_share_policy(share: float, fold: EvaluationFold) -> Floats:
    """Return the policy that gives the top `share` of rows their best treatment, even if its benefit is negative."""
    return np.asarray(
        fold.aipw.one_hot[np.where(fold.priority_quantiles <= share + SHARE_TOLERANCE, fold.best_treatments, 0)]
    )
