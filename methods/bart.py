"""Bayesian additive regression trees (BART)."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ctbench.contracts import Sample, parameter
from ctbench.methods.forests import Forest, Posterior, Schedule, arm_means
from ctbench.methods.forests.posterior import SAMPLES_DESCRIPTION, SPARSE_DESCRIPTION, ForestMethod

Form = Literal["joint", "separate", "shared"]


@dataclass
class BART(ForestMethod):
    """Bayesian additive regression trees, sampled by MCMC, with a probit link for binary outcomes.

    The `joint` form is one forest with the arm as a covariate, as in Hill (2011). `separate` is one forest for each
    arm. `shared` is a forest for all rows, plus a smaller one for each arm.
    """

    name = "bart"
    citation = "Hill (2011). Bayesian nonparametric modeling for causal inference. JCGS 20(1)."
    revision = 2
    search_space = {
        "form": CategoricalDistribution(get_args(Form)),
        "sparse": CategoricalDistribution([True, False]),
        "trees": IntDistribution(40, 200, log=True),
        "beta": FloatDistribution(1.0, 3.0),
        "min_samples_leaf": IntDistribution(2, 10),
    }
    cost = 0.15

    trees: int = parameter(100, "Trees in a forest", at_least=1)
    beta: float = parameter(2.0, "Power at which the prior split probability decays with depth", at_least=0)
    min_samples_leaf: int = parameter(5, "Minimum rows in a leaf", at_least=1)
    samples: int = parameter(200, SAMPLES_DESCRIPTION, at_least=2)
    form: Form = parameter("joint", "The arm as a covariate, a forest per arm, or a shared forest and one per arm")
    sparse: bool = parameter(True, SPARSE_DESCRIPTION)
    chains: int = parameter(4, "Markov chains", at_least=1, at_most=64)
    burn_in: int = parameter(400, "Sweeps discarded from each chain", at_least=0)
    thin: int = parameter(5, "Sweeps per kept draw", at_least=1)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        schedule = Schedule(self.chains, self.burn_in, self.samples, self.thin)
        if self.is_trial:
            schedule = Schedule(math.ceil(self.chains / 2), self.burn_in // 2, max(2, self.samples // 5), self.thin)
        self.posterior = Posterior.sample(train, self._build_forests(train), schedule, seed)

    def _build_forests(self, train: Sample) -> list[Forest]:
        base = Forest(self.trees, beta=self.beta, least_rows=self.min_samples_leaf, sparse=self.sparse)
        arms, intercepts = range(train.n_arms), arm_means(train.n_arms)
        if self.form == "joint":
            # Trees seldom split off a small arm. An intercept with a scale of two standard errors widens its interval.
            scales = 2 / np.sqrt(np.bincount(train.t))
            return [replace(base, sees_arm=True), *(replace(intercepts[arm], scale=scales[arm]) for arm in arms)]
        adaptive = replace(base, scale_prior="half-cauchy")
        if self.form == "separate":
            return [*(replace(adaptive, arm=arm) for arm in arms), *intercepts]
        per_arm = replace(base, trees=max(self.trees // 3, 1), scale=1.0, scale_prior="half-normal")
        return [adaptive, *(replace(per_arm, arm=arm) for arm in arms), *intercepts]
