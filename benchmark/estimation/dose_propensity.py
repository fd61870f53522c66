"""The generalized propensity score (GPS): the conditional distribution of a dose, over its quantile bins.

Regressions reduce the covariates to a few *dose indices*: the location and the spread of the transformed dose, and the
probability of any point mass. The bins' probabilities are then log-linear in products of functions of the dose with
functions of the indices (Lindsey's method). Each bin has its own intercept, so no shape is assumed: doses may be
skewed, bounded or discrete.
"""

from dataclasses import replace

import numpy as np

from ctbench.contracts import Booleans, DoseSample, Floats, Integers, Sample, Scaler
from ctbench.estimation.boosting import boost_outcome_model
from ctbench.estimation.dose_features import FeatureRows
from ctbench.estimation.dose_scale import DoseScale
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.kernel_ridge import RidgePath, select_penalty
from ctbench.estimation.regression import Predictor, compute_softmax

INDEX_FOLD_COUNT = 3
MAX_TILTING_ROWS = 10_000
TILTING_PENALTY = 1.0
SPREAD_RANGE = (0.4, 3.0)  # relative to the mean spread
POINT_MASS_RANGE = (0.02, 0.98)
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 30, 0.01  # the tolerance is in log likelihood


class DosePropensity:
    """Estimates P(dose in bin b | x) for each bin of a `DoseScale`.

    Args:
        train: The training rows.
        features: Their features.
        scale: Defines the m bins.

    Attributes:
        training_indices: The dose indices of `train` (n × q), each from regressions that were not fitted on its row.
    """

    def __init__(self, train: DoseSample, features: FeatureRows, scale: DoseScale) -> None:
        regression = _IndexRegression(train, features)
        transformed, is_point_mass = scale.transform(train.dose), scale.is_point_mass(train.dose)
        location = regression.add_target(transformed, use_trees=True)
        deviations = np.abs(transformed - location)
        indices = [location, regression.add_target(deviations / (deviations.mean() or 1.0), use_trees=False)]
        if scale.point_mass is not None:
            indices.append(regression.add_target(is_point_mass.astype(float), use_trees=True))
        self._models, self.training_indices = regression.models, np.column_stack(indices)
        self._location_range = float(location.min()), float(location.max())

        rows = np.random.default_rng(0).permutation(len(train))[:MAX_TILTING_ROWS]
        terms = self._expand_indices(self.training_indices[rows])
        self._scaler = Scaler.standard(terms)
        self._intercepts, self._coefficients = _fit_tilting(
            self._scaler.apply(terms),
            scale.assign_bins(train.dose[rows]),
            scale.average_by_bin(lambda dose: _compute_statistics(dose, scale)),
            train.relative_weights[rows],
        )

    def predict_indices(self, features: FeatureRows) -> Floats:
        """Return the dose indices (n × q) of the rows with these `features`."""
        inputs = features.stack_tree_inputs(), features.stack_smooth_features()
        return np.column_stack([np.mean([model(*inputs) for model in models], axis=0) for models in self._models])

    def predict_probabilities(self, indices: Floats) -> Floats:
        """Return the probability of each bin (n × m), from the dose `indices` (n × q)."""
        terms = self._scaler.apply(self._expand_indices(indices))
        return compute_softmax(self._intercepts + terms @ self._coefficients)

    def _expand_indices(self, indices: Floats) -> Floats:
        """Return the terms of the log-linear model, among which are the natural parameters of a normal dose."""
        location, precision = np.clip(indices[:, 0], *self._location_range), np.clip(indices[:, 1], *SPREAD_RANGE) ** -2
        mass_probabilities = np.clip(indices[:, 2:], *POINT_MASS_RANGE)
        mass_logits = np.log(mass_probabilities / (1 - mass_probabilities))
        return np.column_stack([location, location**2, precision, location * precision, mass_logits])


class _FoldModel:
    """A ridge regression on the smooth features, which trees on the covariates may continue."""

    def __init__(self, intercept: float, coefficients: Floats) -> None:
        self.intercept, self.coefficients = intercept, coefficients
        self.trees: Predictor | None = None

    def __call__(self, x: Floats, features: Floats) -> Floats:
        predictions = self.intercept + features @ self.coefficients
        return predictions if self.trees is None else self.trees(np.column_stack([x, predictions]))[:, 0]


class _IndexRegression:
    """Cross-fits regressions of several targets on the same rows, so that the GPS is calibrated on held-out indices."""

    def __init__(self, train: DoseSample, features: FeatureRows) -> None:
        self.x, self.features = features.stack_tree_inputs(), features.stack_smooth_features()
        self.models: list[list[_FoldModel]] = []
        folds = assign_folds(train.t, INDEX_FOLD_COUNT, np.random.default_rng(0), train.clusters)
        if not folds.any():  # a single cluster can only be split by rows
            folds = np.arange(len(train)) % INDEX_FOLD_COUNT
        self.folds: list[tuple[Booleans, DoseSample, Floats, RidgePath]] = []
        for fold in np.unique(folds):
            mask = (folds != fold) | (len(train) == 1)
            rows = train.take(mask)
            center = rows.compute_mean(self.features[mask])
            path = RidgePath((self.features[mask] - center) * np.sqrt(rows.relative_weights)[:, None], rows.clusters)
            self.folds.append((mask, rows, center, path))

    def add_target(self, target: Floats, *, use_trees: bool) -> Floats:
        """Append the folds' models of `target` (n) to `models`, and return their held-out predictions (n)."""
        predictions, models, penalty = target.copy(), list[_FoldModel](), None
        for mask, rows, center, path in self.folds:
            mean = float(rows.compute_mean(target[mask]))
            y = np.sqrt(rows.relative_weights) * (target[mask] - mean)
            if penalty is None:
                errors = path.estimate_errors(y[:, None])[:, 0]
                penalty = select_penalty(errors)
            coefficients = path.compute_coefficients(y, penalty)
            model = _FoldModel(mean - float(center @ coefficients), coefficients)
            if use_trees:
                residuals = y - path.x @ coefficients
                optimism = max(float(errors.min() / (residuals @ residuals or 1.0)), 1.0)
                smooth_predictions = model(self.x[mask], self.features[mask])
                model.trees = boost_predictions(
                    self.x[mask], smooth_predictions, replace(rows, y=target[mask]), optimism
                )
                use_trees = bool(models) or model.trees is not None  # the first fold decides whether to go on trying
            predictions[~mask] = model(self.x[~mask], self.features[~mask])
            models.append(model)
        self.models.append(models)
        return predictions


