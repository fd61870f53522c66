"""The policy tree search, against brute force and planted rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctbench.contracts.rules import apply_rule
from ctbench.methods.trees.lookahead import MAX_SEARCH_COLUMNS, find_best_tree


def search_all_trees(x, rewards, depth, min_leaf_rows):
    """Return the highest total reward of any tree, by brute force."""
    max_reward = rewards.sum(axis=0).max()
    for values in x.T if depth else ():
        for is_below in (values <= threshold for threshold in np.unique(values)):
            if min(is_below.sum(), (~is_below).sum()) >= min_leaf_rows:
                sides = (
                    search_all_trees(x[mask], rewards[mask], depth - 1, min_leaf_rows) for mask in (is_below, ~is_below)
                )
                max_reward = max(max_reward, sum(sides))
    return max_reward


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(1, 2), st.integers(1, 6), st.integers(2, 4))
def test_shallow_tree_is_optimal(seed, depth, min_leaf_rows, n_arms):
    rng = np.random.default_rng(seed)
    x, rewards = rng.integers(5, size=(24, 3)).astype(float), rng.normal(size=(24, n_arms))
    assigned_arms = apply_rule(find_best_tree(x, rewards, depth, min_leaf_rows), x)
    assert rewards[np.arange(24), assigned_arms].sum() == pytest.approx(
        search_all_trees(x, rewards, depth, min_leaf_rows)
    )


def test_search_finds_xor_pattern_and_screens_out_noise_columns():
    x = np.random.default_rng(0).normal(size=(2000, MAX_SEARCH_COLUMNS + 20))
    best_arms = (x[:, -1] > 0) ^ (x[:, -2] > 0.5)
    rewards = np.column_stack([np.zeros(len(x)), np.where(best_arms, 1, -1)])
    assert np.mean(apply_rule(find_best_tree(x[:, -5:], rewards, 2, 20), x[:, -5:]) == best_arms) > 0.96
    step_rewards = np.column_stack([np.zeros(len(x)), np.sign(x[:, -1] - 0.3)])
    assert np.mean(apply_rule(find_best_tree(x, step_rewards, 3, 20), x) == (x[:, -1] > 0.3)) > 0.98
