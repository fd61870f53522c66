"""What every search for subgroups needs: an honest sample split, a test of heterogeneity, and conditions in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from ctbench.analysis.scores import AIPWScores, MaybeEstimate
from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.contracts.errors import format_list
from ctbench.contracts.rules import Split
from ctbench.estimation.folds import assign_folds, get_unit_indices
from ctbench.tables.dates import format_date
from ctbench.tables.encoding import MISSING_LEVEL, Encoder
from ctbench.tables.study import Study, TableMetadata

DISCOVERY_FOLD_COUNT = 3  # of the study's folds
NUISANCE_FOLD_COUNT = 3  # for cross-fitting within the discovery rows
MAX_DISCOVERY_ROWS = 50_000
MAX_LISTED_LEVELS = 4


@dataclass(frozen=True)
class Condition:
    """A condition on the rows' `covariate`, with a `predicate` such as "is above 60"."""

    covariate: str
    predicate: str

    def __str__(self) -> str:
        return f"{self.covariate} {self.predicate}"


@dataclass(frozen=True, eq=False)
class HonestSplit:
    """The discovery rows, on which subgroups are chosen, and the held-out rows, on which their effects are estimated.

    Attributes:
        study: The table.
        discovery_rows: The indices of the discovery rows in the study.
        held_out_rows: The indices of the held-out rows in the study.
        full_aipw: The scores of all n rows of the study.
    """

    study: Study
    discovery_rows: Integers
    held_out_rows: Integers
    full_aipw: AIPWScores

    @classmethod
    def from_study(cls, study: Study, full_aipw: AIPWScores) -> Self:
        """Split `study`, which has the scores `full_aipw`, by its folds."""
        is_discovery = study.parts < DISCOVERY_FOLD_COUNT
        rows = np.random.default_rng(0).permutation(np.flatnonzero(is_discovery))[:MAX_DISCOVERY_ROWS]
        return cls(study, np.sort(rows), np.flatnonzero(~is_discovery), full_aipw)

    @cached_property
    def discovery_aipw(self) -> AIPWScores:
        """The scores of the discovery rows, cross-fitted without the held-out rows."""
        encoder = Encoder.from_covariates(self.study.covariates.iloc[self.discovery_rows])
        sample = self.study.build_training_sample(self.discovery_rows, encoder)
        folds = assign_folds(sample.t, NUISANCE_FOLD_COUNT, np.random.default_rng(0), sample.clusters)
        return AIPWScores.from_sample(sample, folds, max_repetitions=1)

    def estimate_held_out_effect(self, mask: Booleans, arm: int) -> MaybeEstimate:
        """Estimate the average effect of `arm` on the held-out rows of the subgroup `mask` (n)."""
        return self.full_aipw.take(self.held_out_rows[mask[self.held_out_rows]]).estimate_ate(arm)


def compute_heterogeneity_p_value(scores: Floats, features: Floats, sample: Sample) -> float:
    """Test whether the mean of the rows' scores varies linearly with any of the features.

    This is a score test: U = Σᵢ wᵢ (zᵢ − z̄) (scoreᵢ − mean score), and Uᵀ V⁺ U is chi-squared with rank(V) degrees of
    freedom under the null hypothesis. It is done with two variances V. The sandwich variance allows for clusters and
    for noisy groups. The pooled one allows for a group that varies little only because it has no treated row or event.

    Args:
        scores: Each row's score (n).
        features: The features z (n × m).
        sample: The rows, for their sampling weights and clusters.

    Returns:
        The larger of the two p-values.
    """
    weights = sample.relative_weights
    centered_features, deviations = (
        (features - sample.compute_mean(features)) * weights[:, None],
        scores - sample.compute_mean(scores),
    )
    moments = centered_features * deviations[:, None]
    if sample.clusters is not None:
        units = get_unit_indices(len(sample), sample.clusters)
        moments = csr_array((np.ones(len(units)), (units, np.arange(len(units))))) @ moments
    pooled_variance = centered_features.T @ centered_features * np.average(deviations**2, weights=weights**2)
    variances = moments.T @ moments, pooled_variance
    return max(_compute_chi_squared_p_value(moments.sum(axis=0), variance) for variance in variances)


def _compute_chi_squared_p_value(totals: Floats, variance: Floats) -> float:
    eigenvalues, eigenvectors = np.linalg.eigh(variance)
    is_nonzero = eigenvalues > 1e-9 * eigenvalues.max()
    statistic = ((totals @ eigenvectors[:, is_nonzero]) ** 2 / eigenvalues[is_nonzero]).sum()
    return float(chdtrc(is_nonzero.sum(), statistic)) if is_nonzero.any() else 1.0


def describe_levels(
    metadata: TableMetadata, name: str, levels: Sequence[object], *, negated: bool = False
) -> Condition:
    """Return "`name` is [not] one of `levels`", with the levels spelt as in the source table."""
    labels = [
        "missing" if level == MISSING_LEVEL else str(metadata.display_labels[name].get(level, level))
        for level in levels
    ]
    if len(labels) > MAX_LISTED_LEVELS:
        labels = [*labels[: MAX_LISTED_LEVELS - 1], f"one of {len(labels) - MAX_LISTED_LEVELS + 1} more"]
    return Condition(name, f"is {'not ' if negated else ''}{format_list(labels, 'or')}")


def describe_missingness(name: str, *, is_missing: bool) -> Condition:
    """Return the condition that the covariate `name` is missing or, unless `is_missing`, that it is given."""
    return Condition(name, "is missing" if is_missing else "is given")


def describe_threshold(
    metadata: TableMetadata, name: str, threshold: float, *, above: bool, or_missing: bool
) -> Condition:
    """Describe one side of a threshold on a covariate.

    Args:
        metadata: The table, which says whether the covariate is two-valued or a date.
        name: The covariate.
        threshold: The value that divides the sides.
        above: Whether to describe the side above `threshold`.
        or_missing: Whether rows with a missing value are on that side.

    Returns:
        A condition such as "age is above 60 or missing".
    """
    if len(metadata.display_labels[name]) == 2:  # a yes/no column
        text = describe_levels(metadata, name, [1.0 if above else 0.0]).predicate
    elif metadata.schema.get_derivation(name) == "date":
        text = f"is {'after' if above else 'on or before'} {format_date(threshold)}"
    else:
        text = f"is {'above' if above else 'at most'} {threshold:.15g}"
    return Condition(name, f"{text} or missing" if or_missing else text)


def round_threshold(values: Floats, threshold: float) -> float:
    """Return a number that splits `values` as `threshold` does: an integer if they are, or else one with few digits."""
    if (values % 1 == 0).all():
        return float(np.floor(threshold))
    return Split.from_threshold(0, values, threshold, 0, 0).threshold
