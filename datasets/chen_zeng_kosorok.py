"""The dose-finding simulations of the paper on outcome weighted learning with a continuous dose."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtr, ndtri

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.doses import simulate_dose_draw
from ctbench.datasets.families.family import Family, count_default_draws

Scenario = Literal[1, 2, 4]
MAX_DOSE = 2.0
PRESCRIPTION_ERROR = 0.5  # the standard deviation of scenario 4's doses around the best, before truncation


@dataclass
class ChenZengKosorok(Family[Scenario]):
    """Three dose-finding simulations, in which the outcome falls with the distance from each row's best dose.

    Everything is simulated, from uniform covariates, with doses between 0 and 2. In scenario 1 the best dose is linear
    in two of 30 covariates, and the loss is quadratic. In 2 it is nonlinear in three of ten, and the loss is absolute.
    Both are randomised. Scenario 4 is 2 with doses that are drawn near the best. Methods are ranked by regret.

    Source: written from the formulas in lz2379/Kernel_Assisted_Learning. No code or data is copied.

    Limits: this is a third party's version, which has not been checked against the paper. Scenario 3 is not included.
    """

    name = "chen_zeng_kosorok"
    citation = "After Chen, Zeng and Kosorok (2016). Personalized dose finding using outcome weighted learning. JASA."
    designs = get_args(Scenario)
    default_draws = count_default_draws(designs)

    design: Scenario | None = parameters.declare_design("The source's scenario")
    n: int = parameters.declare_n(400, "the default is our choice")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Scenario, replication: int) -> Draw:
        rng = self.generator(design, replication)
        x = rng.uniform(-1, 1, (self.n + self.test_rows, 30 if design == 1 else 10))
        x1, x2, x3, x4, x5, _, x7 = np.hsplit(x[:, :7], 7)
        if design == 1:
            best_dose, best_outcome = 1 + (x1 + x2) / 2, 8 + 4 * x1 - 2 * x2 - 2 * x3
        else:
            best_dose = 0.6 * (np.abs(x1) > 0.5) + x4**2 + np.log1p(np.abs(x7)) / 2
            best_outcome = 8 + 4 * np.cos(2 * np.pi * x2) - 2 * x4 - 8 * x5**3
        if design == 4:
            low, high = (ndtr((bound - best_dose) / PRESCRIPTION_ERROR) for bound in (0, MAX_DOSE))
            dose = best_dose + PRESCRIPTION_ERROR * ndtri(rng.uniform(low, high))
        else:
            dose = rng.uniform(0, MAX_DOSE, best_dose.shape)

        def compute_response(doses: Floats) -> Floats:
            distance = np.abs(best_dose - doses)
            return np.asarray(best_outcome - (25 * distance**2 if design == 1 else 15 * distance))

        return simulate_dose_draw(
            x, dose, compute_response, rng, dose_range=(0, MAX_DOSE), noise=1.0, test_rows=self.test_rows, goal="policy"
        )
