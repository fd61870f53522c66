"""A recommended dose for each row, and its gains by sequential validation.

Methods learn from the folds before each fold, and the fold follows the one that did best on those. A row may only be
recommended a dose that is on the curve and that rows like it received, so no gain rests on extrapolation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ctbench.analysis.dose.curve import DoseCurve
from ctbench.analysis.scores import NO_OVERLAP, TOO_FEW_ROWS, IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.analysis.targeting import BenefitPrediction, prepare_fold
from ctbench.contracts import Booleans, Floats, Integers
from ctbench.estimation.dose_nuisance import DosePredictions
from ctbench.estimation.intervals import estimate_mean
from ctbench.registry import Spec
from ctbench.tables.study import PART_COUNT, Study
from ctbench.tuning.search import derive_draw_seed

NO_METHOD = WithheldEstimate("no method could be fitted")
QUANTILES = (0.1, 0.5, 0.9)


@dataclass(frozen=True, eq=False)
class DoseChoices:
    """The grid doses from which each row's recommendation is chosen.

    Attributes:
        single_index: The curve's best dose, which every row may get.
        is_allowed: The mask (n × k) of each row's candidates.
    """

    single_index: int
    is_allowed: Booleans

    @classmethod
    def from_curve(cls, curve: DoseCurve, nuisance: DosePredictions) -> Self:
        """Allow the doses of `curve`, less each row's positivity violations in `nuisance`."""
        assert curve.best is not None
        is_allowed = curve.supported_mask & ~nuisance.positivity_violations
        is_allowed[:, curve.best.index] = True
        return cls(curve.best.index, is_allowed)

    def choose_doses(self, benefits: Floats, rows: Integers) -> Integers:
        """Return the best candidate (m) for `rows` (m) by `benefits` (m × k). Ties keep `single_index`."""
        benefits = np.where(self.is_allowed[rows], benefits, -np.inf)
        return np.where(
            benefits[:, self.single_index] < benefits.max(axis=1), benefits.argmax(axis=1), self.single_index
        )


@dataclass(frozen=True)
class DosePersonalization:
    """The held-out gains from choosing a dose for each row, signed so that higher is better.

    Attributes:
        gain: The gain over `single_dose` for every row, from following each fold's selected method.
        over_random: The gain over giving the same doses to rows at random.
        over_practice: The gain over the doses that the rows received.
        method: The best method over all folds, or None if the gains are withheld.
        method_gains: Each method's own gain over `single_dose`.
        single_dose: The best single dose, or None if the gains are withheld.
        dose_quantiles: The `QUANTILES` of the recommended doses, or none if the gains are withheld.
    """

    gain: MaybeEstimate
    over_random: MaybeEstimate
    over_practice: MaybeEstimate
    method: str | None = None
    method_gains: dict[str, MaybeEstimate] = field(default_factory=dict)
    single_dose: float | None = None
    dose_quantiles: tuple[float, ...] = ()

    @property
    def verdict(self) -> Literal["helps", "not shown", "withheld"]:
        """Whether all three gains are significant. `over_random` guards against a wrong choice of the single dose."""
        if isinstance(self.gain, WithheldEstimate):
            return "withheld"
        gains = self.gain, self.over_random, self.over_practice
        return "helps" if all(gain.is_significantly_positive for gain in gains) else "not shown"


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """The methods' recommendations for the rows of the folds after the first.

    Attributes:
        nuisance: The predictions for those m rows.
        folds: Each row's fold (m).
        single_index: The best single dose.
        policies: By method, each row's recommended index into the grid (m).
        r_losses: By method, each row's R-loss (m). A method that predicts only a policy has no entry.
    """

    nuisance: DosePredictions
    folds: Integers
    single_index: int
    policies: dict[str, Integers]
    r_losses: dict[str, Floats]

    @cached_property
    def rewards(self) -> Floats:
        """The doubly robust scores (m × k), signed so that higher is better."""
        return self.nuisance.sample.objective.sign * self.nuisance.aipw_scores

    def select_method(self, mask: Booleans) -> str:
        """Return the method of lowest R-loss in the rows of `mask`, or of highest value if any has no R-loss."""
        losses, weights = self.r_losses, self.nuisance.sample.relative_weights * mask
        if self.policies.keys() - losses.keys():
            losses = {name: -self.rewards[np.arange(len(mask)), policy] for name, policy in self.policies.items()}
        return min(self.policies, key=lambda name: weights @ losses[name])

    def follow_selected_methods(self) -> Integers:
        """Return the policy (m) in which each fold follows the method that did best on the folds before it."""
        policy = np.zeros(len(self.folds), int)
        for fold in np.unique(self.folds):
            mask = self.folds == fold
            policy[mask] = self.policies[self.select_method(self.folds < fold)][mask]
        return policy

    def estimate_gain(self, policy: Integers) -> IntervalEstimate:
        """Estimate the gain of `policy` (m) over the single dose."""
        one_hot = np.eye(self.rewards.shape[1])
        return self._estimate_contrast(one_hot[policy] - one_hot[self.single_index], self.rewards)

    def estimate_gain_over_random(self, policy: Integers) -> IntervalEstimate:
        """Estimate the gain of `policy` (m) over permuting its doses within each fold."""
        contrast, weights = np.eye(self.rewards.shape[1])[policy], self.nuisance.sample.relative_weights
        for fold in np.unique(self.folds):
            mask = self.folds == fold
            contrast[mask] -= np.average(contrast[mask], axis=0, weights=weights[mask])
        return self._estimate_contrast(contrast, self.rewards - self.nuisance.sample.compute_mean(self.rewards))

    def estimate_gain_over_practice(self, policy: Integers) -> IntervalEstimate:
        """Estimate the gain of `policy` (m) over the doses received."""
        contrast = np.eye(self.rewards.shape[1])[policy]
        return self._estimate_contrast(contrast, self.rewards - self.nuisance.sample.reward[:, None])

    def _estimate_contrast(self, contrast: Floats, rewards: Floats) -> IntervalEstimate:
        influence = self.nuisance.compute_influence(contrast, len(contrast))
        return IntervalEstimate.from_mean(
            estimate_mean((contrast * rewards).sum(axis=1), self.nuisance.sample, influence)
        )


