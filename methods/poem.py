"""POEM: counterfactual risk minimisation over linear softmax policies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from optuna.distributions import FloatDistribution
from scipy.special import softmax
from torch import Tensor

from ctbench.contracts import Fit, Floats, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.method import StackedMethod
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import build_feedback, estimate_propensities, held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import compute_effective_size, fit_standard_scaler

SCHEDULE = Schedule(batch_size=256, max_steps=1500, check_every=50)


@stored_as("linear_policy_network")
@dataclass(frozen=True)
class LinearPolicyNetwork(Network):
    """A linear softmax policy π, trained on the objective of counterfactual risk minimisation (CRM).

    Its columns are "x" (d), the "loss" δ, the "inverse_propensity" (k) of the arm received, which is 0 for the other
    arms, and indicators of the "unsupported" arms (k).
    """

    input_size: int
    n_arms: int
    is_static = True

    def modules(self) -> dict[str, Mlp]:
        return {"policy": Mlp((self.input_size, self.n_arms))}

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        """Return δ × min(M, π(t | x) / p), plus the probability of the unsupported arms (members × rows)."""
        policy = net("policy", batch["x"]).softmax(dim=1)
        importance_weights = (policy * batch["inverse_propensity"]).sum(dim=1).minimum(net.settings["max_weight"])
        return batch["loss"][:, 0] * importance_weights + (policy * batch["unsupported"]).sum(dim=1)

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return the CRM objective (members): the mean of `row_losses` + λ √(their variance / n)."""
        losses = self.row_losses(net, batch)
        mean = losses.mean(dim=1, keepdim=True)
        variance = (losses - mean).square().mean(dim=1, keepdim=True)
        return (mean + net.settings["penalty_per_sd"] * (variance + 1e-12).sqrt())[:, 0]


@dataclass
class Poem(StackedMethod):
    """A linear softmax policy, trained on clipped importance-weighted risk plus a penalty on its standard error.

    The loss is a baseline minus the reward, in standard deviations, so the outcome's units do not matter.
    """

    name = "poem"
    revision = 2
    citation = "Swaminathan and Joachims (2015). Batch learning from logged bandit feedback. JMLR 16."
    search_space = {
        "variance_penalty": FloatDistribution(1e-2, 30, log=True),
        "weight_decay": FloatDistribution(1e-5, 3e-2, log=True),
        "learning_rate": FloatDistribution(3e-3, 1e-1, log=True),
    }
    takes_weights = True
    cost = 0.06

    variance_penalty: float = parameter(1.0, "λ, the weight of the risk's standard error", at_least=0)
    max_weight: float = parameter(100.0, "M, the maximum importance weight", at_least=1)
    weight_decay: float = parameter(3e-4, "L2 penalty on the weights; scaled up above 25 covariates", at_least=0)
    learning_rate: float = parameter(2e-2, "Adam's learning rate", above=0)
    clip: float = parameter(0.1, "Minimum propensity score, relative to the arm's frequency", above=0, at_most=1)

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        clips = [fit.method.clip for fit in fits]
        propensities = estimate_propensities(fits, clips, is_encoded=fits[0].method.raw_covariate_count is not None)
        return [[fit.method._build_member(fit, scores)] for fit, scores in zip(fits, propensities, strict=True)]

    def _build_member(self, fit: Fit[Self], propensity: Floats) -> Member:
        train, feedback = fit.train, build_feedback(fit, propensity)
        advantage_scale = fit_standard_scaler(feedback.advantage[: len(train)], train.weights).scale
        columns = {
            "x": np.vstack([train.x, held_out(fit).x]),
            "loss": -feedback.advantage / advantage_scale,
            "inverse_propensity": feedback.inverse_propensity,
            "unsupported": 1.0 - feedback.is_supported,
        }
        training = {name: values[: len(train)] for name, values in columns.items()} | get_weight_column(train)
        validation = {name: values[len(train) :] for name, values in columns.items()} | get_weight_column(held_out(fit))
        effective_size = compute_effective_size(train.relative_weights)
        settings = {"max_weight": self.max_weight, "penalty_per_sd": self.variance_penalty / effective_size**0.5}
        network = LinearPolicyNetwork(train.x.shape[1], train.n_arms)
        decay = self.weight_decay * self.wideness(train) ** 2
        return Member(network, training, validation, fit.seed, SCHEDULE, self.learning_rate, decay, settings=settings)

    def predict_policy(self, x: Floats) -> Floats:
        return np.asarray(softmax(self.networks[0]("policy", self.scaler.apply(x)), axis=1))
