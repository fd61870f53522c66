"""Scalers, rank transforms and sampling-weight statistics, which methods apply to their rows before fitting.

The weighted statistics describe the population that the rows represent, or the rows themselves if they are unweighted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample, Scaler
from ctbench.contracts.types import stored_as
from ctbench.estimation.sharing import share_between_fits

KNOT_QUANTILES = np.linspace(0, 1, 1000)  # used for a covariate that has more distinct values than this
ALL_ROWS = slice(None)


def fit_covariate_scaler(train: Sample) -> Scaler:
    """Return the covariate scaler of `train`. It maps a column that is constant in `train` to 0 in all later rows.

    Nothing can be learnt about such a column, so its later values would only multiply untrained weights.
    """
    return Scaler.from_covariates(train, constant_scale=np.inf)


def fit_standard_scaler(values: Floats, weights: Floats | None) -> Scaler:
    """Return the scaler that gives `values` (n) a mean of 0 and a standard deviation of 1 under `weights` (n)."""
    if weights is None or np.ptp(values) == 0:
        return Scaler.standard(values)
    mean = np.asarray(np.average(values, weights=weights))
    return Scaler(mean, np.asarray(np.sqrt(np.average((values - mean) ** 2, weights=weights))))


@stored_as("rank_transform")
@dataclass(frozen=True, eq=False)
class RankTransform:
    """Maps each covariate to its rank among the distinct training values, which is all that a tree needs.

    Tree libraries round to 32 bits, merge values closer than 1e-7 and bin around 0, so on raw covariates their results
    depend on the units.

    Attributes:
        knots: Each column's values at ranks 1, 2 and so on. Ranks are linear between knots and constant beyond them.
    """

    knots: list[Floats]

    @classmethod
    def from_covariates(cls, x: Floats) -> Self:
        """Return the transform of the training covariates `x` (n × d)."""
        knots = []
        for values in map(np.unique, x.T):
            indices = np.rint((len(values) - 1) * KNOT_QUANTILES).astype(int)
            knots.append(values[indices] if len(values) > len(indices) else values)
        return cls(knots)

    def apply(self, x: Floats) -> Floats:
        """Return the ranks (n × d) of `x` (n × d)."""
        ranks = np.empty(x.shape)
        for column, knots in enumerate(self.knots):
            ranks[:, column] = np.interp(x[:, column], knots, 1 + np.arange(len(knots)))
        return ranks.round(4)  # or rounding error would decide the side of a value that is midway between two knots

    def invert_ranks(self, column: int, ranks: Floats) -> Floats:
        """Return the values of the covariate with index `column` at `ranks`."""
        knots = self.knots[column]
        return np.asarray(np.interp(ranks, 1 + np.arange(len(knots)), knots))


@share_between_fits()
def fit_rank_transform(train: Sample) -> tuple[RankTransform, Floats]:
    """Return the rank transform of `train`, and the ranks of its covariates (n × d)."""
    transform = RankTransform.from_covariates(train.x)
    return transform, transform.apply(train.x)


def get_sample_weight(sample: Sample, rows: Integers | Booleans | slice = ALL_ROWS) -> Floats | None:
    """Return a library's `sample_weight` for `rows`, scaled to a mean of 1 over `sample`, or None if unweighted."""
    return None if sample.weights is None else sample.relative_weights[rows]


def split_by_arm(sample: Sample, x: Floats) -> Iterator[tuple[Floats, Floats, Floats | None]]:
    """Yield each arm's rows of `x` (n × d), with their outcomes and `sample_weight` from `sample`."""
    for arm in range(sample.n_arms):
        arm_mask = sample.t == arm
        yield x[arm_mask], sample.y[arm_mask], get_sample_weight(sample, arm_mask)


def compute_effective_size(weights: Floats) -> float:
    """Return Kish's effective sample size (Σw)² / Σw² of `weights` (n)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def scale_to_effective_size(weights: Floats) -> Floats:
    """Return `weights` (n) scaled so that they sum to their effective sample size."""
    weights = weights / weights.mean()
    return np.asarray(weights * compute_effective_size(weights) / len(weights))


def sum_weights_by_arm(sample: Sample) -> Floats:
    """Return each arm's total weight (k) in `sample`, in units of the mean weight: its row count if unweighted."""
    return np.bincount(sample.t, sample.relative_weights, sample.n_arms).astype(float, copy=False)


def compute_arm_means(sample: Sample) -> Floats:
    """Return each arm's weighted mean outcome (k) in `sample`."""
    return np.bincount(sample.t, sample.relative_weights * sample.y) / sum_weights_by_arm(sample)
