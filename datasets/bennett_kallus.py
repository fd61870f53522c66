"""The random scenarios of the paper on efficient surrogate-loss policy learning."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Scenario = Literal["linear", "quadratic"]


@dataclass
class BennettKallus(Family[Scenario]):
    """Two confounded arms whose outcomes are random linear or quadratic functions, ranked by regret.

    Everything is simulated, from two normal covariates. Each draw has new standard normal coefficients for each arm's
    outcome and for the log-odds of treatment.

    Source: written from the formulas in the authors' repository, CausalML/ESPRM. No code or data is copied.

    Limits: overlap is very poor in many quadratic draws, and in some draws one arm is optimal for nearly all rows. The
    source gives its methods further samples for tuning and for nuisance models.
    """

    name = "bennett_kallus"
    citation = (
        "Bennett and Kallus (2020). Efficient policy learning from surrogate-loss classification reductions. ICML."
    )
    designs = get_args(Scenario)
    default_draws = count_default_draws(designs)

    design: Scenario | None = parameters.declare_design("The degree of the functions")
    n: int = parameters.declare_n(1000, "the source has 100 to 10,000")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Scenario, replication: int) -> Draw:
        rng = self.generator(design, replication)
        coefficients = rng.standard_normal((3, 3 if design == "linear" else 6))
        x = rng.standard_normal((self.n + self.test_rows, 2))
        x1, x2 = x.T
        features = np.array([np.ones(len(x)), x1, x2, x1**2, 2 * x1 * x2, x2**2])
        control, treated, control_log_odds = coefficients @ features[: coefficients.shape[1]]
        population = Population.from_cate(
            x, propensity=expit(-control_log_odds), control=control, effect=treated - control, goal="policy"
        )
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)
