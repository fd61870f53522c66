"""A one-dimensional simulation from the literature on sensitivity analysis."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population


@dataclass
class KallusMaoZhou(Dataset):
    """One covariate, a sinusoidal CATE, and noise that is bimodal and heteroskedastic.

    Everything is simulated. An unobserved sign shifts the outcome by between 0 and 4, more as the covariate grows.

    Source: written from the formulas in the repository anndvision/quince. No code or data is copied.

    Limits: this is a third party's version, which has not been checked against the paper. There the unobserved sign
    also changes the propensity score. Here it does not, so unconfoundedness holds and the CATE is identified.
    """

    name = "kallus_mao_zhou"
    citation = (
        "After Kallus, Mao and Zhou (2019). Interval estimation of individual-level causal effects under unobserved "
        "confounding. AISTATS."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(1000, "about 60% are treated")
    test_rows: int = parameters.declare_test_rows(500)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        x = rng.uniform(-2, 2, (self.n + self.test_rows, 1))
        treated = x[:, 0] + 1 - 2 * np.sin(2 * x[:, 0])
        propensity = expit(0.75 * x[:, 0] + 0.5)
        population = Population.from_cate(x, propensity=propensity, control=-treated, effect=2 * treated)
        errors = rng.choice([-1, 1], x.shape) * (2 + x) + rng.standard_normal(x.shape)
        return population.draw_with_errors(rng, errors, test_rows=self.test_rows)
