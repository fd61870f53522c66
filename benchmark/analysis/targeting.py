"""Held-out predictions of who benefits, by sequential validation: methods learn from the folds before each fold.

Each fold follows the method that did best on the earlier ones. So nothing about a row's recommendation, not even the
choice of its method, depends on its outcome, and the confidence intervals need no correction for that choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctbench.analysis.average_effects import find_best_arm
from ctbench.analysis.scores import AIPWScores, IntervalEstimate
from ctbench.contracts import Booleans, Floats, Integers, Model, Sample
from ctbench.contracts.objective import compute_cumulative_shares
from ctbench.registry import Spec
from ctbench.tables.study import PART_COUNT, Study
from ctbench.tuning.fitting import Fitter, get_max_rows_per_call, predict_unconstrained
from ctbench.tuning.search import derive_draw_seed

MAX_TRAINING_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class BenefitPrediction:
    """One model's predictions for n rows.

    Attributes:
        benefits: Each arm's benefit over the control, net of costs (n × k).
        effects: The conditional average treatment effects (n × (k − 1)), or None if the model gives only a policy.
    """

    benefits: Floats
    effects: Floats | None


@dataclass(frozen=True, eq=False)
class EvaluationFold:
    """A fold of n rows, with the predictions of models that were fitted on the folds before it.

    Attributes:
        aipw: The scores of the fold's rows. They are in random order, which breaks ties.
        single_arm: The best single arm on the earlier folds, among those that can be compared.
        predictions: Each method's predictions, by its name.
        method: The method that did best on the earlier folds.
    """

    aipw: AIPWScores
    single_arm: int
    predictions: dict[str, BenefitPrediction]
    method: str

    @property
    def benefits(self) -> Floats:
        """The benefits (n × k) that the selected method predicts."""
        return self.predictions[self.method].benefits

    @cached_property
    def best_treatments(self) -> Integers:
        """Each row's best arm other than the control (n), whether or not its predicted benefit is positive."""
        return np.asarray(1 + self.benefits[:, 1:].argmax(axis=1))

    @cached_property
    def priority_quantiles(self) -> Floats:
        """For each row, the share of the fold up to and including it, by descending benefit of its best treatment."""
        return compute_cumulative_shares(self.benefits[:, 1:].max(axis=1), self.aipw.sample.weights)

    def compute_policy(self, method: str | None = None) -> Floats:
        """Return the one-hot policy (n × k) of `method`, or of the selected method, within the budget."""
        sample, benefits = self.aipw.sample, self.predictions[method or self.method].benefits
        return np.asarray(self.aipw.one_hot[sample.objective.choose_arms(benefits, sample.weights)])


@dataclass(frozen=True, eq=False)
class Targeting:
    """The held-out predictions of all methods.

    Attributes:
        folds: Every fold but the first, which only trains.
        aipw: The scores of those folds' rows, in the same order.
        methods: The methods that never failed, from best to worst over all folds.
        rows: The indices of the folds' rows in the study.
        full_aipw: The scores of all rows of the study.
    """

    folds: list[EvaluationFold]
    aipw: AIPWScores
    methods: list[str]
    rows: Integers
    full_aipw: AIPWScores

    def concatenate(self, function: Callable[[EvaluationFold], Floats]) -> Floats:
        """Return the values that `function` gives the rows of each fold, in the order of `aipw`."""
        return np.concatenate([function(fold) for fold in self.folds])


