"""The Bayesian causal forest (BCF)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Sample, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.forests import Forest, Posterior, Schedule, arm_means
from ctbench.methods.forests.model import encode_arms
from ctbench.methods.forests.posterior import SAMPLES_DESCRIPTION, SPARSE_DESCRIPTION, ForestMethod

PROPENSITY_FOREST = Forest(50, scale=1.0, scale_prior="half-normal", sparse=True)
PROPENSITY_SCHEDULE = Schedule(chains=1, burn_in=200, samples=50, thin=4)


@stored_as("forest_propensity")
@dataclass(frozen=True, eq=False)
class ForestPropensity:
    """One-versus-rest probit BART models of the propensity score. With two arms, only arm 1 is modelled."""

    posteriors: list[Posterior]

    @classmethod
    def fit(cls, train: Sample, seed: int) -> Self:
        """Fit the models to the covariates and arms of `train`, with seeds that follow `seed`."""
        posteriors = []
        for index, is_in_arm in enumerate(encode_arms(train.t, train.n_arms)):
            sample = Sample(train.x, np.zeros(len(train), int), is_in_arm, n_arms=1)
            posteriors.append(Posterior.sample(sample, [PROPENSITY_FOREST], PROPENSITY_SCHEDULE, seed + 1 + index))
        return cls(posteriors)

    def __call__(self, x: Floats) -> Floats:
        """Return the propensity scores at `x` (n × d), as n × k, or as n × 1 for two arms."""
        return np.hstack([posterior.mean(x) for posterior in self.posteriors])


@dataclass
class BCF(ForestMethod):
    """A Bayesian causal forest: a prognostic forest, plus a more regularised effect forest for each arm.

    The prognostic forest also splits on the propensity score, which a probit forest estimates. An effect is the
    difference between two arms' forests, so the control is modelled like any other arm. Every forest's scale is
    sampled, and those of the arms shrink if the effects are homogeneous. A binary outcome has a probit link.
    """

    name = "bcf"
    citation = "Hahn, Murray and Carvalho (2020). Bayesian regression tree models for causal inference."
    revision = 2
    cost = 0.3

    burn_in: int = parameter(400, "Sweeps discarded from each chain", at_least=0)
    samples: int = parameter(400, SAMPLES_DESCRIPTION, at_least=2)
    trees: int = parameter(100, "Trees in the prognostic forest", at_least=1)
    effect_trees: int = parameter(40, "Trees in each arm's effect forest", at_least=1)
    sparse: bool = parameter(True, SPARSE_DESCRIPTION)
    chains: int = parameter(8, "Markov chains", at_least=1, at_most=64)
    thin: int = parameter(6, "Sweeps per kept draw", at_least=1)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.propensity = ForestPropensity.fit(train, seed)
        prognostic = Forest(self.trees, scale_prior="half-cauchy", sparse=self.sparse)
        effect = Forest(self.effect_trees, scale=1.0, scale_prior="half-normal", beta=2.5, sparse=self.sparse)
        effects = [replace(effect, arm=arm, covariates=train.x.shape[1]) for arm in range(train.n_arms)]
        augmented = replace(train, x=self.transform_covariates(train.x), kinds=())
        schedule = Schedule(self.chains, self.burn_in, self.samples, self.thin)
        self.posterior = Posterior.sample(augmented, [prognostic, *effects, *arm_means(train.n_arms)], schedule, seed)

    def transform_covariates(self, x: Floats) -> Floats:
        """Return `x` (n × d) with the estimated propensity scores as further columns."""
        return np.hstack([x, self.propensity(x)])
