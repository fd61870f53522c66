"""The effects within subgroups, and the search for a subgroup in which the instrument lowers uptake."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctbench.analysis.heterogeneity import QUINTILE_NAMES
from ctbench.analysis.instrument.compliers import iterate_user_covariates
from ctbench.analysis.instrument.scores import InstrumentEffects, InstrumentScores
from ctbench.analysis.scores import IntervalEstimate
from ctbench.analysis.targeting import Targeting
from ctbench.contracts import Floats
from ctbench.estimation.intervals import ALPHA
from ctbench.tables.dates import format_date
from ctbench.tables.encoding import MISSING_LEVEL
from ctbench.tables.groups import MISSING_GROUP_LABEL, group_by_quartile, pool_small_groups
from ctbench.tables.study import Groups, Study

PREDICTED_BENEFIT, PREDICTED_FIRST_STAGE = "predicted benefit", "the predicted first stage"
MAX_TESTED_LEVELS = 50


@dataclass(frozen=True)
class GroupEffects:
    """The `effects` among the rows whose `variable` has the value `level`."""

    variable: str
    level: object
    effects: InstrumentEffects


@dataclass(frozen=True)
class NegativeFirstStage:
    """A group in which the instrument significantly lowers uptake, which monotonicity rules out.

    Attributes:
        variable: The name of what defines the group.
        level: The group's value or range.
        first_stage: The first stage in it.
        p_value: The one-sided p-value, with a Bonferroni correction for all the groups that were tested.
    """

    variable: str
    level: object
    first_stage: IntervalEstimate
    p_value: float


@dataclass(frozen=True)
class MonotonicityCheck:
    """The `violations` among `group_count` tested groups, by ascending p-value."""

    group_count: int
    violations: list[NegativeFirstStage]


def estimate_group_effects(columns: Mapping[str, Groups], scores: InstrumentScores) -> list[GroupEffects]:
    """Estimate the effects in the subgroups of the named `columns`, with small ones pooled, from `scores`."""
    effects = []
    for name, raw_groups in columns.items():
        groups = pool_small_groups(raw_groups, scores.offer.sample.clusters)
        for code, level in enumerate(groups.labels):
            effects.append(GroupEffects(name, level, scores.take(groups.codes == code).estimate_effects()))
    return effects


def estimate_quintile_effects(targeting: Targeting, scores: InstrumentScores) -> list[GroupEffects]:
    """Estimate the effects from `scores` by quintile of the held-out benefits in `targeting`, the highest first."""
    quantiles = targeting.concatenate(lambda fold: fold.priority_quantiles)
    quintiles = np.clip(np.ceil(quantiles * len(QUINTILE_NAMES)) - 1, 0, len(QUINTILE_NAMES) - 1)
    return [
        GroupEffects(PREDICTED_BENEFIT, name, scores.take(targeting.rows[quintiles == index]).estimate_effects())
        for index, name in enumerate(QUINTILE_NAMES)
    ]


def check_monotonicity(study: Study, scores: InstrumentScores) -> MonotonicityCheck:
    """Test whether the first stage in `scores` is negative in a group of `study`.

    The groups are those of `--by`, each covariate's levels or quartiles, and the rows whose cross-fitted first stage is
    negative.
    """
    sample, group_count, candidates = scores.uptake.sample, 0, []
    weighted_scores = sample.relative_weights * scores.first_stage_scores
    for name, raw_groups in _iterate_partitions(study, np.diff(scores.uptake.nuisance.outcomes)[:, 0]):
        groups = pool_small_groups(raw_groups, sample.clusters)
        group_count += len(groups.labels)
        for code in np.flatnonzero(np.bincount(groups.codes, weighted_scores) < 0):
            candidates.append((name, groups.labels[code], scores.uptake.take(groups.codes == code).estimate_ate(1)))
    violations = [
        NegativeFirstStage(name, level, first_stage, group_count * first_stage.p_value / 2)
        for name, level, first_stage in candidates
        if isinstance(first_stage, IntervalEstimate) and first_stage.estimate < 0 and first_stage.p_value is not None
    ]
    violations = [violation for violation in violations if violation.p_value < ALPHA]
    return MonotonicityCheck(group_count, sorted(violations, key=lambda violation: violation.p_value))


def _iterate_partitions(study: Study, predicted_first_stages: Floats) -> Iterator[tuple[str, Groups]]:
    metadata = study.metadata
    assert metadata is not None
    yield from metadata.subgroups.items()
    for name, values in iterate_user_covariates(study):
        labels = metadata.display_labels[name]
        if name in metadata.subgroups:
            continue
        if values.dtype == float and not labels:
            is_date = metadata.schema.get_derivation(name) == "date"
            yield name, group_by_quartile(values.to_numpy(), format_date if is_date else "{:.6g}".format)
        elif values.nunique() <= MAX_TESTED_LEVELS:
            codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
            names = [
                MISSING_GROUP_LABEL if pd.isna(level) or level == MISSING_LEVEL else labels.get(level, level)
                for level in levels
            ]
            yield name, Groups(codes, names)
    if (is_negative := predicted_first_stages < 0).any() and not is_negative.all():
        yield PREDICTED_FIRST_STAGE, Groups(is_negative.astype(int), ["not negative", "negative"])
