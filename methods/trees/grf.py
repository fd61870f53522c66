"""Sampling weights and standard errors for the generalised random forests of `econml.grf`."""

from typing import Any

import numpy as np

from ctbench.contracts import Floats


def fit_forest(
    forest: Any, x: Floats, treatment: Floats, y: Floats, weights: Floats | None, instrument: Floats | None = None
) -> Any:
    """Fit a forest, with each row's moment condition multiplied by its sampling weight.

    EconML's `sample_weight` divides each leaf's moments by the leaf's total weight. In leaves of a few rows, that
    ratio is biased toward the unweighted effect.

    Args:
        forest: An unfitted forest of `econml.grf`.
        x: Covariates (n × d).
        treatment: Indicators or residuals of the arms other than the control (n, or n × (k − 1)).
        y: Outcomes or their residuals (n).
        weights: Sampling weights (n), or None.
        instrument: The instrument or its residuals (n), for an instrumental forest.

    Returns:
        The fitted `forest`.
    """
    keywords = {} if instrument is None else {"Z": instrument}
    if weights is None:
        return forest.fit(x, treatment, y, **keywords)
    compute_moments = forest._get_alpha_and_pointJ
    forest._get_alpha_and_pointJ = lambda *data, **named_data: tuple(
        weights[:, None] * moment for moment in compute_moments(*data, **named_data)
    )
    try:
        return forest.fit(x, treatment, y, **keywords)
    finally:
        del forest._get_alpha_and_pointJ


def predict_with_standard_errors(forest: Any, x: Floats) -> tuple[Floats, Floats]:
    """Return the CATEs of a fitted `forest` at `x` (n × d), and their standard errors. Both are n × (k − 1)."""
    # Where no outcome varies, the forest's variance of 0 can come out as a tiny negative number, or as 0/0.
    with np.errstate(invalid="ignore"):
        effects, covariances = forest.predict_and_var(x)
    return effects, np.sqrt(np.fmax(np.diagonal(covariances, axis1=1, axis2=2), 0))
