"""The S-learner, through EconML."""

from dataclasses import dataclass

import numpy as np
from econml import metalearners

from ctbench.contracts import Floats, Sample
from ctbench.methods.trees.metalearning import BoosterFactory, MetaLearner, unwrap_regressor, wrap_regressor


@dataclass
class SLearner(MetaLearner):
    """One outcome model of gradient-boosted trees, on the covariates and the one-hot arm."""

    name = "s_learner"
    revision = 2
    citation = "Künzel, Sekhon, Bickel and Yu (2019). Metalearners for estimating heterogeneous treatment effects."
    cost = 0.025

    def fit_models(self, train: Sample, boosters: BoosterFactory) -> None:
        regressor, x = wrap_regressor(boosters.build_regressor(), train)
        learner = metalearners.SLearner(overall_model=regressor).fit(train.y, train.t, X=x)
        self.model = unwrap_regressor(learner.overall_model)

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.rank_transform.apply(x)
        arm_inputs = (np.hstack([x, np.tile(one_hot, (len(x), 1))]) for one_hot in np.eye(self.n_arms))
        return self.outcome_scaler.undo(np.column_stack([self.model.predict(inputs) for inputs in arm_inputs]))
