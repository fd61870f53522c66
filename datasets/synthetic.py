"""A configurable simulation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from ctbench.contracts import Dataset, Draw, Floats, Goal, Sample, Scaler, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.population import assign_arms

ACTIVE_COVARIATE_COUNT = 5  # the other covariates are irrelevant
EXPLORATION = 0.1  # the probability of a uniformly random arm, which guarantees positivity at any confounding


@dataclass
class Synthetic(Dataset):
    """Simulated data with parameters for sample size, arms, confounding, noise and the shape of the CATE.

    Everything is simulated. Covariates are independent standard normals, of which the first five are relevant. Each
    draw has its own control outcome, with linear and non-linear terms and standard deviation 1. Higher arms are more
    probable where the control outcome is high. An arm's ATE is between 0.5 and 1.5, and its CATE has standard deviation
    1 unless it is constant.
    """

    name = "synthetic"
    default_draws = 30

    n: int = parameter(1000, "Number of rows", at_least=50, at_most=1_000_000)
    d: int = parameter(10, "Number of covariates", at_least=1, at_most=1000)
    arms: int = parameter(2, "Number of arms", at_least=2, at_most=50)
    confounding: float = parameters.declare_confounding(1.0)
    noise: float = parameter(1.0, "Standard deviation of the outcome noise", at_least=0, at_most=1e6)
    effect: Literal["none", "constant", "linear", "nonlinear"] = parameter("nonlinear", "The shape of the CATE")
    goal: Goal = parameters.declare_goal()

    def __post_init__(self) -> None:
        if (cell_count := self.n * (self.d + self.arms)) > 100_000_000:
            raise ValueError(f"n × (d + arms) must be at most 100,000,000; found {cell_count:,}.")

    def draw(self, number: int) -> Draw:
        # Separate streams, so that changing one parameter leaves the other parts of a draw unchanged.
        row_rng, surface_rng, assignment_rng, split_rng = np.random.default_rng(number).spawn(4)
        x = row_rng.standard_normal((self.d, self.n)).T
        reference_rows = surface_rng.standard_normal((5000, min(self.d, ACTIVE_COVARIATE_COUNT)))
        inputs = np.vstack([x[:, :ACTIVE_COVARIATE_COUNT], reference_rows])

        def draw_surface(linear_weight: float, nonlinear_weight: float) -> Floats:
            """Return a random function, standardised on the reference rows so that the sample does not affect it."""
            u1, u2, u3, u4 = (inputs @ _draw_direction(surface_rng, inputs.shape[1]) for _ in range(4))
            values = linear_weight * u1 + nonlinear_weight * (np.sin(2 * u2) + 0.5 * u3 * u4 + (u4 > 0.5))
            return Scaler.standard(values[self.n :]).apply(values[: self.n])

        baseline = draw_surface(linear_weight=1.0, nonlinear_weight=0.7)
        outcomes = np.tile(baseline[:, None], self.arms)
        for arm in range(1, self.arms):
            ate = surface_rng.uniform(0.5, 1.5)
            heterogeneity = draw_surface(1, 0) if self.effect == "linear" else draw_surface(0.3, 1)
            if self.effect == "constant":
                outcomes[:, arm] += ate
            elif self.effect != "none":
                outcomes[:, arm] += ate + heterogeneity

        softmax_policy = softmax(self.confounding * np.outer(baseline, np.linspace(0, 1, self.arms)), axis=1)
        policy = (1 - EXPLORATION) * softmax_policy + EXPLORATION / self.arms
        t = assign_arms(policy, assignment_rng)
        y = outcomes[np.arange(self.n), t] + self.noise * assignment_rng.standard_normal(self.n)
        return Draw.split(Sample(x, t, y, self.arms, goal=self.goal), outcomes, split_rng, logging_policy=policy)


def _draw_direction(rng: np.random.Generator, size: int) -> Floats:
    """Return a random unit vector that is dominated by one or two covariates."""
    weights = rng.standard_normal(size) ** 3
    return np.asarray(weights / np.linalg.norm(weights))
