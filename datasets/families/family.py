"""A family: one dataset whose `design` parameter selects one of its tasks."""

from collections.abc import Collection, Sized
from dataclasses import replace
from math import ceil
from typing import Any, ClassVar
from zlib import crc32

import numpy as np

from ctbench.contracts import Dataset, Draw

MIN_DRAWS_PER_FAMILY, MIN_DRAWS_PER_TASK = 30, 3


class Family[Design](Dataset):
    """A dataset with several designs.

    A subclass lists its `designs`, declares the parameter `design` with the default None, and implements `replicate`.
    With a design, draw j is its replication j. Without one, draws cycle through the k designs, so that replication j of
    the i-th design is draw (j − 1) k + i.
    """

    designs: ClassVar[tuple[Any, ...]]
    design: Design | None

    def replicate(self, design: Design, replication: int) -> Draw:
        """Return `replication` (counted from 1) of `design`, as a pure function of these and the parameters."""
        raise NotImplementedError

    def draw(self, number: int) -> Draw:
        designs = self.designs if self.design is None else (self.design,)
        completed_cycles, design_index = divmod(number - 1, len(designs))
        design = designs[design_index]
        return replace(self.replicate(design, completed_cycles + 1), design=str(design))

    def designs_in_turn(self) -> int:
        return len(self.designs) if self.design is None else 1

    def select_level[Level](self, levels: Collection[Level], design: Design, replication: int) -> Level:
        """Return the level of a second factor for this `replication` of `design`.

        len(`levels`) replications cross the factor with every design. Each design starts at a different level, so a
        few draws already cover all levels.
        """
        return list(levels)[(self.designs.index(design) + replication - 1) % len(levels)]

    def generator(self, design: Design, replication: int) -> np.random.Generator:
        """Return a generator whose stream is unique to `design` and `replication`, so that tasks are independent."""
        return create_generator(f"{self.name} {design}", replication)


def create_generator(task_name: str, replication: int) -> np.random.Generator:
    """Return a generator whose stream is unique to `task_name` and `replication`."""
    return np.random.default_rng([crc32(task_name.encode()), replication])


def count_default_draws(designs: Sized) -> int:
    """Return the smallest multiple of the number of `designs` that meets both minimums."""
    return len(designs) * max(MIN_DRAWS_PER_TASK, ceil(MIN_DRAWS_PER_FAMILY / len(designs)))
