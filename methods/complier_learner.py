"""A doubly robust learner of the effect among compliers."""

from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

from ctbench.contracts import Floats, InstrumentMethod, InstrumentSample, Integers, Sample, Scaler, parameter
from ctbench.estimation.boosting import LIGHTGBM_PARAMETERS, compute_stacking_weight
from ctbench.estimation.folds import assign_folds, count_units
from ctbench.estimation.instrument import InstrumentNuisance, cross_fit_instrument
from ctbench.estimation.kernel_ridge import KernelFeatures, RidgePath, select_penalty
from ctbench.methods.preprocessing import fit_covariate_scaler, fit_rank_transform

NUISANCE_FOLD_COUNT, TRIAL_FOLD_COUNT, EFFECT_FOLD_COUNT = 5, 3, 4
LANDMARK_COUNT = 100
MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 300, 15
MIN_RELATIVE_COMPLIANCE = 0.2  # of a row's predicted share of compliers, to the mean share
MIN_FIRST_STAGE_ERRORS = 2.0  # the mean share of compliers is taken as at least this many of its standard errors


@dataclass
class ComplierLearner(InstrumentMethod):
    """Regresses doubly robust scores of the compliers' effect on the covariates, with kernel ridge and boosted trees.

    With the AIPW scores Γʸ of the offer and Γᵗ of the first stage, a row's target is f + (Γʸ − f Γᵗ) / c, where f is a
    preliminary effect and c the predicted share of compliers. Its weight is c² e (1 − e), for the instrument's
    probability e, so rows with few compliers count little. That is DRIV's reweighted loss, on ctbench's nuisance
    models. The two regressions are stacked by their cross-validated errors.

    Limits: with a weak instrument the effects are shrunk towards 0, and nothing shows how uncertain they are. A
    model file holds the covariates of 100 training rows.
    """

    name = "complier_learner"
    citation = (
        "After Syrgkanis, Lei, Oprescu, Hei, Battocchi and Lewis (2019). Machine learning estimation of heterogeneous "
        "treatment effects with instruments. NeurIPS."
    )
    search_space = {
        "leaves": IntDistribution(2, 16, log=True),
        "min_leaf_share": FloatDistribution(5e-3, 0.1, log=True),
    }
    takes_weights = True
    cost = 0.4

    leaves: int = parameter(3, "Leaves per tree", at_least=2, at_most=4096)
    min_leaf_share: float = parameter(0.03, "Minimum share of the rows' total weight in a leaf", above=0, at_most=0.5)

    def fit(self, train: InstrumentSample, validation: InstrumentSample | None, seed: int) -> None:
        self.scaler, outcome_scaler = fit_covariate_scaler(train), Scaler.standard(train.y)
        self.outcome_scale = float(outcome_scaler.scale)
        train = replace(train, x=self.scaler.apply(train.x), y=outcome_scaler.apply(train.y))
        if count_units(train) < EFFECT_FOLD_COUNT:
            train = replace(train, clusters=None)
        nuisance = cross_fit_instrument(train, seed, TRIAL_FOLD_COUNT if self.is_trial else NUISANCE_FOLD_COUNT)
        folds = assign_folds(train.instrument, EFFECT_FOLD_COUNT, np.random.default_rng(seed), train.clusters)

        self.features = KernelFeatures(train, LANDMARK_COUNT)
        # The first regression's predictions are the preliminary effects of the second, whose targets are less noisy.
        preliminary_rows = _build_targets(nuisance, None)
        rows = _build_targets(nuisance, self._fit_ridge(preliminary_rows, folds))
        ridge_predictions, tree_predictions = self._fit_ridge(rows, folds), self._fit_trees(rows, folds, seed)
        self.tree_weight, _ = compute_stacking_weight(rows.y - ridge_predictions, rows.y - tree_predictions, rows)

    def _fit_ridge(self, rows: Sample, folds: Integers) -> Floats:
        """Fit the kernel ridge regression of the weighted `rows`, and return its predictions (n) by `folds` (n)."""
        features, root_weights = self.features(rows.x), np.sqrt(rows.relative_weights)
        center, mean = rows.compute_mean(features), float(rows.compute_mean(rows.y))
        features -= center
        features *= root_weights[:, None]
        y, whitening = root_weights * (rows.y - mean), self.features.whitening
        path = RidgePath(features, rows.clusters, whitening)
        penalty = select_penalty(path.estimate_errors(y[:, None])[:, 0])
        self.coefficients = path.compute_coefficients(y, penalty)
        self.intercept = mean - float(center @ self.coefficients)
        deviations = np.empty(len(rows))
        for fold in np.unique(folds):
            is_train = folds != fold
            coefficients = RidgePath(features[is_train], None, whitening).compute_coefficients(y[is_train], penalty)
            deviations[~is_train] = features[~is_train] @ coefficients
        return np.asarray(mean + deviations / root_weights)

    def _fit_trees(self, rows: Sample, folds: Integers, seed: int) -> Floats:
        """Boost a model without each of the `folds` (n) of the weighted `rows`. Return held-out predictions (n)."""
        self.rank_transform, ranks = fit_rank_transform(rows)
        self.mean_effect = float(rows.compute_mean(rows.y))
        settings: dict[str, Any] = LIGHTGBM_PARAMETERS | {
            "objective": "regression",
            "boost_from_average": False,
            "learning_rate": 0.1,
            "max_bin": 63,
            "num_leaves": self.leaves,
            "min_sum_hessian_in_leaf": self.min_leaf_share * len(rows),
            "seed": seed,
        }
        splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
        dataset = lightgbm.Dataset(ranks, rows.y - self.mean_effect, weight=rows.relative_weights, params=settings)
        callbacks: list[Any] = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        result: Any = lightgbm.cv(settings, dataset, MAX_ROUNDS, splits, callbacks=callbacks, return_cvbooster=True)
        self.boosters = [lightgbm.Booster(model_str=fit.model_to_string()) for fit in result["cvbooster"].boosters]
        predictions = np.empty(len(rows))
        for booster, (_, held_out) in zip(self.boosters, splits, strict=True):
            predictions[held_out] = booster.predict(ranks[held_out], num_threads=1)
        return self.mean_effect + predictions

    def predict_effects(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        ranks = self.rank_transform.apply(x)
        trees = self.mean_effect + np.mean([booster.predict(ranks, num_threads=1) for booster in self.boosters], axis=0)
        ridge = self.intercept + self.features.apply_model(lambda features: features @ self.coefficients, x)
        return np.asarray(self.outcome_scale * (ridge + self.tree_weight * (trees - ridge)))[:, None]

    def diagnostics(self) -> dict[str, float]:
        return {"tree_weight": self.tree_weight}


def _build_targets(nuisance: InstrumentNuisance, preliminary_effects: Floats | None) -> Sample:
    """Return the rows of `nuisance` with the regression's targets as outcomes, and its weights.

    Args:
        nuisance: The n rows and their scores.
        preliminary_effects: The held-out effects f (n). None means one effect for all rows.
    """
    sample, first_stage = nuisance.sample, nuisance.first_stage_scores
    precisions = sample.relative_weights * nuisance.offer.normalized_propensity.prod(axis=1)
    compliance = _calibrate_compliance(nuisance, precisions)
    weights = precisions * compliance**2
    if preliminary_effects is None:
        preliminary_effects = np.full(len(sample), np.average(nuisance.offer_scores / compliance, weights=weights))
    residuals = nuisance.offer_scores - preliminary_effects * first_stage
    return replace(sample, y=preliminary_effects + residuals / compliance, weights=weights)


def _calibrate_compliance(nuisance: InstrumentNuisance, weights: Floats) -> Floats:
    """Return each row's share of compliers (n), kept away from 0, from the regression of Γᵗ on its prediction.

    `weights` (n) are that regression's. If the instrument significantly lowers uptake, all the shares are negative.
    """
    scores, predicted = nuisance.first_stage_scores, np.diff(nuisance.uptake_probabilities)[:, 0]
    mean, deviations = float(np.average(scores, weights=weights)), predicted - np.average(predicted, weights=weights)
    slope = np.clip(weights * deviations @ scores / (weights @ deviations**2 + 1e-9), 0, 1)
    standard_error = float(np.linalg.norm(weights * (scores - mean)) / weights.sum())
    min_size = max(MIN_FIRST_STAGE_ERRORS * standard_error, 1 / len(scores))
    sign = -1 if mean < -min_size else 1
    size = max(sign * mean, min_size)
    return np.asarray(sign * np.maximum(size + sign * slope * deviations, MIN_RELATIVE_COMPLIANCE * size))
