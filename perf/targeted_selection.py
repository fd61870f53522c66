"""A development simulation of strong confounding: treatment follows a sparse, discontinuous prognosis.

ctbench run -m bart -d perf/targeted_selection.py
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

import ctbench
from ctbench.contracts import Scaler
from ctbench.datasets.families.population import Population

TEST_ROWS, ACTIVE_COVARIATES = 1000, 8


@dataclass
class TargetedSelection(ctbench.Dataset):
    """Steps, hinges and products of eight covariates, half of them 0/1, set a prognosis that decides the treatment."""

    name = "targeted_selection"

    n: int = ctbench.parameter(2500, "Training and validation rows", at_least=100)
    d: int = ctbench.parameter(40, "Covariates", at_least=ACTIVE_COVARIATES)

    def draw(self, number: int) -> ctbench.Draw:
        rng = np.random.default_rng(number)
        x = rng.normal(size=(self.n + TEST_ROWS, self.d))
        x[:, 1::2] = x[:, 1::2] > rng.uniform(-1, 1, self.d // 2)

        def draw_term():
            first, second = x[:, rng.choice(ACTIVE_COVARIATES, 2, replace=False)].T
            threshold = rng.uniform(0, 1)
            shapes = (
                first > threshold,
                np.maximum(first - threshold, 0),
                first * (second > threshold),
                np.cos(2 * first),
            )
            return Scaler.standard(values := 1.0 * shapes[rng.integers(len(shapes))]).apply(values)

        def draw_surface(term_count):
            return sum(rng.choice([-1, 1]) * draw_term() for _ in range(term_count)) / np.sqrt(term_count)

        prognosis = draw_surface(5)
        propensity = 0.02 + 0.96 * expit(2 * prognosis + 0.5 * draw_surface(2))
        effect = 1 + rng.choice([0.1, 0.7]) * draw_surface(2)
        population = Population.from_cate(x, propensity=propensity, control=3 * prognosis, effect=effect)
        return population.draw(rng, noise=rng.choice([0.7, 2.0]), test_rows=TEST_ROWS)
