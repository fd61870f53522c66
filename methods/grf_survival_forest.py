"""The causal survival forest of R's grf."""

from dataclasses import dataclass

from optuna.distributions import FloatDistribution, IntDistribution

from ctbench.contracts import Limits, parameter
from ctbench.methods.adapters import from_command

GrfScript = from_command(
    "scripts/grf_survival_forest.R",
    predicts=["effects", "intervals"],
    conda="r-grf=2.6.1",
    helpers="grf_predictions.R",
    setting="survival",
)


@dataclass
class GrfSurvivalForest(GrfScript):  # type: ignore[misc, valid-type]
    """The causal survival forest of R's grf package, at grf's defaults but for the grid of times.

    Known propensity scores, sampling weights and clusters are passed to grf. Its survival and censoring forests take
    time in proportion to the number of distinct times, so they get a coarser grid, as grf's manual advises. The
    confidence interval for the ATE comes from its doubly robust estimate.
    """

    name = "grf_survival_forest"
    citation = (
        "Cui, Kosorok, Sverdrup, Wager and Zhu (2023). Estimating heterogeneous treatment effects with right-censored "
        "data via causal survival forests. Journal of the Royal Statistical Society B 85(2)."
    )
    search_space = {"min_node_size": IntDistribution(1, 40, log=True), "sample_fraction": FloatDistribution(0.2, 0.5)}
    limits = Limits(max_arms=2)
    takes_weights = True
    cost = 8.0

    trees: int = parameter(2000, "num.trees: the number of trees", at_least=20)
    min_node_size: int = parameter(5, "min.node.size: the target minimum of rows per leaf", at_least=1)
    sample_fraction: float = parameter(0.5, "sample.fraction: the fraction of rows per tree", above=0, at_most=0.5)
    grid_times: int = parameter(200, "The most times in failure.times, which are quantiles", at_least=10)
