"""Diagnostics of a dose: how far the covariates determine it, their balance, and sensitivity to confounding."""

from dataclasses import dataclass

import numpy as np

from ctbench.analysis.diagnostics import MAX_BALANCED_SMD
from ctbench.analysis.scores import IntervalEstimate
from ctbench.analysis.sensitivity import compute_robustness_value
from ctbench.contracts import Booleans, DoseSample, Floats, UsageError
from ctbench.contracts.errors import format_list
from ctbench.estimation.dose_nuisance import DosePredictions
from ctbench.estimation.dose_response import MIN_VARIANCE_RATIO, DoseScores
from ctbench.estimation.folds import get_unit_indices
from ctbench.tables.study import TableMetadata
from ctbench.tables.weights import compute_effective_sample_size

MAX_EXPLAINED_SHARE = 0.95  # of the dose's variance; above it, the analysis is refused
MAX_BALANCED_CORRELATION = MAX_BALANCED_SMD
MAX_NAMED_COVARIATES = 3


@dataclass(frozen=True)
class DoseBalance:
    """A covariate's absolute correlation with the dose, which is the largest among the columns that encode it.

    Attributes:
        covariate: The user's column.
        before: The correlation in all rows.
        after: The correlation over the supported doses, after weighting by the generalized propensity score.
        noise: The correlation that sampling error alone can leave: three standard errors.
    """

    covariate: str
    before: float
    after: float
    noise: float

    @property
    def is_poor(self) -> bool:
        """Whether weighting leaves a correlation that is neither small nor explained by sampling error."""
        return self.after > max(MAX_BALANCED_CORRELATION, self.noise)


@dataclass(frozen=True)
class SlopeSensitivity:
    """The robustness values of the average slope (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis 2022).

    Attributes:
        for_estimate: The share of the remaining variation in both outcome and dose that an unobserved confounder needs
            to bring the slope to 0.
        for_interval: The share that it needs to bring the nearer confidence limit to 0.
    """

    for_estimate: float
    for_interval: float


def compute_dose_residuals(nuisance: DosePredictions) -> Floats:
    """Return each row's transformed dose minus its held-out expectation given the covariates (n)."""
    transform = nuisance.scale.transform
    return transform(nuisance.sample.dose) - nuisance.compute_expectation(lambda dose: transform(dose)[:, None])[:, 0]


def compute_explained_share(nuisance: DosePredictions) -> float:
    """Return the held-out R² of the transformed dose on the covariates in `nuisance`, and at least 0."""
    sample = nuisance.sample
    transformed = nuisance.scale.transform(sample.dose)
    variance = sample.compute_mean((transformed - sample.compute_mean(transformed)) ** 2)
    return max(1 - float(sample.compute_mean(compute_dose_residuals(nuisance) ** 2) / variance), 0.0)


def find_fixed_rows(nuisance: DosePredictions) -> Booleans:
    """Return the mask (n) of the rows of `nuisance` whose dose has almost no variance, given their covariates."""
    moments = nuisance.compute_expectation(lambda dose: nuisance.scale.transform(dose)[:, None] ** [1, 2])
    variances = moments[:, 1] - moments[:, 0] ** 2
    return np.asarray(variances < MIN_VARIANCE_RATIO * variances.mean())


def check_dose_varies(explained_share: float, balance: list[DoseBalance], metadata: TableMetadata) -> None:
    """Raise `UsageError`, naming the leading covariates of `balance`, if `explained_share` is too high."""
    if explained_share <= MAX_EXPLAINED_SHARE:
        return
    ranking = sorted(balance, key=lambda entry: -entry.before)[:MAX_NAMED_COVARIATES]
    names = [repr(entry.covariate) for entry in ranking if entry.before >= ranking[0].before / 3]
    raise UsageError(
        f"{metadata.table_name}: the covariates almost determine the dose {metadata.treatment!r}. They predict "
        f"{explained_share:.0%} of its variance on held-out rows; the limit is {MAX_EXPLAINED_SHARE:.0%}. Similar rows "
        f"got nearly the same dose, so there is no overlap, and its effect cannot be separated from theirs. It is most "
        f"correlated with {format_list(names)}. Exclude a covariate only if it was computed from the dose, or does not "
        "affect the outcome. Otherwise, collect rows in which the dose varies."
    )


def compute_balance(
    sample: DoseSample, names: list[str], nuisance: DosePredictions, is_supported: Booleans
) -> list[DoseBalance]:
    """Compute the balance of each covariate, the least balanced first.

    Args:
        sample: All rows, with their d encoded covariates.
        names: The user's column from which each of those comes (d).
        nuisance: The rows' predictions.
        is_supported: The mask of the grid doses on the curve (k). If they are under two, all doses count.
    """
    weights, transformed = sample.relative_weights * nuisance.stabilized_weights, nuisance.scale.transform(sample.dose)
    if len(doses := sample.grid[is_supported]) > 1:
        weights *= is_supported[sample.t] & (sample.dose >= doses[0]) & (sample.dose <= doses[-1])
    before, after = (_correlate(sample.x, transformed, values) for values in (sample.relative_weights, weights))
    unit_weights = np.bincount(get_unit_indices(len(sample), sample.clusters), weights)
    noise, columns = 3 / compute_effective_sample_size(unit_weights) ** 0.5, np.array(names)
    entries = [
        DoseBalance(name, float(before[columns == name].max()), float(after[columns == name].max()), noise)
        for name in dict.fromkeys(names)
    ]
    return sorted(entries, key=lambda entry: -max(entry.before, entry.after))


def compute_sensitivity(slope: IntervalEstimate, nuisance: DosePredictions) -> SlopeSensitivity:
    """Return the robustness values of `slope`, whose bias is at most r / √(1 − r) × √(E[ε²] E[α²]) at the share r."""
    representer, compute_mean = DoseScores.from_slope(nuisance).residual_weights[:, 0], nuisance.sample.compute_mean
    scale = float(np.sqrt(compute_mean(nuisance.residuals**2) * compute_mean(representer**2)))
    sizes = abs(slope.estimate), max(abs(slope.estimate) - slope.margin, 0.0)
    return SlopeSensitivity(*(compute_robustness_value(size, scale) for size in sizes))


def _correlate(x: Floats, dose: Floats, weights: Floats) -> Floats:
    """Return the absolute weighted correlation (d) of `dose` (n) with each column of `x` (n × d), or 0 if constant."""
    weights = weights / weights.sum()
    centered_dose, correlations = dose - weights @ dose, np.zeros(x.shape[1])
    for index, column in enumerate(x.T):
        centered = column - weights @ column
        if np.ptp(column[weights > 0]) and (variance := (weights @ centered**2) * (weights @ centered_dose**2)):
            correlations[index] = abs(weights @ (centered * centered_dose)) / variance**0.5
    return correlations
