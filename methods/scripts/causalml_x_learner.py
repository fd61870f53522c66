"""CausalML's X-learner on XGBoost. Its inputs are standardised, because XGBoost rounds them to 32 bits."""

import warnings
from typing import Any

import numpy as np
from causalml.inference.meta import BaseXClassifier, BaseXRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

# CausalML's default propensity model gives these in most fits.
for category in (ConvergenceWarning, FutureWarning):
    warnings.filterwarnings("ignore", category=category, module="sklearn")


def fit(train: Any, validation: Any, parameters: dict[str, Any], seed: int) -> Any:
    scaler, options = StandardScaler().fit(train.x), parameters | {"random_state": seed, "n_jobs": 1}
    # XGBClassifier needs both classes in every arm.
    if train.outcome_kind == "binary" and all(np.ptp(train.y[train.t == arm]) for arm in range(train.n_arms)):
        learner = BaseXClassifier(outcome_learner=XGBClassifier(**options), effect_learner=XGBRegressor(**options))
        center, scale = 0.0, 1.0
    else:
        learner = BaseXRegressor(learner=XGBRegressor(**options))
        center, scale = train.y.mean(), train.y.std() or 1.0
    is_varying = np.ptp(train.x, axis=0) > 0
    learner.fit(X=scaler.transform(train.x) * is_varying, treatment=train.t, y=(train.y - center) / scale)
    return lambda x: scale * learner.predict(scaler.transform(x) * is_varying)


def predict_effects(model: Any, x: Any) -> Any:
    return model(x)
