"""The T-learner, through EconML."""

from dataclasses import dataclass

import numpy as np
from econml import metalearners

from ctbench.contracts import Floats, Sample
from ctbench.methods.trees.metalearning import BoosterFactory, MetaLearner, unwrap_regressor, wrap_regressor


@dataclass
class TLearner(MetaLearner):
    """One outcome model of gradient-boosted trees per arm."""

    name = "t_learner"
    revision = 2
    citation = "Künzel, Sekhon, Bickel and Yu (2019). Metalearners for estimating heterogeneous treatment effects."
    cost = 0.035

    def fit_models(self, train: Sample, boosters: BoosterFactory) -> None:
        regressor, x = wrap_regressor(boosters.build_regressor(), train)
        learner = metalearners.TLearner(models=regressor).fit(train.y, train.t, X=x)
        self.models = list(map(unwrap_regressor, learner.models))

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.rank_transform.apply(x)
        return self.outcome_scaler.undo(np.column_stack([model.predict(x) for model in self.models]))
