"""Distributions of event times, and the draw of a censored survival simulation with two arms.

A distribution's parameter is n × k, with a column for each arm.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import gamma, gammainc, ndtr, pdtrc

from ctbench.contracts import Draw, Floats
from ctbench.contracts.settings import SurvivalTarget
from ctbench.datasets.families.population import assign_arms
from ctbench.estimation.survival_draws import build_survival_draw

ARMS = np.arange(2)  # broadcasts a column of n × 1 to a value for each arm


class EventTimes(Protocol):
    """Each row's distribution of a time T under each arm."""

    def sample(self, rng: np.random.Generator) -> Floats:
        """Return random times (n × k)."""

    def compute_survival(self, time: float) -> Floats:
        """Return P(T > `time`) (n × k)."""

    def compute_rmst(self, horizon: float) -> Floats:
        """Return the restricted mean survival time E[min(T, `horizon`)] (n × k)."""


@dataclass(frozen=True, eq=False)
class LogNormalTimes:
    """Times whose logarithm is normal, with the mean `location` and a standard deviation of 1."""

    location: Floats

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.lognormal(self.location))

    def compute_survival(self, time: float) -> Floats:
        return np.asarray(ndtr(self.location - np.log(time)))

    def compute_rmst(self, horizon: float) -> Floats:
        early_mean = np.exp(self.location + 0.5) * ndtr(np.log(horizon) - self.location - 1)
        return np.asarray(early_mean + horizon * self.compute_survival(horizon))


@dataclass(frozen=True, eq=False)
class WeibullTimes:
    """Times with the cumulative hazard exp(`log_hazard`) t ^ `shape`."""

    log_hazard: Floats
    shape: float

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.exponential(np.exp(-self.log_hazard)) ** (1 / self.shape))

    def compute_survival(self, time: float) -> Floats:
        return np.asarray(np.exp(-np.exp(self.log_hazard) * time**self.shape))

    def compute_rmst(self, horizon: float) -> Floats:
        mean = np.exp(-self.log_hazard / self.shape) * gamma(1 + 1 / self.shape)
        return np.asarray(mean * gammainc(1 / self.shape, np.exp(self.log_hazard) * horizon**self.shape))


@dataclass(frozen=True, eq=False)
class PoissonTimes:
    """Times that are Poisson counts with the given `mean`."""

    mean: Floats

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(self.mean), dtype=float)

    def compute_survival(self, time: float) -> Floats:
        return np.asarray(pdtrc(np.floor(time), self.mean))

    def compute_rmst(self, horizon: float) -> Floats:
        return np.asarray(sum(min(1, horizon - time) * self.compute_survival(time) for time in np.arange(horizon)))


@dataclass(frozen=True, eq=False)
class SurvivalPopulation:
    """Simulated rows with two arms, before any arm is assigned.

    Attributes:
        x: The covariates, n × d.
        propensity: The propensity score e(x), as n values. A constant is that of a trial, and is known to methods.
        event_times: The distribution of the time to the event.
        censoring_times: The time to censoring under each arm, n × 2, or n × 1 for both.
        horizon: The time at which the target is taken.
        target: "rmst" or "survival".
    """

    x: Floats
    propensity: Floats | float
    event_times: EventTimes
    censoring_times: Floats
    horizon: float
    target: SurvivalTarget = "rmst"

    def draw(self, rng: np.random.Generator, *, test_rows: int, decimals: int | None = None) -> Draw:
        """Assign arms, censor the event times, round them to any `decimals`, and hold out `test_rows` rows."""
        scores, times = np.broadcast_to(self.propensity, len(self.x)), self.event_times
        propensities = np.column_stack([1 - scores, scores])
        t, event_times = assign_arms(propensities, rng), times.sample(rng)
        is_received = t[:, None] == ARMS
        time = np.minimum(event_times, self.censoring_times)[is_received]
        return build_survival_draw(
            self.x,
            t,
            time if decimals is None else time.round(decimals),
            (event_times <= self.censoring_times)[is_received],
            times.compute_rmst(self.horizon) if self.target == "rmst" else times.compute_survival(self.horizon),
            rng,
            horizon=self.horizon,
            target=self.target,
            test=test_rows / len(t),
            logging_policy=propensities,
            propensity=propensities if np.ndim(self.propensity) == 0 else None,
        )


def compute_beta_propensity(x1: Floats) -> Floats:
    """Return (1 + f(`x1`)) / 4, where f is the density of Beta(2, 4), as in Wager and Athey (2018)."""
    return np.asarray((1 + 20 * x1 * (1 - x1) ** 3) / 4)
