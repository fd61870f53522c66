"""One row of a board: the scores of a series and their summary statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctbench.contracts import Floats, Record
from ctbench.leaderboard.held_out import HeldOutScores
from ctbench.leaderboard.inference import MIN_RELIABLE_SCORE_COUNT, Interval, compute_bootstrap_t_interval
from ctbench.leaderboard.labels import get_external_versions, get_paper_score, get_tags, has_private_data, is_reference
from ctbench.problems import METRICS


@dataclass(frozen=True, eq=False)
class BoardRow:
    """One series (a method with its settings, on one dataset), scored by one metric.

    Attributes:
        label: The method's display name.
        metric: The metric's key.
        records: One record per draw, in draw order.
        missing_count: The number of the board's draws that it lacks.
        rank: Its rank, which requires a score on every draw of the board.
        is_possible_best: For a ranked row, whether no rival beats it significantly. Tables show this as a star.
        excess_pseudovalues: On a board of several designs, one value per draw, whose mean is `relative_excess`.
    """

    label: str
    metric: str
    records: tuple[Record, ...]
    missing_count: int
    rank: int | None = None
    is_possible_best: bool | None = None
    excess_pseudovalues: Floats | None = None

    @property
    def first_record(self) -> Record:
        """A record that represents the fields common to the series."""
        return self.records[0]

    @property
    def method(self) -> str:
        return self.first_record.method

    @cached_property
    def is_reference(self) -> bool:
        return is_reference(self.method)

    @cached_property
    def successes(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @cached_property
    def failures(self) -> list[Record]:
        return [record for record in self.records if record.status != "ok"]

    @cached_property
    def default_row(self) -> BoardRow | None:
        """The unranked row of a tuned method at its default parameters, or None if its records do not hold one."""
        if not any(record.at_defaults for record in self.successes):
            return None
        records = [r.to_untuned() or replace(r, status="failed", metrics={}) for r in self.successes]
        return BoardRow(self.label, self.metric, tuple(records), self.missing_count + len(self.failures))

    @cached_property
    def held_out(self) -> HeldOutScores:
        return HeldOutScores(self.successes)

    @cached_property
    def withheld_reason(self) -> str | None:
        """Why real data cannot support the estimate, or None. A withheld row has no mean, interval or rank."""
        return self.held_out.get_withheld_reason(self.metric)

    @cached_property
    def scores(self) -> Floats:
        """One score per independent unit: a draw or, on real data, a batch of held-out rows."""
        if self.held_out.has_scores(self.metric):
            return self.held_out.compute_unit_scores(self.metric)
        return np.array(self._get_values(self.metric))

    @cached_property
    def mean(self) -> float | None:
        if self.withheld_reason or not len(self.scores):
            return None
        return self.held_out.clip_to_range(self.metric, float(self.scores.mean()))

    @property
    def median(self) -> float | None:
        return None if self.mean is None else float(np.median(self._get_values(self.metric)))

    @property
    def standard_error(self) -> float | None:
        return float(self.scores.std(ddof=1) / np.sqrt(len(self.scores))) if len(self.scores) > 1 else None

    @cached_property
    def interval(self) -> Interval | None:
        """The 95% confidence interval of `mean`."""
        if len(self.scores) < 2:
            return None
        if not self.successes[0].rows:
            return METRICS[self.metric].clip_interval(compute_bootstrap_t_interval(self.scores))
        estimate = self.held_out.estimate_mean(self.metric)  # the folds are not independent units
        return None if estimate is None else (estimate.low, estimate.high)

    @cached_property
    def relative_excess(self) -> float | None:
        """How far the row is behind each design's best, from 0 to 1. Tables call this "Behind best"."""
        values = self.excess_pseudovalues
        return None if values is None or not len(values) else float(np.clip(values.mean().round(12), 0, 1))

    @cached_property
    def excess_interval(self) -> Interval | None:
        """The 95% confidence interval of `relative_excess` over draws, conditional on the designs."""
        if self.excess_pseudovalues is None or len(self.excess_pseudovalues) < 2:
            return None
        low, high = compute_bootstrap_t_interval(self.excess_pseudovalues)
        return max(low, 0.0), min(high, 1.0)

    @property
    def seconds_per_draw(self) -> float | None:
        """The mean CPU time of a successful draw, tuning included."""
        return sum(record.seconds for record in self.successes) / len(self.successes) if self.successes else None

    @property
    def seconds_per_fit(self) -> float | None:
        fit_count = sum(record.fits for record in self.successes)
        return sum(record.seconds for record in self.successes) / fit_count if fit_count else None

    @property
    def paper_score(self) -> float | None:
        return get_paper_score(self.first_record.dataset, self.metric, self.method)

    def compute_mean(self, metric: str) -> float | None:
        """Return the mean of `metric` over draws, or None unless every successful draw has it."""
        values = self._get_values(metric)
        return float(np.mean(values)) if values and len(values) == len(self.successes) else None

    def to_dict(self) -> dict[str, Any]:
        """Return the row's fields for JSON and CSV output."""
        low, high = self.interval or (None, None)
        excess_low, excess_high = self.excess_interval or (None, None)
        return {
            "dataset": self.first_record.dataset,
            "method": self.method,
            "metric": self.metric,
            "rank": self.rank,
            "mean": self.mean,
            "low": low,
            "high": high,
            "median": self.median,
            "withheld": self.withheld_reason,
            "draws": len(self.successes),
            "failed": len(self.failures),
            "missing": self.missing_count,
            "tied_with_leader": self.is_possible_best,
            "approximate": len(self.scores) < MIN_RELIABLE_SCORE_COUNT,
            "seconds_per_fit": self.seconds_per_fit,
            "paper": self.paper_score,
            "paper_data_is_private": None if self.paper_score is None else has_private_data(self.first_record.dataset),
            **self.first_record.settings.to_dict(),
            "fingerprint": self.first_record.fingerprint,
            "label": self.label,
            "ours": "ours" in get_tags(self.method),
            "outdated": self.first_record.outdated_reason,
            "seconds_per_draw": self.seconds_per_draw,
            "behind": self.relative_excess,
            "behind_low": excess_low,
            "behind_high": excess_high,
            "external": get_external_versions(self.records),
        }

    def _get_values(self, metric: str) -> list[float]:
        return [record.metrics[metric] for record in self.successes if metric in record.metrics]
