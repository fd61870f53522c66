"""The two simulations of the tutorial "CATE meets ML"."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, draw_uniform_correlation_factor

Simulation = Literal[1, 2]
COVARIATE_COUNT = 20
X5_LEVELS = (-0.2, 0.0, 0.2, 0.6)
TRIAL_NOISE_SD = np.hypot(1, [0, 0.5])  # by arm


@dataclass
class Jacob(Family[Simulation]):
    """Two simulations whose control outcome consists of interactions, with new correlations in each draw.

    Everything is simulated. There are 20 covariates: normals under a uniformly random correlation matrix, and one with
    four levels. 1 is a randomised trial with a linear CATE and a known propensity score of 0.5. In 2 the interactions
    also drive treatment assignment, and the CATE is a sum of sines.

    Source: written from the formulas in the author's repository, QuantLet/Meta_learner-for-Causal-ML. No code or data
    is copied.

    Limits: the source alternates the arms of 1 and cycles the four levels down the rows, so that the level reveals the
    arm. Both are random here. Its effect in 1 has a random term, which counts here as noise in the treated arm.
    """

    name = "jacob"
    citation = "Jacob (2021). CATE meets ML. Digital Finance 3."
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int = parameters.declare_n(2000, "the default is the source's")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        factor = draw_uniform_correlation_factor(COVARIATE_COUNT, rng)
        x = rng.standard_normal((self.n + self.test_rows, COVARIATE_COUNT)) @ factor.T
        x[:, 4] = rng.choice(X5_LEVELS, len(x))
        x1, x2, x3, x4, x5 = x[:, :5].T
        interactions = x1 * x2 + x3 * x4
        control = interactions + x5
        if design == 1:
            trial = Population.from_trial(x, np.column_stack([control, control + 0.6 * (x1 + x2 + x3 + x4) + x5]))
            errors = TRIAL_NOISE_SD * rng.standard_normal((len(x), 1))
            return trial.draw_with_errors(rng, errors, test_rows=self.test_rows)
        effect = np.sin(x1 + x2 / 2 + x3 / 3) + 1.5 * np.cos(x4) + x5
        population = Population.from_cate(x, propensity=ndtr(interactions), control=control, effect=effect)
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)
