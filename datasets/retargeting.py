"""The simulations of the paper on retargeted policy learning."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, assign_arms

Simulation = Literal[
    "linear_stationary", "linear_inward", "linear_outward", "warped_stationary", "warped_inward", "warped_outward"
]
TEST_EXPONENTS = {"stationary": 1.0, "inward": 2.0, "outward": 0.5}


@dataclass
class Retargeting(Family[Simulation]):
    """Six simulations with very poor overlap, and with covariate shift in the test rows of four.

    Everything is simulated, from two uniform covariates. Half of the propensity scores lie outside (0.05, 0.95). The
    optimal policy is `linear` in the observed covariates, unless these are `warped` to their signed square roots. The
    test rows are `stationary`, or shifted `inward`, where overlap is good, or `outward`. Methods are ranked by regret.

    Source: written from the formulas in the author's repository, CausalML/RetargetedPolicyLearning. No code or data is
    copied.

    Limits: validation rows follow the training distribution, so no method can observe the shift.
    """

    name = "retargeting"
    citation = "Kallus (2021). More efficient policy learning via optimal retargeting. JASA 116(534)."
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The covariates and the shift")
    n: int = parameters.declare_n(2000, "the source goes up to 20,000")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        observation, shift = design.split("_")
        latent = rng.uniform(-1, 1, (self.test_rows + self.n, 2))
        latent[: self.test_rows] = _raise_magnitude(latent[: self.test_rows], TEST_EXPONENTS[shift])

        x = _raise_magnitude(latent, 0.5) if observation == "warped" else latent
        x1, x2 = latent.T
        effect = x1 + x2 + 0.25
        population = Population.from_cate(x, propensity=ndtr(3.5 * x1), control=x1, effect=effect, goal="policy")
        t = assign_arms(population.propensities, rng)
        y = population.get_means(t) + rng.standard_normal(len(t))
        return population.split_in_order(t, y, np.arange(len(t)), test_rows=self.test_rows)


def _raise_magnitude(values: Floats, exponent: float) -> Floats:
    """Return sign(`values`) |`values`| ^ `exponent`."""
    return np.asarray(np.sign(values) * np.abs(values) ** exponent)
