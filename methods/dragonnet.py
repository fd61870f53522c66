"""Dragonnet."""

from dataclasses import dataclass

import torch
from optuna.distributions import FloatDistribution
from torch import Tensor

from ctbench.contracts import parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.heads import MultiHeadMethod, MultiHeadNetwork
from ctbench.methods.neural.network import Batch, Forward, Mlp

PROPENSITY_OFFSET = 0.01  # added to g, which bounds 1 / g


@stored_as("dragonnet_network")
@dataclass(frozen=True)
class DragonnetNetwork(MultiHeadNetwork):
    """TARNet's network, with a propensity head g and the fluctuation parameters ε of targeted regularisation."""

    def modules(self) -> dict[str, Mlp]:
        # Only the biases of "epsilon" are used. They are ε, one for each arm.
        return super().modules() | {"propensity": Mlp((self.width, self.n_arms)), "epsilon": Mlp((1, self.n_arms))}

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return the paper's objective with targeted regularisation (members).

        It is the mean of: factual loss − α log g(t | x) + β (y − Q(t, x) − εₜ / g(t | x))², where Q is the predicted
        outcome and t the arm received.
        """
        representation, arm = self.encode(net, batch["x"]), batch["arm"]
        outputs = self.apply_heads(net, representation)
        log_propensity = (net("propensity", representation).log_softmax(dim=1) * arm).sum(dim=1)
        q = ((torch.sigmoid(outputs) if self.binary else outputs) * arm).sum(dim=1)
        fluctuation = (net.get_first_layer("epsilon")[1] * arm).sum(dim=1) / (log_propensity.exp() + PROPENSITY_OFFSET)
        targeted_losses = (batch["y"][:, 0] - q - fluctuation).square()
        penalties = net.settings["beta"] * targeted_losses - net.settings["alpha"] * log_propensity
        return (self.compute_factual_losses(outputs, batch) + penalties).mean(dim=1)


@dataclass
class Dragonnet(MultiHeadMethod):
    """TARNet with a propensity score head and targeted regularisation. Predictions come from the outcome heads."""

    name = "dragonnet"
    revision = 2
    citation = "Shi, Blei and Veitch (2019). Adapting neural networks for the estimation of treatment effects. NeurIPS."
    search_space = {"alpha": FloatDistribution(1e-2, 1, log=True), **MultiHeadMethod.search_space}
    takes_weights = True
    network_class = DragonnetNetwork
    loss_parameters = ("alpha", "beta")

    alpha: float = parameter(0.3, "Weight of the propensity head's log loss", at_least=0)
    beta: float = parameter(1.0, "Weight of targeted regularisation", at_least=0)
