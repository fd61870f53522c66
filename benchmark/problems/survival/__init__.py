"""The setting in which each row receives one of k discrete arms, and its time to an event may be right-censored."""

from ctbench.contracts import Draw, Sample, SurvivalSample
from ctbench.problems.discrete_arms import DiscreteArms
from ctbench.problems.interface import DrawScorer, Problem
from ctbench.problems.survival.metric_table import METRICS, SURVIVAL_KEYS


class CensoredSurvival(Problem):
    """Estimating the conditional difference in RMST, or in survival at a horizon.

    The outcomes are pseudo-outcomes, so the methods, tuning losses and held-out estimates of discrete arms all apply.
    Scores against the truth have keys of their own, which keeps them off the boards of uncensored outcomes.
    """

    sample_type = SurvivalSample
    other_method_types = (Sample,)
    metrics = METRICS
    hindsight_metrics = tuple(SURVIVAL_KEYS[key] for key in ("pehe", "ate_error", "regret"))
    losses = DiscreteArms.losses
    default_losses = DiscreteArms.default_losses
    method_checks = f"{__name__}.checks:MethodChecks"
    dataset_checks = f"{__name__}.checks:DatasetChecks"

    def get_default_metric(self, draw: Draw) -> str:
        key = DiscreteArms().get_default_metric(draw)
        return SURVIVAL_KEYS.get(key, key)

    def build_scorer(self, draw: Draw, ranked_by: str) -> DrawScorer:
        from ctbench.problems.survival.scorer import SurvivalScorer

        discrete_keys = {survival_key: key for key, survival_key in SURVIVAL_KEYS.items()}
        return SurvivalScorer(draw, discrete_keys.get(ranked_by, ranked_by))
