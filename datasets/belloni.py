"""An approximately sparse linear simulation from the literature on double machine learning."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population, build_autoregressive_correlation, draw_correlated_normals


@dataclass
class Belloni(Dataset):
    """A linear CATE that also drives treatment assignment, with poor overlap and a pure-noise control outcome.

    Everything is simulated, from correlated normal covariates. The j-th has a coefficient proportional to 1 / j². The
    CATE has mean 0 and standard deviation 1, and a tenth of the propensity scores lie outside (0.05, 0.95).

    Source: written from `make_irm_data` in the Python package DoubleML, at its defaults. No code or data is copied.

    Limits: this is a third party's version, which has not been checked against the paper. The control outcome does not
    depend on the covariates.
    """

    name = "belloni"
    citation = (
        "After Belloni, Chernozhukov, Fernández-Val and Hansen (2017). Program evaluation and causal inference with "
        "high-dimensional data. Econometrica 85."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(500, "the default is the source's")
    d: int = parameters.declare_d(20, "the default is the source's", at_least=1)
    test_rows: int = parameters.declare_test_rows(500)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        correlation = build_autoregressive_correlation(self.d, 0.5)
        x = draw_correlated_normals(self.n + self.test_rows, correlation, rng)
        coefficients = 1 / np.arange(1, self.d + 1) ** 2
        effect = x @ coefficients / np.sqrt(coefficients @ correlation @ coefficients)
        propensity = expit(np.pi / np.sqrt(3) * effect)
        population = Population.from_cate(x, propensity=propensity, control=np.zeros(len(x)), effect=effect)
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)
