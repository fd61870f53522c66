"""The simulations of the X-learner paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, build_vine_factor

Simulation = Literal[1, 2, 3, 4, 5]


@dataclass
class Kunzel(Family[Simulation]):
    """Five randomised simulations with correlated covariates, designed to separate the S-, T- and X-learners.

    Everything is simulated, with new correlations and coefficients in each draw. In 1, only 1% are treated and the CATE
    is a step function. In 2 the arms have unrelated, steep linear outcomes, and in 3 opposite non-linear ones. The CATE
    is zero in 4, which is linear, and in 5, which is linear in three pieces. 4 has five covariates, the others 20.

    Source: written from the components of the authors' R package, causalToolbox. No code or data is copied, so no
    licence applies. Which components make which simulation, and with how many covariates, has not been checked against
    the paper. The package itself puts the step of 1 at 0.5 for our 0.1, halves the CATE of 3, and uses every covariate
    in each piece of 5.

    Limits: the default sample sizes are ours, and methods do not receive the propensity score. The sixth simulation is
    omitted, as it repeats `grf:design=aw1`.
    """

    name = "kunzel"
    citation = (
        "Künzel, Sekhon, Bickel and Yu (2019). Metalearners for estimating heterogeneous treatment effects using "
        "machine learning. PNAS 116(10)."
    )
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int | None = parameters.declare_n(
        None, "none means 1,000, or 5,000 for simulation 1, which then treats about 50"
    )
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        n = self.n or (5000 if design == 1 else 1000)
        d = 5 if design == 4 else 20
        partial_correlations = 2 * rng.beta(10, 10, (d, d)) - 1
        factor = rng.permutation(build_vine_factor(partial_correlations))
        x = rng.standard_normal((n + self.test_rows, d)) @ factor.T
        control, effect = _draw_surfaces(design, x, rng)
        population = Population.from_cate(x, propensity=0.01 if design == 1 else 0.5, control=control, effect=effect)
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)


def _draw_surfaces(simulation: Simulation, x: Floats, rng: np.random.Generator) -> tuple[Floats, Floats | float]:
    """Return the control outcome μ₀ and the CATE τ."""
    d = x.shape[1]
    x1, x2 = x[:, :2].T
    match simulation:
        case 1:
            return x @ rng.uniform(-5, 5, d) + 5 * (x1 > 0.5), 8.0 * (x2 > 0.1)
        case 2:
            control, treated = rng.uniform(1, 30, (2, d)) @ x.T
            return control, treated - control
        case 3:
            effect = 4 * expit(12 * (x1 - 0.5)) * expit(12 * (x2 - 0.5))
            return -effect / 2, effect
        case 4:
            return x @ rng.uniform(1, 30, d), 0.0
        case 5:
            terms = x[:, :15] * rng.uniform(-15, 15, 15)
            low, middle, high = (piece.sum(axis=1) for piece in np.split(terms, 3, axis=1))
            x20 = x[:, 19]
            return np.select([x20 < -0.4, x20 > 0.4], [low, high], middle), 0.0
