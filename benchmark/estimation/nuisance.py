"""The nuisance models of the outcome and the propensity score, and the AIPW scores that their predictions give."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.boosting import boost_propensity_model
from ctbench.estimation.intervals import ResidualSizes
from ctbench.estimation.propensity import compute_propensity_floors, fit_smooth_propensity
from ctbench.estimation.regression import Predictor, stabilize_weights
from ctbench.estimation.stacked_outcomes import fit_outcome_model


@dataclass(frozen=True, eq=False)
class NuisancePredictions:
    """Observed rows, with the predictions of nuisance models that were not fitted on them.

    Attributes:
        sample: The rows.
        outcomes: The expected outcomes μₐ(x) under every arm (n × k).
        propensity: The propensity scores eₐ(x) (n × k). Estimated ones are clipped from below.
        extrapolation: A bias correction (n × k) that the AIPW scores add to `outcomes`, or None for no correction.
            `ctbench.estimation.stacked_outcomes` explains it.
    """

    sample: Sample
    outcomes: Floats
    propensity: Floats
    extrapolation: Floats | None = None

    def take(self, rows: Integers | Booleans) -> NuisancePredictions:
        """Return a copy of the `rows`, which are indices or a mask."""
        extrapolation = None if self.extrapolation is None else self.extrapolation[rows]
        return NuisancePredictions(self.sample.take(rows), self.outcomes[rows], self.propensity[rows], extrapolation)

    @cached_property
    def extrapolated_outcomes(self) -> Floats:
        """The expected outcomes plus any extrapolation term (n × k)."""
        return self.outcomes if self.extrapolation is None else self.outcomes + self.extrapolation

    @cached_property
    def arm_indicators(self) -> Floats:
        """The indicators 1{T = a} of the arm that each row received (n × k)."""
        return np.eye(self.sample.n_arms)[self.sample.t]

    @cached_property
    def received_propensity(self) -> Floats:
        """The propensity score of the arm that each row received (n)."""
        return self.propensity[np.arange(len(self.sample)), self.sample.t]

    @cached_property
    def inverse_propensity(self) -> Floats:
        """The inverse propensity scores (n × k), with 0 for an arm that a row is known never to get."""
        return np.asarray(1 / np.where(self.propensity > 0, self.propensity, np.inf))

    @cached_property
    def normalized_propensity(self) -> Floats:
        """The clipped propensity scores, rescaled to sum to 1 in each row (n × k)."""
        return np.asarray(self.propensity / self.propensity.sum(axis=1, keepdims=True))

    @cached_property
    def marginal_outcome(self) -> Floats:
        """The expected outcome under the logging policy, m(x) = Σₐ eₐ(x) μₐ(x) (n)."""
        return np.asarray((self.normalized_propensity * self.outcomes).sum(axis=1))

    @cached_property
    def residuals(self) -> Floats:
        """Each outcome minus the prediction for the arm received (n)."""
        return np.asarray(self.sample.y - self.outcomes[np.arange(len(self.sample)), self.sample.t])

    @cached_property
    def residual_sizes(self) -> ResidualSizes:
        """The sizes of the residuals."""
        return ResidualSizes.from_sample(self.sample, self.residuals)

    @cached_property
    def net_of_costs(self) -> NuisancePredictions:
        """The same rows and predictions, with each arm's cost counted into its outcomes."""
        if not self.sample.costs:
            return self
        outcomes = self.outcomes - self.sample.objective.sign * np.array(self.sample.costs)
        return replace(self, sample=self.sample.apply_costs(), outcomes=outcomes)

    @cached_property
    def aipw_scores(self) -> Floats:
        """The augmented inverse probability weighting (AIPW) scores, μₐ(x) + 1{T = a} (y − μₐ(x)) / eₐ(x) (n × k).

        They are doubly robust: column a has the expectation of the potential outcome Y(a) if either model is right.
        """
        return self._compute_scores(self._inverse_probability_weights)

    def compute_normalized_scores(self) -> Floats:
        """Return AIPW scores (n × k) with each arm's weights scaled to a mean of 1 (Hájek), for a small arm's sake."""
        weights = self._inverse_probability_weights
        means = self.sample.compute_mean(weights)
        return self._compute_scores(weights / np.where(means > 0, means, 1))

    def compute_pair_expectations(self, arm: int) -> tuple[Floats, Floats]:
        """Return e(x) and m(x) (each n): the probability of `arm` and the expected outcome, given it or the control."""
        totals = self.propensity[:, 0] + self.propensity[:, arm]
        probability = self.propensity[:, arm] / np.where(totals > 0, totals, 1)
        return probability, probability * self.outcomes[:, arm] + (1 - probability) * self.outcomes[:, 0]

    def compute_r_loss(self, effects: Floats) -> Floats:
        """Return each row's R-loss, (y − m(x) − Σₐ (1{T = a} − eₐ(x)) τₐ(x))², for the `effects` τ (n × (k − 1))."""
        predicted_residuals = ((self.arm_indicators - self.normalized_propensity)[:, 1:] * effects).sum(axis=1)
        return np.asarray((self.sample.y - self.marginal_outcome - predicted_residuals) ** 2)

    def compute_bias_correction(self, contrast_weights: Floats) -> float:
        """Return how far the extrapolation term moves the mean of Σₐ contrast_weights[i, a] × AIPW score[i, a].

        `contrast_weights` is n × k, or k for the same weights in every row.
        """
        if self.extrapolation is None:
            return 0.0
        imbalances = 1 - self._inverse_probability_weights
        return float(self.sample.compute_mean((contrast_weights * imbalances * self.extrapolation).sum(axis=1)))

    def compute_influence(self, contrast_weights: Floats, row_count: int) -> float:
        """Return how far an influential outcome, observed or not, moves the score of one of `row_count` rows.

        A row's score is Σₐ contrast_weights[i, a] × AIPW score[i, a], with `contrast_weights` of n × k or k.
        """
        return self.residual_sizes.compute_influence(self.compute_typical_weight(contrast_weights), row_count)

    def compute_typical_weight(self, contrast_weights: Floats) -> float:
        """Return E[w²] / E[|w|], where w multiplies a row's outcome in a score with `contrast_weights` (n × k, or k).

        That is the weight of the rows that dominate the estimate.
        """
        weights = contrast_weights * self.inverse_propensity * self.sample.relative_weights[:, None]
        total = (self.propensity * np.abs(weights)).sum()
        return float((self.propensity * weights**2).sum() / total) if total else 0.0

    @property
    def _inverse_probability_weights(self) -> Floats:
        return self.arm_indicators / self.received_propensity[:, None]

    def _compute_scores(self, weights: Floats) -> Floats:
        """Return AIPW scores from `weights` (n × k) that are 0 except at the arm received."""
        outcomes = self.extrapolated_outcomes
        return np.asarray(outcomes + weights * (self.sample.y[:, None] - outcomes))


