"""A randomised trial with a binary outcome, after the paper on modified covariates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Dataset, Draw, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population, build_exchangeable_correlation, draw_correlated_normals

MAIN_COEFFICIENTS = np.array([0, 0, -1, 1, -1, 1, -1, 1, -1, 1]) / 4
INTERACTION_COEFFICIENTS = np.array([1, -1, 1, -1]) / 2


@dataclass
class Tian(Dataset):
    """A randomised trial with a probit outcome, whose CATE is positive for half of the rows and negative for the rest.

    Everything is simulated, from normal covariates. Eight have main effects, and four interact with the arm. The
    propensity score of 0.5 is known.

    Source: written from `sim_pte` in Guelman's R package uplift. No code or data is copied.

    Limits: this is a third party's version, which has not been checked against the paper. The package's code and help
    page give opposite signs for the main effects, and the code is followed. Arms are drawn independently, where the
    source splits the rows exactly in half.
    """

    name = "tian"
    citation = (
        "After Tian, Alizadeh, Gentles and Tibshirani (2014). A simple method for estimating interactions between a "
        "treatment and a large number of covariates. JASA 109(508)."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(1000, "the default is the source's")
    d: int = parameters.declare_d(20, "the first ten are relevant", at_least=10)
    correlation: float = parameter(0.0, "Correlation of every pair of covariates", at_least=0, at_most=0.99)
    test_rows: int = parameters.declare_test_rows(500)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        correlation = build_exchangeable_correlation(self.d, self.correlation)
        x = draw_correlated_normals(self.n + self.test_rows, correlation, rng)
        main_effect, interaction = x[:, :10] @ MAIN_COEFFICIENTS, x[:, :4] @ INTERACTION_COEFFICIENTS
        probits = np.column_stack([main_effect - interaction, main_effect + interaction]) / np.sqrt(2)
        return Population.from_trial(x, ndtr(probits)).draw_binary(rng, test_rows=self.test_rows)
