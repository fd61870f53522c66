"""The simulations of the paper on causal survival forests."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, ndtr

from ctbench.contracts import Draw, Floats, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.event_times import (
    ARMS,
    EventTimes,
    LogNormalTimes,
    PoissonTimes,
    SurvivalPopulation,
    WeibullTimes,
    compute_beta_propensity,
)
from ctbench.datasets.families.family import Family
from ctbench.datasets.families.population import build_autoregressive_correlation, draw_correlated_normals

Simulation = Literal[1, 2, 3, 4]
HORIZONS = {1: 1.5, 2: 2.0, 3: 15.0, 4: 3.0}
CORRELATIONS = (0.0, 0.5)
TIME_DECIMALS = 2


@dataclass
class Cui(Family[Simulation]):
    """Four confounded simulations with right-censored times. The target is the restricted mean survival time (RMST).

    Everything is simulated. There are 15 uniform covariates, of which three matter. Event times are log-normal in 1,
    follow Cox's model in 2, and are Poisson counts in 3 and 4. Censoring depends on the covariates in all but 2, and is
    heavy in 4. The horizons are 1.5, 2, 15 and 3, and times are rounded to 0.01.

    Source: written from the formulas in the R package grf (GPL-3), whose `generate_causal_survival_data` calls them
    type1 to type4. No code or data is copied.

    Limits: the truth is exact, where the source simulates it. Times are not truncated at the horizon, so a method may
    use later events. The source's second target, survival at an earlier time, is left out.
    """

    name = "cui"
    citation = (
        "Cui, Kosorok, Sverdrup, Wager and Zhu (2023). Estimating heterogeneous treatment effects with right-censored "
        "data via causal survival forests. Journal of the Royal Statistical Society B 85(2)."
    )
    designs = get_args(Simulation)
    default_draws = 24

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int = parameters.declare_n(2000, "the source has 500 to 5,000")
    d: int = parameters.declare_d(15, "the default is the source's", at_least=3)
    correlation: float | None = parameter(
        None, "Correlation of neighbouring covariates' normal scores; none alternates 0 and 0.5", at_least=0, below=1
    )
    test_rows: int = parameters.declare_test_rows(2000)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng, decay = self.generator(design, replication), self.correlation
        decay = self.select_level(CORRELATIONS, design, replication) if decay is None else decay
        x = ndtr(draw_correlated_normals(self.n + self.test_rows, build_autoregressive_correlation(self.d, decay), rng))
        propensity = expit(x[:, 0]) * expit(x[:, 1]) if design == 4 else compute_beta_propensity(x[:, 0])
        population = SurvivalPopulation(x, propensity, *_simulate_times(design, x, rng), HORIZONS[design])
        return population.draw(rng, test_rows=self.test_rows, decimals=TIME_DECIMALS)


def _simulate_times(design: Simulation, x: Floats, rng: np.random.Generator) -> tuple[EventTimes, Floats]:
    """Return the distribution of the event times, and random censoring times."""
    x1, x2, x3 = x.T[:3, :, None]
    is_low, root = x1 < 0.5, np.sqrt(x2)
    match design:
        case 1:
            location = -1.85 - 0.8 * is_low + 0.7 * root + 0.2 * x3 + (0.7 - 0.4 * is_low - 0.4 * root) * ARMS
            log_hazard = -1.75 - 0.5 * root + 0.2 * x3 + (1.15 + 0.5 * is_low - 0.3 * root) * ARMS
            return LogNormalTimes(location), WeibullTimes(log_hazard, 2).sample(rng)
        case 2:
            return WeibullTimes(x1 + (x2 - 0.5) * ARMS, 0.5), rng.uniform(0, 3, x1.shape)
        case 3:
            mean = x2**2 + x3 + 6 + 2 * (np.sqrt(x1) - 0.3) * ARMS
            return PoissonTimes(mean), PoissonTimes(12 + np.logaddexp(0, x3)).sample(rng)
        case 4:
            mean = x2 + x3 + (x1 - 0.3).clip(min=0) * ARMS
            return PoissonTimes(mean), PoissonTimes(1 + np.logaddexp(0, x3)).sample(rng)
