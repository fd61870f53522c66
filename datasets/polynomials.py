"""The random polynomials on which CausalPFN is tested."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, ndtri

from ctbench.contracts import Draw, Floats, Scaler
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, assign_arms

Degree = Literal[2, 3, 4]

# Of the standard normal, the uniform on (−1, 1) and the standard Laplace distribution.
NOISE_QUANTILE_FUNCTIONS: tuple[Callable[[Floats], Floats], ...] = (
    ndtri,
    lambda p: 2 * p - 1,
    lambda p: np.sign(0.5 - p) * np.log(2 * np.minimum(p, 1 - p)),
)
QUADRATURE_POINTS = 32


@dataclass
class Polynomials(Family[Degree]):
    """Random additive polynomials, unrelated between the arms, with very little noise.

    Everything is simulated. Each draw has 5 to 10 uniform covariates, and new coefficients for each arm and for the
    log-odds of treatment. Each of those three gets normal, uniform or Laplace noise. Covariates, log-odds and observed
    outcomes are standardised.

    Source: written from the formulas in the authors' repository, vdblm/CausalPFN. No code or data is copied.

    Limits: the source draws the degree at random, and here it is the design. The noise in the log-odds is integrated
    out numerically, so that the propensity score is a function of the covariates. There are no interactions.
    """

    name = "polynomials"
    citation = (
        "Balazadeh et al. (2025). CausalPFN: amortized causal effect estimation via in-context learning. NeurIPS."
    )
    designs = get_args(Degree)
    default_draws = count_default_draws(designs)

    design: Degree | None = parameters.declare_design("The degree of the polynomials")
    n: int = parameters.declare_n(1638, "the default is the source's")
    test_rows: int = parameters.declare_test_rows(410)

    def replicate(self, design: Degree, replication: int) -> Draw:
        rng = self.generator(design, replication)
        covariate_count = int(rng.integers(5, 11))
        coefficients = rng.uniform(-5, 5, (design, covariate_count, 3))  # of the two arms, then of the log-odds
        *outcome_noises, logit_noise = (NOISE_QUANTILE_FUNCTIONS[index] for index in rng.integers(3, size=3))
        x = rng.uniform(-2, 2, (self.n + self.test_rows, covariate_count))
        surfaces = np.sum([x**power @ weights for power, weights in enumerate(coefficients, start=1)], axis=0)

        control, treated, logits = surfaces.T
        propensity = _integrate_propensity(logits, logit_noise)
        observed_x = Scaler.standard(x).apply(x)
        population = Population.from_cate(observed_x, propensity=propensity, control=control, effect=treated - control)
        t = assign_arms(population.propensities, rng)
        y = population.get_means(t) + np.choose(t, [noise(rng.random(len(t))) for noise in outcome_noises])

        scaler = Scaler.standard(y)
        population = replace(population, outcomes=scaler.apply(population.outcomes))
        return population.split(t, scaler.apply(y), rng, test_rows=self.test_rows)


def _integrate_propensity(logits: Floats, quantile_function: Callable[[Floats], Floats]) -> Floats:
    """Return the mean over the noise of expit(standardised(`logits` + noise)), by the midpoint rule."""
    noise = quantile_function((np.arange(QUADRATURE_POINTS) + 0.5) / QUADRATURE_POINTS)
    noisy_logits = np.add.outer(logits - logits.mean(), noise)
    return np.asarray(expit(noisy_logits / np.sqrt(logits.var() + noise.var())).mean(axis=1))
