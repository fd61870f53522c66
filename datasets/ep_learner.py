"""The simulations of the EP-learner paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, build_exchangeable_correlation, draw_correlated_normals

Simulation = Literal[
    "narrow_simple_weak",
    "narrow_simple_strong",
    "narrow_complex_weak",
    "narrow_complex_strong",
    "wide_simple_weak",
    "wide_simple_strong",
    "wide_complex_weak",
    "wide_complex_strong",
]


@dataclass
class EPLearner(Family[Simulation]):
    """Eight simulations with an oscillating outcome, which cross dimension, CATE shape and confounding strength.

    Everything is simulated. A `narrow` design has three uniform covariates, and a `wide` one has twenty correlated,
    truncated normals. A `simple` CATE is linear, and a `complex` one adds sines. The last word of the name is the
    strength of confounding. The ATE is about 1.

    Source: written from the formulas in the authors' repository, Larsvanderlaan/npcausalML, at commit 7b90bf4. No code
    or data is copied.

    Limits: earlier commits have other CATEs and twice the noise in the narrow designs. The formulas have not been
    checked against the paper.
    """

    name = "ep_learner"
    citation = (
        "van der Laan, Carone and Luedtke (2024). Combining T-learning and DR-learning: a framework for "
        "oracle-efficient estimation of causal contrasts. arXiv:2402.01972."
    )
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The dimension, CATE shape and confounding")
    n: int = parameters.declare_n(500, "the source goes up to 5,000")
    test_rows: int = parameters.declare_test_rows(500)

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        width, effect_shape, confounding = design.split("_")
        simulate = _simulate_narrow if width == "narrow" else _simulate_wide
        population = simulate(self.n + self.test_rows, effect_shape == "complex", confounding == "strong", rng)
        return population.draw(rng, noise=1.0, test_rows=self.test_rows)


def _simulate_narrow(row_count: int, is_complex: bool, is_strong: bool, rng: np.random.Generator) -> Population:
    x = rng.uniform(-1, 1, (row_count, 3))
    total, sines = x.sum(axis=1), np.sin(5 * x).sum(axis=1)
    control = total / 2 + sines + (1 / (x + 1.2)).sum(axis=1)
    simple_effect = 1 + (total if is_strong else x[:, 0])
    effect = 1 + total + sines if is_complex else simple_effect
    return Population.from_cate(x, propensity=expit(total if is_strong else total / 3), control=control, effect=effect)


def _simulate_wide(row_count: int, is_complex: bool, is_strong: bool, rng: np.random.Generator) -> Population:
    x = _draw_truncated_normals(row_count, rng) / 2
    x1, x5, x9, x10, x11, x15, x19 = x[:, [0, 4, 8, 9, 10, 14, 18]].T
    propensity = expit((x1 + x5 + x9 + x11 + x19) / (1.3 if is_strong else 5))
    control = (np.cos(4 * x1) + np.cos(4 * x5) + np.sin(4 * x9) + 1 / (1.5 + x10) + 1 / (1.5 + x15)) / 5
    control += (np.sin(5 * x1) + np.sin(5 * x5) + np.sin(5 * x9)) / 2
    if is_complex:
        effect = 1 + (np.sin(4 * x1) + np.sin(4 * x5) + np.cos(4 * x9) + 1.5 * (x15**2 - x10**2)) / 5
    else:
        effect = 1 + (x1 + x5 + x9 + x10 + x15) / 5
    return Population.from_cate(x, propensity=propensity, control=control, effect=effect)


def _draw_truncated_normals(row_count: int, rng: np.random.Generator) -> Floats:
    """Return `row_count` × 20 normals with correlation 0.4, by rejecting any row with a value outside (−2, 2)."""
    correlation, accepted = build_exchangeable_correlation(20, 0.4), np.empty((0, 20))
    while len(accepted) < row_count:
        candidates = draw_correlated_normals(row_count, correlation, rng)
        accepted = np.vstack([accepted, candidates[(np.abs(candidates) < 2).all(axis=1)]])
    return accepted[:row_count]
