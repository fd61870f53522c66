"""The simulation of the orthogonal random forest paper, with a binary treatment."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

ModifierCount = Literal[1, 2]
CONFOUNDER_COUNT = 5


@dataclass
class Oprescu(Family[ModifierCount]):
    """Two small simulations with a large, smooth CATE and sparse linear confounding.

    Everything is simulated, from uniform covariates and uniform noise. The CATE is an exponential plus a sine, of one
    covariate in design 1 and of one each in design 2. Each draw selects five confounders and their weights.

    Source: written from `make_heterogeneous_data` in the Python package DoubleML. No code or data is copied.

    Limits: this is a third party's version, which has not been checked against the paper. About 70% are treated, and in
    some draws a few rows have a propensity score of 1, which violates positivity.
    """

    name = "oprescu"
    citation = "After Oprescu, Syrgkanis and Wu (2019). Orthogonal random forest for causal inference. ICML."
    designs = get_args(ModifierCount)
    default_draws = count_default_draws(designs)

    design: ModifierCount | None = parameters.declare_design("The number of effect modifiers")
    n: int = parameters.declare_n(200, "the default is the source's")
    d: int = parameters.declare_d(30, "the default is the source's", at_least=CONFOUNDER_COUNT)
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: ModifierCount, replication: int) -> Draw:
        rng = self.generator(design, replication)
        confounder_indices = rng.choice(self.d, CONFOUNDER_COUNT, replace=False)
        outcome_weights, treatment_weights = rng.random((2, CONFOUNDER_COUNT)) * [[1], [0.3]]
        x = rng.random((self.n + self.test_rows, self.d))
        confounders = x[:, confounder_indices]
        population = Population.from_cate(
            x,
            propensity=np.minimum(1, (1 + confounders @ treatment_weights) / 2),
            control=confounders @ outcome_weights,
            effect=np.exp(2 * x[:, 0]) + 3 * np.sin(4 * x[:, design - 1]),
        )
        return population.draw_with_errors(rng, rng.uniform(-1, 1, (len(x), 1)), test_rows=self.test_rows)
