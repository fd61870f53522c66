"""The causal forest of R's grf."""

from dataclasses import dataclass

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ctbench.contracts import parameter
from ctbench.methods.adapters import from_command

GrfScript = from_command(
    "scripts/grf_causal_forest.R", predicts=["effects", "intervals"], conda="r-grf=2.6.1", helpers="grf_predictions.R"
)


@dataclass
class GrfCausalForest(GrfScript):  # type: ignore[misc, valid-type]
    """The causal forest of R's grf package, at grf's defaults.

    With more than two arms it is grf's multi-arm forest. Known propensity scores, sampling weights and clusters are
    passed to grf. The confidence interval for the ATE comes from its AIPW estimate.
    """

    name = "grf_causal_forest"
    citation = "Athey, Tibshirani and Wager (2019). Generalized random forests. The Annals of Statistics 47(2)."
    search_space = {
        "min_node_size": IntDistribution(1, 40, log=True),
        "sample_fraction": FloatDistribution(0.2, 0.5),
        "honesty": CategoricalDistribution([True, False]),
        "honesty_fraction": FloatDistribution(0.5, 0.8),
    }
    takes_weights = True
    cost = 6.0

    trees: int = parameter(2000, "num.trees: the number of trees", at_least=20)
    min_node_size: int = parameter(5, "min.node.size: the target minimum of rows per leaf", at_least=1)
    sample_fraction: float = parameter(0.5, "sample.fraction: the fraction of rows per tree", above=0, at_most=0.5)
    honesty: bool = parameter(True, "Whether a tree's splits and leaf estimates use separate rows")
    honesty_fraction: float = parameter(0.5, "honesty.fraction: the fraction used for splits", above=0, below=1)
