"""Doubly robust pseudo-outcomes for the restricted mean survival time (RMST), which any method can learn from.

A row's pseudo-outcome has the expectation of min(T, horizon), given its covariates and arm, if the model of either the
censoring or the event is right (Rubin and van der Laan 2007). An event that is tied with a censoring comes first.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.kernel_ridge import KernelFeatures, RidgePath, select_penalty
from ctbench.estimation.missing_outcomes import split_incomplete_rows
from ctbench.estimation.regression import solve_ridge

MAX_GRID_TIMES, LANDMARK_COUNT = 24, 50
MIN_EVENTS = 10  # in an arm, for its hazard to depend on the covariates
NEWTON_STEP_COUNT, MAX_LOG_HAZARD_RATIO = 5, 5.0
MIN_UNCENSORED_PROBABILITY = 0.02  # the floor for inverse probability of censoring weights


@dataclass(frozen=True, eq=False)
class RMSTPseudoOutcomes:
    """Pseudo-outcomes for censored times.

    Attributes:
        outcomes: Each row's pseudo-outcome for min(T, horizon) (n).
        late_survival: Each row's probability (n) of surviving the time at which its probability of being
            uncensored falls to `MIN_UNCENSORED_PROBABILITY`, or 0 if that time is not before the horizon.
    """

    outcomes: Floats
    late_survival: Floats


def compute_rmst_pseudo_outcomes(sample: Sample, is_censored: Booleans, horizon: float) -> RMSTPseudoOutcomes:
    """Compute each row's RMST pseudo-outcome, with hazard models that were not fitted on its cluster.

    Args:
        sample: All n rows. `sample.y` holds the observed times, truncated at `horizon`.
        is_censored: The mask of the rows that were censored before `horizon` (n).
        horizon: The time at which survival is restricted.

    Returns:
        The pseudo-outcomes, and how far each extrapolates beyond the follow-up.
    """
    indexed_sample = replace(sample, ids=np.arange(len(sample)))
    outcomes, late_survival = np.empty((2, len(sample)))
    for held_out_mask, training_rows in split_incomplete_rows(sample, is_censored):
        train = indexed_sample.take(training_rows)
        features = KernelFeatures(train, LANDMARK_COUNT)
        for arm in np.unique(sample.t[held_out_mask]):
            arm_train = train.take(train.t == arm) if (train.t == arm).any() else train
            model = _ArmModel(features.compute_whitened(arm_train.x), arm_train, is_censored[arm_train.ids], horizon)
            rows = np.flatnonzero(held_out_mask & (sample.t == arm))
            result = model.transform(features.compute_whitened(sample.x[rows]), sample.y[rows], is_censored[rows])
            outcomes[rows], late_survival[rows] = result.outcomes, result.late_survival
    return RMSTPseudoOutcomes(outcomes, late_survival)


def select_grid_times(times: Floats) -> Floats:
    """Return the distinct `times`, or `MAX_GRID_TIMES` quantiles of them if there are more, ascending."""
    grid = np.unique(times)
    if len(grid) <= MAX_GRID_TIMES:
        return grid
    return np.unique(np.quantile(times, np.linspace(0, 1, MAX_GRID_TIMES), method="lower"))


class _ArmModel:
    """One arm's hazards of the event and of censoring, and the time grid on which the pseudo-outcome is summed."""

    def __init__(self, features: Floats, rows: Sample, is_censored: Booleans, horizon: float) -> None:
        has_event = ~is_censored & (rows.y < horizon)
        self.horizon, weights = horizon, rows.relative_weights
        self.event = HazardModel.fit(features, rows.y, has_event, np.zeros_like(has_event), rows.clusters, weights)
        self.censoring = HazardModel.fit(features, rows.y, is_censored, has_event, rows.clusters, weights)
        self.grid = select_grid_times(rows.y[rows.y < horizon])

    def transform(self, features: Floats, times: Floats, is_censored: Booleans) -> RMSTPseudoOutcomes:
        """Return the pseudo-outcomes Q₀ + Σⱼ (Qⱼ − Qⱼ₋₁) / G(tⱼ).

        Qⱼ is the expectation of min(T, horizon) after the j-th grid time that the row is observed to survive, and
        finally its observed time if it is not censored. G(t) is the probability of being uncensored just before t.
        """
        event_ratios, censoring_ratios = self.event.predict_ratios(features), self.censoring.predict_ratios(features)
        predict_uncensored = partial(self.censoring.predict_uncensored, censoring_ratios)
        expectations = self._compute_conditional_rmst(event_ratios)
        outcomes, last_expectation = expectations[0].copy(), expectations[0].copy()
        for grid_time, expectation in zip(self.grid, expectations[1:], strict=True):
            has_survived = (times > grid_time) | ((times == grid_time) & is_censored)
            outcomes += has_survived * (expectation - last_expectation) / predict_uncensored(grid_time)
            last_expectation = np.where(has_survived, expectation, last_expectation)
        outcomes += ~is_censored * (times - last_expectation) / predict_uncensored(times)

        follow_up_ends = self.censoring.find_follow_up_ends(censoring_ratios)
        late_survival = np.exp(-event_ratios * self.event.get_baseline_at(follow_up_ends))
        return RMSTPseudoOutcomes(outcomes, np.where(follow_up_ends < self.horizon, late_survival, 0.0))

    def _compute_conditional_rmst(self, ratios: Floats) -> Floats:
        """Return E[min(T, horizon)] at the start, and given survival of each grid time: (1 + grid times) × n."""
        edges = np.concatenate([[0], self.grid, [self.horizon]])
        baseline = np.concatenate([[0], self.event.get_baseline_at(self.grid), [0]])
        expectations = np.full((len(edges), len(ratios)), self.horizon, dtype=float)
        for step in reversed(range(len(edges) - 1)):
            start, end = edges[step : step + 2]
            survival_at_midpoint = np.exp(-ratios * (self.event.get_baseline_at((start + end) / 2) - baseline[step]))
            survival_before_end = np.exp(-ratios * max(0, self.event.get_baseline_before(end) - baseline[step]))
            mean_survival = (1 + 4 * survival_at_midpoint + survival_before_end) / 6  # Simpson's rule
            survival_at_end = np.exp(-ratios * max(0, baseline[step + 1] - baseline[step]))
            mean_time_to_end = start + (end - start) * mean_survival
            expectations[step] = mean_time_to_end + survival_at_end * (expectations[step + 1] - end)
        return expectations[:-1]


