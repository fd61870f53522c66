"""Spline bases of the dose."""

import numpy as np
from scipy.interpolate import BSpline

from ctbench.contracts import DoseSample, Floats

TAIL_SHARE = 0.005  # of the rows at each end, whose doses are clipped if they are outside the grid


def scale_to_unit_interval(dose: Floats, train: DoseSample) -> Floats:
    """Return `dose` (n) on a linear scale from 0 to 1, which spans the grid and nearly all doses of `train`."""
    low, high = np.quantile(train.dose, [TAIL_SHARE, 1 - TAIL_SHARE])
    return np.asarray(np.interp(dose, [min(low, train.grid[0]), max(high, train.grid[-1])], [0, 1]))


def compute_spline_basis(position: Floats, degree: int, segment_count: int) -> Floats:
    """Return the B-splines of `degree` on `segment_count` equal segments, at each `position` (n) from 0 to 1.

    The result is n × (`segment_count` + `degree`), and its rows sum to 1. Degree 0 gives the segments' indicators.
    """
    knots = np.pad(np.linspace(0, 1, segment_count + 1), degree, mode="edge")
    return np.asarray(BSpline(knots, np.eye(segment_count + degree), degree)(position))
