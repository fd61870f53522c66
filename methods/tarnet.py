"""The treatment-agnostic representation network."""

from dataclasses import dataclass

from ctbench.methods.neural.heads import MultiHeadMethod


@dataclass
class TARNet(MultiHeadMethod):
    """A neural network with a shared representation of the covariates and one outcome head per arm."""

    name = "tarnet"
    revision = 2
    citation = "Shalit, Johansson and Sontag (2017). Estimating individual treatment effect. ICML."
    takes_weights = True
