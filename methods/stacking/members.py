"""The members of `ensemble`: when each applies, its settings, and its posterior uncertainty once it is fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ctbench.contracts import Fit, Floats, Method, Model, Sample, Scaler
from ctbench.contracts.model import compute_effects
from ctbench.contracts.types import stored_as
from ctbench.estimation.gaussian_process import GaussianProcess
from ctbench.estimation.matern_kernel import MaternKernel
from ctbench.estimation.stacked_outcomes import (
    MAX_PROCESS_COLUMNS,
    MIN_PROCESS_UNITS,
    PROCESS_BATCH_SIZE,
    PROCESS_STEP_COUNT,
)
from ctbench.methods.bart import BART
from ctbench.methods.dp_mixture import DPMixture
from ctbench.methods.forests import Schedule
from ctbench.methods.stacking.basis_expansion import BasisExpansion
from ctbench.methods.stacking.cross_validation import build_fold_masks, predict_in_chunks, split_into_chunks
from ctbench.methods.stacking.index_model import IndexModel

MAX_MIXTURE_ROWS, MAX_MIXTURE_COEFFICIENTS = 10_000, 120
EARLY_STOPPING_FOLDS = 8  # each network uses a different one as its validation set
GP_ERROR_SCALE = 1.3  # since the posterior treats the learnt kernel as known; calibrated on `random_networks`


@stored_as("network_average")
@dataclass
class NetworkAverage(Method):
    """The average of up to `count` TARNets, each of which holds out different rows for early stopping."""

    count: int
    networks: list[Method] = field(init=False)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.fit_many([Fit(self, train, validation, seed)])

    @classmethod
    def fit_many(cls, fits: Sequence[Fit[Self]]) -> None:
        from ctbench.methods.tarnet import TARNet  # torch takes seconds to import

        network_fits = []
        for fit in fits:
            masks = build_fold_masks(fit.train, EARLY_STOPPING_FOLDS, fit.seed) or [np.zeros(len(fit.train), bool)]
            fit.method.networks = []
            for index, mask in enumerate(masks[: fit.method.count]):
                network_fits.append(Fit(TARNet(), fit.train.take(~mask), fit.train.take(mask), fit.seed + index))
                fit.method.networks.append(network_fits[-1].method)
        TARNet.fit_many(network_fits)

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.asarray(np.mean([network.predict_outcomes(x) for network in self.networks], axis=0))


@stored_as("matern_process")
@dataclass
class MaternProcess(Method):
    """A Gaussian process whose Matérn kernel is learnt in `step_count` steps, on minibatches of `batch_size` rows."""

    batch_size: int
    step_count: int

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.process = GaussianProcess.fit(MaternKernel.fit(train, rng, self.batch_size, self.step_count), train, rng)

    def predict_outcomes(self, x: Floats) -> Floats:
        return self.process(x)

    def predict_standard_errors(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the posterior standard deviations of the CATEs at `x` (n × (k − 1)) and of their averages (k − 1)."""
        arms = np.eye(self.process.basis_arms.shape[1])
        variances = [self.process.predict_variances(x, np.tile(arm - arms[0], (len(x), 1))) for arm in arms[1:]]
        return GP_ERROR_SCALE * np.sqrt(variances).T, np.sqrt(self.process.predict_average_effect_variances(x))

    def compute_factual_variance(self, sample: Sample) -> float:
        """Return the mean posterior variance of the expected outcomes of `sample`, under the observed arms."""
        return float(self.process.predict_variances(sample.x, np.eye(sample.n_arms)[sample.t]).mean())


