"""Heterogeneous effects: in given subgroups, by quintile of predicted benefit (GATES), and across effect modifiers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ctbench.analysis.scores import AIPWScores, MaybeEstimate
from ctbench.analysis.subgroups import (
    Condition,
    HonestSplit,
    compute_heterogeneity_p_value,
    describe_levels,
    describe_missingness,
    describe_threshold,
    round_threshold,
)
from ctbench.analysis.targeting import Targeting
from ctbench.contracts import Booleans, Floats, Integers
from ctbench.estimation.intervals import ALPHA
from ctbench.tables.groups import find_small_groups, group_by_quartile, pool_small_groups
from ctbench.tables.study import Groups, Study, TableMetadata

QUINTILE_NAMES = ("highest", "second", "middle", "fourth", "lowest")
MAX_TESTED_CELLS = 5_000_000  # rows × covariates × arms
MIN_TESTED_ROWS = 20_000  # are tested if the table has them, however many cells that is
MAX_TESTED_LEVELS = 12
MAX_EFFECT_MODIFIERS = 4
MIN_SIDE_SHARE = 0.05  # of the rows, on each side of a split


@dataclass(frozen=True)
class GroupEffect:
    """The average treatment effect within a subgroup.

    Attributes:
        variable: The name of what defines the subgroups.
        level: The subgroup's value or condition.
        arm: The arm, or None for each row's best predicted treatment.
        row_count: The number of rows in the subgroup.
        effect: The effect against the control.
    """

    variable: str
    level: object
    arm: int | None
    row_count: int
    effect: MaybeEstimate


@dataclass(frozen=True)
class EffectModifier:
    """A covariate with which an arm's effect varies significantly.

    Attributes:
        covariate: Its name.
        arm: The arm.
        p_value: The p-value, with a Bonferroni correction for all covariates and arms.
        groups: The held-out effects on the two sides of the covariate's best split, or none if it has no split.
    """

    covariate: str
    arm: int
    p_value: float
    groups: list[GroupEffect]


def estimate_subgroup_effects(columns: Mapping[str, Groups], aipw: AIPWScores) -> list[GroupEffect]:
    """Estimate each arm's effect in the subgroups of the named `columns`, with small ones pooled, from `aipw`."""
    effects, arms = [], range(1, aipw.sample.n_arms)
    for name, raw_groups in columns.items():
        groups = pool_small_groups(raw_groups, aipw.sample.clusters)
        for code, level in enumerate(groups.labels):
            group = aipw.take(groups.codes == code)
            effects += [GroupEffect(name, level, arm, len(group.sample), group.estimate_ate(arm)) for arm in arms]
    return effects


def estimate_gates(targeting: Targeting) -> list[GroupEffect]:
    """Estimate the sorted group average treatment effects (GATES), by quintile of benefit in `targeting`.

    Each fold is divided separately, since its predictions come from its own model. The highest quintile is first.
    """
    quantiles = targeting.concatenate(lambda fold: fold.priority_quantiles)
    quintiles = np.clip(np.ceil(quantiles * len(QUINTILE_NAMES)) - 1, 0, len(QUINTILE_NAMES) - 1)
    best_treatments = np.concatenate([fold.best_treatments for fold in targeting.folds])
    arm = 1 if targeting.aipw.sample.n_arms == 2 else None
    effects = []
    for index, name in enumerate(QUINTILE_NAMES):
        mask = quintiles == index
        effect = targeting.aipw.take(mask).estimate_ate(best_treatments[mask])
        effects.append(GroupEffect("predicted benefit", name, arm, int(mask.sum()), effect))
    return effects


