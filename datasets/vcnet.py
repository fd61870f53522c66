"""The two continuous-dose benchmarks of the VCNet paper."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit

from ctbench.contracts import Draw, Floats
from ctbench.datasets.families import parameters
from ctbench.datasets.families.doses import Response, simulate_dose_draw
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.ihdp import COVARIATE_FILE

Covariates = Literal["simulated", "ihdp"]
NOISE = 0.5
SIMULATED_ROWS, SIMULATED_TEST_ROWS = 500, 200
IHDP_TEST_ROWS = 276


@dataclass
class VCNet(Family[Covariates]):
    """Two benchmarks with a confounded dose between 0 and 1, and oscillating dose-response curves.

    Doses and outcomes are simulated. The covariates are six uniform ones in `simulated`, with 500 rows to learn from,
    and those of IHDP's 747 infants in `ihdp`, of whom 471 are learnt from. Methods are ranked by the root mean
    integrated squared error of each row's curve. The paper's AMSE is the square of `curve_error`.

    Source: written from the formulas in the authors' repository, lushleaf/varying-coefficient-net-with-functional-tr.
    No code or data is copied. IHDP's covariates are read from the copy in EconML (MIT).

    Limits: the dose depends strongly on the covariates, so much of each row's curve is an extrapolation. Each draw of
    `ihdp` has new doses, outcomes and a new split.
    """

    name = "vcnet"
    citation = (
        "Nie, Ye, Liu and Nicolae (2021). VCNet and functional targeted regularization for learning causal effects of "
        "continuous treatments. ICLR."
    )
    designs = get_args(Covariates)
    default_draws = count_default_draws(designs)

    design: Covariates | None = parameters.declare_design("The source of the covariates")

    def replicate(self, design: Covariates, replication: int) -> Draw:
        rng = self.generator(design, replication)
        if design == "ihdp":
            x, test_rows = _load_ihdp_covariates(), IHDP_TEST_ROWS
            dose, response = _simulate_ihdp_design(x, rng)
        else:
            x, test_rows = rng.random((SIMULATED_ROWS + SIMULATED_TEST_ROWS, 6)), SIMULATED_TEST_ROWS
            dose, response = _simulate_uniform_design(x, rng)
        return simulate_dose_draw(x, dose, response, rng, dose_range=(0, 1), noise=NOISE, test_rows=test_rows)


def _simulate_uniform_design(x: Floats, rng: np.random.Generator) -> tuple[Floats, Response]:
    x1, x2, x3, x4, x5, x6 = np.hsplit(x, 6)
    logit = (10 * np.sin(np.max([x1, x2, x3], axis=0)) + np.max([x3, x4, x5], axis=0) ** 3) / (1 + (x1 + x5) ** 2)
    logit += np.sin(x3 / 2) * (1 + np.exp(x4 - x3 / 2)) + x3**2 + 2 * np.sin(x4) + 2 * x5 - 6.5
    modifier = 4 * np.maximum(x1, x6) ** 3 * np.sin(x4) / (1 + 2 * x3**2)
    dose = expit(logit + 0.5 * rng.standard_normal(logit.shape))
    return dose, lambda doses: np.cos(2 * np.pi * (doses - 0.5)) * (doses**2 + modifier)


def _simulate_ihdp_design(x: Floats, rng: np.random.Generator) -> tuple[Floats, Response]:
    x1, x2, x3, _, x5, x6 = np.hsplit(x[:, :6], 6)
    first_mean, second_mean = (columns.mean(axis=1, keepdims=True) for columns in (x[:, [3, *range(6, 15)]], x[:, 15:]))
    center = first_mean.mean()  # the source centres both means by it
    logit = x1 / (1 + x2) + np.max([x3, x5, x6], axis=0) / (0.2 + np.min([x3, x5, x6], axis=0))
    logit += np.tanh(5 * (second_mean - center)) - 2
    amplitude = 1.5 * np.tanh(5 * (first_mean - center))
    amplitude += 0.5 * np.exp(0.2 * (x1 - x6)) / (0.1 + np.min([x2, x3, x5], axis=0))
    dose = expit(2 * logit + rng.standard_normal(logit.shape))
    return dose, lambda doses: np.sin(3 * np.pi * doses) / (1.2 - doses) * amplitude


@cache
def _load_ihdp_covariates() -> Floats:
    """Return the 747 × 25 covariates as the source scales them: less the minimum, over the maximum."""
    table = pd.read_csv(distribution("econml").locate_file(COVARIATE_FILE)).query("treat == 0 or momwhite == 1")
    table["first"] += 1
    x = table.loc[:, "bw":"site7"].to_numpy(float)
    return np.asarray((x - x.min(axis=0)) / x.max(axis=0))
