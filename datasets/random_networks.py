"""Simulations whose control outcome, CATEs and propensity scores are random functions with no short formula."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ctbench.contracts import Draw, Floats, Scaler
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

type DesignName = Literal[
    "smooth_network", "rough_network", "smooth_process", "rough_process", "wide", "binary", "five_arms", "binary_arms"
]
type RandomFunction = Callable[[Floats, np.random.Generator], Floats]  # from n × d inputs of norm about 1, to n values

REFERENCE_ROWS = 4000  # on which each function is standardized, so that it does not depend on the sample
HIDDEN_UNITS, FOURIER_FEATURES = 32, 300
EXPLORATION = 0.1  # the probability of a uniformly random arm, which guarantees positivity
BINARY_LOGIT_SCALE = 1.5


def evaluate_network(
    inputs: Floats, rng: np.random.Generator, *, activation: Callable[[Floats], Floats], depth: int, gain: float
) -> Floats:
    """Return the outputs of a perceptron with normal weights of standard deviation `gain` / √fan-in."""
    for layer in range(depth):
        fan_in = HIDDEN_UNITS if layer else 1  # the inputs already have a norm of about 1
        weights = rng.normal(0, gain / np.sqrt(fan_in), (inputs.shape[1], HIDDEN_UNITS))
        inputs = activation(inputs @ weights + rng.normal(0, 0.5, HIDDEN_UNITS))
    return inputs @ rng.standard_normal(HIDDEN_UNITS)


def evaluate_process(inputs: Floats, rng: np.random.Generator, *, smoothness: float, length_scale: float) -> Floats:
    """Return a draw of a Matérn process with ν = `smoothness`, from random Fourier features (Rahimi and Recht 2007)."""
    radii = np.sqrt(smoothness / rng.gamma(smoothness, size=FOURIER_FEATURES))
    frequencies = radii * rng.standard_normal((inputs.shape[1], FOURIER_FEATURES)) / length_scale
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURES)
    return np.asarray(np.cos(inputs @ frequencies + phases) @ rng.standard_normal(FOURIER_FEATURES))


SMOOTH_NETWORK = partial(evaluate_network, activation=np.tanh, depth=2, gain=1.5)
ROUGH_NETWORK = partial(evaluate_network, activation=partial(np.maximum, 0), depth=4, gain=2.0)
SMOOTH_PROCESS = partial(evaluate_process, smoothness=50, length_scale=1.0)
ROUGH_PROCESS = partial(evaluate_process, smoothness=1.5, length_scale=1.0)


class Design(NamedTuple):
    function: RandomFunction
    row_count: int
    covariate_count: int
    arm_count: int = 2
    is_binary: bool = False


DESIGNS = {
    "smooth_network": Design(SMOOTH_NETWORK, 1500, 10),
    "rough_network": Design(ROUGH_NETWORK, 2000, 20),
    "smooth_process": Design(SMOOTH_PROCESS, 1200, 8),
    "rough_process": Design(ROUGH_PROCESS, 1200, 5),
    "wide": Design(SMOOTH_NETWORK, 2000, 50),
    "binary": Design(ROUGH_NETWORK, 2000, 12, is_binary=True),
    "five_arms": Design(ROUGH_PROCESS, 2000, 8, arm_count=5),
    "binary_arms": Design(SMOOTH_PROCESS, 2000, 6, arm_count=3, is_binary=True),
}


@dataclass
class RandomNetworks(Family[DesignName]):
    """Random neural networks and Gaussian processes, smooth and rough, as control outcome, CATE and propensity score.

    Everything is simulated, and each draw has new functions. There are 5 to 50 correlated covariates, a fifth of them
    binary, whose importance to each function is log-normal. The control outcome has standard deviation 1, and each CATE
    has 0.5 around an ATE between 0 and 1. Higher arms are more probable where the control outcome is high, and each
    arm's propensity score also depends on a function of its own. A binary outcome has 1.5 times these surfaces as its
    log-odds.

    Limits: the noise is normal and homoskedastic, and overlap is never poor.
    """

    name = "random_networks"
    designs = tuple(DESIGNS)
    default_draws = count_default_draws(designs)

    design: DesignName | None = parameters.declare_design("The functions, covariates, outcome and arms")
    n: int | None = parameters.declare_n(None, "none means the design's 1,200 to 2,000")
    confounding: float = parameters.declare_confounding(0.8)
    noise: float = parameters.declare_noise(0.5, "a binary outcome ignores it")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: DesignName, replication: int) -> Draw:
        function, row_count, covariate_count, arm_count, is_binary = DESIGNS[design]
        function_rng, row_rng, outcome_rng = self.generator(design, replication).spawn(3)
        x = _generate_covariates(REFERENCE_ROWS + (self.n or row_count) + self.test_rows, covariate_count, row_rng)
        inputs = Scaler.standard(x[:REFERENCE_ROWS]).apply(x)

        def draw_surface() -> Floats:
            importance = function_rng.lognormal(0, 0.8, covariate_count)
            values = function(inputs * importance / np.linalg.norm(importance), function_rng)
            return Scaler.standard(values[:REFERENCE_ROWS]).apply(values[REFERENCE_ROWS:])

        baseline = draw_surface()
        outcomes = np.tile(baseline[:, None], arm_count)
        logits = self.confounding * np.outer(baseline, np.linspace(0, 1, arm_count))
        for arm in range(1, arm_count):
            outcomes[:, arm] += function_rng.uniform(0, 1) + 0.5 * draw_surface()
            logits[:, arm] += 0.5 * draw_surface()
        propensities = (1 - EXPLORATION) * softmax(logits, axis=1) + EXPLORATION / arm_count

        if not is_binary:
            population = Population(x[REFERENCE_ROWS:], outcomes, propensities)
            return population.draw(outcome_rng, noise=self.noise, test_rows=self.test_rows)
        population = Population(x[REFERENCE_ROWS:], expit(BINARY_LOGIT_SCALE * outcomes), propensities)
        return population.draw_binary(outcome_rng, test_rows=self.test_rows)


def _generate_covariates(row_count: int, covariate_count: int, rng: np.random.Generator) -> Floats:
    """Return normal covariates with two common factors, of which every fifth is thresholded to 0/1."""
    loadings = rng.normal(0, 0.4, (2, covariate_count))
    latent = rng.standard_normal((row_count, 2 + covariate_count))
    x = latent[:, :2] @ loadings + latent[:, 2:]
    x[:, 4::5] = x[:, 4::5] > 0.5
    return np.asarray(x)
