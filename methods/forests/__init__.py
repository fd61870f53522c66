"""An MCMC sampler for sums of Bayesian regression trees: `Posterior.sample(train, forests, schedule, seed)`."""

from ctbench.methods.forests.model import Forest, arm_means
from ctbench.methods.forests.posterior import Posterior, Schedule

__all__ = ["Forest", "Posterior", "Schedule", "arm_means"]
