"""A shared representation with a head whose weights depend on the dose: the common part of `vcnet` and `drnet`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import numpy as np
import torch
from optuna.distributions import FloatDistribution
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import elu

from ctbench.contracts import DoseMethod, DoseSample, Fit, Floats, parameter
from ctbench.contracts.sample import IDENTITY_SCALER
from ctbench.contracts.types import stored_as
from ctbench.methods.doses.splines import scale_to_unit_interval
from ctbench.methods.neural.losses import outcome_losses
from ctbench.methods.neural.method import StackedMethod, sized_for
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import compute_effective_size, fit_standard_scaler

CHUNK_ROWS = 100  # each is predicted at every grid dose


@stored_as("varying_coefficient_network")
@dataclass(frozen=True)
class VaryingCoefficientNetwork(Network):
    """Two shared layers Φ(x), and a head of two layers in which each weight and bias is θ₀ + Σⱼ θⱼ φⱼ(a).

    The columns are "x" (d), "basis" (1 and the functions φ of the dose a) and "y". The constant adds no function, and
    makes weight decay shrink the doses' weights towards each other.

    Attributes:
        input_size: d.
        basis_size: The width of "basis".
        width: Units per shared layer. The head's hidden layer has half as many.
        binary: Whether the output is a logit under the log loss, and not a mean under the squared error.
        has_dose_input: Whether the column "dose" is also an input of each layer of the head.
    """

    input_size: int
    basis_size: int
    width: int
    binary: bool
    has_dose_input: ClassVar[bool] = False
    is_static = True

    def modules(self) -> dict[str, Mlp]:
        head_width = max(1, self.width // 2)
        return {
            "shared": Mlp((self.input_size, self.width, self.width), final_relu=True),
            "hidden": Mlp((self.width + self.has_dose_input, self.basis_size * head_width)),
            "output": Mlp((head_width + self.has_dose_input, self.basis_size)),
        }

    def apply_head(self, net: Forward, representation: Tensor, batch: Batch) -> Tensor:
        """Return the outputs (members × rows) at the doses of `batch`, for Φ(x) (members × width × rows)."""

        def apply_layer(module: str, inputs: Tensor) -> Tensor:
            terms = net(module, torch.cat([inputs, batch["dose"]], dim=1) if self.has_dose_input else inputs)
            terms = terms.view(len(inputs), self.basis_size, -1, inputs.shape[2])
            return (terms * batch["basis"][:, :, None]).sum(dim=1)

        return apply_layer("output", elu(apply_layer("hidden", representation)))[:, 0]

    def compute_factual_losses(self, net: Forward, representation: Tensor, batch: Batch) -> Tensor:
        """Return the losses (members × rows) at the doses received in `batch`, for their `representation`."""
        return outcome_losses(self.apply_head(net, representation, batch), batch["y"][:, 0], binary=self.binary)

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        return self.compute_factual_losses(net, net("shared", batch["x"]), batch)


@dataclass
class VaryingCoefficientMethod(StackedMethod, DoseMethod):
    """Base class of the methods with a `VaryingCoefficientNetwork`. A subclass implements `build_dose_columns`.

    Attributes:
        network_class: The network whose loss is minimised.
        loss_parameters: The names of the parameters that this loss reads from `net.settings`.
    """

    search_space = {
        "penalty": FloatDistribution(0.3, 15, log=True),
        "learning_rate": FloatDistribution(4e-3, 3e-2, log=True),
    }
    takes_weights = True
    cost = 0.1
    network_class = VaryingCoefficientNetwork
    loss_parameters: ClassVar[tuple[str, ...]] = ()

    penalty: float = parameter(3.0, "Weight decay times the row count; scaled up above 25 covariates", at_least=0)
    learning_rate: float = parameter(1e-2, "Adam's learning rate", above=0)
    width: int = parameter(32, "Units per shared layer; the head has half as many", at_least=1, at_most=4096)

    def build_dose_columns(self, position: Floats) -> dict[str, Floats]:
        """Return the network's columns (each n × width) for the doses `position` (n), on a scale from 0 to 1."""
        raise NotImplementedError

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        return [[fit.method._build_member(fit)] for fit in fits]

    def _build_member(self, fit: Fit[Self]) -> Member:
        train: DoseSample = fit.train
        binary = train.outcome_kind == "binary"
        self.outcome_scaler = IDENTITY_SCALER if binary else fit_standard_scaler(train.y, train.weights)
        self.grid_columns = self.build_dose_columns(scale_to_unit_interval(train.grid, train))
        training, validation = (
            {"x": rows.x, "y": self.outcome_scaler.apply(rows.y)}
            | self.build_dose_columns(scale_to_unit_interval(cast(DoseSample, rows).dose, train))
            | get_weight_column(rows)
            for rows in (train, held_out(fit))
        )
        network = self.network_class(train.x.shape[1], training["basis"].shape[1], self.width, binary)
        check_every = 25 if len(train) < 2000 else 50
        schedule = sized_for(train, Schedule(max_steps=3000, check_every=check_every, early_stopping_rounds=12))
        decay = self.penalty * self.wideness(train) / compute_effective_size(train.relative_weights)
        settings = {name: getattr(self, name) for name in self.loss_parameters}
        return Member(network, training, validation, fit.seed, schedule, self.learning_rate, decay, settings=settings)

    def predict_outcomes(self, x: Floats) -> Floats:
        network, grid_size = self.networks[0].network, len(self.grid_columns["basis"])
        assert isinstance(network, VaryingCoefficientNetwork)
        net, outputs = Forward(network, torch.tensor(self.networks[0].weights)[None]), np.empty((len(x), grid_size))
        for start in range(0, len(x), CHUNK_ROWS):
            chunk = self.scaler.apply(x[start : start + CHUNK_ROWS])
            representation = net("shared", _to_tensor(chunk)).repeat_interleave(grid_size, dim=2)
            batch = {name: _to_tensor(values).repeat(1, 1, len(chunk)) for name, values in self.grid_columns.items()}
            outputs[start : start + CHUNK_ROWS] = (
                network.apply_head(net, representation, batch).view(-1, grid_size).numpy()
            )
        return np.asarray(expit(outputs) if network.binary else self.outcome_scaler.undo(outputs))


def _to_tensor(values: Floats) -> Tensor:
    """Return `values` (n × width) as the input of a stack of one (1 × width × n)."""
    return torch.tensor(values.T[None], dtype=torch.float32)
