"""Cross-fitted scores of the offer and of the first stage, and the compliers' effect that is their ratio."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Self

import numpy as np

from ctbench.analysis.scores import AIPWScores, IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.contracts import Booleans, Floats, InstrumentSample, Integers
from ctbench.contracts.model import compute_effects
from ctbench.estimation.instrument import InstrumentNuisance, build_offer_sample, cross_fit_uptake
from ctbench.estimation.instrument_intervals import compute_mean_covariance, estimate_ratio
from ctbench.estimation.intervals import MeanEstimate, estimate_mean
from ctbench.estimation.nuisance import NuisancePredictions

NO_COMPLIERS = WithheldEstimate("no compliers")


@dataclass(frozen=True)
class ComplierEffect(IntervalEstimate):
    """The compliers' effect with its 95% Anderson-Rubin confidence set, whose limits are infinite if it is unbounded.

    Its p-value is that of the offer's effect, since one is 0 exactly if the other is.

    Attributes:
        excluded: If the set is two rays, the range between them. Otherwise None.
    """

    excluded: tuple[float, float] | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether the confidence set is an interval."""
        return isfinite(self.low)

    def contains(self, effect: float) -> bool:
        """Return whether `effect` is in the confidence set."""
        return self.low <= effect <= self.high and not (self.excluded and self.excluded[0] < effect < self.excluded[1])


@dataclass(frozen=True)
class InstrumentEffects:
    """The three estimates for some rows.

    Attributes:
        row_count: The number of rows.
        offer: The instrument's effect on the outcome, or intention-to-treat effect.
        first_stage: Its effect on taking the treatment, which is the share of compliers.
        complier: Their ratio, the local average treatment effect (LATE).
    """

    row_count: int
    offer: MaybeEstimate
    first_stage: MaybeEstimate
    complier: ComplierEffect | WithheldEstimate


@dataclass(frozen=True, eq=False)
class InstrumentScores:
    """The AIPW scores of n rows, with the instrument as the arm.

    Attributes:
        offer: Those of the outcome.
        uptake: Those of the treatment.
    """

    offer: AIPWScores
    uptake: AIPWScores

    @property
    def offer_scores(self) -> Floats:
        """Γʸ (n), whose mean is the effect of the offer."""
        return compute_effects(self.offer.scores)[:, 0]

    @property
    def first_stage_scores(self) -> Floats:
        """Γᵗ (n), whose mean is the first stage."""
        return compute_effects(self.uptake.scores)[:, 0]

    def take(self, rows: Integers | Booleans) -> Self:
        """Return the scores of `rows`, which are indices or a mask."""
        return replace(self, offer=self.offer.take(rows), uptake=self.uptake.take(rows))

    def estimate_effects(self) -> InstrumentEffects:
        """Estimate the three effects, unless the rows are too few or lack overlap in the instrument."""
        offer, first_stage, sample = self.offer.estimate_ate(1), self.uptake.estimate_ate(1), self.offer.sample
        if isinstance(offer, WithheldEstimate):
            return InstrumentEffects(len(sample), offer, first_stage, offer)
        assert isinstance(first_stage, IntervalEstimate)
        numerator = self._to_mean(self.offer_scores, offer)
        denominator = self._to_mean(self.first_stage_scores, first_stage)
        if denominator.value == 0 or np.ptp(self.uptake.sample.y) == 0:
            return InstrumentEffects(len(sample), offer, first_stage, NO_COMPLIERS)
        covariance = compute_mean_covariance(self.offer_scores, self.first_stage_scores, sample)
        ratio = estimate_ratio(numerator, denominator, covariance)
        limits = [ratio.value, ratio.low, ratio.high]
        # A set that lies wholly outside the possible effects is kept, since it shows that an assumption fails.
        if sample.has_rate_outcome and isfinite(ratio.low) and ratio.low < 1 and ratio.high > -1:
            limits = np.clip(limits, -1, 1).tolist()
        estimate, low, high = limits
        effect = ComplierEffect(estimate, low, high, ratio.standard_error, offer.p_value, ratio.excluded)
        return InstrumentEffects(len(sample), offer, first_stage, effect)

    def _to_mean(self, scores: Floats, interval: IntervalEstimate) -> MeanEstimate:
        """Return the mean of `scores` (n) with the standard error of its `interval`, which includes its allowances."""
        assert interval.standard_error is not None
        return replace(estimate_mean(scores, self.offer.sample), standard_error=interval.standard_error)


def cross_fit_scores(
    sample: InstrumentSample, folds: Integers, progress_callback: Callable[[], None] = lambda: None
) -> tuple[InstrumentScores, InstrumentNuisance]:
    """Cross-fit the nuisance models of the outcome, the instrument and the uptake.

    Args:
        sample: All n rows.
        folds: Each row's fold (n).
        progress_callback: Called before each fold.

    Returns:
        The scores, and the predictions from which they come. Neither holds the covariates.
    """
    offer = AIPWScores.from_sample(build_offer_sample(sample), folds, None, progress_callback, max_repetitions=1)
    rows = replace(sample, x=offer.sample.x, kinds=())
    nuisance = InstrumentNuisance(rows, offer.nuisance, cross_fit_uptake(sample, folds))
    return InstrumentScores(offer, replace_outcome(offer, nuisance.uptake, (0.0, 1.0))), nuisance


def replace_outcome(offer: AIPWScores, nuisance: NuisancePredictions, bounds: tuple[float, float]) -> AIPWScores:
    """Return scores with the propensities of `offer`, for another outcome that has `nuisance` and lies in `bounds`."""
    return replace(offer, nuisance=nuisance, outcome_bounds=bounds, residual_sizes=nuisance.residual_sizes)
