"""Gradient-boosted hazards."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from optuna.distributions import IntDistribution

from ctbench.contracts import Booleans, Floats, Integers, SurvivalMethod, SurvivalSample, parameter
from ctbench.estimation.folds import assign_folds
from ctbench.methods.hazards.cox import ARM_PENALTY, CoxFit, fit_cox
from ctbench.methods.hazards.curves import HazardPeriods
from ctbench.methods.preprocessing import fit_covariate_scaler, fit_rank_transform
from ctbench.methods.trees.metalearning import EARLY_STOPPING_ROUNDS, LIGHTGBM_SETTINGS

LEARNING_RATE, LEAF_PENALTY = 0.2, 5.0
FOLD_COUNT = 4  # the first chooses the number of rounds


@dataclass
class BoostedHazards(SurvivalMethod):
    """Gradient-boosted trees for the log hazard, on the covariates, the arm and the time: an S-learner.

    The trees continue a Cox regression on the covariates and the arm. Time up to the horizon is divided into periods
    with equally many events, and a row's hazard is a multiple of the baseline within each, so hazards need not be
    proportional. That makes it a Poisson regression on one row for each period at risk. A held-out quarter of the rows
    chooses the number of rounds.
    """

    name = "boosted_hazards"
    citation = (
        "Bender, Rügamer, Scheipl and Bischl (2020). A general machine learning framework for survival analysis. "
        "ECML PKDD."
    )
    search_space = {"leaves": IntDistribution(2, 24, log=True), "min_events_leaf": IntDistribution(2, 40, log=True)}
    takes_weights = True
    cost = 0.08

    trees: int = parameter(200, "Maximum boosting rounds; held-out rows choose", at_least=1)
    leaves: int = parameter(6, "Leaves per tree", at_least=2, at_most=4096)
    min_events_leaf: int = parameter(10, "Minimum expected events per leaf", at_least=1)
    periods: int = parameter(3, "Periods of time, each with its own hazard ratio", at_least=1, at_most=50)

    def fit(self, train: SurvivalSample, validation: SurvivalSample | None, seed: int) -> None:
        self.scaler, self.n_arms = fit_covariate_scaler(train), train.n_arms
        self.rank_transform, ranks = fit_rank_transform(train)
        design = self._build_cox_design(train.x, train.t)
        blocks = [(train.x.shape[1], None), (train.n_arms, ARM_PENALTY)]
        cox = fit_cox(design, train.time, train.event, train.relative_weights, blocks)

        early_times = train.time[train.event & (train.time < train.horizon)]
        quantiles = np.arange(1, self.periods) / self.periods
        ends = np.union1d(
            np.quantile(early_times, quantiles, method="lower") if len(early_times) else [], [train.horizon]
        )
        self.coefficients = cox.coefficients
        self.baseline = HazardPeriods.from_baseline(cox.event_times, cox.baseline, ends, train.target)

        exposures = _compute_exposures(train, cox, ends)
        rows, periods = np.nonzero(exposures > 0)
        events = train.event[rows] & (np.searchsorted(ends, train.time[rows]) == periods)
        folds = assign_folds(2 * train.t + train.event, FOLD_COUNT, np.random.default_rng(seed), train.clusters)
        self.booster: Any = None
        if events[folds[rows] == 0].any() and events[folds[rows] > 0].any():
            dataset = lightgbm.Dataset(
                self._build_features(ranks[rows], train.t[rows], periods),
                events.astype(float),
                weight=train.relative_weights[rows],
                init_score=np.log(exposures[rows, periods]) + (design @ cox.coefficients)[rows],
                params=self._get_settings(seed),
            )
            self.booster = self._train_booster(dataset, folds[rows] == 0, seed)

    def predict_outcomes(self, x: Floats) -> Floats:
        ranks, outcomes = self.rank_transform.apply(x), []
        for arm in range(self.n_arms):
            t, period_count = np.full(len(x), arm), len(self.baseline.hazards)
            log_ratios = np.tile(self._build_cox_design(x, t) @ self.coefficients, (period_count, 1))
            for period in range(period_count) if self.booster else ():
                features = self._build_features(ranks, t, np.full(len(x), period))
                log_ratios[period] += self.booster.predict(features, raw_score=True, num_threads=1)
            outcomes.append(self.baseline.predict_target(log_ratios.T))
        return np.column_stack(outcomes)

    def _build_cox_design(self, x: Floats, t: Integers) -> Floats:
        return np.hstack([self.scaler.apply(x), np.eye(self.n_arms)[t]])

    def _build_features(self, ranks: Floats, t: Integers, periods: Integers) -> Floats:
        return np.column_stack([ranks, np.eye(self.n_arms)[t], periods])

    def _get_settings(self, seed: int) -> dict[str, Any]:
        return LIGHTGBM_SETTINGS | {
            "objective": "poisson",
            "poisson_max_delta_step": 1e-9,  # the Hessian is then the expected number of events
            "max_delta_step": 2.0,
            "learning_rate": LEARNING_RATE,
            "lambda_l2": LEAF_PENALTY,
            "num_leaves": self.leaves,
            "min_sum_hessian_in_leaf": self.min_events_leaf,
            "min_data_in_leaf": 1,
            "seed": seed,
        }

    def _train_booster(self, dataset: lightgbm.Dataset, is_held_out: Booleans, seed: int) -> Any:
        """Return trees whose number the rows `is_held_out` choose. Except in a trial, all rows then fit them."""
        settings, callbacks = self._get_settings(seed), [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        train, validation = (dataset.subset(np.flatnonzero(mask).tolist()) for mask in (~is_held_out, is_held_out))
        booster = lightgbm.train(settings, train, self.trees, [validation], callbacks=callbacks)
        return booster if self.is_trial else lightgbm.train(settings, dataset, booster.current_iteration())


def _compute_exposures(train: SurvivalSample, cox: CoxFit, ends: Floats) -> Floats:
    """Return the baseline hazard (n × m) that each row is at risk for in each of the periods with the m `ends`.

    A row with an event is at risk for half of the hazard's step at its time.
    """
    before, after = (cox.baseline[np.searchsorted(cox.event_times, train.time, side)] for side in ("left", "right"))
    edges = np.concatenate([[0], cox.baseline[np.searchsorted(cox.event_times, ends, side="right")]])
    return np.asarray(np.diff(np.minimum(np.where(train.event, (before + after) / 2, after)[:, None], edges)))