def evaluate_recommendations(
    study: Study,
    nuisance: DosePredictions,
    curve: DoseCurve,
    specs: Sequence[Spec],
    seed: int,
    progress_callback: Callable[[str], None],
) -> tuple[DosePersonalization, list[str]]:
    """Fit each method, untuned, on the folds before each fold, and estimate the gains of its doses on that fold.

    Args:
        study: The table.
        nuisance: The cross-fitted predictions of all its rows.
        curve: Its curve, whose doses are the candidates.
        specs: The methods.
        seed: Seeds the methods.
        progress_callback: Called with a description before each fit.

    Returns:
        The gains, and a warning for each method that failed.
    """
    if len(curve.points) < 2:
        reason = NO_OVERLAP if any(entry.withheld == NO_OVERLAP for entry in curve.support) else TOO_FEW_ROWS
        return DosePersonalization(reason, reason, reason), []
    choices, parts = DoseChoices.from_curve(curve, nuisance), study.parts
    rows = np.concatenate([np.flatnonzero(parts == fold) for fold in range(1, PART_COUNT)])
    predictions: dict[Spec, list[BenefitPrediction]] = {spec: [] for spec in specs}
    warnings = []
    for fold in range(1, PART_COUNT):
        predict = prepare_fold(study, parts < fold, parts == fold, derive_draw_seed(seed, fold))
        for spec in list(predictions):
            progress_callback(f"Fitting {spec.text}, {fold} of {PART_COUNT - 1}")
            try:
                predictions[spec].append(predict(spec))
            except Exception as error:
                warnings.append(f"The method {spec.text} was left out, because it failed: {error}")
                del predictions[spec]
    if not predictions:
        return DosePersonalization(NO_METHOD, NO_METHOD, NO_METHOD), warnings

    evaluation = _Evaluation(nuisance.take(rows), parts[rows], choices.single_index, {}, {})
    for spec, fold_predictions in predictions.items():
        benefits = np.concatenate([prediction.benefits for prediction in fold_predictions])
        evaluation.policies[spec.text] = choices.choose_doses(benefits, rows)
        if fold_predictions[0].effects is not None:
            evaluation.r_losses[spec.text] = evaluation.nuisance.compute_r_loss(
                nuisance.sample.objective.sign * benefits
            )
    return _summarize_evaluation(evaluation), warnings


def cross_fit_recommendations(study: Study, choices: DoseChoices, spec: Spec, seed: int) -> Integers:
    """Return each row's index into the grid (n) among `choices`, from `spec` fitted with `seed` on the other folds."""
    indices = np.zeros(len(study.y), int)
    for fold in range(PART_COUNT):
        mask = study.parts == fold
        prediction = prepare_fold(study, ~mask, mask, derive_draw_seed(seed, fold))(spec)
        indices[mask] = choices.choose_doses(prediction.benefits, np.flatnonzero(mask))
    return indices


def _summarize_evaluation(evaluation: _Evaluation) -> DosePersonalization:
    policy, sample = evaluation.follow_selected_methods(), evaluation.nuisance.sample
    quantiles = np.quantile(sample.grid[policy], QUANTILES, method="inverted_cdf", weights=sample.relative_weights)
    return DosePersonalization(
        gain=evaluation.estimate_gain(policy),
        over_random=evaluation.estimate_gain_over_random(policy),
        over_practice=evaluation.estimate_gain_over_practice(policy),
        method=evaluation.select_method(np.ones(len(policy), bool)),
        method_gains={name: evaluation.estimate_gain(indices) for name, indices in evaluation.policies.items()},
        single_dose=float(sample.grid[evaluation.single_index]),
        dose_quantiles=tuple(quantiles.tolist()),
    )
