"""Ten instances of the 2016 Atlantic Causal Inference Conference competition."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctbench.contracts import Draw, Sample, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import build_draw
from ctbench.datasets.real.covariates import encode_acic_covariates, load_acic_table

LITERATURE_SEED = 41  # plus the instance's number
LITERATURE_TRAINING_ROWS = 4321


@dataclass
class ACIC2016(Family[int]):
    """58 real covariates of 4,802 births, with ten of a competition's simulations of treatments and outcomes.

    The covariates come from the Collaborative Perinatal Project, and the three categorical ones get an indicator per
    level. Draws 1 to 10 hold the competition's own outcomes. Later draws cycle through the instances again, with the
    same arms and expected potential outcomes, new standard normal noise and a new split.

    Source: the ten instances that causallib ships, under CDLA-Sharing-1.0.

    Limits: the competition had 7,700 instances, and further draws say nothing of the others. The propensity scores are
    not in the files. In instances 2 and 3 the CATE is constant. Instances 7 and 8 hold a few rows with extreme CATEs,
    up to +195 and −175, so a score there depends on whether they are in the test set. The literature's split, which is
    CausalPFN's, tests none of them, and its errors are therefore lower.
    """

    name = "acic2016"
    citation = "Dorie, Hill, Shalit, Scott and Cervone (2019). Statistical Science 34(1)."
    designs = tuple(range(1, 11))
    default_draws = count_default_draws(designs)

    test: float = parameter(0.3, "Fraction of rows in the test set", at_least=0.01, at_most=0.9)
    design: int | None = parameters.declare_design("The instance", 10)
    split: Literal["random", "literature"] = parameter(
        "random", "literature uses the 481 test rows of published results, and has ten draws by default"
    )

    def __post_init__(self) -> None:
        if self.split == "literature":
            if self.test != ACIC2016.test:
                raise ValueError("test cannot be set with split=literature, which has its own test rows.")
            vars(self)["default_draws"] = len(self.designs)

    def replicate(self, design: int, replication: int) -> Draw:
        instance = load_acic_table(f"zymu_{design}")
        t = instance.z.to_numpy()
        outcomes = instance[["mu0", "mu1"]].to_numpy()
        if replication == 1:
            rng = np.random.default_rng(design)
            y = np.where(t, instance.y1, instance.y0)
        else:
            rng = self.generator(design, replication)
            y = np.where(t, instance.mu1, instance.mu0) + rng.standard_normal(len(t))
        sample = Sample(encode_acic_covariates(), t, y, n_arms=2)
        if self.split == "random":
            return Draw.split(sample, outcomes, rng, test=self.test)
        order = np.random.default_rng(LITERATURE_SEED + design).permutation(len(sample))
        other_rows, test = np.split(order, [LITERATURE_TRAINING_ROWS])
        validation, train = np.split(rng.permutation(other_rows), [len(other_rows) // 5])  # a fifth, as in other draws
        return build_draw(sample, outcomes, (train, validation, test))
