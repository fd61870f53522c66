"""Policy trees by exhaustive search over two levels, as in policytree (Zhou, Athey and Wager 2023).

A tree of depth 1 or 2 is optimal on a grid of thresholds. A deeper one takes each split from the optimal tree of
depth 2 at that node, as policytree's hybrid search does.

The search works on cumulative sums of k + 1 channels: each arm's reward, and then the row count.
"""

import numpy as np

from ctbench.contracts import Floats, Integers
from ctbench.contracts.rules import Rule, Split

BIN_COUNT = 32  # per covariate, at its quantiles among a node's rows
MAX_SEARCH_COLUMNS = 30  # the two-level search is quadratic in them
GAIN_TOLERANCE = 1e-9  # per row; a smaller gain in reward is rounding error


def find_best_tree(x: Floats, rewards: Floats, depth: int, min_leaf_rows: int) -> Rule:
    """Return the policy tree with the highest total reward.

    Args:
        x: Covariates (n × d).
        rewards: Each row's reward under each arm (n × k), such as AIPW scores.
        depth: The maximum depth.
        min_leaf_rows: The minimum number of rows in a leaf.
    """
    best_arm = int(rewards.sum(axis=0).argmax())
    if depth == 0 or len(x) < 2 * min_leaf_rows:
        return best_arm
    edges = np.quantile(x, np.arange(1, BIN_COUNT) / BIN_COUNT, axis=0, method="lower").T
    bins = np.column_stack(list(map(np.searchsorted, edges, x.T, strict=True)))
    channels = np.vstack([rewards.T, np.ones(len(x))])

    totals = _accumulate_channels(bins, BIN_COUNT, channels)
    values = greedy_values = _score_splits(totals, min_leaf_rows)  # columns × thresholds
    if depth > 1:
        columns, values = _screen_columns(totals), np.full_like(greedy_values, -np.inf)
        for column in columns:
            values[column] = _score_two_levels(bins[:, column], bins[:, columns], channels, min_leaf_rows)
    if values.max() <= rewards[:, best_arm].sum() + GAIN_TOLERANCE * len(x):
        return best_arm

    # Among tied splits, the one with the highest one-level value gives the shortest rule.
    is_best = values >= values.max() - GAIN_TOLERANCE * len(x)
    column, last_bin = divmod(int(np.where(is_best, greedy_values, -np.inf).argmax()), BIN_COUNT)
    is_below = bins[:, column] <= last_bin
    below, above = (find_best_tree(x[mask], rewards[mask], depth - 1, min_leaf_rows) for mask in (is_below, ~is_below))
    return Split(column, float(x[is_below, column].max() + x[~is_below, column].min()) / 2, below, above)


def _accumulate_channels(cells: Integers, cell_count: int, channels: Floats) -> Floats:
    """Return sums (channels × columns × cells) that are cumulative over bins. A cell's bin is its index % BIN_COUNT."""
    column_count = cells.shape[1]
    indices = (cells + cell_count * np.arange(column_count)).ravel()
    sums = [np.bincount(indices, np.repeat(values, column_count), cell_count * column_count) for values in channels]
    totals = np.reshape(sums, (len(channels), column_count, -1, BIN_COUNT)).cumsum(axis=-1)
    return totals.reshape(len(channels), -1, cell_count)


def _score_splits(below: Floats, min_leaf_rows: int) -> Floats:
    """Return each threshold's total reward when both sides get their best arm, or −∞ if a side is too small."""
    above = below[..., -1:] - below
    values = below[:-1].max(axis=0) + above[:-1].max(axis=0)
    return np.where(np.minimum(below[-1], above[-1]) >= min_leaf_rows, values, -np.inf)


def _score_two_levels(root_bins: Integers, bins: Integers, channels: Floats, min_leaf_rows: int) -> Floats:
    """Return each root threshold's total reward when both sides then take their best split, or none."""
    totals = _accumulate_channels(root_bins[:, None] * BIN_COUNT + bins, BIN_COUNT * BIN_COUNT, channels)
    below = totals.reshape(len(channels), -1, BIN_COUNT, BIN_COUNT).cumsum(axis=2)  # channels × columns × root × child
    values = np.zeros(BIN_COUNT)
    for side in (below, below[:, :, -1:] - below):
        side_totals = side[:, 0, :, -1]
        best_values = np.maximum(_score_splits(side, min_leaf_rows).max(axis=(0, 2)), side_totals[:-1].max(axis=0))
        values += np.where(side_totals[-1] >= min_leaf_rows, best_values, -np.inf)
    return values


def _screen_columns(below: Floats) -> Integers:
    """Return the columns whose best single split explains the most variance of the contrasts between arms."""
    row_count, counts = below[-1, 0, -1], below[-1]
    contrasts = below[:-1] - below[:-1].mean(axis=0)
    deviations = contrasts - contrasts[..., -1:] * counts / row_count
    explained_variance = (deviations**2).sum(axis=0) / np.maximum(counts * (row_count - counts), 1)
    return np.sort(np.argsort(-explained_variance.max(axis=1), kind="stable")[:MAX_SEARCH_COLUMNS])