def boost_predictions(inputs: Floats, predictions: Floats, train: Sample, optimism: float) -> Predictor | None:
    """Continue a smooth regression with trees.

    Args:
        inputs: What the trees may split on (n × d).
        predictions: The regression's predictions of `train.y` (n).
        train: The rows on which it was fitted.
        optimism: The ratio of its squared error on new rows to that on `train`.

    Returns:
        A function from `inputs` with the predictions as a last column to better predictions (n × 1), or None if trees
        do not help on validation rows.
    """
    x, t = np.column_stack([inputs, predictions]), np.zeros(len(train), int)
    rows = Sample(x, t, train.y, 1, clusters=train.clusters, weights=train.weights)
    model = boost_outcome_model(_copy_last_column, rows, optimism)
    return None if model is _copy_last_column else model


def _copy_last_column(x: Floats) -> Floats:
    return x[:, -1:].copy()


def _compute_statistics(dose: Floats, scale: DoseScale) -> Floats:
    """Return the functions of `dose` (n × r) whose conditional means the GPS matches."""
    transformed = scale.transform(dose)
    columns = [transformed, transformed**2 / 2, np.tanh(2 * transformed)]
    if scale.point_mass is not None:
        columns.append(2.0 * scale.is_point_mass(dose))
    return np.column_stack(columns)


def _fit_tilting(terms: Floats, bins: Integers, statistics: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Fit P(b | x) ∝ exp(c[b] + terms(x) B statistics[b]) by penalized maximum likelihood, with Newton's method.

    Args:
        terms: The rows' standardized terms (n × f).
        bins: The rows' bins (n).
        statistics: The bins' functions of the dose (m × r).
        weights: The rows' weights (n).

    Returns:
        The intercepts c (m), and the coefficients B statisticsᵀ (f × m).
    """
    (row_count, term_count), (bin_count, statistic_count) = terms.shape, statistics.shape
    weighted_terms = terms * weights[:, None]
    # A pseudo-count keeps the intercept of an empty bin finite.
    counts = np.bincount(bins, weights, bin_count) + 0.1
    counts *= weights.sum() / counts.sum()
    observed = np.concatenate([counts, (weighted_terms.T @ statistics[bins]).ravel()])
    penalties = np.repeat([1e-6, TILTING_PENALTY], [bin_count, term_count * statistic_count])
    term_products = (weighted_terms[:, :, None] * terms[:, None, :]).reshape(row_count, -1)
    statistic_products = (statistics[:, :, None] * statistics[:, None, :]).reshape(bin_count, -1)

    def unpack(parameters: Floats) -> tuple[Floats, Floats]:
        return parameters[:bin_count], parameters[bin_count:].reshape(term_count, -1) @ statistics.T

    def evaluate(parameters: Floats) -> tuple[float, Floats]:
        intercepts, coefficients = unpack(parameters)
        logits = intercepts + terms @ coefficients
        maxima = logits.max(axis=1)
        odds = np.exp(logits - maxima[:, None])
        totals = odds.sum(axis=1)
        loss = weights @ (maxima + np.log(totals)) - observed @ parameters + penalties @ parameters**2 / 2
        return float(loss), odds / totals[:, None]

    parameters = np.concatenate([np.log(counts), np.zeros(term_count * statistic_count)])
    loss, probabilities = evaluate(parameters)
    for _ in range(MAX_NEWTON_STEPS):
        # The Hessian is the sum over rows of the sufficient statistics' covariance, E[ssᵀ] − E[s] E[s]ᵀ.
        term_means = (terms[:, :, None] * (probabilities @ statistics)[:, None, :]).reshape(row_count, -1)
        means = np.hstack([probabilities, term_means])
        cross = ((probabilities.T @ weighted_terms)[:, :, None] * statistics[:, None, :]).reshape(bin_count, -1)
        products = term_products.T @ probabilities @ statistic_products
        products = products.reshape(term_count, term_count, statistic_count, -1).transpose(0, 2, 1, 3)
        moments = np.block([[np.diag(weights @ probabilities), cross], [cross.T, products.reshape(cross.shape[1], -1)]])
        gradient = weights @ means - observed + penalties * parameters
        step = np.linalg.solve(moments - means.T @ (means * weights[:, None]) + np.diag(penalties), gradient)
        if gradient @ step < NEWTON_TOLERANCE:
            break
        while (candidate := evaluate(parameters - step))[0] > loss and np.abs(step).max() > 1e-8:
            step /= 2
        parameters, (loss, probabilities) = parameters - step, candidate
    return unpack(parameters)
