"""The multi-arm simulations of the E-learning paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ctbench.contracts import Draw, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Misspecification = Literal[
    "plain",
    "baseline",
    "propensity",
    "noise",
    "baseline_propensity",
    "baseline_noise",
    "propensity_noise",
    "baseline_propensity_noise",
]
MIN_EFFECT_MODIFIERS = 5


@dataclass
class MoLiu(Family[Misspecification]):
    """Eight multi-arm simulations with linear CATEs, which cross violations of a linear model's other assumptions.

    Everything is simulated, from normal covariates, with new coefficients in each draw. In `plain` the baseline is
    linear, the propensity scores are logistic and the noise is homoskedastic. Any other design names the parts that
    differ: an exponential `baseline`, a `propensity` proportional to √|x|, or `noise` whose standard deviation is
    log-normal. Methods are ranked by regret.

    Source: written from the formulas in the authors' repository, harrymok/E-Learning. No code or data is copied.

    Limits: the exponential baseline is centred by its population mean, where the source uses the sample's.
    """

    name = "mo_liu"
    citation = (
        "Mo and Liu (2022). Efficient learning of optimal individualized treatment rules for heteroscedastic or "
        "misspecified treatment-free effect models. JRSS B 84(2)."
    )
    designs = get_args(Misspecification)
    default_draws = count_default_draws(designs)

    design: Misspecification | None = parameters.declare_design("The misspecified parts")
    n: int = parameters.declare_n(400, "the source has 100 to 1,600")
    d: int = parameters.declare_d(10, "the source has 10, 50 and 100", at_least=MIN_EFFECT_MODIFIERS)
    arms: int = parameter(3, "Number of arms; the source has 2, 3, 5 and 7", at_least=2, at_most=50)
    test_rows: int = parameters.declare_test_rows(1000)

    def __post_init__(self) -> None:
        if self.arms > self.d:
            raise ValueError(f"arms must be at most d, which is {self.d}; found {self.arms}.")

    def replicate(self, design: Misspecification, replication: int) -> Draw:
        rng = self.generator(design, replication)
        modifier_count = max(MIN_EFFECT_MODIFIERS, self.arms)
        directions = rng.standard_normal((1 + modifier_count, self.arms))
        directions /= np.linalg.norm(directions, axis=0)
        coefficients = (directions - directions.mean(axis=1, keepdims=True)) / np.sqrt(1 - 1 / self.arms)

        x = rng.standard_normal((self.n + self.test_rows, self.d))
        arm_covariates = x[:, : self.arms]
        log_normals = np.exp(np.sqrt(2) * arm_covariates)  # their mean is e
        terms = log_normals - np.e if "baseline" in design else np.sqrt(self.arms) * arm_covariates
        outcomes = terms.mean(axis=1, keepdims=True) + coefficients[0] + x[:, :modifier_count] @ coefficients[1:]
        odds = np.sqrt(np.abs(arm_covariates)) if "propensity" in design else np.exp(arm_covariates / 2)
        errors = (log_normals if "noise" in design else 1.0) * rng.standard_normal((len(x), 1))
        population = Population(x, outcomes, odds / odds.sum(axis=1, keepdims=True), "policy")
        return population.draw_with_errors(rng, errors, test_rows=self.test_rows)