@dataclass(frozen=True)
class SampledPosterior:
    """The posterior summaries of `MaternProcess`, for a `method` that has draws. They are clipped if `is_binary`."""

    method: Method
    is_binary: bool

    def predict_standard_errors(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the posterior standard deviations of the CATEs at `x` (n × (k − 1)) and of their averages (k − 1)."""
        standard_errors, totals = [], np.zeros(1)
        for draws in map(self.method.sample_outcomes, split_into_chunks(x)):
            effects = compute_effects(draws.clip(0, 1) if self.is_binary else draws)
            standard_errors.append(effects.std(axis=0, ddof=1))
            totals = totals + effects.sum(axis=1)
        return np.concatenate(standard_errors), np.std(totals / len(x), axis=0, ddof=1)

    def compute_factual_variance(self, sample: Sample) -> float:
        """Return the mean posterior variance of the expected outcomes of `sample`, under the observed arms."""
        draws = self.method.sample_outcomes(sample.x)[:, np.arange(len(sample)), sample.t]
        return float(draws.var(axis=0, ddof=1).mean())


def _is_mixture_applicable(sample: Sample) -> bool:
    """Return whether the outcome is zero-inflated, or positive and skewed, and the sample is small enough."""
    is_skewed = sample.y.min() > 0 and np.mean(Scaler.standard(sample.y).apply(sample.y) ** 3) > 1
    is_small = len(sample) <= MAX_MIXTURE_ROWS and sample.x.shape[1] * sample.n_arms <= MAX_MIXTURE_COEFFICIENTS
    return bool(is_small and (is_skewed or sample.outcome_kind == "zero_inflated"))


@dataclass(frozen=True)
class Member:
    """The specification of a base learner.

    Attributes:
        build_for_fold: Return the cheap configuration that is cross-validated.
        build_for_refit: Return the configuration that is fitted on all rows, given its number of chains.
        is_applicable: Return whether the member is used for a training sample.
        min_weight: The stacking weight below which the member is dropped.
    """

    build_for_fold: Callable[[], Method]
    build_for_refit: Callable[[int], Method]
    is_applicable: Callable[[Sample], bool] = lambda _: True
    min_weight: float = 0.0


# These always apply and have a posterior. The prior of the stacking weights favours the first.
CORE_MEMBERS = {
    "terms": Member(
        lambda: BasisExpansion(Schedule(chains=1, burn_in=150, samples=30, thin=4)),
        lambda chains: BasisExpansion(Schedule(chains, burn_in=300, samples=40 * chains, thin=7)),
    ),
    "trees": Member(
        lambda: BART(form="shared", trees=60, chains=1, burn_in=400, samples=50, thin=6),
        lambda chains: BART(form="shared", trees=60, chains=chains + 1, burn_in=600, samples=150, thin=12),
    ),
    "linear": Member(lambda: IndexModel(rounds=12), lambda _: IndexModel(rounds=12)),
    "log_link": Member(lambda: IndexModel(rounds=24, curved=True), lambda _: IndexModel(rounds=24, curved=True)),
}
MEMBERS = CORE_MEMBERS | {
    # Its effects are noisier than its factual errors suggest, so it helps only where it has a large weight.
    "gp": Member(
        lambda: MaternProcess(batch_size=200, step_count=20),
        lambda _: MaternProcess(PROCESS_BATCH_SIZE, PROCESS_STEP_COUNT),
        lambda sample: len(sample) >= MIN_PROCESS_UNITS and sample.x.shape[1] <= MAX_PROCESS_COLUMNS,
        min_weight=0.45,
    ),
    "mixture": Member(
        lambda: DPMixture(chains=1, burn_in=150, samples=20, thin=3),
        lambda chains: DPMixture(chains=min(chains, 3), burn_in=200, samples=30, thin=3),
        _is_mixture_applicable,
    ),
    "network": Member(
        lambda: NetworkAverage(1),
        lambda chains: NetworkAverage(min(chains, 4)),
        lambda sample: sample.outcome_kind == "binary" and sample.n_arms > 2,
    ),
}


@stored_as("ensemble_member")
@dataclass(frozen=True, eq=False)
class FittedMember:
    """A member that is refitted on all training rows.

    Attributes:
        model: The fitted model.
        weight: Its stacking weight.
        is_binary: Whether the outcome is binary, so that predictions are clipped to [0, 1].
    """

    model: Model
    weight: float
    is_binary: bool

    @classmethod
    def fit(cls, member: Member, weight: float, sample: Sample, seed: int) -> Self:
        """Fit `member` to `sample` from `seed`, with a number of chains in proportion to its stacking `weight`."""
        # A sample with few values needs few chains, and one with many rows makes them slow.
        total_chains = min(float(np.interp(sample.x.size, (1500, 8000), (3, 7))), max(2, 60_000 / len(sample)))
        method = member.build_for_refit(max(1, round(weight * total_chains)))
        return cls(Model.fit(method, sample, None, seed), weight, sample.outcome_kind == "binary")

    @property
    def posterior(self) -> MaternProcess | SampledPosterior | None:
        """The source of the member's posterior summaries, or None if it has no posterior."""
        method = self.model.method
        if isinstance(method, MaternProcess):
            return method
        return SampledPosterior(method, self.is_binary) if "draws" in method.offers(self.model.goal) else None

    def predict_outcomes(self, x: Floats) -> Floats:
        """Return the expected outcomes (n × k) at the scaled covariates `x` (n × d)."""
        return predict_in_chunks(self.model, x, is_binary=self.is_binary)
