"""Splits of the rows that are stratified by arm and never divide a cluster."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Draw, Integers, Sample

type ValidationSplit = tuple[Sample, Sample]  # the training rows and the validation rows

MIN_SPLIT_UNITS = 32  # with fewer, trees could predict the whole validation quarter correctly by chance
MIN_SPLIT_ROWS, MAX_SPLIT_ROWS = 100, 40_000


@dataclass(frozen=True, eq=False)
class SequentialFold(Draw):
    """A draw of real data, in which methods learn from the earlier folds and are tested on the next.

    Attributes:
        later: The rows of the later folds. No method sees them: only the nuisance models that score it do.
    """

    later_rows: Sample | None = None


def repeat_small_arms(sample: Sample, fold_count: int) -> Integers:
    """Return the row indices of `sample`, repeating those of any arm that has fewer than `fold_count` rows."""
    rows_by_arm = (np.flatnonzero(sample.t == arm) for arm in range(sample.n_arms))
    return np.sort(np.concatenate([np.resize(rows, max(len(rows), fold_count)) for rows in rows_by_arm]))


def get_unit_indices(row_count: int, clusters: Integers | None) -> Integers:
    """Return the independent unit of each of `row_count` rows, from 0: its cluster in `clusters`, or else itself."""
    return np.arange(row_count) if clusters is None else np.unique(clusters, return_inverse=True)[1]


def count_units(sample: Sample) -> int:
    """Return the number of independent units in `sample`."""
    return len(sample) if sample.clusters is None else len(np.unique(sample.clusters))


def count_units_per_arm(sample: Sample) -> Integers:
    """Return the number of independent units of `sample` that have rows in each arm (k)."""
    pairs = np.unique(get_unit_indices(len(sample), sample.clusters) * sample.n_arms + sample.t)
    return np.bincount(pairs % sample.n_arms, minlength=sample.n_arms)


def rank_units(t: Integers, clusters: Integers | None, permute: Callable[[int], Integers]) -> Integers:
    """Rank the independent units by arm, and at random within an arm. Ranks modulo m give m stratified folds.

    A cluster with several arms counts towards the arm of which it holds the largest share.

    Args:
        t: Each row's arm, or any other stratum (n).
        clusters: Each row's cluster (n), or None if the rows are independent.
        permute: Returns a random permutation of the given number of units.

    Returns:
        The rank of each row's unit (n), from 0.
    """
    units, unit_arms = get_unit_indices(len(t), clusters), t
    if clusters is not None:
        counts = np.zeros((units.max() + 1, t.max() + 1))
        np.add.at(counts, (units, t), 1)
        unit_arms = (counts / np.maximum(counts.sum(axis=0), 1)).argmax(axis=1)
    permutation = permute(len(unit_arms))
    order = permutation[np.argsort(unit_arms[permutation], kind="stable")]
    return np.argsort(order)[units]


def assign_folds(t: Integers, fold_count: int, rng: np.random.Generator, clusters: Integers | None = None) -> Integers:
    """Assign the rows to folds that are stratified by arm and keep clusters whole.

    Args:
        t: Each row's arm, or any other stratum (n).
        fold_count: The number of folds. With fewer clusters than folds, the last folds are empty.
        rng: Shuffles the units.
        clusters: Each row's cluster (n), or None if the rows are independent.

    Returns:
        Each row's fold (n), from 0 to `fold_count` − 1.
    """
    return rank_units(t, clusters, rng.permutation) % fold_count


def split_for_validation(sample: Sample) -> ValidationSplit | None:
    """Split `sample` by cluster into three quarters to train on and one to validate on, or return None if too small."""
    if len(sample) < MIN_SPLIT_ROWS or count_units(sample) < MIN_SPLIT_UNITS:
        return None
    rng = np.random.default_rng(0)
    is_validation = assign_folds(sample.t, 4, rng, sample.clusters) == 0
    is_used = rng.permutation(len(sample)) < MAX_SPLIT_ROWS
    train, validation = sample.take(is_used & ~is_validation), sample.take(is_used & is_validation)
    return (train, validation) if len(train) and len(validation) else None
