"""The scorer of one draw of censored survival data."""

from ctbench.contracts import Model, SurvivalSample
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.problems.interface import Scores
from ctbench.problems.survival.metric_table import SURVIVAL_KEYS


class SurvivalScorer(DiscreteArmsScorer):
    """Scores pseudo-outcomes as discrete arms' outcomes are scored. `ranked_by` is a key of that setting too.

    Scores against the truth are renamed. The records of real data are exactly those of discrete arms.
    """

    def score(self, model: Model) -> Scores:
        return self._rename_scores(super().score(model))

    def score_logging_policy(self) -> Scores:
        return self._rename_scores(super().score_logging_policy())

    def compute_traits(self) -> dict[str, float]:
        """Add to a simulation's traits the share of the methods' rows that are censored before the horizon."""
        traits, rows = super().compute_traits(), self._fitting_rows
        assert isinstance(rows, SurvivalSample)
        if self.draw.truth is None:
            return traits
        return traits | {"censored": round(float((~rows.event & (rows.time < rows.horizon)).mean()), 4)}

    def _rename_scores(self, scores: Scores) -> Scores:
        if self.draw.truth is None:
            return scores
        return Scores({SURVIVAL_KEYS[key]: value for key, value in scores.metrics.items() if key in SURVIVAL_KEYS})
