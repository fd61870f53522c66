"""The setting in which the treatment has hidden confounders, and a two-valued instrument identifies its effect."""

from ctbench.contracts import Draw, InstrumentSample, Method
from ctbench.problems.instrument.losses import LOSSES
from ctbench.problems.instrument.metric_table import METRICS
from ctbench.problems.interface import DrawScorer, LoggingPolicy, Problem


class Instrument(Problem):
    """Estimating the treatment's effect among the compliers with given covariates, or learning a policy for them."""

    sample_type = InstrumentSample
    metrics = METRICS
    hindsight_metrics = ("complier_rmse", "complier_average_error", "complier_regret")
    losses = LOSSES
    default_losses = {"policy": "offer-policy", "effects": "complier-loss"}
    method_checks = f"{__name__}.checks:InstrumentMethodChecks"
    dataset_checks = f"{__name__}.checks:InstrumentDatasetChecks"

    def accepts_method(self, method: type[Method]) -> bool:
        """Return whether `method` uses an instrument, or is one of the two references that estimate nothing."""
        return method is LoggingPolicy or method.predicts_no_effect or super().accepts_method(method)

    def get_default_metric(self, draw: Draw) -> str:
        if draw.truth is None:
            return "complier_loss"
        return "complier_rmse" if draw.test.goal == "effects" else "complier_regret"

    def build_scorer(self, draw: Draw, ranked_by: str) -> DrawScorer:
        from ctbench.problems.instrument.scorer import InstrumentScorer

        return InstrumentScorer(draw, ranked_by)
