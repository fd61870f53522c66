"""Kernel ridge regression: Nyström features, and ridge paths whose penalty is chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample, Scaler
from ctbench.contracts.types import stored_as
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.regression import Predictor

CHUNK_ROWS = 1000  # so that their distances stay in the processor's cache
PENALTIES = np.logspace(8, -2, 21)  # the first shrinks the coefficients to nearly 0, and is selected in a tie
GCV_INFLATION = 1.2  # of the degrees of freedom; at 1, generalized cross-validation can interpolate a small sample
CLUSTER_FOLD_COUNT = 3


@stored_as("whitening")
@dataclass(frozen=True, eq=False)
class Whitening:
    """A linear map from raw features to features whose coefficients can share one penalty.

    It costs more than computing the raw features, so a regression whitens its Gram matrix and not its rows.

    Attributes:
        matrix: Multiplies the last columns. The columns before them are unchanged.
    """

    matrix: Floats

    def __call__(self, raw_features: Floats) -> Floats:
        """Return the whitened features of the rows of `raw_features`."""
        linear_count = raw_features.shape[1] - self.matrix.shape[0]
        return np.hstack([raw_features[:, :linear_count], raw_features[:, linear_count:] @ self.matrix])

    def to_raw_coefficients(self, coefficients: Floats) -> Floats:
        """Return the coefficients of the raw features that predict what `coefficients` do on the whitened ones."""
        linear_count = len(coefficients) - self.matrix.shape[1]
        return np.concatenate([coefficients[:linear_count], self.matrix @ coefficients[linear_count:]])


NO_WHITENING = Whitening(np.empty((0, 0)))


@stored_as("kernel_features")
class KernelFeatures:
    """The d scaled covariates, followed by a Gaussian kernel, exp(−‖x − landmark‖² / bandwidth), at m landmarks.

    With its `whitening`, that is Nyström's approximation of the full kernel matrix.

    Args:
        train: The rows from which the scaling, the bandwidth and the landmarks are taken.
        landmark_count: The maximum of m.
    """

    def __init__(self, train: Sample, landmark_count: int) -> None:
        scaler = Scaler.from_covariates(train)
        bandwidth = 2 * (train.x.var(axis=0) / scaler.scale**2).sum() or 1.0
        self.scaler = Scaler(scaler.center, scaler.scale * np.sqrt(bandwidth))
        landmark_x = train.x[np.random.default_rng(0).permutation(len(train))[:landmark_count]]
        points = self.scaler.apply(landmark_x)
        # −‖x − point‖² is the product of (x, ‖x‖², 1) and (2 point, −1, −‖point‖²).
        self.landmarks = np.vstack([2 * points.T, -np.ones(len(points)), -(points**2).sum(axis=1)])
        eigenvalues, eigenvectors = _compute_eigenpairs(self(landmark_x)[:, train.x.shape[1] :], tolerance=1e-4)
        self.whitening = Whitening(eigenvectors / np.sqrt(eigenvalues))

    def __call__(self, x: Floats) -> Floats:
        """Return the raw features, n × (d + m), of the covariates `x` (n × d)."""
        features = np.empty((len(x), x.shape[1] + self.landmarks.shape[1]))
        for start in range(0, len(x), CHUNK_ROWS):
            scaled_x = self.scaler.apply(x[start : start + CHUNK_ROWS])
            exponents = np.column_stack([scaled_x, (scaled_x**2).sum(axis=1), np.ones(len(scaled_x))]) @ self.landmarks
            chunk = features[start : start + CHUNK_ROWS]
            chunk[:, : x.shape[1]] = scaled_x
            np.exp(exponents, out=chunk[:, x.shape[1] :])
        return features

    def compute_whitened(self, x: Floats) -> Floats:
        """Return the whitened features of the covariates `x` (n × d)."""
        return self.apply_model(self.whitening, x)

    def apply_model(self, model: Predictor, x: Floats) -> Floats:
        """Return `model` of the raw features of `x`, without holding them all in memory."""
        return np.concatenate([model(self(chunk)) for chunk in np.array_split(x, 1 + len(x) // CHUNK_ROWS)])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigendecomposition of zᵀz, where z is the whitened form of the p raw features x.

    Attributes:
        eigenvalues: The r eigenvalues above 0.
        eigenvectors: Their eigenvectors, as coefficients of the raw features (p × r).
    """

    eigenvalues: Floats
    eigenvectors: Floats

    @classmethod
    def from_gram(cls, gram: Floats, whitening: Whitening) -> Self:
        """Decompose the raw features' Gram matrix `gram`, xᵀx, after `whitening`."""
        eigenvalues, eigenvectors = _compute_eigenpairs(whitening(whitening(gram).T))
        return cls(eigenvalues, whitening.to_raw_coefficients(eigenvectors))

    @classmethod
    def from_wide_features(cls, x: Floats, whitening: Whitening) -> Self:
        """Decompose zzᵀ for z = `whitening(x)`. It has the same eigenvalues, and is smaller if n < p."""
        z = whitening(x)
        eigenvalues, eigenvectors = _compute_eigenpairs(z @ z.T)
        return cls(eigenvalues, whitening.to_raw_coefficients(z.T @ eigenvectors / np.sqrt(eigenvalues)))

    def solve_ridge(self, xy: Floats, penalties: Floats) -> Floats:
        """Return the ridge coefficients for the vector `xy`, xᵀy, with a column for each of the `penalties`."""
        return np.asarray(self.eigenvectors @ (xy @ self.eigenvectors / (self.eigenvalues + penalties[:, None])).T)


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Ridge regressions on fixed features, for any target and penalty, from one eigendecomposition.

    Attributes:
        x: The raw features (n × p). They and the targets must be centred.
        clusters: Each row's cluster (n), or None if the rows are independent.
        whitening: Gives the features whose coefficients are penalized.
        blocks: Paths whose rows together are `x`, so that their Gram matrices can be summed.
    """

    x: Floats
    clusters: Integers | None = None
    whitening: Whitening = NO_WHITENING
    blocks: Sequence[RidgePath] = ()

    @cached_property
    def spectrum(self) -> Spectrum:
        if self._is_wide:
            return Spectrum.from_wide_features(self.x, self.whitening)
        return Spectrum.from_gram(self._gram, self.whitening)

    def compute_coefficients(self, y: Floats, penalty: float) -> Floats:
        """Return the coefficients (p) of the raw features, for the targets `y` (n) at `penalty`."""
        return self.spectrum.solve_ridge(y @ self.x, np.array([penalty]))[:, 0]

    def estimate_errors(self, y: Floats) -> Floats:
        """Estimate the total squared error on n new rows, for each of the `PENALTIES` and each column of `y`.

        For independent rows this is generalized cross-validation, RSS / (1 − (1 + `GCV_INFLATION` df) / n)². That would
        reward memorizing a cluster, so clusters are held out whole in `CLUSTER_FOLD_COUNT` folds.

        Args:
            y: The targets (n × m).

        Returns:
            The errors (penalties × m).
        """
        if self.clusters is not None:
            folds = assign_folds(np.zeros(len(y), int), CLUSTER_FOLD_COUNT, np.random.default_rng(0), self.clusters)
            if not folds.any():  # a single cluster cannot be cross-validated
                return np.zeros((len(PENALTIES), y.shape[1]))
            return np.asarray(sum(self._compute_held_out_errors(y, folds == fold) for fold in np.unique(folds)))
        eigenvalues, projections = self.spectrum.eigenvalues, (y.T @ self.x @ self.spectrum.eigenvectors).T
        inverses = 1 / (eigenvalues + PENALTIES[:, None])
        explained_squares = (inverses * (2 - eigenvalues * inverses)) @ projections**2
        residual_squares = np.maximum((y**2).sum(axis=0) - explained_squares, 0)
        degrees_of_freedom = (eigenvalues * inverses).sum(axis=1, keepdims=True)
        residual_share = 1 - (1 + GCV_INFLATION * degrees_of_freedom) / len(y)
        return np.where(residual_share > 0, residual_squares / np.maximum(residual_share, 1e-9) ** 2, np.inf)

    def _compute_held_out_errors(self, y: Floats, held_out_mask: Booleans) -> Floats:
        """Return the squared errors (penalties × m) of regressions on the other rows, which are centred again."""
        held_out_x, train_count = self.x[held_out_mask], np.count_nonzero(~held_out_mask)
        center, y = ~held_out_mask @ self.x / train_count, y - y[~held_out_mask].mean(axis=0)
        if train_count < self.x.shape[1]:
            spectrum = Spectrum.from_wide_features(self.x[~held_out_mask] - center, self.whitening)
        else:
            gram = self._gram - held_out_x.T @ held_out_x - train_count * np.outer(center, center)
            spectrum = Spectrum.from_gram(gram, self.whitening)
        errors = np.empty((len(PENALTIES), y.shape[1]))
        for column, xy in enumerate(y.T * ~held_out_mask @ self.x):
            coefficients = spectrum.solve_ridge(xy, PENALTIES)
            residuals = y[held_out_mask, column, None] - (held_out_x @ coefficients - center @ coefficients)
            errors[:, column] = (residuals**2).sum(axis=0)
        return errors

    @property
    def _is_wide(self) -> bool:
        return bool(len(self.x) < self.x.shape[1])

    @cached_property
    def _gram(self) -> Floats:
        if self.blocks and not any(block._is_wide for block in self.blocks):
            return np.asarray(sum(block._gram for block in self.blocks))
        return self.x.T @ self.x


def select_penalty(errors: Floats) -> float:
    """Return the penalty with the lowest of the `errors`, which has an entry for each of the `PENALTIES`."""
    return float(PENALTIES[errors.argmin()])


def _compute_eigenpairs(symmetric_matrix: Floats, tolerance: float = 1e-8) -> tuple[Floats, Floats]:
    """Return the eigenvalues above `tolerance`, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric_matrix)
    return eigenvalues[eigenvalues > tolerance], eigenvectors[:, eigenvalues > tolerance]
