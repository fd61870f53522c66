"""The standardised units in which the methods for a continuous dose learn."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import DoseSample, Floats, Scaler
from ctbench.contracts.types import stored_as
from ctbench.methods.preprocessing import fit_covariate_scaler

MAX_Z_SCORE = 8.0  # a covariate is clipped at this many standard deviations


@stored_as("dose_units")
@dataclass(frozen=True, eq=False)
class Units:
    """Standardises covariates, doses and outcomes, and converts predicted curves back.

    Attributes:
        covariate_scaler: Standardises the covariates.
        dose_scaler: Standardises the doses.
        outcome_scaler: Standardises the outcomes.
        grid: The standardised grid (k).
        is_binary: Whether the outcome is 0 or 1, so that predictions are clipped to probabilities.
    """

    covariate_scaler: Scaler
    dose_scaler: Scaler
    outcome_scaler: Scaler
    grid: Floats
    is_binary: bool

    @classmethod
    def from_sample(cls, train: DoseSample) -> Self:
        """Return the units in which the covariates, doses and outcomes of `train` are standardised."""
        dose_scaler, is_binary = Scaler.standard(train.dose), train.outcome_kind == "binary"
        return cls(
            fit_covariate_scaler(train), dose_scaler, Scaler.standard(train.y), dose_scaler.apply(train.grid), is_binary
        )

    def scale_covariates(self, x: Floats) -> Floats:
        """Return the covariates `x` (n × d), standardised and clipped."""
        return self.covariate_scaler.apply(x).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

    def scale_sample(self, rows: DoseSample) -> DoseSample:
        """Return a copy of `rows` in these units."""
        x, dose, y = self.scale_covariates(rows.x), self.dose_scaler.apply(rows.dose), self.outcome_scaler.apply(rows.y)
        return replace(rows, x=x, dose=dose, y=y, grid=self.grid)

    def restore_outcomes(self, curves: Floats) -> Floats:
        """Return the standardised `curves` (n × k) in the outcome's units."""
        outcomes = self.outcome_scaler.undo(curves)
        return np.clip(outcomes, 0, 1) if self.is_binary else outcomes
