"""The marginal distribution of a dose: its symmetrizing transform, quantile bins, point mass and smoothing kernel."""

from collections.abc import Callable

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers

MAX_BIN_COUNT = 32
MIN_ROWS_PER_BIN = 12
MIN_POINT_MASS_SHARE = 0.05
POINT_MASS_RATIO = 3.0  # of the lowest dose's row count to that of every other dose
CURVATURES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0, 1000.0)
SKEWNESS_TOLERANCE = 0.25
BANDWIDTH_FACTOR = 0.6  # about half of the normal reference rule, so that the smoothing bias is negligible
MAX_TIED_SHARE = 0.05
MAX_MASS_SLOPE_SHARE = 0.75  # of the other doses
SLOPE_STEP = 0.1  # in standard deviations of the transformed dose


class DoseScale:
    """Describes the doses of a sample without reading its covariates or outcomes.

    The transformed dose u is a shifted logarithm that removes the skewness, standardized. Splines and kernels act on
    u, so they are wider where a long tail has few rows.

    Args:
        dose: The observed doses (n).

    Attributes:
        point_mass: The lowest dose, usually 0, if far more rows have it than any other. Otherwise None.
        limits: The lowest and the highest dose apart from any point mass.
        bin_count: The number of quantile bins, m. Equal doses share a bin.
        bandwidth: The standard deviation in u of the Gaussian kernel for a dose-response curve.
    """

    def __init__(self, dose: Floats) -> None:
        values, counts = np.unique(dose, return_counts=True)
        min_count = max(MIN_POINT_MASS_SHARE * len(dose), POINT_MASS_RATIO * counts[1:].max(initial=0))
        self.point_mass = float(values[0]) if len(values) > 2 and counts[0] >= min_count else None
        self._values = values[~self.is_point_mass(values)]
        self.limits = float(self._values[0]), float(self._values[-1])
        self._mean, self._deviation = float(dose.mean()), float(dose.std()) or 1.0

        other_doses = dose[~self.is_point_mass(dose)]
        share = min(len(dose) / len(other_doses) - 1, MAX_MASS_SLOPE_SHARE)
        interval = np.quantile(other_doses, (share / 10, share), method="nearest")
        self._mass_interval = interval if np.ptp(interval) else self._values.take([0, 1], mode="clip")
        # No transform spreads out a value that many rows share, such as a cap, so such a value counts less.
        capped_counts = np.minimum(counts[-len(self._values) :], int(np.ceil(MAX_TIED_SHARE * len(dose))))
        self._curvature = self._select_curvature(np.repeat(self._values, capped_counts))
        logarithms = self._apply_logarithm(other_doses, self._curvature)
        self._center, self._scale = float(logarithms.mean()), float(logarithms.std()) or 1.0
        self.bandwidth = float(BANDWIDTH_FACTOR * len(other_doses) ** -0.2)

        self._doses = np.sort(dose)
        self._lower_edges = _find_lower_edges(self._doses)
        if self.point_mass is not None:
            self._lower_edges = np.union1d(self._lower_edges, self._values[:1])
        self.bin_count = len(self._lower_edges)

    def is_point_mass(self, dose: Floats) -> Booleans:
        """Return the mask of the entries of `dose` that are at the point mass."""
        return np.asarray(dose <= (-np.inf if self.point_mass is None else self.point_mass))

    def standardize(self, dose: Floats) -> Floats:
        """Return `dose` in standard deviations from the mean dose."""
        return (dose - self._mean) / self._deviation

    def transform(self, dose: Floats) -> Floats:
        """Return the transformed doses u. A dose outside `limits`, such as the point mass, gets the nearest limit's."""
        return (self._apply_logarithm(dose, self._curvature) - self._center) / self._scale

    def assign_bins(self, dose: Floats) -> Integers:
        """Return the bin of each entry of `dose`, from 0 to m − 1."""
        return np.searchsorted(self._lower_edges[1:], dose, side="right")

    def average_by_bin(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return the mean of `function`, which maps n doses to n × p values, over each bin's observed doses (m × p)."""
        bins = np.split(self._doses, np.searchsorted(self._doses, self._lower_edges[1:]))
        return np.array([function(doses).mean(axis=0) for doses in bins])

    def compute_kernel(self, dose: Floats, grid: Floats, bandwidth: float) -> Floats:
        """Return the Gaussian kernel (n × k) between `dose` (n) and `grid` (k), which is 1 where they are equal.

        The response may jump at a point mass, so the kernel between that and any other dose is 0.
        """
        kernel = np.exp(-0.5 * ((self.transform(dose)[:, None] - self.transform(grid)) / bandwidth) ** 2)
        return np.asarray(kernel * (self.is_point_mass(dose)[:, None] == self.is_point_mass(grid)))

    def find_slope_intervals(self, dose: Floats) -> tuple[Floats, Floats]:
        """Return the doses (each n) between which the slope at each of `dose` is taken.

        They are the nearest observed doses at least `SLOPE_STEP` below and above, within `limits`. So a slope never
        rests on a dose that nobody received. The response may jump at a point mass, so a row there takes its slope
        over the lowest other doses: as many as are at the mass, less their lowest tenth.
        """
        observed, transformed = self.transform(self._values), self.transform(dose)
        lower = np.searchsorted(observed, transformed - SLOPE_STEP, side="right") - 1
        upper = np.searchsorted(observed, transformed + SLOPE_STEP)
        intervals = self._values.take([lower, upper], mode="clip")
        intervals[:, self.is_point_mass(dose)] = self._mass_interval[:, None]
        return intervals[0], intervals[1]

    def _apply_logarithm(self, dose: Floats, curvature: float) -> Floats:
        """Return a transform that is concave for a positive `curvature`, convex for a negative one, and else linear."""
        edge, direction = (self.limits[0], 1) if curvature >= 0 else (self.limits[1], -1)
        distance = (np.clip(dose, *self.limits) - edge) / self._deviation
        return np.asarray(direction * np.log1p(curvature * distance) if curvature else distance)

    def _select_curvature(self, dose: Floats) -> float:
        """Return the curvature of least size that brings the skewness of `dose` within `SKEWNESS_TOLERANCE`."""
        direction = float(np.sign(_compute_skewness(dose)))
        for size in CURVATURES:
            if direction * _compute_skewness(self._apply_logarithm(dose, direction * size)) <= SKEWNESS_TOLERANCE:
                break
        return direction * size


def _compute_skewness(values: Floats) -> float:
    return float((((values - values.mean()) / (values.std() or 1.0)) ** 3).mean())


def _find_lower_edges(sorted_doses: Floats) -> Floats:
    """Return each bin's lowest dose. Few distinct doses get a bin each, and otherwise the tails get smaller bins."""
    bin_count = int(np.clip(len(sorted_doses) // MIN_ROWS_PER_BIN, 2, MAX_BIN_COUNT))
    if len(values := np.unique(sorted_doses)) <= bin_count:
        return values
    even_shares = np.arange(bin_count) / bin_count
    shares = (even_shares + np.sin(np.pi / 2 * even_shares) ** 2) / 2
    return np.unique(sorted_doses[(shares * len(sorted_doses)).astype(int)])
