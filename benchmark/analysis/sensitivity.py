"""Sensitivity to unobserved confounding, by the bounds of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022).

An effect is E[α y], where the Riesz representer α holds the balancing weights. A confounder that accounts for the share
r_y of the outcome's residual variance, and for the share r_α of E[α²], biases it by at most S √(r_y r_α / (1 − r_α)).
S² is the product of the mean squared residual and E[α²]. For the ATE, E[α²] is the average precision E[1 / Var(T | x)].
With two arms, it is proportional to the average odds of treatment for the ATT, and for the overlap population r_α is
the partial R² with the arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ctbench.analysis.average_effects import ArmEffects
from ctbench.analysis.populations import TargetPopulation
from ctbench.analysis.scores import AIPWScores, IntervalEstimate
from ctbench.contracts import Booleans, Floats, Integers, Sample
from ctbench.estimation.propensity import compute_propensity_floors
from ctbench.estimation.regression import LogisticPropensity

type Names = np.typing.NDArray[np.str_]  # for each encoded column, the name of the user's column that it comes from

MAX_REGRESSION_CELLS = 2_000_000  # rows × covariates
MAX_LOGISTIC_ROWS, MAX_LOGISTIC_COVARIATES = 20_000, 30
CANDIDATE_COUNT = 3  # the covariates for which the propensity model is refitted, for each arm


@dataclass(frozen=True)
class Benchmark:
    """The confounding strength of an observed covariate, given the others.

    Attributes:
        covariate: The user's column.
        outcome_share: Its linear partial R² with the outcome, r_y.
        weight_share: The share r_α of E[α²] that is lost if a logistic propensity model omits it.
    """

    covariate: str
    outcome_share: float
    weight_share: float


@dataclass(frozen=True)
class Sensitivity:
    """How strong an unobserved confounder would have to be to explain away an arm's effect.

    Attributes:
        arm: The arm.
        robustness_value: The value of both r_y and r_α that would bring the estimate to 0.
        interval_robustness_value: The value that would bring the nearer confidence limit to 0.
        benchmark: The observed covariate with the largest product of r_y and r_α.
        e_value: The E-value of the risk ratio, or None if there is no risk ratio.
    """

    arm: int
    robustness_value: float
    interval_robustness_value: float
    benchmark: Benchmark
    e_value: float | None


def compute_sensitivities(
    effects: Sequence[ArmEffects], sample: Sample, names: Names, ranked_covariates: Sequence[str], aipw: AIPWScores
) -> list[Sensitivity]:
    """Compute the robustness values of the effects that are not withheld.

    Args:
        effects: The effects of arms 1 to k − 1.
        sample: All n rows, with their d encoded covariates.
        names: The source of each encoded covariate (d).
        ranked_covariates: The distinct `names`, the least balanced first. The first ones can be benchmarks.
        aipw: The scores of all rows, with their target population.

    Returns:
        One entry for each effect that has an interval.
    """
    covariates, rows = ranked_covariates[:MAX_LOGISTIC_COVARIATES], _sample_rows(np.ones(len(sample), bool), names)
    rows = rows[:MAX_LOGISTIC_ROWS]

    @cache
    def fit_population(omitted_covariate: str | None) -> TargetPopulation:
        columns = np.isin(names, [name for name in covariates if name != omitted_covariate])
        return _fit_population(sample.take(rows), columns, aipw.take(rows))

    def find_benchmark(arm: int) -> Benchmark:
        outcome_r2, arm_r2 = _compute_linear_shares(arm, sample, names)
        full_variance, benchmarks = _compute_expected_weight_variance(fit_population(None), arm), []
        for name in sorted(covariates, key=lambda name: -arm_r2[name] * outcome_r2[name])[:CANDIDATE_COUNT]:
            variance = _compute_expected_weight_variance(fit_population(name), arm)
            benchmarks.append(Benchmark(name, outcome_r2[name], max(1 - variance / full_variance, 0.0)))
        return max(benchmarks, key=lambda benchmark: benchmark.outcome_share * benchmark.weight_share)

    sensitivities = []
    for arm_effects in effects:
        arm, effect, ratio = arm_effects.arm, arm_effects.ate, arm_effects.risk_ratio
        if isinstance(effect, IntervalEstimate):
            scale = _compute_bias_scale(arm, aipw)
            sensitivities.append(
                Sensitivity(
                    arm,
                    compute_robustness_value(abs(effect.estimate), scale),
                    compute_robustness_value(max(effect.low, -effect.high, 0), scale),
                    find_benchmark(arm),
                    _compute_e_value(ratio.estimate) if isinstance(ratio, IntervalEstimate) else None,
                )
            )
    return sensitivities


def _compute_bias_scale(arm: int, aipw: AIPWScores) -> float:
    """Return S for the effect of `arm`."""
    sample = aipw.sample
    is_compared = np.isin(sample.t, [0, arm])
    residual_variance = np.average(aipw.nuisance.residuals**2, weights=is_compared * sample.relative_weights)
    return float(np.sqrt(residual_variance * aipw.population.compute_weight_variance(arm)))


def compute_robustness_value(bias: float, scale: float) -> float:
    """Return the r that solves `scale` × r / √(1 − r) = `bias`."""
    squared_ratio = (bias / scale) ** 2 if scale else 1e6
    return float((np.sqrt(squared_ratio**2 + 4 * squared_ratio) - squared_ratio) / 2)


def _fit_population(sample: Sample, columns: Booleans, aipw: AIPWScores) -> TargetPopulation:
    """Return the target population of `aipw` under a logistic regression of the arm on `columns` of `sample`."""
    kinds = tuple(kind for kind, is_kept in zip(sample.kinds, columns, strict=True) if is_kept)
    train = replace(sample, x=sample.x[:, columns], kinds=kinds, level_columns=())
    propensities = LogisticPropensity.fit(train)(train.x)
    nuisance = replace(aipw.nuisance, propensity=np.maximum(propensities, compute_propensity_floors(train)))
    return replace(aipw, nuisance=nuisance, propensities=propensities).population


def _compute_expected_weight_variance(population: TargetPopulation, arm: int) -> float:
    """Return E[α²] as E[h² / e₀ + h² / eₐ] / E[h]², which is less noisy than the mean over the arms received."""
    sample, weights = population.nuisance.sample, population.arm_weights
    total = sample.compute_mean(population.relative_tilt * (weights[:, 0] + weights[:, arm]))
    return float(total / sample.compute_mean(population.tilt))


def _sample_rows(mask: Booleans, names: Names) -> Integers:
    """Return as many random rows of `mask` (n) as a regression on the columns `names` can afford."""
    max_rows = max(MAX_REGRESSION_CELLS // len(names), 5 * len(names))
    return np.random.default_rng(0).permutation(np.flatnonzero(mask))[:max_rows]


def _compute_linear_shares(arm: int, sample: Sample, names: Names) -> tuple[dict[str, float], dict[str, float]]:
    """Return each covariate's linear partial R² with the outcome, and with `arm` against the control."""
    rows = _sample_rows(np.isin(sample.t, [0, arm]), names)
    x, is_treated = sample.x[rows], (sample.t[rows] == arm).astype(float)
    outcome_r2 = _compute_partial_r2(np.column_stack([x, is_treated]), sample.y[rows], np.append(names, ""))
    return outcome_r2, _compute_partial_r2(x, is_treated, names)


def _compute_partial_r2(x: Floats, y: Floats, names: Names) -> dict[str, float]:
    """Return the partial R² of the columns of each name, in a linear regression of `y` (n) on `x` (n × d)."""
    x, y = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1), y - y.mean()
    inverse_gram = np.linalg.inv(x.T @ x + 1e-6 * len(x) * np.eye(x.shape[1]))
    coefficients = inverse_gram @ (x.T @ y)
    residual_squares = float(((y - x @ coefficients) ** 2).sum())
    partial_r2 = {}
    for name in dict.fromkeys(names):
        columns = np.flatnonzero(names == name)
        block = inverse_gram[np.ix_(columns, columns)]
        explained_squares = float(coefficients[columns] @ np.linalg.solve(block, coefficients[columns]))
        partial_r2[str(name)] = explained_squares / (explained_squares + residual_squares or 1.0)
    return partial_r2


def _compute_e_value(risk_ratio: float) -> float:
    """Return RR + √(RR (RR − 1)), after inverting a risk ratio below 1 (VanderWeele and Ding 2017)."""
    ratio = max(risk_ratio, 1 / risk_ratio)
    return float(ratio + np.sqrt(ratio * (ratio - 1)))
