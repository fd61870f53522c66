"""The X-learner of Uber's CausalML."""

from dataclasses import dataclass

from optuna.distributions import FloatDistribution, IntDistribution

from ctbench.contracts import parameter
from ctbench.methods.adapters import from_command

CausalMLScript = from_command(
    "scripts/causalml_x_learner.py", pypi=["causalml==0.19.0", "xgboost==3.5.1", "scikit-learn==1.10.0"], python="3.12"
)


@dataclass
class CausalMLXLearner(CausalMLScript):  # type: ignore[misc, valid-type]
    """CausalML's X-learner on XGBoost, as in that package's quick start.

    The defaults are XGBoost's. It estimates propensity scores with CausalML's elastic net, even where they are known.
    """

    name = "causalml_x_learner"
    citation = "Chen, Harinen, Lee, Yung and Zhao (2020). CausalML: Python package for causal machine learning."
    search_space = {
        "max_depth": IntDistribution(1, 6),
        "learning_rate": FloatDistribution(0.02, 0.3, log=True),
        "min_child_weight": FloatDistribution(1, 30, log=True),
    }
    cost = 1.0

    n_estimators: int = parameter(100, "Trees per XGBoost model", at_least=1)
    max_depth: int = parameter(6, "Maximum depth of a tree", at_least=1)
    learning_rate: float = parameter(0.3, "Shrinkage of each tree", above=0, at_most=1)
    min_child_weight: float = parameter(1.0, "Minimum sum of Hessians per leaf", at_least=0)
