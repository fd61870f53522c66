"""The scorer of one draw with a dose: against the truth where there is one, and otherwise from the test rows."""

from functools import cached_property

import numpy as np

from ctbench.contracts import DoseSample, Floats, Model, Prediction, Sample
from ctbench.estimation.dose_nuisance import DoseNuisanceModels, DosePredictions
from ctbench.estimation.intervals import compute_weighted_scores
from ctbench.problems.discrete_arms.held_out import RowScores, compute_batch_means
from ctbench.problems.dose import metrics
from ctbench.problems.dose.losses import LOSSES, compute_r_loss
from ctbench.problems.interface import PredictionColumns, Scores
from ctbench.problems.scoring import SampleScorer


class DoseScorer(SampleScorer[DoseSample]):
    """The scorer of a draw with a continuous dose. A method's policy is scored by the grid dose that it recommends."""

    metric_table, losses = metrics.METRICS, LOSSES

    @cached_property
    def validation_nuisance(self) -> DosePredictions:
        """All that the tuner sees of the validation rows, from models fitted on the training rows alone."""
        return self._training_models.predict(_require_doses(self.draw.validation))

    @cached_property
    def test_nuisance(self) -> DosePredictions:
        return self._test_models.predict(self._test)

    def score(self, model: Model) -> Scores:
        prediction = model.predict(self._test.x, weights=self._test.weights)
        if self.draw.truth is None:
            return self._estimate_scores(prediction)
        return Scores(self.compute_true_metrics(prediction))

    def compute_true_metrics(self, prediction: Prediction) -> dict[str, float]:
        """Return the metrics of a `prediction` for the test rows of a simulated draw."""
        assert self.draw.truth is not None
        true_curves, test = self.draw.truth.test, self._test
        outcomes = true_curves[np.arange(len(test)), prediction.recommended_arms]
        scores = metrics.compute_dose_metrics(outcomes, true_curves, test)
        if prediction.outcomes is not None:
            scores |= metrics.compute_curve_metrics(prediction.outcomes, true_curves, test)
        return scores

    def score_logging_policy(self) -> Scores:
        """Return the scores of the doses received. Against the truth, one outside the grid counts as its nearer end."""
        if (truth := self.draw.truth) is None:
            return self._estimate_scores(None)
        return Scores(metrics.compute_dose_metrics(self._test.interpolate(truth.test), truth.test, self._test))

    def compute_traits(self) -> dict[str, float]:
        """Return the sizes of what a method is given, and the noise and overlap of the test rows.

        Overlap is the area that a row's estimated density of doses shares with that of all rows, on average.
        """
        test, truth, nuisance = self._test, self.draw.truth, self.test_nuisance
        residuals = nuisance.residuals
        if truth is not None:
            residuals = np.where(metrics.find_rows_on_grid(test), test.y - test.interpolate(truth.test), residuals)
        overlap = np.minimum(nuisance.bin_probabilities, nuisance.bin_probabilities.mean(axis=0)).sum(axis=1).mean()
        return {
            "rows": len(self._fitting_rows),
            "covariates": test.x.shape[1],
            "overlap": round(float(overlap), 4),
            "noise": round(float(residuals.std() / (test.y.std() or 1.0)), 4),
        }

    def collect_predictions(self, model: Model) -> dict[str, PredictionColumns]:
        """Return the columns of the test rows. Those of a curve end with the grid dose, as in `outcome_2.5`."""
        test, truth = self._test, self.draw.truth
        prediction = model.predict(test.x, weights=test.weights)
        columns = {
            "row": np.arange(1, len(test) + 1) if test.ids is None else test.ids,
            "cluster": test.clusters,
            "weight": test.weights,
            "dose": test.dose,
            "observed": test.y,
            "recommended_dose": test.grid[prediction.recommended_arms],
        }
        curves = {
            "outcome": prediction.outcomes,
            "effect": prediction.effects if prediction.outcomes is None else None,
            "probability": prediction.policy if prediction.effects is None else None,
            "true_outcome": None if truth is None else truth.test,
            "score": self.test_nuisance.aipw_scores if truth is None else None,
        }
        for name, values in curves.items():
            if values is not None:
                doses = test.grid[-values.shape[1] :]
                columns |= {f"{name}_{dose:.12g}": column for dose, column in zip(doses, values.T, strict=True)}
        return {"test": {name: values for name, values in columns.items() if values is not None}}

    @property
    def _test(self) -> DoseSample:
        return _require_doses(self.draw.test)

    @cached_property
    def _training_models(self) -> DoseNuisanceModels:
        return DoseNuisanceModels(_require_doses(self.draw.train))

    @cached_property
    def _test_models(self) -> DoseNuisanceModels:
        """The models that score the test rows. On real data they decide the result, so all other rows train them."""
        return DoseNuisanceModels(self._non_test_rows) if self.draw.truth is None else self._training_models

    @cached_property
    def _best_single_dose(self) -> int:
        """The index of the grid dose with the best doubly robust value on the rows that methods see."""
        rows = self._fitting_rows
        return int((rows.objective.sign * rows.compute_mean(self._test_models.predict(rows).aipw_scores)).argmax())

    def _compute_policy_rows(self, policy: Floats | None) -> dict[str, RowScores]:
        """Return the row scores of the value and the gains of `policy` (n × k), or with None of the doses received."""
        test, scores = self._test, self.test_nuisance.aipw_scores
        sign, single_dose = test.objective.sign, np.eye(test.n_arms)[self._best_single_dose]
        values = test.y if policy is None else (policy * scores).sum(axis=1)
        contrast = np.zeros_like(scores) if policy is None else policy
        row_scores = {
            "value_dr": RowScores(values, contrast),
            "gain": RowScores(sign * (values - scores @ single_dose), contrast - single_dose),
            "gain_over_practice": RowScores(sign * (values - test.y), contrast),
        }
        if policy is not None:
            centred_policy = policy - test.compute_mean(policy)
            gains = sign * (centred_policy * (scores - test.compute_mean(scores))).sum(axis=1)
            row_scores["gain_over_random"] = RowScores(gains, centred_policy)
        return row_scores

    def _estimate_scores(self, prediction: Prediction | None) -> Scores:
        """Return the scores on real data. A `prediction` of None stands for the doses received."""
        nuisance, test = self.test_nuisance, self._test
        policy = None if prediction is None else np.eye(test.n_arms)[prediction.recommended_arms]
        row_scores = self._compute_policy_rows(policy)
        if prediction is not None and prediction.effects is not None:
            row_scores["r_loss"] = RowScores(compute_r_loss(prediction, nuisance), np.zeros_like(nuisance.outcomes))
        estimates = {metric: float(test.compute_mean(scores.values)) for metric, scores in row_scores.items()}
        if policy is not None:
            estimates["value_direct"] = float(test.compute_mean((policy * nuisance.outcomes).sum(axis=1)))
        y = np.array([0.0, 1.0]) if test.has_rate_outcome else np.concatenate([self._non_test_rows.y, test.y])
        estimates["value_dr"] = float(np.clip(estimates["value_dr"], y.min(), y.max()))

        diagnostics = {
            "best_single_dose": float(test.grid[self._best_single_dose]),
            "lowest_outcome": float(y.min()),
            "highest_outcome": float(y.max()),
        }
        for metric, scores in row_scores.items():
            statistics = {
                "jump": nuisance.compute_influence(scores.contrast_weights, len(self._non_test_rows) + len(test)),
                "unsupported": scores.compute_unsupported_share(nuisance.positivity_violations, test.weights),
            }
            diagnostics |= {f"{name}_{metric}": value for name, value in statistics.items() if value}
        values = {metric: compute_weighted_scores(scores.values, test.weights) for metric, scores in row_scores.items()}
        return Scores(estimates, compute_batch_means(values, test), diagnostics)


def _require_doses(sample: Sample) -> DoseSample:
    if not isinstance(sample, DoseSample):
        raise TypeError(f"Every part of the draw must be a DoseSample; found {type(sample).__name__}.")
    return sample
