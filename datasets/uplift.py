"""The logistic uplift generator of CausalML."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ctbench.contracts import Dataset, Draw, Floats, Scaler
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population

TRANSFORMS: tuple[Callable[[Floats], Floats], ...] = (
    lambda x: x,
    lambda x: x**2,
    lambda x: x**3,
    lambda x: np.maximum(x, 0),
    lambda x: np.sin(np.pi * x),
    lambda x: np.cos(np.pi * x),
)
SUCCESS_RATES = (0.10, 0.12, 0.15, 0.05)
BASELINE_COUNT = 5
MODIFIER_COLUMNS = ([10, 11], [12, 13], [14, 15, 16])  # of arms 1 to 3
MIXTURE_COLUMNS = (17, 18)
MIN_COEFFICIENT = 0.1
LATENT_NOISE_SD = 0.05


@dataclass
class Uplift(Dataset):
    """A randomised marketing trial with four arms and a rare binary outcome, ranked by regret.

    Everything is simulated, with new coefficients and shapes in each draw. Of 19 covariates, five enter every arm's
    log-odds, seven enter one arm's each, five are irrelevant, and two are mixtures of one covariate from each of the
    first two groups. The arms' success rates are 10, 12, 15 and 5%. The propensity scores of 0.25 are known.

    Source: written from `make_uplift_classification_logistic` in the Python package CausalML. No code or data is
    copied.

    Limits: the default sample size is a tenth of the source's. Arms are drawn independently, where the source makes
    them exactly equal in size. Its unobserved noise in the log-odds is integrated out numerically.
    """

    name = "uplift"
    citation = (
        "Chen, Harinen, Lee, Yung and Zhao (2020). CausalML: Python package for causal machine learning. "
        "arXiv:2002.11631."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(4000, "the source has 40,000")
    test_rows: int = parameters.declare_test_rows(1000)

    def draw(self, number: int) -> Draw:
        model_rng, rng = create_generator(self.name, number).spawn(2)
        x = rng.standard_normal((self.n + self.test_rows, MIXTURE_COLUMNS[-1] + 1))
        for column in MIXTURE_COLUMNS:
            sources = [model_rng.integers(BASELINE_COUNT), model_rng.choice(MODIFIER_COLUMNS[-1])]
            x[:, column] = x[:, sources] @ model_rng.dirichlet([1, 1])

        features = _transform_columns(x[:, :BASELINE_COUNT], range(BASELINE_COUNT))
        logits = [features @ [_draw_coefficient(model_rng) for _ in range(BASELINE_COUNT)]]
        for columns in MODIFIER_COLUMNS:
            modifiers = _transform_columns(x[:, columns], model_rng.integers(len(TRANSFORMS), size=len(columns)))
            logits.append(logits[0] + 0.5 * modifiers.sum(axis=1))
        outcomes = np.column_stack(list(map(_calibrate_probabilities, logits, SUCCESS_RATES, strict=True)))
        return Population.from_trial(x, outcomes, "policy").draw_binary(rng, test_rows=self.test_rows)


def _transform_columns(x: Floats, transform_indices: Iterable[int]) -> Floats:
    """Apply one of `TRANSFORMS` to each column of `x`, and standardise the results."""
    features = np.column_stack([TRANSFORMS[index](x[:, column]) for column, index in enumerate(transform_indices)])
    return Scaler.standard(features).apply(features)


def _draw_coefficient(rng: np.random.Generator) -> float:
    while abs(coefficient := rng.normal(0, BASELINE_COUNT**-0.5)) < MIN_COEFFICIENT:
        pass
    return float(coefficient)


def _calibrate_probabilities(logits: Floats, success_rate: float) -> Floats:
    """Return the probabilities of success, with the intercept at which their mean is `success_rate`."""

    def compute_probabilities(intercept: float) -> Floats:
        # Two-point Gauss-Hermite quadrature over the latent noise, whose error is below 1e-7.
        shifted = logits + intercept
        return np.asarray((expit(shifted - LATENT_NOISE_SD) + expit(shifted + LATENT_NOISE_SD)) / 2)

    def compute_excess_rate(intercept: float) -> float:
        return float(compute_probabilities(intercept).mean()) - success_rate

    return compute_probabilities(brentq(compute_excess_rate, -30, 30, xtol=1e-14))
