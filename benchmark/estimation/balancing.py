"""Balancing scores for a category whose levels are too many, or are held out whole, to get an indicator each.

Given a level's arm shares over all its rows, the arm is independent of the level (Mundlak 1978; Arkhangelsky and
Imbens 2024). The shares read no outcome, so they include each row's own arm.
"""

from typing import TYPE_CHECKING

import numpy as np

from ctbench.contracts import Floats, Integers
from ctbench.estimation.regression import solve_ridge

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_WITHIN_VARIANCE_SHARE = 0.25  # of the arm's variance; pairs with independent arms have 0.5
MIN_MIXED_SHARE = 0.5  # of the rows, in levels with several arms
MAX_REGRESSION_CELLS = 10_000_000


def has_within_level_variation(codes: Integers, t: Integers) -> bool:
    """Return whether the arms `t` (n) vary within the levels `codes` (n), and are not assigned to whole levels."""
    counts = np.zeros((codes.max() + 1, t.max() + 1))
    np.add.at(counts, (codes, t), 1)
    sizes = counts.sum(axis=1)
    within_variance = 1 - ((counts**2).sum(axis=1) / np.maximum(sizes, 1)).sum() / len(t)
    total_variance = 1 - ((counts.sum(axis=0) / len(t)) ** 2).sum()
    mixed_share = sizes[counts.max(axis=1) < sizes].sum() / len(t)
    return bool(within_variance >= MIN_WITHIN_VARIANCE_SHARE * total_variance or mixed_share > MIN_MIXED_SHARE)


def compute_balancing_scores(codes: Integers, t: Integers, x: Floats, weights: Floats | None) -> dict[str, Floats]:
    """Compute the balancing scores of each level, for arms 1 to k − 1.

    Args:
        codes: Each row's level (n), numbered from 0.
        t: The arms received (n).
        x: The other covariates (n × d).
        weights: Sampling weights (n), or None for equal weights.

    Returns:
        Arrays of levels × (k − 1), by name. `share` is the arm's share of the level's rows, and `log odds` is against
        arm 0. `intercept` is the level's fixed effect in a linear regression of the arm on `x`: with it, a linear
        outcome model equals the within-level one. It is absent if no covariate varies within levels.
    """
    weights = np.ones(len(t)) if weights is None else weights
    indicators = np.eye(t.max() + 1)[t]
    shares = _build_averaging_matrix(codes, weights) @ indicators
    sizes = np.maximum(np.bincount(codes), 1)[:, None]
    log_shares = np.log(np.maximum(shares, 0.1 * indicators.mean(axis=0) / sizes))
    scores = {"share": shares[:, 1:], "log odds": log_shares[:, 1:] - log_shares[:, :1]}
    return scores | _compute_intercepts(codes, indicators[:, 1:], x, weights)


def compute_dose_balancing_scores(
    codes: Integers, doses: Floats, x: Floats, weights: Floats | None
) -> dict[str, Floats]:
    """Compute the balancing scores of each level for a continuous dose.

    Args:
        codes: Each row's level (n), numbered from 0.
        doses: The doses received (n).
        x: The other covariates (n × d).
        weights: Sampling weights (n), or None for equal weights.

    Returns:
        Arrays of levels × 1, by name: the level's `mean` dose, and its `intercept` as in `compute_balancing_scores`.
    """
    weights = np.ones(len(doses)) if weights is None else weights
    means = _build_averaging_matrix(codes, weights) @ doses[:, None]
    return {"mean": means} | _compute_intercepts(codes, doses[:, None], x, weights)


def _build_averaging_matrix(codes: Integers, weights: Floats) -> csr_array:
    """Return the matrix (levels × n) that takes the weighted mean of each level's rows."""
    from scipy.sparse import csr_array  # slow to import, and most commands never need it

    return csr_array((weights / np.bincount(codes, weights)[codes], (codes, np.arange(len(codes)))))


def _compute_intercepts(codes: Integers, targets: Floats, x: Floats, weights: Floats) -> dict[str, Floats]:
    """Return the score `intercept` (levels × m) of the `targets` (n × m), unless no covariate varies within levels."""
    averaging_matrix = _build_averaging_matrix(codes, weights)
    means, x_means = averaging_matrix @ targets, averaging_matrix @ x
    rows = np.random.default_rng(0).permutation(len(codes))[: MAX_REGRESSION_CELLS // max(x.shape[1], 1)]
    x_within = x[rows] - x_means[codes[rows]]
    scales = x_within.std(axis=0)
    is_varying = scales > 1e-9 * np.abs(x[rows]).max(axis=0)
    if not is_varying.any():
        return {}
    root_weights, scales = np.sqrt(weights[rows] / weights.mean())[:, None], scales[is_varying]
    targets_within = targets[rows] - means[codes[rows]]
    coefficients = solve_ridge(root_weights * x_within[:, is_varying] / scales, root_weights * targets_within, 1.0)
    return {"intercept": means - (x_means - x.mean(axis=0))[:, is_varying] / scales @ coefficients}