@dataclass(frozen=True, eq=False)
class HazardModel:
    """Cox proportional hazards with a ridge penalty. With coefficients of 0 it gives the Kaplan–Meier curve.

    Attributes:
        center: The mean of the features (p).
        coefficients: The log hazard ratios of the features (p).
        event_times: The m distinct times at which events occurred.
        baseline: The cumulative baseline hazard (1 + m): 0, and then its value at each event time.
    """

    center: Floats
    coefficients: Floats
    event_times: Floats
    baseline: Floats

    @classmethod
    def fit(
        cls,
        x: Floats,
        times: Floats,
        has_event: Booleans,
        exits_first: Booleans,
        clusters: Integers | None,
        weights: Floats,
    ) -> Self:
        """Fit the baseline and the coefficients in turn. For a given baseline, the model is a Poisson regression.

        Args:
            x: The features (n × p).
            times: The observed times (n).
            has_event: The mask of the rows whose time is that of an event (n).
            exits_first: The mask of the rows that leave the risk set just before their time (n).
            clusters: Each row's cluster (n), for selecting the penalty, or None if the rows are independent.
            weights: The sampling weights (n).

        Returns:
            The fitted model.
        """
        event_times, baseline = estimate_baseline_hazard(times, has_event, exits_first, np.ones(len(times)), weights)
        model = cls(x.mean(axis=0), np.zeros(x.shape[1]), event_times, baseline)
        if has_event.sum() < MIN_EVENTS:
            return model
        penalty, final_share = None, np.where(exits_first, 0, np.where(has_event, 0.5, 1))
        left_index, right_index = (np.searchsorted(event_times, times, side) for side in ("left", "right"))
        for _ in range(NEWTON_STEP_COUNT):
            exposure = (1 - final_share) * model.baseline[left_index] + final_share * model.baseline[right_index]
            expected_events = weights * model.predict_ratios(x) * exposure
            expected_events *= weights @ has_event / expected_events.sum()
            rows, root_weights = expected_events > 0, np.sqrt(expected_events[expected_events > 0])
            design = x[rows]
            design -= expected_events @ x / expected_events.sum()
            design *= root_weights[:, None]
            working_y = design @ model.coefficients + (weights * has_event - expected_events)[rows] / root_weights
            if penalty is None:
                path = RidgePath(design, None if clusters is None else clusters[rows])
                penalty = select_penalty(path.estimate_errors(working_y[:, None])[:, 0])
            model = replace(model, coefficients=solve_ridge(design, working_y, penalty))
            _, baseline = estimate_baseline_hazard(times, has_event, exits_first, model.predict_ratios(x), weights)
            model = replace(model, baseline=baseline)
        return model

    def predict_ratios(self, features: Floats) -> Floats:
        """Return the hazard ratios (n) of `features` (n × p) against the baseline."""
        log_ratios = features @ self.coefficients - self.center @ self.coefficients
        return np.asarray(np.exp(np.clip(log_ratios, -MAX_LOG_HAZARD_RATIO, MAX_LOG_HAZARD_RATIO)))

    def get_baseline_before(self, time: Floats) -> Floats:
        """Return the cumulative baseline hazard just before each `time`."""
        return np.asarray(self.baseline[np.searchsorted(self.event_times, time, side="left")])

    def get_baseline_at(self, time: Floats) -> Floats:
        """Return the cumulative baseline hazard up to and including each `time`."""
        return np.asarray(self.baseline[np.searchsorted(self.event_times, time, side="right")])

    def predict_uncensored(self, ratios: Floats, time: Floats) -> Floats:
        """Return G(`time`) of a censoring model at the hazard `ratios`, clipped at `MIN_UNCENSORED_PROBABILITY`."""
        return np.asarray(np.maximum(np.exp(-ratios * self.get_baseline_before(time)), MIN_UNCENSORED_PROBABILITY))

    def find_follow_up_ends(self, ratios: Floats) -> Floats:
        """Return the times (n) at which `predict_uncensored` reaches its floor at `ratios`, or else infinity."""
        cumulative_hazards = -np.log(MIN_UNCENSORED_PROBABILITY) / ratios
        return np.asarray(np.append(self.event_times, np.inf)[np.searchsorted(self.baseline[1:], cumulative_hazards)])


