"""A description, in the user's columns, of the rows that lack overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from ctbench.analysis.baseline import find_common_levels
from ctbench.analysis.subgroups import (
    Condition,
    describe_levels,
    describe_missingness,
    describe_threshold,
    round_threshold,
)
from ctbench.contracts import Booleans, Floats, Integers
from ctbench.tables.study import Study, TableMetadata

MAX_CONDITIONS = 3
MAX_SEARCHED_CELLS, MIN_SEARCHED_ROWS = 1_000_000, 2000
MIN_CONDITION_GAIN = 0.05  # in Youden's J: the share of left-out rows that match, minus that of the other rows
MIN_EXACT_SHARE, MIN_APPROXIMATE_GAIN = 0.97, 0.4


@dataclass(frozen=True)
class LeftOutRows:
    """The rows that could not have received both an arm and the control.

    Attributes:
        share: Their weighted share of the table.
        conditions: They are the rows that meet any of these. Empty if no short description fits.
        complements: The negation of each condition. The other rows meet all of these.
        sensitivity: The share of the left-out rows that meet a condition.
        specificity: The share of the other rows that meet none.
    """

    share: float
    conditions: list[Condition]
    complements: list[Condition]
    sensitivity: float
    specificity: float

    @property
    def is_exact(self) -> bool:
        """Whether the conditions identify the rows, up to the error of the propensity model."""
        return min(self.sensitivity, self.specificity) >= MIN_EXACT_SHARE


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A `condition`, its `complement`, and the `mask` of the searched rows that meet it."""

    condition: Condition
    complement: Condition
    mask: Booleans


def describe_left_out_rows(study: Study, overlap_mask: Booleans) -> LeftOutRows:
    """Search greedily for conditions on single covariates whose union is the rows outside `overlap_mask` (n)."""
    metadata = study.metadata
    assert metadata is not None
    weights = np.ones(len(study.y)) if study.weights is None else study.weights
    share = float(np.average(~overlap_mask, weights=weights))
    names = [name for name in study.covariates if metadata.schema.get_derivation(name) != "level"]
    max_rows = max(MAX_SEARCHED_CELLS // max(len(names), 1), MIN_SEARCHED_ROWS)
    rows = np.random.default_rng(0).permutation(len(weights))[:max_rows]
    covariates, is_left_out, weights = study.covariates[names].iloc[rows], ~overlap_mask[rows], weights[rows]
    if is_left_out.all() or not is_left_out.any():
        return LeftOutRows(share, [], [], 0.0, 1.0)

    gains = weights / np.where(is_left_out, weights[is_left_out].sum(), -weights[~is_left_out].sum())
    clusters = None if study.clusters is None else study.clusters[rows]
    chosen, is_matched = list[_Candidate](), np.zeros(len(rows), bool)
    for _ in range(MAX_CONDITIONS):
        remaining_gains = gains * ~is_matched
        proposals = (_propose_candidates(covariates[name], remaining_gains, metadata, clusters) for name in names)
        best = max(chain(*proposals), key=lambda candidate: remaining_gains[candidate.mask].sum(), default=None)
        if best is None or remaining_gains[best.mask].sum() < MIN_CONDITION_GAIN:
            break
        chosen.append(best)
        is_matched |= best.mask
    if gains[is_matched].sum() < MIN_APPROXIMATE_GAIN:
        return LeftOutRows(share, [], [], 0.0, 1.0)
    return LeftOutRows(
        share,
        [candidate.condition for candidate in chosen],
        [candidate.complement for candidate in chosen],
        sensitivity=float(np.average(is_matched[is_left_out], weights=weights[is_left_out])),
        specificity=float(np.average(~is_matched[~is_left_out], weights=weights[~is_left_out])),
    )


def _propose_candidates(
    values: pd.Series, gains: Floats, metadata: TableMetadata, clusters: Integers | None
) -> Iterator[_Candidate]:
    """Yield the conditions of each form on one covariate whose rows have the largest sum of `gains`."""
    name = str(values.name)
    if values.dtype != float:
        totals = pd.Series(gains).groupby(values.to_numpy()).sum()
        levels = [level for level in find_common_levels(values, clusters) if totals[level] > 0]
        if levels:
            condition, complement = (describe_levels(metadata, name, levels, negated=side) for side in (False, True))
            yield _Candidate(condition, complement, values.isin(levels).to_numpy())
        return
    numbers, is_missing = values.to_numpy(), values.isna().to_numpy()
    if is_missing.any():
        condition, complement = (describe_missingness(name, is_missing=side) for side in (True, False))
        yield _Candidate(condition, complement, is_missing)
    distinct_values, codes = np.unique(numbers[~is_missing], return_inverse=True)
    if len(distinct_values) < 2:
        return
    gains_below = np.bincount(codes, gains[~is_missing]).cumsum()[:-1]
    for above, cut in ((True, gains_below.argmin()), (False, gains_below.argmax())):
        threshold = round_threshold(numbers[~is_missing], float(distinct_values[cut : cut + 2].mean()))
        yield _Candidate(
            describe_threshold(metadata, name, threshold, above=above, or_missing=False),
            describe_threshold(metadata, name, threshold, above=not above, or_missing=bool(is_missing.any())),
            ~is_missing & ((numbers > threshold) == above),
        )
