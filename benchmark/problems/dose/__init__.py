"""The setting in which each row receives a continuous dose, and responses are predicted on a grid of doses."""

from ctbench.contracts import DoseSample, Draw, Method
from ctbench.problems.dose.losses import LOSSES
from ctbench.problems.dose.metrics import METRICS
from ctbench.problems.interface import DrawScorer, LoggingPolicy, Problem


class ContinuousDose(Problem):
    """Estimating each row's dose-response curve, or choosing its dose."""

    sample_type = DoseSample
    metrics = METRICS
    hindsight_metrics = ("rmise", "curve_error", "dose_regret", "value")
    losses = LOSSES
    default_losses = {"outcomes": "dose-factual", "effects": "dose-r-loss", "policy": "dose-policy"}
    method_checks = f"{__name__}.checks:MethodChecks"
    dataset_checks = f"{__name__}.checks:DatasetChecks"

    def accepts_method(self, method: type[Method]) -> bool:
        return method is LoggingPolicy or super().accepts_method(method)

    def get_default_metric(self, draw: Draw) -> str:
        if draw.truth is None:
            return "value_dr"
        return "rmise" if draw.test.goal == "effects" else "dose_regret"

    def build_scorer(self, draw: Draw, ranked_by: str) -> DrawScorer:
        from ctbench.problems.dose.scorer import DoseScorer

        return DoseScorer(draw, ranked_by)
