"""Present rows with a dose or an instrument to the model of missing outcomes, which conditions on `x` and `t` only."""

import numpy as np

from ctbench.contracts import Booleans, DoseSample, Floats, InstrumentSample, Integers, Sample
from ctbench.tables.dose_grid import assign_dose_strata, clip_outlying_doses

MIN_OUTCOMES_PER_CELL = 30  # for the rows of one arm and one instrument value to be modelled apart


def build_stratified_sample(sample: Sample, is_observed: Booleans) -> Sample:
    """Return a sample of discrete arms whose `x` and `t` hold everything on which being missing may depend.

    A dose or an instrument becomes a covariate. The arms become ranges of the dose, or the combinations of the arm and
    the instrument. Any other sample is returned as it is.

    Args:
        sample: All n rows.
        is_observed: The mask of the observed outcomes (n).
    """
    if isinstance(sample, DoseSample):
        return _build_sample(sample, clip_outlying_doses(sample.dose, sample.grid), assign_dose_strata(sample.dose))
    if isinstance(sample, InstrumentSample):
        cells = 2 * sample.t + sample.instrument
        can_split_arm = np.bincount(cells[is_observed], minlength=4).reshape(2, 2).min(axis=1) >= MIN_OUTCOMES_PER_CELL
        return _build_sample(sample, sample.instrument, np.where(can_split_arm[sample.t], cells, 2 * sample.t))
    return sample


def _build_sample(sample: Sample, covariate: Floats | Integers, strata: Integers) -> Sample:
    t = np.unique(strata, return_inverse=True)[1]
    return Sample(
        np.column_stack([sample.x, covariate]),
        t,
        sample.y,
        max(2, int(t.max()) + 1),
        clusters=sample.clusters,
        outcome_kind=sample.outcome_kind,
        weights=sample.weights,
    )
