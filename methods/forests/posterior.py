"""Posterior sampling for a sum of forests, prediction from the draws, and the base class of `bart` and `bcf`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Integers, Intervals, Method, Sample
from ctbench.contracts.model import compute_effects
from ctbench.contracts.types import stored_as
from ctbench.methods.forests.chain import Chain, TrainingData
from ctbench.methods.forests.draws import ForestDraws
from ctbench.methods.forests.kernels import PADDING
from ctbench.methods.forests.model import Bins, Forest, Link, encode_arms
from ctbench.methods.mixture.summaries import summarize_convergence

CHUNK_ROWS = 512  # rows that are predicted together
MAX_DIAGNOSTIC_ROWS = 256
SAMPLES_DESCRIPTION = "Posterior draws kept, over all chains"
SPARSE_DESCRIPTION = "Whether the split variables have a sparse Dirichlet prior"


@stored_as("mcmc_schedule")
@dataclass(frozen=True)
class Schedule:
    """The number and length of an MCMC sampler's chains.

    Attributes:
        chains: The number of independent chains.
        burn_in: The number of sweeps that each chain discards at its start.
        samples: The number of draws to keep, over all chains.
        thin: The number of sweeps for each draw that is kept.
    """

    chains: int
    burn_in: int
    samples: int
    thin: int


@stored_as("forest_posterior")
@dataclass(frozen=True, eq=False)
class Posterior:
    """Posterior draws of each arm's expected outcome as a function of the covariates. Create it with `sample`.

    The chains are interleaved: draw i comes from chain i modulo the number of chains.

    Attributes:
        forests: The forests' priors.
        trees: The draws of each forest.
        bins: The discretisation of the covariates.
        link: The map from the forests' sum to the expected outcome.
        n_arms: The number of arms, k.
        schedule: The schedule that the draws were sampled with.
        diagnostic_x: The covariates of up to 256 training rows, over which `diagnostics` averages the effects.
    """

    forests: Sequence[Forest]
    trees: Sequence[ForestDraws]
    bins: Bins
    link: Link
    n_arms: int
    schedule: Schedule
    diagnostic_x: Floats

    @classmethod
    def sample(cls, train: Sample, forests: Sequence[Forest], schedule: Schedule, seed: int) -> Self:
        """Sample the posterior of a sum of forests by MCMC.

        Args:
            train: The training rows. A binary outcome has a probit link, and any other has normal noise.
            forests: The priors of the forests that are summed.
            schedule: The number and length of the chains.
            seed: The seed from which each chain's random number generator is spawned.

        Returns:
            A posterior with `schedule.samples` draws.
        """
        bins, link = Bins.from_covariates(train.x), Link.from_sample(train)
        data = TrainingData(bins(train.x), train.t, train.y, train.n_arms, link)
        draws = {}
        for chain_index, rng in enumerate(np.random.default_rng(seed).spawn(min(schedule.chains, schedule.samples))):
            chain = Chain(data, forests, rng)
            chain.run_burn_in(schedule.burn_in)
            for draw_index in range(chain_index, schedule.samples, schedule.chains):
                chain.run_sweeps(schedule.thin)
                draws[draw_index] = chain.encode_draw()

        splits, constants = zip(*(draws[index] for index in range(schedule.samples)), strict=True)
        trees = list(map(ForestDraws.from_splits, zip(*splits, strict=True), np.transpose(constants), strict=True))
        diagnostic_x = train.x[:: math.ceil(len(train) / MAX_DIAGNOSTIC_ROWS)].copy()
        return cls(tuple(forests), trees, bins, link, train.n_arms, schedule, diagnostic_x)

    def draws(self, x: Floats) -> Floats:
        """Return the posterior draws of the expected potential outcomes.

        Args:
            x: The covariates (n × d).

        Returns:
            The expected outcome for each draw, row and arm (draws × n × k).
        """
        return np.concatenate(list(self._iterate_chunks(x)), axis=1)

    def mean(self, x: Floats) -> Floats:
        """Return the posterior mean of the potential outcomes, without holding all rows' draws in memory.

        Args:
            x: The covariates (n × d).

        Returns:
            The expected outcome for each row and arm (n × k).
        """
        return np.concatenate([chunk.mean(axis=0) for chunk in self._iterate_chunks(x)])

    def moments(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the posterior means of the potential outcomes and the posterior variances of the effects.

        Args:
            x: The covariates (n × d).

        Returns:
            The outcomes' means (n × k), the variances of the CATEs against arm 0 (n × (k − 1)), and the variances of
            their averages over the rows of `x` (k − 1).
        """
        means, variances, totals = [], [], []
        for chunk in self._iterate_chunks(x):
            effects = compute_effects(chunk)
            means.append(chunk.mean(axis=0))
            variances.append(effects.var(axis=0, ddof=1))
            totals.append(effects.sum(axis=1))
        return np.concatenate(means), np.concatenate(variances), np.var(np.sum(totals, 0) / len(x), axis=0, ddof=1)

    def intervals(self, x: Floats) -> Intervals:
        """Return equal-tailed 95% credible intervals for the effects against arm 0.

        Args:
            x: The covariates (n × d).

        Returns:
            Intervals for the CATEs (n × (k − 1)) and for their averages over the rows of `x` (k − 1).
        """
        chunk_intervals, totals = [], []
        for effects in map(compute_effects, self._iterate_chunks(x)):
            chunk_intervals.append(Intervals.from_draws(effects))
            totals.append(effects.sum(axis=1, keepdims=True))
        average = Intervals.from_draws(np.sum(totals, axis=0) / len(x))
        low, high = np.concatenate([(intervals.low, intervals.high) for intervals in chunk_intervals], axis=1)
        return Intervals(low, high, average.average_low, average.average_high)

    def diagnostics(self) -> dict[str, float]:
        """Return convergence diagnostics of the average treatment effects.

        Returns:
            The largest `r_hat` and the smallest `effective_sample_size` among the effects. The dictionary is empty if
            a chain has fewer than four draws, or if no effect varies between draws.
        """
        chain_count, length = self.schedule.chains, self.schedule.samples // self.schedule.chains
        averages = compute_effects(self.draws(self.diagnostic_x)).mean(axis=1)[: chain_count * length]
        traces = [trace.reshape(length, chain_count).T for trace in averages.T if length >= 4 and np.ptp(trace) > 0]
        return summarize_convergence(traces) if traces else {}

    def _iterate_chunks(self, x: Floats) -> Iterator[Floats]:
        """Yield draws of the expected outcomes (draws × rows × k), for up to `CHUNK_ROWS` rows at a time."""
        for start in range(0, max(len(x), 1), CHUNK_ROWS):
            bins = self.bins(x[start : start + CHUNK_ROWS])
            sums = self._sum_forests(np.pad(bins, ((0, 0), (0, -bins.shape[1] % PADDING))))
            yield self.link.to_outcomes(sums[:, :, : bins.shape[1]]).transpose(1, 2, 0)

    def _sum_forests(self, bins: Integers) -> Integers:
        """Return the sum of the forests under each arm (k × draws × n)."""
        n = bins.shape[1]
        sums = np.zeros((self.n_arms, self.schedule.samples, n), self.trees[0].constants.dtype)
        for forest, draws in zip(self.forests, self.trees, strict=True):
            arms = slice(None) if forest.arm is None else slice(forest.arm, forest.arm + 1)
            if forest.sees_arm:
                for arm in range(self.n_arms)[arms]:
                    sums[arm] += draws.predict(np.vstack([bins, encode_arms(np.full(n, arm), self.n_arms)]))
            else:
                sums[arms] += draws.predict(bins)
        return sums


class ForestMethod(Method):
    """The base class of methods that predict from a `Posterior`. A subclass's `fit` sets `posterior`."""

    posterior: Posterior

    def transform_covariates(self, x: Floats) -> Floats:
        """Return the forests' input columns for the covariates `x` (n × d)."""
        return x

    def sample_outcomes(self, x: Floats) -> Floats:
        return self.posterior.draws(self.transform_covariates(x))

    def predict_outcomes(self, x: Floats) -> Floats:
        return self.posterior.mean(self.transform_covariates(x))

    def predict_intervals(self, x: Floats) -> Intervals:
        return self.posterior.intervals(self.transform_covariates(x))

    def diagnostics(self) -> dict[str, float]:
        return self.posterior.diagnostics()
