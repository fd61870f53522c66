"""The outcome surface μ(x, a) = E[Y | X = x, dose = a]: a varying-coefficient ridge regression, continued by trees."""

from itertools import pairwise

import numpy as np

from ctbench.contracts import DoseSample, Floats, Integers
from ctbench.estimation.dose_features import FeatureRows
from ctbench.estimation.dose_propensity import boost_predictions
from ctbench.estimation.dose_scale import DoseScale
from ctbench.estimation.kernel_ridge import RidgePath, select_penalty

COSINE_COUNT = 10
MAX_STANDARDIZED_DOSE = 6.0  # in the square of the dose, so that an outlier has limited leverage
# How many of the kernel's leading components interact with the dose, and with its other functions.
SLOPE_COMPONENT_COUNT, SHAPE_COMPONENT_COUNT = 25, 7
INTERACTING_COSINE_COUNT = 4
MAX_CURVATURE_COLUMNS = 50  # with more covariates, only the slope is linear in each
EVIDENCE_STEPS = 8
PENALTY_RANGE = (1e-3, 1e7)
LINEAR_DOSE_PENALTY = 1e-2

type Block = tuple[slice, slice]  # columns of the dose basis, and of the covariate basis


class DoseOutcomes:
    """Estimates μ(x, a) = b(a)ᵀ C f(x), where b is a smooth basis of the dose, and f one of the covariates.

    C is zero outside a few blocks, such as the covariates' main effects and their interactions with the dose. Each
    block has its own ridge penalty, which maximizes the marginal likelihood (MacKay 1992). The dose indices are among
    the covariates, which keeps the penalties from crediting the dose with the confounders' effects.

    Args:
        train: The training rows.
        features: Their features.
        indices: Their held-out dose indices (n × q).
        scale: The distribution of the doses.
    """

    def __init__(self, train: DoseSample, features: FeatureRows, indices: Floats, scale: DoseScale) -> None:
        self._scale, self._outcome_range = scale, (float(train.y.min()), float(train.y.max()))
        self._is_bounded = train.outcome_kind != "continuous"
        self._dose_center = train.compute_mean(self._expand_doses(train.dose))
        self._covariate_center = train.compute_mean(self._expand_covariates(features, indices))
        self._dose_center[0] = self._covariate_center[0] = 0
        dose_basis = self._expand_doses(train.dose) - self._dose_center
        covariate_basis = self._expand_covariates(features, indices) - self._covariate_center

        blocks = _list_blocks(features)
        products = [
            (dose_basis[:, rows, None] * covariate_basis[:, None, columns]).reshape(len(train), -1)
            for rows, columns in blocks
        ]
        sizes, design = np.array([product.shape[1] for product in products]), np.hstack(products)
        del products
        intercept, coefficients, optimism = _fit_block_ridge(design, sizes, train)
        self._coefficients = np.zeros((dose_basis.shape[1], covariate_basis.shape[1]))
        self._coefficients[0, 0] = intercept
        for block, values in zip(blocks, np.split(coefficients, np.cumsum(sizes)[:-1]), strict=True):
            self._coefficients[block] += values.reshape(self._coefficients[block].shape)

        predictions = (dose_basis * (covariate_basis @ self._coefficients.T)).sum(axis=1)
        self._trees = boost_predictions(
            np.column_stack([features.stack_tree_inputs(), train.dose]), predictions, train, optimism
        )

    def predict(self, features: FeatureRows, indices: Floats, doses: Floats) -> Floats:
        """Return the expected outcomes (n × j) at `doses` (n × j).

        Args:
            features: The rows' features.
            indices: Their dose indices (n × q).
            doses: The j doses of each row.
        """
        covariate_basis = self._expand_covariates(features, indices) - self._covariate_center
        curves, outcomes = covariate_basis @ self._coefficients.T, np.empty(doses.shape)
        x = features.stack_tree_inputs()
        for column, dose in enumerate(doses.T):
            distinct_doses = dose[:1] if np.ptp(dose) == 0 else dose
            predictions: Floats = ((self._expand_doses(distinct_doses) - self._dose_center) * curves).sum(axis=1)
            if self._trees is not None:
                predictions = self._trees(np.column_stack([x, dose, predictions]))[:, 0]
            outcomes[:, column] = predictions
        return np.clip(outcomes, *self._outcome_range) if self._is_bounded else outcomes

    def _expand_doses(self, dose: Floats) -> Floats:
        """Return b(a): 1, the dose, the transformed dose, the point mass's indicator, a square and cosines.

        The cosines shrink with the square of their frequency, as a smoothing spline's components do.
        """
        scale, frequencies = self._scale, np.arange(1, COSINE_COUNT + 1)
        standardized, transformed = scale.standardize(dose), scale.transform(dose)
        position = np.interp(transformed, scale.transform(np.array(scale.limits)), (0, np.pi))
        square = np.clip(standardized, -MAX_STANDARDIZED_DOSE, MAX_STANDARDIZED_DOSE) ** 2 / 2
        cosines = np.cos(position[:, None] * frequencies) * 4 / np.maximum(frequencies, 2) ** 2
        return np.column_stack(
            [np.ones(len(dose)), standardized, transformed, scale.is_point_mass(dose), square, cosines]
        )

    @staticmethod
    def _expand_covariates(features: FeatureRows, indices: Floats) -> Floats:
        """Return f(x): 1, the covariates, the terms, the kernel, the dose indices and the square of the first."""
        parts = features.linear, features.terms, features.kernel, indices, indices[:, 0] ** 2
        return np.column_stack([np.ones(len(indices)), *parts])


