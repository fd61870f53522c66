"""A simulated cohort in the style of the Deep-Treat paper's NSABP table, which is not public."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.special import expit, ndtri, softmax

from ctbench.contracts import Dataset, Draw, Floats, Scaler, parameter
from ctbench.datasets.families import parameters
from ctbench.datasets.families.bandit import simulate_bandit_feedback

REGIMENS = ("AC", "ACT", "AT", "CAF", "CEF", "CMF")
STUDY_COUNT = 32

# Calibrated on the paper's Table 3 and logging accuracy alone, and frozen: see docs/datasets.md.
STUDY_SEED = 1779
BANDWIDTH = 1.0
REGIMEN_SD = 0.25
STUDY_SD = 0.35
PATIENT_SEED, PROFILE_SEED = 1, 2


@dataclass
class NSABP(Dataset):
    """Simulated chemotherapy choice among six regimens, built the way the paper describes its private table.

    Everything is simulated. A patient's five-year survival rate under each regimen is the similarity-weighted mean over
    32 simulated studies. The cohort is fixed; each draw fits a new logging policy and makes a new split.
    """

    name = "nsabp"
    citation = "After Yoon, Davtyan and van der Schaar (2016), as described by Atan, Jordon and van der Schaar (2018)."
    default_draws = 30

    kappa: float = parameters.declare_kappa()
    outcome: Literal["best", "rate", "survival"] = parameter(
        "best", "The logged outcome: whether the regimen is optimal, its survival rate, or a Bernoulli draw of that"
    )
    n: int = parameter(10_000, "Number of rows; a fifth only fit the logging policy", at_least=200, at_most=1_000_000)

    def draw(self, number: int) -> Draw:
        x, rates = simulate_cohort(self.n)
        best_arms = rates.argmax(axis=1)
        outcomes = np.eye(len(REGIMENS))[best_arms] if self.outcome == "best" else rates
        return simulate_bandit_feedback(
            x, best_arms, outcomes, self.kappa, number, bernoulli=self.outcome == "survival"
        )

    def ranked_by(self) -> str:
        return "regret" if self.outcome == "survival" else "accuracy"


@lru_cache(maxsize=2)
def simulate_cohort(n: int) -> tuple[Floats, Floats]:
    """Return the covariates of `n` patients (n × 14) and their survival rate under each regimen (n × 6)."""
    x = _draw_patients(n, PATIENT_SEED)
    reference = _draw_patients(10_000, PROFILE_SEED)
    scaler = Scaler.standard(reference)
    rng = np.random.default_rng(STUDY_SEED)
    profiles = scaler.apply(reference[rng.choice(len(reference), STUDY_COUNT, replace=False)])
    logits = 1.2 + rng.normal(0, REGIMEN_SD, len(REGIMENS)) + rng.normal(0, STUDY_SD, (STUDY_COUNT, len(REGIMENS)))
    # The negative squared distance to each profile, without the patient's squared norm, which the softmax ignores.
    similarities = 2 * scaler.apply(x) @ profiles.T - (profiles**2).sum(axis=1)
    return x, softmax(similarities / BANDWIDTH, axis=1) @ expit(logits)


def _draw_patients(n: int, seed: int) -> Floats:
    """Return the paper's 14 covariates (n × 14) in natural units. A smaller `n` gives a prefix of the rows.

    Three latent factors make them dependent: age, tumour biology and the extent of the disease.
    """
    normals = iter(np.random.default_rng(seed).standard_normal((n, 17)).T)
    age_factor, biology_factor, extent_factor = next(normals), next(normals), next(normals)

    def draw_latent(*, age: float = 0, biology: float = 0, extent: float = 0) -> Floats:
        """Return a standard normal variable with these loadings on the three factors."""
        common = age * age_factor + biology * biology_factor + extent * extent_factor
        return np.asarray(common + np.sqrt(1 - age**2 - biology**2 - extent**2) * next(normals))

    def discretize(values: Floats, *proportions: float) -> Floats:
        """Return levels 0, 1, ... with these `proportions`. The last level takes the remainder."""
        return np.digitize(values, ndtri(np.cumsum(proportions))).astype(float)

    nodes = draw_latent(extent=0.85, biology=0.15)
    columns = {
        "age": np.clip(np.round(60.5 + 13 * age_factor), 21, 96),
        "post_menopausal": discretize(draw_latent(age=0.97), 0.23),
        "race": discretize(draw_latent(biology=0.1), 0.84, 0.12),  # white, black, other
        "er_positive": discretize(draw_latent(age=0.25, biology=-0.8), 0.23),
        "pr_positive": discretize(draw_latent(biology=-0.75), 0.48),
        "her2_positive": discretize(draw_latent(biology=0.45), 0.875),
        "stage": 1 + discretize(draw_latent(extent=0.85, biology=0.15), 0.34, 0.57, 0.08),
        "grade": 1 + discretize(draw_latent(biology=0.6, extent=0.2), 0.085, 0.395),
        "positive_nodes": np.interp(nodes, ndtri([0.53, 0.84, 0.96, 0.9999]), [1, 4, 10, 40], left=0).astype(int),
        "who_score": discretize(draw_latent(age=0.4, extent=0.2), 0.7, 0.25),  # assumed: no source gives these
        "mastectomy": discretize(mastectomy := draw_latent(extent=0.45, age=0.1), 0.43),
        "prior_chemotherapy": discretize(draw_latent(age=-0.5, biology=0.4, extent=0.45), 0.78),
        "prior_radiotherapy": discretize(-0.6 * mastectomy + 0.8 * draw_latent(extent=0.3), 0.33),
        "histology": discretize(draw_latent(biology=-0.25), 0.76, 0.12, 0.07),  # ductal, mixed, lobular, other
    }
    return np.column_stack(list(columns.values())).astype(float)
