"""The short rule: a policy tree that is learnt on all rows, and kept only if cross-validation shows that it helps.

A tree must pass two tests. Its splits must be significant after a Bonferroni correction. Then the search is repeated
without each fold, and those trees' held-out recommendations must significantly beat every single arm. Cross-validation
has valid intervals only for a stable learner (Bayle et al. 2020), which the first test stands for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ctbench.analysis.average_effects import find_best_arm
from ctbench.analysis.policy_evaluation import PolicyValue, estimate_policy_value
from ctbench.analysis.rule_search import Branch, Leaf, RuleSearch, apply_leaves, count_cuts
from ctbench.analysis.scores import AIPWScores, IntervalEstimate, MaybeEstimate
from ctbench.analysis.subgroups import (
    MAX_DISCOVERY_ROWS,
    Condition,
    describe_levels,
    describe_missingness,
    describe_threshold,
)
from ctbench.analysis.targeting import find_comparable_arms
from ctbench.contracts import Floats
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.intervals import ALPHA
from ctbench.methods.trees.lookahead import BIN_COUNT
from ctbench.problems.discrete_arms.held_out import build_single_arm_policy
from ctbench.tables.encoding import MISSING_LEVEL, Encoder
from ctbench.tables.study import Study, TableMetadata

VALIDATION_FOLD_COUNT = 10


@dataclass(frozen=True)
class RuleGroup:
    """A subgroup to which the rule gives one arm.

    Attributes:
        conditions: The conditions that all its rows meet.
        fraction: The fraction of the rows that meet them which are in the subgroup. Under 1, they are chosen at random.
        arm: The recommended arm.
        row_count: The number of the table's rows in the subgroup.
        share: Their weighted share of the table.
        effect_arm: The recommended arm or, if that is the control, the best other arm.
        effect: The effect of `effect_arm` where `conditions` hold, with an interval that allows for their selection.
    """

    conditions: tuple[Condition, ...]
    fraction: float
    arm: int
    row_count: int
    share: float
    effect_arm: int
    effect: MaybeEstimate

    def describe(self, conditions: Sequence[object] | None = None) -> str:
        """Return the subgroup's definition, with the wording `conditions` in place of its own if they are given."""
        text = " and ".join(map(str, conditions or self.conditions))
        if self.fraction == 1:
            return text or "everyone"
        percentage = f"{self.fraction:.{0 if 0.01 <= self.fraction <= 0.99 else 2}%}"
        if not text:
            return f"{percentage} of rows, at random"
        return f"{text} ({percentage} of those rows, at random)" if self.arm else f"{text} (the other {percentage})"


@dataclass(frozen=True)
class DecisionRule:
    """A rule that keeps to the budget.

    Attributes:
        leaves: Its subgroups. Where no rule is shown to help there is one, which gets a single arm.
        value: Its value, by cross-validation if it has several subgroups.
    """

    leaves: list[RuleGroup]
    value: PolicyValue

    @property
    def is_shown_to_help(self) -> bool:
        """Whether held-out rows show that the rule beats every single arm."""
        return len(self.leaves) > 1


def learn_decision_rule(study: Study, metadata: TableMetadata, aipw: AIPWScores) -> DecisionRule:
    """Learn a policy tree that maximizes the AIPW rewards after costs, within the budget.

    Args:
        study: The table.
        metadata: The labels of its source table, for wording the conditions.
        aipw: The scores of all rows.

    Returns:
        The tree if it is shown to help, and otherwise a single arm.
    """
    encoder = Encoder.from_covariates(study.covariates)
    x = encoder.encode(study.covariates)
    x[:, metadata.schema.find_score_columns(encoder)] = 0  # no rule may split on balancing scores
    search, rng = RuleSearch(x, aipw), np.random.default_rng(0)
    rows = rng.permutation(len(x))
    leaves = search.take(rows[:MAX_DISCOVERY_ROWS]).find_tree(is_final=True)
    if study.budget < 1:
        leaves = search.allocate_budget(leaves)

    best_arm = find_best_arm(aipw)
    if best_arm and len({(leaf.arm, leaf.fraction) for leaf in leaves}) > 1:
        folds = assign_folds(aipw.sample.t, VALIDATION_FOLD_COUNT, rng, aipw.sample.clusters)
        held_out_policy = np.zeros_like(aipw.rewards)
        for fold in np.unique(folds):
            fold_leaves = search.take(rows[folds[rows] != fold][:MAX_DISCOVERY_ROWS]).find_tree(is_final=False)
            held_out_policy[folds == fold] = apply_leaves(fold_leaves, x[folds == fold], aipw.sample.n_arms)
        value = estimate_policy_value(held_out_policy, aipw, best_arm.arm)
        if _beats_every_single_arm(held_out_policy, value, aipw):
            groups = [group for leaf in leaves for group in _build_groups(leaf, search, encoder, metadata)]
            share_treated = sum(group.share for group in groups if group.arm)
            return DecisionRule(groups, replace(value, share_treated=share_treated))

    arm = _choose_single_arm(aipw)
    group = next(_build_groups(Leaf((), arm, study.budget if arm else 1.0), search, encoder, metadata))
    return DecisionRule([group], estimate_policy_value(build_single_arm_policy(arm, aipw.sample), aipw, arm))


