"""The doses that a fitted model may recommend to each row: those that training rows with similar covariates received.

The field names of `SupportedDoses` are keys in the header of a model file, so they must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import ndtri

from ctbench.contracts import DoseSample, Floats, Integers, Scaler, UsageError
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.regression import solve_ridge
from ctbench.tables.dose_grid import clip_outlying_doses, format_dose

FOLD_COUNT, MAX_TRAINING_ROWS = 5, 20_000
TAIL_SHARE = 0.005  # of the held-out residuals, at each end
MARGIN = 0.25  # in standard deviations of the residuals, so that noise in the regression excludes no dose of a trial
MIN_GAP_SHARE = 0.1  # of the grid's range, for an interval without rows to be a gap


@dataclass(frozen=True)
class SupportedDoses:
    """A linear regression of a score of the dose on the encoded covariates, with the range of its residuals.

    The score is the dose itself or its normal score, whichever the covariates predict better.

    Attributes:
        grid: The k doses at which the method predicts, ascending.
        grid_scores: Their scores.
        coefficients: The regression's d coefficients.
        offsets: The lowest and highest supported score of a row whose encoded covariates are all 0.
        gaps: The open intervals between grid doses in which no training dose lies, each as its two ends.
    """

    grid: Sequence[float]
    grid_scores: Sequence[float]
    coefficients: Sequence[float]
    offsets: Sequence[float]
    gaps: Sequence[Sequence[float]]

    @classmethod
    def from_sample(cls, sample: DoseSample) -> Self:
        """Return the support of the training rows in `sample`."""
        rng, gaps = np.random.default_rng(0), _find_gaps(sample)
        sample = sample.take(rng.permutation(len(sample))[:MAX_TRAINING_ROWS])
        scaler, folds = Scaler.from_covariates(sample), assign_folds(sample.t, FOLD_COUNT, rng, sample.clusters)
        x, doses = scaler.apply(sample.x), np.append(clip_outlying_doses(sample.dose, sample.grid), sample.grid)
        candidates = np.column_stack([doses, _compute_normal_scores(doses, sample.dose)])
        row_scores, grid_scores = np.split(Scaler.standard(candidates).apply(candidates), [len(sample)])
        residuals, fold_coefficients = row_scores.copy(), []
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            fold_coefficients.append(solve_ridge(x[~is_held_out], row_scores[~is_held_out], 1.0))
            residuals[is_held_out] -= x[is_held_out] @ fold_coefficients[-1]
        best = int((residuals.var(axis=0) / row_scores.var(axis=0)).argmin())
        coefficients, margin = (
            np.mean(fold_coefficients, axis=0)[:, best] / scaler.scale,
            MARGIN * residuals[:, best].std(),
        )
        offsets = np.quantile(residuals[:, best], [TAIL_SHARE, 1 - TAIL_SHARE]) + np.array([-margin, margin])
        offsets -= scaler.center @ coefficients
        return cls(sample.grid.tolist(), grid_scores[:, best].tolist(), coefficients.tolist(), offsets.tolist(), gaps)

    def find_ranges(self, x: Floats, doses: Floats) -> tuple[Integers, Integers]:
        """Return the indices in `doses` of the lowest and highest supported one (each n) of the encoded rows `x`.

        A row that supports none of the ascending `doses` gets the one that is nearest to its range.
        """
        scores = np.interp(doses, self.grid, self.grid_scores)
        low, high = ((x @ np.asarray(self.coefficients) + offset)[:, None] for offset in self.offsets)
        distances = np.maximum(np.maximum(low - scores, scores - high), 0)
        is_supported = distances == distances.min(axis=1, keepdims=True)
        return is_supported.argmax(axis=1), len(doses) - 1 - is_supported[:, ::-1].argmax(axis=1)

    def check_doses(self, doses: Floats) -> None:
        """Raise `UsageError` if any of `doses` lies outside the grid, or in a gap."""
        for dose in doses:
            if not self.grid[0] <= dose <= self.grid[-1]:
                limits = f"{format_dose(self.grid[0])} to {format_dose(self.grid[-1])}"
                raise UsageError(f"The dose {dose:g} is outside the doses that the training rows support: {limits}.")
            for low, high in self.gaps:
                if low < dose < high:
                    limits = f"{format_dose(low)} and {format_dose(high)}"
                    raise UsageError(f"The dose {dose:g} is not supported: the training doses skip between {limits}.")


def _compute_normal_scores(doses: Floats, training_doses: Floats) -> Floats:
    sorted_doses = np.sort(training_doses)
    midranks = (np.searchsorted(sorted_doses, doses) + np.searchsorted(sorted_doses, doses, side="right") + 1) / 2
    return np.asarray(ndtri(midranks / (len(sorted_doses) + 1)))


def _find_gaps(sample: DoseSample) -> list[list[float]]:
    """Return the wide intervals between grid doses whose middle half holds no dose."""
    min_width = MIN_GAP_SHARE * np.ptp(sample.grid)
    return [
        [low, high]
        for low, high in pairwise(sample.grid.tolist())
        if high - low > min_width and not (np.abs(sample.dose - (low + high) / 2) < (high - low) / 4).any()
    ]
