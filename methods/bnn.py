"""The balancing neural network, BNN-2-2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from optuna.distributions import FloatDistribution
from torch import Tensor

from ctbench.contracts import Fit, Floats, Limits, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.losses import compute_linear_discrepancy
from ctbench.methods.neural.method import StackedMethod, sized_for
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import fit_standard_scaler


@stored_as("balancing_network")
@dataclass(frozen=True)
class BalancingNetwork(Network):
    """BNN-2-2: two representation layers, the treatment appended, then two outcome layers and a linear output.

    Its columns are "x" (d), the "sign" 2t − 1 and "y".
    """

    input_size: int
    width: int
    is_static = True
    needs_contiguous_batch = False

    def modules(self) -> dict[str, Mlp]:
        return {
            "representation": Mlp((self.input_size, self.width, self.width), final_relu=True),
            "outcome": Mlp((self.width + 1, self.width, self.width, 1)),
        }

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        return self._compute_squared_errors(net, batch, net("representation", batch["x"]))

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return the factual mean squared error + α × the linear discrepancy (members)."""
        representation = net("representation", batch["x"])
        factual_loss = self._compute_squared_errors(net, batch, representation).mean(dim=1)
        return factual_loss + net.settings["alpha"][:, 0] * compute_linear_discrepancy(representation, batch["sign"])

    def _compute_squared_errors(self, net: Forward, batch: Batch, representation: Tensor) -> Tensor:
        residuals = net("outcome", torch.cat([representation, batch["sign"]], dim=1)) - batch["y"]
        return (residuals * residuals)[:, 0]


@dataclass
class BNN(StackedMethod):
    """One outcome network on a representation that a linear discrepancy penalty balances across two arms."""

    name = "bnn"
    revision = 2
    citation = "Johansson, Shalit and Sontag (2016). Learning representations for counterfactual inference. ICML."
    limits = Limits(max_arms=2)
    search_space = {
        "alpha": FloatDistribution(1e-3, 1, log=True),
        "weight_decay": FloatDistribution(5e-4, 5e-2, log=True),
        "learning_rate": FloatDistribution(3e-3, 3e-2, log=True),
    }
    takes_weights = True
    cost = 0.025

    alpha: float = parameter(0.03, "Weight of the discrepancy penalty", at_least=0)
    weight_decay: float = parameter(8e-3, "L2 penalty on the weights", at_least=0)
    learning_rate: float = parameter(1e-2, "Adam's learning rate", above=0)
    width: int = parameter(25, "Units per hidden layer", at_least=1, at_most=4096)

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        return [[fit.method._build_member(fit)] for fit in fits]

    def _build_member(self, fit: Fit[Self]) -> Member:
        self.outcome_scaler = fit_standard_scaler(fit.train.y, fit.train.weights)
        training, validation = (
            {"x": rows.x, "sign": 2.0 * rows.t - 1, "y": self.outcome_scaler.apply(rows.y)} | get_weight_column(rows)
            for rows in (fit.train, held_out(fit))
        )
        network, schedule = BalancingNetwork(fit.train.x.shape[1], self.width), sized_for(fit.train, Schedule())
        decay, settings = self.weight_decay, {"alpha": self.alpha}
        return Member(network, training, validation, fit.seed, schedule, self.learning_rate, decay, settings=settings)

    def predict_outcomes(self, x: Floats) -> Floats:
        representation = self.networks[0]("representation", self.scaler.apply(x))
        arm_inputs = [np.column_stack([representation, np.full(len(x), sign)]) for sign in (-1, 1)]
        return self.outcome_scaler.undo(np.hstack([self.networks[0]("outcome", inputs) for inputs in arm_inputs]))
