"""The R-learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from econml.dml import NonParamDML

from ctbench.contracts import Sample
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.methods.preprocessing import get_sample_weight
from ctbench.methods.trees.metalearning import BoosterFactory, OrthogonalLearner, build_cv_splits

MIN_RESIDUAL = 1e-5  # a row with a smaller treatment residual has a negligible weight


@dataclass
class RLearner(OrthogonalLearner):
    """Minimises the R-loss of the cross-fitted outcome and treatment residuals, with gradient-boosted trees.

    Each arm is compared with the control, on the rows of those two arms.
    """

    name = "r_learner"
    revision = 3
    citation = "Nie and Wager (2021). Quasi-oracle estimation of heterogeneous treatment effects. Biometrika 108(2)."

    def fit_second_stage(self, nuisance: NuisancePredictions, boosters: BoosterFactory) -> list[Any]:
        """Minimise the R-loss Σ (y − m(x) − (t − e(x)) τ(x))² for each arm.

        It equals the squared error for the target (y − m(x)) / (t − e(x)), weighted by (t − e(x))².
        """
        models = []
        for arm in range(1, nuisance.sample.n_arms):
            pair_nuisance = nuisance.take(np.isin(nuisance.sample.t, [0, arm]))
            pair, (propensity, mean_outcome) = pair_nuisance.sample, pair_nuisance.compute_pair_expectations(arm)
            t_residuals = (pair.t == arm) - propensity
            targets = (pair.y - mean_outcome) / np.where(np.abs(t_residuals) > MIN_RESIDUAL, t_residuals, np.inf)
            regressor = boosters.build_effect_regressor(self.effect_trees)
            models.append(regressor.fit(pair.x, targets, pair.relative_weights * t_residuals**2))
        return models

    def fit_both_stages(self, train: Sample, boosters: BoosterFactory) -> list[Any]:
        return [self._fit_pair(train.select_arms(np.array([0, arm])), boosters) for arm in range(1, train.n_arms)]

    def _fit_pair(self, pair: Sample, boosters: BoosterFactory) -> Any:
        learner = NonParamDML(
            model_y=boosters.build_regressor(),
            model_t=boosters.build_propensity_model(pair),
            model_final=boosters.build_effect_regressor(self.effect_trees),
            discrete_treatment=True,
            cv=build_cv_splits(pair, boosters.seed),
            random_state=boosters.seed,
        )
        learner.fit(pair.y, pair.t, X=pair.x, W=pair.propensity, sample_weight=get_sample_weight(pair), inference=None)
        return learner.model_final_