def estimate_baseline_hazard(
    times: Floats, has_event: Booleans, exits_first: Booleans, hazard_ratios: Floats, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Estimate the cumulative baseline hazard. With hazard ratios of 1 it is −log of the Kaplan–Meier curve.

    Args:
        times: The observed times (n).
        has_event: The mask of the rows whose time is that of an event (n).
        exits_first: The mask of the rows that leave the risk set just before their time (n).
        hazard_ratios: Each row's multiple of the baseline hazard (n).
        weights: The sampling weights (n), or None for equal weights.

    Returns:
        The m distinct event times, and the cumulative hazard (1 + m): 0, and then its value at each of those times.
    """
    weights = np.ones(len(times)) if weights is None else weights
    distinct_times, index = np.unique(times, return_inverse=True)

    def sum_over_risk_sets(values: Floats) -> Floats:
        return np.asarray(np.bincount(index, values)[::-1].cumsum()[::-1] - np.bincount(index, values * exits_first))

    event_counts = np.bincount(index, weights * has_event)
    is_event_time = event_counts > 0
    at_risk = sum_over_risk_sets(weights)[is_event_time]
    ratio_totals = sum_over_risk_sets(weights * hazard_ratios)[is_event_time]
    # If the whole risk set has the event, half a row survives, which keeps the hazard finite.
    survival = np.maximum(at_risk - event_counts[is_event_time], 0.5 * weights.min()) / at_risk
    return distinct_times[is_event_time], np.concatenate([[0], np.cumsum(-np.log(survival) * at_risk / ratio_totals)])
