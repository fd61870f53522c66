"""A plugin file that builds on the stacked trainer, and so holds instances of ctbench's own classes."""

from dataclasses import dataclass

import numpy as np

from ctbench.methods.neural.method import StackedMethod
from ctbench.methods.neural.network import Mlp, Network
from ctbench.methods.neural.trainer import Member


@dataclass(frozen=True)
class TwoHeadNetwork(Network):
    inputs: int

    def modules(self):
        return {"outcomes": Mlp((self.inputs, 4, 2))}

    def row_losses(self, net, batch):
        return ((net("outcomes", batch["x"]) * batch["arm"]).sum(dim=1) - batch["y"][:, 0]) ** 2


@dataclass
class TwoHeads(StackedMethod):
    @classmethod
    def members_of(cls, fits):
        def get_columns(rows):
            return {"x": rows.x, "arm": np.eye(2)[rows.t], "y": rows.y / 30}

        networks = [TwoHeadNetwork(fit.train.x.shape[1]) for fit in fits]
        return [
            [Member(network, get_columns(fit.train), get_columns(fit.validation), fit.seed)]
            for network, fit in zip(networks, fits, strict=True)
        ]

    def predict_outcomes(self, x):
        return 30 * self.networks[0]("outcomes", self.scaler.apply(x))