def _choose_single_arm(aipw: AIPWScores) -> int:
    """Return the best comparable arm, or the control. A budget is spent only on an arm that is shown to beat that."""
    arms, one_hot = find_comparable_arms(aipw), aipw.one_hot
    if aipw.sample.budget < 1:
        arms = [arm for arm in arms if aipw.estimate_gain(one_hot[arm], one_hot[0]).is_significantly_positive]
    return max(arms, key=aipw.sample.compute_mean(aipw.rewards).__getitem__, default=0)


def _beats_every_single_arm(policy: Floats, value: PolicyValue, aipw: AIPWScores) -> bool:
    """Return the intersection-union test, which needs no correction. Under a budget, chance must be beaten too."""
    gains = [
        aipw.estimate_gain(policy, build_single_arm_policy(arm, aipw.sample)) for arm in find_comparable_arms(aipw)
    ]
    if aipw.sample.budget < 1:
        gains += [value.over_control, value.over_random]
    return all(gain.is_significantly_positive for gain in gains)


def _build_groups(leaf: Leaf, search: RuleSearch, encoder: Encoder, metadata: TableMetadata) -> Iterator[RuleGroup]:
    """Yield the part of `leaf` that gets its arm, and then any part that is left to the control."""
    mask, sample = leaf.compute_mask(search.x), search.aipw.sample
    leaf_aipw = search.aipw.take(mask) if leaf.branches else search.aipw
    effect_arm = leaf.arm or 1 + int(leaf_aipw.sample.compute_mean(leaf_aipw.rewards)[1:].argmax())
    effect = leaf_aipw.estimate_ate(effect_arm)
    if leaf.branches and isinstance(effect, IntervalEstimate):
        subgroup_count = (2 * count_cuts(search.x[:MAX_DISCOVERY_ROWS], BIN_COUNT - 1)) ** len(leaf.branches)
        effect = _correct_interval(effect, subgroup_count * (sample.n_arms - 1)).clip(*leaf_aipw.effect_bounds)

    narrowest_branches = {(branch.column, branch.is_above): branch for branch in leaf.branches}
    conditions = tuple(_describe_branch(branch, encoder, metadata) for branch in narrowest_branches.values())
    row_count, share = int(mask.sum()), float(sample.compute_mean(mask))
    chosen_count = round(leaf.fraction * row_count)
    yield RuleGroup(conditions, leaf.fraction, leaf.arm, chosen_count, leaf.fraction * share, effect_arm, effect)
    if rest := 1 - leaf.fraction:
        yield RuleGroup(conditions, rest, 0, row_count - chosen_count, rest * share, effect_arm, effect)


def _correct_interval(effect: IntervalEstimate, test_count: int) -> IntervalEstimate:
    """Return `effect` with a Bonferroni interval and p-value, as its rows chose it among `test_count` subgroups."""
    margin = effect.margin * float(ndtri(ALPHA / 2 / test_count) / ndtri(ALPHA / 2))
    p_value = effect.p_value and min(1.0, test_count * effect.p_value)
    return replace(effect, low=effect.estimate - margin, high=effect.estimate + margin, p_value=p_value)


def _describe_branch(branch: Branch, encoder: Encoder, metadata: TableMetadata) -> Condition:
    (name, level), above = encoder.columns[branch.column], branch.is_above
    if level is None:
        or_missing = name in encoder.flagged and (encoder.medians[name] > branch.threshold) == above
        return describe_threshold(metadata, name, branch.threshold, above=above, or_missing=or_missing)
    if level == MISSING_LEVEL:
        return describe_missingness(name, is_missing=above)
    if not above and len(metadata.display_labels[name]) == 2 and len(encoder.levels[name]) == 2:
        return describe_levels(metadata, name, encoder.levels[name][:1])
    return describe_levels(metadata, name, [level], negated=not above)
