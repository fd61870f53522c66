"""The varying coefficient network, VCNet."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution
from torch import Tensor

from ctbench.contracts import Floats, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.doses.splines import compute_spline_basis
from ctbench.methods.neural.network import Batch, Forward, Mlp
from ctbench.methods.neural.varying_coefficients import VaryingCoefficientMethod, VaryingCoefficientNetwork

DENSITY_SEGMENTS = 10
MIN_DENSITY = 1e-6


@stored_as("vcnet_network")
@dataclass(frozen=True)
class VCNetNetwork(VaryingCoefficientNetwork):
    """Adds a head for the dose's density π(a | x): a softmax at 11 doses, interpolated by the column "hats"."""

    def modules(self) -> dict[str, Mlp]:
        return super().modules() | {"density": Mlp((self.width, DENSITY_SEGMENTS + 1))}

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return the paper's objective (members): the mean of the factual loss − α log π(a | x)."""
        representation = net("shared", batch["x"])
        density = (net("density", representation).softmax(dim=1) * batch["hats"]).sum(dim=1)
        penalties = net.settings["alpha"] * (density + MIN_DENSITY).log()
        return (self.compute_factual_losses(net, representation, batch) - penalties).mean(dim=1)


@dataclass
class VCNet(VaryingCoefficientMethod):
    """A neural network whose outcome head has weights that are splines of the dose, with a head for the dose's density.

    The splines are quadratic B-splines, which span the same functions as the paper's truncated powers. The paper's
    targeted regularisation is omitted: it raised the error of the average curve on our development simulations.
    """

    name = "vcnet"
    citation = (
        "Nie, Ye, Liu and Nicolae (2021). VCNet and functional targeted regularization for learning causal effects of "
        "continuous treatments. ICLR."
    )
    search_space = {"alpha": FloatDistribution(1e-2, 1, log=True), **VaryingCoefficientMethod.search_space}
    network_class = VCNetNetwork
    loss_parameters = ("alpha",)

    alpha: float = parameter(0.1, "Weight of the density head's log loss", at_least=0)
    segments: int = parameter(3, "Equal segments of the spline; the default is the paper's", at_least=1, at_most=50)

    def build_dose_columns(self, position: Floats) -> dict[str, Floats]:
        basis = np.column_stack([np.ones(len(position)), compute_spline_basis(position, 2, self.segments)])
        return {"basis": basis, "hats": compute_spline_basis(position, 1, DENSITY_SEGMENTS)}
