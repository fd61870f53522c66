"""A shared representation with one outcome head per arm: the common part of `tarnet`, `cfr` and `dragonnet`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from optuna.distributions import FloatDistribution
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import elu

from ctbench.contracts import Fit, Floats, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.losses import outcome_losses
from ctbench.methods.neural.method import StackedMethod, sized_for
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import compute_arm_means, compute_effective_size, fit_standard_scaler


class ExpElu(torch.autograd.Function):
    """ELU from one exponential, which is also its derivative. On a CPU it trains in half the time of torch's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        derivative = x.clamp_max(0).exp_()
        ctx.save_for_backward(derivative)
        return (derivative - 1).clamp_min_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        derivative: Tensor = ctx.saved_tensors[0]
        return gradient * derivative


@stored_as("tarnet_network")
@dataclass(frozen=True)
class MultiHeadNetwork(Network):
    """TARNet's architecture: two shared layers Φ, then a hidden layer and an output per arm, with ELU activations.

    Its columns are "x" (d), the one-hot "arm" (k) and "y". Its loss is the factual loss, that of the arm received.

    Attributes:
        input_size: d.
        n_arms: k.
        width: Units per shared layer. A head's hidden layer has half as many.
        binary: Whether the outputs are logits under the log loss, and not means under the squared error.
    """

    input_size: int
    n_arms: int
    width: int
    binary: bool
    is_static = True

    def modules(self) -> dict[str, Mlp]:
        head_width = max(1, self.width // 2)
        return {
            "shared1": Mlp((self.input_size, self.width)),
            "shared2": Mlp((self.width, self.width)),
            "heads": Mlp((self.width, head_width), copies=self.n_arms),
            "outputs": Mlp((head_width, 1), copies=self.n_arms),
        }

    def apply_elu(self, x: Tensor) -> Tensor:
        """Return ELU(x). `ensemble` is frozen, so the case in which it uses TARNet keeps torch's rounding."""
        is_ensemble_case = self.binary and self.n_arms > 2
        return ExpElu.apply(x) if x.requires_grad and x.is_cpu and not is_ensemble_case else elu(x)

    def encode(self, net: Forward, x: Tensor) -> Tensor:
        """Return the representation Φ(x) (members × width × rows) of `x` (members × d × rows) under `net`."""
        return self.apply_elu(net("shared2", self.apply_elu(net("shared1", x))))

    def apply_heads(self, net: Forward, representation: Tensor) -> Tensor:
        """Return every arm's output (members × k × rows) for `representation` under `net`."""
        return net("outputs", self.apply_elu(net("heads", representation)))

    def compute_factual_losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the losses (members × rows) of `outputs` (members × k × rows) at the arms received in `batch`."""
        return outcome_losses((outputs * batch["arm"]).sum(dim=1), batch["y"][:, 0], binary=self.binary)

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        return self.compute_factual_losses(self.apply_heads(net, self.encode(net, batch["x"])), batch)


@dataclass
class MultiHeadMethod(StackedMethod):
    """Base class of the methods with TARNet's architecture.

    Attributes:
        network_class: The `MultiHeadNetwork` whose loss is minimised.
        loss_parameters: The names of the parameters that this loss reads from `net.settings`.
    """

    search_space = {
        "penalty": FloatDistribution(0.2, 10, log=True),
        "learning_rate": FloatDistribution(4e-3, 3e-2, log=True),
    }
    network_class = MultiHeadNetwork
    loss_parameters: ClassVar[tuple[str, ...]] = ()

    penalty: float = parameter(1.5, "Weight decay times the row count; scaled up above 25 covariates", at_least=0)
    learning_rate: float = parameter(1e-2, "Adam's learning rate", above=0)
    width: int = parameter(32, "Units per shared layer; a head has half as many", at_least=1, at_most=4096)

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        return [[fit.method._build_member(fit)] for fit in fits]

    def _build_member(self, fit: Fit[Self]) -> Member:
        train, k = fit.train, fit.train.n_arms
        binary = train.outcome_kind == "binary"
        network = self.network_class(train.x.shape[1], k, self.width, binary)
        self.arm_means = np.zeros(k) if binary else compute_arm_means(train)
        self.outcome_scale = (
            1.0 if binary else float(fit_standard_scaler(train.y - self.arm_means[train.t], train.weights).scale)
        )
        training, validation = (
            {"x": sample.x, "arm": np.eye(k)[sample.t], "y": (sample.y - self.arm_means[sample.t]) / self.outcome_scale}
            | get_weight_column(sample)
            for sample in (train, held_out(fit))
        )
        schedule = sized_for(train, Schedule(max_steps=3000, check_every=25 if len(train) < 2000 else 50))
        decay = self.penalty * self.wideness(train) / compute_effective_size(train.relative_weights)
        settings = {name: getattr(self, name) for name in self.loss_parameters}
        return Member(network, training, validation, fit.seed, schedule, self.learning_rate, decay, settings=settings)

    def predict_outcomes(self, x: Floats) -> Floats:
        network = self.networks[0].network
        assert isinstance(network, MultiHeadNetwork)
        net = Forward(network, torch.tensor(self.networks[0].weights)[None])
        inputs = torch.tensor(self.scaler.apply(x).T[None], dtype=torch.float32)
        outputs = network.apply_heads(net, network.encode(net, inputs))[0].numpy().T.astype(float)
        return np.asarray(expit(outputs) if network.binary else self.arm_means + self.outcome_scale * outputs)