class NuisanceModels:
    """Kernel ridge regressions of the outcome, and a logistic regression of the arm if the propensities are unknown.

    Args:
        train: The training rows.
        seed: Seeds any Gaussian process.
    """

    uses_trees = False
    uses_process = False

    def __init__(self, train: Sample, seed: int = 0) -> None:
        self.outcome_range = float(train.y.min()), float(train.y.max())
        rows = stabilize_weights(train)
        self.outcome_model = fit_outcome_model(rows, seed, use_trees=self.uses_trees, use_process=self.uses_process)
        if train.propensity is None:
            self.propensity_model = self.fit_propensity_model(rows)
            self.propensity_floors = compute_propensity_floors(train)

    @classmethod
    def fit_propensity_model(cls, rows: Sample) -> Predictor:
        """Fit only the propensity score model, on `rows` whose weights are stabilized already."""
        smooth_model = fit_smooth_propensity(rows)
        return boost_propensity_model(smooth_model, rows, try_trees_alone=True) if cls.uses_trees else smooth_model

    def predict_propensities(self, sample: Sample) -> Floats:
        """Return the known or predicted propensity scores of `sample` (n × k), unclipped, for checking positivity."""
        return self.propensity_model(sample.x) if sample.propensity is None else sample.propensity

    def predict(self, sample: Sample, propensities: Floats | None = None) -> NuisancePredictions:
        """Predict the outcomes and propensity scores of rows that the models were not fitted on.

        Args:
            sample: The rows. If their propensity scores are known, those are used unclipped.
            propensities: The result of `predict_propensities(sample)`, if the caller has it already.

        Returns:
            The rows with their predictions. Outcomes are clipped to the range of the training outcomes.
        """
        outcomes = np.clip(self.outcome_model(sample.x), *self.outcome_range)
        if sample.propensity is not None:
            return NuisancePredictions(sample, outcomes, sample.propensity)
        propensities = self.predict_propensities(sample) if propensities is None else propensities
        extrapolation = self.outcome_model.predict_extrapolation(sample.x, outcomes, self.outcome_range)
        return NuisancePredictions(sample, outcomes, np.maximum(propensities, self.propensity_floors), extrapolation)


class QuickNuisance(NuisanceModels):
    """Nuisance models in which boosted trees continue both regressions."""

    uses_trees = True


class StackedNuisance(QuickNuisance):
    """Boosted nuisance models that also stack a Gaussian process where it can remove bias (see `fit_outcome_model`)."""

    uses_process = True
