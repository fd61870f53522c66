"""The development simulations of the methods for a continuous dose. Draws 1 to 18 chose their defaults.

ctbench run -m dose_bart -d perf/dose_simulations.py
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

import ctbench
from ctbench.contracts import Goal, Scaler
from ctbench.datasets.families.doses import simulate_dose_draw

ACTIVE_COVARIATES = 6


@dataclass
class DoseSimulations(ctbench.Dataset):
    """Six shapes of curve in turn, with a random size, noise, confounding, baseline and effect modifiers."""

    name = "dose_simulations"

    goal: Goal = ctbench.parameter("effects", "Whether to rank by the curves' error (effects) or by regret (policy)")
    test_rows: int = ctbench.parameter(300, "Test rows", at_least=50)

    def draw(self, number: int) -> ctbench.Draw:
        index = number - 1
        rng = np.random.default_rng([99, index])
        column_count, row_count = rng.choice([3, 8, 20, 40]), rng.choice([300, 500, 900])
        x = rng.normal(size=(row_count + self.test_rows, column_count))
        if index % 4 == 1:
            x[:, 2::2] = x[:, 2::2] > 0.4

        def draw_function(size):
            z = x[:, rng.choice(min(column_count, ACTIVE_COVARIATES), size, replace=False)]
            weights, form = rng.normal(size=size), rng.integers(4)
            values = (
                z @ weights,
                np.sin(1.3 * z + 3 * rng.random()) @ weights,
                np.tanh(z @ weights) + 0.5 * z[:, 0] * z[:, 1],
                (z > 0.3) @ weights + 0.3 * z[:, 0],
            )[form]
            return Scaler.standard(values).apply(values)[:, None]

        baseline, modifier, amplitude = draw_function(3), draw_function(2), draw_function(2)
        confounding = rng.choice([0, 0.6, 1.2]) * (0.8 * baseline + 0.6 * modifier)
        dose = expit(0.8 * (confounding + rng.normal(size=baseline.shape)))
        curve = (
            lambda a: 3 * a * (1 + 0.5 * modifier),
            lambda a: 3 * a / (a + 0.25 * np.exp(0.6 * modifier)) - 2 * a**2,
            lambda a: 2.5 * np.exp(-(((a - 0.5 - 0.15 * modifier) / 0.25) ** 2)),
            lambda a: np.sin(5 * a + 0.5 * modifier) * (1 + 0.3 * amplitude),
            lambda a: 2 * expit(14 * (a - 0.45 - 0.12 * modifier)) - 1.5 * a,
            lambda a: 4 * a * (1 - a) + a * modifier,
        )[index % 6]
        return simulate_dose_draw(
            x,
            dose,
            lambda doses: baseline + curve(doses),
            rng,
            dose_range=tuple(np.quantile(dose, [0.01, 0.99])),
            noise=rng.choice([0.3, 0.7, 1.2]),
            test_rows=self.test_rows,
            goal=self.goal,
        )
