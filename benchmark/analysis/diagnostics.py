"""Diagnostics: overlap, effective sample sizes, missing outcomes, covariate balance, and sensitivity to confounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctbench.analysis.average_effects import ArmEffects
from ctbench.analysis.scores import AIPWScores
from ctbench.analysis.sensitivity import Names, Sensitivity, compute_sensitivities
from ctbench.contracts import Floats, Sample
from ctbench.tables.encoding import Encoder
from ctbench.tables.study import Study
from ctbench.tables.weights import compute_effective_sample_size

MAX_BALANCED_SMD = 0.1


@dataclass(frozen=True)
class ArmDiagnostics:
    """The sample size and overlap of one arm.

    Attributes:
        row_count: The number of rows that received the arm.
        dropped_count: The number of its rows that were dropped for a missing outcome.
        missing_count: The number of its rows with a missing outcome, whether dropped or adjusted for.
        effective_size: Kish's effective sample size under the weights of the target population.
        propensity_range: The 5th and 95th percentiles of the arm's propensity score over all rows.
        violation_share: The share of the target population for which the arm violates positivity.
    """

    row_count: int
    dropped_count: int
    missing_count: int
    effective_size: float
    propensity_range: tuple[float, float]
    violation_share: float


@dataclass(frozen=True)
class Balance:
    """A covariate's largest absolute standardized mean difference (SMD) between an arm and the control.

    Attributes:
        covariate: The user's column. Its SMD is the largest among the encoded columns that come from it.
        smd_before: The SMD before weighting.
        smd_after: The SMD after each arm is weighted to the target population.
        noise_smd: The SMD that sampling error alone can leave: three standard errors.
    """

    covariate: str
    smd_before: float
    smd_after: float
    noise_smd: float

    @property
    def is_poor(self) -> bool:
        """Whether weighting leaves an SMD that is neither small nor explained by sampling error."""
        return self.smd_after > max(MAX_BALANCED_SMD, self.noise_smd)


@dataclass(frozen=True)
class Diagnostics:
    """The checks of an analysis's assumptions.

    Attributes:
        arms: One entry for each arm.
        balance: One entry for each covariate, the least balanced first.
        sensitivity: One entry for each arm whose effect is not withheld.
    """

    arms: list[ArmDiagnostics]
    balance: list[Balance]
    sensitivity: list[Sensitivity]


def compute_diagnostics(
    study: Study, sample: Sample, encoder: Encoder, aipw: AIPWScores, effects: list[ArmEffects]
) -> Diagnostics:
    """Compute the diagnostics of an analysis.

    Args:
        study: The table.
        sample: All its rows, with their covariates.
        encoder: The encoder that gave those covariates.
        aipw: The scores of all rows, with their target population.
        effects: The effects of arms 1 to k − 1.

    Returns:
        The diagnostics of each arm, covariate and effect.
    """
    assert study.metadata is not None
    dropped_counts = study.metadata.dropped_counts
    missing_counts = dropped_counts + np.bincount(study.t[~study.is_observed], minlength=sample.n_arms)
    weights = sample.relative_weights * aipw.population.received_weights
    arms = [
        ArmDiagnostics(
            row_count=int(np.sum(sample.t == arm)),
            dropped_count=int(dropped_counts[arm]),
            missing_count=int(missing_counts[arm]),
            effective_size=compute_effective_sample_size(weights[sample.t == arm]),
            propensity_range=tuple(np.quantile(aipw.propensities[:, arm], [0.05, 0.95]).tolist()),
            violation_share=compute_violation_share(aipw, [arm]),
        )
        for arm in range(sample.n_arms)
    ]
    names = np.array([study.metadata.schema.get_source(column.covariate) for column in encoder.columns])
    noise_smd = float(3 * np.sqrt(1 / arms[0].effective_size + 1 / min(arm.effective_size for arm in arms[1:])))
    balance = _compute_balance(sample, names, weights, noise_smd)
    sensitivity = compute_sensitivities(effects, sample, names, [entry.covariate for entry in balance], aipw)
    return Diagnostics(arms, balance, sensitivity)


def compute_violation_share(aipw: AIPWScores, arms: Sequence[int]) -> float:
    """Return the share of the target population of `aipw` for which one of `arms` violates positivity."""
    if aipw.estimand == "ate":
        return float(aipw.sample.compute_mean(aipw.positivity_violations[:, arms].any(axis=1)))
    is_compared = np.isin(np.arange(aipw.sample.n_arms), arms)
    return aipw.population.compute_unsupported_share(aipw.positivity_violations & is_compared, is_compared)


def _compute_balance(sample: Sample, names: Names, weights: Floats, noise_smd: float) -> list[Balance]:
    standard_deviations = np.array([column.std() if np.ptp(column) else 1.0 for column in sample.x.T])

    def compute_smds(row_weights: Floats) -> Floats:
        arm_weights = np.array([(sample.t == arm) * row_weights for arm in range(sample.n_arms)])
        means = arm_weights @ sample.x / arm_weights.sum(axis=1, keepdims=True)
        return np.asarray(np.abs(means[1:] - means[0]).max(axis=0) / standard_deviations)

    smds_before, smds_after = compute_smds(sample.relative_weights), compute_smds(weights)
    balances = [
        Balance(str(name), float(smds_before[names == name].max()), float(smds_after[names == name].max()), noise_smd)
        for name in dict.fromkeys(names)
    ]
    return sorted(balances, key=lambda balance: -max(balance.smd_before, balance.smd_after))
