"""The example trials of PRISM, a framework for finding subgroups."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, logit

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, build_exchangeable_correlation, draw_correlated_normals

Outcome = Literal["normal", "binary"]
SUBGROUP_EFFECTS = np.array([[0, 0.25], [0.45, 0.65]])  # by x1 > 0 and x2 > 0; twice as large on the log-odds


@dataclass
class PRISM(Family[Outcome]):
    """Two randomised trials with four subgroups, which two of 50 covariates define.

    Everything is simulated, from normal covariates with correlation 0.1. The CATE is a step function of each of the
    first two, and five have linear main effects. In `binary` both act on the log-odds. The propensity score of 0.5 is
    known.

    Source: written from `generate_subgrp_data` in the authors' R package, StratifiedMedicine. No code or data is
    copied.

    Limits: the source's true CATE for `binary` ignores the main effects. Here it is the risk difference. The source
    also standardises its standard normal covariates in each sample, which is omitted here.
    """

    name = "prism"
    citation = (
        "Jemielita and Mehrotra (2019). PRISM: patient response identifiers for stratified medicine. arXiv:1912.03337."
    )
    designs = get_args(Outcome)
    default_draws = count_default_draws(designs)

    design: Outcome | None = parameters.declare_design("The kind of outcome")
    n: int = parameters.declare_n(800, "the default is the source's")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Outcome, replication: int) -> Draw:
        rng = self.generator(design, replication)
        x = draw_correlated_normals(self.n + self.test_rows, build_exchangeable_correlation(50, 0.1), rng)
        x1, x2, x3, _, x5, _, x7 = x[:, :7].T
        shifts = np.outer(SUBGROUP_EFFECTS[1 * (x1 > 0), 1 * (x2 > 0)], [0, 1])
        if design == "normal":
            control = 1.5 + 0.15 * x1 + 0.2 * x2 + 0.1 * (x3 + x5 + x7)
            return Population.from_trial(x, control[:, None] + shifts).draw(rng, noise=1.0, test_rows=self.test_rows)
        log_odds = logit(0.3) + 0.5 * (x1 + x2) + 0.3 * (x3 + x5 + x7)
        trial = Population.from_trial(x, expit(log_odds[:, None] + 2 * shifts))
        return trial.draw_binary(rng, test_rows=self.test_rows)
