"""The synthetic settings on which Curth and van der Schaar compare neural meta-learners."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Setting = Literal["i", "ii", "iii"]
COVARIATE_COUNT = 25


@dataclass
class Curth(Family[Setting]):
    """Three simulations whose outcomes are sums of squares, and whose arms share all, some or none of their terms.

    Everything is simulated, from 25 normal covariates. In i the CATE is zero, and in ii treatment adds five terms; both
    are confounded by five of the ten terms of the control outcome. iii is randomised, and its potential outcomes depend
    on different covariates.

    Source: written from the formulas in the authors' package, CATENets. No code or data is copied, so no licence
    applies.

    Limits: no function here is linear, including the log-odds of treatment. The setups of the authors' NeurIPS paper
    are not included, since their covariate table is in no package. Methods are not told that iii is randomised.
    """

    name = "curth"
    citation = (
        "Curth and van der Schaar (2021). Nonparametric estimation of heterogeneous treatment effects: from theory to "
        "learning algorithms. AISTATS."
    )
    designs = get_args(Setting)
    default_draws = count_default_draws(designs)

    design: Setting | None = parameters.declare_design("The paper's setting")
    n: int = parameters.declare_n(1000, "the source has 1,000, 2,000, 5,000 and 10,000")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Setting, replication: int) -> Draw:
        rng = self.generator(design, replication)
        x = rng.standard_normal((self.n + self.test_rows, COVARIATE_COUNT))
        squares = x**2
        control = squares[:, :10].sum(axis=1)
        effects: dict[str, Floats | float] = {
            "i": 0.0,
            "ii": squares[:, 10:15].sum(axis=1),
            "iii": squares[:, 10:20].sum(axis=1) - control,
        }
        confounder = squares[:, :5].mean(axis=1)
        propensity = 0.5 if design == "iii" else expit(3 * (confounder - np.median(confounder)))
        population = Population.from_cate(x, propensity=propensity, control=control, effect=effects[design])
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)
