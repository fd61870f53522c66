"""Who the compliers are: their share beside the other compliance types, and their covariates beside everyone's."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctbench.analysis.baseline import MAX_LISTED_LEVELS, find_common_levels
from ctbench.analysis.instrument.scores import InstrumentScores
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.contracts import Floats
from ctbench.estimation.instrument_intervals import compute_mean_covariance, estimate_ratio
from ctbench.estimation.intervals import estimate_mean
from ctbench.tables.encoding import MISSING_LEVEL
from ctbench.tables.study import Study

TOO_FEW_COMPLIERS = WithheldEstimate("too few compliers")


@dataclass(frozen=True)
class ComplianceTypes:
    """The shares of the rows that do not comply. The share of compliers is the first stage.

    Attributes:
        always_takers: The share that takes the treatment even without the instrument.
        never_takers: The share that does not take it even with the instrument.
        has_always_takers: Whether any row without the instrument took the treatment.
        has_never_takers: Whether any row with the instrument did not.
    """

    always_takers: MaybeEstimate
    never_takers: MaybeEstimate
    has_always_takers: bool
    has_never_takers: bool

    @property
    def is_one_sided(self) -> bool:
        """Whether all rows at one level of the instrument follow it, which rules out defiers."""
        return not (self.has_always_takers and self.has_never_takers)


@dataclass(frozen=True)
class ComplierTrait:
    """The mean of a number, or the share of a level, among the rows with a value.

    Attributes:
        covariate: The user's column.
        level: The level's label, or None for a number.
        everyone: The mean over all rows.
        compliers: The mean over the compliers.
        standard_deviation: The standard deviation over all rows.
    """

    covariate: str
    level: object
    everyone: float
    compliers: MaybeEstimate
    standard_deviation: float

    @property
    def standardized_difference(self) -> float:
        """The compliers' mean less everyone's, in standard deviations, or 0 if it is withheld."""
        if isinstance(self.compliers, WithheldEstimate) or not self.standard_deviation:
            return 0.0
        return (self.compliers.estimate - self.everyone) / self.standard_deviation


def estimate_compliance_types(scores: InstrumentScores) -> ComplianceTypes:
    """Estimate the shares of always-takers, E[T(0)], and never-takers, 1 − E[T(1)], from the uptake's `scores`."""
    rows, always_takers, takers = scores.uptake.sample, *map(scores.uptake.estimate_arm_mean, (0, 1))
    if isinstance(takers, IntervalEstimate):
        takers = IntervalEstimate(1 - takers.estimate, 1 - takers.high, 1 - takers.low, takers.standard_error)
    return ComplianceTypes(always_takers, takers, bool(rows.y[rows.t == 0].any()), not rows.y[rows.t == 1].all())


def describe_compliers(study: Study, scores: InstrumentScores) -> list[ComplierTrait]:
    """Estimate the compliers' mean of each covariate g of `study`, E[g(x) Γᵗ] / E[Γᵗ], from `scores` (Abadie 2003)."""
    sample, first_stage, traits = scores.uptake.sample, scores.first_stage_scores, []
    for name, level, values in _iterate_traits(study):
        has_value, values = ~np.isnan(values), np.nan_to_num(values)
        weights = sample.relative_weights * has_value
        everyone = float(np.average(values, weights=weights))
        terms = (values - everyone) * has_value * first_stage, has_value * first_stage
        numerator, denominator = (estimate_mean(term, sample) for term in terms)
        compliers: MaybeEstimate = TOO_FEW_COMPLIERS
        if denominator.value > denominator.compute_margin():
            ratio = estimate_ratio(numerator, denominator, compute_mean_covariance(*terms, sample))
            if ratio.standard_error is not None:
                estimate, low, high = (everyone + limit for limit in (ratio.value, ratio.low, ratio.high))
                bounds = float(values[has_value].min()), float(values[has_value].max())
                compliers = IntervalEstimate(estimate, low, high, ratio.standard_error).clip(*bounds)
        standard_deviation = float(np.average((values - everyone) ** 2, weights=weights) ** 0.5)
        traits.append(ComplierTrait(name, level, everyone, compliers, standard_deviation))
    return traits


def iterate_user_covariates(study: Study) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and the values of each covariate of `study` that is a column of the user's table."""
    assert study.metadata is not None
    schema = study.metadata.schema
    for name, values in study.covariates.items():
        if schema.get_source(name) == name and schema.get_derivation(name) != "level" and values.notna().any():
            yield name, values


def _iterate_traits(study: Study) -> Iterator[tuple[str, object, Floats]]:
    """Yield each number, and each common level's indicator, with NaN for missing values. Of two, one level is given."""
    assert study.metadata is not None
    for name, values in iterate_user_covariates(study):
        labels = study.metadata.display_labels[name]
        if values.dtype == float and not labels:
            yield name, None, values.to_numpy()
            continue
        is_missing = (values.isna() if values.dtype == float else values == MISSING_LEVEL).to_numpy()
        levels = [level for level in find_common_levels(values, study.clusters) if level in labels]
        levels = sorted([level for level in levels if level != MISSING_LEVEL][:MAX_LISTED_LEVELS], key=str)
        for level in levels[1:] if values.dtype == float and len(levels) == 2 else levels:
            yield name, labels[level], np.where(is_missing, np.nan, (values == level).to_numpy())
