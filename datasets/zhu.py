"""The dose-finding simulations of the paper on kernel assisted learning."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.doses import simulate_dose_draw
from ctbench.datasets.families.family import Family, count_default_draws

Variant = Literal[
    "plain",
    "steep",
    "baseline",
    "steep_baseline",
    "confounded",
    "steep_confounded",
    "baseline_confounded",
    "steep_baseline_confounded",
]


@dataclass
class Zhu(Family[Variant]):
    """Eight dose-finding simulations with one covariate, in which the best dose is a logistic function of it.

    Everything is simulated. The outcome falls with the squared distance from the best dose, expit(b x). In `plain` b is
    0.5, the best outcome is 0, and the dose is uniform between 0 and 1. Any other design names what differs: a `steep`
    rule with b = 1, a periodic `baseline`, or a `confounded` dose with a beta distribution. Methods are ranked by
    regret.

    Source: written from the formulas in the authors' repository, lz2379/Kernel_Assisted_Learning. No code or data is
    copied.

    Limits: the authors' method is told that the rule is logistic, and the methods here are not.
    """

    name = "zhu"
    citation = "Zhu, Lu, Kosorok and Song (2020). Kernel assisted learning for personalized dose finding. KDD."
    designs = get_args(Variant)
    default_draws = count_default_draws(designs)

    design: Variant | None = parameters.declare_design("What differs from the plain design")
    n: int = parameters.declare_n(400, "the source has 400 and 800")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Variant, replication: int) -> Draw:
        rng = self.generator(design, replication)
        x = rng.standard_normal((self.n + self.test_rows, 1))
        logit = x if "steep" in design else x / 2
        baseline = 1 + np.cos(2 * np.pi * x) / 2 if "baseline" in design else 0.0
        dose = rng.beta(2 * np.exp(logit), 2) if "confounded" in design else rng.random(x.shape)

        def compute_response(doses: Floats) -> Floats:
            return np.asarray(baseline - 10 * (doses - expit(logit)) ** 2)

        return simulate_dose_draw(
            x, dose, compute_response, rng, dose_range=(0, 1), noise=0.5, test_rows=self.test_rows, goal="policy"
        )
