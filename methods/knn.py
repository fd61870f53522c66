"""Nearest neighbours per arm, through scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast

import numpy as np
from optuna.distributions import CategoricalDistribution, IntDistribution
from sklearn.neighbors import KNeighborsRegressor

from ctbench.contracts import Floats, Method, Sample, parameter
from ctbench.methods.preprocessing import fit_covariate_scaler, scale_to_effective_size

MAX_NEIGHBOUR_PAIRS = 2_000_000  # held in memory at once


@dataclass
class KNN(Method):
    """The mean outcome of the k nearest rows in each arm.

    Sampling weights are scaled to sum to an arm's effective sample size, and a neighbourhood grows until its total
    weight is k. A weighted mean of a fixed number of rows would be biased toward the unweighted mean.
    """

    name = "knn"
    revision = 2
    citation = "Crump, Hotz, Imbens and Mitnik (2008). Nonparametric tests for treatment effect heterogeneity. REStat."
    search_space = {"k": IntDistribution(3, 60, log=True), "weights": CategoricalDistribution(["uniform", "distance"])}
    takes_weights = True
    cost = 0.005

    k: int = parameter(15, "Neighbours per arm; a smaller arm uses all of its rows", at_least=1)
    weights: Literal["uniform", "distance"] = parameter("uniform", "Equal or inverse-distance weights of neighbours")

    weighted_arms = cast(Sequence[tuple[Floats, Floats]], ())  # each arm's outcomes and sampling weights, if any

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler = fit_covariate_scaler(train)
        x = self.scaler.apply(train.x)
        masks = [train.t == arm for arm in range(train.n_arms)]
        build_model = partial(KNeighborsRegressor, weights=self.weights, algorithm="brute")
        self.models = [build_model(min(self.k, mask.sum())).fit(x[mask], train.y[mask]) for mask in masks]
        if train.weights is not None:
            self.weighted_arms = [(train.y[mask], scale_to_effective_size(train.weights[mask])) for mask in masks]

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        if not self.weighted_arms:
            return np.column_stack([model.predict(x) for model in self.models])
        arms = zip(self.models, self.weighted_arms, strict=True)
        return np.column_stack([self._predict_weighted(model, x, *arm, model.n_neighbors) for model, arm in arms])

    def _predict_weighted(
        self, model: KNeighborsRegressor, x: Floats, y: Floats, weights: Floats, count: int
    ) -> Floats:
        """Return the weighted means of `y` near `x`. Where `count` neighbours weigh less than k, use more of them."""
        if len(x) > 1 and len(x) * count > MAX_NEIGHBOUR_PAIRS:
            halves = np.array_split(x, 2)
            return np.concatenate([self._predict_weighted(model, half, y, weights, count) for half in halves])
        distances, neighbours = model.kneighbors(x, count)
        cumulative_weights = np.minimum(weights[neighbours].cumsum(axis=1), self.k)
        contributions = np.diff(cumulative_weights, axis=1, prepend=0)  # partial for the farthest neighbour
        if self.weights == "distance":  # as in scikit-learn, exact matches exclude all other rows
            with np.errstate(divide="ignore"):
                contributions *= np.where(distances[:, :1] == 0, distances == 0, 1 / distances)
        means = np.average(y[neighbours], axis=1, weights=contributions)
        is_incomplete = cumulative_weights[:, -1] < self.k
        if count < len(y) and is_incomplete.any():
            means[is_incomplete] = self._predict_weighted(model, x[is_incomplete], y, weights, min(4 * count, len(y)))
        return np.asarray(means)
