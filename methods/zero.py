"""The baseline that predicts no effect."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats, Method, Sample


@dataclass
class Zero(Method):
    """An effect of zero for everyone. A method that scores worse has learnt nothing useful about the effects.

    Its policy assigns everyone to the control, or to the cheapest arm if arms have costs.
    """

    name = "zero"
    predicts_no_effect = True
    takes_weights = True
    cost = 0.0001

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.n_arms = train.n_arms

    def predict_effects(self, x: Floats) -> Floats:
        return np.zeros((len(x), self.n_arms - 1))
