"""Bayesian additive regression trees (BART) for a continuous dose."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import DoseMethod, DoseSample, Floats, Sample, parameter
from ctbench.methods.doses.knots import Knots
from ctbench.methods.forests import Forest, Posterior, Schedule
from ctbench.methods.forests.posterior import SAMPLES_DESCRIPTION, SPARSE_DESCRIPTION


@dataclass
class DoseBART(DoseMethod):
    """Bayesian additive regression trees with the dose as a covariate, and a probit link for binary outcomes.

    The posterior mean is evaluated at 21 doses, and each row's curve is interpolated between them. It has no search
    space, since tuning gained nothing on our development simulations.
    """

    name = "dose_bart"
    citation = "Hill (2011). Bayesian nonparametric modeling for causal inference. JCGS 20(1)."
    cost = 0.25

    trees: int = parameter(100, "Trees in the forest", at_least=1)
    beta: float = parameter(2.0, "Power at which the prior split probability decays with depth", at_least=0)
    min_samples_leaf: int = parameter(5, "Minimum rows in a leaf", at_least=1)
    samples: int = parameter(200, SAMPLES_DESCRIPTION, at_least=2)
    sparse: bool = parameter(True, SPARSE_DESCRIPTION)
    chains: int = parameter(4, "Markov chains", at_least=1, at_most=64)
    burn_in: int = parameter(400, "Sweeps discarded from each chain", at_least=0)
    thin: int = parameter(5, "Sweeps per kept draw", at_least=1)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        schedule = Schedule(self.chains, self.burn_in, self.samples, self.thin)
        forest = Forest(self.trees, beta=self.beta, least_rows=self.min_samples_leaf, sparse=self.sparse)
        inputs, single_arm = np.column_stack([train.x, train.dose]), np.zeros(len(train), int)
        rows = Sample(inputs, single_arm, train.y, n_arms=1, outcome_kind=train.outcome_kind)
        self.posterior = Posterior.sample(rows, [forest], schedule, seed)
        self.knots = Knots.from_grid(train.grid)

    def predict_outcomes(self, x: Floats) -> Floats:
        return self.knots.predict_curves(lambda inputs: self.posterior.mean(inputs)[:, 0], x)
