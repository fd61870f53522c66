"""The scorer of one draw with an instrument: against the truth if there is one, and otherwise by held-out scores."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from ctbench.contracts import Booleans, Floats, InstrumentSample, Model, Prediction, Sample
from ctbench.contracts.model import compute_effects
from ctbench.estimation.instrument import InstrumentNuisance, build_offer_sample, predict_uptake
from ctbench.estimation.intervals import compute_weighted_scores
from ctbench.estimation.nuisance import NuisanceModels, StackedNuisance
from ctbench.estimation.overlap import compute_single_arm_share, find_positivity_violations
from ctbench.problems.discrete_arms import metrics
from ctbench.problems.discrete_arms.held_out import RowScores, compute_batch_means
from ctbench.problems.discrete_arms.scorer import compute_overlap, predict_columns
from ctbench.problems.instrument.losses import LOSSES, compute_offer_loss
from ctbench.problems.instrument.metric_table import METRICS
from ctbench.problems.interface import PredictionColumns, Scores
from ctbench.problems.scoring import SampleScorer

EFFECT_CONTRAST = np.array([-1.0, 1.0])


class InstrumentScorer(SampleScorer[InstrumentSample]):
    """The scorer of a draw with an instrument. The difference of its truth's two columns is the compliers' effect."""

    metric_table, losses = METRICS, LOSSES

    @cached_property
    def validation_nuisance(self) -> InstrumentNuisance:
        """All that the tuner sees of the validation rows, from models fitted on the training rows alone."""
        return InstrumentNuisance.from_training_rows(_narrow(self.draw.train), _narrow(self.draw.validation))

    @cached_property
    def test_nuisance(self) -> InstrumentNuisance:
        test = _narrow(self.draw.test)
        offer = self._offer_models.predict(build_offer_sample(test))
        return InstrumentNuisance(test, offer, predict_uptake(self._non_test_rows, test.x))

    def score(self, model: Model) -> Scores:
        prediction = model.predict(self.draw.test.x, weights=self.draw.test.weights)
        if self.draw.truth is None:
            return self._estimate_scores(prediction)
        return Scores(self.compute_true_metrics(prediction))

    def compute_true_metrics(self, prediction: Prediction) -> dict[str, float]:
        """Return the regret and the effect's errors of a `prediction` for the test rows of a simulated draw."""
        truth, test = self.draw.truth, self.draw.test
        assert truth is not None
        policy = np.eye(2)[prediction.recommended_arms]
        scores = {
            "complier_regret": metrics.compute_policy_metrics(policy, policy, truth.test, test.maximize)["regret"]
        }
        if prediction.effects is not None:
            scores["complier_rmse"] = metrics.compute_root_pehe(prediction.effects, truth.test)
            scores["complier_average_error"] = abs(float((prediction.effects - compute_effects(truth.test)).mean()))
        return scores

    def score_logging_policy(self) -> Scores:
        """Return the regret of the treatments taken or, on real data, the gain of the offers that were made."""
        test = _narrow(self.draw.test)
        if self.draw.truth is None:
            gains = test.apply_costs().reward
            gains = gains - test.objective.sign * self.test_nuisance.offer_net_of_costs.aipw_scores[:, 0]
            return self._summarize_rows({"offer_gain": RowScores(gains, np.tile([1.0, 0.0], (len(test), 1)))})
        return Scores(self.compute_true_metrics(Prediction(np.eye(2)[test.t])))

    def compute_traits(self) -> dict[str, float]:
        """Return the sizes of what a method is given, and the test rows' overlap in the instrument and compliers."""
        rows, nuisance, truth = self.draw.train.join(self.draw.validation), self.test_nuisance, self.draw.truth
        outcome_scale = nuisance.sample.y.std() or 1.0
        traits: dict[str, Any] = {
            "smallest_arm": np.bincount(rows.t, minlength=2).min() / len(rows),
            "overlap": compute_overlap(nuisance.offer.normalized_propensity),
            "noise": nuisance.offer.residuals.std() / outcome_scale,
            "compliers": nuisance.sample.compute_mean(nuisance.first_stage_scores),
        }
        if truth is not None:
            effects = compute_effects(truth.test)
            traits["effect_size"] = np.sqrt(np.mean(effects**2)) / outcome_scale
            traits["effect_variation"] = effects.std() / outcome_scale
        sizes = {"rows": len(rows), "covariates": rows.x.shape[1], "arms": 2}
        return sizes | {name: round(float(value), 4) for name, value in traits.items()}

    def collect_predictions(self, model: Model) -> dict[str, PredictionColumns]:
        """Return the test rows' columns, with the true effect or else the scores of the offer and the first stage."""
        test, truth = _narrow(self.draw.test), self.draw.truth
        columns = predict_columns(model, test) | {"instrument": test.instrument}
        if truth is not None:
            return {"test": columns | {"true_effect": compute_effects(truth.test)}}
        columns["instrument_propensity"] = self.test_nuisance.offer.propensity[:, 1]
        columns["offer_score"] = self.test_nuisance.offer_scores
        columns["first_stage_score"] = self.test_nuisance.first_stage_scores
        return {"test": columns}

    @cached_property
    def _offer_models(self) -> NuisanceModels:
        """The models that score the test rows. With a truth they only give traits, so the smooth ones are enough."""
        model_class = StackedNuisance if self.draw.truth is None else NuisanceModels
        return model_class(build_offer_sample(self._non_test_rows))

    @cached_property
    def _violations(self) -> Booleans:
        """Whether each level of the instrument violates positivity for each test row, n × 2."""
        test = self.test_nuisance.offer.sample
        propensities = self._offer_models.predict_propensities(test)
        return find_positivity_violations(build_offer_sample(self._non_test_rows), test.x, propensities)

    def _estimate_scores(self, prediction: Prediction) -> Scores:
        """Return the scores on real data. The complier loss is in units of the outcome's variance."""
        nuisance = self.test_nuisance
        gains = -compute_offer_loss(prediction, nuisance)
        row_scores = {"offer_gain": RowScores(gains, np.outer(prediction.recommended_arms, EFFECT_CONTRAST))}
        if prediction.effects is not None:
            effects: Floats = prediction.effects[:, 0]
            variance = nuisance.sample.y.var() or 1.0
            losses = nuisance.compute_complier_loss(effects) / variance
            row_scores["complier_loss"] = RowScores(losses, np.outer(-2 * effects / variance, EFFECT_CONTRAST))
        return self._summarize_rows(row_scores)

    def _summarize_rows(self, row_scores: Mapping[str, RowScores]) -> Scores:
        """Return the means of `row_scores`, with their batches and the diagnostics that their intervals need."""
        offer, test = self.test_nuisance.offer, self.draw.test
        diagnostics = {"one_armed": compute_single_arm_share(self._violations)}
        for metric, scores in row_scores.items():
            weights = scores.contrast_weights
            diagnostics[f"jump_{metric}"] = offer.compute_influence(weights, len(self._non_test_rows) + len(test))
            diagnostics[f"correction_{metric}"] = offer.compute_bias_correction(weights)
            diagnostics[f"unsupported_{metric}"] = scores.compute_unsupported_share(self._violations, test.weights)
        values = {metric: compute_weighted_scores(scores.values, test.weights) for metric, scores in row_scores.items()}
        return Scores(
            {metric: float(scores.mean()) + 0.0 for metric, scores in values.items()},
            compute_batch_means(values, test),
            {name: value for name, value in diagnostics.items() if value},
        )


def _narrow(sample: Sample) -> InstrumentSample:
    return cast(InstrumentSample, sample)
