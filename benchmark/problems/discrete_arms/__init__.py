"""The setting in which each row receives one of k discrete arms, and its outcome is observed."""

from ctbench.contracts import Draw, Sample
from ctbench.problems.discrete_arms.losses import LOSSES
from ctbench.problems.discrete_arms.metric_table import METRICS
from ctbench.problems.interface import DrawScorer, Problem


class DiscreteArms(Problem):
    """Estimating conditional average treatment effects (CATE), or learning a policy, with two or more arms."""

    sample_type = Sample
    metrics = METRICS
    hindsight_metrics = ("pehe", "ate_error", "accuracy", "kappa_coefficient", "value", "regret")
    losses = LOSSES
    default_losses = {"policy": "policy", "effects": "shrunk-dr-loss", "intervals": "shrunk-dr-loss"}
    method_checks = f"{__name__}.checks:MethodChecks"
    dataset_checks = f"{__name__}.checks:DatasetChecks"

    def get_default_metric(self, draw: Draw) -> str:
        if draw.truth is None:
            return "value_dr"
        return "pehe" if draw.test.goal == "effects" else "regret"

    def build_scorer(self, draw: Draw, ranked_by: str) -> DrawScorer:
        from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer

        return DiscreteArmsScorer(draw, ranked_by)
