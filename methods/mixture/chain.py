"""A Markov chain over the Dirichlet-process mixture: its encoded data, its default prior and its Gibbs sweep."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Integers, Sample, Scaler
from ctbench.contracts.types import stored_as
from ctbench.methods.mixture import kernels
from ctbench.methods.mixture.kernels import Data, Layout, Prior
from ctbench.methods.mixture.two_part import TwoPartOutcome, build_design_matrix, fit_pooled_regression

MAX_LEVELS = 6  # a covariate with more distinct values is modelled as normal
MAX_LOG_VARIANCE = 4.0  # the bound on φ for log-normal magnitudes, in units of the variance of the log outcome
INITIAL_CLUSTERS = 8  # more than are likely, since the sampler empties a cluster more easily than it creates one
INITIAL_UPDATES = 10  # of the cluster parameters, before the first update of the labels
PREDICTIVE_CLUSTERS = 3  # draws from G₀ that approximate the new-cluster term of the predictive distribution


@stored_as("mixture_covariates")
@dataclass(frozen=True, eq=False)
class CovariateEncoder:
    """The classification of covariates as normal or categorical. Constant covariates are omitted.

    Attributes:
        scaler: The scaler of all covariates.
        normal_columns: The indices of the normal covariates.
        levels_by_column: The sorted training values of each categorical covariate, by its index.
        n_arms: The number of arms.
    """

    scaler: Scaler
    normal_columns: list[int]
    levels_by_column: dict[int, Floats]
    n_arms: int

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        """Classify the covariates of `sample` by their numbers of distinct values."""
        distinct_values = dict(enumerate(map(np.unique, sample.x.T)))
        normal = [column for column, values in distinct_values.items() if len(values) > MAX_LEVELS]
        categorical = {column: values for column, values in distinct_values.items() if 1 < len(values) <= MAX_LEVELS}
        return cls(Scaler.from_covariates(sample), normal, categorical, sample.n_arms)

    def get_layout(self, outcome: TwoPartOutcome) -> Layout:
        """Return the layout of a cluster's parameters for these covariates and `outcome`."""
        normal_count, level_counts = (
            len(self.normal_columns),
            [len(values) for values in self.levels_by_column.values()],
        )
        return build_layout(outcome.has_zeros, outcome.has_magnitudes, self.n_arms, normal_count, level_counts)

    def build_design(self, x: Floats, t: Integers | int) -> Floats:
        """Return the design matrix z (n × p) of the covariates `x` (n × d) and the arms `t` (n, or one for all)."""
        columns = [*self.normal_columns, *self.levels_by_column]
        return build_design_matrix(self.scaler.apply(x)[:, columns], t, self.n_arms)

    def encode_rows(self, x: Floats, t: Integers, is_zero: Floats, magnitudes: Floats) -> Data:
        """Return rows in the form that the kernels read.

        Args:
            x: The covariates (n × d). A categorical value that was not in the training rows takes the nearest level.
            t: The arms (n).
            is_zero: The outcome's zero indicators (n).
            magnitudes: The outcome's standardised magnitudes (n).
        """
        levels, start = np.empty((len(self.levels_by_column), len(x)), np.int64), 0
        for index, (column, values) in enumerate(self.levels_by_column.items()):
            levels[index] = start + np.searchsorted((values[1:] + values[:-1]) / 2, x[:, column])
            start += len(values)
        z = np.ascontiguousarray(self.build_design(x, t).T)
        return Data(z, levels, np.ascontiguousarray(t, np.int64), is_zero, magnitudes)


def build_layout(has_zeros: bool, has_magnitudes: bool, n_arms: int, n_normal: int, level_counts: list[int]) -> Layout:
    """Return the layout of a cluster's parameter vector.

    Args:
        has_zeros: Whether the outcome has a logistic model of zeros.
        has_magnitudes: Whether the outcome has a normal model of magnitudes.
        n_arms: The number of arms.
        n_normal: The number of normal covariates.
        level_counts: The number of levels of each categorical covariate.
    """
    q = 1 + n_normal + len(level_counts)
    p = q + n_arms - 1
    offsets = np.cumsum([p, p, (n_arms - 1) * q, n_normal, n_normal, sum(level_counts), 1]).tolist()
    return Layout(has_zeros, has_magnitudes, n_arms, n_normal, np.cumsum([0, *level_counts]), p, q, *offsets)


