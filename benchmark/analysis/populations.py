"""Target populations other than all rows: the treated, and the overlap population.

Each weights the covariates' distribution by a tilting function h of the propensity scores (Li, Morgan and Zaslavsky
2018). An arm's mean outcome is θₐ = E[h μₐ] / E[h], and its efficient influence function is

    (H (μₐ − θₐ) + 1{T = a} (h / eₐ) (y − μₐ)) / E[h],    where H = h + Σₐ (∂h / ∂eₐ) (1{T = a} − eₐ).

H differs from h because the population itself depends on the estimated propensity scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Floats
from ctbench.estimation.nuisance import NuisancePredictions

MIN_PROPENSITY = 1e-12  # keeps the overlap weights finite where a propensity score is 0
MARGINAL_SHARE = 0.05  # of a population, held by the rows that resemble it least


@dataclass(frozen=True, eq=False)
class TargetPopulation:
    """The weights that make n rows stand for a population. Sampling weights multiply all of them.

    Attributes:
        nuisance: The rows and their predictions.
        tilt: The tilting function h (n).
        membership: Each row's weight H in the population (n), whose expectation given the covariates is h.
        arm_weights: The balancing weight h / eₐ that each row would have in each arm (n × k).
        needs_every_arm: Whether the population exists only where every arm satisfies positivity.
    """

    nuisance: NuisancePredictions
    tilt: Floats
    membership: Floats
    arm_weights: Floats
    needs_every_arm: bool = False

    @classmethod
    def from_all_rows(cls, nuisance: NuisancePredictions) -> Self:
        """Return the population of all rows of `nuisance`: h = H = 1."""
        ones = np.ones(len(nuisance.sample))
        return cls(nuisance, ones, ones, nuisance.inverse_propensity)

    @classmethod
    def from_treated(cls, nuisance: NuisancePredictions, propensities: Floats, arms: Sequence[int]) -> Self:
        """Return the population that received one of `arms`: h is the sum of their propensity scores, and H is 0 or 1.

        Args:
            nuisance: The rows, with the clipped propensity scores that bound the weights.
            propensities: The unclipped propensity scores (n × k).
            arms: The arms whose recipients are the population.
        """
        tilt = propensities[:, arms].sum(axis=1)
        weights = tilt[:, None] * nuisance.inverse_propensity
        weights[:, arms] = np.maximum(weights[:, arms], 1)  # a member stands at least for itself, despite the clipping
        return cls(nuisance, tilt, np.isin(nuisance.sample.t, arms).astype(float), weights)

    @classmethod
    def from_overlap(cls, nuisance: NuisancePredictions, propensities: Floats) -> Self:
        """Return the overlap population: h = 1 / Σₐ (1 / eₐ) (Li and Li 2019), which is e (1 − e) for two arms.

        H is the square of the received arm's weight h / eₐ, or h itself if the propensity scores are known. No weight
        exceeds 1, so the `propensities` (n × k) of the rows of `nuisance` need no clipping.
        """
        sample, inverses = nuisance.sample, 1 / np.maximum(propensities, MIN_PROPENSITY)
        tilt = 1 / inverses.sum(axis=1)
        weights = tilt[:, None] * inverses
        membership = weights[np.arange(len(sample)), sample.t] ** 2 if sample.propensity is None else tilt
        return cls(nuisance, tilt, membership, weights, needs_every_arm=True)

    @property
    def received_weights(self) -> Floats:
        """Each row's balancing weight in the arm that it received (n)."""
        return self.arm_weights[np.arange(len(self.tilt)), self.nuisance.sample.t]

    @property
    def relative_tilt(self) -> Floats:
        """The tilting function (n), scaled to a mean of 1."""
        return self._normalize(self.tilt)

    def find_core_rows(self) -> Booleans:
        """Return the mask (n) of the rows with the highest tilt, which make up all but `MARGINAL_SHARE` of it."""
        weights = self.tilt * self.nuisance.sample.relative_weights
        if not weights.any():
            return np.zeros(len(weights), bool)
        return np.asarray(self.tilt >= np.quantile(self.tilt, MARGINAL_SHARE, weights=weights, method="inverted_cdf"))

    def compute_scores(self) -> Floats:
        """Return scores (n × k) whose column means are θₐ, and whose deviations are its influence function.

        θₐ is the mean of μₐ under H plus the mean residual under arm a's weights. Both sets of weights are normalized
        (Hájek), and the scores linearize the two ratios.
        """
        sample, outcomes = self.nuisance.sample, self.nuisance.extrapolated_outcomes
        scores = np.zeros(outcomes.shape)
        for weights, values in zip(self._normalize_weights(), (outcomes, sample.y[:, None] - outcomes), strict=True):
            means = sample.compute_mean(weights * values)
            scores += means + weights * (values - means)
        return scores

    def compute_bias_corrections(self) -> Floats:
        """Return how far the outcome model's extrapolation term moves each θₐ (k)."""
        sample, extrapolation = self.nuisance.sample, self.nuisance.extrapolation
        if extrapolation is None:
            return np.zeros(sample.n_arms)
        membership, arm_weights = self._normalize_weights()
        return sample.compute_mean((membership - arm_weights) * extrapolation)

    def compute_unsupported_share(self, is_unsupported: Booleans, is_compared: Booleans) -> float:
        """Return the share of the population for which a compared arm that it did not receive is unsupported.

        Args:
            is_unsupported: The mask (n × k) of the arms for which a row's outcome can only be extrapolated.
            is_compared: The mask (k) of the arms on which an estimate depends.

        Returns:
            The share, which is 1 if the population is empty or a compared arm has no weight in it.
        """
        sample, indicators = self.nuisance.sample, self.nuisance.arm_indicators
        if not self.membership.any() or not (indicators * self.arm_weights).any(axis=0)[is_compared].all():
            return 1.0
        mask = (is_unsupported & (indicators == 0) & (is_compared | self.needs_every_arm)).any(axis=1)
        return float(sample.compute_mean(self._normalize(self.membership) * mask))

    def compute_weight_variance(self, arm: int) -> float:
        """Return E[α²], where the Riesz representer α is the weight of a row's outcome in the effect of `arm`.

        For all rows it is the average precision, E[1 / e₀ + 1 / eₐ].
        """
        sample = self.nuisance.sample
        weights = np.isin(sample.t, [0, arm]) * self.received_weights / sample.compute_mean(self.tilt)
        return float(sample.compute_mean(weights**2))

    def _normalize_weights(self) -> tuple[Floats, Floats]:
        """Return H (n × 1) and the weights of the arms received (n × k), with a mean of 1 in each column."""
        arm_weights = self.nuisance.arm_indicators * self.arm_weights
        return self._normalize(self.membership[:, None]), self._normalize(arm_weights)

    def _normalize(self, weights: Floats) -> Floats:
        means = self.nuisance.sample.compute_mean(weights)
        return np.asarray(weights / np.where(means > 0, means, 1))
