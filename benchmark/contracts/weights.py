"""Row weights in training: resampling by sampling weights, and inverse propensity weights for policy learning."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts.sample import Sample
from ctbench.contracts.types import Booleans, Floats

MIN_RESAMPLED_ROWS_PER_ARM = 10
MIN_SUPPORT_RATIO, MIN_SUPPORT_ROWS = 0.1, 100


def resample_by_weight(sample: Sample, seed: int) -> tuple[Sample, float]:
    """Replace sampling weights with repeated rows, for a method that cannot use weights.

    Resampling is systematic (Kitagawa 1996) along the outcomes, so each arm keeps its weighted mean almost exactly.

    Args:
        sample: The rows. They are returned unchanged if they have no weights.
        seed: The seed of the resampling.

    Returns:
        An unweighted sample of about the same size, in which the copies of a row share a cluster, and the factor by
        which standard errors are too small if the copies are treated as independent.
    """
    if sample.weights is None:
        return sample, 1.0
    rng, weights = np.random.default_rng(seed), sample.relative_weights
    counts = np.zeros(len(sample), int)
    for arm in np.unique(sample.t):
        rows = rng.permutation(np.flatnonzero(sample.t == arm))
        rows = rows[np.argsort(sample.y[rows], kind="stable")]
        arm_size = max(round(weights[rows].sum()), min(len(rows), MIN_RESAMPLED_ROWS_PER_ARM))
        cumulative_counts = np.cumsum(weights[rows]) * arm_size / weights[rows].sum()
        counts[rows] = np.diff(np.floor(cumulative_counts + rng.uniform(0.001, 0.999)), prepend=0)

    clusters = sample.clusters
    if clusters is None and counts.max(initial=0) > 1:
        clusters = np.arange(len(sample))
    copies = replace(sample, weights=None, clusters=clusters).take(np.repeat(np.arange(len(sample)), counts))
    return copies, float(np.sqrt(counts @ counts / max(counts.sum(), 1)))


@dataclass(frozen=True, eq=False)
class BanditFeedback:
    """Logged bandit feedback as the training signal of a policy. The policy learners and the tuner share it.

    A baseline reduces variance and leaves the best arm unchanged, but it is also the implied reward of an arm that
    such rows never receive. An arm is therefore unsupported where its propensity is below `MIN_SUPPORT_RATIO` / k,
    unless that propensity still amounts to `MIN_SUPPORT_ROWS` rows.

    Attributes:
        advantage: Each row's reward minus the baseline (n).
        inverse_propensity: The inverse propensity score at the arm received, and 0 at the others, n × k.
        is_supported: Whether a policy may be trained towards each arm, n × k.
    """

    advantage: Floats
    inverse_propensity: Floats
    is_supported: Booleans

    @classmethod
    def from_sample(cls, sample: Sample, propensity: Floats, expected_reward: Floats) -> Self:
        """Return the feedback of logged rows.

        Args:
            sample: The rows.
            propensity: Their propensity scores, n × k, already clipped.
            expected_reward: The baseline (n) for an outcome with more than two values. With two values, the baseline
                is the reward that uniformly random arms would mostly yield, counting unobserved arms as failures.
        """
        reward, inverse_propensity = sample.reward, np.eye(sample.n_arms)[sample.t] / np.maximum(propensity, 1e-12)
        is_supported = propensity >= min(MIN_SUPPORT_RATIO / sample.n_arms, MIN_SUPPORT_ROWS / len(sample))
        if len(np.unique(reward)) > 2:
            return cls(reward - expected_reward, inverse_propensity, is_supported)
        success_weight = (inverse_propensity * sample.relative_weights[:, None])[reward > reward.min()].sum()
        if success_weight > inverse_propensity.size / 2:
            return cls(reward - reward.max(), inverse_propensity, is_supported)
        return cls(reward - reward.min(), inverse_propensity, np.ones_like(is_supported))

    def compute_cross_entropy_weights(self) -> Floats:
        """Return the weights (n × k) of the loss −Σₜ weights[i, t] × log π(t | xᵢ), Deep-Treat's equation 5, bounded.

        Each row is shifted so that its smallest weight is 0, which changes no difference between arms. With 0/1
        outcomes that are mostly 0 this is equation 5 itself, which is unbounded below once an outcome is negative.
        """
        weights = self.advantage[:, None] * self.inverse_propensity
        return np.asarray((weights - weights.min(axis=1, keepdims=True)) * self.is_supported)
