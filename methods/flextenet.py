"""FlexTENet, from its authors' CATENets."""

from dataclasses import dataclass

from ctbench.contracts import Limits, parameter
from ctbench.methods.adapters import from_command

CATENetsScript = from_command(
    "scripts/flextenet.py", predicts="outcomes", pypi=["catenets==0.2.4", "jax==0.12.2"], python="3.14"
)


@dataclass
class FlexTENet(CATENetsScript):  # type: ignore[misc, valid-type]
    """CATENets' network whose every layer has a shared part and a private part for each of two arms.

    The defaults are those of its authors' experiments on IHDP. As there, it is not tuned, and it stops early on 30% of
    its rows.
    """

    name = "flextenet"
    citation = "Curth and van der Schaar (2021). On inductive biases for heterogeneous treatment effect estimation."
    limits = Limits(max_arms=2)
    cost = 35.0

    n_layers_r: int = parameter(2, "Representation layers", at_least=1)
    n_layers_out: int = parameter(2, "Hypothesis layers", at_least=1)
    penalty_l2: float = parameter(1e-4, "L2 penalty on the shared weights", at_least=0)
    penalty_l2_p: float = parameter(0.01, "L2 penalty on the private weights", at_least=0)
    penalty_orthogonal: float = parameter(0.1, "Orthogonality penalty on shared and private weights", at_least=0)
    n_iter: int = parameter(10_000, "Maximum number of epochs", at_least=1)
