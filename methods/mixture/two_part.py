"""The two-part model of an outcome: whether it is zero, and its magnitude if it is not."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ctbench.contracts import Floats, Integers, Sample
from ctbench.contracts.types import stored_as
from ctbench.estimation.regression import solve_ridge
from ctbench.methods.preprocessing import fit_standard_scaler, get_sample_weight

type PositiveDistribution = Literal["auto", "normal", "lognormal"]
POSITIVE_DESCRIPTION = "Distribution of the non-zero outcomes; auto chooses by the likelihood of a pooled regression"


@stored_as("two_part_outcome")
@dataclass(frozen=True)
class TwoPartOutcome:
    """The encoding of an outcome as a zero indicator and a standardised magnitude.

    Zeros are identified before the magnitudes are standardised, so results do not depend on the outcome's units.

    Attributes:
        has_zeros: Whether zeros have a separate model. It is false for an outcome with no zeros or negative values.
        has_magnitudes: Whether the non-zero outcomes vary. It is false for a binary outcome.
        is_lognormal: Whether the magnitudes are logarithms.
        center: The mean of the magnitudes before they are standardised.
        scale: Their standard deviation.
        max_outcome: The largest training outcome.
    """

    has_zeros: bool
    has_magnitudes: bool
    is_lognormal: bool
    center: float
    scale: float
    max_outcome: float

    @classmethod
    def fit(cls, sample: Sample, z: Floats, positive: PositiveDistribution) -> Self:
        """Fit the encoding to the outcomes of `sample`.

        Args:
            sample: The training rows.
            z: Their design matrix (n × p), on which "auto" compares the two distributions.
            positive: The distribution of the non-zero outcomes.

        Raises:
            ValueError: If `positive` is "lognormal" and an outcome is negative.
        """
        has_zeros = sample.outcome_kind != "continuous"
        rows = sample.y != 0 if has_zeros else np.ones(len(sample), bool)
        y = sample.y[rows]
        if positive == "lognormal" and (y <= 0).any():
            raise ValueError(f"positive=lognormal needs non-negative outcomes; found {y.min():g}. Use positive=normal.")
        if len(y) == 0 or np.ptp(y) == 0:
            return cls(has_zeros, False, False, float(y.sum() / max(len(y), 1)), 0.0, float(sample.y.max()))
        weights = get_sample_weight(sample, rows)
        is_lognormal = positive == "lognormal" or (positive == "auto" and _is_lognormal_likelier(z[rows], y, weights))
        scaler = fit_standard_scaler(np.log(y) if is_lognormal else y, weights)
        return cls(has_zeros, True, is_lognormal, float(scaler.center), float(scaler.scale), float(y.max()))

    def encode(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the zero indicators (n) of `y` (n), and the standardised magnitudes (n), which are 0 at the zeros."""
        is_zero, magnitudes = (y == 0) & self.has_zeros, np.zeros(len(y))
        if self.has_magnitudes:
            unscaled = np.log(y[~is_zero]) if self.is_lognormal else y[~is_zero]
            magnitudes[~is_zero] = (unscaled - self.center) / self.scale
        return is_zero.astype(float), magnitudes

    def decode_magnitudes(self, magnitudes: Floats) -> Floats:
        """Return the standardised `magnitudes` in the outcome's units."""
        unscaled = self.center + self.scale * magnitudes
        return np.exp(np.minimum(unscaled, 700)) if self.is_lognormal else unscaled

    def compute_nonzero_mean(self, location: Floats, variance: Floats | float) -> Floats:
        """Return the mean non-zero outcome, if the standardised magnitude is N(`location`, `variance`).

        A log-normal mean is capped at the largest training outcome, since it would grow exponentially outside the
        range of the training covariates.
        """
        if not self.is_lognormal:
            return self.decode_magnitudes(location)
        return np.asarray(np.minimum(self.decode_magnitudes(location + self.scale * variance / 2), self.max_outcome))


def build_design_matrix(x: Floats, t: Integers | int, n_arms: int) -> Floats:
    """Return z = (1, `x`, indicators of arms 1 to `n_arms` − 1), as n × p. `t` is each row's arm, or one for all."""
    return np.column_stack([np.ones(len(x)), x, np.eye(n_arms)[np.broadcast_to(t, len(x)), 1:]])


def fit_pooled_regression(z: Floats, y: Floats, weights: Floats | None = None) -> tuple[Floats, float]:
    """Return the coefficients (p) and residual variance of a ridge regression of `y` (n) on `z` (n × p).

    The penalty is 1, and `weights` (n) are optional sampling weights.
    """
    coefficients = solve_ridge(z, y, 1.0, weights)
    squared_residuals = (y - z @ coefficients) ** 2
    if weights is not None and len(z):
        squared_residuals *= weights / weights.mean()
    return coefficients, float(squared_residuals.sum() / max(len(z) - z.shape[1], len(z) / 2, 1))


def _is_lognormal_likelier(z: Floats, y: Floats, weights: Floats | None) -> bool:
    if y.min() <= 0:
        return False
    y = y / np.exp(np.average(np.log(y), weights=weights))  # at a geometric mean of 1, the Jacobian of log is 1
    _, log_variance = fit_pooled_regression(z, np.log(y), weights)
    return log_variance < fit_pooled_regression(z, y - np.average(y, weights=weights), weights)[1]
