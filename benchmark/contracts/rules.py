"""Decision rules: policies that are trees of thresholds on single covariates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts.types import Floats, Integers, stored_as


@stored_as("rule_split")
@dataclass(frozen=True)
class Split:
    """An inner node of a decision rule. A `Rule` is a `Split` or, at a leaf, the number of the arm to assign.

    Attributes:
        column: The index of the covariate in `x`.
        threshold: The value with which that covariate is compared.
        below: The rule for the rows whose covariate is at most `threshold`.
        above: The rule for the other rows.
    """

    column: int
    threshold: float
    below: Rule
    above: Rule

    @classmethod
    def from_threshold(cls, column: int, values: Floats, threshold: float, below: Rule, above: Rule) -> Self:
        """Return a split whose threshold has as few digits as possible, so that it can be printed exactly.

        Args:
            column: The index of the covariate in `x`.
            values: The covariate's training values at this node (n).
            threshold: The unrounded threshold. The rounded one partitions `values` in the same way.
            below: The rule for the rows at or below the threshold.
            above: The rule for the other rows.
        """
        low, high = values[values <= threshold].max(), values[values > threshold].min()
        rounded = (float(f"{threshold:.{digits}g}") for digits in range(1, 18))
        return cls(column, next(value for value in rounded if low < value < high or value == threshold), below, above)


type Rule = Split | int


def apply_rule(rule: Rule, x: Floats) -> Integers:
    """Return the arm (n) that `rule` assigns to each row of `x` (n × d)."""
    if not isinstance(rule, Split):
        return np.full(len(x), rule)
    return np.where(x[:, rule.column] <= rule.threshold, apply_rule(rule.below, x), apply_rule(rule.above, x))
