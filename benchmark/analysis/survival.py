"""Adjusted survival and cumulative incidence curves, and risk differences, for a censored outcome.

Each point is an AIPW mean of pseudo-outcomes, with the propensity scores and the target population of the RMST.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from ctbench.analysis.scores import AIPWScores, IntervalEstimate, MaybeEstimate
from ctbench.contracts import Floats, Sample
from ctbench.estimation.intervals import ResidualSizes
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.estimation.survival_incidence import CENSORED, cross_fit_incidence
from ctbench.tables.censoring import Censoring
from ctbench.tables.study import Study

MAX_CURVE_TIMES = 20


@dataclass(frozen=True)
class CumulativeIncidence:
    """The probability of one kind of event.

    Attributes:
        curves: For each of the k arms, the probability by each of `SurvivalAnalysis.times`.
        differences: The risk differences at the horizon, of arms 1 to k − 1 against the control.
    """

    curves: list[list[MaybeEstimate]]
    differences: list[MaybeEstimate]

    @property
    def risks(self) -> list[MaybeEstimate]:
        """Each arm's probability by the horizon (k)."""
        return [curve[-1] for curve in self.curves]


@dataclass(frozen=True, eq=False)
class SurvivalAnalysis:
    """The curves of a censored outcome, in the target population.

    Attributes:
        times: The times of the curves' points, ascending. The last is the horizon.
        has_all_event_times: Whether every event by the horizon falls on one of `times`, so that curves are steps.
        survival: For each of the k arms, the probability of no event of any kind by each of `times`.
        event: The cumulative incidence of the event.
        competing_event: That of the competing events together, or None if there are none.
    """

    times: Floats
    has_all_event_times: bool
    survival: list[list[MaybeEstimate]]
    event: CumulativeIncidence
    competing_event: CumulativeIncidence | None

    @property
    def horizon(self) -> float:
        """The last of `times`."""
        return float(self.times[-1])


def analyze_survival(study: Study, sample: Sample, aipw: AIPWScores) -> SurvivalAnalysis:
    """Estimate the curves and the risk differences of a study with censoring.

    Args:
        study: The table.
        sample: All its rows, with their covariates.
        aipw: The scores of the RMST, with their target population.
    """
    censoring = study.censoring
    assert censoring is not None
    times, has_all_event_times = _select_times(censoring)
    fit = cross_fit_incidence(sample, censoring.times, censoring.causes, times)
    scorer = _RiskScorer(aipw, censoring.horizon - fit.predicted_time_lost, study.pseudo_outcomes.observation_weights)

    def estimate_incidence(cause_indices: slice) -> CumulativeIncidence:
        points = []
        for index in range(len(times)):
            outcomes = fit.incidences[:, cause_indices, index].sum(axis=1, dtype=float)
            scores = scorer.score_risk(
                outcomes, fit.predicted_incidences[:, :, cause_indices, index].sum(axis=2, dtype=float)
            )
            points.append([scores.estimate_arm_mean(arm) for arm in range(sample.n_arms)])
        differences = [scores.estimate_ate(arm) for arm in range(1, sample.n_arms)]
        return CumulativeIncidence([_make_monotonic(list(curve)) for curve in zip(*points, strict=True)], differences)

    event = estimate_incidence(slice(0, 1))
    competing_event = estimate_incidence(slice(1, 2)) if censoring.competing_labels else None
    any_event = estimate_incidence(slice(0, 2)) if competing_event else event
    survival = [[subtract_from(1, risk) for risk in curve] for curve in any_event.curves]
    return SurvivalAnalysis(times, has_all_event_times, survival, event, competing_event)


def subtract_from(total: float, estimate: MaybeEstimate) -> MaybeEstimate:
    """Return the estimate of `total` minus what `estimate` estimates. A p-value is kept, so it needs a `total` of 0."""
    if not isinstance(estimate, IntervalEstimate):
        return estimate
    return replace(estimate, estimate=total - estimate.estimate, low=total - estimate.high, high=total - estimate.low)


@dataclass(frozen=True, eq=False)
class _RiskScorer:
    """Turns the scores of the RMST into those of a risk.

    The hazard models predict every risk at once, but are less flexible than the RMST's outcome model. So their
    predictions move by what that model adds to their RMST, times the slope of the risk's residuals on the RMST's.

    Attributes:
        aipw: The scores of the RMST.
        hazard_rmst: The hazard models' RMST under each arm (n × k).
        observation_weights: The inverse probabilities that a time is observed (n), or None if all are.
    """

    aipw: AIPWScores
    hazard_rmst: Floats
    observation_weights: Floats | None

    def score_risk(self, outcomes: Floats, predictions: Floats) -> AIPWScores:
        """Return the scores of the pseudo-outcomes `outcomes` (n), given the hazard models' `predictions` (n × k)."""
        rmst, sample = self.aipw.nuisance, self.aipw.sample
        received = np.arange(len(sample)), sample.t
        weights = 1.0 if self.observation_weights is None else self.observation_weights
        residuals, rmst_residuals = weights * (outcomes - predictions[received]), sample.y - self.hazard_rmst[received]
        slope = residuals @ rmst_residuals / (rmst_residuals @ rmst_residuals or 1.0)
        predictions = np.clip(predictions + slope * (rmst.outcomes - self.hazard_rmst), 0, 1)

        rows = replace(sample, y=predictions[received] + weights * (outcomes - predictions[received]), costs=())
        extrapolation = None if rmst.extrapolation is None else slope * rmst.extrapolation
        nuisance = NuisancePredictions(rows, predictions, rmst.propensity, extrapolation)
        # As for a 0/1 outcome, intervals allow for unseen events even before any row has had one.
        size = 0.5 + min(abs(float(rows.y.mean()) - 0.5), 0.5)
        sizes = ResidualSizes(size, size, float(nuisance.residuals.std()))
        return replace(self.aipw, nuisance=nuisance, outcome_bounds=(0.0, 1.0), residual_sizes=sizes)


def _select_times(censoring: Censoring) -> tuple[Floats, bool]:
    """Return the distinct event times and the horizon and True or, if they are too many, even times and False."""
    is_event = (censoring.causes != CENSORED) & (censoring.times <= censoring.horizon)
    times = np.union1d(censoring.times[is_event], [censoring.horizon])
    if len(times) <= MAX_CURVE_TIMES:
        return times, True
    earlier_times = censoring.horizon * np.arange(1, MAX_CURVE_TIMES) / MAX_CURVE_TIMES
    return np.append(earlier_times, censoring.horizon), False


def _make_monotonic(curve: list[MaybeEstimate]) -> list[MaybeEstimate]:
    """Return the nearest risks that never fall and keep the last of `curve`. Each interval moves with its point."""
    points = [point for point in curve if isinstance(point, IntervalEstimate)]
    if len(points) < len(curve):
        return curve
    risks = np.array([point.estimate for point in points])
    monotonic = np.append(np.minimum(isotonic_regression(risks[:-1]).x, risks[-1]), risks[-1])
    return [
        IntervalEstimate(risk, point.low + shift, point.high + shift, point.standard_error).clip(0, 1)
        for point, risk, shift in zip(points, monotonic, monotonic - risks, strict=True)
    ]