def fit_targeting(
    study: Study, aipw: AIPWScores, specs: Sequence[Spec], seed: int, progress_callback: Callable[[str], None]
) -> tuple[Targeting | None, list[str]]:
    """Fit each method, untuned, on the folds before each fold, and predict that fold's benefits.

    Args:
        study: The table.
        aipw: The scores of all its rows.
        specs: The methods.
        seed: Seeds the methods.
        progress_callback: Called with a description before each fit.

    Returns:
        The predictions, or None if every method failed, and a warning for each method that failed.
    """
    folds: list[EvaluationFold] = []
    active_specs, warnings, evaluated_rows = {spec.text: spec for spec in specs}, [], []
    permutation = np.random.default_rng(0).permutation(len(study.y))
    row_folds, single_arms = study.parts[permutation], find_comparable_arms(aipw) or [0]
    for index in range(1, PART_COUNT):
        earlier_rows, rows = permutation[row_folds < index], permutation[row_folds == index]
        encoder, train, validation = study.split_training_rows(np.sort(earlier_rows[:MAX_TRAINING_ROWS]))
        x, predictions = encoder.encode(study.covariates.iloc[rows]), {}
        for name, spec in list(active_specs.items()):
            progress_callback(f"Fitting {name}, {index} of {PART_COUNT - 1}")
            try:
                predictions[name] = predict_benefits(
                    _fit_model(spec, train, validation, derive_draw_seed(seed, index)), x
                )
            except Exception as error:
                warnings.append(f"The method {name} was left out, because it failed: {error}")
                del active_specs[name]
        if not active_specs:
            return None, warnings
        method = _rank_methods(list(active_specs), folds)[0]
        earlier_aipw = aipw.take(earlier_rows)
        single_arm = max(single_arms, key=earlier_aipw.sample.compute_mean(earlier_aipw.rewards).__getitem__)
        folds.append(EvaluationFold(aipw.take(rows), single_arm, predictions, method))
        evaluated_rows.append(rows)
    methods, rows = _rank_methods(list(active_specs), folds), np.concatenate(evaluated_rows)
    return Targeting(folds, aipw.take(rows), methods, rows, aipw), warnings


def prepare_fold(
    study: Study, is_training: Booleans, is_held_out: Booleans, seed: int
) -> Callable[[Spec], BenefitPrediction]:
    """Return a function that fits a method with `seed` on some rows of `study`, and predicts others.

    Args:
        study: The table, whose rows are in random order.
        is_training: The mask of the rows to fit on (n).
        is_held_out: The mask of the rows to predict (n).
        seed: Seeds the method.

    Returns:
        The function. It raises `RuntimeError` if the fit fails.
    """
    encoder, train, validation = study.split_training_rows(np.flatnonzero(is_training)[:MAX_TRAINING_ROWS])
    x = encoder.encode(study.covariates[is_held_out])
    return lambda spec: predict_benefits(_fit_model(spec, train, validation, seed), x)


def find_comparable_arms(aipw: AIPWScores) -> list[int]:
    """Return the best single arm and those that `aipw` can compare with it, or no arm if none is known to be best."""
    best_arm = find_best_arm(aipw)
    if best_arm is None:
        return []
    return sorted([best_arm.arm, *(arm for arm, gain in best_arm.gains.items() if isinstance(gain, IntervalEstimate))])


def predict_benefits(model: Model, x: Floats) -> BenefitPrediction:
    """Return the benefits and effects that `model` predicts at the covariates `x` (n × d), ignoring any budget.

    An arm that the model was not fitted on gets a lower benefit than any other, but a finite one, so that benefits can
    be subtracted.
    """
    chunk_rows = get_max_rows_per_call(x.shape[1])
    chunks = [predict_unconstrained(model, x[start : start + chunk_rows]) for start in range(0, len(x), chunk_rows)]
    benefits = np.concatenate([model.compute_benefits(chunk) for chunk in chunks])
    effects = [chunk.effects for chunk in chunks if chunk.effects is not None]
    min_benefit = benefits[:, model.arms].min() - 1
    return BenefitPrediction(np.maximum(benefits, min_benefit), np.concatenate(effects) if effects else None)


def _fit_model(spec: Spec, train: Sample, validation: Sample, seed: int) -> Model:
    fitter = Fitter(spec.plugin.load(), spec.build)
    (attempt,) = fitter.fit([fitter.build_final_candidate({}, train, validation, seed)])
    if attempt.model is None:
        raise RuntimeError(attempt.error)
    return attempt.model


def _rank_methods(methods: list[str], folds: Sequence[EvaluationFold]) -> list[str]:
    """Sort stably by R-loss, which separates methods soonest, or by policy value if any method predicts no effects."""
    use_policy_value = any(fold.predictions[method].effects is None for fold in folds for method in methods)

    def compute_loss(method: str, fold: EvaluationFold) -> float:
        effects, aipw = fold.predictions[method].effects, fold.aipw
        if use_policy_value or effects is None:
            return -float(aipw.sample.compute_mean((fold.compute_policy(method) * aipw.rewards).sum(axis=1)))
        return float(aipw.sample.compute_mean(aipw.nuisance.compute_r_loss(effects)))

    return sorted(methods, key=lambda method: sum(compute_loss(method, fold) for fold in folds))
