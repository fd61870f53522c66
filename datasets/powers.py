"""The high-dimensional scenarios of Powers and others."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

ScenarioNumber = Literal[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15, 16]


@dataclass(frozen=True)
class Scenario:
    """Y = m + (W − ½) τ + noise, where m and τ are among the paper's functions f1 to f8."""

    n: int
    d: int
    mean: str
    effect: str
    noise: float


# Scenarios 1 to 8, which 9 to 16 repeat with confounding.
SCENARIOS = (
    Scenario(n=200, d=400, mean="f8", effect="f1", noise=1),
    Scenario(n=200, d=400, mean="f5", effect="f2", noise=0.5),
    Scenario(n=300, d=300, mean="f4", effect="f3", noise=1),
    Scenario(n=300, d=300, mean="f7", effect="f4", noise=0.5),
    Scenario(n=400, d=200, mean="f3", effect="f5", noise=1),
    Scenario(n=400, d=200, mean="f1", effect="f6", noise=1),
    Scenario(n=1000, d=100, mean="f2", effect="f7", noise=2),
    Scenario(n=1000, d=100, mean="f6", effect="f8", noise=2),
)


@dataclass
class Powers(Family[ScenarioNumber]):
    """Fifteen simulations with 100 to 400 covariates, of which at most nine are relevant, and 200 to 1,000 rows.

    Everything is simulated. Odd covariates are normal and even ones binary. Scenarios 1 to 8 are randomised. 9 to 16
    repeat them with the log-odds of treatment equal to the expected control outcome, which gives poor overlap and often
    a small arm. In scenarios 1 and 9 the CATE is zero.

    Source: written from the formulas as a third party implements them, and not checked against the paper. No code or
    data is copied, so no licence applies.

    Limits: scenario 11 is omitted, since it treats 99% of 300 rows. Methods are not told which scenarios are
    randomised.
    """

    name = "powers"
    citation = (
        "Powers, Qian, Jung, Schuler, Shah, Hastie and Tibshirani (2018). Some methods for heterogeneous treatment "
        "effect estimation in high dimensions. Statistics in Medicine 37(11)."
    )
    designs = get_args(ScenarioNumber)
    default_draws = count_default_draws(designs)

    design: ScenarioNumber | None = parameters.declare_design("The paper's scenario")
    n: int | None = parameters.declare_n(None, "none means the scenario's value")
    d: int | None = parameters.declare_d(None, "none means the scenario's value", at_least=9)
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: ScenarioNumber, replication: int) -> Draw:
        rng = self.generator(design, replication)
        scenario = SCENARIOS[(design - 1) % len(SCENARIOS)]
        x = rng.standard_normal(((self.n or scenario.n) + self.test_rows, self.d or scenario.d))
        x[:, 1::2] = x[:, 1::2] > 0
        functions = _evaluate_functions(x)
        effect = functions[scenario.effect]
        control = functions[scenario.mean] - effect / 2
        propensity = expit(control) if design > len(SCENARIOS) else 0.5
        population = Population.from_cate(x, propensity=propensity, control=control, effect=effect)
        return population.draw(rng, noise=scenario.noise, test_rows=self.test_rows)


def _evaluate_functions(x: Floats) -> dict[str, Floats]:
    """Return the paper's functions f1 to f8 at each row of `x`."""
    x1, x2, x3, x4, x5, x6, x7, x8, x9 = x[:, :9].T
    f4 = 8 - 4 * x2 - 2 * x4 - x6  # the paper's sum of eight terms, simplified
    f5 = x1 + x3 + x5 + x7 + x8 + x9 - 2
    return {
        "f1": np.zeros(len(x)),
        "f2": 5.0 * (x1 > 1) - 5,
        "f3": 2 * x1 - 4,
        "f4": f4,
        "f5": f5,
        "f6": 4 * (x1 > 1) * (x3 > 0) + 4 * (x5 > 1) * (x7 > 0) + 2 * x8 * x9,
        "f7": (x1**2 + x2 + x3**2 + x4 + x5**2 + x6 + x7**2 + x8 + x9**2 - 11) / 2,
        "f8": (f4 + f5) / np.sqrt(2),
    }
