"""Deep-Treat: a bias-removing auto-encoder, then one network per arm on its representation."""

from dataclasses import dataclass

from ctbench.methods.neural.bias_removal import DebiasedMethod
from ctbench.methods.ponet import Ponet


@dataclass
class DeepTreat(DebiasedMethod, Ponet):
    """A bias-removing auto-encoder, then one network per arm on its representation.

    Stage 1 trades reconstruction error against how well a logistic regression predicts the arm (equation 3).
    Stage 2 is PONET: a softmax policy (equation 5), or outcome heads under inverse-propensity-weighted squared error.
    """

    name = "deeptreat"
    revision = 3
    second_stage = Ponet
    search_space = {**DebiasedMethod.search_space, **Ponet.search_space}
    cost = 0.06