def build_default_prior(data: Data, layout: Layout, outcome: TwoPartOutcome) -> Prior:
    """Return a prior for `layout` that is centred on the pooled regression of the non-zero outcomes in `data`.

    That regression's residual variance scales the priors of β and φ. If `outcome` is log-normal, φ is bounded.
    """
    is_nonzero = data.is_zero == 0
    beta, variance = fit_pooled_regression(data.z.T[is_nonzero], data.magnitudes[is_nonzero])
    variance = max(variance, 1e-4)
    relative_variances = np.ones(layout.p)
    relative_variances[0], relative_variances[1 : layout.q] = 2.0, min(1.0, 2 / max(1, layout.q - 1))
    phi_bound = MAX_LOG_VARIANCE if outcome.is_lognormal else np.inf
    return Prior(beta, variance * relative_variances, phi_scale=variance / 2, phi_bound=phi_bound)


@stored_as("mixture_draw")
@dataclass(frozen=True, eq=False)
class MixtureDraw:
    """One posterior draw of the predictive mixture.

    Attributes:
        clusters: The parameter vectors of the occupied clusters, followed by draws from G₀ (clusters × parameters).
        weights: The size nₖ of each occupied cluster. The draws from G₀ share the weight α.
    """

    clusters: Floats
    weights: Floats


class Chain:
    """A Gibbs sampler over the cluster labels, the clusters' parameters and the concentration α.

    Args:
        data: The training rows.
        layout: The layout of a cluster's parameters.
        prior: The base measure G₀ and the prior of α.
        rng: The chain's random number generator.
    """

    def __init__(self, data: Data, layout: Layout, prior: Prior, rng: np.random.Generator) -> None:
        self.data, self.layout, self.prior, self.rng = data, layout, prior, rng
        self.labels = _initialize_labels(np.vstack([data.z[1 : layout.q], data.magnitudes]).T, rng)
        self.clusters, self.alpha = self.draw_prior_clusters(self.labels.max() + 1), 1.0
        for _ in range(INITIAL_UPDATES):
            kernels.update_clusters(self.clusters, self.labels, layout, prior, data, rng)

    def draw_prior_clusters(self, count: int) -> Floats:
        """Return `count` parameter vectors that are drawn from G₀ (count × parameters)."""
        clusters = np.empty((count, self.layout.parameter_count))
        for parameters in clusters:
            kernels.draw_from_prior(parameters, self.layout, self.prior, self.rng)
        return clusters

    def run_sweep(self) -> None:
        """Update the labels, then the clusters' parameters, then α."""
        arguments = self.layout, self.prior, self.data, self.rng
        self.clusters = kernels.update_labels(self.clusters, self.labels, self.alpha, *arguments)
        kernels.update_clusters(self.clusters, self.labels, *arguments)
        self.alpha = self._draw_concentration()

    def draw_mixture(self) -> MixtureDraw:
        """Return the current clusters, with new draws from G₀ for the new-cluster term."""
        weights = np.append(np.bincount(self.labels), np.full(PREDICTIVE_CLUSTERS, self.alpha / PREDICTIVE_CLUSTERS))
        return MixtureDraw(np.vstack([self.clusters, self.draw_prior_clusters(PREDICTIVE_CLUSTERS)]), weights)

    def _draw_concentration(self) -> float:
        """Draw α by the auxiliary-variable update of Escobar and West (1995)."""
        n, shape = len(self.labels), self.prior.alpha_shape + len(self.clusters)
        rate = self.prior.alpha_rate - np.log(self.rng.beta(self.alpha + 1, n))
        odds = (shape - 1) / (n * rate)
        return float(self.rng.standard_gamma(shape - (self.rng.random() * (1 + odds) > odds)) / rate)


def _initialize_labels(points: Floats, rng: np.random.Generator) -> Integers:
    """Return the labels after five iterations of k-means from random centres, so that chains start dispersed."""
    centers = points[rng.permutation(len(points))[:INITIAL_CLUSTERS]]
    for _ in range(5):
        labels = np.unique(((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1), return_inverse=True)[1]
        centers = np.array([points[labels == cluster].mean(axis=0) for cluster in range(labels.max() + 1)])
    return labels.astype(np.int64)
