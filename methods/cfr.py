"""Counterfactual regression."""

from dataclasses import dataclass

from optuna.distributions import FloatDistribution
from torch import Tensor

from ctbench.contracts import parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.heads import MultiHeadMethod, MultiHeadNetwork
from ctbench.methods.neural.losses import compute_squared_mmd
from ctbench.methods.neural.network import Batch, Forward


@stored_as("cfr_network")
@dataclass(frozen=True)
class CFRNetwork(MultiHeadNetwork):
    """TARNet's network, with a balance penalty in its training loss."""

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return the paper's equation 3 (members), with all rows weighted equally: factual loss + α × squared MMD."""
        representation = self.encode(net, batch["x"])
        factual_loss = self.compute_factual_losses(self.apply_heads(net, representation), batch).mean(dim=1)
        return factual_loss + net.settings["alpha"][:, 0] * compute_squared_mmd(representation, batch["arm"])


@dataclass
class CFR(MultiHeadMethod):
    """TARNet with a linear maximum mean discrepancy (MMD) penalty that balances the representation across arms."""

    name = "cfr"
    revision = 2
    citation = "Shalit, Johansson and Sontag (2017). Estimating individual treatment effect. ICML."
    search_space = {"alpha": FloatDistribution(1e-2, 3, log=True), **MultiHeadMethod.search_space}
    takes_weights = True
    network_class = CFRNetwork
    loss_parameters = ("alpha",)

    alpha: float = parameter(0.1, "Weight of the MMD penalty", at_least=0)
