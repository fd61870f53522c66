"""Positivity (overlap) violations: rows that get an arm too seldom for the data to identify its outcome for them."""

import numpy as np

from ctbench.contracts import Booleans, Floats, Sample
from ctbench.estimation.balancing import has_within_level_variation
from ctbench.estimation.boosting import boost_propensity_model
from ctbench.estimation.folds import count_units
from ctbench.estimation.propensity import compute_arm_shares, compute_propensity_floors, fit_smooth_propensity
from ctbench.estimation.regression import stabilize_weights

# The range of the threshold for a violation, as multiples of an arm's share of all rows. The minimum applies only to
# estimated propensities, since no model distinguishes a smaller one from 0.
MAX_THRESHOLD_RATIO, MIN_THRESHOLD_RATIO = 0.1, 0.02
MAX_VIOLATION_SHARE = 0.1  # an estimate that depends on violations in a larger share of the rows is withheld
MAX_SINGLE_ARM_SHARE = 0.5  # if a larger share of the rows has only one supported arm, every estimate is withheld
MIN_EXPECTED_ROWS = 10  # of an arm in a level, for its absence there to be more than a sampling zero
UNITS_PER_PREDICTOR, MAX_UNITS_NEEDED = 8, 40  # fewer clusters are often separable by chance


def estimate_propensities(sample: Sample) -> Floats:
    """Return the unclipped propensity scores (n × k) of `sample`, known or estimated without reading the outcome."""
    if sample.propensity is not None:
        return sample.propensity
    rows = stabilize_weights(sample)
    return boost_propensity_model(fit_smooth_propensity(rows), rows)(sample.x)


def find_positivity_violations(train: Sample, x: Floats, propensities: Floats) -> Booleans:
    """Find the arms whose propensity score is below the floor for weighting, so that estimates only extrapolate.

    Args:
        train: The rows from which the propensity scores were estimated, unless it knows them.
        x: The covariates of the rows to check (n × d).
        propensities: The unclipped propensity scores at `x` (n × k).

    Returns:
        The mask of the positivity violations (n × k).
    """
    shares = compute_arm_shares(train)
    thresholds = np.minimum(compute_propensity_floors(train), MAX_THRESHOLD_RATIO * shares)
    if train.propensity is not None:
        return np.asarray(propensities < thresholds)
    thresholds = np.maximum(thresholds, MIN_THRESHOLD_RATIO * shares)
    is_below_threshold = (propensities < thresholds) & (not _has_too_few_clusters(train))
    is_violation = is_below_threshold | _find_rows_outside_arm_ranges(train, x, thresholds)
    return np.asarray(is_violation & ~find_sampling_zeros(train, x))


def find_sampling_zeros(train: Sample, x: Floats) -> Booleans:
    """Find sampling zeros: a row's level has no row of an arm, but is too small to show a positivity violation.

    Args:
        train: The rows that give the arms' shares, and the columns that describe levels.
        x: The covariates of the rows to check (n × d).

    Returns:
        The mask of the sampling zeros (n × k).
    """
    is_absent = np.zeros((len(x), train.n_arms), bool)
    for column in train.level_columns:
        shares = x[:, column + 1 : column + train.n_arms]
        shares = np.column_stack([1 - shares.sum(axis=1), shares])
        is_absent |= (shares < 1e-9) & (np.exp(x[:, [column]]) * compute_arm_shares(train) < MIN_EXPECTED_ROWS)
    return is_absent


def compute_single_arm_share(positivity_violations: Booleans) -> float:
    """Return the share of rows that `positivity_violations` (n × k) leaves with fewer than two arms to compare."""
    return float(np.mean((~positivity_violations).sum(axis=1) < 2))


def _has_too_few_clusters(train: Sample) -> bool:
    """Return whether whole clusters got an arm, and are so few that a propensity near 0 may be overfitting."""
    if train.clusters is None:
        return False
    _, first_rows, units = np.unique(train.clusters, return_index=True, return_inverse=True)
    if len(first_rows) >= MAX_UNITS_NEEDED or has_within_level_variation(units, train.t):
        return False
    is_cluster_level = (train.x == train.x[first_rows[units]]).all(axis=0) & (np.ptp(train.x, axis=0) > 0)
    return len(first_rows) < UNITS_PER_PREDICTOR * (1 + max(1, int(is_cluster_level.sum())))


def _find_rows_outside_arm_ranges(train: Sample, x: Floats, thresholds: Floats) -> Booleans:
    """Return a mask (n × k) of where a covariate is outside its range in an arm, as under an age limit for the arm.

    Models smooth over such a limit. If m units are beyond it, their propensity is below 3 / m with 95% confidence (the
    rule of three), and the limit counts if that is below the arm's entry in `thresholds`.
    """
    units_per_row = count_units(train) / len(train)
    is_outside = np.zeros((len(x), train.n_arms), bool)
    for arm in np.unique(train.t):
        arm_x = train.x[train.t == arm]
        for is_beyond, limits in ((np.less, arm_x.min(axis=0)), (np.greater, arm_x.max(axis=0))):
            has_limit = is_beyond(train.x, limits).sum(axis=0) * units_per_row * thresholds[arm] > 3
            is_outside[:, arm] |= is_beyond(x[:, has_limit], limits[has_limit]).any(axis=1)
    return is_outside
