"""Small simulated draws with an instrument and known effects, on which the conformance checks fit a method."""

import numpy as np
from scipy.special import expit, ndtr

from ctbench.contracts import Floats, Goal, InstrumentSample
from ctbench.contracts.sample import OutcomeKind
from ctbench.problems.discrete_arms.simulations import Simulation

TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS = 1000, 200, 100
COMPLIER_THRESHOLD = 0.85  # a row complies if its hidden trait is nearer to 0 than this, as 60% are


def simulate_draw(
    effect: float,
    outcome_kind: OutcomeKind,
    goal: Goal = "effects",
    *,
    maximize: bool = True,
    slope: float = 0.0,
    hidden_confounding: float = 0.0,
    is_instrument_confounded: bool = False,
    is_one_sided: bool = False,
) -> Simulation:
    """Simulate a draw with four covariates, none of which is centred or scaled. Effects are in units of the noise.

    Args:
        effect: What the treatment adds to the outcome.
        outcome_kind: The kind of outcome.
        goal: The sample's goal.
        maximize: Whether a higher outcome is better.
        slope: What the treatment also adds for each standard deviation of the first covariate.
        hidden_confounding: What each standard deviation of the hidden trait that decides uptake adds to the outcome.
        is_instrument_confounded: Whether the first covariate affects the instrument. If not, it alternates.
        is_one_sided: Whether only rows with the instrument can take the treatment.
    """
    rng, n = np.random.default_rng(0), TRAIN_ROWS + VALIDATION_ROWS + TEST_ROWS
    normals, indicator, hidden = rng.standard_normal((n, 3)), rng.integers(2, size=n), rng.standard_normal(n)
    x, instrument = np.column_stack([1 + normals * [1.5, 1.0, 0.5], indicator]), np.arange(n) % 2
    baseline = 0.6 * normals[:, 0] - 0.3 * normals[:, 1] + 0.4 * indicator
    if is_instrument_confounded:
        instrument = (rng.random(n) < expit(normals[:, 0])).astype(int)
        baseline += normals[:, 0]
    thresholds = np.array([np.inf if is_one_sided else COMPLIER_THRESHOLD, -COMPLIER_THRESHOLD])
    t = (hidden > thresholds[instrument]).astype(int)
    means = baseline[:, None] + np.outer(effect + slope * normals[:, 0], [-0.5, 0.5])
    y: Floats = means[np.arange(n), t] + hidden_confounding * hidden + rng.standard_normal(n)
    outcome_unit = 1.0
    if outcome_kind == "binary":
        y, means, outcome_unit = 1.0 * (y > 0), ndtr(means), 0.3
    elif outcome_kind == "zero_inflated":
        y, means = np.maximum(y + 5, 0) * (rng.random(n) < 0.95), 0.95 * means
    sample = InstrumentSample(x, t, y, 2, maximize, goal=goal, instrument=instrument)
    train, validation, test = map(sample.take, np.split(np.arange(n), [TRAIN_ROWS, n - TEST_ROWS]))
    true_effects = np.diff(means[-TEST_ROWS:]).mean(axis=0)
    return Simulation(train, validation, test, true_effects=true_effects, outcome_unit=outcome_unit)