def _list_blocks(features: FeatureRows) -> list[Block]:
    """Return the blocks of C that are fitted. The first is the dose's linear term."""
    constant, dose, nonlinear, cosines = slice(0, 1), slice(1, 2), slice(2, 5), slice(5, None)
    ends = np.cumsum([1, features.linear.shape[1], features.terms.shape[1], features.kernel.shape[1]])
    linear, terms, kernel, indices = (slice(start, end) for start, end in pairwise([*ends, None]))
    slope_components, shape_components = (
        slice(kernel.start, min(kernel.start + count, kernel.stop))
        for count in (SLOPE_COMPONENT_COUNT, SHAPE_COMPONENT_COUNT)
    )
    blocks = [(rows, constant) for rows in (dose, nonlinear, cosines)]
    blocks += [(constant, columns) for columns in (linear, terms, kernel, indices)]
    blocks += [(dose, columns) for columns in (linear, terms, slope_components)]
    blocks.append((slice(cosines.start, cosines.start + INTERACTING_COSINE_COUNT), shape_components))
    return [*blocks, (nonlinear, linear)] if features.linear.shape[1] <= MAX_CURVATURE_COLUMNS else blocks


def _fit_block_ridge(design: Floats, sizes: Integers, train: DoseSample) -> tuple[float, Floats, float]:
    """Regress `train.y` on `design` (n × p), which is overwritten, with a penalty for each block of `sizes` columns.

    Returns:
        The intercept, the coefficients (p), and the ratio of the squared error on new rows to that on `train`.
    """
    center, mean = train.relative_weights @ design / len(train), float(train.compute_mean(train.y))
    root_weights, block_indices = np.sqrt(train.relative_weights), np.repeat(np.arange(len(sizes)), sizes)
    design -= center
    design *= root_weights[:, None]
    y = root_weights * (train.y - mean)
    gram, xy, penalties = design.T @ design, y @ design, np.ones(len(sizes))
    for _ in range(EVIDENCE_STEPS):
        penalties[0] = LINEAR_DOSE_PENALTY
        column_penalties = penalties[block_indices]
        inverse = np.linalg.inv(gram + np.diag(column_penalties))
        coefficients = inverse @ xy
        degrees_of_freedom = np.bincount(block_indices, 1 - column_penalties * np.diag(inverse), len(sizes))
        residual_squares = float(((y - design @ coefficients) ** 2).sum())
        noise_variance = residual_squares / max(len(y) - 1 - degrees_of_freedom.sum(), 1)
        squares = np.bincount(block_indices, coefficients**2, len(sizes))
        penalties = np.clip((noise_variance * degrees_of_freedom + 1e-200) / (squares + 1e-250), *PENALTY_RANGE)
    expected_error = residual_squares / max(1 - (1 + degrees_of_freedom.sum()) / len(y), 0.1) ** 2
    if (
        train.clusters is not None
    ):  # the likelihood rewards memorizing a cluster, so cross-validation scales the penalties
        design /= np.sqrt(column_penalties)
        path = RidgePath(design, train.clusters)
        errors = path.estimate_errors(y[:, None])[:, 0]
        scaled_coefficients = path.compute_coefficients(y, select_penalty(errors) if errors.any() else 1.0)
        coefficients, expected_error = scaled_coefficients / np.sqrt(column_penalties), float(errors.min())
        residual_squares = float(((y - design @ scaled_coefficients) ** 2).sum())
    return mean - float(center @ coefficients), coefficients, max(expected_error / (residual_squares or 1.0), 1.0)
