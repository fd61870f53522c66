"""The smooth propensity score model, and the floors at which estimated propensity scores are clipped."""

from dataclasses import replace
from functools import partial

import numpy as np

from ctbench.contracts import Floats, Sample, Scaler
from ctbench.contracts.sample import IDENTITY_SCALER
from ctbench.estimation.folds import count_units_per_arm
from ctbench.estimation.kernel_ridge import KernelFeatures, RidgePath, select_penalty
from ctbench.estimation.regression import LogisticPropensity, Predictor

LANDMARK_COUNT = 100
MAX_KERNEL_COLUMNS = 500  # with more, the kernel is nearly linear and doubles the time
MAX_TRAINING_ROWS = 100_000
MIN_KERNEL_GAIN = 3.0  # the relative gain over a linear model, times the number of units in the smallest arm


def fit_smooth_propensity(train: Sample) -> Predictor:
    """Fit a logistic regression of the arm on the covariates or, if that clearly predicts better, on kernel features.

    The features and the penalty are selected by linear regressions of the arm indicators, which are far faster. Near
    coefficients of 0 they differ from logistic regressions only by the curvature of the loss.

    Args:
        train: The training rows. Their outcomes are not read.

    Returns:
        A function from covariates (n × d) to propensity scores (n × k).
    """
    if len(train) > MAX_TRAINING_ROWS:
        train = train.take(np.random.default_rng(0).permutation(len(train))[:MAX_TRAINING_ROWS])
    arms, t = np.unique(train.t, return_inverse=True)
    if len(arms) == 1:
        return LogisticPropensity.fit(train)
    indicators = np.eye(len(arms))[t]
    root_weights = np.sqrt(train.relative_weights)[:, None]
    targets = root_weights * (indicators - train.compute_mean(indicators))
    curvature = float(np.mean(targets**2))

    scaler = Scaler.from_covariates(train)
    scaled_x = (train.x - train.compute_mean(train.x)) / scaler.scale
    linear_errors = RidgePath(root_weights * scaled_x, train.clusters).estimate_errors(targets).sum(axis=1)
    if train.x.shape[1] > MAX_KERNEL_COLUMNS:
        return LogisticPropensity.fit(train, curvature * select_penalty(linear_errors), scaler)

    features = KernelFeatures(train, LANDMARK_COUNT)
    raw_features = features(train.x)
    center = train.compute_mean(raw_features)
    raw_features -= center
    kernel_path = RidgePath(root_weights * raw_features, train.clusters, features.whitening)
    kernel_errors = kernel_path.estimate_errors(targets).sum(axis=1)
    if linear_errors.min() <= kernel_errors.min() * (1 + MIN_KERNEL_GAIN / count_units_per_arm(train)[arms].min()):
        return LogisticPropensity.fit(train, curvature * select_penalty(linear_errors), scaler)

    # On the principal components the penalty is the same, and the optimizer takes fewer steps.
    axes = kernel_path.spectrum.eigenvectors
    components = replace(train, x=raw_features @ axes, kinds=("continuous",) * axes.shape[1])
    model = LogisticPropensity.fit(components, curvature * select_penalty(kernel_errors), IDENTITY_SCALER)
    raw_feature_model = replace(
        model, scaler=Scaler(center, IDENTITY_SCALER.scale), coefficients=axes @ model.coefficients
    )
    return partial(features.apply_model, raw_feature_model)


def compute_arm_shares(train: Sample) -> Floats:
    """Return each arm's weighted share (k) of the rows of `train`. An arm with no rows counts as having one."""
    totals = np.bincount(train.t, train.relative_weights, train.n_arms)
    return np.asarray(np.where(totals > 0, totals, 1) / len(train))


def compute_propensity_floors(train: Sample) -> Floats:
    """Return the floors (k) for propensity scores that are estimated from `train`.

    An arm with a share s of the rows and m independent units has the floor s × min(1, 10 / (√(2m) log 2m)). For two
    equal arms with n units in all this is 5 / (√n log n), as Xu, Gruber and van der Laan (2026) advise.
    """
    n = 2 * np.maximum(count_units_per_arm(train), 1)
    return np.asarray(compute_arm_shares(train) * np.minimum(1, 10 / (np.sqrt(n) * np.log(n))))
