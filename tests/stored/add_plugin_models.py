"""Save models that hold a user's own code, as the ctbench and the Python that run this write them.

Usage: python - OUTPUT_DIRECTORY NAME... < add_plugin_models.py, in a copy of plugins/ in a temporary directory. That
keeps the clone's path out of the models. An existing example is never rewritten: later versions must open it.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import ctbench
from ctbench import Sample


@dataclass
class KeepsItsSample(ctbench.Method):
    """Each arm's mean among the training rows on the same side of 50."""

    def fit(self, train, validation, seed):
        self.train = train

    def predict_outcomes(self, x):
        assert isinstance(self.train, Sample)
        assert self.train.outcome_kind == "zero_inflated"
        sides = [self.train.take((self.train.x[:, 0] > 50) == old) for old in (False, True)]
        means = np.array([np.bincount(side.t, weights=side.reward) / np.bincount(side.t) for side in sides])
        return -means[(x[:, 0] > 50).astype(int)]


def from_sklearn():
    from sklearn.linear_model import LinearRegression

    return ctbench.from_sklearn(LinearRegression())


def build_pipeline_adapter():
    from optuna.distributions import IntDistribution
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), ExtraTreesRegressor(3))
    return ctbench.from_sklearn(pipeline, "pipeline", {"extratreesregressor__min_samples_leaf": IntDistribution(1, 5)})


def build_econml_adapter():
    from econml.dml import LinearDML
    from sklearn.linear_model import LinearRegression, LogisticRegression

    return ctbench.from_econml(LinearDML(model_y=LinearRegression(), model_t=LogisticRegression()))


METHODS = {
    "keeps_its_sample": lambda: KeepsItsSample,
    "from_sklearn": from_sklearn,
    "from_sklearn_pipeline": build_pipeline_adapter,
    "from_econml": build_econml_adapter,
    "constant": lambda: "constant",
    "curves": lambda: "./curves.py",
    "two_heads": lambda: "./two_heads.py",
}

age, arm = np.repeat(np.arange(20, 80, 2), 2), np.tile(["usual", "drug"], 30)
table = pd.DataFrame({"age": age, "arm": arm, "days": np.where(arm == "drug", 78 - age, 30)})
output_directory = Path(sys.argv[1])
output_directory.mkdir(exist_ok=True)
index = output_directory / "predictions.json"
predictions = json.loads(index.read_text()) if index.exists() else {}
for name in sys.argv[2:]:
    stem = f"{name}-{sys.version_info.major}.{sys.version_info.minor}"
    if stem not in predictions:
        columns = {"treatment": "arm", "outcome": "days", "covariates": ["age"]}
        model = ctbench.fit(METHODS[name](), data=table, minimize=True, trials=0, **columns)
        model.save(output_directory / f"{stem}.model")
        predictions[stem] = model.predict(pd.DataFrame({"age": [25, 75]})).to_dict("list")
index.write_text(json.dumps(predictions, indent=1) + "\n")
