"""The parameters that many datasets declare, each with one description and one range.

Each function returns a dataclass field. Its `remark` is appended to the description that `ctbench show` prints.
"""

from typing import Any

from ctbench.contracts import Goal, parameter

BASELINE_SLOPE = "Log-odds of the last arm against the first, per standard deviation of the control outcome"


def declare_design(description: str, design_count: int | None = None) -> Any:
    """Return a family's `design`, with its `description`. Integer designs run from 1 to `design_count`."""
    minimum = 1 if design_count else None
    return parameter(None, f"{description}; none cycles through all", at_least=minimum, at_most=design_count)


def declare_n[Count: int | None](default: Count, remark: str) -> Count:
    """Return `n`, the number of training and validation rows."""
    return parameter(default, f"Number of training and validation rows; {remark}", at_least=50, at_most=100_000)


def declare_test_rows(default: int) -> int:
    """Return `test_rows`, the number of test rows."""
    return parameter(default, "Number of test rows, in addition to n", at_least=50, at_most=100_000)


def declare_d[Count: int | None](default: Count, remark: str, *, at_least: int) -> Count:
    """Return `d`, the number of covariates, with the minimum `at_least`."""
    return parameter(default, f"Number of covariates; {remark}", at_least=at_least, at_most=500)


def declare_noise[Scale: float | None](default: Scale, remark: str) -> Scale:
    """Return `noise`, the standard deviation of the outcome noise."""
    return parameter(default, f"Standard deviation of the outcome noise; {remark}", at_least=0, at_most=1e6)


def declare_confounding[Strength: float | None](default: Strength, description: str = BASELINE_SLOPE) -> Strength:
    """Return `confounding`, the strength of confounding, whose unit `description` gives."""
    return parameter(default, description, at_least=0, at_most=100)


def declare_kappa() -> float:
    """Return `kappa`, the inverse temperature of a softmax logging policy."""
    return parameter(0.25, "Inverse temperature of the softmax logging policy; 0 is uniform", at_least=0, at_most=100)


def declare_goal() -> Goal:
    """Return `goal`, which selects the ranking metric."""
    return parameter("effects", "Whether to rank by root PEHE (effects) or by regret (policy)")
