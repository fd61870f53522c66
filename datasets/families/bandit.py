"""The supervised-to-bandit conversion of Swaminathan and Joachims (2015), as the Deep-Treat paper uses it."""

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from ctbench.contracts import Draw, Floats, Integers, Sample, Scaler
from ctbench.datasets.families.population import assign_arms

POLICY_FITTING_FRACTION = 0.2
TEST_FRACTION = VALIDATION_FRACTION = 0.15  # of the other rows


def fit_logging_logits(x: Floats, best_arms: Integers, n_arms: int, fitting_rows: Integers) -> Floats:
    """Return the logits θₜ·x (n × k) of one-versus-rest logistic regressions of the best arm.

    Args:
        x: The covariates, n × d.
        best_arms: Each row's best arm.
        n_arms: The number of arms, k.
        fitting_rows: The indices of the rows on which the regressions are fitted.
    """
    x = Scaler.standard(x[fitting_rows]).apply(x)
    logits = np.empty((len(x), n_arms))
    for arm in range(n_arms):
        is_best = best_arms[fitting_rows] == arm
        if is_best.any() and not is_best.all():
            # Newton's method converges tightly, so that other machines log the same arms.
            model = LogisticRegression(solver="newton-cholesky", tol=1e-10)
            logits[:, arm] = model.fit(x[fitting_rows], is_best).decision_function(x)
        else:
            logits[:, arm] = np.log((is_best.sum() + 0.5) / ((~is_best).sum() + 0.5))
    return logits


def simulate_bandit_feedback(
    x: Floats, best_arms: Integers, outcomes: Floats, kappa: float, seed: int, *, bernoulli: bool = False
) -> Draw:
    """Return a draw whose arms are logged with probability ∝ exp(κ·θₜ·x), without the rows that fitted θ.

    Args:
        x: The covariates, n × d.
        best_arms: Each row's best arm.
        outcomes: The expected potential outcomes, n × k.
        kappa: The inverse temperature κ. Only the arms and outcomes depend on it, so a sweep compares the same rows.
        seed: The draw's number.
        bernoulli: Whether to log a Bernoulli draw with the expected outcome as its mean, rather than that mean itself.
    """
    rng = np.random.default_rng(seed)
    fitting_rows, rows = np.split(rng.permutation(len(x)), [round(POLICY_FITTING_FRACTION * len(x))])
    n_arms = outcomes.shape[1]
    policy = softmax(kappa * fit_logging_logits(x, best_arms, n_arms, fitting_rows)[rows], axis=1)
    t = assign_arms(policy, rng)
    means = outcomes[rows, t]
    uniforms = rng.random(len(rows))  # drawn without `bernoulli` too, so that both outcomes get the same split
    sample = Sample(x[rows], t, 1.0 * (uniforms < means) if bernoulli else means, n_arms, goal="policy")
    validation = VALIDATION_FRACTION / (1 - TEST_FRACTION)
    return Draw.split(sample, outcomes[rows], rng, test=TEST_FRACTION, validation=validation, logging_policy=policy)
