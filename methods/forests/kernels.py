"""Bayesian backfitting MCMC for sums of trees (Chipman, George and McCulloch 2010), compiled by numba.

`run_sweeps` is the entry point. Each tree gets one Metropolis-Hastings move (GROW, PRUNE or CHANGE) with its leaf
values integrated out, and then a Gibbs draw of those values. A twig is an internal node whose children are both leaves.
docs/methods.md describes the model.

A tree has few leaves, so the work on rows is a few branch-free passes, which compile to vector instructions. Residuals
and leaf values are fixed-point integers, with `UNIT` steps per standard deviation. Their sums are exact in any order,
so residuals never drift and a chain does not depend on the processor's vector width.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ctbench.methods.compilation.jit import Array, Record, compile_inline, compile_strict, draw_index, to_int64

type NodePair = tuple[Any, Any]  # two node indices, as uint8

UNIT = 2**15  # fixed-point steps in one standard deviation of the outcome
BLOCK_ROWS = 2048  # rows whose residuals can be summed in 32 bits
PADDING = 64  # a tree's rows are padded to a multiple of this, so that no pass ends in a scalar loop
MAX_DEPTH = 6
ROOT = 1  # node i has the children 2i and 2i + 1; padding rows have the unused label 0
NODE_CAPACITY = 2 ** (MAX_DEPTH + 1)
NODE_DEPTHS = np.array([max(node.bit_length() - 1, 0) for node in range(NODE_CAPACITY)])

P_GROW, P_PRUNE, P_SHIFT_CUT = 0.3, 0.3, 0.2  # move probabilities; the remainder is CHANGE with a new column
UNIFORM_CONCENTRATION = 1e12  # a Dirichlet concentration at which all columns are equally likely
NOISE_NU = 3.0  # degrees of freedom ν of the noise variance's scaled inverse χ² prior
FIXED, HALF_NORMAL, HALF_CAUCHY = range(3)  # priors of the leaf scale

NODE = np.dtype(
    [
        ("total", "i8"),  # the sum over its rows of the partial residual: the target minus all other trees
        ("row_count", "i4"),
        ("value", "i4"),
        ("column", "i4"),
        ("cut", "u1"),  # rows whose bin is at most this go left
        ("is_leaf", "?"),
    ],
    align=True,
)
FOREST = np.dtype(
    [
        ("start", "i8"),  # its range of rows
        ("stop", "i8"),
        ("padded_rows", "i8"),
        ("first_tree", "i8"),
        ("tree_count", "i8"),
        ("first_label", "i8"),
        ("noise_index", "i8"),
        ("column_count", "i8"),  # columns that it may split on
        ("min_leaf_rows", "i8"),
        ("split_odds", "f8", MAX_DEPTH + 1),  # by depth, the prior probability of a twig over that of a leaf
        ("scale_prior", "i8"),
        ("prior_scale", "f8"),  # the prior median of leaf_scale, or its fixed value
        ("leaf_scale", "f8"),  # σ_μ, the prior standard deviation of a leaf value
        ("concentration", "f8"),  # of the Dirichlet prior on the columns' split probabilities (Linero 2018)
        ("split_count", "i8"),
        ("residual_sum", "i8"),
        ("deferred_shift", "i8"),  # still to be subtracted from the residuals of all its rows
    ],
    align=True,
)
NOISE = np.dtype([("start", "i8"), ("stop", "i8"), ("prior_variance", "f8"), ("variance", "f8")], align=True)


class State(NamedTuple):
    """The data and parameters of one chain. Rows are sorted by arm, and followed by `PADDING` padding rows."""

    bins: Array  # columns × rows
    cut_counts: Array  # for each column
    signs: Array  # ±1 for each row of a binary outcome; otherwise empty
    probit_offset: float  # the intercept of the latent outcome
    target: Array  # the outcome, or the probit's latent outcome
    residuals: Array
    forests: Array  # of FOREST
    noises: Array  # of NOISE
    columns: Array  # forests × columns: each row starts with the columns that the forest may split on
    column_splits: Array  # forests × columns: the number of splits on each
    nodes: Array  # NODE_CAPACITY × trees, of NODE
    leaves: Array  # trees × NODE_CAPACITY / 2: each row starts with the tree's leaves
    leaf_counts: Array  # for each tree
    labels: Array  # the leaf of each row, concatenated over the trees


class Tree(NamedTuple):
    """Views of the parts of a `State` that belong to one tree."""

    forest: Record
    nodes: Array
    leaves: Array
    labels: Array
    residuals: Array
    bins: Array
    cut_counts: Array
    columns: Array
    column_splits: Array
    noise_variance: float


# Passes over rows. The casts keep numba from widening to 64 bits, which would halve their speed.


@compile_inline
def sum_leaf_rows(residuals: Array, labels: Array, leaf: np.uint8) -> int:
    """Return the sum of the residuals of the rows in `leaf`."""
    total = 0
    for start in range(0, len(labels), BLOCK_ROWS):
        values, row_leaves = residuals[start : start + BLOCK_ROWS], labels[start : start + BLOCK_ROWS]
        block_total = np.int32(0)
        for i in range(len(row_leaves)):
            block_total = np.int32(block_total + values[i] * (row_leaves[i] == leaf))
        total += to_int64(block_total)
    return total


@compile_inline
def sum_left_rows(residuals: Array, labels: Array, pair: NodePair, bins: Array, cut: np.uint8) -> tuple[int, int]:
    """Return the residual sum and the number of the rows in a `pair` of leaves whose bin is at most `cut`."""
    total = count = 0
    for start in range(0, len(labels), BLOCK_ROWS):
        values, row_leaves = residuals[start : start + BLOCK_ROWS], labels[start : start + BLOCK_ROWS]
        row_bins, block_total, block_count = bins[start:], np.int32(0), np.int32(0)
        for i in range(len(row_leaves)):
            is_left = ((row_leaves[i] == pair[0]) | (row_leaves[i] == pair[1])) & (row_bins[i] <= cut)
            block_total = np.int32(block_total + values[i] * is_left)
            block_count = np.int32(block_count + is_left)
        total += to_int64(block_total)
        count += to_int64(block_count)
    return total, count


@compile_inline
def subtract_in_leaf(residuals: Array, labels: Array, leaf: np.uint8, amount: np.int32) -> None:
    for i in range(len(labels)):
        residuals[i] -= amount * (labels[i] == leaf)


@compile_inline
def relabel_rows(labels: Array, old: NodePair, new: NodePair, bins: Array, cut: np.uint8) -> None:
    """Move the rows of the `old` leaves to `new[0]` if their bin is at most `cut`, and otherwise to `new[1]`."""
    for i in range(len(labels)):
        new_label = new[0] if bins[i] <= cut else new[1]
        labels[i] = new_label if (labels[i] == old[0]) | (labels[i] == old[1]) else labels[i]


# Proposals and acceptance ratios.


@compile_inline
def to_pair(first: int, second: int) -> NodePair:
    return np.uint8(first), np.uint8(second)


@compile_inline
def compute_log_bayes_factor(tree: Tree, node: Record, left_total: int, left_rows: int) -> float:
    """Return the log marginal likelihood with `node` split, minus that with `node` as a leaf.

    A leaf with total s over n rows has the factor √(r / (r + n)) exp(s² / (2σ² (r + n))), where r = σ² / σ_μ².
    """
    ratio = tree.noise_variance / tree.forest.leaf_scale**2
    left, right, parent = ratio + left_rows, ratio + node.row_count - left_rows, ratio + node.row_count
    squares = float(left_total) ** 2 / left + float(node.total - left_total) ** 2 / right
    gain = (squares - float(node.total) ** 2 / parent) / (2 * tree.noise_variance)
    return float(gain + 0.5 * math.log(ratio * parent / (left * right)))


@compile_inline
def get_proposal_concentration(forest: Record) -> float:
    """Return a concentration above the prior's, so that unused columns are still proposed."""
    return float(forest.concentration + forest.split_count / 3)


