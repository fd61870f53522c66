"""The adjustment for testing the average effects on several outcomes at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.analysis.scores import IntervalEstimate
from ctbench.analysis.study_result import StudyResult
from ctbench.contracts import Floats
from ctbench.estimation.intervals import ALPHA


def adjust_p_values(p_values: Floats) -> Floats:
    """Return Holm's (1979) adjusted `p_values` (m), which control the family-wise error rate under any dependence."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1.0)[np.argsort(order)])


@dataclass(frozen=True)
class Multiplicity:
    """The family of tests: one for each of each outcome's `tested_effects`, unless it is withheld.

    Attributes:
        adjusted_p_values: The adjusted p-value of each test, by the index of its outcome and that of its effect.
    """

    adjusted_p_values: dict[tuple[int, int], float]

    @classmethod
    def from_results(cls, results: Sequence[StudyResult]) -> Self:
        """Adjust the p-values of the average effects in `results`, which has one entry for each outcome."""
        p_values = {
            (outcome_index, effect_index): effect.p_value
            for outcome_index, result in enumerate(results)
            for effect_index, effect in enumerate(result.tested_effects)
            if isinstance(effect, IntervalEstimate) and effect.p_value is not None
        }
        adjusted = adjust_p_values(np.array(list(p_values.values()), dtype=float))
        return cls(dict(zip(p_values, adjusted.tolist(), strict=True)))

    @property
    def significant_tests(self) -> list[tuple[int, int]]:
        """The outcome index and the effect index of each test that is significant at the 5% level after adjustment."""
        return [test for test, p_value in self.adjusted_p_values.items() if p_value < ALPHA]
