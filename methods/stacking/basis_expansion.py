"""The member `terms` of `ensemble`: a Bayesian adaptive basis expansion, and its Markov chain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.special import log_ndtr, ndtr, ndtri_exp

from ctbench.contracts import Floats, Method, Sample, Scaler
from ctbench.contracts.sample import IDENTITY_SCALER
from ctbench.contracts.types import stored_as
from ctbench.methods.compilation.jit import Array
from ctbench.methods.forests import Schedule
from ctbench.methods.stacking import kernels

UNIT = 1024  # fixed-point steps in one standard deviation of the outcome, or of the probit's latent noise
MAX_TERMS = 150
MAX_MOVES, MIN_MOVES = 150, 50  # in a sweep
MAX_SWEEP_COST = 8_000_000  # moves × rows, beyond which a sweep has fewer moves
TERM_SCALE, PROBIT_TERM_SCALE = 0.18, 0.5  # the prior median of a term's standard deviation
MIN_NOISE_VARIANCE = 1e-4
# A number of terms is Poisson. These are the shape and scale of the gamma prior of its rate.
SHARED_RATE_PRIOR, ARM_RATE_PRIOR = (1.0, 10.0), (0.5, 4.0)
PILOT_SCHEDULE = Schedule(chains=1, burn_in=40, samples=12, thin=2)
VARIANCE_OFFSET = 0.15  # added to each row's relative noise variance, which bounds its weight
MAX_Z_SCORE = 8.0  # at which a standardised covariate is clipped


@stored_as("basis_expansion_draw")
@dataclass(frozen=True, eq=False)
class ExpansionDraw:
    """One posterior draw of the basis expansion.

    Attributes:
        terms: Records of `kernels.TERM`.
        factors: Records of `kernels.FACTOR` (terms × 3).
        coefficients: Each term's coefficient in each arm (terms × k).
    """

    terms: Array
    factors: Array
    coefficients: Floats

    def predict(self, columns: Array) -> Floats:
        """Return the sum of the terms under each arm (n × k), for `columns` (d × n) from `to_columns`."""
        sums = np.zeros((self.coefficients.shape[1], columns.shape[1]))
        kernels.add_terms(self.terms, self.factors, columns, self.coefficients, sums)
        return sums.T


def to_columns(x: Floats) -> Array:
    """Return `x` (n × d) as the contiguous float32 array (d × n) that the kernels read."""
    return np.ascontiguousarray(x.T, np.float32)


class Chain:
    """A Markov chain over the terms, their coefficients and the noise. It starts with only the arms' intercepts.

    Args:
        sample: The training rows, with standardised covariates and an outcome that is standardised or binary.
        weights: Each row's relative noise precision (n).
        rng: The chain's random number generator.
    """

    def __init__(self, sample: Sample, weights: Floats, rng: np.random.Generator) -> None:
        order, k = np.argsort(sample.t, kind="stable"), sample.n_arms
        self.rng, self.is_probit, self.n_arms = rng, sample.outcome_kind == "binary", k
        self.move_count = min(MAX_MOVES, max(MIN_MOVES, MAX_SWEEP_COST // len(sample)))
        self.signs = 2 * sample.y[order] - 1
        sqrt_weights = np.sqrt(weights[order] / weights.max()).round(3)
        starts, capacity = np.searchsorted(sample.t[order], np.arange(k + 1)), k + MAX_TERMS
        # A term applies to all arms, to one arm, or to the contrast of the control with the other arms.
        patterns = np.vstack([np.ones(k), np.eye(k), np.append(-0.5, np.full(k - 1, 0.5))]).astype(np.float32)
        self.state = kernels.State(
            x=to_columns(sample.x[order]),
            arm_starts=starts,
            sqrt_weights=sqrt_weights.astype(np.float32),
            target=np.rint(UNIT * sqrt_weights * (self.signs if self.is_probit else sample.y[order])).astype(np.int32),
            patterns=patterns,
            pattern_ranges=np.array([starts[[arms[0], arms[-1] + 1]] for arms in map(np.flatnonzero, patterns)]),
            term_scale=UNIT * (PROBIT_TERM_SCALE if self.is_probit else TERM_SCALE),
            terms=np.zeros(capacity, kernels.TERM),
            factors=np.zeros((capacity, len(kernels.DEGREE_PRIOR)), kernels.FACTOR),
            values=np.zeros((capacity, len(sample)), np.int16),
            gram=np.zeros((capacity, capacity)),
            moments=np.zeros(capacity),
            mean=np.zeros(capacity),
            covariance=np.zeros((capacity, capacity)),
            column_counts=np.zeros(sample.x.shape[1]),
            projection=np.zeros(capacity),
            buffers=np.zeros((2, len(sample)), np.float32),
        )
        self.noise_variance = self.unit_variance = UNIT**2 * float(np.mean(sqrt_weights**2))
        self.state.terms["pattern"][:k] = 1 + np.arange(k)
        for arm in range(k):
            kernels.evaluate_term(self.state, arm)
        self.term_count = k
        self._recompute_posterior()
        self._draw_coefficients()

    def run_sweeps(self, count: int) -> None:
        """Update the noise (or the latent outcomes), the terms and their coefficients, `count` times."""
        for _ in range(count):
            if self.is_probit:
                self._draw_latent_outcomes()
            else:
                self._draw_noise_variance()
            self._recompute_posterior()
            arguments = self.move_count, self.noise_variance, self._draw_rates(), self.rng
            self.term_count = kernels.run_moves(self.state, self.term_count, *arguments)
            self._draw_coefficients()

    def copy_draw(self) -> ExpansionDraw:
        """Return a copy of the current terms and coefficients."""
        terms, factors = self.state.terms[: self.term_count].copy(), self.state.factors[: self.term_count].copy()
        return ExpansionDraw(terms, factors, self.coefficients[:, None] * self.state.patterns[terms["pattern"]] / UNIT)

    def _factorize_precision(self) -> Floats:
        """Return the lower Cholesky factor of the coefficients' posterior precision."""
        precision = self.state.gram[: self.term_count, : self.term_count] / self.noise_variance
        precision.flat[:: self.term_count + 1] += 1 / self.state.terms["variance"][: self.term_count]
        return np.linalg.cholesky(precision)

    def _recompute_posterior(self) -> None:
        """Compute the coefficients' posterior mean and covariance, which the moves then update incrementally."""
        state, active = self.state, slice(self.term_count)
        inverse_factor = lapack.dtrtri(self._factorize_precision().T)[0]
        state.covariance[active, active] = inverse_factor @ inverse_factor.T
        state.mean[active] = inverse_factor @ (inverse_factor.T @ state.moments[active]) / self.noise_variance

    def _draw_coefficients(self) -> None:
        deviations = lapack.dtrtrs(self._factorize_precision().T, self.rng.standard_normal(self.term_count))[0]
        self.coefficients = self.state.mean[: self.term_count] + deviations

    def _draw_rates(self) -> Floats:
        """Draw the Poisson rates for `kernels.run_moves`. Half of all proposed terms are shared by the arms."""

        def draw_rate(count: int, shape: float, scale: float) -> float:
            return self.rng.gamma(shape + count, scale / (1 + scale))

        arm_term_count = int(np.count_nonzero(self.state.terms["pattern"][self.n_arms : self.term_count]))
        rates = np.full(len(self.state.patterns), draw_rate(arm_term_count, *ARM_RATE_PRIOR))
        rates[0] = draw_rate(self.term_count - self.n_arms - arm_term_count, *SHARED_RATE_PRIOR)
        return np.asarray(2 * rates)

    def _draw_noise_variance(self) -> None:
        state, active, target = self.state, slice(self.term_count), self.state.target.astype(float)
        explained = self.coefficients @ (2 * state.moments[active] - state.gram[active, active] @ self.coefficients)
        variance = (target @ target - explained + 0.1 * self.unit_variance) / self.rng.chisquare(len(target) + 2)
        self.noise_variance = max(variance, MIN_NOISE_VARIANCE * self.unit_variance)

    def _draw_latent_outcomes(self) -> None:
        """Draw the probit's latent outcomes (Albert and Chib 1993), and then rescale them (Liu and Wu 1999)."""
        state, active = self.state, slice(self.term_count)
        fitted = kernels.compute_fitted_values(state, self.coefficients) / UNIT
        log_quantiles = log_ndtr(self.signs * fitted) - self.rng.standard_exponential(len(fitted))
        latent = UNIT * (fitted - self.signs * ndtri_exp(log_quantiles))
        self._set_target(latent)
        moments = state.moments[active]
        sum_of_squares = latent @ latent - moments @ state.covariance[active, active] @ moments / self.noise_variance
        self._set_target(latent * np.sqrt(self.noise_variance * self.rng.chisquare(len(fitted)) / sum_of_squares))

    def _set_target(self, target: Floats) -> None:
        self.state.target[:] = np.rint(target)
        kernels.update_moments(self.state, self.term_count)


