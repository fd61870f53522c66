"""Five kinds of least-squares regression whose fits are reproducible across machines and library versions.

A fitted function becomes a dataset's truth, so it must not move with a release of scikit-learn or LightGBM, nor with
the BLAS. Trees therefore sum integers, which is exact. The other models solve well-conditioned linear systems, or take
gradient steps too small to amplify rounding errors.

Each regressor takes standardised training inputs `x` (n × d), standardised targets `y` (n), the `queries` (m × d) to
predict and a generator, and returns m predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from ctbench.contracts import Floats, Integers
from ctbench.estimation.regression import solve_ridge

type Regressor = Callable[[Floats, Floats, Floats, np.random.Generator], Floats]

BIN_COUNT = 32
TARGET_RESOLUTION = 1024  # integer steps per unit of a tree's target
MIN_LEAF_ROWS = 15
BOOSTING_ROUNDS, BOOSTING_DEPTH, BOOSTING_RATE = 40, 3, 0.125
FOREST_TREES, FOREST_DEPTH = 20, 6
HIDDEN_UNITS, GRADIENT_STEPS, STEP_SIZE, MOMENTUM, WEIGHT_DECAY = 16, 200, 0.05, 0.9, 1e-3
KERNEL_CENTERS, KERNEL_PENALTY = 150, 1.0
SPLINE_KNOTS, SPLINE_PENALTY = 4, 10.0


def predict_with_boosting(x: Floats, y: Floats, queries: Floats, rng: np.random.Generator) -> Floats:
    """Return the predictions of gradient-boosted trees, each grown on a random half of the rows."""
    bins = _assign_bins(x, np.vstack([x, queries]))
    predictions = np.zeros(len(bins))
    for _ in range(BOOSTING_ROUNDS):
        rows = rng.permutation(len(x))[: len(x) // 2]
        tree = Tree.fit(bins[rows], y[rows] - predictions[rows], BOOSTING_DEPTH, 1.0, rng)
        predictions += BOOSTING_RATE * tree.predict(bins)
    return predictions[len(x) :]


def predict_with_forest(x: Floats, y: Floats, queries: Floats, rng: np.random.Generator) -> Floats:
    """Return the predictions of a random forest, whose splits each consider about half of the columns."""
    bins, query_bins = _assign_bins(x, x), _assign_bins(x, queries)
    total = np.zeros(len(queries))
    for rows in rng.integers(len(x), size=(FOREST_TREES, len(x))):
        total += Tree.fit(bins[rows], y[rows], FOREST_DEPTH, 0.5, rng).predict(query_bins)
    return total / FOREST_TREES


def predict_with_network(x: Floats, y: Floats, queries: Floats, rng: np.random.Generator) -> Floats:
    """Return the predictions of a network with one tanh layer, trained by full-batch descent with momentum."""
    inputs = _prepend_ones(x)
    hidden_weights = rng.normal(0, inputs.shape[1] ** -0.5, (inputs.shape[1], HIDDEN_UNITS))
    output_weights = np.zeros(1 + HIDDEN_UNITS)
    parameters = (hidden_weights, output_weights)
    velocities = [np.zeros_like(weights) for weights in parameters]
    for _ in range(GRADIENT_STEPS):
        hidden = np.tanh(inputs @ hidden_weights)
        residuals = (output_weights[0] + hidden @ output_weights[1:] - y) / len(y)
        gradients = (
            (inputs.T * residuals) @ (1 - hidden**2) * output_weights[1:],
            np.concatenate([[residuals.sum()], residuals @ hidden]),
        )
        for weights, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
            velocity[:] = MOMENTUM * velocity - STEP_SIZE * (gradient + WEIGHT_DECAY * weights)
            weights += velocity
    return _prepend_ones(np.tanh(_prepend_ones(queries) @ hidden_weights)) @ output_weights


def predict_with_kernel(x: Floats, y: Floats, queries: Floats, rng: np.random.Generator) -> Floats:
    """Return the predictions of a ridge regression on Gaussian kernels, centred on random training rows."""
    centers = x[rng.permutation(len(x))[:KERNEL_CENTERS]]
    features = np.exp(-cdist(np.vstack([x, queries]), centers, "sqeuclidean") / (2 * x.shape[1]))
    return _predict_with_ridge(features, y, KERNEL_PENALTY)


def predict_with_splines(x: Floats, y: Floats, queries: Floats, rng: np.random.Generator) -> Floats:
    """Return the predictions of an additive model of linear splines, with knots at each column's quantiles."""
    inputs = np.vstack([x, queries])
    hinges = [np.maximum(inputs - knots, 0) for knots in _find_quantiles(x, SPLINE_KNOTS + 1)]
    return _predict_with_ridge(np.hstack([inputs, *hinges]), y, SPLINE_PENALTY)


