"""What the scorers of all settings share: the rows that train nuisance models, and tuning in hindsight."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from ctbench.contracts import Model, Prediction, Sample
from ctbench.estimation.folds import SequentialFold
from ctbench.problems.interface import DrawScorer, Loss, Metric


class SampleScorer[S: Sample](DrawScorer):
    """The scorer of a draw whose samples have the type `S`.

    Attributes:
        metric_table: The metrics that `compute_true_metrics` returns, by key.
        losses: The setting's tuning losses, by name.
    """

    metric_table: ClassVar[Mapping[str, Metric]]
    losses: ClassVar[Mapping[str, Loss[Any]]]

    @abstractmethod
    def compute_true_metrics(self, prediction: Prediction) -> dict[str, float]:
        """Return the metrics of a `prediction` for the test rows of a simulated draw."""

    def compute_hindsight(self, models: Mapping[int, Model]) -> dict[str, float]:
        test, validation, key = self.draw.test, self.draw.validation, self.ranked_by
        method, metric = type(next(iter(models.values())).method), self.metric_table[key]
        true_scores = {trial: self.compute_true_metrics(model.predict(test.x))[key] for trial, model in models.items()}
        scores = {"best": min(true_scores.values(), key=lambda score: metric.to_loss(score, test.maximize))}
        if 0 in true_scores:
            scores["defaults"] = true_scores[0]
        predictions = {trial: model.predict(validation.x) for trial, model in models.items()}
        for name, loss in self.losses.items():
            if not loss.get_skip_reason(method, validation.goal):
                nuisance = loss.prepare_nuisance(self.validation_nuisance, predictions.get(0))
                rows = {trial: loss.compute_row_losses(predictions[trial], nuisance) for trial in predictions}
                means = [loss.compute_penalized_mean(rows[trial], rows.get(0), validation.clusters) for trial in rows]
                scores[name] = list(true_scores.values())[np.argmin(means)]
        return {name: score for name, score in scores.items() if np.isfinite(score)}

    @cached_property
    def _fitting_rows(self) -> S:
        """The training and validation rows, which are those that methods see."""
        return cast(S, self.draw.train.join(self.draw.validation))

    @cached_property
    def _non_test_rows(self) -> S:
        """`_fitting_rows` and, in a sequential fold of real data, the rows after the test rows."""
        if isinstance(self.draw, SequentialFold) and self.draw.later_rows is not None:
            return self._fitting_rows.join(self.draw.later_rows)
        return self._fitting_rows
