"""Cross-fitting: nuisance predictions for every row, from models that were fitted on neither it nor its cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.folds import assign_folds, count_units_per_arm
from ctbench.estimation.nuisance import NuisanceModels, NuisancePredictions, QuickNuisance, StackedNuisance
from ctbench.estimation.overlap import find_positivity_violations
from ctbench.estimation.sharing import share_between_fits

FOLD_COUNT, QUICK_FOLD_COUNT = 5, 3
MAX_REPETITIONS = 3
MAX_REPEATED_ROWS = 5500  # all repetitions together cover at most this many rows
MAX_SHARED_RESULTS = 64  # each is a few n × k arrays


class CrossFitResult(NamedTuple):
    """Held-out predictions (each n × k), from one repetition of cross-fitting or averaged over several.

    Attributes:
        outcomes: The expected outcomes.
        clipped_propensities: The propensity scores that the AIPW scores use.
        extrapolation: The bias correction of the outcomes, or 0.
        unclipped_propensities: The propensity scores with no floor.
        violation_rates: The share of the repetitions that found a positivity violation, or 0 if none was looked for.
    """

    outcomes: Floats
    clipped_propensities: Floats
    extrapolation: Floats
    unclipped_propensities: Floats
    violation_rates: Floats

    @property
    def positivity_violations(self) -> Booleans:
        """The mask (n × k) of the violations that most repetitions found."""
        return self.violation_rates > 0.5

    def to_predictions(self, sample: Sample) -> NuisancePredictions:
        """Return the predictions together with `sample`, the rows that they are for."""
        extrapolation = self.extrapolation if self.extrapolation.any() else None
        return NuisancePredictions(sample, self.outcomes, self.clipped_propensities, extrapolation)


def cross_fit(
    sample: Sample, seed: int, folds: int | None = None, max_repetitions: int = MAX_REPETITIONS, *, quick: bool = False
) -> NuisancePredictions:
    """Predict every row's outcomes and propensity scores with nuisance models that were fitted on the other folds.

    A worker fits the models once for all methods and trials that pass equal rows and the same seed.

    Args:
        sample: All n rows. If they are one cluster, they can only be split by rows.
        seed: Determines the folds.
        folds: The number of folds. None means 5, or 3 if `quick`.
        max_repetitions: The maximum number of fold assignments over which a small table's predictions are averaged.
        quick: Whether to use one assignment and no Gaussian process, which leaves more bias in an average effect.

    Returns:
        The held-out `outcomes` and `propensity`, and the `aipw_scores` (each n × k), whose column means estimate the
        arms' mean potential outcomes.
    """
    if sample.clusters is not None and np.ptp(sample.clusters) == 0:
        sample = replace(sample, clusters=None)
    fold_count = folds or (QUICK_FOLD_COUNT if quick else FOLD_COUNT)
    repetitions = range(1 if quick else _count_repetitions(sample, max_repetitions))
    model_class = QuickNuisance if quick else StackedNuisance
    results = [_predict_repetition(sample, seed, fold_count, repetition, model_class) for repetition in repetitions]
    return _average_results(results).to_predictions(sample)


def cross_fit_from_folds(
    sample: Sample, folds: Integers, max_repetitions: int, progress_callback: Callable[[], None]
) -> CrossFitResult:
    """Cross-fit as `cross_fit` does, but from given folds, and check positivity in each fold.

    Args:
        sample: All n rows.
        folds: Each row's fold (n) in the first assignment, which also seeds the other assignments.
        max_repetitions: The maximum number of assignments.
        progress_callback: Called once before each fold of `folds`.

    Returns:
        The mean of the held-out predictions over the assignments.
    """
    rng, fold_count = np.random.default_rng(folds[:100]), len(np.unique(folds))
    repetitions = range(1, _count_repetitions(sample, max_repetitions))
    assignments = [folds, *(assign_folds(sample.t, fold_count, rng, sample.clusters) for _ in repetitions)]
    results = _predict_held_out(sample, assignments, StackedNuisance, rng, progress_callback, check_positivity=True)
    return _average_results(results)


@share_between_fits(MAX_SHARED_RESULTS)
def _predict_repetition(
    sample: Sample, seed: int, fold_count: int, repetition: int, model_class: type[NuisanceModels]
) -> CrossFitResult:
    rng = np.random.default_rng([seed, repetition])
    return _predict_held_out(sample, [assign_folds(sample.t, fold_count, rng, sample.clusters)], model_class, rng)[0]


def _predict_held_out(
    sample: Sample,
    assignments: Sequence[Integers],
    model_class: type[NuisanceModels],
    rng: np.random.Generator,
    progress_callback: Callable[[], None] = lambda: None,
    *,
    check_positivity: bool = False,
) -> list[CrossFitResult]:
    """Run the cross-fitting loop, and return a result for each of the `assignments` of rows to folds."""
    shape = len(CrossFitResult._fields), len(sample), sample.n_arms
    results = [CrossFitResult(*np.zeros(shape)) for _ in assignments]
    for splits in zip(*(_iterate_splits(sample, folds) for folds in assignments), strict=True):
        progress_callback()
        for result, (held_out_mask, train) in zip(results, splits, strict=True):
            models, held_out = model_class(train, seed=int(rng.integers(2**32))), sample.take(held_out_mask)
            propensities = models.predict_propensities(held_out)
            predictions = models.predict(held_out, propensities)
            result.outcomes[held_out_mask] = predictions.outcomes
            result.clipped_propensities[held_out_mask] = predictions.propensity
            result.unclipped_propensities[held_out_mask] = propensities
            if predictions.extrapolation is not None:
                result.extrapolation[held_out_mask] = predictions.extrapolation
            if check_positivity:
                result.violation_rates[held_out_mask] = find_positivity_violations(train, held_out.x, propensities)
    return results


def _iterate_splits(sample: Sample, folds: Integers) -> Iterator[tuple[Booleans, Sample]]:
    """Yield each fold's held-out mask, and the rows that train its models.

    An arm with a single unit trains no model: the other rows' predictions and its own residual would both carry its
    effect, which would count twice.
    """
    arm_has_several_units = count_units_per_arm(sample)[sample.t] > 1
    for fold in np.unique(folds):
        held_out_mask = folds == fold
        train_mask = ~held_out_mask & arm_has_several_units
        yield held_out_mask, sample.take(train_mask if train_mask.any() else ~held_out_mask)


def _count_repetitions(sample: Sample, max_repetitions: int) -> int:
    return int(np.clip(MAX_REPEATED_ROWS // len(sample), 1, max_repetitions))


def _average_results(results: Sequence[CrossFitResult]) -> CrossFitResult:
    return CrossFitResult(*np.mean(results, axis=0))
