"""Simulated medical costs: skewed, often exactly zero, and with expected potential outcomes in closed form."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from ctbench.contracts import Dataset, Draw, Floats, Integers, Sample, parameter


@dataclass(frozen=True)
class PatientType:
    """One component of the mixture. The coefficients multiply (1, arm, x − the type's mean of x)."""

    probability: float
    means: tuple[float, ...]  # of the normal covariates, which have unit variance and come first
    rates: tuple[float, ...]  # of the binomial covariates
    zero_coefficients: tuple[float, ...]  # of the log-odds of a zero cost
    mean_coefficients: tuple[float, ...]  # of the log of the mean positive cost
    gamma_shape: float  # of a positive cost

    def compute_parts(self, design: Design, x: Floats, arm: int) -> tuple[Floats, Floats]:
        """Return the probability of a zero cost and the mean positive cost under `arm`, for each row of `x`."""
        center = np.concatenate([self.means, np.multiply(design.trial_counts, self.rates)])
        features = np.column_stack([np.ones(len(x)), np.full(len(x), arm), x - center])
        return expit(features @ self.zero_coefficients), np.exp(features @ self.mean_coefficients)

    def compute_log_joint(self, design: Design, normals: Floats, counts: Integers) -> Floats:
        """Return log P(type, x) for each row of x = (`normals`, `counts`), up to a term that all types share."""
        rates = np.array(self.rates)
        binomial_term = counts @ np.log(rates) + (design.trial_counts - counts) @ np.log1p(-rates)
        normal_term = -0.5 * ((normals - self.means) ** 2).sum(axis=1)
        return np.asarray(np.log(self.probability) + normal_term + binomial_term)


@dataclass(frozen=True)
class Design:
    n: int
    trial_counts: tuple[int, ...]  # of each binomial covariate
    propensity_coefficients: tuple[float, ...]  # on (1, x): the same for every type, so unconfoundedness holds given x
    types: tuple[PatientType, ...]


# fmt: off
DESIGNS = {
    "clustered": Design(3000, (1, 1, 1), (-0.4, 0.35, -0.3, 0.4, -0.3, 0.2), (
        PatientType(0.45, (-1.5, 0.0), (0.2, 0.5, 0.7),
                (-0.9, -0.5, -0.3, 0.2, 0.3, 0.0, -0.2),
                (8.8, 0.35, 0.2, -0.1, 0.2, 0.0, 0.1), 6),
        PatientType(0.35, (1.0, 1.8), (0.5, 0.8, 0.3),
                (-2.0, 0.6, 0.2, -0.3, 0.0, 0.3, 0.0),
                (10.0, -0.3, -0.15, 0.2, 0.0, 0.2, -0.1), 8),
        PatientType(0.20, (1.8, -1.6), (0.8, 0.3, 0.5),
                (-2.6, 0.3, -0.2, 0.0, -0.3, 0.0, 0.3),
                (10.8, 0.25, 0.2, 0.15, -0.1, 0.1, 0.2), 10),
    )),
    "parametric": Design(3000, (1, 1, 1), (-0.4, 0.35, -0.3, 0.4, -0.3, 0.2), (
        PatientType(1.0, (0.0, 0.0), (0.4, 0.6, 0.5),
                (-1.5, -0.4, -0.4, 0.3, 0.3, -0.2, 0.0),
                (9.7, 0.2, 0.45, -0.3, 0.3, 0.2, -0.2), 10),
    )),
    # Age, log income, white, diabetic, comorbidity index (0 to 2), grade 1, early stage.
    "seer": Design(1044, (1, 1, 2, 1, 1), (-2.95, 0.05, 0.25, -0.35, 0.0, 0.2, 0.35, 1.3), (
        PatientType(0.62, (-0.1, 0.1), (0.89, 0.12, 0.18, 0.26, 0.47),
                (-2.2, 0.57, -0.1, 0.1, 0.0, -0.2, -0.3, 0.2, 0.2),
                (9.35, -0.1, 0.05, 0.0, -0.05, 0.1, 0.1, -0.1, -0.1), 3),
        PatientType(0.28, (0.15, -0.1), (0.86, 0.3, 0.42, 0.18, 0.32),
                (-2.8, 0.57, -0.1, 0.0, 0.0, -0.2, -0.3, 0.1, 0.2),
                (10.35, 0.15, 0.05, 0.05, -0.05, 0.1, 0.1, -0.1, -0.1), 2),
        PatientType(0.10, (0.2, -0.3), (0.82, 0.48, 0.62, 0.12, 0.2),
                (-3.5, 0.57, 0.0, 0.0, 0.0, 0.0, -0.2, 0.0, 0.0),
                (11.32, 0.2, -0.05, 0.05, 0.0, 0.1, 0.1, 0.0, -0.1), 1.6),
    )),
}
# fmt: on


@dataclass
class Costs(Dataset):
    """Simulated medical costs in dollars under two treatments: skewed, zero-inflated, and lower is better.

    Everything is simulated. Patients belong to latent types, each with its own covariate distribution, probability of a
    zero cost and gamma-distributed positive cost. `clustered` has three types and `parametric` one. `seer` resembles
    the SEER-Medicare sample in Oganisian's slides: about 1,000 patients, 9% of them on arm 1, and a standard deviation
    above the mean.
    """

    name = "costs"
    citation = "After Oganisian, Mitra and Roy (2021), Biometrics 77, and Oganisian's slides."
    default_draws = 30

    design: Literal["clustered", "parametric", "seer"] = parameter("clustered", "The population")
    n: int | None = parameter(
        None, "Number of rows; none means 3,000, or 1,044 for seer", at_least=200, at_most=1_000_000
    )

    def draw(self, number: int) -> Draw:
        rng = np.random.default_rng(number)
        sample, outcomes, _ = self.simulate(rng)
        return Draw.split(sample, outcomes, rng)

    def simulate(self, rng: np.random.Generator) -> tuple[Sample, Floats, Integers]:
        """Return all n patients, their expected potential outcomes (n × 2), and the indices of their latent types."""
        design = DESIGNS[self.design]
        n = self.n or design.n
        types = design.types
        type_indices = rng.choice(len(types), n, p=[patient_type.probability for patient_type in types])
        normals = rng.normal(np.array([patient_type.means for patient_type in types])[type_indices])
        rates = np.array([patient_type.rates for patient_type in types])[type_indices]
        counts = rng.binomial(design.trial_counts, rates)
        x = np.hstack([normals, counts])
        propensity = expit(design.propensity_coefficients[0] + x @ design.propensity_coefficients[1:])
        t = (rng.random(n) < propensity).astype(int)

        # The axes are the type, the arm, the hurdle model's two parts, and the row.
        parts = np.array([[patient_type.compute_parts(design, x, arm) for arm in (0, 1)] for patient_type in types])
        zero_probability, positive_mean = parts[type_indices, t, :, np.arange(n)].T
        shape = np.array([patient_type.gamma_shape for patient_type in types])[type_indices]
        y = np.where(rng.random(n) < zero_probability, 0.0, rng.gamma(shape, positive_mean / shape))

        log_joints = [patient_type.compute_log_joint(design, normals, counts) for patient_type in types]
        outcomes = np.einsum("cn,can->na", softmax(log_joints, axis=0), (1 - parts[:, :, 0]) * parts[:, :, 1])
        if self.design == "seer":
            x[:, 0] = 73.3 + 6 * x[:, 0]  # age in years
            x[:, 1] = np.exp(10.86 + 0.44 * x[:, 1])  # income in dollars
        return Sample(x, t, y, n_arms=2, maximize=False), outcomes, type_indices
