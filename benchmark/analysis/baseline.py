"""Baseline characteristics: the distribution of each covariate in each arm, before any adjustment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctbench.analysis.diagnostics import Balance
from ctbench.contracts import Booleans, Floats, Integers
from ctbench.tables.encoding import MISSING_LEVEL, POOLED_LEVEL
from ctbench.tables.groups import find_small_groups
from ctbench.tables.study import Study

MAX_LISTED_LEVELS = 12


@dataclass(frozen=True)
class NumberSummary:
    """The `mean` and `standard_deviation` of a number in one arm. Each is None if too few rows have a value."""

    mean: float | None
    standard_deviation: float | None


@dataclass(frozen=True)
class LevelSummary:
    """The `count` of an arm's rows in a level, and their `share` of those with a value, or None if none has one."""

    count: int
    share: float | None


@dataclass(frozen=True)
class Characteristic:
    """One covariate in each of k arms. Means, standard deviations and shares use any sampling weights.

    Attributes:
        balance: The covariate's name and its standardized mean differences.
        missing_counts: The number of each arm's rows without a value (k).
        numbers: The summary in each arm (k) of a number, or of a date in days. Empty for a category.
        levels: By label, the summary in each arm (k) of a category's levels. Rare ones are pooled as `POOLED_LEVEL`.
    """

    balance: Balance
    missing_counts: list[int]
    numbers: list[NumberSummary]
    levels: dict[object, list[LevelSummary]]


def summarize_baseline(study: Study, balances: Sequence[Balance]) -> list[Characteristic]:
    """Summarize each of the user's covariates in `study`, in the table's order, beside its entry in `balances`."""
    metadata = study.metadata
    assert metadata is not None
    weights = np.ones(len(study.t)) if study.weights is None else study.weights
    balance_by_name, characteristics = {balance.covariate: balance for balance in balances}, []
    for name, values in study.covariates.items():
        if name not in balance_by_name or metadata.schema.get_derivation(name) == "level":
            continue
        is_missing = (values.isna() if values.dtype == float else values == MISSING_LEVEL).to_numpy()
        arm_masks = [(study.t == arm) & ~is_missing for arm in range(len(study.arms))]
        labels, numbers, levels = metadata.display_labels[name], [], {}
        if values.dtype == float and not labels:
            numbers = [_summarize_numbers(values.to_numpy()[mask], weights[mask]) for mask in arm_masks]
        else:
            for level, is_level in _find_level_masks(values, is_missing, study.clusters).items():
                levels[labels.get(level, level)] = [
                    _summarize_level(is_level[mask], weights[mask]) for mask in arm_masks
                ]
        missing_counts = np.bincount(study.t[is_missing], minlength=len(study.arms)).tolist()
        characteristics.append(Characteristic(balance_by_name[name], missing_counts, numbers, levels))
    return characteristics


def find_common_levels(values: pd.Series, clusters: Integers | None) -> list[object]:
    """Return the levels of `values` (n) that have enough rows and `clusters` (n) to be named, the commonest first."""
    codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
    is_small = find_small_groups(codes, len(levels), clusters)
    order = np.argsort(-np.bincount(codes), kind="stable")
    return [level for level in levels[order[~is_small[order]]].tolist() if level != POOLED_LEVEL]


def _find_level_masks(values: pd.Series, is_missing: Booleans, clusters: Integers | None) -> dict[object, Booleans]:
    """Return the rows of each level to list. Of a yes/no column, only the rows with yes are listed."""
    common_levels = find_common_levels(values, clusters)
    levels = sorted(
        [level for level in common_levels if level != MISSING_LEVEL and pd.notna(level)][:MAX_LISTED_LEVELS], key=str
    )
    is_pooled = ~is_missing & ~values.isin(levels).to_numpy()
    if values.dtype == float and len(levels) == 2:
        levels = levels[1:]
    masks = {level: (values == level).to_numpy() for level in levels}
    return masks | {POOLED_LEVEL: is_pooled} if is_pooled.any() else masks


def _summarize_numbers(numbers: Floats, weights: Floats) -> NumberSummary:
    if len(numbers) < 2:
        return NumberSummary(None, None)
    variance = float(np.cov(numbers, aweights=weights))
    return NumberSummary(float(np.average(numbers, weights=weights)), variance**0.5)


def _summarize_level(is_level: Booleans, weights: Floats) -> LevelSummary:
    return LevelSummary(int(is_level.sum()), float(np.average(is_level, weights=weights)) if len(weights) else None)
