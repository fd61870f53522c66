"""Outcomes with zeros and a long tail, such as costs: the effect on each part, and a check of a two-part model."""

from dataclasses import dataclass, replace

import numpy as np

from ctbench.analysis.scores import MIN_UNITS_PER_ARM, TOO_FEW_ROWS, AIPWScores, IntervalEstimate, MaybeEstimate
from ctbench.contracts import Floats, Sample, Scaler
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.folds import count_units_per_arm
from ctbench.estimation.regression import LogisticPropensity
from ctbench.methods.mixture.two_part import build_design_matrix, fit_pooled_regression
from ctbench.tables.encoding import Encoder
from ctbench.tables.study import Study

MIN_ZERO_SHARE, MIN_ZERO_ROWS = 0.02, 10
MIN_DISTINCT_SIZES = 30  # fewer are counts or scores
MIN_SKEWNESS = 1.0  # of the non-zero outcomes

MAX_CHECKED_ROWS, MIN_CHECKED_SIZES = 10_000, 1000  # more rows are checked if that gives too few non-zero outcomes
REPLICATE_COUNT = 500
REPLICATE_QUANTILES = (0.005, 0.5, 0.995)
SIZE_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
MIN_TAIL_ROWS = 5  # beyond a quantile, for it to be shown


@dataclass(frozen=True)
class TwoPartEffects:
    """One arm against the control, in the target population.

    Attributes:
        arm: The arm.
        any_effect: The effect on the probability of a non-zero outcome, P(Y(a) > 0) − P(Y(0) > 0).
        size_difference: E[Y(a) | Y(a) > 0] − E[Y(0) | Y(0) > 0]. It compares two groups, and is no causal effect.
    """

    arm: int
    any_effect: MaybeEstimate
    size_difference: MaybeEstimate


@dataclass(frozen=True)
class CheckedStatistic:
    """A statistic of the observed outcomes, and its distribution over tables that are simulated from the model.

    Attributes:
        name: "zero_share", "mean_size" or "size_quantile". A size is a non-zero outcome.
        quantile: The probability of a "size_quantile", and otherwise None.
        observed: Its value in the table.
        low: The 0.5th percentile of the simulated values.
        predicted: Their median.
        high: Their 99.5th percentile.
    """

    name: str
    quantile: float | None
    observed: float
    low: float
    predicted: float
    high: float

    @property
    def is_reproduced(self) -> bool:
        """Whether the observed value lies within the simulated range."""
        return self.low <= self.observed <= self.high


@dataclass(frozen=True)
class TwoPartAnalysis:
    """The two parts of an outcome.

    Attributes:
        any_rates: Each arm's probability of a non-zero outcome (k).
        mean_sizes: Each arm's mean outcome among the rows that would have a non-zero one under it (k).
        effects: The comparisons of arms 1 to k − 1 with the control.
        checked_row_count: The number of rows in the predictive check.
        statistics: The predictive check.
    """

    any_rates: list[MaybeEstimate]
    mean_sizes: list[MaybeEstimate]
    effects: list[TwoPartEffects]
    checked_row_count: int
    statistics: list[CheckedStatistic]

    @property
    def model_fits(self) -> bool:
        """Whether the two-part model reproduces every statistic."""
        return all(statistic.is_reproduced for statistic in self.statistics)


def has_zeros_and_long_tail(study: Study) -> bool:
    """Return whether the outcome of `study` is never negative, often 0, and otherwise skewed to the right."""
    if study.outcome_kind != "zero_inflated":
        return False
    y = study.y[study.is_observed]
    sizes = y[y > 0]
    if len(y) - len(sizes) < max(MIN_ZERO_ROWS, MIN_ZERO_SHARE * len(y)) or len(np.unique(sizes)) < MIN_DISTINCT_SIZES:
        return False
    return bool(np.mean(((sizes - sizes.mean()) / sizes.std()) ** 3) > MIN_SKEWNESS)


