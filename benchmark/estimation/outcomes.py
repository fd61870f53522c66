"""The smooth outcome model: kernel ridge regressions for all arms, in which a small arm borrows from the others."""

from itertools import pairwise

import numpy as np

from ctbench.contracts import Floats, Integers, Sample
from ctbench.estimation.intervals import compute_influential_size
from ctbench.estimation.kernel_ridge import KernelFeatures, RidgePath, select_penalty

LANDMARK_COUNT = 200
MAX_TRAINING_ROWS = 100_000
MIN_INFORMATIVE_ROWS = 10  # in an arm, for it to get its own coefficients
MIN_ARMS_TO_SHRINK = 4  # with fewer means, shrinking them gains nothing (James and Stein)


class KernelOutcomes:
    """Estimates μₐ(x) = E[Y | X = x, T = a] by ridge regressions on linear terms and a Gaussian kernel.

    A pooled regression is fitted first. Each arm's regression then corrects it or replaces it, whichever predicts
    better. An arm with few rows or events gets the pooled coefficients with its own intercept, and an arm with no rows
    gets them with the mean intercept.

    Args:
        train: The training rows.
        landmark_count: The maximum number of kernel features. With 0 the model is linear.

    Attributes:
        expected_error: The estimated total squared error on as many new rows as the model was fitted on.
        optimism: The ratio of `expected_error` to the training error.
    """

    def __init__(self, train: Sample, landmark_count: int = LANDMARK_COUNT) -> None:
        train = _subsample_by_arm(train)
        self.features = KernelFeatures(train, landmark_count)
        self._fit(train.take(np.argsort(train.t, kind="stable")))

    def __call__(self, x: Floats) -> Floats:
        """Return the expected outcomes (n × k) at the covariates `x` (n × d)."""
        return self.features.apply_model(lambda features: features @ self.coefficients + self.intercepts, x)

    def _fit(self, train: Sample) -> None:
        """Fit on rows that are sorted by arm, so that an arm's features are a slice and not a copy."""
        arms, starts, t = np.unique(train.t, return_index=True, return_inverse=True)
        arm_slices = [slice(start, end) for start, end in pairwise([*starts, len(train)])]
        features, whitening = self.features(train.x), self.features.whitening
        weights = train.relative_weights
        centers = np.array([weights[rows] @ features[rows] / weights[rows].sum() for rows in arm_slices])
        means = np.bincount(t, weights * train.y) / np.bincount(t, weights)
        y, arm_paths = np.sqrt(weights) * (train.y - means[t]), []
        for rows, center in zip(arm_slices, centers, strict=True):
            features[rows] -= center
            if train.weights is not None:
                features[rows] *= np.sqrt(weights[rows, None])
            clusters = None if train.clusters is None else train.clusters[rows]
            arm_paths.append(RidgePath(features[rows], clusters, whitening))

        pooled_path = RidgePath(features, train.clusters, whitening, arm_paths)
        errors = pooled_path.estimate_errors(y[:, None])[:, 0]
        pooled_beta = pooled_path.compute_coefficients(y, select_penalty(errors))
        residuals = y - features @ pooled_beta
        optimism = float(errors.min() / (residuals @ residuals or 1.0))
        intercepts = _shrink_intercepts(means - centers @ pooled_beta, np.bincount(t), float(residuals.var()))

        self.coefficients = np.tile(pooled_beta[:, None], train.n_arms)
        self.intercepts = np.full(train.n_arms, intercepts[t].mean())
        self.expected_error, training_error = 0.0, 0.0
        for arm, rows, path, center, intercept in zip(arms, arm_slices, arm_paths, centers, intercepts, strict=True):
            error = optimism * float(residuals[rows] @ residuals[rows])
            if _count_informative_rows(y[rows]) >= MIN_INFORMATIVE_ROWS:
                self.coefficients[:, arm], error = _fit_arm(path, y[rows], residuals[rows], pooled_beta, optimism)
            self.expected_error += error
            training_error += float(((y[rows] - features[rows] @ self.coefficients[:, arm]) ** 2).sum())
            self.intercepts[arm] = intercept + center @ (pooled_beta - self.coefficients[:, arm])
        self.optimism = self.expected_error / training_error if training_error else 1.0


def _count_informative_rows(deviations: Floats) -> float:
    """Return how many rows dominate the variance: about all if they are normal, and the events if those are rare."""
    size = compute_influential_size(deviations)
    return float(deviations @ deviations / size**2) if size else 0.0


def _fit_arm(
    path: RidgePath, y: Floats, residuals: Floats, pooled_beta: Floats, optimism: float
) -> tuple[Floats, float]:
    """Return one arm's coefficients and their expected error.

    The arm's rows helped to fit the coefficients `pooled_beta`, whose errors on new rows are `optimism` times as large.
    """
    correction_errors, replacement_errors = path.estimate_errors(np.column_stack([residuals, y])).T
    if optimism * correction_errors.min() <= replacement_errors.min():
        correction = path.compute_coefficients(residuals, select_penalty(correction_errors))
        return pooled_beta + correction, optimism * float(correction_errors.min())
    return path.compute_coefficients(y, select_penalty(replacement_errors)), float(replacement_errors.min())


def _subsample_by_arm(train: Sample) -> Sample:
    """Return at most `MAX_TRAINING_ROWS` rows, among which are all those of a small arm."""
    if len(train) <= MAX_TRAINING_ROWS:
        return train
    rng = np.random.default_rng(0)
    rows_by_arm = (rng.permutation(np.flatnonzero(train.t == arm)) for arm in range(train.n_arms))
    return train.take(np.concatenate([rows[: MAX_TRAINING_ROWS // train.n_arms] for rows in rows_by_arm]))


def _shrink_intercepts(intercepts: Floats, row_counts: Integers, noise_variance: float) -> Floats:
    """Shrink the arms' intercepts towards their mean, by empirical Bayes."""
    if len(intercepts) < MIN_ARMS_TO_SHRINK or noise_variance == 0:
        return intercepts
    sampling_variances = noise_variance / row_counts
    center = np.average(intercepts, weights=row_counts)
    prior_variance = max(0.0, float(np.mean((intercepts - center) ** 2 - sampling_variances)))
    return np.asarray(center + (intercepts - center) * prior_variance / (prior_variance + sampling_variances))
