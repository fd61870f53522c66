"""`lr` on Deep-Treat's representation."""

from dataclasses import dataclass

from ctbench.methods.lr import LR
from ctbench.methods.neural.bias_removal import DebiasedMethod


@dataclass
class DebiasedLR(DebiasedMethod, LR):
    """One logistic regression per arm, on the representation of Deep-Treat's bias-removing stage."""

    name = "debiased_lr"
    revision = 3
    second_stage = LR
    search_space = {**DebiasedMethod.search_space, **LR.search_space}
    same_as = {}  # no other method is a ridge regression on the representation
    cost = 0.03
