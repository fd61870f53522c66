"""The scorer of one draw: against the truth where there is one, and otherwise by estimates from the test rows."""

from functools import cached_property

import numpy as np

from ctbench.contracts import Booleans, Floats, Model, Prediction, Sample, Truth
from ctbench.contracts.model import compute_effects
from ctbench.estimation.intervals import compute_weighted_scores
from ctbench.estimation.nuisance import NuisanceModels, NuisancePredictions, StackedNuisance
from ctbench.estimation.overlap import compute_single_arm_share, find_positivity_violations, find_sampling_zeros
from ctbench.problems.discrete_arms import held_out, metrics
from ctbench.problems.discrete_arms.losses import LOSSES
from ctbench.problems.discrete_arms.metric_table import METRICS
from ctbench.problems.interface import PredictionColumns, Scores
from ctbench.problems.scoring import SampleScorer


class DiscreteArmsScorer(SampleScorer[Sample]):
    """The scorer of a draw with discrete arms. A method's policy is scored by the arm that it recommends."""

    metric_table, losses = METRICS, LOSSES

    @cached_property
    def validation_nuisance(self) -> NuisancePredictions:
        """All that the tuner sees of the validation rows, from models fitted on the training rows alone."""
        return StackedNuisance(self.draw.train).predict(self.draw.validation)

    @cached_property
    def test_nuisance(self) -> NuisancePredictions:
        return self._test_models.predict(self.draw.test)

    def score(self, model: Model) -> Scores:
        truth, test = self.draw.truth, self.draw.test
        prediction = model.predict(test.x, intervals=truth is not None, weights=test.weights)
        if truth is None:
            return self._estimate_scores(np.eye(test.n_arms)[prediction.recommended_arms], prediction.effects)
        scores = self.compute_true_metrics(prediction)
        has_in_sample_error = prediction.effects is not None and test.goal == "effects"
        if has_in_sample_error and (effects := model.predict(self._fitting_rows.x).effects) is not None:
            in_sample = metrics.compute_effect_metrics(effects, np.concatenate([truth.train, truth.validation]))
            scores |= {"pehe_in": in_sample["pehe"], "ate_error_in": in_sample["ate_error"]}
        if prediction.intervals is not None:
            scores |= metrics.compute_interval_metrics(prediction.intervals, truth.test)
        return Scores(scores)

    def compute_true_metrics(self, prediction: Prediction) -> dict[str, float]:
        """Return the policy and effect metrics of a `prediction` for the test rows of a simulated draw."""
        truth, effects = self.draw.truth, prediction.effects
        assert truth is not None
        scores = self._score_policy(np.eye(self.draw.test.n_arms)[prediction.recommended_arms], truth)
        return scores if effects is None else scores | metrics.compute_effect_metrics(effects, truth.test)

    def score_logging_policy(self) -> Scores:
        """Return the scores of the logged assignment. On real data, its value is the mean outcome.

        The entropy of the arms' shares is in nats, as in Table 3 of the Deep-Treat paper.
        """
        if self.draw.truth is None:
            return self._estimate_scores(None, None)
        arms = np.concatenate([self._fitting_rows.t, self.draw.test.t])
        shares = np.unique(arms, return_counts=True)[1] / len(arms)
        entropy = float(-shares @ np.log(shares))
        return Scores(self._score_policy(self._logging_policy, self.draw.truth) | {"entropy": entropy})

    def compute_traits(self) -> dict[str, float]:
        """Return the sizes of what a method is given, and properties of the test rows, by the truth if there is one."""
        arms = np.concatenate([self.draw.train.t, self.draw.validation.t])
        test, truth = self.draw.test, self.draw.truth
        propensity = self.test_nuisance.propensity
        if truth is not None and truth.logging_policy is not None:
            propensity = truth.logging_policy
        expected_outcomes = self.test_nuisance.outcomes if truth is None else truth.test
        outcome_scale = test.y.std() or 1.0
        traits = {
            "smallest_arm": np.bincount(arms, minlength=test.n_arms).min() / len(arms),
            "overlap": compute_overlap(propensity),
            "noise": (test.y - expected_outcomes[np.arange(len(test)), test.t]).std() / outcome_scale,
        }
        if truth is not None:
            effects = compute_effects(truth.test)
            traits["effect_size"] = np.sqrt(np.mean(effects**2)) / outcome_scale
            traits["effect_variation"] = np.sqrt(effects.var(axis=0).mean()) / outcome_scale
        sizes = {"rows": len(arms), "covariates": test.x.shape[1], "arms": test.n_arms}
        return {**sizes, **{name: round(float(value), 4) for name, value in traits.items() if np.isfinite(value)}}

    def collect_predictions(self, model: Model) -> dict[str, PredictionColumns]:
        """Return the columns of the test rows and, where in-sample errors are scored, those of the other rows."""
        draw, truth = self.draw, self.draw.truth
        if truth is None:
            targets = {"propensity": self.test_nuisance.propensity, "score": self.test_nuisance.aipw_scores}
            return {"test": predict_columns(model, draw.test) | targets}
        parts = (
            ("train", draw.train, truth.train),
            ("validation", draw.validation, truth.validation),
            ("test", draw.test, truth.test),
        )
        return {
            name: predict_columns(model, sample) | {"true_outcome": outcomes, "true_effect": compute_effects(outcomes)}
            for name, sample, outcomes in parts
            if name == "test" or sample.goal == "effects"
        }

    @cached_property
    def _test_models(self) -> NuisanceModels:
        """The models that score the test rows. On real data they decide the result, so all other rows train them."""
        return StackedNuisance(self._non_test_rows) if self.draw.truth is None else NuisanceModels(self.draw.train)

    @cached_property
    def _violations(self) -> Booleans:
        """Whether each arm violates positivity for each test row, n × k."""
        return find_positivity_violations(
            self._non_test_rows, self.draw.test.x, self._test_models.predict_propensities(self.draw.test)
        )

    @cached_property
    def _outcome_range(self) -> tuple[float, float]:
        """The lowest and highest possible outcomes, after costs."""
        test = self.draw.test
        y = np.array([0, 1]) if test.outcome_kind == "binary" else np.concatenate([self._non_test_rows.y, test.y])
        signed_costs = test.objective.sign * np.array(test.costs or [0.0])
        return float(y.min() - signed_costs.max()), float(y.max() - signed_costs.min())

    @cached_property
    def _logging_policy(self) -> Floats:
        """The test rows' true propensity scores if they are known, and otherwise indicators of the arms received."""
        true_policy = None if self.draw.truth is None else self.draw.truth.logging_policy
        return self.test_nuisance.arm_indicators if true_policy is None else true_policy

    @cached_property
    def _best_single_arm(self) -> int:
        """The arm with the best AIPW value on the rows that methods see."""
        rows = self._fitting_rows
        scores = self._test_models.predict(rows).net_of_costs.aipw_scores
        return held_out.find_best_single_arm(rows, rows.objective.sign * scores)

    def _score_policy(self, policy: Floats, truth: Truth) -> dict[str, float]:
        scores = metrics.compute_policy_metrics(policy, self._logging_policy, truth.test, self.draw.test.maximize)
        if (
            policy is self.test_nuisance.arm_indicators
        ):  # the observed arms are not a policy that weighting could evaluate
            return scores
        return scores | held_out.estimate_policy_values(policy, self.test_nuisance)

    def _estimate_scores(self, policy: Floats | None, effects: Floats | None) -> Scores:
        """Return the scores on real data. A `policy` of None stands for the logged arms."""
        nuisance, test = self.test_nuisance, self.draw.test
        row_scores = held_out.compute_policy_rows(policy, nuisance, self._best_single_arm)
        if effects is not None:
            row_scores |= held_out.compute_effect_rows(effects, nuisance)
        estimates = {} if policy is None else held_out.estimate_policy_values(policy, nuisance)
        estimates |= {metric: float(test.compute_mean(scores.values)) for metric, scores in row_scores.items()}
        lowest, highest = self._outcome_range
        estimates["value_dr"] = float(np.clip(estimates["value_dr"], lowest, highest))

        if METRICS[self.ranked_by].required_prediction == "effects":  # policies' rows are then never compared
            row_scores = {key: row_scores[key] for key in row_scores if METRICS[key].required_prediction == "effects"}
        diagnostics = {"best_single_arm": self._best_single_arm, "lowest_outcome": lowest, "highest_outcome": highest}
        if policy is not None and (share := compute_single_arm_share(self._violations)):
            diagnostics["one_armed"] = share
        is_extrapolated = find_sampling_zeros(self._non_test_rows, test.x)
        for metric, scores in row_scores.items():
            statistics = {
                "jump": nuisance.compute_influence(scores.contrast_weights, len(self._non_test_rows) + len(test)),
                "correction": nuisance.compute_bias_correction(scores.contrast_weights),
                "extrapolated": scores.compute_unsupported_share(is_extrapolated, test.weights),
                "unsupported": scores.compute_unsupported_share(self._violations, test.weights),
            }
            diagnostics |= {f"{name}_{metric}": value for name, value in statistics.items() if value}
        values = {metric: compute_weighted_scores(scores.values, test.weights) for metric, scores in row_scores.items()}
        return Scores(estimates, held_out.compute_batch_means(values, test), diagnostics)


def compute_overlap(propensity: Floats) -> float:
    """Return 1 if all rows have the same propensity scores, down to 0 if each row's arm is certain.

    With two arms it is the area that their covariate densities share.
    """
    shares = propensity.mean(axis=0)
    distance = np.abs(propensity - shares).sum(axis=1).mean() / 2
    max_distance = 1 - shares @ shares
    return float(np.clip(1 - distance / max_distance, 0, 1)) if max_distance > 0 else 0.0


def predict_columns(model: Model, sample: Sample) -> PredictionColumns:
    prediction = model.predict(sample.x, intervals=True, weights=sample.weights)
    intervals = prediction.intervals
    columns = {
        "row": np.arange(1, len(sample) + 1) if sample.ids is None else sample.ids,
        "cluster": sample.clusters,
        "weight": sample.weights,
        "arm": sample.t,
        "observed": sample.y,
        "recommended": prediction.recommended_arms,
        "outcome": prediction.outcomes,
        "effect": prediction.effects,
        "effect_{}_low": intervals.low if intervals else None,
        "effect_{}_high": intervals.high if intervals else None,
        "probability": prediction.policy if "policy" in model.method.offers(model.goal) else None,
    }
    return {name: values for name, values in columns.items() if values is not None}
