"""The zero-inflated Dirichlet-process mixture of Oganisian, Mitra and Roy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ctbench.contracts import Floats, Integers, Limits, Method, Sample, parameter
from ctbench.contracts.model import compute_effects
from ctbench.methods.mixture.chain import Chain, CovariateEncoder, MixtureDraw, build_default_prior
from ctbench.methods.mixture.kernels import compute_log_densities
from ctbench.methods.mixture.summaries import select_least_squares_clustering, summarize_convergence
from ctbench.methods.mixture.two_part import POSITIVE_DESCRIPTION, PositiveDistribution, TwoPartOutcome

MAX_DIAGNOSTIC_ROWS = 500
MAX_LABEL_DRAWS = 100  # that are kept for `clustering`
BURN_IN, ZERO_INFLATED_BURN_IN = 100, 400  # with a long tail, surplus clusters distort the mean until they empty


@dataclass
class DPMixture(Method):
    """A Dirichlet-process mixture of covariates, arm and a zero-inflated outcome, sampled by exact MCMC.

    Within a cluster the outcome is zero with logistic probability and otherwise normal or log-normal, the arm is
    multinomial logistic, and the covariates are independent. A prediction weights each cluster's regression by the
    cluster's posterior probability given the covariates and the arm.
    """

    name = "dp_mixture"
    citation = (
        "Oganisian, Mitra and Roy (2021). A Bayesian nonparametric model for zero-inflated outcomes. Biometrics 77."
    )
    revision = 3
    limits = Limits(max_rows=100_000)
    cost = 1.0

    positive: PositiveDistribution = parameter("auto", POSITIVE_DESCRIPTION)
    chains: int = parameter(4, "Markov chains", at_least=1, at_most=64)
    burn_in: int | None = parameter(
        None, "Sweeps discarded from each chain; none means 400 for a zero-inflated outcome, else 100", at_least=0
    )
    samples: int = parameter(50, "Posterior draws kept from each chain", at_least=4)
    thin: int = parameter(2, "Sweeps per kept draw", at_least=1)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.encoder = CovariateEncoder.from_sample(train)
        self.outcome = TwoPartOutcome.fit(train, self.encoder.build_design(train.x, train.t), self.positive)
        self.layout = self.encoder.get_layout(self.outcome)
        data = self.encoder.encode_rows(train.x, train.t, *self.outcome.encode(train.y))
        prior = build_default_prior(data, self.layout, self.outcome)

        burn_in = self.burn_in
        if burn_in is None:
            burn_in = ZERO_INFLATED_BURN_IN if train.outcome_kind == "zero_inflated" else BURN_IN
        self.mixtures: list[MixtureDraw] = []
        label_draws, cluster_counts = [], []
        label_interval = math.ceil(self.chains * self.samples / MAX_LABEL_DRAWS)
        for rng in np.random.default_rng(seed).spawn(self.chains):
            chain = Chain(data, self.layout, prior, rng)
            for sweep_number in range(1 - burn_in, self.samples * self.thin + 1):
                chain.run_sweep()
                if sweep_number > 0 and sweep_number % self.thin == 0:
                    if len(self.mixtures) % label_interval == 0:
                        label_draws.append(chain.labels.astype(np.int32))
                    self.mixtures.append(chain.draw_mixture())
                    cluster_counts.append(len(chain.clusters))
        source_order = slice(None) if train.ids is None else np.argsort(train.ids, kind="stable")
        self.label_draws = np.array(label_draws)[:, source_order]
        self.mean_cluster_count = float(np.mean(cluster_counts))
        self.diagnostic_x = train.x[:: math.ceil(len(train) / MAX_DIAGNOSTIC_ROWS)].copy()

    def sample_outcomes(self, x: Floats) -> Floats:
        """Return posterior draws of E[y | a, l] = Σₖ Wₖ(a, l) (1 − expit(z·γₖ)) meanₖ(z).

        Args:
            x: The covariates l (n × d).

        Returns:
            The expected outcome for each draw, row and arm a (draws × n × k).
        """

        def compute_mean(weights: Floats, zero_probabilities: Floats, locations: Floats, phi: Floats) -> Floats:
            nonzero_means = self.outcome.compute_nonzero_mean(locations, phi)
            return np.asarray((weights * (1 - zero_probabilities) * nonzero_means).sum(axis=0))

        return self._reduce_clusters(x, compute_mean)

    def sample_average_effects(self, x: Floats) -> Floats:
        """Return posterior draws of the average treatment effects against arm 0.

        Args:
            x: The covariates of the rows to average over (n × d).

        Returns:
            The average effect for each draw and each arm but the first (draws × (k − 1)).
        """
        return compute_effects(self.sample_outcomes(x).mean(axis=1))

    def sample_zero_probabilities(self, x: Floats) -> Floats:
        """Return posterior draws of P(y = 0 | a, l).

        Args:
            x: The covariates l (n × d).

        Returns:
            The probability of a zero outcome for each draw, row and arm a (draws × n × k).
        """
        return self._reduce_clusters(x, lambda weights, probabilities, _, __: (weights * probabilities).sum(axis=0))

    def sample_predictive(self, x: Floats, seed: int = 0) -> Floats:
        """Return draws from the posterior predictive distribution of the potential outcomes.

        Args:
            x: The covariates (n × d).
            seed: The seed of the simulation.

        Returns:
            One simulated outcome for each posterior draw, row and arm (draws × n × k).
        """
        rng, rows = np.random.default_rng(seed), np.arange(len(x))

        def simulate_outcomes(weights: Floats, zero_probabilities: Floats, locations: Floats, phi: Floats) -> Floats:
            labels = (weights.cumsum(axis=0)[:-1] < rng.random(len(x))).sum(axis=0)
            magnitudes = locations[labels, rows] + np.sqrt(phi[labels, 0]) * rng.standard_normal(len(x))
            is_zero = rng.random(len(x)) < zero_probabilities[labels, rows]
            return np.where(is_zero, 0.0, self.outcome.decode_magnitudes(magnitudes))

        return self._reduce_clusters(x, simulate_outcomes)

    def clustering(self) -> Integers:
        """Return the posterior draw of the clustering that is nearest to the mean co-clustering matrix.

        Returns:
            Each training row's cluster (n), in the order of the source table. Cluster 0 is the largest.
        """
        return select_least_squares_clustering(self.label_draws)

    def diagnostics(self) -> dict[str, float]:
        """Return convergence diagnostics.

        Returns:
            The largest `r_hat` and the smallest `effective_sample_size` among the average treatment effects, and the
            posterior mean number of `clusters`.
        """
        traces = self.sample_average_effects(self.diagnostic_x).T.reshape(-1, self.chains, self.samples)
        return summarize_convergence(list(traces)) | {"clusters": self.mean_cluster_count}

    def _reduce_clusters(self, x: Floats, reduce: Callable[[Floats, Floats, Floats, Floats], Floats]) -> Floats:
        """Return the result of `reduce` (n) for each posterior draw and arm (draws × n × k).

        It receives the weights Wₖ ∝ nₖ p(l | k) p(a | l, k), the zero probabilities expit(z·γₖ) and the locations
        z·βₖ (each clusters × n), and the variances φₖ (clusters × 1).
        """
        layout, unused_outcomes = self.layout, np.zeros(len(x))
        results = np.empty((len(self.mixtures), len(x), layout.n_arms))
        for arm in range(layout.n_arms):
            data = self.encoder.encode_rows(x, np.full(len(x), arm), unused_outcomes, unused_outcomes)
            for draw, mixture in enumerate(self.mixtures):
                log_densities = compute_log_densities(mixture.clusters, layout, data, False)
                weights = mixture.weights[:, None] * np.exp(log_densities - log_densities.max(axis=0))
                beta, gamma = mixture.clusters[:, : layout.p], mixture.clusters[:, layout.gamma : layout.eta]
                zero_probabilities = expit(gamma @ data.z) if layout.has_zeros else np.zeros_like(weights)
                phi = mixture.clusters[:, layout.phi, None]
                results[draw, :, arm] = reduce(weights / weights.sum(axis=0), zero_probabilities, beta @ data.z, phi)
        return results
