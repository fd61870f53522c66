"""The R-learner with inverse probability of censoring weights."""

from dataclasses import dataclass, replace

import numpy as np

from ctbench.contracts import Floats, SurvivalSample
from ctbench.estimation.sharing import share_between_fits
from ctbench.estimation.survival_incidence import cross_fit_incidence
from ctbench.methods import r_learner


@dataclass
class IPCWRLearner(r_learner.RLearner):
    """`r_learner` on the rows whose outcome at the horizon is known, with inverse probability of censoring weights.

    Those rows had the event, or were followed to the horizon. Their probability of that comes from a cross-fitted
    proportional hazards model of censoring in each arm, and is clipped at 2%. An arm with no such row keeps its
    censored rows, as if they had survived.
    """

    name = "ipcw_r_learner"
    revision = 1
    citation = (
        "Xu, Ignatiadis, Sverdrup, Fleming, Wager and Shah (2023). Treatment heterogeneity with survival outcomes. "
        "Handbook of Matching and Weighting Adjustments for Causal Inference."
    )
    sample_type = SurvivalSample
    cost = 0.2

    def fit(self, train: SurvivalSample, validation: SurvivalSample | None, seed: int) -> None:  # type: ignore[override]
        weights = _compute_censoring_weights(train)
        weights[np.bincount(train.t, weights)[train.t] == 0] = 1
        has_event = train.event & (train.time <= train.horizon)
        y = np.where(has_event, train.time, train.horizon) if train.target == "rmst" else 1.0 * ~has_event
        is_complete = weights > 0
        rows = replace(train.to_plain_sample(), y=y, outcome_kind="continuous").take(is_complete)
        super().fit(replace(rows, weights=(weights * train.relative_weights)[is_complete]), None, seed)


@share_between_fits()
def _compute_censoring_weights(train: SurvivalSample) -> Floats:
    return cross_fit_incidence(train, train.time, train.event.astype(int), np.array([train.horizon])).censoring_weights
