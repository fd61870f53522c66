"""The two simulations of the DR-learner paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Simulation = Literal["piecewise", "wide"]
WIDE_COVARIATE_COUNT = 500
ACTIVE_COVARIATE_COUNT = 50


@dataclass
class Kennedy(Family[Simulation]):
    """Two confounded simulations with a complex outcome and a zero CATE, which penalise differencing two fits.

    Everything is simulated. `piecewise` has one covariate and a piecewise polynomial outcome, with a propensity score
    of 0.1 below zero and 0.9 above. `wide` has 500 covariates and a binary outcome; the first 50 drive both the outcome
    and treatment assignment.

    Source: written from the formulas as a third party implements them. No code or data is copied, so no licence
    applies. The sample size, and that the same 50 covariates drive both, have not been checked against the paper.

    Limits: predicting a zero effect is exact here, so this family only shows which methods estimate spurious effects.
    """

    name = "kennedy"
    citation = (
        "Kennedy (2023). Towards optimal doubly robust estimation of heterogeneous causal effects. "
        "Electronic Journal of Statistics 17(2)."
    )
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int = parameters.declare_n(2000, "about half are treated")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        return self._simulate_piecewise(rng) if design == "piecewise" else self._simulate_wide(rng)

    def _simulate_piecewise(self, rng: np.random.Generator) -> Draw:
        x = rng.uniform(-1, 1, self.n + self.test_rows)
        control = np.select(
            [x <= -0.5, x <= 0, x <= 0.5], [(x + 2) ** 2 / 2, x / 2 + 0.875, 1.075 - 5 * (x - 0.2) ** 2], x + 0.125
        )
        population = Population.from_cate(x[:, None], propensity=0.5 + 0.4 * np.sign(x), control=control, effect=0.0)
        return population.draw(rng, noise=0.2 - 0.1 * np.cos(2 * np.pi * x), test_rows=self.test_rows)

    def _simulate_wide(self, rng: np.random.Generator) -> Draw:
        x = rng.standard_normal((self.n + self.test_rows, WIDE_COVARIATE_COUNT))
        log_odds = x[:, :ACTIVE_COVARIATE_COUNT].sum(axis=1) / np.sqrt(ACTIVE_COVARIATE_COUNT)
        population = Population.from_cate(x, propensity=expit(log_odds / 2), control=expit(log_odds), effect=0.0)
        return population.draw_binary(rng, test_rows=self.test_rows)