@compile_inline
def propose_column(tree: Tree, rng: Generator) -> int:
    """Draw from a Pólya urn: the column of one of the forest's splits, or a uniformly chosen column."""
    threshold = rng.random() * (tree.forest.split_count + get_proposal_concentration(tree.forest))
    if threshold >= tree.forest.split_count:
        return int(tree.columns[draw_index(tree.forest.column_count, rng)])
    column, cumulative_splits = 0, tree.column_splits[0]
    while cumulative_splits <= threshold:
        column += 1
        cumulative_splits += tree.column_splits[column]
    return column


@compile_inline
def compute_column_odds(tree: Tree, column: int) -> float:
    """Return the prior probability of `column`, given the forest's other splits, over its proposal probability.

    Each is (a / columns + splits on the column) / (a + all splits), for its respective concentration a.
    """
    forest, splits = tree.forest, tree.column_splits[column] * tree.forest.column_count
    prior, proposal, all_splits = forest.concentration, get_proposal_concentration(forest), forest.split_count
    return float((prior + splits) * (proposal + all_splits) / ((prior + all_splits) * (proposal + splits)))


@compile_inline
def update_split_counts(tree: Tree, column: int, increment: int) -> None:
    tree.column_splits[column] += increment
    tree.forest.split_count += increment


