"""A three-arm simulation from the paper on tree-based reinforcement learning."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population


@dataclass
class Tao(Dataset):
    """Three confounded arms whose optimal policy is a small tree, ranked by regret.

    Everything is simulated, from five normal covariates. Two determine the optimal arm, and the outcome falls
    exponentially with the squared distance from that arm.

    Source: written from the example in the authors' repository, Team-Wang-Lab/T-RL. No code or data is copied.

    Limits: the source has two stages of treatment, and this is the first alone.
    """

    name = "tao"
    citation = (
        "Tao, Wang and Almirall (2018). Tree-based reinforcement learning for estimating optimal dynamic treatment "
        "regimes. Annals of Applied Statistics 12."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(500, "the default is the source's")
    test_rows: int = parameters.declare_test_rows(1000)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        x = rng.standard_normal((self.n + self.test_rows, 5))
        x1, x2, _, x4, x5 = np.hsplit(x, 5)
        best_arm = (x1 > -1) * np.digitize(x2, [-0.5, 0.5])
        outcomes = np.exp(1.5 + 0.3 * x4 - np.abs(1.5 * x1 - 2) * (np.arange(3) - best_arm) ** 2)
        propensities = softmax(np.hstack([np.zeros_like(x1), x4 + x1, x5 - x1]) / 2, axis=1)
        return Population(x, outcomes, propensities, "policy").draw(rng, noise=1.0, test_rows=self.test_rows)
