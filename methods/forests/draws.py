"""Posterior draws of a forest: their compact encoding, and prediction from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Integers
from ctbench.contracts.types import stored_as
from ctbench.methods.compilation.jit import Array, compile_inline, compile_strict, to_int64
from ctbench.methods.forests.kernels import ROOT

# A tree is encoded as a constant and its splits, depth first and right branches first. A split takes the rows at its
# `level` whose bin is above its cut, adds `step` to their prediction, and moves them to the next level.
SPLIT = np.dtype([("step", "i4"), ("column", "i4"), ("cut", "u1"), ("level", "u1"), ("is_root", "?")], align=True)


@stored_as("forest_draws")
@dataclass(frozen=True, eq=False)
class ForestDraws:
    """Posterior draws of one forest.

    Attributes:
        splits: The splits of all draws, as records of `SPLIT`.
        bounds: The start and stop index of each draw in `splits` (draws × 2).
        constants: Each draw's sum of the leftmost leaf values (draws).
    """

    splits: Array
    bounds: Integers
    constants: Array

    @classmethod
    def from_splits(cls, splits_by_draw: Sequence[Array], constants: Array) -> Self:
        """Build from each draw's array of splits in `splits_by_draw` and its entry in `constants`."""
        ends = np.cumsum([0, *map(len, splits_by_draw)])
        buffer = bytearray().join(splits.tobytes() for splits in splits_by_draw)  # np.concatenate is slow on records
        return cls(np.frombuffer(buffer, splits_by_draw[0].dtype), np.column_stack([ends[:-1], ends[1:]]), constants)

    def predict(self, bins: Array) -> Array:
        """Return each draw's sum of trees (draws × n) for the binned covariates `bins` (columns × n).

        Raises:
            TypeError: If the split levels, which may come from a model file, are not uint8.
        """
        if self.splits["level"].dtype != np.uint8:  # the kernel writes at these indices without bounds checks
            raise TypeError(f"Split levels must be uint8; found {self.splits['level'].dtype}.")
        sums = np.repeat(self.constants[:, None], bins.shape[1], axis=1)
        level_masks = np.zeros((int(self.splits["level"].max(initial=0)) + 2, bins.shape[1]), np.uint8)
        _add_splits(self.splits, self.bounds, bins, level_masks, sums)
        return sums


@compile_inline
def _get_leftmost_value(nodes: Array, node: int) -> int:
    while not nodes[node].is_leaf:
        node *= 2
    return int(nodes[node].value)


@compile_strict
def encode_trees(forests: Array, all_nodes: Array, splits: Array, constants: Array) -> None:
    """Encode the current trees of a chain.

    Args:
        forests: The chain's records of `FOREST`.
        all_nodes: The chain's records of `NODE` (nodes × trees).
        splits: Output, with one record of `SPLIT` for each split of each tree.
        constants: Output, with one entry for each forest. Each tree's leftmost leaf value is added to it.
    """
    split_index = 0
    for index in range(len(forests)):
        for tree_index in range(forests[index].first_tree, forests[index].first_tree + forests[index].tree_count):
            nodes = all_nodes[:, tree_index]
            node, level = to_int64(ROOT), 0
            constants[index] += _get_leftmost_value(nodes, node)
            while level >= 0:
                if not nodes[node].is_leaf:
                    split = splits[split_index]
                    split.step = _get_leftmost_value(nodes, 2 * node + 1) - _get_leftmost_value(nodes, 2 * node)
                    split.column, split.cut = nodes[node].column, nodes[node].cut
                    split.level, split.is_root = level, node == ROOT
                    split_index += 1
                    node, level = 2 * node + 1, level + 1
                else:  # backtrack to the left branch of the last split whose right branch ends at this leaf
                    while node % 2 == 0:
                        node //= 2
                    node, level = node - 1, level - 1


@compile_strict
def _add_splits(splits: Array, bounds: Array, bins: Array, level_masks: Array, sums: Array) -> None:
    """Add each draw's splits to its row of `sums` (draws × n). `level_masks` (levels × n) is a work buffer."""
    for draw in range(len(sums)):
        draw_sums = sums[draw]
        for index in range(bounds[draw, 0], bounds[draw, 1]):
            split = splits[index]
            step, cut, column, is_root = split.step, split.cut, bins[split.column], np.uint8(split.is_root)
            mask, next_mask = level_masks[split.level], level_masks[split.level + 1]
            for i in range(len(draw_sums)):
                is_in_node = mask[i] | is_root
                is_right = is_in_node & np.uint8(column[i] > cut)
                mask[i], next_mask[i] = is_in_node ^ is_right, is_right
                draw_sums[i] += step * (is_right != 0)