@dataclass(frozen=True, eq=False)
class Tree:
    """A complete regression tree. At depth k, node i sends a row right if bins[columns[k][i]] > thresholds[k][i]."""

    columns: list[Integers]
    thresholds: list[Integers]
    leaf_values: Floats

    @classmethod
    def fit(cls, bins: Integers, y: Floats, depth: int, column_fraction: float, rng: np.random.Generator) -> Self:
        """Return a tree that is grown by least squares. A node without a valid split sends all of its rows left.

        Args:
            bins: The binned covariates, n × d.
            y: The n targets.
            depth: The number of levels of splits.
            column_fraction: The probability with which each split considers each column.
            rng: Selects those columns.
        """
        targets = np.round(y * TARGET_RESOLUTION)
        row_count, column_count = bins.shape
        cell_offsets, cell_targets = bins + BIN_COUNT * np.arange(column_count), np.repeat(targets, column_count)
        nodes: Integers = np.zeros(row_count, dtype=np.int64)
        columns: list[Integers] = []
        thresholds: list[Integers] = []
        for level in range(depth):
            shape = (2**level, column_count, BIN_COUNT)
            cells = (cell_offsets + column_count * BIN_COUNT * nodes[:, None]).ravel()
            left_counts, left_sums = (
                np.bincount(cells, weights, np.prod(shape)).reshape(shape).cumsum(axis=2)
                for weights in (None, cell_targets)
            )
            right_counts, right_sums = left_counts[..., -1:] - left_counts, left_sums[..., -1:] - left_sums
            gains = left_sums**2 / np.maximum(left_counts, 1) + right_sums**2 / np.maximum(right_counts, 1)
            is_candidate = rng.random((*shape[:2], 1)) < column_fraction
            is_valid = is_candidate & (np.minimum(left_counts, right_counts) >= MIN_LEAF_ROWS)
            best_cells = np.where(is_valid, gains, -1).reshape(shape[0], -1).argmax(axis=1)
            columns.append(best_cells // BIN_COUNT)
            thresholds.append(np.where(is_valid.any(axis=(1, 2)), best_cells % BIN_COUNT, BIN_COUNT))
            nodes = _descend_level(bins, nodes, columns[-1], thresholds[-1])
        leaf_counts = np.maximum(np.bincount(nodes, minlength=2**depth), 1)
        return cls(columns, thresholds, np.bincount(nodes, targets, 2**depth) / leaf_counts / TARGET_RESOLUTION)

    def predict(self, bins: Integers) -> Floats:
        """Return the m leaf values of `bins` (m × d)."""
        nodes: Integers = np.zeros(len(bins), dtype=np.int64)
        for columns, thresholds in zip(self.columns, self.thresholds, strict=True):
            nodes = _descend_level(bins, nodes, columns, thresholds)
        return self.leaf_values[nodes]


def _descend_level(bins: Integers, nodes: Integers, columns: Integers, thresholds: Integers) -> Integers:
    return np.asarray(2 * nodes + (bins[np.arange(len(bins)), columns[nodes]] > thresholds[nodes]))


def _find_quantiles(x: Floats, interval_count: int) -> Floats:
    """Return the (`interval_count` − 1) × d values of `x` that cut each column into equally filled intervals."""
    return np.sort(x, axis=0)[np.arange(1, interval_count) * len(x) // interval_count]


def _assign_bins(x: Floats, values: Floats) -> Integers:
    """Return the index of each of `values` among `BIN_COUNT` quantile bins of the same column of `x`."""
    return np.column_stack(list(map(np.searchsorted, _find_quantiles(x, BIN_COUNT).T, values.T, strict=True)))


def _prepend_ones(values: Floats) -> Floats:
    return np.column_stack([np.ones(len(values)), values])


def _predict_with_ridge(features: Floats, y: Floats, penalty: float) -> Floats:
    """Fit the first len(`y`) rows of `features`, and predict the others."""
    centered = features - features[: len(y)].mean(axis=0)
    return centered[len(y) :] @ solve_ridge(centered[: len(y)], y, penalty)