def find_effect_modifiers(
    study: Study, metadata: TableMetadata, split: HonestSplit, arms: list[int]
) -> list[EffectModifier]:
    """Test whether each arm's effect scores, Γₐ − Γ₀, vary with each covariate, on the rows that have overlap.

    Args:
        study: The table.
        metadata: The column names, labels and notes of its source table.
        split: The scores, and the rows on which a significant covariate's two groups are chosen and estimated.
        arms: The arms whose effects are tested.

    Returns:
        At most `MAX_EFFECT_MODIFIERS` pairs of covariate and arm that are significant at 5%, by ascending p-value.
    """
    names = [name for name in study.covariates if metadata.schema.get_derivation(name) != "level"]
    test_count = len(names) * len(arms)
    max_rows = max(MIN_TESTED_ROWS, MAX_TESTED_CELLS // max(test_count, 1))
    subsample = np.random.default_rng(0).permutation(len(study.y))[:max_rows]
    p_values = {}
    for arm in arms:
        rows = subsample[split.full_aipw.get_overlap_mask(arm)[subsample]]
        aipw = split.full_aipw.take(rows)
        scores = aipw.population_scores[:, arm] - aipw.population_scores[:, 0]
        for name, values in study.covariates[names].iloc[rows].items():
            encodings = _build_test_features(values)
            p_value = min(compute_heterogeneity_p_value(scores, features, aipw.sample) for features in encodings)
            p_values[name, arm] = test_count * len(encodings) * p_value
    significant_pairs = [pair for pair in sorted(p_values, key=p_values.__getitem__) if p_values[pair] < ALPHA]
    return [
        EffectModifier(name, arm, p_values[name, arm], _estimate_split(study.covariates[name], arm, metadata, split))
        for name, arm in significant_pairs[:MAX_EFFECT_MODIFIERS]
    ]


def _build_test_features(values: pd.Series) -> list[Floats]:
    """Return the encodings to test: a category's commonest levels, or a number's quartile groups and its ranks."""
    if values.dtype != float:
        common_levels = values.value_counts().index[:MAX_TESTED_LEVELS]
        return [np.column_stack([values == level for level in common_levels]).astype(float)]
    ranks = values.rank(pct=True).fillna(0.5).to_numpy()[:, None]
    if values.isna().all():
        return [ranks]
    groups = group_by_quartile(values.to_numpy())
    return [np.eye(len(groups.labels))[groups.codes], ranks]


def _estimate_split(values: pd.Series, arm: int, metadata: TableMetadata, split: HonestSplit) -> list[GroupEffect]:
    """Split a covariate on the discovery rows, and estimate the effect on each side from the held-out rows."""
    aipw = split.discovery_aipw
    scores, weights = aipw.scores[:, arm] - aipw.scores[:, 0], aipw.sample.relative_weights * aipw.get_overlap_mask(arm)
    split_covariate = _split_numbers if values.dtype == float else partial(_split_levels, clusters=aipw.sample.clusters)
    masks = split_covariate(values, values.iloc[split.discovery_rows], scores, weights, metadata)
    return [
        GroupEffect(str(values.name), condition, arm, int(mask.sum()), split.estimate_held_out_effect(mask, arm))
        for condition, mask in masks.items()
    ]


def _split_numbers(
    values: pd.Series, discovery_values: pd.Series, scores: Floats, weights: Floats, metadata: TableMetadata
) -> dict[Condition, Booleans]:
    """Return the mask of each side, by its condition. Missing values are tried on either side, and by themselves."""
    name, has_missing = str(values.name), bool(values.isna().any())
    fill_values = -np.inf, np.inf
    cuts = {fill: _find_best_cut(discovery_values.fillna(fill).to_numpy(), scores, weights) for fill in fill_values}
    fill_value, (explained_variance, low, high) = max(cuts.items(), key=lambda item: item[1][0])
    if not explained_variance:
        return {}
    if np.isinf([low, high]).any():
        return {describe_missingness(name, is_missing=side): values.isna().to_numpy() == side for side in (True, False)}
    threshold = round_threshold(values.dropna().to_numpy(), (low + high) / 2)
    is_above, masks = (values.fillna(fill_value) > threshold).to_numpy(), {}
    for above in (True, False):
        or_missing = has_missing and above == (fill_value > 0)
        masks[describe_threshold(metadata, name, threshold, above=above, or_missing=or_missing)] = is_above == above
    return masks


def _split_levels(
    values: pd.Series,
    discovery_values: pd.Series,
    scores: Floats,
    weights: Floats,
    metadata: TableMetadata,
    clusters: Integers | None,
) -> dict[Condition, Booleans]:
    """Return the mask of each side, by its condition. The best split cuts the levels' sorted means (Fisher 1958)."""
    codes, all_levels = pd.factorize(discovery_values)
    is_small = find_small_groups(codes, len(all_levels), clusters)
    pooled_codes = np.where(is_small, len(all_levels), np.arange(len(all_levels)))
    sums, totals = (np.bincount(pooled_codes[codes], addends) for addends in (weights * scores, weights))
    means = (sums / np.maximum(totals, 1e-12))[pooled_codes]
    explained_variance, low, _ = _find_best_cut(means[codes], scores, weights)
    if not explained_variance:
        return {}
    sides = [side for side in (means > low, means <= low) if not is_small[side].any()]
    levels = list(all_levels[min(sides, key=np.count_nonzero)])  # the shorter list without a small level is named
    name, mask = str(values.name), values.isin(levels).to_numpy()
    return {describe_levels(metadata, name, levels): mask, describe_levels(metadata, name, levels, negated=True): ~mask}


def _find_best_cut(values: Floats, scores: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return the most variance in `scores` that one cut explains (unnormalized), and the `values` next to that cut."""
    distinct_values, index = np.unique(values, return_inverse=True)
    if len(distinct_values) < 2 or not weights.any():
        return 0.0, 0.0, 0.0
    shares = np.bincount(index, weights).cumsum()[:-1] / weights.sum()
    deviation_sums = np.bincount(index, weights * (scores - np.average(scores, weights=weights))).cumsum()[:-1]
    is_allowed = np.minimum(shares, 1 - shares) >= MIN_SIDE_SHARE
    explained_variances = is_allowed * deviation_sums**2 / np.maximum(shares * (1 - shares), 1e-12)
    cut = int(explained_variances.argmax())
    return float(explained_variances[cut]), float(distinct_values[cut]), float(distinct_values[cut + 1])
