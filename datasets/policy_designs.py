"""Simulations from two papers on learning policies."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Simulation = Literal["zhou", "zhao1", "zhao3", "zhao4"]

# Of `zhou`: a row for each region, and a column for each arm.
REGION_OUTCOMES = np.array([[3, 2, 1], [1.5, 2, 1.5], [-1.5, 0, 1.5]])
REGION_PROPENSITIES = np.array([[0.2, 0.6, 0.2], [0.2, 0.6, 0.2], [0.4, 0.2, 0.4]])


@dataclass
class PolicyDesigns(Family[Simulation]):
    """Four simulations from the policy learning literature, ranked by regret.

    Everything is simulated. `zhou` has three arms and ten uniform covariates, two of which define three regions with
    their own expected outcomes and propensity scores. The others are scenarios 1, 3 and 4 of Zhao and others: two-arm
    randomised trials with 50 uniform covariates and a known propensity score of 0.5. The CATE is positive for 87% of
    rows, on one side of a line, in `zhao1`; for 16%, within a ring, in `zhao3`; and for 93% in `zhao4`.

    Source: `zhou` is written from the formulas of `gen_data_mapl` in the R package policytree. Zhao's are written from
    a third party's implementation, and not checked against the paper. No code or data is copied, so no licence applies.

    Limits: in Zhao's scenarios a constant policy is nearly optimal, and the default sample size is ours. Their scenario
    2 is omitted, since its CATE is nowhere positive. Regret is against the optimal policy, where policytree's figures
    are against the best tree.
    """

    name = "policy_designs"
    citation = (
        "Zhou, Athey and Wager (2023). Offline multi-action policy learning. Operations Research 71(1). "
        "Zhao, Zeng, Rush and Kosorok (2012). Estimating individualized treatment rules using outcome weighted "
        "learning. JASA 107(499)."
    )
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int | None = parameters.declare_n(None, "none means 400, or 1,000 for zhou, whose source goes up to 2,500")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        if design == "zhou":
            x = rng.random(((self.n or 1000) + self.test_rows, 10))
            return _build_zhou_population(x).draw(rng, noise=2.0, test_rows=self.test_rows)
        x = rng.uniform(-1, 1, ((self.n or 400) + self.test_rows, 50))
        return _build_zhao_population(design, x).draw(rng, noise=1.0, test_rows=self.test_rows)


def _build_zhou_population(x: Floats) -> Population:
    """Return three regions: 0 is a rectangle, 2 is quarter ellipses in two opposite corners, and 1 is the rest."""
    x5, x7 = x[:, 4], x[:, 6]
    in_rectangle = (x5 < 0.6) & (x7 > 0.35)
    in_low_corner = np.hypot(x5 / 0.6, x7 / 0.35) < 1
    in_high_corner = np.hypot((x5 - 1) / 0.4, (x7 - 1) / 0.35) < 1
    region = np.select([in_rectangle, in_low_corner | in_high_corner], [0, 2], 1)
    return Population(x, REGION_OUTCOMES[region], REGION_PROPENSITIES[region], goal="policy")


def _build_zhao_population(scenario: Simulation, x: Floats) -> Population:
    """Return a trial with Y = 1 + 2 x1 + x2 + x3 / 2 + A h + noise, where A is −1 in arm 0 and +1 in arm 1."""
    x1, x2, x3, _, x5, x6, x7, x8 = x[:, :8].T
    h = {
        "zhao1": 0.442 * (1 - x1 - x2),
        "zhao3": (0.5 - x1**2 - x2**2) * (x1**2 + x2**2 - 0.3),
        "zhao4": 1 - x1**3 + np.exp(x3**2 + x5) + 0.6 * x6 - (x7 + x8) ** 2,
    }[scenario]
    baseline = 1 + 2 * x1 + x2 + x3 / 2
    outcomes = np.column_stack([baseline - h, baseline + h])
    return Population.from_trial(x, outcomes, "policy")
