"""One regression network on the covariates and the arm. It is also the example of a `StackedMethod`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from optuna.distributions import FloatDistribution
from scipy.special import expit
from torch import Tensor

from ctbench.contracts import Fit, Floats, Sample, Scaler, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.losses import outcome_losses
from ctbench.methods.neural.method import StackedMethod, sized_for
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import fit_standard_scaler


@stored_as("regression_network")
@dataclass(frozen=True)
class RegressionNetwork(Network):
    """A perceptron with layer `sizes` that predicts "y" from "x", under log loss if `binary` and else squared error."""

    sizes: tuple[int, ...]
    binary: bool
    is_static = True
    needs_contiguous_batch = False

    def modules(self) -> dict[str, Mlp]:
        return {"outcome": Mlp(self.sizes)}

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        return outcome_losses(net("outcome", batch["x"]), batch["y"], binary=self.binary)[:, 0]


@dataclass
class MLP(StackedMethod):
    """A multilayer perceptron on the covariates and the one-hot arm. It does not correct for selection bias."""

    name = "mlp"
    revision = 2
    citation = "A baseline of Atan, Jordon and van der Schaar (2018). Deep-Treat. AAAI."
    search_space = {
        "weight_decay": FloatDistribution(3e-5, 1e-2, log=True),
        "learning_rate": FloatDistribution(2e-3, 3e-2, log=True),
    }
    takes_weights = True
    cost = 0.025

    weight_decay: float = parameter(3e-4, "L2 penalty on the weights; scaled up above 25 covariates", at_least=0)
    learning_rate: float = parameter(1e-2, "Adam's learning rate", above=0)
    width: int = parameter(50, "Units in each of the two hidden layers", at_least=1, at_most=4096)

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        return [[fit.method._build_member(fit)] for fit in fits]

    def _build_member(self, fit: Fit[Self, Sample]) -> Member:
        # Learning the reward, not the outcome, gives the same network for either sign of the outcome.
        reward, self.sign = fit.train.reward, fit.train.objective.sign
        self.binary, wideness = len(np.unique(reward)) == 2, self.wideness(fit.train)
        self.arm_encodings = wideness * np.eye(
            fit.train.n_arms
        )  # scaled so that many covariates do not dominate the arm
        self.reward_scaler = (
            Scaler(reward.min(keepdims=True), np.ptp(reward, keepdims=True))
            if self.binary
            else fit_standard_scaler(reward, fit.train.weights)
        )
        training, validation = (
            {"x": np.hstack([rows.x, self.arm_encodings[rows.t]]), "y": self.reward_scaler.apply(rows.reward)}
            | get_weight_column(rows)
            for rows in (fit.train, held_out(fit))
        )
        network = RegressionNetwork((training["x"].shape[1], self.width, self.width, 1), self.binary)
        schedule = sized_for(fit.train, Schedule(max_steps=3000, check_every=50, averaging=0.2))
        decay = self.weight_decay * wideness
        return Member(network, training, validation, fit.seed, schedule, self.learning_rate, decay)

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        arm_inputs = (np.hstack([x, np.tile(encoding, (len(x), 1))]) for encoding in self.arm_encodings)
        outputs = np.hstack([self.networks[0]("outcome", inputs) for inputs in arm_inputs])
        return self.sign * self.reward_scaler.undo(expit(outputs) if self.binary else outputs)
