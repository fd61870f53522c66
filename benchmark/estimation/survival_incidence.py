"""Doubly robust pseudo-outcomes for the cumulative incidence of an event, with or without a competing event.

A row's pseudo-outcome for cause c at time s has the expectation F(s) = P(T ≤ s, cause c), given its covariates and arm,
if the model of either the censoring or the events is right. A competing event ends a row's risk: it is an observed
outcome, and never censoring. An event that is tied with a censoring comes first.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctbench.contracts import Floats, Integers, Sample
from ctbench.estimation.kernel_ridge import KernelFeatures
from ctbench.estimation.missing_outcomes import split_incomplete_rows
from ctbench.estimation.survival import LANDMARK_COUNT, HazardModel, select_grid_times

CENSORED, EVENT, COMPETING_EVENT = 0, 1, 2  # the causes that end a row's follow-up
MAX_CUMULATIVE_HAZARD = 15.0  # keeps a division by the survival probability accurate


@dataclass(frozen=True, eq=False)
class IncidenceFit:
    """Cross-fitted values for n rows, k arms, c causes and q times. A row with a missing time has only predictions.

    Attributes:
        incidences: The pseudo-outcomes for the cumulative incidence (n × c × q). Index 0 is the event.
        predicted_incidences: The hazard models' cumulative incidence under each arm (n × k × c × q).
        time_lost: The pseudo-outcomes (n) for the time lost to the event: horizon − T if it came by then, and else 0.
        predicted_time_lost: The hazard models' time lost to the event under each arm (n × k).
        censoring_weights: The inverse probability of censoring weights (n), 0 for a row censored before the horizon.
        late_survival: As in `RMSTPseudoOutcomes`, for surviving every cause (n).
    """

    incidences: NDArray[np.float32]
    predicted_incidences: NDArray[np.float32]
    time_lost: Floats
    predicted_time_lost: Floats
    censoring_weights: Floats
    late_survival: Floats


def cross_fit_incidence(sample: Sample, times: Floats, causes: Integers, query_times: Floats) -> IncidenceFit:
    """Compute each row's pseudo-outcomes and predictions, with hazard models that were not fitted on its cluster.

    Args:
        sample: All n rows. Their outcomes are not read.
        times: The observed times (n), with NaN for a missing one.
        causes: What happened at each time (n): `CENSORED`, `EVENT` or `COMPETING_EVENT`.
        query_times: The q times at which to take the incidence, ascending. The last is the horizon.

    Returns:
        The fit. It has two causes if any row has a competing event, and otherwise one.
    """
    n, k, horizon, is_observed = len(sample), sample.n_arms, query_times[-1], ~np.isnan(times)
    shape = max(int(causes.max()), EVENT), len(query_times)
    causes, times = np.where(times <= horizon, causes, CENSORED), np.minimum(times, horizon)
    incidences, predicted_incidences = np.zeros((n, *shape), np.float32), np.zeros((n, k, *shape), np.float32)
    fit = IncidenceFit(incidences, predicted_incidences, np.zeros(n), np.zeros((n, k)), np.zeros(n), np.zeros(n))
    for held_out_mask, training_rows in split_incomplete_rows(sample, (causes == CENSORED) & (times < horizon)):
        training_rows = training_rows[is_observed[training_rows]]
        training_rows = training_rows if len(training_rows) else np.flatnonzero(is_observed)
        features = KernelFeatures(sample.take(training_rows), LANDMARK_COUNT)
        held_out_rows, held_out_features = (
            np.flatnonzero(held_out_mask),
            features.compute_whitened(sample.x[held_out_mask]),
        )
        for arm in range(k):
            rows = training_rows[sample.t[training_rows] == arm]
            rows = rows if len(rows) else training_rows
            train = sample.take(rows)
            model = _ArmModel(
                features.compute_whitened(train.x), train, times[rows], causes[rows], query_times, shape[0]
            )
            curves = model.predict_curves(held_out_features)
            fit.predicted_incidences[held_out_rows, arm] = curves.incidences[:, :, model.query_indices]
            fit.predicted_time_lost[held_out_rows, arm] = curves.time_lost[:, -1]

            in_arm = (sample.t[held_out_rows] == arm) & is_observed[held_out_rows]
            rows = held_out_rows[in_arm]
            values = model.transform(held_out_features[in_arm], times[rows], causes[rows])
            fit.incidences[rows], fit.time_lost[rows], fit.censoring_weights[rows], fit.late_survival[rows] = values
    return fit


@dataclass(frozen=True, eq=False)
class _Curves:
    """Predictions for n rows at the start, and at each of m grid times.

    Attributes:
        survival: The probability of no event of any cause (n × (1 + m)).
        incidences: The cumulative incidence of each cause (n × c × (1 + m)).
        time_lost: The expected time lost before the horizon to the events that have come by then (n × (1 + m)).
    """

    survival: Floats
    incidences: Floats
    time_lost: Floats


class _ArmModel:
    """One arm's hazard of each cause and of censoring, on a time grid that holds the query times."""

    def __init__(
        self, features: Floats, rows: Sample, times: Floats, causes: Integers, query_times: Floats, cause_count: int
    ) -> None:
        self.horizon, design = query_times[-1], (rows.clusters, rows.relative_weights)
        self.hazards = [
            HazardModel.fit(features, times, causes == cause, np.zeros(len(times), bool), *design)
            for cause in range(EVENT, EVENT + cause_count)
        ]
        is_censored = (causes == CENSORED) & (times < self.horizon)
        self.censoring = HazardModel.fit(features, times, is_censored, causes != CENSORED, *design)
        self.grid = np.union1d(select_grid_times(times[times < self.horizon]), query_times)
        self.query_indices = 1 + np.searchsorted(self.grid, query_times)

    def predict_curves(self, features: Floats) -> _Curves:
        """Return the Aalen–Johansen curves of `features` (n × p): a fall in survival is divided among the causes."""
        baseline_steps = [np.diff(model.get_baseline_at(self.grid), prepend=0) for model in self.hazards]
        ratios = np.column_stack([model.predict_ratios(features) for model in self.hazards])
        steps = ratios[:, :, None] * np.pad(baseline_steps, ((0, 0), (1, 0)))
        total_steps = steps.sum(axis=1)
        survival = np.exp(-np.minimum(total_steps.cumsum(axis=1), MAX_CUMULATIVE_HAZARD))
        probabilities = steps * (-np.diff(survival, prepend=1) / np.where(total_steps > 0, total_steps, 1))[:, None]

        event = self.hazards[0]
        intervals, jumps = 1 + np.searchsorted(self.grid, event.event_times), np.diff(event.baseline)
        losses = np.bincount(intervals, jumps * (self.horizon - event.event_times), 1 + len(self.grid))
        mean_losses = losses / np.where(losses > 0, np.bincount(intervals, jumps, len(losses)), 1)
        return _Curves(survival, probabilities.cumsum(axis=2), (probabilities[:, 0] * mean_losses).cumsum(axis=1))

    def transform(self, features: Floats, times: Floats, causes: Integers) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the `incidences`, `time_lost`, `censoring_weights` and `late_survival` of n rows of this arm.

        A pseudo-outcome is Q₀ + Σⱼ (Qⱼ − Qⱼ₋₁) / G(tⱼ). Qⱼ is the target's expectation after the j-th grid time that
        the row is observed to survive, and finally its value if the row had an event. G(t) is the probability of being
        uncensored just before t.
        """
        curves, ratios = self.predict_curves(features), self.censoring.predict_ratios(features)
        has_event = causes != CENSORED
        survived_counts = np.where(has_event, *(np.searchsorted(self.grid, times, side) for side in ("left", "right")))
        has_survived = np.arange(len(self.grid)) < survived_counts[:, None]
        grid_weights = has_survived / self.censoring.predict_uncensored(ratios[:, None], self.grid)
        final_weights = (has_event | (times == self.horizon)) / self.censoring.predict_uncensored(ratios, times)

        def compute_pseudo_outcomes(expected_totals: Floats, values: Floats, end: int) -> Floats:
            """The target is `values` for an event up to grid time number `end`, and otherwise 0."""
            expectations = (expected_totals[:, [end]] - expected_totals[:, : end + 1]) / curves.survival[:, : end + 1]
            last_expectations = expectations[np.arange(len(times)), np.minimum(survived_counts, end)]
            event_terms = (has_event & (survived_counts < end)) * final_weights * (values - last_expectations)
            return np.asarray(
                expectations[:, 0] + (grid_weights[:, :end] * np.diff(expectations)).sum(axis=1) + event_terms
            )

        incidences = np.empty((len(times), len(self.hazards), len(self.query_indices)))
        for index in range(len(self.hazards)):
            values = 1.0 * (causes == EVENT + index)
            for query, end in enumerate(self.query_indices.tolist()):
                incidences[:, index, query] = compute_pseudo_outcomes(curves.incidences[:, index], values, end)
        time_lost = compute_pseudo_outcomes(
            curves.time_lost, (causes == EVENT) * (self.horizon - times), len(self.grid)
        )

        ends = self.censoring.find_follow_up_ends(ratios)
        late_hazards = sum(model.predict_ratios(features) * model.get_baseline_at(ends) for model in self.hazards)
        return incidences, time_lost, final_weights, np.where(ends < self.horizon, np.exp(-late_hazards), 0.0)