@compile_inline
def find_cut_range(tree: Tree, node: int, column: int) -> tuple[int, int]:
    """Return the half-open range of the cuts of `column` that the ancestors of `node` leave available."""
    low, high = 0, tree.cut_counts[column]
    while node > ROOT:
        parent = tree.nodes[node // 2]
        if parent.column == column:
            if node % 2 == 0:
                high = min(high, to_int64(parent.cut))
            else:
                low = max(low, parent.cut + 1)
        node //= 2
    return low, high


@compile_inline
def choose_twig(tree: Tree, leaf_count: int, rng: Generator) -> tuple[int, int]:
    """Return the number of twigs, and one that is chosen uniformly by reservoir sampling."""
    twig_count = twig = 0
    for index in range(leaf_count):
        leaf = to_int64(tree.leaves[index])
        if leaf % 2 == 0 and tree.nodes[leaf + 1].is_leaf:
            twig_count += 1
            if twig_count == 1 or rng.random() * twig_count < 1:
                twig = leaf // 2
    return twig_count, twig


@compile_inline
def compute_grow_odds(tree: Tree, node: int, column: int, leaves_before: int, twigs_after: int) -> float:
    """Return the prior ratio times the transition ratio of a GROW move. That of PRUNE is its inverse."""
    forward = (1.0 if leaves_before == 1 else P_GROW) / leaves_before
    backward = P_PRUNE / twigs_after
    return float(tree.forest.split_odds[NODE_DEPTHS[node]] * compute_column_odds(tree, column) * backward / forward)


@compile_inline
def evaluate_rule(tree: Tree, pair: NodePair, value: int, column: int, cut: int) -> tuple[int, int]:
    """Return the left child's total and row count if a rule were to split a `pair` of leaves with one `value`."""
    bins = tree.bins[column, tree.forest.start :]
    total, row_count = sum_left_rows(tree.residuals, tree.labels, pair, bins, np.uint8(cut))
    return total + row_count * (value - tree.forest.deferred_shift), row_count


@compile_inline
def set_rule(tree: Tree, node: int, old: NodePair, column: int, cut: int, left_total: int, left_rows: int) -> None:
    """Give `node` a splitting rule, and move the rows of the `old` leaves to its children."""
    parent, left, right = tree.nodes[node], tree.nodes[2 * node], tree.nodes[2 * node + 1]
    children = to_pair(2 * node, 2 * node + 1)
    relabel_rows(tree.labels, old, children, tree.bins[column, tree.forest.start :], np.uint8(cut))
    parent.column, parent.cut = column, cut
    left.total, right.total = left_total, parent.total - left_total
    left.row_count, right.row_count = left_rows, parent.row_count - left_rows


@compile_inline
def equalize_children(tree: Tree, node: int) -> None:
    """Set the right leaf's value to the left one's, so that rows can move between them with their residuals intact."""
    left, right = tree.nodes[2 * node], tree.nodes[2 * node + 1]
    difference = left.value - right.value
    subtract_in_leaf(tree.residuals, tree.labels, np.uint8(2 * node + 1), np.int32(difference))
    tree.forest.residual_sum -= difference * right.row_count
    right.value = left.value


# Metropolis-Hastings moves on a tree's structure, with its leaf values integrated out.


@compile_inline
def try_grow(tree: Tree, leaf_count: int, twig_count: int, rng: Generator) -> int:
    """Propose to split a random leaf (GROW). Return the new number of leaves."""
    index, column = draw_index(leaf_count, rng), propose_column(tree, rng)
    node = to_int64(tree.leaves[index])
    leaf = tree.nodes[node]
    low, high = find_cut_range(tree, node, column)
    if low >= high or tree.forest.split_odds[NODE_DEPTHS[node]] == 0:
        return leaf_count
    cut = low + draw_index(high - low, rng)
    left_total, left_rows = evaluate_rule(tree, to_pair(node, node), leaf.value, column, cut)
    if min(left_rows, leaf.row_count - left_rows) < tree.forest.min_leaf_rows:
        return leaf_count
    twigs_after = twig_count if tree.nodes[node ^ 1].is_leaf else twig_count + 1
    odds = compute_grow_odds(tree, node, column, leaf_count, twigs_after)
    if rng.random() >= odds * math.exp(compute_log_bayes_factor(tree, leaf, left_total, left_rows)):
        return leaf_count

    set_rule(tree, node, to_pair(node, node), column, cut, left_total, left_rows)
    update_split_counts(tree, column, 1)
    leaf.is_leaf = False
    for child in range(2 * node, 2 * node + 2):
        tree.nodes[child].is_leaf = True
        tree.nodes[child].value = leaf.value
    tree.leaves[index], tree.leaves[leaf_count] = 2 * node, 2 * node + 1
    return leaf_count + 1


@compile_inline
def try_prune(tree: Tree, leaf_count: int, twig_count: int, node: int, rng: Generator) -> int:
    """Propose to merge the two leaves of the twig `node` (PRUNE). Return the new number of leaves."""
    twig, left, right = tree.nodes[node], tree.nodes[2 * node], tree.nodes[2 * node + 1]
    update_split_counts(tree, twig.column, -1)
    odds = compute_grow_odds(tree, node, twig.column, leaf_count - 1, twig_count)
    if rng.random() * odds * math.exp(compute_log_bayes_factor(tree, twig, left.total, left.row_count)) >= 1:
        update_split_counts(tree, twig.column, 1)
        return leaf_count

    equalize_children(tree, node)
    relabel_rows(tree.labels, to_pair(2 * node, 2 * node + 1), to_pair(node, node), tree.bins[0], twig.cut)  # any rule
    twig.is_leaf, twig.value = True, left.value
    left.is_leaf = right.is_leaf = False
    write_index = 0
    for index in range(leaf_count):
        if tree.leaves[index] // 2 != node:
            tree.leaves[write_index] = tree.leaves[index]
            write_index += 1
    tree.leaves[write_index] = node
    return leaf_count - 1


@compile_inline
def try_change(tree: Tree, node: int, shift_cut: bool, rng: Generator) -> None:
    """Propose a new rule for the twig `node` (CHANGE): a nearby cut if `shift_cut`, else any column and cut."""
    twig, left = tree.nodes[node], tree.nodes[2 * node]
    update_split_counts(tree, twig.column, -1)
    column = twig.column if shift_cut else propose_column(tree, rng)
    low, high = find_cut_range(tree, node, column)
    if shift_cut:
        distance = 1 + int(rng.random() ** 2 * (high - low) / 4)
        cut = twig.cut + (distance if rng.random() < 0.5 else -distance)
    else:
        cut = low + draw_index(high - low, rng)
    if low <= cut < high:
        children = to_pair(2 * node, 2 * node + 1)
        equalize_children(tree, node)
        left_total, left_rows = evaluate_rule(tree, children, left.value, column, cut)
        if min(left_rows, twig.row_count - left_rows) >= tree.forest.min_leaf_rows:
            log_ratio = compute_log_bayes_factor(tree, twig, left_total, left_rows)
            log_ratio -= compute_log_bayes_factor(tree, twig, left.total, left.row_count)
            old_odds, new_odds = compute_column_odds(tree, twig.column), compute_column_odds(tree, column)
            if rng.random() * old_odds < new_odds * math.exp(log_ratio):
                set_rule(tree, node, children, column, cut, left_total, left_rows)
    update_split_counts(tree, twig.column, 1)


# The update of one tree. Its first leaf needs no pass over the rows: that leaf's residual sum is the forest's minus the
# other leaves', and a change in its value is deferred as a shift of all rows.


@compile_inline
def update_leaf_totals(tree: Tree, leaf_count: int) -> None:
    """Set each leaf's sufficient statistic: the sum of its partial residuals."""
    remainder = tree.forest.residual_sum
    for index in range(1, leaf_count):
        leaf = tree.nodes[tree.leaves[index]]
        deferred_sum = leaf.row_count * tree.forest.deferred_shift
        residual_sum = sum_leaf_rows(tree.residuals, tree.labels, tree.leaves[index]) - deferred_sum
        leaf.total = residual_sum + leaf.row_count * leaf.value
        remainder -= residual_sum
    first_leaf = tree.nodes[tree.leaves[0]]
    first_leaf.total = remainder + first_leaf.row_count * first_leaf.value


@compile_inline
def update_structure(tree: Tree, leaf_count: int, rng: Generator) -> int:
    """Run one randomly chosen Metropolis-Hastings move. Return the new number of leaves."""
    twig_count, twig = choose_twig(tree, leaf_count, rng)
    uniform = rng.random()
    if leaf_count == 1 or uniform < P_GROW:
        return try_grow(tree, leaf_count, twig_count, rng)
    tree.nodes[twig].total = tree.nodes[2 * twig].total + tree.nodes[2 * twig + 1].total
    if uniform < P_GROW + P_PRUNE:
        return try_prune(tree, leaf_count, twig_count, twig, rng)
    try_change(tree, twig, uniform < P_GROW + P_PRUNE + P_SHIFT_CUT, rng)
    return leaf_count


@compile_inline
def draw_leaf_values(tree: Tree, leaf_count: int, rng: Generator) -> float:
    """Draw each leaf value μ from its full conditional N(s / (r + n), σ² / (r + n)). Return the sum of μ²."""
    ratio = tree.noise_variance / tree.forest.leaf_scale**2
    sum_of_squares, first_difference = 0.0, 0
    for index in range(leaf_count):
        leaf = tree.nodes[tree.leaves[index]]
        weight = 1 / (ratio + leaf.row_count)
        value = math.floor(leaf.total * weight + math.sqrt(tree.noise_variance * weight) * rng.standard_normal() + 0.5)
        difference = value - leaf.value
        if index == 0:
            first_difference = difference
        else:
            subtract_in_leaf(tree.residuals, tree.labels, tree.leaves[index], np.int32(difference - first_difference))
        tree.forest.residual_sum -= difference * leaf.row_count
        leaf.value = value
        sum_of_squares += float(value) ** 2
    tree.forest.deferred_shift += first_difference
    return sum_of_squares


# Parameters that the trees share.


@compile_inline
def compute_scale_prior(forest: Record, scale: float) -> float:
    """Return the prior density of log σ_μ at σ_μ = `scale`, up to a constant factor."""
    relative_scale = scale / forest.prior_scale
    if forest.scale_prior == HALF_CAUCHY:
        return float(relative_scale / (1 + relative_scale**2))
    return float(relative_scale * math.exp(-0.5 * (0.6745 * relative_scale) ** 2))  # 0.6745 is the median of |N(0, 1)|


@compile_inline
def draw_leaf_scale(forest: Record, sum_of_squares: float, rng: Generator) -> None:
    """Update σ_μ by independence Metropolis-Hastings, proposing from its posterior under a flat prior on log σ_μ."""
    scale = math.sqrt(sum_of_squares / (2 * rng.standard_gamma((forest.tree_count + forest.split_count) / 2)))
    current_density = compute_scale_prior(forest, forest.leaf_scale)
    if scale >= 1 and rng.random() * current_density < compute_scale_prior(forest, scale):
        forest.leaf_scale = scale


@compile_inline
def draw_noise_variance(noise: Record, residuals: Array, rng: Generator) -> None:
    """Draw σ² from its inverse-gamma full conditional."""
    sum_of_squares = 0
    for i in range(len(residuals)):
        sum_of_squares += residuals[i] * residuals[i]
    shape = (NOISE_NU + len(residuals)) / 2
    noise.variance = (NOISE_NU * noise.prior_variance + sum_of_squares) / (2 * rng.standard_gamma(shape))


@compile_inline
def draw_truncated_normal(lower_bound: float, rng: Generator) -> float:
    """Draw a standard normal above `lower_bound`: in the tail, by rejection from an exponential (Robert 1995)."""
    while lower_bound < 0.25:
        draw = rng.standard_normal()
        if draw > lower_bound:
            return draw
    rate = (lower_bound + math.sqrt(lower_bound**2 + 4)) / 2
    while True:
        draw = lower_bound - math.log(1 - rng.random()) / rate
        if rng.random() < math.exp(-0.5 * (draw - rate) ** 2):
            return draw


@compile_inline
def draw_latent_outcomes(state: State, rng: Generator) -> None:
    """Draw the probit's latent outcomes, which are positive exactly where the outcome is 1 (Albert and Chib 1993)."""
    for i in range(len(state.signs)):
        sign, fitted = state.signs[i], state.target[i] - state.residuals[i]
        lower_bound = -sign * (state.probit_offset + fitted / UNIT)
        state.residuals[i] = math.floor(sign * draw_truncated_normal(lower_bound, rng) * UNIT + 0.5)
        state.target[i] = fitted + state.residuals[i]


@compile_inline
def update_forest(state: State, forest_index: int, rng: Generator) -> None:
    """Update each tree of one forest given all other trees (Bayesian backfitting), and then the forest's σ_μ."""
    forest = state.forests[forest_index]
    residuals = state.residuals[forest.start : forest.stop]
    residual_sum = 0
    for i in range(len(residuals)):
        residual_sum += residuals[i]
    forest.residual_sum, forest.deferred_shift = residual_sum, 0

    sum_of_squares = 0.0
    for offset in range(forest.tree_count):
        tree_index, first_label = forest.first_tree + offset, forest.first_label + offset * forest.padded_rows
        tree = Tree(
            forest,
            state.nodes[:, tree_index],
            state.leaves[tree_index],
            state.labels[first_label : first_label + forest.padded_rows],
            state.residuals[forest.start :],
            state.bins,
            state.cut_counts,
            state.columns[forest_index],
            state.column_splits[forest_index],
            state.noises[forest.noise_index].variance,
        )
        update_leaf_totals(tree, state.leaf_counts[tree_index])
        if forest.column_count > 0:
            state.leaf_counts[tree_index] = update_structure(tree, state.leaf_counts[tree_index], rng)
        sum_of_squares += draw_leaf_values(tree, state.leaf_counts[tree_index], rng)

    deferred_shift = forest.deferred_shift
    for i in range(len(residuals)):
        residuals[i] -= deferred_shift
    if forest.scale_prior != FIXED:
        draw_leaf_scale(forest, sum_of_squares, rng)


@compile_strict
def run_sweeps(state: State, count: int, rng: Generator) -> None:
    """Update every tree and every shared parameter in `state`, `count` times, drawing from `rng`."""
    for _ in range(count):
        draw_latent_outcomes(state, rng)
        for index in range(len(state.forests)):
            update_forest(state, index, rng)
        if len(state.signs) == 0:
            for index in range(len(state.noises)):
                noise = state.noises[index]
                draw_noise_variance(noise, state.residuals[noise.start : noise.stop], rng)
