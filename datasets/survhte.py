"""The synthetic scenarios of SurvHTE-Bench."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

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

Scenario = Literal["C", "D", "E"]
Assignment = Literal["balanced", "unbalanced", "confounded", "no_overlap"]
HORIZONS = {"C": 10.0, "D": 0.3, "E": 7.0}
COVARIATE_COUNT = 5


@dataclass
class SurvHTE(Family[Scenario]):
    """Three simulations in which 39% to 91% of times are censored. The target is the restricted mean survival time.

    Everything is simulated, from five uniform covariates. Event times are Poisson counts in C and E, and log-normal in
    D. Each scenario is crossed with four assignments: trials that treat half (`balanced`) or 5% (`unbalanced`) of the
    rows, a `confounded` one, and one in which 40% of the rows have `no_overlap`.

    Source: written from the formulas in the authors' repository, Shahriarnz14/SurvHTE-Bench. No code or data is copied.

    Limits: the source's scenarios A and B are designs 2 and 1 of `cui`. Its four assignments with hidden confounding or
    informative censoring are left out. The horizons of 10, 0.3 and 7 are ours, and lie within almost every row's
    follow-up. The source scores against the difference of two random times, so its errors are on another scale.
    """

    name = "survhte"
    citation = "Noroozizadeh et al. (2026). SurvHTE-Bench."
    designs = get_args(Scenario)
    default_draws = 24

    design: Scenario | None = parameters.declare_design("The source's scenario")
    assignment: Assignment | None = parameter(None, "How arms are assigned; none cycles through all")
    n: int = parameters.declare_n(5000, "the source trains on 5,000 and validates on 2,500 more")
    test_rows: int = parameters.declare_test_rows(2500)

    def replicate(self, design: Scenario, replication: int) -> Draw:
        rng = self.generator(design, replication)
        x = rng.random((self.n + self.test_rows, COVARIATE_COUNT))
        propensities: dict[Assignment, Floats | float] = {
            "balanced": 0.5,
            "unbalanced": 0.05,
            "confounded": compute_beta_propensity(x[:, 0]),
            "no_overlap": np.digitize(x[:, 0], [0.2, 0.8]) / 2,
        }
        propensity = propensities[self.assignment or self.select_level(propensities, design, replication)]
        population = SurvivalPopulation(x, propensity, *simulate_times(design, x, rng), HORIZONS[design])
        return population.draw(rng, test_rows=self.test_rows)


def simulate_times(design: Scenario, x: Floats, rng: np.random.Generator) -> tuple[EventTimes, Floats]:
    """Return the distribution of the event times of `design` at `x` (n × d), and random censoring times."""
    x1, x2, x3, x4 = x.T[:4, :, None]
    is_low, root = x1 < 0.5, np.sqrt(x2)
    mean = x2**2 + x3 + 6 + 2 * (np.sqrt(x1) - 0.3) * ARMS
    match design:
        case "C":
            return PoissonTimes(mean), np.where(rng.random(x4.shape) < 0.6, np.inf, 1 + (x4 < 0.5))
        case "D":
            location = 0.3 - 0.5 * is_low + 0.5 * root + 0.2 * x3 + (1 - 0.8 * is_low - 0.8 * root) * ARMS
            log_hazard = -0.9 + 2 * root + 2 * x3 + (1.15 + 0.5 * is_low - 0.3 * root) * ARMS
            return LogNormalTimes(location), WeibullTimes(log_hazard, 2).sample(rng)
        case "E":
            return PoissonTimes(mean + 1), PoissonTimes(3 + np.logaddexp(0, 2 * x2 + x3)).sample(rng)
