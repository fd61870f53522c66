"""One method's estimates on real data, pooled over the held-out rows of its folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctbench.contracts import Floats, Record
from ctbench.estimation.intervals import ALPHA, MeanEstimate, compute_unit_scores, linearize_cluster_totals
from ctbench.estimation.overlap import MAX_SINGLE_ARM_SHARE, MAX_VIOLATION_SHARE


class BoundedEstimate(NamedTuple):
    """A mean and its confidence interval, clipped to the metric's feasible range."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The held-out scores of one method.

    Attributes:
        folds: Its successful records. Those of protocol 1 score single rows, and have no outcome range and no
            overlap diagnostics.
    """

    folds: Sequence[Record]

    def has_scores(self, metric: str) -> bool:
        """Return whether there are folds, and all have per-row values of `metric`."""
        return bool(self.folds) and all(metric in fold.rows for fold in self.folds)

    @cached_property
    def row_count(self) -> int:
        """The number of scored rows in all folds."""
        return sum(map(_count_scored_rows, self.folds))

    def compute_unit_scores(self, metric: str) -> Floats:
        """Return one score of `metric` per independent unit, paired across methods. They average to the row mean."""
        values = self._concatenate(metric)
        if self.has_scores("size"):
            sizes = self._concatenate("size").astype(int)
            return linearize_cluster_totals(values * sizes, sizes)
        return compute_unit_scores(
            values, self._concatenate("cluster").astype(int) if self.has_scores("cluster") else None
        )

    def get_withheld_reason(self, metric: str) -> str | None:
        """Return the positivity violation that prevents estimating `metric`, or None. All value metrics share one."""
        if (proportion := self._average_diagnostic("one_armed")) > MAX_SINGLE_ARM_SHARE:
            return f"no overlap: {proportion:.0%} of rows could hardly have got another treatment than they did"
        name = "value_dr" if metric.startswith("value_") else metric
        if (proportion := self._average_diagnostic(f"unsupported_{name}")) > MAX_VIOLATION_SHARE:
            return f"no overlap: for {proportion:.0%} of rows it rests on a treatment that such rows hardly ever got"
        return None

    def clip_to_range(self, metric: str, value: float) -> float:
        """Clip a `value` of `metric`: a policy value to the outcomes' range, a gain to ± its width, a loss at 0."""
        min_outcome = min(fold.diagnostics.get("lowest_outcome", -np.inf) for fold in self.folds)
        max_outcome = max(fold.diagnostics.get("highest_outcome", np.inf) for fold in self.folds)
        if metric.startswith("value_"):
            return float(np.clip(value, min_outcome, max_outcome))
        if metric.startswith("gain"):
            return float(np.clip(value, min_outcome - max_outcome, max_outcome - min_outcome))
        return max(value, 0.0) if metric == "r_loss" else value

    def compute_max_influence(self, metric: str) -> float:
        """Return how far one influential outcome moves the mean of `metric`, in the fold where that is largest."""
        return max(fold.diagnostics.get(f"jump_{metric}", 0.0) for fold in self.folds) / self.row_count

    def estimate_mean(self, metric: str, alpha: float = ALPHA) -> BoundedEstimate | None:
        """Return the mean of `metric` with its 1 − `alpha` confidence interval, or None if missing or withheld."""
        is_available = self.has_scores(metric) and not self.get_withheld_reason(metric)
        if not is_available or len(scores := self.compute_unit_scores(metric)) < 2:
            return None
        estimate = MeanEstimate.from_scores(scores, self.compute_max_influence(metric))
        estimate = estimate.widen_for_correction(self._average_diagnostic(f"correction_{metric}"))
        estimate = estimate.widen_for_extrapolation(self._average_diagnostic(f"extrapolated_{metric}"))
        if self.has_scores("size"):  # the correlation within a batch is not recorded, so the largest is assumed
            estimate = estimate.adjust_for_cluster_sizes(self._concatenate("size").astype(int), correlation=1.0)
        mean, margin = self.clip_to_range(metric, estimate.value), estimate.compute_margin(alpha)
        return BoundedEstimate(mean, *(self.clip_to_range(metric, bound) for bound in (mean - margin, mean + margin)))

    def _average_diagnostic(self, name: str) -> float:
        """Return the mean of a diagnostic over the folds, weighted by their row counts. A missing one counts as 0."""
        folds = (fold for fold in self.folds if name in fold.diagnostics)
        total = sum(fold.diagnostics[name] * _count_scored_rows(fold) for fold in folds)
        return total / max(self.row_count, 1) if total else 0.0

    def _concatenate(self, name: str) -> Floats:
        return np.concatenate([fold.rows[name] for fold in self.folds], dtype=float)


def _count_scored_rows(fold: Record) -> int:
    return int(sum(fold.rows["size"])) if "size" in fold.rows else max(map(len, fold.rows.values()), default=0)
