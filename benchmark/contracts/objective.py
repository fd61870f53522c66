"""The objective of a treatment policy, which turns predicted effects into recommended arms."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts.types import Floats, Integers, stored_as

SHARE_TOLERANCE = 1e-12  # the rounding error allowed when a cumulative share is compared with a budget


@stored_as("objective")
@dataclass(frozen=True)
class Objective:
    """What a recommendation optimises.

    Attributes:
        maximize: Whether a higher outcome is better.
        costs: Each arm's cost in the outcome's units, or an empty tuple if all arms are free.
        budget: The largest share of rows that may receive an arm other than the control.
    """

    maximize: bool = True
    costs: tuple[float, ...] = ()
    budget: float = 1.0

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that turns an outcome into a reward, of which more is better."""
        return 1 if self.maximize else -1

    @property
    def is_constrained(self) -> bool:
        """Whether costs or a budget can keep a row from the arm with its best outcome."""
        return bool(self.costs) or self.budget < 1

    def compute_benefits(self, effects: Floats) -> Floats:
        """Return each arm's reward over the control's less its extra cost (n × k), from `effects` (n × (k − 1))."""
        rewards = np.column_stack([np.zeros(len(effects)), self.sign * effects])
        return np.asarray(rewards - np.subtract(self.costs, self.costs[0])) if self.costs else rewards

    def recommend_arms(self, effects: Floats, weights: Floats | None = None) -> Integers:
        """Return each row's best arm (n) by its `effects` (n × (k − 1)). `weights` are as in `choose_arms`."""
        return self.choose_arms(self.compute_benefits(effects), weights)

    def choose_arms(self, benefits: Floats, weights: Floats | None = None) -> Integers:
        """Return each row's arm of highest benefit (n). Under a budget, the rows that gain least get the control.

        Args:
            benefits: Each arm's benefit over the control, n × k.
            weights: The sampling weights (n) by which rows count against the budget.
        """
        arms = np.asarray(benefits.argmax(axis=1))
        if self.budget < 1:
            arms[compute_cumulative_shares(benefits.max(axis=1), weights) > self.budget + SHARE_TOLERANCE] = 0
        return arms

    def select_arms(self, arms: Integers) -> Objective:
        """Return the same objective for `arms` alone, renumbered from 0."""
        costs = tuple(self.costs[arm] for arm in arms) if self.costs else ()
        return Objective(self.maximize, costs, self.budget)


def compute_cumulative_shares(priorities: Floats, weights: Floats | None = None) -> Floats:
    """Return, for each row, the share of rows up to and including it, in order of descending priority (n).

    Args:
        priorities: Each row's priority (n). Of tied rows, the earlier comes first.
        weights: The rows' sampling weights (n), or None for equal weights.
    """
    order = np.argsort(-priorities, kind="stable")
    totals = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    shares = np.empty(len(order))
    shares[order] = totals / totals.max(initial=0)
    return shares
