"""The four setups on which Nie and Wager compare the R-learner with other meta-learners."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Setup = Literal["A", "B", "C", "D"]


@dataclass
class NieWager(Family[Setup]):
    """Four small simulations, each designed to favour a different kind of meta-learner.

    Everything is simulated. A has a complex baseline and propensity score with a simple CATE. B is a randomised trial.
    C has strong confounding and a constant CATE. In D the two potential outcomes are unrelated.

    Source: written from the formulas of the paper's experiments in the authors' R package, rlearner. No code or data is
    copied, so no licence applies.

    Limits: at most five covariates are relevant, and the noise is normal. The default is one setting of the paper's
    grid. The paper reports the square of `pehe`, and tests on n rows. As there, methods do not receive the propensity
    score in B.
    """

    name = "nie_wager"
    citation = "Nie and Wager (2021). Quasi-oracle estimation of heterogeneous treatment effects. Biometrika 108(2)."
    designs = get_args(Setup)
    default_draws = count_default_draws(designs)

    design: Setup | None = parameters.declare_design("The paper's setup")
    n: int = parameters.declare_n(500, "the paper has 500 and 1,000")
    d: int = parameters.declare_d(6, "the paper has 6 and 12", at_least=5)
    noise: float = parameters.declare_noise(1.0, "the paper has 0.5, 1, 2 and 4")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Setup, replication: int) -> Draw:
        rng = self.generator(design, replication)
        shape = (self.n + self.test_rows, self.d)
        x = rng.random(shape) if design == "A" else rng.standard_normal(shape)
        propensity, baseline, effect = _compute_surfaces(design, x)
        population = Population.from_cate(x, propensity=propensity, control=baseline - effect / 2, effect=effect)
        return population.draw(rng, noise=self.noise, test_rows=self.test_rows)


def _compute_surfaces(setup: Setup, x: Floats) -> tuple[Floats | float, Floats, Floats | float]:
    """Return the propensity score e, the baseline b and the CATE τ, where Y = b + (W − ½) τ + noise."""
    x1, x2, x3, x4, x5 = x[:, :5].T
    match setup:
        case "A":
            sine = np.sin(np.pi * x1 * x2)
            baseline = sine + 2 * (x3 - 0.5) ** 2 + x4 + 0.5 * x5
            return np.clip(sine, 0.1, 0.9), baseline, (x1 + x2) / 2
        case "B":
            baseline = np.maximum(x1 + x2, x3).clip(min=0) + (x4 + x5).clip(min=0)
            return 0.5, baseline, x1 + np.logaddexp(0, x2)
        case "C":
            return expit(-x2 - x3), 2 * np.logaddexp(0, x1 + x2 + x3), 1.0
        case "D":
            treated, control = (x1 + x2 + x3).clip(min=0), (x4 + x5).clip(min=0)
            return 1 / (1 + np.exp(-x1) + np.exp(-x2)), (treated + control) / 2, treated - control
