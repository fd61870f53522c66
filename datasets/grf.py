"""The simulations that the grf package uses to test causal forests."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit

from ctbench.contracts import Draw, Floats, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import Family, count_default_draws
from ctbench.datasets.families.population import Population

Process = Literal["simple", "aw1", "aw2", "aw3", "aw3reverse", "ai1", "ai2"]
UNIFORM_COVARIATE_DESIGNS = ("aw1", "aw2", "aw3", "aw3reverse")


@dataclass
class GRF(Family[Process]):
    """Seven simulations from the causal forest papers, as grf's `generate_causal_data` generates them.

    Everything is simulated. aw1 has confounding and a zero CATE, aw2 a steep CATE and no confounding, and aw3 both
    confounding and the steep CATE; aw3reverse mirrors that CATE. These follow Wager and Athey (2018). ai1 and ai2 are
    randomised, with a linear and a piecewise linear CATE, after Athey and Imbens (2016). simple has a piecewise linear
    CATE and mild confounding. The conditional mean outcome is rescaled to a standard deviation of 1 and the CATE to
    `effect_sd`, unless they are constant.

    Source: written from the formulas in the R package grf (GPL-3). No code or data is copied.

    Limits: the defaults are the smallest setting of grf's replication script. The function's own default for
    `effect_sd` is 0.1, where the effect is barely detectable. Training and test rows are rescaled together, so they
    share one ground truth. For grf's other designs, see `nie_wager` and `kunzel`.
    """

    name = "grf"
    citation = "Athey, Tibshirani and Wager (2019). Generalized random forests. Annals of Statistics 47(2)."
    designs = get_args(Process)
    default_draws = count_default_draws(designs)

    design: Process | None = parameters.declare_design("grf's name for the data-generating process")
    n: int = parameters.declare_n(800, "the source has 800 and 1,600")
    d: int = parameters.declare_d(10, "the source has 10 and 20", at_least=6)
    noise: float = parameters.declare_noise(1.0, "grf's sigma.noise")
    effect_sd: float = parameter(1.0, "Standard deviation of the CATE; grf's sigma.tau", at_least=0, at_most=1e6)
    test_rows: int = parameters.declare_test_rows(1000)

    def replicate(self, design: Process, replication: int) -> Draw:
        rng = self.generator(design, replication)
        shape = (self.n + self.test_rows, self.d)
        x = rng.random(shape) if design in UNIFORM_COVARIATE_DESIGNS else rng.standard_normal(shape)
        propensity, baseline, effect = _compute_surfaces(design, x)
        mean_outcome = _rescale(baseline + propensity * effect, 1.0)
        effect = _rescale(effect, self.effect_sd)
        control = mean_outcome - propensity * effect
        population = Population.from_cate(x, propensity=propensity, control=control, effect=effect)
        return population.draw(rng, noise=self.noise, test_rows=self.test_rows)


def _compute_surfaces(design: Process, x: Floats) -> tuple[Floats | float, Floats | float, Floats]:
    """Return the propensity score e, the control outcome μ₀ and the CATE τ, before rescaling."""
    x1, x2, x3, x4, x5, x6 = x[:, :6].T
    beta_propensity = (1 + 20 * x1 * (1 - x1) ** 3) / 4  # with the density of Beta(2, 4)
    match design:
        case "simple":
            return 0.4 + 0.2 * (x1 > 0), x2 + x3.clip(max=0), x1.clip(min=0)
        case "aw1":
            return beta_propensity, 2 * x1 - 1, np.zeros(len(x))
        case "aw2":
            return 0.5, 0.0, _compute_step(x1, 20) * _compute_step(x2, 20)
        case "aw3":
            return beta_propensity, 2 * x1 - 1, _compute_step(x1, 20) * _compute_step(x2, 20)
        case "aw3reverse":
            return beta_propensity, 2 * x1 - 1, _compute_step(x1, -20) * _compute_step(x2, -20)
        case "ai1":
            return 0.5, x1 / 2 + x2, x1 / 4
        case "ai2":
            return 0.5, (x1 + x2) / 2 + x3 + x4 + x5 + x6, (x1.clip(min=0) + x2.clip(min=0)) / 2


def _compute_step(values: Floats, slope: float) -> Floats:
    """Return a smooth step from 1 to 2, centred at one third."""
    return np.asarray(1 + expit(slope * (values - 1 / 3)))


def _rescale(values: Floats, standard_deviation: float) -> Floats:
    """Scale `values` to `standard_deviation` without centring them, unless they are constant."""
    return values if np.ptp(values) == 0 else values * standard_deviation / values.std(ddof=1)
