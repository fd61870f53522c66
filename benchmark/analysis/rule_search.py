"""The search for a policy tree of depth at most two that maximizes the AIPW rewards, after costs and within a budget.

Its tests of heterogeneity only limit the tree's size. `decision_rule` decides whether a tree is shown to help.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ctbench.analysis.scores import AIPWScores
from ctbench.analysis.subgroups import compute_heterogeneity_p_value, round_threshold
from ctbench.contracts import Booleans, Floats, Integers
from ctbench.contracts.objective import SHARE_TOLERANCE
from ctbench.contracts.rules import Rule, Split, apply_rule
from ctbench.estimation.intervals import ALPHA
from ctbench.methods.trees.lookahead import BIN_COUNT, find_best_tree

MAX_DEPTH = 2
MIN_LEAF_SHARE, MIN_LEAF_ROWS = 0.05, 20
TREATMENT_PENALTY = 1.0  # standard errors by which an arm must beat the control, so rows with no benefit go untreated
# The number of tests that a search of one covariate's cuts counts as. Under a budget the cuts are finer, and any
# heterogeneity is a gain, so that cross-validation is less of a second test.
EFFECTIVE_CUT_COUNT, BUDGETED_CUT_COUNT = 8, 50
CUT_SPACING = 0.005  # between the cuts that are tried under a budget, as a share of the rows
MAX_UNUSED_BUDGET = 0.05  # the fraction of a budget that is left unused, rather than assigned at random
RANDOMIZATION_PENALTY = 3.0  # standard errors by which a cut that needs a lottery must beat its covariate's other cuts


class Branch(NamedTuple):
    """The rows whose encoded covariate `column` is above `threshold` or, unless `is_above`, at most that."""

    column: int
    threshold: float
    is_above: bool


@dataclass(frozen=True)
class Leaf:
    """The rows on all of `branches`. A random `fraction` of them get `arm`, and the others get the control."""

    branches: tuple[Branch, ...]
    arm: int = 0
    fraction: float = 1.0

    def compute_mask(self, x: Floats) -> Booleans:
        """Return the mask (n) of the leaf's rows among the encoded covariates `x` (n × d)."""
        mask = np.ones(len(x), bool)
        for column, threshold, is_above in self.branches:
            mask &= (x[:, column] > threshold) == is_above
        return mask

    def split(self, column: int, threshold: float) -> list[Leaf]:
        """Return the leaf's two children, the one above `threshold` in `column` first."""
        return [Leaf((*self.branches, Branch(column, threshold, is_above))) for is_above in (True, False)]


def apply_leaves(leaves: Sequence[Leaf], x: Floats, arm_count: int) -> Floats:
    """Return the policy (n × `arm_count`) that `leaves` give the rows of `x` (n × d)."""
    policy, one_hot = np.zeros((len(x), arm_count)), np.eye(arm_count)
    for leaf in leaves:
        policy[leaf.compute_mask(x)] = leaf.fraction * one_hot[leaf.arm] + (1 - leaf.fraction) * one_hot[0]
    return policy


def count_cuts(x: Floats, max_per_column: int) -> int:
    """Return the number of ways to cut one column of `x` (n × d), counting at most `max_per_column` for each."""
    return max(1, sum(min(len(np.unique(values)) - 1, max_per_column) for values in x.T))


