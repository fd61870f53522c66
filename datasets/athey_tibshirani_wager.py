"""The instrumental-variable simulations of the generalised random forest paper."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.instruments import split_instrument_rows

Design = Literal[
    "additive2", "additive2_main", "additive4", "additive4_main", "joint2", "joint2_main", "joint4", "joint4_main"
]
INSTRUMENT_PROPENSITY = 2 / 3
MAIN_EFFECT_SCALE = 3.0


@dataclass
class AtheyTibshiraniWager(Family[Design]):
    """Eight simulations with a randomised instrument, one-sided non-compliance and a hidden confounder.

    Everything is simulated, from independent normal covariates. Two thirds of the rows get the instrument, and half of
    those take the treatment, more often if their outcome error is high. The effect depends on the first 2 or 4
    covariates: it is the sum of their positive parts (`additive`), or the positive part of their sum (`joint`). A
    design with `_main` adds a main effect of three times the same form in the next two covariates.

    Source: written from the authors' scripts in the repository of the R package grf. No code or data is copied.

    Limits: the paper also crosses 1,000 and 2,000 rows with 10 and 20 covariates, which are parameters here. The effect
    depends on the covariates alone, so the compliers' effect is everyone's.
    """

    name = "athey_tibshirani_wager"
    citation = "Athey, Tibshirani and Wager (2019). Generalized random forests. The Annals of Statistics 47(2)."
    designs = get_args(Design)
    default_draws = count_default_draws(designs)

    design: Design | None = parameters.declare_design("The effect's form and covariate count, and any main effect")
    n: int = parameters.declare_n(2000, "the paper has 1,000 and 2,000")
    d: int = parameters.declare_d(10, "the paper has 10 and 20", at_least=6)
    confounding: float = parameters.declare_confounding(1.0, "Log-odds of uptake per unit of the outcome error")
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Design, replication: int) -> Draw:
        rng, row_count = self.generator(design, replication), self.n + self.test_rows
        x, errors = rng.standard_normal((row_count, self.d)), rng.standard_normal(row_count)
        instrument = rng.random(row_count) < INSTRUMENT_PROPENSITY
        is_treated = instrument & (rng.random(row_count) < expit(self.confounding * errors))
        modifier_count = 4 if "4" in design else 2
        effect = _combine_columns(design, x[:, :modifier_count])
        main_effect = _combine_columns(design, x[:, modifier_count : modifier_count + 2]) * design.endswith("_main")
        return split_instrument_rows(
            x,
            rng,
            instrument=instrument,
            is_treated=is_treated,
            control=MAIN_EFFECT_SCALE * main_effect - effect / 2,
            effect=effect,
            errors=errors,
            test_rows=self.test_rows,
        )


def _combine_columns(design: Design, columns: Floats) -> Floats:
    if design.startswith("additive"):
        return np.asarray(np.maximum(columns, 0).sum(axis=1))
    return np.asarray(np.maximum(columns.sum(axis=1), 0))
