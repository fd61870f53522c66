"""The restricted mean survival time (RMST), or survival at the horizon, at multiples of a baseline hazard."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Floats
from ctbench.contracts.settings import SurvivalTarget
from ctbench.contracts.types import stored_as

MAX_LOG_RATIO = 10.0
LOG_RATIOS = np.linspace(-MAX_LOG_RATIO, MAX_LOG_RATIO, 401)
MAX_STEPS = 500  # of a survival curve; a longer one is averaged over groups of its steps


@stored_as("hazard_periods")
@dataclass(frozen=True, eq=False)
class HazardPeriods:
    """A baseline hazard up to the horizon, in m periods. A row's hazard is a constant multiple of it within each.

    The area under a period's survival curve is tabulated, so a model holds no training row's time.

    Attributes:
        hazards: The baseline hazard that accumulates in each period (m).
        areas: For each period and each of `LOG_RATIOS`, the area under a survival curve that starts it at 1.
        target: What `predict_target` returns.
    """

    hazards: Floats
    areas: Floats
    target: SurvivalTarget

    @classmethod
    def from_baseline(cls, event_times: Floats, baseline: Floats, ends: Floats, target: SurvivalTarget) -> Self:
        """Divide a step function into periods, each of which includes its end.

        Args:
            event_times: The times of the steps, ascending.
            baseline: The cumulative hazard: 0, and then its value at each of `event_times`.
            ends: The periods' ends (m), ascending. The last is the horizon.
            target: "rmst" or "survival".
        """
        counts = np.concatenate([[0], np.searchsorted(event_times, ends, side="right")])
        areas = []
        for start, end, first, last in zip([0, *ends[:-1]], ends, counts[:-1], counts[1:], strict=True):
            durations = np.diff(event_times[first:last], prepend=start, append=end)
            hazards = baseline[first : last + 1] - baseline[first]
            groups = np.arange(len(hazards)) * min(len(hazards), MAX_STEPS) // len(hazards)
            totals = np.bincount(groups, durations)
            mean_hazards = np.bincount(groups, durations * hazards) / np.where(totals > 0, totals, 1)
            areas.append(np.exp(-np.outer(np.exp(LOG_RATIOS), mean_hazards)) @ totals)
        return cls(np.diff(baseline[counts]), np.array(areas), target)

    def predict_target(self, log_ratios: Floats) -> Floats:
        """Return the target (n) of rows with the given log hazard ratios in each period (n × m)."""
        survival, rmst = np.ones(len(log_ratios)), np.zeros(len(log_ratios))
        clipped = np.clip(log_ratios, -MAX_LOG_RATIO, MAX_LOG_RATIO)
        for hazard, areas, values in zip(self.hazards, self.areas, clipped.T, strict=True):
            rmst += survival * np.interp(values, LOG_RATIOS, areas)
            survival *= np.exp(-hazard * np.exp(values))
        return rmst if self.target == "rmst" else survival
