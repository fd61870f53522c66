"""The simulations of the shrinkage Bayesian causal forest paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, ndtr, ndtri

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, build_autoregressive_correlation, draw_correlated_normals

Simulation = Literal["sparse25", "sparse50", "targeted", "width"]
DEFAULT_N = {"sparse25": 700, "sparse50": 700, "targeted": 1000, "width": 175}
BINARY_RATE = 0.3
LATENT_SHIFT_RANGE = 0.1  # of the unobserved uniform in the sparse designs' probit


@dataclass
class Caron(Family[Simulation]):
    """Four confounded simulations in which few of many correlated covariates are relevant.

    Everything is simulated, from normal and binary covariates. `sparse25` and `sparse50` have 25 and 50, of which five
    are relevant. `width` has the same outcome with 175 rows and `d` covariates. In `targeted`, the propensity score is
    high where the control outcome is low.

    Source: written from the formulas in the authors' repository, albicaron/SparseBCF. No code or data is copied.

    Limits: the source tests on 30% of its rows, which is 75 in `width`, and scores `targeted` in sample. Its sparse
    designs add an unobserved uniform variable to the probit of the propensity score. That is integrated out here, which
    leaves the data's distribution the same.
    """

    name = "caron"
    citation = (
        "Caron, Baio and Manolopoulou (2022). Shrinkage Bayesian causal forests for heterogeneous treatment effects "
        "estimation. doi:10.1080/10618600.2022.2067549."
    )
    designs = get_args(Simulation)
    default_draws = count_default_draws(designs)

    design: Simulation | None = parameters.declare_design("The simulation")
    n: int | None = parameters.declare_n(None, "none means the source's 700, or 1,000 for targeted and 175 for width")
    d: int = parameters.declare_d(50, "only for width, where the source has 5, 10, 50, 100 and 150", at_least=5)
    test_rows: int = parameters.declare_test_rows(500)

    def __post_init__(self) -> None:
        if self.d != Caron.d and self.design != "width":
            raise ValueError(f"d can be set only with design=width; found design={self.design or 'none'}.")

    def replicate(self, design: Simulation, replication: int) -> Draw:
        rng = self.generator(design, replication)
        row_count = (self.n or DEFAULT_N[design]) + self.test_rows
        if design == "targeted":
            population = _build_targeted_population(_draw_covariates(row_count, 10, 5, 0.5, rng))
            noise = np.diff(population.outcomes).std(ddof=1) / 2
        else:
            half_count = (self.d + 1) // 2
            covariate_count, normal_count, modifier_index = {
                "sparse25": (25, 10, 20),
                "sparse50": (50, 20, 20),
                "width": (self.d, half_count, half_count),
            }[design]
            x = _draw_covariates(row_count, covariate_count, normal_count, 0.3, rng)
            population = _build_sparse_population(x, x[:, modifier_index])
            noise = population.outcomes[:, 0].std(ddof=1) / 2
        return population.draw(rng, noise=float(noise), test_rows=self.test_rows)


def _draw_covariates(
    row_count: int, covariate_count: int, normal_count: int, decay: float, rng: np.random.Generator
) -> Floats:
    """Return correlated normals, with all but the first `normal_count` columns thresholded to 0/1."""
    x = draw_correlated_normals(row_count, build_autoregressive_correlation(covariate_count, decay, 0.1), rng)
    x[:, normal_count:] = x[:, normal_count:] > ndtri(1 - BINARY_RATE)
    return x


def _build_sparse_population(x: Floats, binary_modifier: Floats) -> Population:
    x1, x2, x3, x4 = x[:, :4].T
    probit = -0.5 + 0.2 * x1 + 0.1 * x2 + 0.4 * binary_modifier
    propensity = (_integrate_ndtr(probit + LATENT_SHIFT_RANGE) - _integrate_ndtr(probit)) / LATENT_SHIFT_RANGE
    control = 3 + 0.5 * (x2 - 0.5) ** 2 + 1.5 * (np.sin(np.pi * x1) + 2 - np.abs(x3) + x4 * (binary_modifier + 1))
    effect = 0.1 + np.abs(x1 - 1) * (binary_modifier + 2)
    return Population.from_cate(x, propensity=propensity, control=control, effect=effect)


def _build_targeted_population(x: Floats) -> Population:
    x1, x2, x3, x4, *_, x9, x10 = x.T
    prognosis = 2 + 0.5 * np.sin(np.pi * x1) - 0.25 * x2**2 + 0.75 * x3 * x9
    effect = 1 + 2 * np.abs(x4) + x10
    return Population.from_cate(x, propensity=0.9 * expit(1.2 - prognosis), control=5 * prognosis, effect=effect)


def _integrate_ndtr(z: Floats) -> Floats:
    """Return the integral of Φ up to `z`, which is z Φ(z) + φ(z)."""
    return np.asarray(z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