def analyze_two_parts(study: Study, sample: Sample, encoder: Encoder, aipw: AIPWScores) -> TwoPartAnalysis:
    """Estimate the effects on both parts of an outcome for which `has_zeros_and_long_tail`, and check its model.

    Args:
        study: The table.
        sample: All its rows, with their covariates.
        encoder: The encoder that gave those covariates.
        aipw: The scores of the outcome itself, with their target population.

    Returns:
        The estimates, which rest on AIPW scores and not on the two-part model, and the predictive check.
    """
    any_aipw, arms = _score_nonzero_indicator(study, encoder, aipw), range(sample.n_arms)
    is_nonzero = study.is_observed & (study.y > 0)
    has_enough_sizes = count_units_per_arm(aipw.sample.take(is_nonzero)) >= MIN_UNITS_PER_ARM

    def estimate_sizes(contrast: Floats) -> MaybeEstimate:
        if not has_enough_sizes[contrast != 0].all():
            return TOO_FEW_ROWS
        return _estimate_size_contrast(contrast, aipw, any_aipw)

    mean_sizes = [estimate_sizes(contrast) for contrast in aipw.one_hot]
    checked_rows = np.random.default_rng(0).permutation(np.flatnonzero(study.is_observed))
    checked_rows = checked_rows[: max(MAX_CHECKED_ROWS, MIN_CHECKED_SIZES * len(checked_rows) // is_nonzero.sum())]
    return TwoPartAnalysis(
        any_rates=[any_aipw.estimate_arm_mean(arm) for arm in arms],
        mean_sizes=[aipw.to_mean_outcome(size) for size in mean_sizes],
        effects=[
            TwoPartEffects(arm, any_aipw.estimate_ate(arm), estimate_sizes(aipw.one_hot[arm] - aipw.one_hot[0]))
            for arm in arms[1:]
        ],
        checked_row_count=len(checked_rows),
        statistics=check_two_part_model(replace(sample.take(checked_rows), y=study.y[checked_rows], weights=None)),
    )


def check_two_part_model(sample: Sample) -> list[CheckedStatistic]:
    """Compare the outcomes of `sample` with those simulated for its rows from a two-part model that is fitted to it.

    The model is a logistic regression for a non-zero outcome and a log-normal regression for its size, both linear in
    the covariates and the arm.
    """
    z = build_design_matrix(Scaler.from_covariates(sample).apply(sample.x), sample.t, sample.n_arms)
    is_nonzero = sample.y > 0
    indicator_rows = Sample(z[:, 1:], is_nonzero.astype(np.int64), sample.y, n_arms=2)
    probabilities = LogisticPropensity.fit(indicator_rows)(indicator_rows.x)[:, 1]
    log_sizes = np.log(sample.y[is_nonzero])
    coefficients, variance = fit_pooled_regression(z[is_nonzero], log_sizes - log_sizes.mean())
    locations, rng = z @ coefficients + log_sizes.mean(), np.random.default_rng(0)
    quantiles = [
        quantile for quantile in SIZE_QUANTILES if min(quantile, 1 - quantile) * len(log_sizes) >= MIN_TAIL_ROWS
    ]

    def compute_statistics(sizes: Floats) -> list[float]:
        return [1 - len(sizes) / len(z), float(sizes.mean()), *np.quantile(sizes, quantiles)]

    replicates = [
        compute_statistics(rng.lognormal(locations[rng.random(len(z)) < probabilities], np.sqrt(variance)))
        for _ in range(REPLICATE_COUNT)
    ]
    keys = [("zero_share", None), ("mean_size", None), *(("size_quantile", quantile) for quantile in quantiles)]
    ranges = np.quantile(replicates, REPLICATE_QUANTILES, axis=0).T.tolist()
    return [
        CheckedStatistic(name, quantile, float(observed), *simulated)
        for (name, quantile), observed, simulated in zip(
            keys, compute_statistics(sample.y[is_nonzero]), ranges, strict=True
        )
    ]


def _score_nonzero_indicator(study: Study, encoder: Encoder, aipw: AIPWScores) -> AIPWScores:
    """Return the AIPW scores of 1{y > 0}, from a new outcome model and the propensity scores of `aipw`."""
    rows = np.arange(len(study.y))
    sample = replace(study, y=np.sign(study.y)).build_scoring_sample(rows, encoder, rows)
    # With a given propensity, cross-fitting fits only the outcome.
    outcomes = cross_fit(replace(sample, propensity=aipw.nuisance.normalized_propensity), seed=0, quick=True).outcomes
    sample = replace(sample, x=aipw.sample.x, kinds=())
    nuisance = replace(aipw.nuisance, sample=sample, outcomes=outcomes, extrapolation=None)
    return replace(aipw, nuisance=nuisance, outcome_bounds=(0.0, 1.0), residual_sizes=nuisance.residual_sizes)


def _estimate_size_contrast(contrast: Floats, aipw: AIPWScores, any_aipw: AIPWScores) -> MaybeEstimate:
    """Estimate Σₐ `contrast`[a] E[Y(a)] / P(Y(a) > 0), by the delta method on the two sets of scores."""
    means, rates = (scores.sample.compute_mean(scores.population_scores) for scores in (aipw, any_aipw))
    rates = np.where(contrast != 0, rates, 1)
    if rates.min() <= 0:
        return TOO_FEW_ROWS
    sizes, gradient = means / rates, contrast / rates
    values = sizes @ contrast + (aipw.population_scores - sizes * any_aipw.population_scores) @ gradient
    # Positivity is checked on `contrast`, since the check is not invariant to the scale of `gradient`.
    checked = aipw.estimate_contrast(values, contrast)
    return aipw.compute_contrast_interval(values, gradient) if isinstance(checked, IntervalEstimate) else checked
