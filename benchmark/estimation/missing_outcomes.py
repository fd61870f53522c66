"""Doubly robust pseudo-outcomes for outcomes that are missing at random given the arm and the covariates.

The pseudo-outcome m + R (y − m) / π has the conditional mean of y if either the outcome regression m(x, t) or the
observation probability π(x, t) is correct (Robins, Rotnitzky and Zhao 1994). R is 1 where y is observed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.nuisance import NuisanceModels, StackedNuisance
from ctbench.estimation.regression import stabilize_weights

FOLD_COUNT = 5
MAX_TRAINING_ROWS = 50_000
MIN_ROWS_PER_CLASS = 10  # observed and missing rows in an arm, below which π is a constant
MIN_OBSERVATION_PROBABILITY = 0.05
DONOR_COUNT = 10


@dataclass(frozen=True, eq=False)
class MissingOutcomeModel:
    """Cross-fitted predictions of each row's outcome, and of whether it is observed.

    Attributes:
        sample: The rows. `sample.y` is a placeholder where the outcome is missing.
        is_observed: The mask of the observed outcomes, R (n).
        predictions: The outcome regression m(x, t) (n).
        observation_probabilities: The probabilities π(x, t) (n).
    """

    sample: Sample
    is_observed: Booleans
    predictions: Floats
    observation_probabilities: Floats

    @property
    def weights(self) -> Floats:
        """The weights R / π (n), with π clipped at `MIN_OBSERVATION_PROBABILITY`."""
        return np.asarray(self.is_observed / np.maximum(self.observation_probabilities, MIN_OBSERVATION_PROBABILITY))

    @property
    def pseudo_outcomes(self) -> Floats:
        """The pseudo-outcomes m + R (y − m) / π (n)."""
        return np.asarray(self.predictions + self.weights * (self.sample.y - self.predictions))

    @property
    def unobservable_share(self) -> float:
        """The largest share of an arm's rows whose π is below the floor, so that m only extrapolates to them."""
        is_below_floor, t = self.observation_probabilities < MIN_OBSERVATION_PROBABILITY, self.sample.t
        return float((np.bincount(t, is_below_floor) / np.maximum(np.bincount(t), 1)).max())

    def impute_outcomes(self) -> Floats:
        """Return outcomes of the observed kind, such as 0/1, by predictive mean matching within each arm."""
        rng, outcomes = np.random.default_rng(0), self.sample.y.copy()
        for arm in np.unique(self.sample.t[~self.is_observed]):
            in_arm = self.sample.t == arm
            recipients, donors = np.flatnonzero(in_arm & ~self.is_observed), np.flatnonzero(in_arm & self.is_observed)
            if len(donors) == 0:
                continue
            donors = donors[np.argsort(self.predictions[donors], kind="stable")]
            sorted_predictions, targets = self.predictions[donors], self.predictions[recipients]
            # Donors with equal predictions are equally near, so the window spans all of them.
            starts = np.maximum(np.searchsorted(sorted_predictions, targets, "left") - DONOR_COUNT // 2, 0)
            stops = np.minimum(np.searchsorted(sorted_predictions, targets, "right") + DONOR_COUNT // 2, len(donors))
            outcomes[recipients] = self.sample.y[donors[rng.integers(starts, stops)]]
        return outcomes


def fit_missing_outcome_model(sample: Sample, is_observed: Booleans, *, boosted: bool) -> MissingOutcomeModel:
    """Cross-fit m and π, so that no row is predicted by a model that was fitted on its cluster.

    Args:
        sample: All n rows, with any finite placeholder for a missing outcome.
        is_observed: The mask of the observed outcomes (n).
        boosted: Whether to use the full nuisance models, and not only the smooth ones.

    Returns:
        Each row's held-out predictions.
    """
    model_class = StackedNuisance if boosted else NuisanceModels
    # With a given propensity, a nuisance model fits only the outcome.
    outcome_rows = replace(sample, propensity=np.full((len(sample), sample.n_arms), 1 / sample.n_arms))
    indicators = is_observed.astype(np.int64)
    observation_rows = replace(sample, t=indicators, y=indicators.astype(float), n_arms=2, propensity=None, costs=())
    predictions, probabilities = np.empty((2, len(sample)))
    for held_out_mask, training_rows in split_incomplete_rows(sample, ~is_observed):
        complete_rows = training_rows[is_observed[training_rows]]
        if len(complete_rows) == 0:
            complete_rows = np.flatnonzero(is_observed) if is_observed.any() else training_rows
        held_out = outcome_rows.take(held_out_mask)
        outcomes = model_class(outcome_rows.take(complete_rows)).predict(held_out).outcomes
        predictions[held_out_mask] = outcomes[np.arange(len(held_out)), held_out.t]
        for arm in np.unique(held_out.t):
            rows = held_out_mask & (sample.t == arm)
            train = observation_rows.take(training_rows[sample.t[training_rows] == arm])
            if np.bincount(train.t, minlength=2).min() < MIN_ROWS_PER_CLASS:
                probabilities[rows] = is_observed[sample.t == arm].mean()
            else:
                probabilities[rows] = model_class.fit_propensity_model(stabilize_weights(train))(sample.x[rows])[:, 1]
    return MissingOutcomeModel(sample, is_observed, predictions, probabilities)


def split_incomplete_rows(sample: Sample, is_incomplete: Booleans) -> Iterator[tuple[Booleans, Integers]]:
    """Yield each fold's held-out mask (n) and training indices in `sample`, stratified by arm and `is_incomplete`."""
    folds = assign_folds(2 * sample.t + is_incomplete, FOLD_COUNT, np.random.default_rng(0), sample.clusters)
    for fold in np.unique(folds):
        held_out_mask = folds == fold
        other_rows = np.flatnonzero(held_out_mask if held_out_mask.all() else ~held_out_mask)
        yield held_out_mask, np.random.default_rng(0).permutation(other_rows)[:MAX_TRAINING_ROWS]
