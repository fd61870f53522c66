"""Cross-fitted AIPW scores, and the estimates with confidence intervals that they support."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import stdtr

from ctbench.analysis.populations import TargetPopulation
from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.cross_fitting import MAX_REPETITIONS, cross_fit_from_folds
from ctbench.estimation.folds import count_units, count_units_per_arm
from ctbench.estimation.intervals import MeanEstimate, ResidualSizes, estimate_mean
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.estimation.overlap import (
    MAX_SINGLE_ARM_SHARE,
    MAX_VIOLATION_SHARE,
    compute_single_arm_share,
    find_sampling_zeros,
)
from ctbench.problems.discrete_arms.held_out import RowScores, find_best_single_arm

MIN_UNITS_PER_ARM = 5  # in each arm that a comparison depends on

type Estimand = Literal["ate", "att", "overlap"]
ESTIMANDS: tuple[Estimand, ...] = ("ate", "att", "overlap")


@dataclass(frozen=True)
class IntervalEstimate:
    """A point estimate with its 95% confidence interval.

    Attributes:
        estimate: The point estimate.
        low: The lower confidence limit.
        high: The upper confidence limit.
        standard_error: The standard error from which the interval is built, or None for a bare interval.
        p_value: The two-sided p-value of no effect, from the interval's own t distribution, or None for a mean outcome.
    """

    estimate: float
    low: float
    high: float
    standard_error: float | None = None
    p_value: float | None = None

    @classmethod
    def from_mean(cls, mean: MeanEstimate) -> Self:
        """Return Student's t interval of `mean`, and its test against 0."""
        margin = mean.compute_margin()
        return cls(mean.value, mean.value - margin, mean.value + margin, mean.standard_error, _compute_p_value(mean))

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return (self.high - self.low) / 2

    @property
    def is_significantly_positive(self) -> bool:
        """Whether the interval lies above 0."""
        return self.low > 0

    def clip(self, minimum: float, maximum: float) -> IntervalEstimate:
        """Return the estimate and its limits, clipped to the range from `minimum` to `maximum`."""
        estimate, low, high = np.clip([self.estimate, self.low, self.high], minimum, maximum).tolist()
        p_value = 1.0 if self.p_value is not None and minimum == maximum == 0 else self.p_value
        return IntervalEstimate(estimate, low, high, self.standard_error, p_value)


@dataclass(frozen=True)
class WithheldEstimate:
    """An estimate that the data cannot support, with the `reason` that is shown to the user."""

    reason: str
    is_significantly_positive = False

    def clip(self, minimum: float, maximum: float) -> WithheldEstimate:
        """Return this object, which has no value to clip."""
        return self


type MaybeEstimate = IntervalEstimate | WithheldEstimate

NO_OVERLAP, TOO_FEW_ROWS = WithheldEstimate("no overlap"), WithheldEstimate("too few rows")


