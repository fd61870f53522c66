"""`poem` on Deep-Treat's representation."""

from dataclasses import dataclass

from ctbench.methods.neural.bias_removal import DebiasedMethod
from ctbench.methods.poem import Poem


@dataclass
class DebiasedPoem(DebiasedMethod, Poem):
    """POEM's linear softmax policy, on the representation of Deep-Treat's bias-removing stage."""

    name = "debiased_poem"
    revision = 3
    second_stage = Poem
    search_space = {**DebiasedMethod.search_space, **Poem.search_space}
    cost = 0.08
