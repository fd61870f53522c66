"""The design of the 2017 Atlantic Causal Inference Conference competition."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import boxcox, expit, ndtr, ndtri

from ctbench.contracts import Draw, Floats, Integers
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population, assign_arms
from ctbench.datasets.real.covariates import ACIC_ROW_COUNT, encode_acic_covariates, load_acic_table

GROUP_LEVELS = "ABCDEFGHIJKLMNOP"  # the levels of x_21


@dataclass(frozen=True)
class Setting:
    error_type: str
    effect_size: float
    noise: float  # in standard deviations of the mean outcome
    confounding: str


# In the competition's order.
SETTINGS = tuple(
    Setting(*levels)
    for levels in product(
        ("group", "heteroskedastic", "independent", "nonadditive"), (1 / 3, 2), (0.25, 1.25), ("weak", "strong")
    )
)


@dataclass
class ACIC2017(Family[int]):
    """58 real covariates of births, with a competition's 32 settings of targeted selection.

    The covariates are those of `acic2016`. Arms and outcomes are simulated. The errors are correlated within groups in
    settings 1 to 8, heteroskedastic in 9 to 16, independent in 17 to 24 and non-additive in 25 to 32. Within each
    block, the last four settings have a large effect, the second pair of each four has more noise, and even settings
    have strong confounding.

    Source: written from the formulas in the R package aciccomp2017 (GPL-2 or later), with no code copied. The
    covariates are read from causallib, under CDLA-Sharing-1.0.

    Limits: this is the competition's design, and not its files. Its subset of 4,302 of the 4,802 births cannot be
    reconstructed, so each draw samples its own, and the formulas are standardised on all births. The CATE has the same
    shape in all settings. A group's error counts as part of both expected potential outcomes, since the group is a
    covariate.
    """

    name = "acic2017"
    citation = "Hahn, Dorie and Murray (2019). Atlantic Causal Inference Conference Data Analysis Challenge 2017."
    designs = tuple(range(1, len(SETTINGS) + 1))
    default_draws = count_default_draws(designs)

    design: int | None = parameters.declare_design("The setting", 32)
    n: int = parameters.declare_n(4302, "n + test_rows is at most 4,802")
    test_rows: int = parameters.declare_test_rows(500)

    def __post_init__(self) -> None:
        if (row_count := self.n + self.test_rows) > ACIC_ROW_COUNT:
            raise ValueError(f"n + test_rows must be at most the {ACIC_ROW_COUNT:,} births; found {row_count:,}.")

    def replicate(self, design: int, replication: int) -> Draw:
        rng = self.generator(design, replication)
        population, t, y = simulate_setting(SETTINGS[design - 1], rng)
        rows = rng.permutation(len(t))[: self.test_rows + self.n]
        return population.split_in_order(t, y, rows, test_rows=self.test_rows)


def simulate_setting(setting: Setting, rng: np.random.Generator) -> tuple[Population, Integers, Floats]:
    """Return the population of all births under `setting`, in the file's order, with their arms and outcomes."""
    population = _build_additive_population(setting)
    mean_outcome = (population.propensities * population.outcomes).sum(axis=1)
    sigma = setting.noise * mean_outcome.std(ddof=1)
    group = load_acic_table("x").x_21.map(GROUP_LEVELS.index).to_numpy()
    t = assign_arms(population.propensities, rng)
    errors = sigma * rng.standard_normal(len(t))

    if setting.error_type == "group":
        group_errors = 0.1 * sigma * rng.standard_normal(len(GROUP_LEVELS))
        population = replace(population, outcomes=population.outcomes + group_errors[group, None])
        errors *= 0.9
    elif setting.error_type == "heteroskedastic":
        errors *= 0.4 + group / 15
    y = population.get_means(t) + errors

    if setting.error_type == "nonadditive":
        center = mean_outcome.mean()
        scale = 1.25 * np.hypot(sigma, mean_outcome.std(ddof=1))
        y = _apply_probit_transform((y - center) / scale) + 0.01 * rng.standard_normal(len(t))
        # For a normal error, E Φ((μ + error) / b) = Φ(μ / √(b² + σ²)).
        population = replace(
            population, outcomes=_apply_probit_transform((population.outcomes - center) / np.hypot(scale, sigma))
        )
    return population, t, y


def _build_additive_population(setting: Setting) -> Population:
    births = load_acic_table("x")
    # The Box-Cox exponents are maximum-likelihood estimates.
    u = _standardize(boxcox(births.x_1.to_numpy(), -0.653032))
    v = _standardize(boxcox(births.x_43.to_numpy() + 1, 0.465548))
    score = u + v + 0.3 * (births.x_10 == 0).to_numpy()
    propensity = expit(1 - 3 * score) if setting.confounding == "strong" else expit(-0.5 * score)
    effect_shape = 1.0 * ((births.x_3 == 0) & (births.x_24 == "B")) + (births.x_14 == 0) - (births.x_15 == 0)
    return Population.from_cate(
        encode_acic_covariates(),
        propensity=propensity,
        control=v - np.sin(ndtri(propensity)),
        effect=setting.effect_size * effect_shape.to_numpy(),
    )


def _standardize(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / values.std(ddof=1))


def _apply_probit_transform(values: Floats) -> Floats:
    return np.asarray(13 * ndtr(values) - 6)
