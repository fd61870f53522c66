"""Simulating a draw: correlated covariates, treatment assignment, observed outcomes and the split into parts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Draw, Floats, Goal, Integers, Sample, Truth


@dataclass(frozen=True, eq=False)
class Population:
    """Simulated rows before any arm is assigned.

    Attributes:
        x: The covariates, n × d.
        outcomes: The expected potential outcomes, n × k.
        propensities: The propensity scores, n × k.
        goal: Whether methods are asked for effects or for a policy.
        is_propensity_known: Whether methods receive the propensity scores, as in a randomised trial.
        maximize: Whether higher outcomes are better.
    """

    x: Floats
    outcomes: Floats
    propensities: Floats
    goal: Goal = "effects"
    is_propensity_known: bool = False
    maximize: bool = True

    @classmethod
    def from_cate(
        cls, x: Floats, *, propensity: Floats | float, control: Floats, effect: Floats | float, goal: Goal = "effects"
    ) -> Self:
        """Return a population with a binary treatment.

        Args:
            x: The covariates, n × d.
            propensity: The propensity score e(x), as n values or a constant.
            control: The expected control outcome μ₀(x), as n values.
            effect: The CATE τ(x), as n values or a constant.
            goal: Whether methods are asked for effects or for a policy.
        """
        scores = np.broadcast_to(propensity, len(x))
        return cls(x, np.column_stack([control, control + effect]), np.column_stack([1 - scores, scores]), goal)

    @classmethod
    def from_trial(cls, x: Floats, outcomes: Floats, goal: Goal = "effects") -> Self:
        """Return a randomised trial of `x` (n × d) and `outcomes` (n × k), with known and equal propensity scores."""
        return cls(x, outcomes, np.full(outcomes.shape, 1 / outcomes.shape[1]), goal, is_propensity_known=True)

    def draw(self, rng: np.random.Generator, *, noise: Floats | float, test_rows: int) -> Draw:
        """Assign arms, add normal errors with the standard deviation `noise`, and hold out `test_rows` rows."""
        t = assign_arms(self.propensities, rng)
        y = self.get_means(t) + noise * rng.standard_normal(len(t))
        return self.split(t, y, rng, test_rows=test_rows)

    def draw_with_errors(self, rng: np.random.Generator, errors: Floats, *, test_rows: int) -> Draw:
        """Assign arms, add the assigned arm's `errors` (n × k, or n × 1 for all), and hold out `test_rows` rows."""
        t = assign_arms(self.propensities, rng)
        return self.split(t, (self.outcomes + errors)[np.arange(len(t)), t], rng, test_rows=test_rows)

    def draw_binary(self, rng: np.random.Generator, *, test_rows: int) -> Draw:
        """Assign arms, draw Bernoulli outcomes with the means `outcomes`, and hold out `test_rows` rows."""
        t = assign_arms(self.propensities, rng)
        y = 1.0 * (rng.random(len(t)) < self.get_means(t))
        return self.split(t, y, rng, test_rows=test_rows)

    def get_means(self, t: Integers) -> Floats:
        """Return each row's expected outcome under its arm in `t`."""
        return self.outcomes[np.arange(len(t)), t]

    def split(self, t: Integers, y: Floats, rng: np.random.Generator, *, test_rows: int) -> Draw:
        """Return the draw with the arms `t` and outcomes `y`, split at random with `test_rows` test rows."""
        sample = self._build_sample(t, y)
        return Draw.split(sample, self.outcomes, rng, test=test_rows / len(t), logging_policy=self.propensities)

    def split_in_order(self, t: Integers, y: Floats, rows: Integers, *, test_rows: int) -> Draw:
        """Return the draw with the arms `t` and outcomes `y`, restricted to the indices `rows`.

        The first `test_rows` of them are for testing, the first fifth of the others for validation, and the rest for
        training.
        """
        test, validation, train = np.split(rows, [test_rows, test_rows + (len(rows) - test_rows) // 5])
        return build_draw(self._build_sample(t, y), self.outcomes, (train, validation, test), self.propensities)

    def _build_sample(self, t: Integers, y: Floats) -> Sample:
        propensity = self.propensities if self.is_propensity_known else None
        return Sample(self.x, t, y, self.outcomes.shape[1], self.maximize, goal=self.goal, propensity=propensity)


def assign_arms(propensities: Floats, rng: np.random.Generator) -> Integers:
    """Return n arms, each drawn with the probabilities in its row of `propensities` (n × k)."""
    thresholds = propensities.cumsum(axis=1)[:, :-1]
    return np.asarray((rng.random((len(thresholds), 1)) > thresholds).sum(axis=1))


def build_draw(
    sample: Sample, outcomes: Floats, parts: tuple[Integers, Integers, Integers], propensities: Floats | None = None
) -> Draw:
    """Return a draw with a given split, where `Draw.split` makes a random one.

    Args:
        sample: All n rows.
        outcomes: Their expected potential outcomes, n × k.
        parts: The indices of the training, validation and test rows. Other rows are left out.
        propensities: The true propensity scores, n × k, if they are known.
    """
    train, validation, test = parts
    test_propensities = None if propensities is None else propensities[test]
    truth = Truth(outcomes[train], outcomes[validation], outcomes[test], test_propensities)
    return Draw(sample.take(train), sample.take(validation), sample.take(test), truth)


def draw_correlated_normals(row_count: int, correlation: Floats, rng: np.random.Generator) -> Floats:
    """Return `row_count` × d standard normals with the d × d `correlation` matrix.

    The Cholesky factor is unique, so the values do not depend on the LAPACK build, as an SVD's signs would.
    """
    return np.asarray(rng.standard_normal((row_count, len(correlation))) @ np.linalg.cholesky(correlation).T)


def build_exchangeable_correlation(size: int, correlation: float) -> Floats:
    """Return the `size` × `size` matrix in which every pair has the same `correlation`."""
    return np.where(np.eye(size, dtype=bool), 1.0, correlation)


def build_autoregressive_correlation(size: int, decay: float, offset: float = 0.0) -> Floats:
    """Return the `size` × `size` matrix with `decay` ^ |i − j| + `offset` off the diagonal."""
    lags = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    return np.where(lags == 0, 1.0, decay**lags + offset)


def draw_uniform_correlation_factor(size: int, rng: np.random.Generator) -> Floats:
    """Return the Cholesky factor of a matrix that is uniform over all `size` × `size` correlation matrices."""
    concentration = (size - np.arange(size)) / 2  # of column k's partial correlations
    return build_vine_factor(2 * rng.beta(concentration, concentration, (size, size)) - 1)


def build_vine_factor(partial_correlations: Floats) -> Floats:
    """Return the d × d Cholesky factor of the correlation matrix that the vine method builds.

    Entry (i, k) below the diagonal of `partial_correlations` is the correlation of variables i and k, given those
    before k.
    """
    factor = np.tril(partial_correlations, -1) + np.eye(len(partial_correlations))
    residual_variances = np.cumprod(1 - factor**2, axis=1)
    factor[:, 1:] *= np.sqrt(residual_variances[:, :-1])
    return factor
