"""The instrumental-variable simulations of the paper on policy learning with observational data."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.instruments import split_instrument_rows

Design = Literal["additive", "product"]
COVARIATE_COUNT = 10


@dataclass
class AtheyWager(Family[Design]):
    """Two simulations in which the instrument depends on a covariate, and the treatment on a hidden confounder.

    Everything is simulated, from ten independent normal covariates. Only rows with the instrument can take the
    treatment, and a quarter of all rows do. The effect is a sum of two covariates' positive parts (`additive`), or the
    sign of their `product`. It helps some rows and harms others.

    Source: written from the data generators of the R package policytree. No code or data is copied.

    Limits: the paper has 500 to 16,000 rows and scores policies, for which see `complier_regret`. The effect depends on
    the covariates alone, so the compliers' effect is everyone's.
    """

    name = "athey_wager"
    citation = "Athey and Wager (2021). Policy learning with observational data. Econometrica 89(1)."
    designs = get_args(Design)
    default_draws = count_default_draws(designs)

    design: Design | None = parameters.declare_design("The form of the effect")
    n: int = parameters.declare_n(4000, "the paper has 500 to 16,000")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Design, replication: int) -> Draw:
        rng, row_count = self.generator(design, replication), self.n + self.test_rows
        x, errors = rng.standard_normal((row_count, COVARIATE_COUNT)), rng.standard_normal(row_count)
        x1, x2, x3, x4 = x[:, :4].T
        instrument = rng.random(row_count) < expit(x3)
        effect = np.maximum(x1, 0) + np.maximum(x2, 0) - 1 if design == "additive" else np.sign(x1 * x2)
        return split_instrument_rows(
            x,
            rng,
            instrument=instrument,
            is_treated=instrument & (rng.random(row_count) < expit(errors + x4)),
            control=np.maximum(x3 + x4, 0),
            effect=effect / 2,
            errors=errors,
            test_rows=self.test_rows,
        )
