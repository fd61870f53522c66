"""A high-dimensional simulation from the literature on double machine learning with a continuous dose."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Dataset, Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.doses import simulate_dose_draw
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import draw_correlated_normals

DOSE_RANGE = (-1.5, 1.5)


@dataclass
class ColangeloLee(Dataset):
    """A quadratic dose-response curve, with approximately sparse confounding among 100 covariates.

    Everything is simulated, from normal covariates whose neighbours are correlated. The j-th has a coefficient
    proportional to 1 / j² in both the dose and the outcome. The first also modifies the slope and the noise. Methods
    are ranked by the error of the average curve, which is 1.2 a + a² at the dose a.

    Source: written from `dgp2` in the authors' repository, KColangelo/Double-ML-Continuous-Treatment. No code or data
    is copied.

    Limits: the dose is unbounded. Curves are scored from −1.5 to 1.5, where 92% of the doses lie.
    """

    name = "colangelo_lee"
    citation = (
        "Colangelo and Lee (2025). Double debiased machine learning nonparametric inference with continuous treatments."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(1000, "the source has 1,000 and 10,000")
    d: int = parameters.declare_d(100, "the default is the source's", at_least=1)
    test_rows: int = parameters.declare_test_rows(500)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        correlation = np.eye(self.d) + (np.eye(self.d, k=1) + np.eye(self.d, k=-1)) / 2
        x = draw_correlated_normals(self.n + self.test_rows, correlation, rng)
        x1, confounder = x[:, :1], x @ (1 / np.arange(1, self.d + 1)[:, None] ** 2)
        dose = ndtr(3 * confounder) + 0.75 * rng.standard_normal(x1.shape) - 0.5

        def compute_response(doses: Floats) -> Floats:
            return np.asarray(1.2 * doses + doses**2 + doses * x1 + 1.2 * confounder)

        return simulate_dose_draw(
            x, dose, compute_response, rng, dose_range=DOSE_RANGE, noise=0.5 + ndtr(x1), test_rows=self.test_rows
        )

    def ranked_by(self) -> str:
        return "curve_error"
