"""Decide which levels of a category are shared by enough people for a model file to name them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Integers

MIN_PEOPLE_PER_STORED_LEVEL = 5
MIN_CLUSTERS_PER_STORED_LEVEL = 2  # where a cluster may be one person or many


@dataclass(frozen=True, eq=False)
class People:
    """Which rows may belong to one person.

    Attributes:
        codes: Each row's person, by an identifier or else by the row that it duplicates. Shape (n,).
        clusters: Each row's cluster, if a cluster may be one person, and otherwise None. Shape (n,).
    """

    codes: Integers
    clusters: Integers | None = None

    def take(self, rows: Integers) -> Self:
        """Return the people of the rows at the indices `rows`."""
        return type(self)(self.codes[rows], None if self.clusters is None else self.clusters[rows])

    def find_common_levels(self, level_codes: Integers, level_count: int) -> Booleans:
        """Return a mask of the `level_count` levels that a model file may name, from each row's `level_codes` (n)."""
        is_common = _count_distinct(self.codes, level_codes, level_count) >= MIN_PEOPLE_PER_STORED_LEVEL
        if self.clusters is not None:
            is_common &= _count_distinct(self.clusters, level_codes, level_count) >= MIN_CLUSTERS_PER_STORED_LEVEL
        return is_common


def _count_distinct(units: Integers, level_codes: Integers, level_count: int) -> Integers:
    """Return the number of distinct `units` (n) in each level."""
    pairs = np.unique(units.astype(np.int64) * level_count + level_codes)
    return np.bincount(pairs % level_count, minlength=level_count)
