"""The specification of a sum of forests: each forest's prior, the binning of the covariates and the link function."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import ndtr, ndtri

from ctbench.contracts import Floats, Integers, Sample
from ctbench.contracts.types import stored_as
from ctbench.methods.forests.kernels import UNIT

MAX_CUTS = 100  # for each covariate
OUTCOME_RESOLUTION = UNIT // 1024  # the outcome is rounded to this, which hides the rounding errors of a unit change


@stored_as("forest_prior")
@dataclass(frozen=True)
class Forest:
    """The prior of a sum of regression trees (Chipman, George and McCulloch 2010).

    Attributes:
        trees: The number of trees.
        arm: The arm whose expected outcome the forest contributes to, or None for all arms.
        scale: The prior standard deviation of the sum, in standard deviations of the outcome (of the latent noise,
            for a binary outcome). With None, ±2 prior standard deviations span the outcome's range.
        scale_prior: The prior of the scale. Unless it is "fixed", the scale is sampled and `scale` is its prior median.
        alpha: The base of the tree prior: a node at depth d splits with probability alpha / (1 + d) ** beta.
        beta: The power of the tree prior.
        least_rows: The minimum number of training rows in a leaf.
        sparse: Whether the covariates' split probabilities have a sparse Dirichlet prior (Linero 2018).
        covariates: The number of leading covariates that the forest may split on, or None for all.
        sees_arm: Whether the forest may also split on the arm.
    """

    trees: int
    arm: int | None = None
    scale: float | None = None
    scale_prior: Literal["fixed", "half-normal", "half-cauchy"] = "fixed"
    alpha: float = 0.95
    beta: float = 2.0
    least_rows: int = 5
    sparse: bool = False
    covariates: int | None = None
    sees_arm: bool = False


def arm_means(n_arms: int) -> list[Forest]:
    """Return forests that give each arm an intercept with a weakly informative prior.

    Args:
        n_arms: The number of arms.

    Returns:
        One forest for each arm, of a single tree that never splits.
    """
    return [Forest(1, arm, scale=2.0, alpha=0.0, covariates=0) for arm in range(n_arms)]


@stored_as("forest_bins")
@dataclass(frozen=True, eq=False)
class Bins:
    """A discretisation of the covariates.

    Attributes:
        cuts: Each covariate's cut points. They lie between its distinct training values, evenly spaced in rank.
    """

    cuts: list[Floats]

    @classmethod
    def from_covariates(cls, x: Floats) -> Self:
        """Choose the cut points for the training covariates `x` (n × d)."""
        return cls([_compute_cuts(column) for column in x.T])

    def __call__(self, x: Floats) -> Integers:
        """Return the bins (d × n) of `x` (n × d): the number of cut points below each value."""
        bins = np.empty((len(self.cuts), len(x)), np.min_scalar_type(max(map(len, self.cuts), default=0)))
        for index, cuts in enumerate(self.cuts):
            bins[index] = np.searchsorted(cuts, x[:, index])
        return bins


def _compute_cuts(column: Floats) -> Floats:
    values = np.unique(column)
    ranks = np.arange(len(values) - 1)
    if len(ranks) > MAX_CUTS:
        ranks = np.arange(1, MAX_CUTS + 1) * len(ranks) // (MAX_CUTS + 1)
    # Just past the midpoint, so that rounding does not decide the bin of a new value that lies exactly on it.
    return np.asarray(values[ranks] + 0.500_001 * (values[ranks + 1] - values[ranks]))


def encode_arms(t: Integers, n_arms: int) -> Integers:
    """Return indicators of the arms `t` (n), as `n_arms` × n. With two arms, return only that of arm 1 (1 × n)."""
    arms = np.arange(n_arms) if n_arms > 2 else np.array([1])
    return np.asarray(arms[:, None] == t, dtype=np.uint8)


@stored_as("forest_link")
@dataclass(frozen=True)
class Link:
    """The map from the forests' fixed-point sum to the expected outcome.

    Attributes:
        center: The intercept of the linear predictor.
        scale: The change in the linear predictor for one fixed-point step.
        is_probit: Whether the expected outcome is Φ of the linear predictor, rather than the predictor itself.
    """

    center: float
    scale: float
    is_probit: bool

    @classmethod
    def from_sample(cls, train: Sample) -> Self:
        """Return a probit link if the outcome of `train` is binary, and otherwise a standardising identity link."""
        if train.outcome_kind == "binary":
            return cls(float(ndtri((train.y.sum() + 0.5) / (len(train) + 1))), 1 / UNIT, True)
        return cls(float(train.y.mean()), float(train.y.std()) / UNIT if np.ptp(train.y) else 0.0, False)

    def to_target(self, y: Floats) -> Integers:
        """Return a chain's initial fixed-point target for the outcomes `y`. Latent outcomes start at 0."""
        if self.is_probit or self.scale == 0:
            return np.zeros(len(y), np.int32)
        return np.asarray(OUTCOME_RESOLUTION * np.rint((y - self.center) / (OUTCOME_RESOLUTION * self.scale)), np.int32)

    def to_outcomes(self, sums: Floats | Integers) -> Floats:
        """Return the expected outcomes for the forests' `sums`, in the same shape."""
        linear_predictor = self.center + self.scale * sums
        return np.asarray(ndtr(linear_predictor) if self.is_probit else linear_predictor)