@stored_as("basis_expansion")
@dataclass
class BasisExpansion(Method):
    """A sum of products of linear, step and smooth functions of a few covariates, each for all arms or for one.

    It extends Bayesian MARS (Denison, Mallick and Smith 1998). A binary outcome has a probit link.

    Attributes:
        schedule: The number and length of the chains.
        weighted: Whether rows are weighted by their estimated noise precision, unless the outcome is binary.
    """

    schedule: Schedule
    weighted: bool = True

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.is_probit = train.outcome_kind == "binary"
        self.scaler = Scaler.standard(train.x)
        self.outcome_scaler = IDENTITY_SCALER if self.is_probit else Scaler.standard(train.y)
        self.x_min, self.x_max = train.x.min(axis=0), train.x.max(axis=0)
        sample = replace(train, x=self._standardize(train.x), y=self.outcome_scaler.apply(train.y).round(4))
        weights = _estimate_precisions(sample, seed) if self.weighted and not self.is_probit else np.ones(len(sample))

        self.draws: list[ExpansionDraw] = []
        for rng in np.random.default_rng(seed).spawn(self.schedule.chains):
            chain = Chain(sample, weights, rng)
            chain.run_sweeps(self.schedule.burn_in)
            for _ in range(math.ceil(self.schedule.samples / self.schedule.chains)):
                chain.run_sweeps(self.schedule.thin)
                self.draws.append(chain.copy_draw())

    def sample_outcomes(self, x: Floats) -> Floats:
        return np.array(list(self._iterate_outcomes(x)))

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.asarray(sum(self._iterate_outcomes(x)) / len(self.draws))

    def _iterate_outcomes(self, x: Floats) -> Iterator[Floats]:
        columns = to_columns(self._standardize(x))
        for draw in self.draws:
            yield ndtr(draw.predict(columns)) if self.is_probit else self.outcome_scaler.undo(draw.predict(columns))

    def _standardize(self, x: Floats) -> Floats:
        """Clip and standardise `x`. It is rounded, or the rounding errors of a change of units would alter a chain."""
        return self.scaler.apply(x.clip(self.x_min, self.x_max)).clip(-MAX_Z_SCORE, MAX_Z_SCORE).round(4)


def _estimate_precisions(sample: Sample, seed: int) -> Floats:
    """Return each row's noise precision, from a pilot fit of the outcome and one of its absolute residuals."""
    fitted = _fit_pilot(sample, seed + 1)
    absolute_residuals = np.abs(sample.y - fitted) + 1e-3
    residual_sample = replace(sample, x=np.column_stack([sample.x, fitted]), y=absolute_residuals, kinds=())
    noise_scales = _fit_pilot(residual_sample, seed + 2)
    return np.asarray(1 / ((noise_scales.clip(0) / absolute_residuals.mean()) ** 2 + VARIANCE_OFFSET))


def _fit_pilot(sample: Sample, seed: int) -> Floats:
    """Return the fitted values of a short unweighted chain."""
    pilot = BasisExpansion(PILOT_SCHEDULE, weighted=False)
    pilot.fit(sample, None, seed)
    return pilot.predict_outcomes(sample.x)[np.arange(len(sample)), sample.t]
