"""The predictions that depend on all batches of new rows: arms under a budget, and the interval of the average."""

from collections.abc import Iterator

import numpy as np

from ctbench.contracts import Floats, Integers, Intervals, Model, Prediction
from ctbench.tuning.fitting import get_max_rows_per_call, predict_unconstrained


class ArmAllocator:
    """Collects the unconstrained prediction of each batch, then assigns arms under the model's costs and budget."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._best_arms: list[Integers] = []
        self._gains: list[Floats] = []

    def add_batch(self, prediction: Prediction) -> None:
        if not self.model.objective.is_constrained:
            self._best_arms.append(prediction.recommended_arms.astype(np.int8))
            return
        benefits = self.model.compute_benefits(prediction)
        self._best_arms.append(benefits.argmax(axis=1).astype(np.int8))
        if self.model.objective.budget < 1:
            self._gains.append(benefits.max(axis=1))

    def compute_priorities(self, prediction: Prediction) -> Floats:
        """Return each row's benefit from its best arm other than the control."""
        return np.asarray(self.model.compute_benefits(prediction)[:, 1:].max(axis=1))

    def assign_arms(self) -> Integers:
        """Return the arm index of every row that was added."""
        arms = np.concatenate(self._best_arms)
        if self._gains:  # under a budget, each row gets either its best arm or the control
            gains = np.concatenate(self._gains)
            arms[self.model.objective.choose_arms(np.column_stack([np.zeros(len(gains)), gains])) == 0] = 0
        return arms


def predict_batched_intervals(model: Model, batches: Iterator[Floats]) -> Intervals | None:
    """Return the intervals of all batches, or None if the method gives none.

    With several batches, the average's interval is that of a reservoir sample, shifted to the average of all rows.
    """
    rng, batch_intervals = np.random.default_rng(0), []
    sample, sort_keys, effect_sums = None, np.empty(0), np.zeros(model.n_arms - 1)
    for x in batches:
        prediction = predict_unconstrained(model, x, intervals=True)
        if prediction.intervals is None:
            return None
        batch_intervals.append(prediction.intervals)
        effect_sums += _get_point_estimates(prediction).sum(axis=0)
        sort_keys = np.concatenate([sort_keys, rng.random(len(x))])
        sampled_rows = np.argsort(sort_keys)[: get_max_rows_per_call(x.shape[1])]
        sample, sort_keys = (x if sample is None else np.vstack([sample, x]))[sampled_rows], sort_keys[sampled_rows]
    if len(batch_intervals) == 1:
        return batch_intervals[0]
    assert sample is not None
    low = np.concatenate([intervals.low for intervals in batch_intervals])
    high = np.concatenate([intervals.high for intervals in batch_intervals])
    prediction = predict_unconstrained(model, sample, intervals=True)
    assert prediction.intervals is not None
    shift = effect_sums / len(low) - _get_point_estimates(prediction).mean(axis=0)
    return Intervals(low, high, prediction.intervals.average_low + shift, prediction.intervals.average_high + shift)


def _get_point_estimates(prediction: Prediction) -> Floats:
    """Return the predicted effects or, without them, the midpoints of their intervals."""
    if prediction.effects is not None:
        return prediction.effects
    assert prediction.intervals is not None
    return (prediction.intervals.low + prediction.intervals.high) / 2
