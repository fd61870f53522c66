"""An S-learner of gradient-boosted trees for a continuous dose, through LightGBM."""

from dataclasses import dataclass
from functools import partial

import lightgbm
import numpy as np
from optuna.distributions import IntDistribution

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.methods.doses.knots import Knots
from ctbench.methods.doses.regression import split_folds
from ctbench.methods.doses.units import Units
from ctbench.methods.preprocessing import RankTransform, get_sample_weight
from ctbench.methods.trees.metalearning import LIGHTGBM_SETTINGS

FOLD_COUNT, MAX_CROSS_VALIDATED_ROWS = 5, 5000
EARLY_STOPPING_ROUNDS = 20


@dataclass
class DoseBoosting(DoseMethod):
    """One outcome model of gradient-boosted trees, on the covariates and the dose.

    Cross-validation chooses the number of rounds. The model is evaluated at 21 doses, and each row's curve is
    interpolated between them.
    """

    name = "dose_boosting"
    citation = "Künzel, Sekhon, Bickel and Yu (2019). Metalearners for estimating heterogeneous treatment effects."
    search_space = {"leaves": IntDistribution(3, 24, log=True), "min_samples_leaf": IntDistribution(3, 40, log=True)}
    takes_weights = True
    cost = 0.3

    trees: int = parameter(400, "Maximum boosting rounds, at a learning rate of 0.1", at_least=1)
    leaves: int = parameter(8, "Leaves per tree", at_least=2, at_most=4096)
    min_samples_leaf: int = parameter(10, "Minimum rows per leaf", at_least=1)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        self.units, self.rank_transform = Units.from_sample(train), RankTransform.from_covariates(train.x)
        dose, self.knots = self.units.dose_scaler.apply(train.dose), Knots.from_grid(self.units.grid)
        inputs = np.column_stack([self.rank_transform.apply(train.x), dose])
        settings = LIGHTGBM_SETTINGS | {
            "objective": "l2",
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.min_samples_leaf,
            "feature_pre_filter": False,
            "seed": seed,
        }
        y = self.units.outcome_scaler.apply(train.y)
        dataset = lightgbm.Dataset(inputs, y, weight=get_sample_weight(train), params=settings)
        splits = split_folds(train, FOLD_COUNT, seed)
        if self.is_trial or len(train) > MAX_CROSS_VALIDATED_ROWS:
            splits = splits[:1]
        stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
        losses = lightgbm.cv(settings, dataset, self.trees, splits, callbacks=[stopping])["valid l2-mean"]
        self.booster = lightgbm.train(settings, dataset, 1 + int(np.argmin(losses)))

    def predict_outcomes(self, x: Floats) -> Floats:
        curves = self.knots.predict_curves(partial(self.booster.predict, num_threads=1), self.rank_transform.apply(x))
        return self.units.restore_outcomes(curves)
