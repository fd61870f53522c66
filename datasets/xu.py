"""The simulations of the chapter on meta-learners for survival outcomes."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ctbench.contracts import Draw, Floats, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.event_times import ARMS, SurvivalPopulation, WeibullTimes
from ctbench.datasets.families.family import Family

Simulation = Literal[
    "linear_1_linear_1", "linear_25_linear_1", "linear_25_linear_25",
    "steps_1_linear_1", "steps_25_linear_1", "steps_25_linear_25",
    "steps_1_steps_1", "steps_25_steps_1", "steps_25_steps_25",
]  # fmt: skip
COVARIATE_COUNT = 25
HORIZON = 0.2
TREATED_SHARES = (0.5, 0.05)
CENSORING_LOG_HAZARD = np.log(16)


@dataclass
class Xu(Family[Simulation]):
    """Nine trials with right-censored times. The target is the probability of surviving beyond 0.2.

    Everything is simulated, from 25 normal covariates. Event times follow Cox's model, and censoring is independent of
    everything. A design names the form of the control's log hazard and then that of the effect on it: `linear` or in
    `steps`, and in 1 covariate or in all 25.

    Source: written from the formulas in the authors' repository, som-shahlab/survlearners. No code or data is copied.

    Limits: the source caps event times at 2, which censoring all but always precedes. Its variations of the censoring
    and of the size of the effect are left out.
    """

    name = "xu"
    citation = (
        "Xu, Ignatiadis, Sverdrup, Fleming, Wager and Shah (2023). Treatment heterogeneity with survival outcomes. "
        "Handbook of Matching and Weighting Adjustments for Causal Inference."
    )
    designs = get_args(Simulation)
    default_draws = 27

    design: Simulation | None = parameters.declare_design("The forms of the baseline and of the effect")
    n: int = parameters.declare_n(5000, "the default is the source's")
    treated_share: float | None = parameter(
        None, "The propensity score; none alternates 0.5 and 0.05", at_least=0.01, at_most=0.99
    )
    test_rows: int = parameters.declare_test_rows(2000)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng, words = self.generator(design, replication), design.split("_")
        x = rng.standard_normal((self.n + self.test_rows, COVARIATE_COUNT))
        baseline, modifier = _compute_form(x, words[0], words[1], 0), _compute_form(x, words[2], words[3], 1)
        event_times = WeibullTimes(baseline[:, None] - (0.5 + modifier[:, None]) * ARMS, 0.5)
        censoring_times = WeibullTimes(np.full((len(x), 1), CENSORING_LOG_HAZARD), 2).sample(rng)
        propensity = self.treated_share or self.select_level(TREATED_SHARES, design, replication)
        population = SurvivalPopulation(x, propensity, event_times, censoring_times, HORIZON, "survival")
        return population.draw(rng, test_rows=self.test_rows)


def _compute_form(x: Floats, form: str, width: str, column: int) -> Floats:
    """Return the function `form` (n) of the covariate with index `column` if `width` is "1", and else of all."""
    values = x if form == "linear" else 1.0 * (x > 0.5)
    if width == "1":
        return values[:, column]
    if form == "linear":
        return np.asarray(values.sum(axis=1) / 5)
    return np.asarray(0.99 * values[:, 0] + 0.33 * (values[:, 1::2] * values[:, 2::2]).sum(axis=1))
