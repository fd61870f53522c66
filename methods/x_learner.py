"""The X-learner."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ctbench.contracts import Floats, Sample
from ctbench.contracts.types import stored_as
from ctbench.estimation.sharing import share_between_fits
from ctbench.methods.preprocessing import get_sample_weight, split_by_arm
from ctbench.methods.trees.metalearning import BoosterFactory, MetaLearner, TwoStageLearner


@stored_as("x_learner_blend")
@dataclass(frozen=True, eq=False)
class PropensityBlend:
    """The X-learner's CATE model for one arm against the control: τ(x) = g(x) τ₀(x) + (1 − g(x)) τ₁(x).

    Attributes:
        control_effect_model: τ₀, fitted to the imputed effects of the control's rows.
        treated_effect_model: τ₁, fitted to the imputed effects of the arm's rows.
        propensity_model: g, the arm's propensity score within the pair: a classifier, or a regression of known scores.
    """

    control_effect_model: Any
    treated_effect_model: Any
    propensity_model: Any

    def predict(self, x: Floats) -> Floats:
        """Return the CATEs (n) at `x` (n × d)."""
        model = self.propensity_model
        g = model.predict_proba(x)[:, 1] if is_classifier(model) else model.predict(x).clip(0, 1)
        return np.asarray(g * self.control_effect_model.predict(x) + (1 - g) * self.treated_effect_model.predict(x))


@dataclass
class XLearner(TwoStageLearner):
    """Imputes each row's effect, fits a CATE model within each arm, and weights the models by the propensity score.

    The effect is imputed with the other arm's outcome model. All models are gradient-boosted trees; `leaves` and
    `min_samples_leaf` apply to the CATE models.
    """

    name = "x_learner"
    revision = 3
    citation = "Künzel, Sekhon, Bickel and Yu (2019). Metalearners for estimating heterogeneous treatment effects."
    cost = 0.06

    def fit_both_stages(self, train: Sample, boosters: BoosterFactory) -> list[Any]:
        default_boosters = replace(boosters, leaves=MetaLearner.leaves, min_samples_leaf=MetaLearner.min_samples_leaf)
        mu, propensity_models = _fit_first_stage(train, default_boosters)

        def fit_effects(arm: int, imputed_effects: Floats) -> Any:
            arm_mask, regressor = train.t == arm, boosters.build_effect_regressor(self.effect_trees)
            return regressor.fit(train.x[arm_mask], imputed_effects[arm_mask], get_sample_weight(train, arm_mask))

        return [
            PropensityBlend(fit_effects(0, mu[:, arm] - train.y), fit_effects(arm, train.y - mu[:, 0]), model)
            for arm, model in enumerate(propensity_models, start=1)
        ]


@share_between_fits()
def _fit_first_stage(train: Sample, boosters: BoosterFactory) -> tuple[Floats, list[Any]]:
    """Return the T-learner's potential outcomes (n × k), and a propensity model for each arm against the control."""
    mu = [boosters.build_regressor().fit(*arm_data).predict(train.x) for arm_data in split_by_arm(train, train.x)]
    pairs = (train.select_arms(np.array([0, arm])) for arm in range(1, train.n_arms))
    return np.column_stack(mu), [_fit_propensity_model(pair, boosters) for pair in pairs]


def _fit_propensity_model(pair: Sample, boosters: BoosterFactory) -> Any:
    """Return a classifier of the arm or, since new rows come with no scores, a regression of the known scores."""
    if pair.propensity is None:
        return boosters.build_propensity_model(pair).fit(pair.x, pair.t, sample_weight=get_sample_weight(pair))
    return boosters.build_regressor().fit(pair.x, pair.propensity[:, 1], sample_weight=get_sample_weight(pair))
