"""The simulations of the Bayesian causal forest paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Shape = Literal["linear_constant", "linear_varying", "nonlinear_constant", "nonlinear_varying"]
LEVEL_MEANS = np.array([2, -1, -4])  # g, for x5 = 1, 2 and 3


@dataclass
class Hahn(Family[Shape]):
    """Four small simulations of targeted selection: the propensity score rises with the control outcome.

    Everything is simulated. Three covariates are normal, one is binary, and one has the levels 1, 2 and 3. A design's
    name gives the shape of the control outcome, then of the CATE. The "linear" outcome has one interaction.

    Source: written from the formulas as the paper's discussants implement them (ebprado/BCF-discussion-paper). No code
    or data is copied, so no licence applies.

    Limits: the sample sizes and the noise have not been checked against the paper. The source adds an unobserved
    uniform variable to each propensity score. Its mean replaces it here, which leaves the data's distribution the same.
    """

    name = "hahn"
    citation = (
        "Hahn, Murray and Carvalho (2020). Bayesian regression tree models for causal inference. "
        "Bayesian Analysis 15(3)."
    )
    designs = get_args(Shape)
    default_draws = count_default_draws(designs)

    design: Shape | None = parameters.declare_design("The shapes of the control outcome and the CATE")
    n: int = parameters.declare_n(250, "500 is the other usual size")
    noise: float = parameters.declare_noise(1.0, "that of the CATE is 0 or 1.41")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Shape, replication: int) -> Draw:
        rng = self.generator(design, replication)
        row_count = self.n + self.test_rows
        x1, x2, x3 = rng.standard_normal((3, row_count))
        x4 = rng.integers(0, 2, row_count)
        x5 = rng.integers(1, 4, row_count)

        g = LEVEL_MEANS[x5 - 1]
        control = 1 + g + x1 * x3 if design.startswith("linear") else -6 + g + 6 * np.abs(x3 - 1)
        effect = 3.0 if design.endswith("constant") else 1 + 2 * x2 * x4
        propensity = 0.8 * ndtr(3 * control / control.std(ddof=1) - x1 / 2) + 0.1

        x = np.column_stack([x1, x2, x3, x4, x5]).astype(float)
        population = Population.from_cate(x, propensity=propensity, control=control, effect=effect)
        return population.draw(rng, noise=self.noise, test_rows=self.test_rows)
