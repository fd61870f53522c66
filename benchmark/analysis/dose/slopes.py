"""The average slope of the outcome in the dose, for all rows and within subgroups."""

from collections.abc import Mapping

from ctbench.analysis.dose.diagnostics import MAX_EXPLAINED_SHARE, compute_dose_residuals
from ctbench.analysis.heterogeneity import GroupEffect
from ctbench.analysis.scores import MIN_UNITS_PER_ARM, NO_OVERLAP, TOO_FEW_ROWS, IntervalEstimate, MaybeEstimate
from ctbench.contracts import DoseSample
from ctbench.estimation.dose_nuisance import DosePredictions
from ctbench.estimation.dose_response import DoseScores
from ctbench.estimation.folds import count_units
from ctbench.tables.groups import pool_small_groups
from ctbench.tables.study import Groups

MIN_UNITS = 2 * MIN_UNITS_PER_ARM


def estimate_slope(nuisance: DosePredictions) -> MaybeEstimate:
    """Estimate the average slope in the rows of `nuisance`, unless they are too few or their doses hardly vary."""
    sample = nuisance.sample
    if count_units(sample) < MIN_UNITS:
        return TOO_FEW_ROWS
    transformed = nuisance.scale.transform(sample.dose)  # its variance in the whole table is about 1
    if min(transformed.var(), compute_dose_residuals(nuisance).var()) < (1 - MAX_EXPLAINED_SHARE) / 2:
        return NO_OVERLAP
    return IntervalEstimate.from_mean(DoseScores.from_slope(nuisance).estimate())


def estimate_group_slopes(columns: Mapping[str, Groups], nuisance: DosePredictions) -> list[GroupEffect]:
    """Estimate the average slope in the subgroups of the named `columns`, with small ones pooled, from `nuisance`."""
    slopes = []
    for name, raw_groups in columns.items():
        groups = pool_small_groups(raw_groups, nuisance.sample.clusters)
        for code, level in enumerate(groups.labels):
            group = nuisance.take(groups.codes == code)
            slopes.append(GroupEffect(name, level, None, len(group.sample), estimate_slope(group)))
    return slopes


def compute_unadjusted_slope(sample: DoseSample) -> float:
    """Return the least-squares slope of the outcome on the dose alone in `sample`."""
    centered = sample.dose - sample.compute_mean(sample.dose)
    return float(sample.compute_mean(centered * sample.y) / sample.compute_mean(centered**2))
