"""The DR-learner."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctbench.contracts import Sample
from ctbench.contracts.model import compute_effects
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.methods.preprocessing import get_sample_weight
from ctbench.methods.trees.metalearning import (
    BoosterFactory,
    OrthogonalLearner,
    compute_propensity_floor,
    fit_econml_dr_learner,
)


@dataclass
class DRLearner(OrthogonalLearner):
    """Regresses cross-fitted AIPW (doubly robust) scores on the covariates, with gradient-boosted trees."""

    name = "dr_learner"
    revision = 3
    citation = "Kennedy (2023). Towards optimal doubly robust estimation of heterogeneous causal effects. EJS 17(2)."

    def fit_second_stage(self, nuisance: NuisancePredictions, boosters: BoosterFactory) -> list[Any]:
        train = nuisance.sample
        nuisance = replace(nuisance, propensity=np.maximum(nuisance.propensity, compute_propensity_floor(train)))
        return [
            self._build_final_model(train, boosters).fit(train.x, effect_scores, get_sample_weight(train))
            for effect_scores in compute_effects(nuisance.aipw_scores).T
        ]

    def fit_both_stages(self, train: Sample, boosters: BoosterFactory) -> list[Any]:
        return fit_econml_dr_learner(train, boosters, self._build_final_model(train, boosters))

    def _build_final_model(self, train: Sample, boosters: BoosterFactory) -> Any:
        """Return a regressor whose leaves hold as many rows of the rarest arm as they would if its share were ½.

        The few rows of a rare arm have very large AIPW scores.
        """
        rarest_share = np.bincount(train.t).min() / len(train)
        min_samples_leaf = round(self.min_samples_leaf * 0.5 / rarest_share)
        return replace(boosters, min_samples_leaf=min_samples_leaf).build_effect_regressor(self.effect_trees)
