"""A second-order correction for the confounding that both of a dose's nuisance models fail to learn.

A doubly robust estimate is biased by the covariance of the two models' errors. Models that predict well are too smooth
to remove it. So the held-out residuals are regressed on many random features with a small penalty (undersmoothing),
and the prediction from other rows is subtracted from each. That removes bias at the price of noise, which the scores'
variance includes.
"""

from dataclasses import replace

import numpy as np

from ctbench.contracts import DoseSample, Floats, Scaler
from ctbench.estimation.dose_features import DoseFeatures, Term
from ctbench.estimation.dose_nuisance import MAX_TRAINING_ROWS, DosePredictions
from ctbench.estimation.folds import assign_folds, count_units
from ctbench.estimation.regression import solve_ridge

MIN_UNITS = 100
MIN_SHIFT = 1.5  # in standard errors of the slope that adjusts linearly
FOLD_COUNT = 10
FREEDOM_PER_UNIT, FREEDOM_PER_FEATURE = 0.25, 0.6
MAX_FEATURE_COUNT = 800
MAX_COLUMNS_PER_FEATURE = 3
# The odds of a covariate's being drawn, by the selected terms that it is in.
NONLINEAR_ODDS, LINEAR_ODDS, UNSELECTED_ODDS = 1.0, 0.4, 0.04
KNOT_DEVIATION = 0.8
PENALTIES = np.geomspace(1e-4, 1e5, 91)


def add_remainders(nuisance: DosePredictions) -> DosePredictions:
    """Return `nuisance` with its `remainders`, or unchanged unless its rows show nonlinear confounding."""
    sample = nuisance.sample
    if (unit_count := count_units(sample)) < MIN_UNITS or sample.x.shape[1] == 0:
        return nuisance
    rng, features = np.random.default_rng(0), DoseFeatures(sample, nuisance.scale)
    rows = rng.permutation(len(sample))[:MAX_TRAINING_ROWS]
    expected_doses = nuisance.compute_expectation(lambda dose: nuisance.scale.standardize(dose)[:, None])
    nonlinear_terms = np.hstack([features(sample.x[rows]).terms, expected_doses[rows]])
    if not _has_nonlinear_confounding(sample.take(rows), nonlinear_terms):
        return nuisance

    feature_count = min(int(FREEDOM_PER_UNIT * unit_count / FREEDOM_PER_FEATURE), MAX_FEATURE_COUNT)
    directions = _draw_directions(features.terms, sample.x.shape[1], feature_count, rng)
    knots, scaler = rng.normal(0, KNOT_DEVIATION, feature_count), Scaler.standard(sample.x)
    folds = assign_folds(sample.t, FOLD_COUNT, rng, sample.clusters)
    masks = [folds == fold for fold in range(FOLD_COUNT)]

    def expand(x: Floats) -> Floats:
        return np.maximum(scaler.apply(x) @ directions - knots, 0)

    grams, products = np.empty((FOLD_COUNT, feature_count, feature_count)), np.empty((FOLD_COUNT, feature_count))
    for fold, mask in enumerate(masks):
        root_weights = np.sqrt(sample.relative_weights[mask])
        design = expand(sample.x[mask]) * root_weights[:, None]
        grams[fold], products[fold] = design.T @ design, root_weights * nuisance.residuals[mask] @ design
    gram, product = grams.sum(axis=0), products.sum(axis=0)
    eigenvalues = np.maximum(np.linalg.eigvalsh(gram), 0)
    freedoms = (eigenvalues / (eigenvalues + PENALTIES[:, None])).sum(axis=1)
    ridge = PENALTIES[np.abs(freedoms - FREEDOM_PER_FEATURE * feature_count).argmin()] * np.eye(feature_count)
    remainders = np.empty(len(sample))
    for fold, mask in enumerate(masks):
        remainders[mask] = expand(sample.x[mask]) @ np.linalg.solve(
            gram - grams[fold] + ridge, product - products[fold]
        )
    return replace(nuisance, remainders=remainders)


def _has_nonlinear_confounding(sample: DoseSample, terms: Floats) -> bool:
    """Return whether adding `terms` (n × s) to the covariates clearly moves the dose's least-squares coefficient."""
    linear = np.column_stack([np.ones(len(sample)), Scaler.standard(sample.x).apply(sample.x)])
    targets, estimates = np.column_stack([sample.dose, sample.y]), []
    targets -= targets.mean(axis=0)
    for design in linear, np.hstack([linear, terms]):
        dose, y = (targets - design @ solve_ridge(design, targets, 1e-3)).T
        variation = dose @ dose or 1.0
        slope = dose @ y / variation
        estimates.append((slope, np.linalg.norm(dose * (y - slope * dose)) / variation))
    (linear_slope, standard_error), (slope, _) = estimates
    return bool(abs(slope - linear_slope) > MIN_SHIFT * standard_error)


def _draw_directions(terms: list[Term], column_count: int, feature_count: int, rng: np.random.Generator) -> Floats:
    """Return sparse unit vectors (`column_count` × `feature_count`), mostly in the covariates of `terms`."""
    odds = np.full(column_count, UNSELECTED_ODDS)
    for term in terms:
        is_linear = term.kind == "linear" and len(term.columns) == 1
        np.maximum.at(odds, list(term.columns), LINEAR_ODDS if is_linear else NONLINEAR_ODDS)
    ranks = (rng.exponential(size=(column_count, feature_count)) / odds[:, None]).argsort(axis=0).argsort(axis=0)
    directions = rng.normal(size=ranks.shape) * (ranks < rng.integers(1, MAX_COLUMNS_PER_FEATURE + 1, feature_count))
    return np.asarray(directions / np.linalg.norm(directions, axis=0))
