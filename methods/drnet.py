"""The dose response network, DRNet."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats, parameter
from ctbench.contracts.types import stored_as
from ctbench.methods.doses.splines import compute_spline_basis
from ctbench.methods.neural.varying_coefficients import VaryingCoefficientMethod, VaryingCoefficientNetwork


@stored_as("drnet_network")
@dataclass(frozen=True)
class DRNetNetwork(VaryingCoefficientNetwork):
    """The network for a basis of indicators, which gives each stratum of doses its own head."""

    has_dose_input = True


@dataclass
class DRNet(VaryingCoefficientMethod):
    """A neural network with a shared representation, and one outcome head for each stratum of doses.

    The dose is an input of every layer of a head. A curve may jump between strata.
    """

    name = "drnet"
    citation = (
        "Schwab, Linhardt, Bauer, Buhmann and Karlen (2020). Learning counterfactual representations for estimating "
        "individual dose-response curves. AAAI."
    )
    network_class = DRNetNetwork

    strata: int = parameter(5, "Equally wide strata of doses", at_least=1, at_most=50)

    def build_dose_columns(self, position: Floats) -> dict[str, Floats]:
        # The offset keeps rounding from deciding the stratum of a dose that lies on a boundary.
        indicators = compute_spline_basis(np.minimum(position + 1e-6, 1), 0, self.strata)
        return {"basis": np.column_stack([np.ones(len(position)), indicators]), "dose": 4 * position[:, None] - 2}