@dataclass(frozen=True, eq=False)
class AIPWScores:
    """Every row's augmented inverse probability weighting (AIPW) scores, from models that were not fitted on it.

    Attributes:
        nuisance: The cross-fitted predictions. Their sample has no covariates, so that taking rows is cheap.
        propensities: The unclipped propensity scores (n × k).
        positivity_violations: The mask (n × k) of the arms that a row hardly ever gets.
        sampling_zeros: The mask (n × k) of the arms that a row's small level lacks by chance, where scores extrapolate.
        outcome_bounds: The range within which every arm's mean outcome must lie.
        residual_sizes: Those of the full table, since a subgroup may have had no large outcome by chance.
        estimand: The population of `estimate_ate`, `estimate_arm_mean` and `estimate_contrast`. The scores, and the
            methods that take a policy, always describe all rows.
        treated_arms: The arms whose recipients are the population "att". Empty means all but the control.
    """

    nuisance: NuisancePredictions
    propensities: Floats
    positivity_violations: Booleans
    sampling_zeros: Booleans
    outcome_bounds: tuple[float, float]
    residual_sizes: ResidualSizes
    estimand: Estimand = "ate"
    treated_arms: tuple[int, ...] = ()

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        folds: Integers,
        horizon: float | None = None,
        progress_callback: Callable[[], None] = lambda: None,
        max_repetitions: int = MAX_REPETITIONS,
    ) -> Self:
        """Cross-fit the nuisance models.

        Args:
            sample: All n rows.
            folds: Each row's fold (n).
            horizon: The horizon of the RMST, if `sample.y` holds pseudo-outcomes for censored times.
            progress_callback: Called before each fold.
            max_repetitions: The maximum number of fold assignments over which a small table is averaged.

        Returns:
            The scores of all rows.
        """
        result = cross_fit_from_folds(sample, folds, max_repetitions, progress_callback)
        nuisance = result.to_predictions(replace(sample, x=np.empty((len(sample), 0)), kinds=()))
        masks = result.positivity_violations, find_sampling_zeros(sample, sample.x)
        bounds = _get_outcome_bounds(sample, horizon)
        return cls(nuisance, result.unclipped_propensities, *masks, bounds, nuisance.residual_sizes)

    @property
    def sample(self) -> Sample:
        """The rows, without their covariates."""
        return self.nuisance.sample

    @property
    def one_hot(self) -> Floats:
        """The k × k identity matrix. Row a is the policy that gives arm a."""
        return np.eye(self.sample.n_arms)

    @property
    def effect_bounds(self) -> tuple[float, float]:
        """The range within which every effect must lie."""
        minimum, maximum = self.outcome_bounds
        return minimum - maximum, maximum - minimum

    @cached_property
    def scores(self) -> Floats:
        """The AIPW scores Γ (n × k), with normalized weights. The mean of column a estimates E[Y(a)]."""
        return self.nuisance.compute_normalized_scores()

    @cached_property
    def population(self) -> TargetPopulation:
        """The weights of the population that `estimand` names."""
        if self.estimand == "att":
            arms = list(self.treated_arms or range(1, self.sample.n_arms))
            return TargetPopulation.from_treated(self.nuisance, self.propensities, arms)
        if self.estimand == "overlap":
            return TargetPopulation.from_overlap(self.nuisance, self.propensities)
        return TargetPopulation.from_all_rows(self.nuisance)

    @cached_property
    def population_scores(self) -> Floats:
        """Scores (n × k) whose column means estimate the arms' mean outcomes in `population`."""
        return self.scores if self.estimand == "ate" else self.population.compute_scores()

    @cached_property
    def rewards(self) -> Floats:
        """The scores (n × k), signed so that higher is better, and net of the arms' costs."""
        return self.compute_rewards(self.scores)

    @property
    def best_single_arm(self) -> int:
        """The arm with the highest mean reward, among those that have rows."""
        return find_best_single_arm(self.sample, self.rewards)

    def take(self, rows: Integers | Booleans) -> Self:
        """Return the scores of `rows`, which are indices or a mask. The weights are normalized again within them."""
        return replace(
            self,
            nuisance=self.nuisance.take(rows),
            propensities=self.propensities[rows],
            positivity_violations=self.positivity_violations[rows],
            sampling_zeros=self.sampling_zeros[rows],
        )

    def with_estimand(self, estimand: Estimand, treated_arms: tuple[int, ...] = ()) -> Self:
        """Return the same rows with another target population. See the attributes `estimand` and `treated_arms`."""
        if (estimand, treated_arms) == (self.estimand, self.treated_arms):
            return self
        return replace(self, estimand=estimand, treated_arms=treated_arms)

    def compute_rewards(self, outcomes: Floats) -> Floats:
        """Return the arms' `outcomes` (n × k), signed so that higher is better, and net of the arms' costs."""
        return np.asarray(self.sample.objective.sign * outcomes - np.array(self.sample.costs or 0.0))

    def get_overlap_mask(self, arm: int) -> Booleans:
        """Return the mask (n) of the target population's rows that could have got both `arm` and the control."""
        mask = ~(self.positivity_violations[:, 0] | self.positivity_violations[:, arm])
        return np.asarray(mask if self.estimand == "ate" else mask & self.population.find_core_rows())

    def estimate_outcome(self, policy: Floats) -> MaybeEstimate:
        """Estimate the mean outcome under `policy` π (n × k, or k for all rows alike): the mean of Σₐ πₐ Γₐ."""
        return self.to_mean_outcome(self.estimate_mean(RowScores((policy * self.scores).sum(axis=1), policy)))

    def estimate_arm_mean(self, arm: int) -> MaybeEstimate:
        """Estimate the mean potential outcome of `arm` in the target population."""
        return self.to_mean_outcome(self.estimate_contrast(self.population_scores[:, arm], self.one_hot[arm]))

    def estimate_ate(self, arm: int | Integers) -> MaybeEstimate:
        """Estimate the average effect of `arm` against the control in the target population.

        An arm for each row (n) is a policy, so its effect is the mean of Γₐ − Γ₀ over all rows.
        """
        if len(self.sample) == 0 or self._units_per_arm[np.append(arm, 0)].min() < MIN_UNITS_PER_ARM:
            return TOO_FEW_ROWS
        contrast = self.one_hot[arm] - self.one_hot[0]
        if contrast.ndim == 1:
            effect = self.estimate_contrast((contrast * self.population_scores).sum(axis=1), contrast)
        else:
            effect = self.estimate_mean(RowScores((contrast * self.scores).sum(axis=1), contrast))
        return effect.clip(*self.effect_bounds)

    def estimate_contrast(self, values: Floats, contrast: Floats) -> MaybeEstimate:
        """Estimate a function of the arms' means in the target population, unless that lacks units or positivity.

        Args:
            values: The function's linearization in `population_scores` (n), whose mean is the estimate.
            contrast: The coefficient of each arm's scores in `values` (k).
        """
        if self.estimand == "ate":
            return self.estimate_mean(RowScores(values, contrast))
        if count_units(self.sample) < 2 * MIN_UNITS_PER_ARM:
            return TOO_FEW_ROWS
        violation_share = self.population.compute_unsupported_share(self.positivity_violations, contrast != 0)
        return NO_OVERLAP if violation_share > MAX_VIOLATION_SHARE else self.compute_contrast_interval(values, contrast)

    def estimate_gain(self, policy: Floats, baseline: Floats) -> MaybeEstimate:
        """Estimate the policy value of `policy` minus that of `baseline` (each n × k, or k), net of costs."""
        return self.estimate_mean(RowScores(((policy - baseline) * self.rewards).sum(axis=1), policy - baseline))

    def estimate_mean(self, scores: RowScores) -> MaybeEstimate:
        """Estimate the mean of `scores`, unless the units are too few or it depends on positivity violations."""
        if count_units(self.sample) < 2 * MIN_UNITS_PER_ARM:
            return TOO_FEW_ROWS
        violation_share = scores.compute_unsupported_share(self.positivity_violations, self.sample.weights)
        if self._single_arm_share > MAX_SINGLE_ARM_SHARE or violation_share > MAX_VIOLATION_SHARE:
            return NO_OVERLAP
        return self.compute_interval(scores)

    def compute_interval(self, scores: RowScores) -> IntervalEstimate:
        """Return the mean of `scores` with its confidence interval, without the checks of `estimate_mean`.

        For a contrast of whole arms, the interval allows for unseen outcomes in the arm where they weigh most.
        """
        weights = scores.contrast_weights
        return self._build_interval(
            scores.values,
            _split_by_arm(weights) if weights.ndim == 1 else [weights],
            self.nuisance.compute_bias_correction(weights),
            scores.compute_unsupported_share(self.sampling_zeros, self.sample.weights),
        )

    def compute_contrast_interval(self, values: Floats, contrast: Floats) -> IntervalEstimate:
        """Return the result of `estimate_contrast` for `values` (n) and `contrast` (k), without its checks."""
        if self.estimand == "ate":
            return self.compute_interval(RowScores(values, contrast))
        population = self.population
        return self._build_interval(
            values,
            [np.outer(population.relative_tilt, arm_contrast) for arm_contrast in _split_by_arm(contrast)],
            float(population.compute_bias_corrections() @ contrast),
            population.compute_unsupported_share(self.sampling_zeros, contrast != 0),
        )

    def _build_interval(
        self, values: Floats, contrasts: list[Floats], bias_correction: float, extrapolated_share: float
    ) -> IntervalEstimate:
        """Return the mean of `values`, allowing for unseen outcomes under whichever of `contrasts` weighs them most."""
        weight = max(map(self.nuisance.compute_typical_weight, contrasts))
        influence = max(self.residual_sizes, self.nuisance.residual_sizes).compute_influence(weight, len(self.sample))
        mean = estimate_mean(values, self.sample, influence).widen_for_correction(bias_correction)
        return IntervalEstimate.from_mean(mean.widen_for_extrapolation(extrapolated_share))

    def to_mean_outcome(self, mean: MaybeEstimate) -> MaybeEstimate:
        """Return `mean` within the outcome's bounds, and without a test against 0."""
        return replace(mean, p_value=None).clip(*self.outcome_bounds) if isinstance(mean, IntervalEstimate) else mean

    @cached_property
    def _units_per_arm(self) -> Integers:
        return count_units_per_arm(self.sample)

    @cached_property
    def _single_arm_share(self) -> float:
        return compute_single_arm_share(self.positivity_violations)


def _split_by_arm(contrast: Floats) -> list[Floats]:
    """Return each arm's non-zero term of `contrast` (k) as a contrast of its own."""
    return list(np.diag(contrast)[contrast != 0]) or [contrast]


def _compute_p_value(mean: MeanEstimate) -> float:
    if mean.standard_error == 0:
        return float(mean.value == 0)
    return float(2 * stdtr(mean.degrees_of_freedom, -abs(mean.value) / mean.standard_error))


def _get_outcome_bounds(sample: Sample, horizon: float | None) -> tuple[float, float]:
    if horizon is not None:
        return 0.0, horizon
    return (0.0, 1.0) if sample.has_rate_outcome else (float(sample.y.min()), float(sample.y.max()))