@dataclass(frozen=True, eq=False)
class RuleSearch:
    """The rows on which a tree is learnt.

    Attributes:
        x: Their encoded covariates (n × d).
        aipw: Their scores, whose sample has the costs and the budget.
    """

    x: Floats
    aipw: AIPWScores

    def take(self, rows: Integers) -> Self:
        """Return the search on the indices `rows`."""
        return type(self)(self.x[rows], self.aipw.take(rows))

    def find_tree(self, *, is_final: bool) -> list[Leaf]:
        """Return the leaves of the best tree whose splits are significant after a Bonferroni correction.

        Args:
            is_final: Whether the tree is the one to report, whose thresholds are refined between the grid's. A tree for
                cross-validation is instead the best single split where no split is significant.
        """
        if self.aipw.sample.budget < 1:
            return self._grow_budgeted_tree(test_root=is_final)
        rows = np.arange(len(self.x))
        tree = self._grow_tree(rows, MAX_DEPTH, self._test_count)
        if is_final:
            leaves = list(_iterate_leaves(self._refine_thresholds(tree, rows), Leaf(())))
            if all(leaf.compute_mask(self.x).sum() >= self._min_leaf_rows for leaf in leaves):
                return leaves
        elif not isinstance(tree, Split):
            tree = find_best_tree(self.x, self._gains, 1, self._min_leaf_rows)
        return list(_iterate_leaves(tree, Leaf(())))

    def allocate_budget(self, leaves: Sequence[Leaf]) -> list[Leaf]:
        """Return `leaves` with the arms and fractions that gain most within the budget on these rows."""
        totals = self._sum_leaves(leaves)
        fractions, _ = self._solve_knapsack(totals)
        return [
            replace(leaf, arm=int(gains.argmax()), fraction=float(fraction)) if fraction else Leaf(leaf.branches)
            for leaf, gains, fraction in zip(leaves, totals[:, :-1], fractions, strict=True)
        ]

    @cached_property
    def _gains(self) -> Floats:
        """The weighted gains over the control (n × k), minus `TREATMENT_PENALTY`. A gain is 0 without overlap."""
        aipw = self.aipw
        gains = aipw.rewards - aipw.rewards[:, :1]
        penalties = TREATMENT_PENALTY * gains.std(axis=0) / np.sqrt(len(gains))
        lacks_overlap = aipw.positivity_violations | aipw.positivity_violations[:, :1]
        return np.asarray((np.where(lacks_overlap, 0, gains) - penalties) * aipw.sample.relative_weights[:, None])

    @cached_property
    def _channels(self) -> Floats:
        """Each row's part (n × (k + 1)) of every arm's mean gain and, last, of the total weight."""
        return np.column_stack([self._gains, self.aipw.sample.relative_weights]) / len(self.x)

    @cached_property
    def _gain_standard_error(self) -> float:
        return float(self._gains.std(axis=0).max() / np.sqrt(len(self.x)))

    @cached_property
    def _test_count(self) -> int:
        cut_count = BUDGETED_CUT_COUNT if self.aipw.sample.budget < 1 else EFFECTIVE_CUT_COUNT
        return count_cuts(self.x, cut_count) * (self.aipw.sample.n_arms - 1)

    @property
    def _min_leaf_rows(self) -> int:
        return max(MIN_LEAF_ROWS, int(MIN_LEAF_SHARE * len(self.x)))

    def _compute_split_p_value(self, rows: Integers, is_above: Booleans, arms: tuple[int, int]) -> float:
        """Test whether the contrast between two `arms` differs between the two sides of a split of `rows`."""
        contrasts = self.aipw.rewards[rows, arms[0]] - self.aipw.rewards[rows, arms[1]]
        return compute_heterogeneity_p_value(contrasts, is_above[:, None] * 1.0, self.aipw.sample.take(rows))

    def _grow_tree(self, rows: Integers, depth: int, test_count: int) -> Rule:
        """Return a tree of at most `depth` for `rows`, whose splits are corrected for `test_count` tests.

        The best split is kept if a split below it is, or if its own test is significant. A pair of splits is searched
        for only if no single one is kept, and is corrected for the number of pairs.
        """
        x, gains = self.x[rows], self._gains[rows]
        for lookahead in range(1, depth + 1):
            root = find_best_tree(x, gains, lookahead, self._min_leaf_rows)
            if not isinstance(root, Split):
                continue
            is_above = x[:, root.column] > root.threshold
            sides = rows[~is_above], rows[is_above]
            below, above = (self._grow_tree(side, depth - 1, test_count**lookahead) for side in sides)
            if isinstance(below, int) and isinstance(above, int):
                p_value = 1.0 if below == above else self._compute_split_p_value(rows, is_above, (above, below))
                if p_value > ALPHA / test_count:
                    continue
            return Split(root.column, round_threshold(x[:, root.column], root.threshold), below, above)
        return int(gains.sum(axis=0).argmax())

    def _refine_thresholds(self, tree: Rule, rows: Integers) -> Rule:
        """Return `tree` with each threshold at the best cut of `rows` within one bin of the search's grid."""
        if not isinstance(tree, Split):
            return tree
        rows = rows[np.argsort(self.x[rows, tree.column], kind="stable")]
        x, values = self.x[rows], self.x[rows, tree.column]
        below_gains, above_gains = (self._gains[rows, apply_rule(branch, x)] for branch in (tree.below, tree.above))
        cuts = np.flatnonzero(values[:-1] < values[1:]) + 1  # the number of rows below each cut
        cuts = cuts[np.abs(cuts - (values <= tree.threshold).sum()) <= len(rows) / BIN_COUNT]
        if len(cuts) == 0:
            return tree
        cut = cuts[(below_gains - above_gains).cumsum()[cuts - 1].argmax()]
        threshold = round_threshold(values, (values[cut - 1] + values[cut]) / 2)
        below, above = self._refine_thresholds(tree.below, rows[:cut]), self._refine_thresholds(tree.above, rows[cut:])
        return Split(tree.column, threshold, below, above)

    def _grow_budgeted_tree(self, *, test_root: bool) -> list[Leaf]:
        """Split the root and then each child, where that raises the gain from the best allocation of the budget."""
        leaves = self._split_leaf(Leaf(()), [], is_tested=test_root)
        if len(leaves) > 1:
            above, below = leaves
            upper_leaves = self._split_leaf(above, [below], is_tested=True)
            leaves = upper_leaves + self._split_leaf(below, upper_leaves, is_tested=True)
        return self.allocate_budget(leaves)

    def _split_leaf(self, leaf: Leaf, other_leaves: list[Leaf], *, is_tested: bool) -> list[Leaf]:
        """Return the children of the best split of `leaf`, or `leaf` alone if none gains or passes its test."""
        rows, other_totals = np.flatnonzero(leaf.compute_mask(self.x)), self._sum_leaves(other_leaves)
        best_value, best_cut = self._solve_knapsack(self._sum_leaves([leaf, *other_leaves]))[1], None
        for column, values in enumerate(self.x[rows].T):
            thresholds, child_totals = self._sum_cuts(values, self._channels[rows])
            if len(thresholds) == 0:
                continue
            repeated_totals = np.broadcast_to(other_totals, (len(thresholds), *other_totals.shape))
            totals = np.concatenate([child_totals, repeated_totals], axis=1)
            fractions, cut_values = self._solve_knapsack(totals)
            lottery_shares = (np.minimum(fractions, 1 - fractions) * totals[..., -1]).sum(axis=1)
            cut = (cut_values - RANDOMIZATION_PENALTY * self._gain_standard_error * np.sqrt(lottery_shares)).argmax()
            if cut_values[cut] > best_value + 1e-9 * self._gain_standard_error:
                best_value, best_cut = cut_values[cut], (column, float(thresholds[cut]))
        if best_cut is None:
            return [leaf]
        column, threshold = best_cut
        values = self.x[rows, column]
        children = leaf.split(column, round_threshold(values, threshold))
        above, below = (child.arm for child in self.allocate_budget([*children, *other_leaves])[:2])
        p_value = self._compute_split_p_value(rows, values > threshold, (above, 0 if below == above else below))
        return [leaf] if is_tested and p_value > ALPHA / self._test_count else children

    def _sum_leaves(self, leaves: Sequence[Leaf]) -> Floats:
        """Return the totals of `_channels` in each of m `leaves` (m × (k + 1))."""
        totals = [leaf.compute_mask(self.x) @ self._channels for leaf in leaves]
        return np.reshape(totals, (len(leaves), self._channels.shape[1]))

    def _sum_cuts(self, values: Floats, channels: Floats) -> tuple[Floats, Floats]:
        """Return c thresholds on `values`, and the totals of `channels` on both sides of each (c × 2 × (k + 1))."""
        order = np.argsort(values, kind="stable")
        values, totals = values[order], channels[order].cumsum(axis=0)
        cuts = np.flatnonzero(values[:-1] < values[1:])  # the index of the last row below each cut
        cuts = cuts[np.minimum(cuts + 1, len(values) - cuts - 1) >= self._min_leaf_rows]
        cuts = cuts[np.unique(totals[cuts, -1] // CUT_SPACING, return_index=True)[1]]
        return (values[cuts] + values[cuts + 1]) / 2, np.stack([totals[-1] - totals[cuts], totals[cuts]], axis=1)

    def _solve_knapsack(self, totals: Floats) -> tuple[Floats, Floats]:
        """Spend the budget on the leaves of highest positive mean gain: the fractional knapsack problem.

        Args:
            totals: The totals of `_channels` in the m leaves of any number of trees (… × m × (k + 1)).

        Returns:
            The fraction of each leaf that is treated (… × m), and each tree's gain (…).
        """
        gains, shares, budget = totals[..., :-1].max(axis=-1), totals[..., -1], self.aipw.sample.budget
        order = np.argsort(-gains / shares, axis=-1, kind="stable")
        cumulative_shares = np.take_along_axis(shares, order, axis=-1).cumsum(axis=-1)
        remaining = budget - np.take_along_axis(cumulative_shares, order.argsort(axis=-1), axis=-1) + shares
        partial_fractions = np.where(remaining < MAX_UNUSED_BUDGET * budget, 0.0, remaining / shares)
        fractions = (gains > 0) * np.where(shares <= remaining + SHARE_TOLERANCE, 1.0, partial_fractions)
        return np.asarray(fractions), np.asarray((fractions * gains).sum(axis=-1))


def _iterate_leaves(tree: Rule, node: Leaf) -> Iterator[Leaf]:
    """Yield the leaves of `tree`, whose root holds the rows of `node`."""
    if not isinstance(tree, Split):
        yield replace(node, arm=tree)
        return
    above, below = node.split(tree.column, tree.threshold)
    yield from _iterate_leaves(tree.above, above)
    yield from _iterate_leaves(tree.below, below)
