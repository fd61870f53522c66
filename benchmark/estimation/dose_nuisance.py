"""The nuisance models of a continuous dose, their cross-fitting, and the doubly robust scores that they give.

A row's score at the grid dose g is μ(x, g) + K(a, g) (y − μ(x, a)) / E[K(A, g) | x], where K is a kernel, a is the
row's own dose and the denominator comes from the generalized propensity score (Colangelo and Lee 2025).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctbench.contracts import Booleans, DoseSample, Floats, Integers
from ctbench.estimation.cross_fitting import FOLD_COUNT, MAX_SHARED_RESULTS
from ctbench.estimation.dose_features import DoseFeatures
from ctbench.estimation.dose_outcomes import DoseOutcomes
from ctbench.estimation.dose_propensity import DosePropensity
from ctbench.estimation.dose_scale import DoseScale
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.intervals import ResidualSizes
from ctbench.estimation.regression import stabilize_weights
from ctbench.estimation.sharing import share_between_fits

MAX_TRAINING_ROWS = 40_000
MAX_TRAINING_CELLS = 6_000_000  # rows × covariates, which bounds the memory of a wide table
MIN_DENSITY_RATIO = 0.05  # of a row's density at a dose to that of all rows; below it, the row lacks support there
POLICY_BANDWIDTH_RATIO = 2.0  # a policy's value averages over doses, and gains more from a low variance than a curve


@dataclass(frozen=True, eq=False)
class DosePredictions:
    """Observed rows, with the predictions of nuisance models that were not fitted on them.

    Attributes:
        sample: The n rows, whose grid has k doses.
        scale: Defines the m bins and the kernel.
        outcomes: The expected outcomes μ(x, g) at the grid doses (n × k).
        received_outcomes: The expected outcomes μ(x, a) at the rows' own doses (n).
        slopes: The slopes of μ at the rows' own doses (n), over `scale.find_slope_intervals`.
        bin_probabilities: The generalized propensity scores, as each bin's probability (n × m).
        remainders: Undersmoothed predictions of the residuals from other rows (n), or None. `add_remainders` sets them.
    """

    sample: DoseSample
    scale: DoseScale
    outcomes: Floats
    received_outcomes: Floats
    slopes: Floats
    bin_probabilities: Floats
    remainders: Floats | None = None

    def take(self, rows: Integers | Booleans) -> DosePredictions:
        """Return a copy of the `rows`, which are indices or a mask."""
        arrays = (array[rows] for array in (self.outcomes, self.received_outcomes, self.slopes, self.bin_probabilities))
        predictions = DosePredictions(self.sample.take(rows), self.scale, *arrays)
        return predictions if self.remainders is None else replace(predictions, remainders=self.remainders[rows])

    @cached_property
    def residuals(self) -> Floats:
        """Each outcome minus the prediction at the dose received (n)."""
        return self.sample.y - self.received_outcomes

    @cached_property
    def residual_sizes(self) -> ResidualSizes:
        """The sizes of the residuals."""
        return ResidualSizes.from_sample(self.sample, self.residuals)

    @cached_property
    def grid_probabilities(self) -> Floats:
        """The expected weights (n × k) of the grid doses in `sample.interpolate`. Each row's sum to 1."""
        grid = self.sample.grid
        return self.compute_expectation(
            lambda dose: np.transpose([np.interp(dose, grid, e) for e in np.eye(len(grid))])
        )

    @cached_property
    def stabilized_weights(self) -> Floats:
        """The weights f(a) / f(a | x) (n) that make dose and covariates independent, truncated and with a mean of 1."""
        bins = self.scale.assign_bins(self.sample.dose)
        ratios = self.bin_probabilities[np.arange(len(bins)), bins] / self._marginal_probabilities[bins]
        weights = 1 / np.maximum(ratios, MIN_DENSITY_RATIO)
        return np.asarray(weights / self.sample.compute_mean(weights))

    @cached_property
    def density_ratios(self) -> Floats:
        """Each row's smoothed density at each grid dose, relative to that of all rows (n × k)."""
        conditional, marginal = self._smooth_densities(self.scale.bandwidth)
        return np.asarray(conditional / marginal)

    @cached_property
    def positivity_violations(self) -> Booleans:
        """The mask (n × k) of the grid doses that rows with such covariates hardly ever receive."""
        return self.density_ratios < MIN_DENSITY_RATIO

    @cached_property
    def policy_weights(self) -> Floats:
        """The weights of the residuals (n × k) in `aipw_scores`."""
        return self.compute_kernel_weights(POLICY_BANDWIDTH_RATIO * self.scale.bandwidth)

    @cached_property
    def aipw_scores(self) -> Floats:
        """The doubly robust scores of the grid doses (n × k), with the bandwidth that suits the value of a policy."""
        return np.asarray(self.outcomes + self.policy_weights * self.residuals[:, None])

    def compute_policy_scores(self, policy: Floats | Integers) -> Floats:
        """Return scores (n) whose mean estimates the expected outcome under a policy.

        The scores of current practice are `sample.y`.

        Args:
            policy: Each row's index into the grid (n), or its probabilities of the grid doses (n × k).
        """
        if policy.ndim == 1:
            return np.asarray(self.aipw_scores[np.arange(len(policy)), policy.astype(int)])
        return np.asarray((self.aipw_scores * policy).sum(axis=1))

    def compute_influence(self, contrast_weights: Floats, row_count: int) -> float:
        """Return how far an influential outcome, observed or not, moves the score of one of `row_count` rows.

        A row's score is Σⱼ contrast_weights[i, j] × aipw_scores[i, j], with `contrast_weights` of n × k or k.
        """
        return self.compute_weight_influence((contrast_weights * self.policy_weights).sum(axis=1), row_count)

    def compute_weight_influence(self, residual_weights: Floats, row_count: int) -> float:
        """Return `compute_influence` for scores in which the residuals have `residual_weights` (n)."""
        weights = np.abs(residual_weights) * self.sample.relative_weights
        return self.residual_sizes.compute_influence(float(weights @ weights / (weights.sum() or 1.0)), row_count)

    def compute_r_loss(self, responses: Floats) -> Floats:
        """Return each row's R-loss, (y − E[Y | x] − r(x, a) + E[r(x, A) | x])², for the `responses` r (n × k).

        It ignores any function of the covariates alone in `responses`, so it judges only how they vary with the dose.
        """
        differences = self.outcomes - responses
        centered = self.sample.interpolate(differences) - (self.grid_probabilities * differences).sum(axis=1)
        return np.asarray((self.residuals + centered) ** 2)

    def compute_expectation(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return E[function(A) | x] (n × p), where `function` maps j doses to j × p values."""
        return self.bin_probabilities @ self.scale.average_by_bin(function)

    def compute_kernel_weights(self, bandwidth: float) -> Floats:
        """Return K(a, g) / E[K(A, g) | x] (n × k), with the density ratio floored at `MIN_DENSITY_RATIO`."""
        conditional, marginal = self._smooth_densities(bandwidth)
        kernel = self.scale.compute_kernel(self.sample.dose, self.sample.grid, bandwidth)
        return np.asarray(kernel / np.maximum(conditional, np.maximum(MIN_DENSITY_RATIO * marginal, 1 / len(kernel))))

    @cached_property
    def _marginal_probabilities(self) -> Floats:
        return np.maximum(self.sample.compute_mean(self.bin_probabilities), 1e-12)

    def _smooth_densities(self, bandwidth: float) -> tuple[Floats, Floats]:
        """Return E[K(A, g) | x] (n × k) and E[K(A, g)] (k)."""
        kernel = self.scale.average_by_bin(lambda dose: self.scale.compute_kernel(dose, self.sample.grid, bandwidth))
        return self.bin_probabilities @ kernel, np.maximum(self._marginal_probabilities @ kernel, 1e-12)


class DoseNuisanceModels:
    """The outcome surface and the generalized propensity score, fitted on training rows.

    Args:
        train: The training rows. A large sample is subsampled.
        scale: The distribution of the doses. None means that of `train`.
    """

    def __init__(self, train: DoseSample, scale: DoseScale | None = None) -> None:
        self.scale = scale or DoseScale(train.dose)
        if len(train) > (max_rows := min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // max(train.x.shape[1], 1))):
            train = train.take(np.random.default_rng(0).permutation(len(train))[:max_rows])
        train = replace(train, weights=stabilize_weights(train).weights)
        self._features = DoseFeatures(train, self.scale)
        features = self._features(train.x)
        self._propensity = DosePropensity(train, features, self.scale)
        self._outcomes = DoseOutcomes(train, features, self._propensity.training_indices, self.scale)

    def predict(self, sample: DoseSample) -> DosePredictions:
        """Predict the outcomes and the generalized propensity scores of rows that the models were not fitted on."""
        features = self._features(sample.x)
        indices = self._propensity.predict_indices(features)
        lower, upper = self.scale.find_slope_intervals(sample.dose)
        doses = np.column_stack([sample.dose, lower, upper, np.tile(sample.grid, (len(sample), 1))])
        outcomes = self._outcomes.predict(features, indices, doses)
        slopes = (outcomes[:, 2] - outcomes[:, 1]) / np.where(upper > lower, upper - lower, 1.0)
        probabilities = self._propensity.predict_probabilities(indices)
        return DosePredictions(sample, self.scale, outcomes[:, 3:], outcomes[:, 0], slopes, probabilities)


def cross_fit_doses(sample: DoseSample, seed: int, folds: int = FOLD_COUNT) -> DosePredictions:
    """Predict every row with nuisance models that were fitted on neither it nor its cluster.

    A worker fits the models once for all methods and trials that pass equal rows and the same seed.

    Args:
        sample: All n rows. If they are one cluster, they can only be split by rows.
        seed: Determines the folds.
        folds: The number of folds.

    Returns:
        The held-out predictions, with their doubly robust scores.
    """
    return _cross_fit_shared(sample, seed, folds)


def cross_fit_doses_from_folds(
    sample: DoseSample, folds: Integers, progress_callback: Callable[[], None] = lambda: None
) -> DosePredictions:
    """Cross-fit as `cross_fit_doses` does, from each row's fold in `folds` (n), calling back before each fold."""
    scale, row_count = DoseScale(sample.dose), len(sample)
    outcomes, probabilities = np.empty((row_count, sample.n_arms)), np.empty((row_count, scale.bin_count))
    received_outcomes, slopes = np.empty((2, row_count))
    for fold in np.unique(folds):
        progress_callback()
        mask = folds == fold
        held_out = DoseNuisanceModels(sample.take(~mask), scale).predict(sample.take(mask))
        outcomes[mask], received_outcomes[mask] = held_out.outcomes, held_out.received_outcomes
        slopes[mask], probabilities[mask] = held_out.slopes, held_out.bin_probabilities
    return DosePredictions(sample, scale, outcomes, received_outcomes, slopes, probabilities)


@share_between_fits(MAX_SHARED_RESULTS // 8)
def _cross_fit_shared(sample: DoseSample, seed: int, fold_count: int) -> DosePredictions:
    clusters = None if sample.clusters is None or np.ptp(sample.clusters) == 0 else sample.clusters
    return cross_fit_doses_from_folds(sample, assign_folds(sample.t, fold_count, np.random.default_rng(seed), clusters))
